package azure

import (
	"fmt"
	"slices"
	"strings"

	infrav1 "sigs.k8s.io/cluster-api-provider-azure/api/v1beta1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

const identityForm = "/subscriptions/<uuid>/resourceGroups/<group>/providers/Microsoft.ManagedIdentity/userAssignedIdentities/<name>"

var (
	identitySegments = strings.Split(identityForm, "/")

	identityField   = []string{"identity"}
	identitiesField = []string{"userAssignedIdentities"}
)

// sameIdentity compares IDs as ARM does.
func sameIdentity(a, b string) bool { return strings.EqualFold(v1alpha1.ARMID(a), v1alpha1.ARMID(b)) }

// identityOf returns the variable's ARM ID. The schema has the exact rule; this check of the shape is
// for callers that reach the hook without Cluster API's webhook.
func identityOf(pull *v1alpha1.ACRPull) (string, error) {
	id := v1alpha1.ARMID(pull.IdentityID)
	rest, more := id, true
	for i, want := range identitySegments {
		var got string
		got, rest, more = strings.Cut(rest, "/")
		fits := strings.EqualFold(got, want) || (strings.HasPrefix(want, "<") && got != "")
		if last := i == len(identitySegments)-1; !fits || more == last {
			return "", fmt.Errorf("acrPull.identityID is %q. Set it to the ARM ID of a user-assigned managed identity: %s", pull.IdentityID, identityForm)
		}
	}
	return id, nil
}

// attachIdentity appends the identity, because CAPZ writes the first one in the list into azure.json.
func attachIdentity(machine *topology.Object, pull *v1alpha1.ACRPull) error {
	id, err := identityOf(pull)
	if err != nil {
		return err
	}
	if !machine.Is(infrav1.AzureMachineKind) {
		return fmt.Errorf("acrPull cannot attach an identity to %s. Use an AzureMachineTemplate, or take this pool out with the override {enabled: false}", machine)
	}

	kind := infrav1.VMIdentity(machine.Get(identityField...).String())
	attached := machine.Get(identitiesField...).Items()
	switch {
	case kind == infrav1.VMIdentitySystemAssigned:
		return fmt.Errorf("%s has a system-assigned identity, and CAPZ cannot give a machine a user-assigned one as well, so acrPull would take it away. "+
			"Move the template to identity: UserAssigned, or take this pool out with the override {enabled: false}", machine)
	case (kind != infrav1.VMIdentityUserAssigned || len(attached) == 0) && !pull.AcceptNodeIdentityChange:
		return fmt.Errorf("%s has no identity. Once it has one, CAPZ writes that into the nodes' azure.json in place of the cluster's service principal, "+
			"and whatever calls Azure with that file, such as a CSI controller, acts as the pull identity. "+
			"Set acrPull.acceptNodeIdentityChange to true, or give the template a user-assigned identity of its own, which stays first", machine)
	}

	if kind != infrav1.VMIdentityUserAssigned {
		machine.Set(identityField, infrav1.VMIdentityUserAssigned, string(infrav1.VMIdentityUserAssigned))
	}
	if !slices.ContainsFunc(attached, func(v topology.Value) bool { return sameIdentity(v.Get("providerID").String(), id) }) {
		machine.Append(identitiesField, &infrav1.UserAssignedIdentity{ProviderID: id}, id)
	}
	return nil
}
