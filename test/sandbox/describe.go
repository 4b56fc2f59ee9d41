package sandbox

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Describe returns the conditions of the Cluster and of its Machines that have a message, for a failure's report.
func (c *Cluster) Describe(ctx context.Context) string {
	cluster, err := c.Get(ctx)
	if err != nil {
		return err.Error()
	}
	machines, err := c.Machines(ctx, "")
	if err != nil {
		return err.Error()
	}
	var out strings.Builder
	describe := func(title string, conditions []metav1.Condition) {
		fmt.Fprintln(&out, title)
		for _, condition := range conditions {
			// Available only repeats the others.
			if condition.Message != "" && !strings.HasSuffix(condition.Type, clusterv1.AvailableCondition) {
				fmt.Fprintf(&out, "  %s=%s: %s: %s\n", condition.Type, condition.Status, condition.Reason, strings.Join(strings.Fields(condition.Message), " "))
			}
		}
	}
	describe("Cluster "+c.Key().String(), cluster.Status.Conditions)
	for _, m := range machines {
		describe(fmt.Sprintf("Machine %s, %s, %s", m.Name, m.Spec.Version, m.Status.Phase), m.Status.Conditions)
	}
	return out.String()
}
