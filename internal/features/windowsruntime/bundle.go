package windowsruntime

import (
	"cmp"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// The kinds of record in a runtime bundle. Only the Windows installer knows them.
const (
	// Fields: URL, SHA-256, proxy or "".
	containerdRecord = "containerd"
	// A whole config, for a node that has none. Fields: the oldest containerd that it suits, content.
	// The last one that suits is used.
	configRecord = "new-config"
	// One key for a config that the node has. Fields: the oldest containerd that it suits, the config's
	// version (2, or 3 for 3 and later), the table's header, the key, the TOML value.
	settingRecord = "setting"
	// Fields: path.
	folderRecord = "folder"
	// No fields.
	smbRecord = "smb"
	// Fields: the folder of containerd.exe and ctr.exe, or "" for that of the containerd service.
	defenderRecord = "defender"
	// Fields: reference, Windows build or "", failure policy.
	pullRecord = "pull"
	// An image for RKE2 to pull once it has started containerd. Fields: reference, Windows build or "", the list's path.
	listRecord = "list-image"
)

const (
	// RKE2 pulls the images in each text file of this folder through its own containerd.
	rke2ImageList = "C:/var/lib/rancher/rke2/agent/images/latchkey.txt"
	// RKE2 unpacks its programs into a folder that is named for its version.
	rke2Programs = `C:\var\lib\rancher\rke2\data\*\bin\`
)

func build(p *topology.Pool) (*node.Bundle, error) {
	v, rke2 := p.Variables.WindowsRuntime, p.Provider == topology.RKE2
	b := &node.Bundle{Name: PartName}
	if c := v.Containerd; c != nil {
		b.Add(containerdRecord, c.URL, strings.ToLower(c.SHA256), c.Proxy)
		if err := addConfig(b, c); err != nil {
			return nil, err
		}
	}
	if isTrue(v.SMBNameResolution) {
		b.Add(smbRecord)
	}
	switch {
	case isTrue(v.DefenderExclusions) && rke2:
		b.Add(defenderRecord, rke2Programs)
	case isTrue(v.DefenderExclusions):
		b.Add(defenderRecord, "")
	}

	var seen []v1alpha1.PrePullImage
	var byIdentity []string
	for _, image := range v.PrePullImages {
		// The installer finds the login by the full name, as the kubelet does.
		named, err := reference.ParseDockerRef(strings.TrimSpace(image.Image))
		if err != nil {
			return nil, err
		}
		if image.Image = named.String(); slices.Contains(seen, image) {
			continue
		}
		seen = append(seen, image)
		if rke2 {
			b.Add(listRecord, image.Image, image.OSBuild, rke2ImageList)
		} else {
			b.Add(pullRecord, image.Image, image.OSBuild, string(cmp.Or(v.PrePullFailurePolicy, v1alpha1.PrePullIgnore)))
		}
		if host := reference.Domain(named); p.Identity != nil && p.Identity.Serves(host) && !slices.Contains(byIdentity, host) {
			byIdentity = append(byIdentity, host)
		}
	}
	for _, host := range byIdentity {
		if args := p.Identity.Provider(nil).Args; rke2 {
			b.Notes = append(b.Notes, "RKE2 pulls windowsRuntime.prePullImages by itself, and not with the pool's identity. Give "+host+" a login in a pull Secret.")
		} else {
			b.Add(node.ProviderLoginRecord, host, args[0], args[1])
		}
	}
	if auth := p.Variables.RegistryAuth; len(seen) > 0 && p.Kind != topology.External && auth != nil && !auth.Delivery.AtBootstrap() {
		b.Notes = append(b.Notes, "windowsRuntime.prePullImages are pulled before registryAuth arrives, because its delivery is Live. Set delivery to Both if they need a login, a mirror or a certificate authority.")
	}
	return b, nil
}

func isTrue(b *bool) bool { return b != nil && *b }
