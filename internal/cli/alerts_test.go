package cli

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-latchkey/latchkey/internal/manager"
)

// servedMetrics returns the labels of each metric that "latchkey serve" has.
func servedMetrics() map[string][]string {
	descriptions := make(chan *prometheus.Desc)
	go func() {
		defer close(descriptions)
		metrics.Registry.(prometheus.Collector).Describe(descriptions)
		manager.Collector{}.Describe(descriptions)
	}()
	fields := regexp.MustCompile(`fqName: "(\w+)".*variableLabels: \{(.*?)\}`)
	served := map[string][]string{}
	for description := range descriptions {
		if found := fields.FindStringSubmatch(description.String()); found != nil {
			served[found[1]] = strings.Split(found[2], ",")
		}
	}
	const histogram = "latchkey_hook_duration_seconds"
	if labels, ok := served[histogram]; ok {
		served[histogram+"_count"], served[histogram+"_bucket"] = labels, append(slices.Clone(labels), "le")
	}
	return served
}

func TestTheAlertRulesUseOnlyMetricsAndLabelsThatExist(t *testing.T) {
	rules, err := os.ReadFile("../../config/prometheus/rules.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var (
		served = servedMetrics()
		alerts = strings.Split(string(rules), "- alert: ")[1:]
		metric = regexp.MustCompile(`expr: .*\b((?:latchkey|leader_election)_\w+)`)
		label  = regexp.MustCompile(`by \((.*?)\)|(\w+)!?="|\$labels\.(\w+)`)
	)
	if len(alerts) == 0 {
		t.Fatal("there are no alerts")
	}
	for _, alert := range alerts {
		name, _, _ := strings.Cut(alert, "\n")
		found := metric.FindStringSubmatch(alert)
		if found == nil || served[found[1]] == nil {
			t.Errorf("%s uses no metric that is served: %q", name, found)
			continue
		}
		for _, use := range label.FindAllStringSubmatch(alert, -1) {
			for used := range strings.SplitSeq(use[1]+use[2]+use[3], ", ") {
				if !slices.Contains(served[found[1]], used) {
					t.Errorf("%s uses the label %s, which %s lacks", name, used, found[1])
				}
			}
		}
	}
}
