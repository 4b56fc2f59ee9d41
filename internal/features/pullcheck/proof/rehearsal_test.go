package proof

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// awaitingUpgrade returns a verified fleet whose Cluster has asked for a version that nothing has yet.
func awaitingUpgrade() *fleet {
	f := verifiedFleet()
	f.Cluster.Annotations, f.Cluster.Spec.Topology.Version = nil, "v1.35.0+rke2r1"
	f.Topology.ControlPlane = topology.NewObject([]byte(`{"spec": {"version": "` + target + `"}}`))
	f.check.BeforeUpgrade = &v1alpha1.BeforeUpgrade{Images: []v1alpha1.ProbeImage{{Image: "registry.example.com/kube-proxy:{version}", Nodes: v1alpha1.AllNodes}}}
	return f
}

// rehearse ends the probes that are wanted, and returns their nodes and the hook's hold.
func (f *fleet) rehearse(failure v1alpha1.PullFailure) (nodes []string, hold string) {
	rows, _ := f.survey().Rehearsal(f.state.Key)
	for i := range rows {
		record := rows[i].Conclude(FailAll(rows[i].Images, failure, ""), f.now)
		record.Older = true
		metav1.SetMetaDataAnnotation(&f.node(rows[i].Name()).ObjectMeta, rows[i].Annotation(), record.Encode(f.state.Key))
		nodes = append(nodes, rows[i].Name())
	}
	_, f.state.Rehearsed = f.survey().Rehearsal(f.state.Key)
	return nodes, f.RehearsalHold(f.state)
}

func TestOneNodeOfEachKindRehearsesAnUpgrade(t *testing.T) {
	f := awaitingUpgrade()
	f.grow(f.windows, "win-2025")
	f.node("win-2025").Labels = map[string]string{corev1.LabelWindowsBuild: "10.0.26100"}
	if !f.NeedsRehearsal() || f.RehearsalHold(f.state) == "" {
		t.Error("the upgrade is not held before the controller has spoken")
	}
	nodes, hold := f.rehearse(v1alpha1.NoSuchImage)
	if len(nodes) != 3 || !strings.Contains(hold, "kube-proxy:v1.35.0_rke2r1") || !strings.Contains(hold, "pullCheck.beforeUpgrade.images") || strings.Contains(hold, "older bundle") {
		t.Errorf("%q rehearse, and the hold is %q", nodes, hold)
	}
	if again, hold := f.rehearse(""); hold != "" || !slices.Equal(again, nodes) {
		t.Errorf("%q rehearse, and the hold is %q", again, hold)
	}
	if f.rotate("r2"); f.RehearsalHold(f.state) == "" {
		t.Error("a rehearsal with other credentials still counts")
	}
}

func TestWhatARehearsalDoesNotHold(t *testing.T) {
	for name, change := range map[string]func(*fleet){
		"a pool with no nodes":      func(f *fleet) { f.Machines, f.nodes = nil, nil },
		"the mode Warn":             func(f *fleet) { f.check.Mode = v1alpha1.PullCheckWarn },
		"a Cluster with no upgrade": func(f *fleet) { f.Cluster.Spec.Topology.Version = target },
	} {
		f := awaitingUpgrade()
		change(f)
		if _, hold := f.rehearse(v1alpha1.NoSuchImage); hold != "" && f.NeedsRehearsal() {
			t.Errorf("%s: the hold is %q", name, hold)
		}
	}
}

func TestNoRolloutIsAdvisedWhileAnUpgradeIsPending(t *testing.T) {
	f := awaitingUpgrade()
	if advice := f.rolloutAdvice(); !strings.Contains(advice, "skip-checks to v1.35.0+rke2r1") {
		t.Errorf("got %q", advice)
	}
	if f.Cluster.Spec.Topology.Version = target; !strings.Contains(f.rolloutAdvice(), "rollout") || strings.Contains(f.rolloutAdvice(), "skip-checks") {
		t.Errorf("with no upgrade, got %q", f.rolloutAdvice())
	}
}
