package released

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/topology"
)

func demo(t *testing.T) (*clusterv1.Cluster, client.Client) {
	t.Helper()
	reader := fake.NewClientBuilder()
	for _, name := range []string{"secret-nodes", "secret-proof", "source-pull-secret"} {
		reader.WithObjects(Object[corev1.Secret](t, name+".yaml"))
	}
	return &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "demo"}}, reader.Build()
}

func TestTheNodesSecretOpensAndItsSourcesStillGiveItsBundles(t *testing.T) {
	object, reader := demo(t)
	secret, err := store.Nodes.Read(t.Context(), reader, object)
	if err != nil {
		t.Fatal(err)
	}
	revisions := store.ReadRevisions(secret.Annotations)
	if len(revisions) != 4 {
		t.Fatalf("got the revisions %v", revisions)
	}
	for key, revision := range revisions {
		content, err := node.Unpack(key, secret.Data[key])
		if err != nil {
			t.Fatal(err)
		}
		if id := store.Digest(store.Salt(secret), content); id != revision.ID {
			t.Errorf("%s has gone from the revision %v to %v", key, revision.ID, id)
		}
	}

	pool := &topology.Pool{Kind: topology.MachineDeployment, Name: "windows", OS: topology.Windows, Provider: topology.Kubeadm}
	pool.Variables.RegistryAuth = &v1alpha1.RegistryAuth{PullSecrets: []v1alpha1.PullSecret{{Name: "pull-secret"}}}
	part, _ := registry.Part(pool)
	bundle, err := part.Build(t.Context(), source.NewSet(reader, "default"))
	if err != nil {
		t.Fatal(err)
	}
	if then, _ := node.Unpack(part.Key(pool), secret.Data[part.Key(pool)]); !bytes.Equal(bundle.Encode(), then) {
		t.Error("the same sources give another bundle, so upgrading Latchkey would make a revision")
	}
}

// Mirrors and CAs are rendered differently now, and that must not pass for a change.
func TestABundleWithMirrorsIsKnownAsTheSettingsThatMadeIt(t *testing.T) {
	files := Object[NodeFiles](t, "files-linux.json").After
	then := []byte(files["/etc/latchkey/registry.bundle"])
	settings, ok := registry.Decode(fmt.Appendf(nil, `{"sandboxImage": "registry.example.com:5000/pause:3.10", "cas": {"registry.example.com:5000": %q},
		"mirrors": [{"registry": "docker.io", "endpoints": [["https", "mirror.example.com", "/v2/hub"]]}], "logins": [
		{"host": "registry.example.com:5000", "username": "ann", "password": "s3cr3t"}, {"host": "mirror.example.com", "username": "mia", "password": "s3cr3t"},
		{"host": "docker.io", "username": "hub", "password": "s3cr3t", "spellings": ["registry.hub.docker.com"]}]}`,
		base64.StdEncoding.EncodeToString([]byte(files["/etc/containerd/certs.d/_latchkey/registry.example.com_5000_.crt"]))))
	if !ok {
		t.Fatal("the settings do not decode")
	}
	l, pool := ledger.Open(&corev1.Secret{}), &topology.Pool{OS: topology.Linux, Provider: topology.Kubeadm}
	id := l.AddSettings(settings, time.Now())
	if got := l.AddBundle(pool, then, time.Now()); got != id {
		t.Errorf("the bundle is the revision %s, and its settings %s", got, id)
	}
	if now, name := l.Render(id, pool); name != l.Digest(then) || bytes.Equal(now, then) {
		t.Errorf("want today's rendering under the old name %s, got the name %s", l.Digest(then), name)
	}
}

func TestTheProofIsStillCurrent(t *testing.T) {
	object, reader := demo(t)
	state, _, err := pullcheck.ReadState(t.Context(), reader, object)
	if err != nil || !slices.Equal(state.Unchecked, []string{"control-plane", "md-linux"}) {
		t.Fatalf("got %v, %v", state.Unchecked, err)
	}
	worker := Object[corev1.Node](t, "node-with-proof.yaml")

	c := &topology.Cluster{ControlPlane: &topology.Object{}, Infrastructure: &topology.Object{}, Variables: v1alpha1.Variables{
		RegistryAuth: &v1alpha1.RegistryAuth{Delivery: v1alpha1.DeliveryBoth},
		PullCheck:    &v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: "registry.example.com/probe:1"}}},
	}}
	pool := &cluster.Pool{Replicas: 1, Pool: &topology.Pool{Kind: topology.MachineDeployment, Name: "windows", OS: topology.Windows, Provider: topology.Kubeadm, Variables: c.Variables}}
	machine := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Name: worker.Name}}
	machine.Status.NodeRef.Name, object.Spec.Topology.Version = worker.Name, "v1.33.0"
	view := &cluster.View{
		Cluster: object, Topology: c, Pools: []*cluster.Pool{pool}, External: &cluster.Pool{Pool: c.ExternalWindows()},
		Machines: []cluster.Machine{{Machine: machine, Pool: pool}},
	}
	if err := features.Deriver(nil).LoadRevisions(t.Context(), reader, view); err != nil {
		t.Fatal(err)
	}
	if rows := proof.NewSurvey(&proof.View{View: view}, []corev1.Node{*worker}, state.Key).Rows; len(rows) != 1 || rows[0].Verdict != proof.Verified {
		t.Errorf("got %+v", rows)
	}
}

func TestEveryKindOfBundleOpensWhole(t *testing.T) {
	for _, name := range []string{
		"acr-linux-kubeadm", "acr-windows-kubeadm", "runtime-windows-kubeadm",
		"registry-linux-kubeadm", "registry-linux-rke2", "registry-windows-kubeadm", "registry-windows-rke2",
	} {
		content := File(t, "bundles/"+name+".bundle")
		bundle, err := node.ParseBundle(content)
		if err != nil || !strings.HasPrefix(name, bundle.Name+"-") || !bytes.Equal(bundle.Encode(), content) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
