package status

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/topology"
)

// upgraded returns the survey of a Cluster at the end of an upgrade, in which no node lacks proof.
func upgraded() *proof.Survey {
	object := &clusterv1.Cluster{}
	object.Annotations = map[string]string{runtimev1.PendingHooksAnnotation: "AfterClusterUpgrade"}
	object.Status.Conditions = []metav1.Condition{{Type: v1alpha1.NodeCredentialsReadyCondition, Status: metav1.ConditionTrue}}
	c := &topology.Cluster{ControlPlane: &topology.Object{}, Variables: v1alpha1.Variables{
		PullCheck: &v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: "registry.example.com/probe:1"}}},
	}}
	return proof.NewSurvey(&proof.View{View: &cluster.View{Cluster: object, Topology: c, External: &cluster.Pool{Pool: c.ExternalWindows()}}}, nil, nil)
}

func TestAClusterWhoseNodesLackNoProof(t *testing.T) {
	const expired = proof.PermitLife + time.Second
	for name, tc := range map[string]struct {
		permitAge time.Duration
		change    func(*proof.Survey)
		heldFor   string
	}{
		"is open once the controller has permitted it": {0, func(*proof.Survey) {}, ""},
		"is held while no controller permits it":       {expired, func(*proof.Survey) {}, "has a leader"},
		"needs no permit outside an upgrade":           {expired, func(s *proof.Survey) { s.Cluster.Annotations = nil }, ""},
		"needs no permit in the mode Warn":             {expired, func(s *proof.Survey) { s.Topology.Variables.PullCheck.Mode = v1alpha1.PullCheckWarn }, ""},
		"is held by name for a Secret in the way of its state": {expired, func(s *proof.Survey) {
			s.Cluster.Status.Conditions = append(s.Cluster.Status.Conditions, metav1.Condition{
				Type: v1alpha1.RegistryPullVerifiedCondition, Status: metav1.ConditionFalse, Reason: v1alpha1.SecretConflictReason, Message: "Delete it.",
			})
		}, "Delete it."},
	} {
		t.Run(name, func(t *testing.T) {
			survey, now, report := upgraded(), time.Now(), &Report{}
			tc.change(survey)
			stored := map[string]string{v1alpha1.ReleaseAnnotation: survey.Permit(now.Add(-tc.permitAge)).Encode()}
			report.judge(survey, proof.State{}, stored, now)
			if report.Held != (tc.heldFor != "") || !strings.Contains(report.Message, tc.heldFor) {
				t.Errorf("held is %t: %s", report.Held, report.Message)
			}
		})
	}
}
