package realnode

import "strings"

const flatcarConfigFile = "/usr/share/containerd/config.toml"

// containerdUnit lacks its ExecStart.
const containerdUnit = `[Unit]
After=network.target
[Service]
Type=notify
Delegate=yes
KillMode=process
Restart=always
RestartSec=5
`

// kubeletUnit fails, again and again, until kubeadm has written its files.
const kubeletUnit = `[Unit]
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=/etc/default/kubelet
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
	--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
RestartSec=10
`

// sandboxImageUnit does before the user data runs what a real image has done when it was built.
const sandboxImageUnit = `[Unit]
After=containerd.service
Before=cloud-final.service kubeadm.service
[Service]
Type=oneshot
ExecStart=ctr --namespace=k8s.io images import /opt/pause.tar
`

// KubeletConfigFolder holds files, named *.conf, that are laid over the kubelet's config.
const KubeletConfigFolder = "/etc/kubernetes/kubelet.conf.d"

// maskedUnits would reach for the host's kernel, consoles or disks.
var maskedUnits = []string{
	"dev-hugepages.mount", "proc-sys-fs-binfmt_misc.automount", "sys-fs-fuse-connections.mount", "sys-kernel-config.mount",
	"sys-kernel-debug.mount", "sys-kernel-tracing.mount", "systemd-binfmt.service", "systemd-modules-load.service",
	"systemd-pstore.service", "systemd-sysctl.service", "systemd-remount-fs.service", "systemd-logind.service", "getty.target", "timers.target",
}

func (n *Node) installUnits(opts Options) {
	n.t.Helper()
	start := "ExecStart=" + opts.containerdFolder() + "/containerd"
	if opts.Flatcar {
		start = "Environment=CONTAINERD_CONFIG=" + flatcarConfigFile + "\n" + start + " --config ${CONTAINERD_CONFIG}"
	}
	flags := append([]string{"--node-ip=" + nodeIP, "--config-dir=" + KubeletConfigFolder}, opts.KubeletFlags...)
	n.writeFiles(map[string]string{
		"/etc/systemd/system.conf.d/environment.conf": "[Manager]\nDefaultEnvironment=" + strings.Join(environment, " ") + "\n",
		"/etc/systemd/system/containerd.service":      containerdUnit + start + "\n",
		"/etc/systemd/system/kubelet.service":         kubeletUnit,
		"/etc/default/kubelet":                        "KUBELET_EXTRA_ARGS=" + strings.Join(flags, " ") + "\n",
		KubeletConfigFolder + "/10-host.conf":         kubeletConfig,
	})
	n.enable("containerd.service")
	for _, unit := range maskedUnits {
		n.link("/etc/systemd/system/"+unit, "/dev/null")
	}
}
