package status

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func heldReport() *Report {
	return &Report{
		Namespace: "team", Name: "prod", Version: "v1.34.0", Held: true, Upgrading: true, Reason: "WrongLogin", Message: "Node b could not pull.",
		Nodes: &Counts{Verified: 1, Pending: 1, Failed: 1}, Delivery: &Delivery{Current: 2, Total: 3},
		Conditions: []metav1.Condition{{Type: "NodeCredentialsDelivered", Status: "False", Reason: "Delivering", Message: "One node is behind."}, {Type: "CloudConfigReady", Status: "True"}},
		Rows: []Row{
			{Node: "a", Image: "r/x:1", Verdict: "Verified", Counts: true},
			{Node: "b", Image: "r/x:1", Verdict: "Failed", Counts: true, Cause: "WrongLogin", Fix: "Correct it.\nThen\twait."},
			{Machine: "c", Verdict: "Pending", Cause: "NoNode"},
		},
	}
}

func TestAReportHasOneLineForEachNodeAndImage(t *testing.T) {
	const want = `Cluster team/prod: held, upgrading to v1.34.0 (1 verified, 1 pending, 1 failed)
Node b could not pull.
NodeCredentialsDelivered is False: One node is behind.

NODE       IMAGE  VERDICT                CAUSE       FIX
a          r/x:1  Verified               -           -
b          r/x:1  Failed                 WrongLogin  Correct it. Then wait.
machine/c  -      Pending (not counted)  NoNode      -
`
	if diff := cmp.Diff(want, heldReport().Text(false, time.Time{})); diff != "" {
		t.Error(diff)
	}
}

func TestAFleetIsSummedUp(t *testing.T) {
	const want = `NAMESPACE  CLUSTER  VERSION  GATE  VERIFIED  FAILED  CURRENT REVISION  REASON       ATTENTION
team       prod     v1.34.0  held  1/3       1       2/3               WrongLogin   NodeCredentialsDelivered=Delivering
team       test     v1.33.0  open  -         -       4/4               NotRequired  RegistryAccessible=Unchecked,CloudConfigReady=Unreachable

Warning: team/test: It is paused.
1 of 2 Clusters held, 1 of 3 nodes verified, 6 of 7 on the current revision
`
	other := &Report{
		Namespace: "team", Name: "test", Version: "v1.33.0", Reason: "NotRequired", Delivery: &Delivery{Current: 4, Total: 4}, Warnings: []string{"It is paused."},
		Conditions: []metav1.Condition{
			{Type: "RegistryAccessible", Status: "True", Message: "Unchecked: a host."}, {Type: "CloudConfigReady", Status: "Unknown", Reason: "Unreachable"},
		},
	}
	if diff := cmp.Diff(want, Fleet([]*Report{heldReport(), other}, false)); diff != "" {
		t.Error(diff)
	}
}
