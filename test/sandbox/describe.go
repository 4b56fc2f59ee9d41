package sandbox

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// summary matches the conditions that only repeat others.
var summary = regexp.MustCompile(`Available$|^Ready$|^NodeReady$|Machines`)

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
			if condition.Message != "" && !summary.MatchString(condition.Type) {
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
