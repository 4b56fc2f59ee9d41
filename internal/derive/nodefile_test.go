package derive_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/platforms/openstack"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestTheCloudsNodeFilesCountAsUserData(t *testing.T) {
	b, list := newBed(t), platform.List{openstack.Platform{}}
	ca, err := testregistry.NewCA()
	b.must(err)
	reader := fake.NewClientBuilder().WithObjects(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pull"},
		Data: map[string][]byte{
			corev1.DockerConfigJsonKey: []byte(b.pull),
			"clouds.yaml":              []byte("clouds: {prod: {auth: {auth_url: 'https://keystone.example.com', application_credential_id: a, application_credential_secret: b}}}"),
			// About 14,000 bytes in base64, which is within the files' own limit.
			"cacert": []byte(strings.Repeat(string(ca.PEM()), 10_500/len(ca.PEM()))),
		},
	}).Build()
	const live = `{"pullSecrets":[{"name":"pull"}],"delivery":"Live"}`

	for _, tc := range []struct {
		name, nodeFile, registryAuth string
		classFiles                   int
		refused                      bool
		bundles                      int
	}{
		{"the files and a small class fit", "All", "null", 1000, false, 0},
		{"the files alone do not fit beside a large class", "All", "null", 40_000, true, 0},
		{"a pool that does not get them has room", "ControlPlane", "null", 40_000, false, 0},
		{"the installer and a bundle fit without the files", "None", logins, 24_000, false, 1},
		{"but not with them", "All", logins, 24_000, true, 0},
		{"running nodes still get their logins", "All", live, 40_000, true, 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			b := newBed(t)
			c := &topology.Cluster{
				Namespace: "default", Name: "demo", ControlPlane: &topology.Object{},
				Infrastructure: topology.NewObject([]byte(`{"kind":"OpenStackCluster","spec":{"identityRef":{"name":"pull","cloudName":"prod"}}}`)),
			}
			b.must(c.SetVariable(v1alpha1.CloudConfigVariable, fmt.Appendf(nil, `{"nodeFile":%q}`, tc.nodeFile)))
			b.must(c.SetVariable(v1alpha1.RegistryAuthVariable, []byte(tc.registryAuth)))
			p := &topology.Pool{Kind: topology.MachineDeployment, Name: "linux", Variables: c.Variables}
			c.AddPool(p)
			b.must(p.SetTemplates(&topology.Object{}, topology.NewObject(fmt.Appendf(nil,
				`{"apiVersion":"bootstrap.cluster.x-k8s.io/v1beta2","kind":"KubeadmConfig","spec":{"files":[{"content":%q}]}}`,
				strings.Repeat("x", tc.classFiles))), list.Inspect))

			result := features.Deriver(list).Build(t.Context(), c, reader)
			if tc.refused {
				wantProblem(t, result.Err, v1alpha1.TooLargeReason, `MachineDeployment "linux"`, "cloud.conf and its CA 1", "OpenStack allows 49149", "cloudConfig.nodeFile")
			} else {
				b.must(result.Err)
			}
			bundles := 0
			for _, part := range features.Deriver(list).Input(c).Parts(p) {
				if result.Entries[part.Key(p)] != nil {
					bundles++
				}
			}
			if bundles != tc.bundles {
				t.Errorf("%d bundles were built, want %d", bundles, tc.bundles)
			}
		})
	}
}
