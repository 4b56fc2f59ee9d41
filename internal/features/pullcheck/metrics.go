package pullcheck

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
)

var (
	nodesMetric = prometheus.NewDesc("latchkey_pull_check_nodes",
		"Nodes in the pull check's scope, by verdict: Verified, Pending or Failed.", []string{"cluster_namespace", "cluster", "verdict"}, nil)
	heldMetric = prometheus.NewDesc("latchkey_pull_check_held_seconds",
		"Time for which the upgrade, or the longest-held Machine's readiness, has been held. 0 if it is not.", []string{"cluster_namespace", "cluster", "gate"}, nil)

	gauges = &collector{clusters: map[client.ObjectKey]measurement{}}
)

func init() { metrics.Registry.MustRegister(gauges) }

// measurement holds the starts of holds, so that their length grows between reconciles.
type measurement struct {
	nodes              map[proof.Verdict]int
	upgrade, readiness time.Time
	clock              clock.PassiveClock
}

func (p *pass) measure(survey *proof.Survey, open bool) measurement {
	m := measurement{clock: p.Clock, nodes: map[proof.Verdict]int{proof.Verified: 0, proof.Pending: 0, proof.Failed: 0}}
	for i := range survey.Rows {
		row := &survey.Rows[i]
		m.nodes[row.Verdict]++
		if row.Machine == nil || !proof.Gated(row.Machine.Spec.ReadinessGates) {
			continue
		}
		c := conditions.Get(row.Machine, v1alpha1.RegistryPullVerifiedCondition)
		if c != nil && c.Status == metav1.ConditionFalse && (m.readiness.IsZero() || c.LastTransitionTime.Time.Before(m.readiness)) {
			m.readiness = c.LastTransitionTime.Time
		}
	}
	if open || !cluster.Upgrading(p.Cluster) || cluster.Skipping(p.Cluster) {
		return m
	}
	if c := conditions.Get(p.Cluster, v1alpha1.RegistryPullVerifiedCondition); p.state != nil && p.state.Reached != nil {
		m.upgrade = p.state.Reached.At
	} else if c != nil && c.Reason == v1alpha1.ClusterUnreachableReason {
		m.upgrade = c.LastTransitionTime.Time
	}
	return m
}

type collector struct {
	mu       sync.Mutex
	clusters map[client.ObjectKey]measurement
}

func (c *collector) set(key client.ObjectKey, m measurement) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clusters[key] = m
}

func (c *collector) forget(key client.ObjectKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.clusters, key)
}

func (*collector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- nodesMetric
	descriptions <- heldMetric
}

func (c *collector) Collect(samples chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, m := range c.clusters {
		for verdict, count := range m.nodes {
			samples <- prometheus.MustNewConstMetric(nodesMetric, prometheus.GaugeValue, float64(count), key.Namespace, key.Name, string(verdict))
		}
		for gate, since := range map[string]time.Time{"upgrade": m.upgrade, "readiness": m.readiness} {
			var held float64
			if !since.IsZero() {
				held = m.clock.Since(since).Seconds()
			}
			samples <- prometheus.MustNewConstMetric(heldMetric, prometheus.GaugeValue, held, key.Namespace, key.Name, gate)
		}
	}
}
