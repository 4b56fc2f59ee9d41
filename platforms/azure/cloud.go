package azure

import (
	"fmt"
	"strings"

	"github.com/capi-latchkey/latchkey/topology"
)

// cloud is one of Azure's separate clouds. An identity of one is unknown to the registries of another.
type cloud struct {
	// name is spelled the same by CAPZ and by the credential provider.
	name string
	// domain is the parent of the cloud's registries.
	domain string
}

// clouds starts with CAPZ's default.
var clouds = []cloud{
	{"AzurePublicCloud", "azurecr.io"},
	{"AzureChinaCloud", "azurecr.cn"},
	{"AzureUSGovernmentCloud", "azurecr.us"},
}

func cloudOf(c *topology.Cluster) (cloud, error) {
	holder := c.Infrastructure
	if isAKS(c) {
		holder = c.ControlPlane
	}
	name := holder.Get("azureEnvironment").String()
	for _, known := range clouds {
		if name == "" || strings.EqualFold(name, known.name) {
			return known, nil
		}
	}
	return cloud{}, fmt.Errorf("%s has the azureEnvironment %q, but acrPull works only in AzurePublicCloud, AzureChinaCloud and AzureUSGovernmentCloud. Correct it, or use registryAuth",
		holder, name)
}

// serves reports whether the host, in lower case and without a port, is a registry of this cloud.
func (c cloud) serves(host string) bool { return strings.HasSuffix(host, "."+c.domain) }
