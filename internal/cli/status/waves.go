package status

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// lowerWave stands for a Cluster whose name the caller may not know.
const lowerWave = "a lower wave"

// clusterNames finds the Clusters in waves by UID, with the caller's own rights. The zero value is ready.
type clusterNames struct {
	mu        sync.Mutex
	byUID     map[string]string
	forbidden bool
}

// of returns "" for a Cluster that it cannot find.
func (n *clusterNames) of(ctx context.Context, reader client.Reader, uid string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, known := n.byUID[uid]; !known && !n.forbidden {
		list := &clusterv1.ClusterList{}
		n.forbidden = apierrors.IsForbidden(reader.List(ctx, list, client.HasLabels{v1alpha1.WaveLabel}))
		n.byUID = map[string]string{}
		for i := range list.Items {
			n.byUID[string(list.Items[i].UID)] = client.ObjectKeyFromObject(&list.Items[i]).String()
		}
	}
	return n.byUID[uid]
}
