package controllers

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

var (
	conditionMetric = prometheus.NewDesc("latchkey_cluster_condition",
		"1 for the current status and reason of each of Latchkey's conditions on a Cluster.",
		[]string{"cluster_namespace", "cluster", "type", "status", "reason"}, nil)
	credentialAgeMetric = prometheus.NewDesc("latchkey_credential_age_seconds",
		"Time since the oldest of a Cluster's bundles of logins last changed.",
		[]string{"cluster_namespace", "cluster"}, nil)
)

// Collector reads its metrics from the cache at each scrape, so that they go when their Cluster goes.
type Collector struct{ Reader client.Reader }

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	out <- conditionMetric
	out <- credentialAgeMetric
}

// Collect implements prometheus.Collector. While the cache has not synced it reports nothing,
// since an error would take the other metrics down with it.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	clusters := &clusterv1.ClusterList{}
	if err := c.Reader.List(ctx, clusters, client.UnsafeDisableDeepCopy); err != nil {
		return
	}
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		for _, conditionType := range ConditionTypes {
			if condition := conditions.Get(cluster, conditionType); condition != nil {
				out <- prometheus.MustNewConstMetric(conditionMetric, prometheus.GaugeValue, 1,
					cluster.Namespace, cluster.Name, conditionType, string(condition.Status), condition.Reason)
			}
		}
		if !conditions.Has(cluster, v1alpha1.NodeCredentialsReadyCondition) {
			continue
		}
		if revisions, err := ReadRevisions(ctx, c.Reader, cluster); err == nil {
			if since, ok := revisions.OldestLogins(); ok {
				out <- prometheus.MustNewConstMetric(credentialAgeMetric, prometheus.GaugeValue, time.Since(since).Seconds(), cluster.Namespace, cluster.Name)
			}
		}
	}
}
