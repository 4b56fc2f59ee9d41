package realnode

import (
	"github.com/capi-latchkey/latchkey/test/userdata"
)

// SentinelFile is what Cluster API's bootstrap data writes after a join.
const SentinelFile = "/run/cluster-api/bootstrap-success.complete"

// cloudInitConfig names no data source that asks a metadata service, and no module that minds disks,
// users or packages.
const cloudInitConfig = `datasource_list: [NoCloud, None]
network: {config: disabled}
cloud_init_modules: [bootcmd, write-files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
`

func (n *Node) attachUserData(opts Options) {
	n.t.Helper()
	if opts.UserData != nil {
		n.enable("kubelet.service")
	}
	if opts.UserData == nil || opts.Flatcar {
		n.WriteFile("/etc/cloud/cloud-init.disabled", nil, 0o644)
		n.ignite(opts.UserData)
		return
	}
	n.writeFiles(map[string]string{
		"/etc/cloud/cloud.cfg.d/99-node.cfg":    cloudInitConfig,
		"/var/lib/cloud/seed/nocloud/user-data": string(opts.UserData),
		"/var/lib/cloud/seed/nocloud/meta-data": "instance-id: " + n.Name + "\nlocal-hostname: " + n.Name + "\n",
	})
}

// ignite stands in for Ignition, which writes files and units before systemd starts. Only Flatcar's own
// build of it still reads the format that Cluster API writes.
func (n *Node) ignite(content []byte) {
	n.t.Helper()
	data, err := userdata.Parse(content)
	n.must(err)
	for _, file := range data.Files {
		n.WriteFile(file.Path, file.Content, file.Mode)
	}
	for _, unit := range data.Enabled {
		n.enable(unit)
	}
}

func (n *Node) enable(unit string) {
	n.t.Helper()
	n.link("/etc/systemd/system/multi-user.target.wants/"+unit, "../"+unit)
}
