package cloudconfig

import (
	"bytes"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/test/released"
)

func TestTheFirstReleasesSecretOpensWithAllItsFiles(t *testing.T) {
	b := newBed(t, "{}")
	b.must(b.management.Create(t.Context(), released.Object[corev1.Secret](t, "secret-cloud.yaml")))
	b.cluster = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "demo"}}
	s, err := open(t.Context(), b.pass())
	b.must(err)
	if config := s.contents(s.Secrets[defaultSecret.String()])["cloud.conf"]; !bytes.Contains(config, []byte("cloud-password")) || len(s.NodeFiles) != 3 || s.pending() {
		t.Errorf("got %d bytes of cloud.conf and %d files for nodes; a delivery is pending: %t", len(config), len(s.NodeFiles), s.pending())
	}
}
