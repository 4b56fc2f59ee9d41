package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/tidwall/gjson"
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

var (
	metricUse = regexp.MustCompile(`\b(?:latchkey|leader_election)_\w+`)
	labelUse  = regexp.MustCompile(`by \((.*?)\)|(\w+)[=!]~?=?"|\$labels\.(\w+)|\{\{(\w+)\}\}|label_values\(\w+, (\w+)`)
)

// checkQuery fails unless the text names served metrics, and only labels that one of them has.
func checkQuery(served map[string][]string, text string) error {
	var labels []string
	for _, metric := range metricUse.FindAllString(text, -1) {
		if served[metric] == nil {
			return fmt.Errorf("%s is not served", metric)
		}
		labels = append(labels, served[metric]...)
	}
	if labels == nil {
		return errors.New("it names no metric")
	}
	for _, use := range labelUse.FindAllStringSubmatch(text, -1) {
		for used := range strings.SplitSeq(strings.Join(use[1:], ""), ", ") {
			if !slices.Contains(labels, used) {
				return fmt.Errorf("its metrics lack the label %s", used)
			}
		}
	}
	return nil
}

func TestTheAlertsAndTheDashboardUseOnlyMetricsAndLabelsThatExist(t *testing.T) {
	rules, rulesErr := os.ReadFile("../../config/prometheus/rules.yaml")
	dashboard, err := os.ReadFile("../../config/prometheus/dashboard.json")
	if err = errors.Join(rulesErr, err); err != nil || !gjson.ValidBytes(dashboard) {
		t.Fatalf("the files cannot be read: %v", err)
	}
	alerts, targets := strings.Split(string(rules), "- alert: ")[1:], gjson.GetBytes(dashboard, "panels.#.targets|@flatten").Array()
	if len(alerts) == 0 || len(targets) == 0 {
		t.Fatalf("there are %d alerts and %d queries", len(alerts), len(targets))
	}
	served, queries := servedMetrics(), alerts
	queries = append(queries, gjson.GetBytes(dashboard, `templating.list.#(type=="query").query`).Str)
	for _, target := range targets {
		queries = append(queries, target.Get("expr").Str+" "+target.Get("legendFormat").Str)
	}
	for _, query := range queries {
		if err := checkQuery(served, query); err != nil {
			t.Errorf("%v:\n%s", err, query)
		}
	}
	for _, wrong := range []string{"up", "latchkey_nodes", `latchkey_cluster_condition{namespace=~"a"}`, `latchkey_cluster_condition{state!="a"}`, "sum by (cluster, pool) (latchkey_pull_check_nodes)"} {
		if checkQuery(served, wrong) == nil {
			t.Errorf("accepted %s", wrong)
		}
	}
}
