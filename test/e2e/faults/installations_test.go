package faults

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func selecting(clusters ...*sandbox.Cluster) *metav1.LabelSelector {
	names := metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn}
	for _, c := range clusters {
		names.Values = append(names.Values, c.Namespace)
	}
	return &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{names}}
}

func TestEachInstallationServesItsOwnNamespacesAndPassesNoOther(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Start(t, sandbox.Options{NoLatchkey: true, NoSimulator: true})
	// The first installation's selector has the stray's namespace, and its flag does not.
	red, blue, stray := newBareCluster(t, s, "red"), newBareCluster(t, s, "blue"), newBareCluster(t, s, "stray")
	first, err := s.StartLatchkey(ctx, "--namespace="+red.Namespace)
	must(t, err)
	must(t, s.RegisterExtension(ctx))
	config := &runtimev1.ExtensionConfig{}
	must(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		must(t, s.Client.Get(ctx, client.ObjectKey{Name: v1alpha1.ExtensionName}, config))
		config.Spec.ClientConfig.URL, config.Spec.NamespaceSelector = first.HookURL(), selecting(red, stray)
		return s.Client.Update(ctx, config)
	}))

	second, err := s.StartLatchkey(ctx, "--namespace="+blue.Namespace+",default")
	must(t, err)
	config = &runtimev1.ExtensionConfig{ObjectMeta: metav1.ObjectMeta{Name: "latchkey-blue"}, Spec: config.Spec}
	config.Spec.ClientConfig.URL, config.Spec.NamespaceSelector = second.HookURL(), selecting(blue)
	must(t, s.Client.Create(ctx, config))

	for c, suffix := range map[*sandbox.Cluster]string{red: "", blue: "-blue", stray: ""} {
		sandboxtest.NewLogin(t, s, c)
		must(t, c.Create(ctx, sandbox.Spec{Variables: sandbox.Variables{"registryAuth": usePullSecret}, EditClass: func(class *clusterv1.ClusterClass) {
			patch := class.Spec.Patches[0].External
			patch.DiscoverVariablesExtension += suffix
			patch.GeneratePatchesExtension += suffix
			patch.ValidateTopologyExtension += suffix
		}}))
	}
	for _, c := range []*sandbox.Cluster{red, blue} {
		sandboxtest.Eventually(t, "the derived Secret of "+c.Name, func() error {
			_, err := c.Secret(ctx, c.Name+nodesSuffix)
			return err
		})
	}
	waitFalse(t, stray, clusterv1.ClusterTopologyReconciledCondition, "cannot see Cluster "+stray.Key().String(), "--namespace")

	for l, own := range map[*sandbox.Latchkey]*sandbox.Cluster{first: red, second: blue} {
		for _, c := range []*sandbox.Cluster{red, blue, stray} {
			if asked := askedForSecrets(t, s, l, c.Namespace); asked != (c == own) {
				t.Errorf("that %s's installation asked for %s's Secrets is %t", own.Name, c.Name, asked)
			}
		}
	}
	requests := map[string]any{generatePatches: patchRequest(t, blue.Key())}
	for _, hook := range lifecycleHooks {
		requests[hook] = about(blue.Key())
	}
	for hook, request := range requests {
		if got, err := call(ctx, s.HookClient(), first.HookURL()+hook, request); err != nil || got.passed() || !strings.Contains(got.Message, "cannot see Cluster") {
			t.Errorf("%s of the wrong installation: got %+v and the error %v", hook, got, err)
		}
	}
}
