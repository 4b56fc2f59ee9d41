// Package azure lets workers pull from Azure Container Registry (ACR) with a managed identity, and derives the cloud controller's config.
//
// A virtual machine gets the identity and the kubelet's credential provider. AKS runs the provider
// itself, so an AKS cluster gets only its kubelet identity.
package azure

import (
	"fmt"
	"strings"

	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// maxCustomData is Azure's cap on a virtual machine's custom data, before base64.
const maxCustomData = 65535

// Platform is Cluster API Provider Azure (CAPZ).
type Platform struct{}

var (
	_ platform.PullAdvisor     = Platform{}
	_ platform.Previewer       = Platform{}
	_ platform.NodeManager     = Platform{}
	_ platform.CloudConfigurer = Platform{}
)

// Name names the platform in messages.
func (Platform) Name() string { return "Azure" }

// Hosts reports whether the infrastructure cluster is one of CAPZ's three kinds.
func (Platform) Hosts(infrastructure *topology.Object) bool {
	return infrastructure.Is(infrav1.AzureClusterKind) ||
		infrastructure.Is(infrav1.AzureManagedClusterKind) ||
		infrastructure.Is(infrav1.AzureASOManagedClusterKind)
}

// Variables lists acrPull and cloudConfig.
func (Platform) Variables() []string {
	return []string{v1alpha1.ACRPullVariable, v1alpha1.CloudConfigVariable}
}

// UserDataLimit is the most bootstrap data, in bytes, that a machine can be given.
func (Platform) UserDataLimit() int { return maxCustomData }

// Direct lists the metadata service, the address of Azure's own agent services, and the virtual network.
func (Platform) Direct(infrastructure *topology.Object) []string {
	direct := []string{platform.MetadataAddress, "168.63.129.16"}
	for _, block := range infrastructure.Get("networkSpec", "vnet", "cidrBlocks").Items() {
		direct = append(direct, block.String())
	}
	return direct
}

// Inspect reads the operating system of a machine template, and whether AKS manages its nodes.
func (Platform) Inspect(machine *topology.Object) topology.Traits {
	switch {
	case machine.Is(infrav1.AzureMachineKind):
		return topology.Traits{OS: parseOS(machine.Get("osDisk", "osType").String())}
	case machine.Is(infrav1.AzureManagedMachinePoolKind), machine.Is(infrav1.AzureASOManagedMachinePoolKind):
		return topology.Traits{OS: agentPoolOS(machine), ManagedBy: aks}
	}
	return topology.Traits{}
}

func parseOS(osType string) topology.OS {
	switch {
	case strings.EqualFold(osType, infrav1.WindowsOS):
		return topology.Windows
	case strings.EqualFold(osType, infrav1.LinuxOS):
		return topology.Linux
	}
	return ""
}

// Patch gives the workers their identity and the kubelet its flags, or refuses the templates.
func (Platform) Patch(c *topology.Cluster) error {
	if c.Variables.CloudConfig != nil {
		if err := checkCloudConfig(c); err != nil {
			return err
		}
	}
	if isAKS(c) {
		if err := patchAKS(c); err != nil {
			return err
		}
	}
	for _, p := range c.Pools {
		switch {
		case p.Variables.ACRPull == nil, p.ManagedBy != "":
		case p.Kind != topology.ControlPlane:
			if err := patchWorkers(c, p); err != nil {
				return err
			}
		case p.Variables.ACRPull != c.Variables.ACRPull:
			return fmt.Errorf("%s overrides acrPull, which never patches control-plane machines. Remove the override, and use registryAuth if they need a login", p)
		}
	}
	return nil
}

func patchWorkers(c *topology.Cluster, p *topology.Pool) error {
	if err := p.CheckBootstrap(v1alpha1.ACRPullVariable); err != nil {
		return err
	}
	if _, err := cloudOf(c); err != nil {
		return err
	}
	if err := attachIdentity(p.Machine, p.Variables.ACRPull); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	if err := configureKubelet(p); err != nil {
		return fmt.Errorf("%s: %w", p, err)
	}
	return nil
}
