package status

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
)

// Goal is what "latchkey status" exits with 0 for.
type Goal string

// The goals.
const (
	// Open is the goal without --wait: nothing is held.
	Open Goal = "open"
	// Settled is the goal of --wait alone: nothing is held, and no upgrade is under way.
	Settled Goal = ""

	Verified  Goal = "verified"
	Delivered Goal = "delivered"
	Upgraded  Goal = "upgraded"
)

// Missing returns what keeps the Cluster from the goal, or "". Hopeless says that waiting cannot change that.
func (report *Report) Missing(goal Goal) (missing string, hopeless bool) {
	has := func(conditionType string) *metav1.Condition {
		return meta.FindStatusCondition(report.Conditions, conditionType)
	}
	switch delivery := has(v1alpha1.NodeCredentialsDeliveredCondition); {
	case goal == Delivered && report.Restricted:
		return "Delivery cannot be confirmed without the right to read the sources and the derived Secret.", true
	case goal == Delivered && report.noLogins:
		return "The Cluster has no registryAuth, so Latchkey does not know which logins its nodes have.", true
	case goal == Delivered && report.Delivered:
	case goal == Delivered && delivery != nil && report.Delivery != nil:
		return delivery.Message, false
	case goal == Delivered:
		return "Waiting for Latchkey to compare the nodes with the current sources.", false

	case goal == Verified && report.noCheck:
		return "The Cluster has no pullCheck, so its nodes are unchecked.", true
	case goal != Upgraded && report.Held, goal == Verified && !report.Verified, goal == Upgraded && report.Upgrading && report.Held:
		return report.Message, false
	case goal == Verified && strings.HasPrefix(report.Message, proof.NoneInScope):
		return "No node is in the scope of pullCheck.images, so all are unchecked.", true
	case goal != Open && report.Upgrading:
		return "The upgrade to " + report.Version + " is under way.", false
	case goal == Upgraded && report.unseen, goal != Open && report.Restricted && report.unread:
		return "Cluster API has not applied the Cluster's last edit yet.", false
	}
	return "", false
}

// HasLogins is false for a Cluster that is known to have no registryAuth.
func (report *Report) HasLogins() bool { return !report.noLogins }

// Attention lists the conditions that are not healthy, or that leave something unchecked.
func (report *Report) Attention() (list []metav1.Condition) {
	for _, c := range report.Conditions {
		if c.Status != metav1.ConditionTrue || strings.Contains(c.Message, cluster.UncheckedMark) ||
			c.Reason == v1alpha1.RestartPendingReason || c.Reason == v1alpha1.LoginCachedReason {
			list = append(list, c)
		}
	}
	return list
}
