package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	infrav1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestSecurityRulesPassCAPOsWebhookAndAreNotAddedTwice(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewLightCluster(t, s, "rules")
	own := []any{map[string]any{
		"name": "own", "direction": "ingress", "protocol": "tcp", "portRangeMin": int64(5473), "portRangeMax": int64(5473), "remoteManagedGroups": []any{"worker"},
	}}
	must(t, c.Create(ctx, sandbox.Spec{
		Cloud: sandbox.OpenStack, Variables: sandbox.Variables{"windowsCalico": "{}"},
		EditTemplate: editOpenStackCluster(t, own, "managedSecurityGroups", "allNodesSecurityGroupRules"),
	}))
	var infrastructure infrav1.OpenStackClusterList
	wantRules := func(want ...string) {
		t.Helper()
		must(t, c.WaitSettled(ctx))
		must(t, c.Repatch(ctx))
		must(t, s.Client.List(ctx, &infrastructure, client.InNamespace(c.Namespace)))
		var got []string
		for _, rule := range infrastructure.Items[0].Spec.ManagedSecurityGroups.AllNodesSecurityGroupRules {
			got = append(got, fmt.Sprintf("%s/%d from %v", *rule.Protocol, *rule.PortRangeMin, rule.RemoteManagedGroups))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	all := []string{"tcp/5473 from [worker]", "udp/4789 from [controlplane worker]", "tcp/5473 from [controlplane]"}
	wantRules(all...)
	machines, err := c.Snapshot(ctx)
	must(t, err)
	must(t, c.SetVariable(ctx, "windowsCalico", nil))
	wantRules(all[0])
	must(t, c.SetVariable(ctx, "windowsCalico", "{}"))
	wantRules(all...)
	must(t, c.Unchanged(ctx, machines))

	// Only the webhook knows this rule, so its refusal shows that it was asked above.
	bad := &infrav1.OpenStackCluster{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: "bad"}, Spec: infrastructure.Items[0].Spec}
	bad.Spec.ManagedSecurityGroups.AllNodesSecurityGroupRules[1].RemoteIPPrefix = new("10.0.0.0/8")
	if err := s.Client.Create(ctx, bad, client.DryRunAll); err == nil || !strings.Contains(err.Error(), "remoteManagedGroups cannot be used with") {
		t.Errorf("got %v", err)
	}
}
