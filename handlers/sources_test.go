package handlers

import (
	"context"
	"errors"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// management is a Cluster whose sources are in order, and its class.
type management struct {
	cluster clusterv1.Cluster
	class   clusterv1.ClusterClass
}

func newManagement() *management {
	m := &management{}
	m.class.ObjectMeta = metav1.ObjectMeta{Namespace: "default", Name: "class"}
	m.class.Spec.Patches = []clusterv1.ClusterClassPatch{{External: &clusterv1.ExternalPatchDefinition{GeneratePatchesExtension: "generate-patches-v1.latchkey"}}}
	m.cluster.ObjectMeta = metav1.ObjectMeta{Namespace: "default", Name: "demo", UID: "uid", Generation: 2}
	m.cluster.Spec.Topology = clusterv1.Topology{
		ClassRef: clusterv1.ClusterClassRef{Name: "class"}, Version: "v1.34.1",
		Variables: []clusterv1.ClusterVariable{{Name: v1alpha1.RegistryAuthVariable, Value: apiextensionsv1.JSON{Raw: []byte(`{}`)}}},
	}
	m.cluster.Status.Conditions = []metav1.Condition{{Type: v1alpha1.NodeCredentialsReadyCondition, Status: metav1.ConditionTrue, ObservedGeneration: 2}}
	return m
}

func (m *management) breakSource() {
	m.cluster.Status.Conditions[0].Status, m.cluster.Status.Conditions[0].Message = metav1.ConditionFalse, "Secret default/pull does not exist"
}

func (m *management) reader() client.WithWatch {
	scheme := runtime.NewScheme()
	if err := clusterv1.AddToScheme(scheme); err != nil {
		panic(err)
	}
	return fake.NewClientBuilder().WithScheme(scheme).WithObjects(m.cluster.DeepCopy(), m.class.DeepCopy()).Build()
}

func (m *management) options() Options {
	reader := m.reader()
	return Options{Platforms: platforms, Reader: reader, APIReader: reader}
}

// holdsOf calls the lifecycle hooks in their order, and returns the message of each hold, or "" for a pass.
func holdsOf(t *testing.T, options Options, cluster *clusterv1.Cluster) (create, upgrade, after string) {
	t.Helper()
	h := New(options)
	var (
		first  runtimehooksv1.BeforeClusterCreateResponse
		second runtimehooksv1.BeforeClusterUpgradeResponse
		third  runtimehooksv1.AfterClusterUpgradeResponse
	)
	h.BeforeClusterCreate(t.Context(), &runtimehooksv1.BeforeClusterCreateRequest{Cluster: *cluster}, &first)
	h.BeforeClusterUpgrade(t.Context(), &runtimehooksv1.BeforeClusterUpgradeRequest{Cluster: *cluster}, &second)
	h.AfterClusterUpgrade(t.Context(), &runtimehooksv1.AfterClusterUpgradeRequest{Cluster: *cluster}, &third)
	for _, resp := range []runtimehooksv1.RetryResponseObject{&first, &second, &third} {
		if resp.GetStatus() != runtimehooksv1.ResponseStatusSuccess || (resp.GetRetryAfterSeconds() > 0) != (resp.GetMessage() != "") {
			t.Errorf("a lifecycle hook must pass, or hold with a message: %+v", resp)
		}
	}
	return first.Message, second.Message, third.Message
}

func wantHold(t *testing.T, hook, got, want string) {
	t.Helper()
	if (got == "") != (want == "") || !strings.Contains(got, want) {
		t.Errorf("%s: got the hold %q, want %q", hook, got, want)
	}
}

func TestCreationAndUpgradesWaitOnlyForSources(t *testing.T) {
	const missing, waiting = "Secret default/pull does not exist", "Waiting for Latchkey"
	skip := func(version string) func(*management) {
		return func(m *management) {
			m.breakSource()
			m.cluster.Annotations = map[string]string{v1alpha1.SkipChecksAnnotation: version}
		}
	}
	for _, tc := range []struct {
		name            string
		edit            func(*management)
		create, upgrade string
	}{
		{"sources in order hold nothing", func(*management) {}, "", ""},
		{"a broken source holds both", (*management).breakSource, missing, missing},
		{"so does a Cluster that no controller has seen", func(m *management) { m.cluster.Status.Conditions = nil }, waiting, waiting},
		{"so does a verdict on an earlier generation", func(m *management) { m.cluster.Generation++ }, waiting, waiting},
		{"the skip annotation frees the upgrade", skip("v1.34.1"), missing, ""},
		{"but only to its own version", skip("v1.33.0"), missing, missing},
		{"a Cluster without the variables is not held", func(m *management) { m.breakSource(); m.cluster.Spec.Topology.Variables = nil }, "", ""},
		{"an ExtensionConfig of any name holds", func(m *management) {
			m.breakSource()
			m.class.Spec.Patches[0].External = &clusterv1.ExternalPatchDefinition{
				GeneratePatchesExtension: "generate-patches-v1.node-keys", DiscoverVariablesExtension: "discover-variables-v1.node-keys",
			}
		}, missing, missing},
		{"a class with another extension holds nothing", func(m *management) {
			m.breakSource()
			m.class.Spec.Patches[0].External.GeneratePatchesExtension = "generate-patches-v1.other"
		}, "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := newManagement()
			tc.edit(m)
			create, upgrade, _ := holdsOf(t, m.options(), &m.cluster)
			wantHold(t, "BeforeClusterCreate", create, tc.create)
			wantHold(t, "BeforeClusterUpgrade", upgrade, tc.upgrade)
		})
	}
}

