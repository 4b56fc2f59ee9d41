// Package openstack derives cloud.conf from a cluster's clouds.yaml, and opens the ports that Calico needs
// between Windows and Linux nodes.
//
// It reads a tenant's file as data alone: no value in it is a path to open, and the environment plays no part.
package openstack

import (
	"slices"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// Platform is OpenStack, as Cluster API Provider OpenStack (CAPO) drives it.
type Platform struct{}

var (
	_ platform.Platform        = Platform{}
	_ platform.SourceChecker   = Platform{}
	_ platform.CloudConfigurer = Platform{}
	_ platform.Minter          = Platform{}
)

// Name returns "OpenStack".
func (Platform) Name() string { return "OpenStack" }

// Hosts reports whether the infrastructure cluster is CAPO's.
func (Platform) Hosts(infrastructure *topology.Object) bool {
	return infrastructure.Is("OpenStackCluster")
}

// Variables lists cloudConfig. windowsCalico works elsewhere too.
func (Platform) Variables() []string { return []string{v1alpha1.CloudConfigVariable} }

// Inspect tells nothing, because CAPO's templates have no field for the operating system.
func (Platform) Inspect(*topology.Object) topology.Traits { return topology.Traits{} }

// UserDataLimit is the most that fits Nova's 65,535 bytes once it is base64.
func (Platform) UserDataLimit() int { return 65535 / 4 * 3 }

// Direct lists the metadata service's two addresses, and the nodes' subnets.
func (Platform) Direct(infrastructure *topology.Object) []string {
	direct := []string{platform.MetadataAddress, "fe80::a9fe:a9fe"}
	for _, subnet := range slices.Concat(infrastructure.Get("managedSubnets").Items(), infrastructure.Status().Get("network", "subnets").Items()) {
		direct = append(direct, subnet.Get("cidr").String())
	}
	return direct
}

// Parts lists nothing: cloud.conf is a plain file and needs no installer.
func (Platform) Parts(*topology.Cluster, *topology.Pool) []node.Part { return nil }

// Patch adds the node files of cloudConfig and the security rules of windowsCalico.
func (Platform) Patch(c *topology.Cluster) error {
	if config := c.Variables.CloudConfig; config != nil {
		if err := checkVariable(config); err != nil {
			return err
		}
		if err := patchNodeFiles(c); err != nil {
			return err
		}
	}
	if c.Variables.WindowsCalico != nil {
		return patchSecurityRules(c)
	}
	return nil
}
