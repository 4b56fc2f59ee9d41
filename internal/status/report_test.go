package status

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
	"github.com/capi-latchkey/latchkey/topology"
)

// upgraded returns the survey of a Cluster at the end of an upgrade, in which no node lacks proof.
func upgraded() *pullcheck.Survey {
	cluster := &clusterv1.Cluster{}
	cluster.Annotations = map[string]string{runtimev1.PendingHooksAnnotation: "AfterClusterUpgrade"}
	cluster.Status.Conditions = []metav1.Condition{{Type: v1alpha1.NodeCredentialsReadyCondition, Status: metav1.ConditionTrue}}
	c := &topology.Cluster{ControlPlane: &topology.Object{}, Variables: v1alpha1.Variables{
		PullCheck: &v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: "registry.example.com/probe:1"}}},
	}}
	return pullcheck.NewSurvey(&pullcheck.View{Cluster: cluster, Topology: c, External: &pullcheck.Pool{Pool: c.ExternalWindows()}}, nil, nil)
}

func TestAClusterWhoseNodesLackNoProof(t *testing.T) {
	const expired = pullcheck.ReleaseLife + time.Second
	for name, tc := range map[string]struct {
		releaseAge time.Duration
		change     func(*pullcheck.Survey)
		heldFor    string
	}{
		"is open once the controller has released it": {0, func(*pullcheck.Survey) {}, ""},
		"is held while no controller releases it":     {expired, func(*pullcheck.Survey) {}, "has a leader"},
		"needs no release outside an upgrade":         {expired, func(s *pullcheck.Survey) { s.Cluster.Annotations = nil }, ""},
		"needs no release in the mode Warn":           {expired, func(s *pullcheck.Survey) { s.Topology.Variables.PullCheck.Mode = v1alpha1.PullCheckWarn }, ""},
		"is held by name for a Secret in the way of its state": {expired, func(s *pullcheck.Survey) {
			s.Cluster.Status.Conditions = append(s.Cluster.Status.Conditions, metav1.Condition{
				Type: v1alpha1.RegistryPullVerifiedCondition, Status: metav1.ConditionFalse, Reason: v1alpha1.SecretConflictReason, Message: "Delete it.",
			})
		}, "Delete it."},
	} {
		t.Run(name, func(t *testing.T) {
			survey, now, report := upgraded(), time.Now(), &Report{}
			tc.change(survey)
			stored := map[string]string{v1alpha1.ReleaseAnnotation: survey.Release(now.Add(-tc.releaseAge)).Encode()}
			report.judge(survey, pullcheck.State{}, stored, now)
			if report.Held != (tc.heldFor != "") || !strings.Contains(report.Message, tc.heldFor) {
				t.Errorf("held is %t: %s", report.Held, report.Message)
			}
		})
	}
}
