package handlers

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/store"
)

// permittedUpgrade is a Cluster whose controller permitted its upgrade some time ago, and has not run since.
type permittedUpgrade struct {
	class     *clusterv1.ClusterClass
	cluster   *clusterv1.Cluster
	requested *clusterv1.Cluster
	age       time.Duration
	noState   bool
	reads     interceptor.Funcs
}

func newPermittedUpgrade() *permittedUpgrade {
	u := &permittedUpgrade{
		class:   &clusterv1.ClusterClass{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "class"}},
		cluster: &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "prod", UID: "1", Generation: 2}},
	}
	u.class.Spec.Patches = []clusterv1.ClusterClassPatch{{External: &clusterv1.ExternalPatchDefinition{GeneratePatchesExtension: "generate-patches-v1.latchkey"}}}
	u.cluster.Spec.Topology = clusterv1.Topology{ClassRef: clusterv1.ClusterClassRef{Name: "class"}, Version: "v1.34.0"}
	u.setCheck(`{"images": [{"image": "example.com/pause"}]}`)
	for _, kind := range []string{v1alpha1.NodeCredentialsReadyCondition, v1alpha1.RegistryPullVerifiedCondition} {
		u.cluster.Status.Conditions = append(u.cluster.Status.Conditions, metav1.Condition{Type: kind, Status: metav1.ConditionTrue, ObservedGeneration: 2})
	}
	u.requested = u.cluster.DeepCopy()
	return u
}

func (u *permittedUpgrade) setCheck(value string) {
	u.cluster.Spec.Topology.Variables = []clusterv1.ClusterVariable{{Name: "pullCheck", Value: apiextensionsv1.JSON{Raw: []byte(value)}}}
}

func (u *permittedUpgrade) reader(t *testing.T, more ...client.Object) client.Reader {
	t.Helper()
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme)); err != nil {
		t.Fatal(err)
	}
	return fake.NewClientBuilder().WithScheme(scheme).WithObjects(append(more, u.class, u.cluster)...).WithInterceptorFuncs(u.reads).Build()
}

func (u *permittedUpgrade) ask(t *testing.T) *runtimehooksv1.AfterClusterUpgradeResponse {
	t.Helper()
	then := newPermittedUpgrade()
	view, err := features.Deriver(nil).Load(t.Context(), then.reader(t), then.cluster)
	if err != nil {
		t.Fatal(err)
	}
	state := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: store.Proof.Name("prod"), Labels: map[string]string{v1alpha1.DerivedLabel: store.Proof.Purpose, clusterv1.ClusterNameLabel: "prod"}, Annotations: map[string]string{
		v1alpha1.ReleaseAnnotation: proof.NewSurvey(&proof.View{View: view}, nil, nil).Permit(time.Now().Add(-u.age)).Encode(),
	}}}
	if u.noState {
		state.Name = "another"
	}
	reader, resp := u.reader(t, state), &runtimehooksv1.AfterClusterUpgradeResponse{}
	New(Options{Reader: reader, APIReader: reader}).AfterClusterUpgrade(t.Context(), &runtimehooksv1.AfterClusterUpgradeRequest{Cluster: *u.requested}, resp)
	return resp
}

func TestAfterClusterUpgrade(t *testing.T) {
	const passes, confirm = "", "Waiting for Latchkey's controller"
	failLists := func(err error) func(*permittedUpgrade) {
		return func(u *permittedUpgrade) {
			u.reads.List = func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error { return err }
		}
	}
	for name, tc := range map[string]struct {
		change func(*permittedUpgrade)
		want   string
	}{
		"passes on a fresh permit":             {func(*permittedUpgrade) {}, passes},
		"passes a Cluster with no variables":   {func(u *permittedUpgrade) { u.noState, u.cluster.Spec.Topology.Variables = true, nil }, passes},
		"passes a check that is switched off":  {func(u *permittedUpgrade) { u.noState = true; u.setCheck(`{"enabled": false}`) }, passes},
		"passes another class's own pullCheck": {func(u *permittedUpgrade) { u.noState, u.class.Spec.Patches = true, nil; u.setCheck(`"theirs"`) }, passes},
		"passes the mode Warn with no controller": {func(u *permittedUpgrade) {
			u.noState = true
			u.setCheck(`{"images": [{"image": "example.com/pause"}], "mode": "Warn"}`)
		}, passes},
		"passes a skipped version with no controller": {func(u *permittedUpgrade) {
			u.noState, u.cluster.Annotations = true, map[string]string{v1alpha1.SkipChecksAnnotation: "v1.34.0"}
		}, passes},
		"holds after the class's default has changed": {func(u *permittedUpgrade) {
			u.class.Spec.Patches[0].External.Settings = map[string]string{"defaults.pullCheck": "mode: Enforce"}
		}, confirm},
		"holds if only the request says to skip": {func(u *permittedUpgrade) {
			u.noState, u.requested.Annotations = true, map[string]string{v1alpha1.SkipChecksAnnotation: "v1.34.0"}
		}, confirm},
		"holds if another version is skipped": {func(u *permittedUpgrade) {
			u.noState, u.cluster.Annotations = true, map[string]string{v1alpha1.SkipChecksAnnotation: "v1.33.0"}
		}, confirm},
		"holds on a true condition with no permit":             {func(u *permittedUpgrade) { u.noState = true }, confirm},
		"holds once the controller has been dead":              {func(u *permittedUpgrade) { u.age = time.Minute }, confirm},
		"holds on a generation that was not permitted":         {func(u *permittedUpgrade) { u.cluster.Generation++ }, confirm},
		"holds while it sees an older Cluster than the caller": {func(u *permittedUpgrade) { u.requested.Generation++ }, "cannot see Cluster team/prod"},
		"holds a Cluster that it cannot see":                   {func(u *permittedUpgrade) { u.requested.Name = "other" }, "cannot see Cluster team/other"},
		"holds on a cache that has not synced":                 {failLists(&cache.ErrCacheNotStarted{}), "reading from the management cluster failed"},
		"holds on an internal error":                           {failLists(errors.New("boom")), "reading from the management cluster failed"},
		"holds without the class":                              {func(u *permittedUpgrade) { u.class.Name = "other" }, "ClusterClass team/class does not exist"},
		"holds with the condition's message, less its warnings": {func(u *permittedUpgrade) {
			verified := &u.cluster.Status.Conditions[1]
			u.noState, verified.Status, verified.Message = true, metav1.ConditionFalse, "Node n could not pull."+"\nWarning: "+"A pool lacks the gate."
		}, "Node n could not pull."},
	} {
		t.Run(name, func(t *testing.T) {
			u := newPermittedUpgrade()
			tc.change(u)
			resp := u.ask(t)
			if resp.Status != runtimehooksv1.ResponseStatusSuccess || (resp.RetryAfterSeconds == 0) != (tc.want == passes) ||
				!strings.Contains(resp.Message, tc.want) || strings.Contains(resp.Message, "\n") {
				t.Errorf("got %+v, want %q", resp.CommonRetryResponse, tc.want)
			}
		})
	}
}
