package azure

import (
	"fmt"
	"path"
	"slices"
	"strings"

	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// NeedsLogin reports whether the host is an ACR that the pool's nodes have no identity for. It is false
// where Latchkey cannot tell, because the answer is used to refuse a Cluster.
func (Platform) NeedsLogin(c *topology.Cluster, p *topology.Pool, host string) bool {
	host = normalHost(host)
	if registryName(host) == "" || usesIdentity(c, p, host) {
		return false
	}
	// AKS always has a kubelet identity, and a template that is not there may yet bring its own provider.
	if onAKS(c, p) || p.Bootstrap == nil || !p.Bootstrap.Exists() {
		return false
	}
	paths, err := nodeLayout(p)
	return err == nil && !paths.shared
}

// RefusedPullFix returns the command that lets the pool's identity pull from the host.
func (Platform) RefusedPullFix(c *topology.Cluster, p *topology.Pool, host string) string {
	host = normalHost(host)
	name := registryName(host)
	if name == "" || !usesIdentity(c, p, host) {
		return ""
	}
	return fmt.Sprintf(`az role assignment create --role AcrPull --assignee-principal-type ServicePrincipal `+
		`--assignee-object-id "$(az identity show --ids '%s' --query principalId -o tsv)" `+
		`--scope "$(az acr show --name %s --query id -o tsv)"`, v1alpha1.ARMID(p.Variables.ACRPull.IdentityID), name)
}

func usesIdentity(c *topology.Cluster, p *topology.Pool, host string) bool {
	if !getsIdentity(p) {
		return false
	}
	// This kind does not name its cloud: that is a setting of Azure Service Operator itself.
	if c.ControlPlane.Is(infrav1.AzureASOManagedControlPlaneKind) && onAKS(c, p) {
		return slices.ContainsFunc(clouds, func(c cloud) bool { return c.serves(host) })
	}
	if home, err := cloudOf(c); err != nil || !home.serves(host) {
		return false
	}
	return onAKS(c, p) || slices.ContainsFunc(matchImages(p.Variables.ACRPull), func(glob string) bool {
		// As in the kubelet, a * stays within one label.
		matched, err := path.Match(strings.ReplaceAll(glob, ".", "/"), strings.ReplaceAll(host, ".", "/"))
		return matched && err == nil
	})
}

// registryName returns the name of the registry behind an ACR host, or "" for any other host.
func registryName(host string) string {
	host, _, _ = strings.Cut(host, ":")
	if !slices.ContainsFunc(clouds, func(c cloud) bool { return c.serves(host) }) {
		return ""
	}
	// A name has no hyphen: one starts the hash that protects the host against reuse.
	return host[:strings.IndexAny(host, ".-")]
}

// PullIdentity returns the ARM ID in acrPull, in lower case.
func (Platform) PullIdentity(p *topology.Pool) string {
	if p.Variables.ACRPull == nil {
		return ""
	}
	return strings.ToLower(v1alpha1.ARMID(p.Variables.ACRPull.IdentityID))
}

// MayHaveOwnIdentity is true on AKS, and for the workers of a Cluster without acrPull, whose image may bring one.
func (Platform) MayHaveOwnIdentity(c *topology.Cluster, p *topology.Pool) bool {
	return p.ManagedBy != "" || p.Kind != topology.ControlPlane && !c.Uses(v1alpha1.ACRPullVariable)
}

// ProofCaveat goes by the longest time for which a release of the credential provider lets the kubelet keep a token.
func (Platform) ProofCaveat() string {
	return "A pull from ACR may rest on a token that the kubelet has cached for up to an hour, so a withdrawn role shows only after that."
}
