package manager

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/store"
)

var (
	conditionMetric = prometheus.NewDesc("latchkey_cluster_condition",
		"1 for the current status and reason of each of Latchkey's conditions on a Cluster.",
		[]string{"cluster_namespace", "cluster", "type", "status", "reason"}, nil)
	credentialAgeMetric = prometheus.NewDesc("latchkey_credential_age_seconds",
		"Time since the oldest of a Cluster's bundles of logins last changed.",
		[]string{"cluster_namespace", "cluster"}, nil)
	expiryMetric = prometheus.NewDesc("latchkey_cloud_credential_expiry_timestamp_seconds",
		"When the application credential in a Cluster's cloud config expires.",
		[]string{"cluster_namespace", "cluster", "minted"}, nil)
)

// Collector reads its metrics from the cache at each scrape, so that they go when their Cluster goes.
type Collector struct {
	reader client.Reader
	clock  clock.PassiveClock
}

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	out <- conditionMetric
	out <- credentialAgeMetric
	out <- expiryMetric
}

// Collect implements prometheus.Collector. While the cache has not synced it reports nothing,
// since an error would take the other metrics down with it.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	clusters := &clusterv1.ClusterList{}
	if err := c.reader.List(ctx, clusters, client.UnsafeDisableDeepCopy); err != nil {
		return
	}
	for i := range clusters.Items {
		cluster := &clusters.Items[i]
		for _, conditionType := range features.ConditionTypes() {
			if condition := conditions.Get(cluster, conditionType); condition != nil {
				out <- prometheus.MustNewConstMetric(conditionMetric, prometheus.GaugeValue, 1,
					cluster.Namespace, cluster.Name, conditionType, string(condition.Status), condition.Reason)
			}
		}
		// A Secret that cannot be read has no annotations.
		cloud, _ := store.Cloud.Metadata(ctx, c.reader, cluster)
		if expires, err := time.Parse(time.RFC3339, cloud.Annotations[v1alpha1.CredentialExpiresAnnotation]); err == nil {
			out <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, float64(expires.Unix()),
				cluster.Namespace, cluster.Name, strconv.FormatBool(slices.Contains(cluster.Finalizers, v1alpha1.CloudCredentialFinalizer)))
		}
		if !conditions.Has(cluster, v1alpha1.NodeCredentialsReadyCondition) {
			continue
		}
		if secret, err := store.Nodes.Metadata(ctx, c.reader, cluster); err == nil {
			if since, ok := store.ReadRevisions(secret.Annotations).OldestLogins(registry.PartName); ok {
				out <- prometheus.MustNewConstMetric(credentialAgeMetric, prometheus.GaugeValue, c.clock.Since(since).Seconds(), cluster.Namespace, cluster.Name)
			}
		}
	}
}