func TestAHookGoesByTheClusterAndNotByTheRequest(t *testing.T) {
	m := newManagement()
	forged := m.cluster.DeepCopy()
	forged.Spec.Topology.Variables, forged.Annotations = nil, map[string]string{v1alpha1.SkipChecksAnnotation: "v1.34.1"}
	m.breakSource()
	_, upgrade, _ := holdsOf(t, m.options(), forged)
	wantHold(t, "BeforeClusterUpgrade", upgrade, "does not exist")
}

func TestACacheThatIsBehindDecidesNothing(t *testing.T) {
	m := newManagement()
	options := m.options()
	m.cluster.Generation++
	options.APIReader = m.reader()
	_, upgrade, _ := holdsOf(t, options, &m.cluster)
	wantHold(t, "BeforeClusterUpgrade", upgrade, "Waiting for Latchkey")
}

func TestAClusterThatCannotBeSeenIsNotPassed(t *testing.T) {
	down := interceptor.NewClient(newManagement().reader(), interceptor.Funcs{
		Get: func(context.Context, client.WithWatch, client.ObjectKey, client.Object, ...client.GetOption) error {
			return errors.New("connection refused")
		},
	})
	for _, tc := range []struct {
		name string
		edit func(*Options, *clusterv1.Cluster)
		want string
	}{
		{"one in another installation's namespace", func(o *Options, _ *clusterv1.Cluster) { o.Namespaces = []string{"team-a"} }, "cannot see Cluster default/demo"},
		{"one that does not exist", func(_ *Options, c *clusterv1.Cluster) { c.Name = "other" }, "cannot see Cluster default/other"},
		{"another one of the same name", func(_ *Options, c *clusterv1.Cluster) { c.UID = "other" }, "cannot see Cluster default/demo"},
		{"any, while the API server is down", func(o *Options, _ *clusterv1.Cluster) { o.Reader, o.APIReader = down, down }, "reading from the management cluster failed"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := newManagement()
			options := m.options()
			tc.edit(&options, &m.cluster)
			create, upgrade, after := holdsOf(t, options, &m.cluster)
			wantHold(t, "BeforeClusterCreate", create, tc.want)
			wantHold(t, "BeforeClusterUpgrade", upgrade, tc.want)
			wantHold(t, "AfterClusterUpgrade", after, tc.want)
		})
	}
}
