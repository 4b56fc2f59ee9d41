package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// "make test-versions" runs this on v1.11. On a later version it takes out of the CRD what v1.11 lacks.
func TestAClusterAPIThatCannotHoldIsReportedUntilItIsUpgraded(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Start(t, sandbox.Options{NoLatchkey: true})
	editClassSchema := func(edit func(map[string]apiextensionsv1.JSONSchemaProps)) {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		must(t, s.Client.Get(ctx, client.ObjectKey{Name: "clusterclasses.cluster.x-k8s.io"}, crd))
		before := crd.DeepCopy()
		for _, version := range crd.Spec.Versions {
			edit(version.Schema.OpenAPIV3Schema.Properties["spec"].Properties)
		}
		must(t, s.Client.Patch(ctx, crd, client.MergeFrom(before)))
	}
	const field = "kubernetesVersions"
	reallyOld := strings.HasPrefix(sandbox.CAPIVersion(), "v1.11.")
	if !reallyOld {
		editClassSchema(func(spec map[string]apiextensionsv1.JSONSchemaProps) { delete(spec, field) })
	}
	latchkey, err := s.StartLatchkey(ctx)
	must(t, err)
	must(t, s.RegisterExtension(ctx))

	b := newGateBed(t, s, "old")
	b.start(sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: b.variables(b.check()), NoReadinessGate: true})
	b.wait(metav1.ConditionTrue, cluster.CannotHold)
	b.waitEvent(v1alpha1.RolloutUnprotectedReason, cluster.CannotHold)
	b.status(0, []string{b.Name}, cluster.CannotHold)
	if log, err := os.ReadFile(latchkey.LogFile()); err != nil || !strings.Contains(string(log), cluster.CannotHold) {
		t.Errorf("the log does not say so: %v", err)
	}
	if output, code, err := s.Run(ctx, nil, "doctor"); err != nil || code != 1 || !strings.Contains(output, cluster.CannotHold) {
		t.Errorf("doctor exits %d with %v:\n%s", code, err, output)
	}
	if reallyOld {
		t.Log("The warning is true: an upgrade ends although the new node cannot pull.")
		b.spoil.Store(true)
		must(t, b.Upgrade(ctx, sandbox.NextVersion))
		b.waitReasons("windows", "WrongLogin")
		must(t, b.WaitSettled(ctx))
		b.wait(metav1.ConditionFalse, "WrongLogin", cluster.CannotHold)
	}

	editClassSchema(func(spec map[string]apiextensionsv1.JSONSchemaProps) {
		spec[field] = apiextensionsv1.JSONSchemaProps{Type: "array", Items: &apiextensionsv1.JSONSchemaPropsOrArray{Schema: &apiextensionsv1.JSONSchemaProps{Type: "string"}}}
	})
	sandboxtest.Eventually(t, "the warning to go", func() error {
		object, err := b.Get(ctx)
		if err == nil && strings.Contains(conditions.GetMessage(object, v1alpha1.RegistryPullVerifiedCondition), cluster.CannotHold) {
			return errors.New("it is there")
		}
		return err
	})
}
