package azure

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	aks      = "AKS"
	asoGroup = "containerservice.azure.com/"
)

// asoIdentity is an entry of a ManagedCluster's identityProfile. AKS looks up the client and object IDs.
type asoIdentity struct {
	ResourceReference asoReference `json:"resourceReference"`
}

type asoReference struct {
	ARMID string `json:"armId"`
}

func isAKS(c *topology.Cluster) bool {
	return c.ControlPlane.Is(infrav1.AzureManagedControlPlaneKind) || c.ControlPlane.Is(infrav1.AzureASOManagedControlPlaneKind)
}

// onAKS reports whether AKS manages the pool. One with no objects yet is taken to be like its cluster.
func onAKS(c *topology.Cluster, p *topology.Pool) bool {
	return p.ManagedBy != "" || (isAKS(c) && (p.Machine == nil || !p.Machine.Exists()))
}

// ReplacesNodes is true for the kubelet's identity, a change to which makes AKS reimage every node pool.
func (Platform) ReplacesNodes(field string) bool {
	field = strings.ToLower(field)
	return strings.Contains(field, "kubeletuserassignedidentity") || strings.Contains(field, "kubeletidentity")
}

const keptIdentity = "AKS keeps the kubelet identity when acrPull is removed, so the nodes go on pulling with it. To end that, withdraw its role, or give acrPull another identity."

// KeepsRemoved is for the kubelet's identity, which CAPZ writes only when it is set.
func (a Platform) KeepsRemoved(field string) string {
	if a.ReplacesNodes(field) || strings.HasSuffix(field, ".identityProfile") {
		return keptIdentity
	}
	return ""
}

// Warnings names the fields of acrPull that AKS has no use for.
func (Platform) Warnings(c *topology.Cluster) (warnings []string) {
	if !isAKS(c) {
		return nil
	}
	all := cmp.Or(c.Variables.ACRPull, &v1alpha1.ACRPull{})
	registries, tenant := len(all.Registries) > 0, all.TenantID != ""
	for _, p := range c.Pools {
		if pull := p.Variables.ACRPull; pull != nil && onAKS(c, p) {
			registries, tenant = registries || len(pull.Registries) > 0, tenant || pull.TenantID != ""
		}
	}
	if registries {
		warnings = append(warnings, "acrPull.registries does nothing on AKS, which uses the identity for every ACR host. Limit the identity by its roles.")
	}
	if tenant {
		warnings = append(warnings, "acrPull.tenantID does nothing on AKS. Remove it.")
	}
	return warnings
}

// agentPoolOS returns "" for a template that does not describe its agent pool yet.
func agentPoolOS(machine *topology.Object) topology.OS {
	osType := machine.Get("osType")
	if machine.Is(infrav1.AzureASOManagedMachinePoolKind) {
		at := asoResources(machine, "ManagedClustersAgentPool")
		if len(at) == 0 {
			return ""
		}
		osType = machine.Get("resources", at[0], "spec", "osType")
	}
	return parseOS(cmp.Or(osType.String(), infrav1.DefaultOSType))
}

// asoResources returns the places in an ASO template's resources that hold that kind.
func asoResources(o *topology.Object, kind string) []string {
	var at []string
	for i, resource := range o.Get("resources").Items() {
		if resource.Get("kind").String() == kind && strings.HasPrefix(resource.Get("apiVersion").String(), asoGroup) {
			at = append(at, strconv.Itoa(i))
		}
	}
	return at
}

func patchAKS(c *topology.Cluster) error {
	if err := checkAKSVariables(c); err != nil {
		return err
	}
	if c.Variables.ACRPull == nil {
		return nil
	}
	id, err := identityOf(c.Variables.ACRPull)
	if err != nil {
		return err
	}
	if c.ControlPlane.Is(infrav1.AzureASOManagedControlPlaneKind) {
		return setASOKubeletIdentity(c.ControlPlane, id)
	}
	return setKubeletIdentity(c.ControlPlane, id)
}

