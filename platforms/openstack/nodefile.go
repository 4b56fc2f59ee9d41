package openstack

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// nodeLayout says where one operating system's files are. All of it is part of the -v1 patch.
type nodeLayout struct{ confKey, confPath, caPath string }

var (
	linuxLayout   = nodeLayout{"cloud.conf.linux.b64", "/etc/kubernetes/cloud.conf", "/etc/kubernetes/cloud-ca.crt"}
	windowsLayout = nodeLayout{"cloud.conf.windows.b64", "C:/etc/kubernetes/cloud.conf", "C:/etc/kubernetes/cloud-ca.crt"}
)

const (
	nodeCAKey = "ca.crt.b64"

	// noCA fills the CA's file for a cloud that has none. Templates always refer to that file, so that
	// adding a CA replaces no machine.
	noCA = "# This cloud has no private certificate authority.\n"

	// restrictOnWindows leaves the file to SYSTEM and Administrators, since cloudbase-init ignores permissions.
	restrictOnWindows = `icacls C:\etc\kubernetes\cloud.conf /inheritance:r /grant:r *S-1-5-18:F *S-1-5-32-544:F || exit /b 1`

	// maxNodeFiles is the share of a machine's user data that the two files may take.
	maxNodeFiles = 16 << 10
)

func layoutOf(p *topology.Pool) nodeLayout {
	if p.OS == topology.Windows {
		return windowsLayout
	}
	return linuxLayout
}

func getsNodeFile(config *v1alpha1.CloudConfig, p *topology.Pool) bool {
	if p.Kind == topology.ControlPlane {
		return config.NodeFile.Wanted()
	}
	return config.NodeFile == v1alpha1.NodeFileAll && p.Kind != topology.External
}

func patchNodeFiles(c *topology.Cluster) error {
	config, secret := c.Variables.CloudConfig, platform.CloudSecretName(c.Name)
	if config.NodeFile == v1alpha1.NodeFileControlPlane && c.Pool(topology.ControlPlane, topology.ControlPlaneName) == nil {
		return errors.New("cloudConfig.nodeFile is ControlPlane, but this control plane has no machines. Set it to None or All")
	}
	for _, p := range c.Pools {
		if !getsNodeFile(config, p) {
			continue
		}
		if err := p.CheckBootstrap("cloudConfig.nodeFile"); err != nil {
			return err
		}
		layout := layoutOf(p)
		if err := p.Bootstrap.AddFiles(
			topology.File{Path: layout.confPath, Permissions: "0600", Secret: secret, Key: layout.confKey},
			topology.File{Path: layout.caPath, Permissions: "0644", Secret: secret, Key: nodeCAKey},
		); err != nil {
			return fmt.Errorf("%s: %w", p, err)
		}
		if p.OS == topology.Windows {
			p.Bootstrap.RunBeforeJoin(restrictOnWindows)
		}
	}
	return nil
}

// NodeFileSizes implements platform.CloudConfigurer.
func (Platform) NodeFileSizes(ctx context.Context, c *topology.Cluster, reader client.Reader) (map[*topology.Pool]int, error) {
	sizes, config := map[*topology.Pool]int{}, c.Variables.CloudConfig
	// Until the OpenStackCluster exists, or a template stands for it, there is no identityRef to follow.
	if !config.NodeFile.Wanted() || !c.Infrastructure.Exists() {
		return sizes, nil
	}
	d, err := derive(ctx, c, reader)
	if err != nil {
		return nil, err
	}
	_, size := d.nodeFiles()
	for _, p := range c.Pools {
		if getsNodeFile(config, p) {
			sizes[p] = size
		}
	}
	return sizes, nil
}

// nodeFiles returns the keys to which patchNodeFiles refers, and how much user data a machine needs for them.
func (d *derivation) nodeFiles() (files map[string][]byte, size int) {
	ca := d.cloud.ca
	if ca == nil {
		ca = []byte(noCA)
	}
	files = map[string][]byte{nodeCAKey: base64.StdEncoding.AppendEncode(nil, ca)}
	for _, layout := range []nodeLayout{linuxLayout, windowsLayout} {
		files[layout.confKey] = base64.StdEncoding.AppendEncode(nil, d.cloudConf(layout.caPath))
		size = max(size, len(files[layout.confKey])+len(files[nodeCAKey]))
	}
	return files, size
}