// checkAKSVariables refuses what would otherwise be ignored in silence.
func checkAKSVariables(c *topology.Cluster) error {
	if c.Variables.WindowsCalico != nil {
		return errors.New("windowsCalico cannot reach AKS nodes, because AKS sets up their network. Remove the variable")
	}
	if len(c.Pools) == 0 {
		return checkAKSWithoutPools(&c.Variables)
	}
	// Beside virtual machines of the class's own, a setting that skips the AKS pools still has a purpose.
	allManaged := !slices.ContainsFunc(c.Pools, func(p *topology.Pool) bool { return p.ManagedBy == "" })
	for _, p := range c.Pools {
		if p.ManagedBy == "" {
			continue
		}
		if err := checkAKSOverride(c.Variables.ACRPull, p); err != nil {
			return err
		}
		switch v := &p.Variables; {
		case !allManaged:
		case v.RegistryAuth != nil:
			return p.CheckBootstrap(v1alpha1.RegistryAuthVariable)
		case v.WindowsRuntime != nil:
			return p.CheckBootstrap(v1alpha1.WindowsRuntimeVariable)
		case v.ACRPull != nil && v.ACRPull.CredentialProvider != nil:
			return fmt.Errorf("%s: acrPull.credentialProvider cannot reach these nodes, because AKS installs its own credential provider. Remove the field", p)
		}
	}
	return nil
}

// checkAKSWithoutPools is for a cluster whose agent pools are all described outside its topology.
func checkAKSWithoutPools(v *v1alpha1.Variables) error {
	var setting string
	switch {
	case v.RegistryAuth != nil:
		setting = v1alpha1.RegistryAuthVariable
	case v.WindowsRuntime != nil:
		setting = v1alpha1.WindowsRuntimeVariable
	case v.ACRPull != nil && v.ACRPull.CredentialProvider != nil:
		setting = "acrPull.credentialProvider"
	default:
		return nil
	}
	return fmt.Errorf("%s cannot reach this cluster's nodes, because AKS sets them up without bootstrap data. Remove it", setting)
}

func checkAKSOverride(shared *v1alpha1.ACRPull, p *topology.Pool) error {
	own := p.Variables.ACRPull
	if own == shared || (own != nil && shared != nil && sameIdentity(own.IdentityID, shared.IdentityID)) {
		return nil
	}
	return fmt.Errorf("%s overrides acrPull, but AKS has one kubelet identity for all of a cluster's pools. Remove the override, and set acrPull in spec.topology.variables", p)
}

func setKubeletIdentity(controlPlane *topology.Object, id string) error {
	var identity infrav1.Identity
	if err := controlPlane.Get("identity").Decode(&identity); err != nil {
		return fmt.Errorf("%s: reading identity: %w", controlPlane, err)
	}
	if identity.Type != infrav1.ManagedControlPlaneIdentityTypeUserAssigned || identity.UserAssignedIdentityResourceID == "" {
		return noControlPlaneIdentity(controlPlane, "Set identity.type to UserAssigned and identity.userAssignedIdentityResourceID to that identity's ARM ID")
	}

	path := []string{"kubeletUserAssignedIdentity"}
	switch current := controlPlane.Get(path...).String(); {
	case current == "":
		controlPlane.Set(path, id, id)
	case !sameIdentity(current, id):
		return otherKubeletIdentity(controlPlane, path[0])
	}
	return nil
}

func setASOKubeletIdentity(controlPlane *topology.Object, id string) error {
	at := asoResources(controlPlane, "ManagedCluster")
	if len(at) != 1 {
		return fmt.Errorf("%s has %d resources of kind ManagedCluster, and acrPull needs exactly one. If a patch adds it, list the latchkey patch after that one",
			controlPlane, len(at))
	}
	identity := controlPlane.Get("resources", at[0], "spec", "identity")
	if identity.Get("type").String() != string(infrav1.ManagedControlPlaneIdentityTypeUserAssigned) || len(identity.Get("userAssignedIdentities").Items()) != 1 {
		return noControlPlaneIdentity(controlPlane, "In its ManagedCluster, set spec.identity.type to UserAssigned and list exactly one identity in spec.identity.userAssignedIdentities")
	}

	path := []string{"resources", at[0], "spec", "identityProfile", "kubeletidentity"}
	switch current := controlPlane.Get(path...); {
	case !current.Exists():
		controlPlane.Set(path, &asoIdentity{asoReference{id}}, id)
	case !sameIdentity(current.Get("resourceReference", "armId").String(), id):
		return otherKubeletIdentity(controlPlane, "its ManagedCluster's spec.identityProfile.kubeletidentity")
	}
	return nil
}

func noControlPlaneIdentity(controlPlane *topology.Object, fix string) error {
	return fmt.Errorf("%s has no user-assigned control-plane identity, without which AKS refuses the kubelet identity that acrPull sets. %s", controlPlane, fix)
}

func otherKubeletIdentity(controlPlane *topology.Object, field string) error {
	return fmt.Errorf("%s already names another kubelet identity in %s, and AKS takes only one. Remove it from the template, or remove acrPull", controlPlane, field)
}
