package cloudconfig

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/platforms/openstack"
	"github.com/capi-latchkey/latchkey/test/testkeystone"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

var (
	defaultSecret = client.ObjectKey{Namespace: "kube-system", Name: "cloud-config"}
	derivedKey    = client.ObjectKey{Namespace: "team", Name: "demo-latchkey-cloud"}
	sourceKey     = client.ObjectKey{Namespace: "team", Name: "clouds"}
)

// bed runs the reconciler against API servers in memory, so that a test can count its writes and stop it
// between any two. The scenarios in test/e2e run it against real ones.
type bed struct {
	*testing.T

	env      *reconcile.Env
	r        *reconciler
	cluster  *clusterv1.Cluster
	variable string
	status   string
	// management and workload are the test's own clients, whose writes are not counted.
	management, workload client.WithWatch

	// keystone and user are nil in a bed whose cloud does not answer.
	keystone *testkeystone.Keystone
	user     *testkeystone.User
	ca       []byte
	// ahead is added to the time of each pass.
	ahead time.Duration

	events       events.FakeRecorder
	disconnected bool
	writes       int
	// refuse can fail any write of the reconciler.
	refuse func(client.Object) error
	// restarts counts the changes to each workload's pod template.
	restarts map[string]int
}

func newBed(t *testing.T, variable string, inWorkload ...client.Object) *bed {
	t.Helper()
	scheme := runtime.NewScheme()
	b := &bed{T: t, variable: variable, status: `{"ready": true}`, restarts: map[string]int{}}
	b.must(errors.Join(clientgoscheme.AddToScheme(scheme), clusterv1.AddToScheme(scheme)))

	ca, err := testregistry.NewCA()
	b.must(err)
	b.ca = ca.PEM()

	b.cluster = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "demo", UID: "uid"}}
	b.cluster.Status.Initialization.InfrastructureProvisioned = new(true)
	b.management = fake.NewClientBuilder().WithScheme(scheme).WithStatusSubresource(b.cluster).
		WithObjects(b.cluster, secretAt(sourceKey, nil)).Build()
	b.workload = fake.NewClientBuilder().WithObjects(inWorkload...).Build()
	b.setPassword("first")
	b.restartLatchkey()
	return b
}

// newKeystoneBed has a real Keystone, whose user has the password "first".
func newKeystoneBed(t *testing.T, variable string, inWorkload ...client.Object) *bed {
	t.Helper()
	b := newBed(t, variable, inWorkload...)
	b.use(testkeystone.Start(t), "ann")
	return b
}

func (b *bed) use(keystone *testkeystone.Keystone, user string) {
	b.keystone, b.user, b.ca = keystone, keystone.AddUser(user, "first"), keystone.CA
	b.setPassword("first")
}

// restartLatchkey drops all that the reconciler holds in memory.
func (b *bed) restartLatchkey() {
	management := b.observed(b.management)
	b.env = &reconcile.Env{
		Client: management, APIReader: management, Workloads: b, Clock: clock.RealClock{}, Recorder: &b.events,
		Deriver: derive.Deriver{Platforms: platform.List{openstack.Platform{}}}, Dialer: netguard.Dialer{AllowLocal: true},
	}
	b.r = newReconciler(b.env)
}

func (b *bed) observed(c client.WithWatch) client.Client {
	write := func(o client.Object, do func() error) error {
		if b.refuse != nil {
			if err := b.refuse(o); err != nil {
				return err
			}
		}
		b.writes++
		return do()
	}
	return interceptor.NewClient(c, interceptor.Funcs{
		Create: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.CreateOption) error {
			return write(o, func() error { return c.Create(ctx, o, options...) })
		},
		Update: func(ctx context.Context, c client.WithWatch, o client.Object, options ...client.UpdateOption) error {
			return write(o, func() error { return c.Update(ctx, o, options...) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, o client.Object, patch client.Patch, options ...client.PatchOption) error {
			return write(o, func() error {
				if c == b.workload {
					b.restarts[o.GetName()]++
				}
				return c.Patch(ctx, o, patch, options...)
			})
		},
	})
}

func (b *bed) Connect(context.Context, *reconcile.Pass, []reconcile.Watch) (*reconcile.Workload, error) {
	if b.disconnected {
		return nil, reconcile.ErrConnecting
	}
	return reconcile.NewWorkload(b.observed(b.workload), b.workload, &rest.Config{}), nil
}

func (*bed) Release(*reconcile.Controller, client.ObjectKey) {}

func (b *bed) pass() *reconcile.Pass {
	p := b.env.NewPass(&reconcile.Controller{Condition: condition}, b.cluster)
	p.Now = p.Now.Add(b.ahead)
	return p
}

func (b *bed) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bed) sync() (string, error) {
	c := &topology.Cluster{Namespace: b.cluster.Namespace, Name: b.cluster.Name, Infrastructure: topology.NewObject(fmt.Appendf(nil,
		`{"kind": "OpenStackCluster", "spec": {"identityRef": {"name": "clouds", "cloudName": "prod"}}, "status": %s}`, b.status))}
	c.Variables.CloudConfig = &v1alpha1.CloudConfig{}
	b.must(yaml.UnmarshalStrict([]byte(b.variable), c.Variables.CloudConfig))
	outcome, err := b.r.sync(b.Context(), b.pass(), c)
	return outcome.Message, err
}

// syncs wants success, and that a second reconcile writes nothing.
func (b *bed) syncs() string {
	b.Helper()
	_, err := b.sync()
	b.must(err)
	before := b.writes
	message, err := b.sync()
	b.must(err)
	if b.writes != before {
		b.Fatalf("%d writes at rest", b.writes-before)
	}
	return message
}

// reports is syncs for a fault that the condition shows.
func (b *bed) reports(reason, words string) {
	b.Helper()
	before := 0
	for range 2 {
		before = b.writes
		_, err := b.sync()
		if got, _ := condition.OutcomeOf(err, b.cluster); got.Reason != reason || !strings.Contains(got.Message, words) {
			b.Fatalf("got %+v, want %s with %q", got, reason, words)
		}
	}
	if b.writes != before {
		b.Fatalf("%d writes at rest", b.writes-before)
	}
}

func (b *bed) get(c client.Client, key client.ObjectKey) *corev1.Secret {
	b.Helper()
	secret := &corev1.Secret{}
	b.must(client.IgnoreNotFound(c.Get(b.Context(), key, secret)))
	return secret
}

func (b *bed) edit(c client.Client, key client.ObjectKey, change func(*corev1.Secret)) {
	b.Helper()
	secret := b.get(c, key)
	change(secret)
	b.must(c.Update(b.Context(), secret))
}

func (b *bed) setPassword(password string) {
	if b.user == nil {
		b.setAuth(fmt.Sprintf("{auth_url: 'https://127.0.0.1:1', user_id: u1, project_id: p1, password: %q}", password))
	} else {
		b.setAuth(b.user.Auth(password))
	}
}

func (b *bed) setAuth(auth string) {
	b.edit(b.management, sourceKey, func(s *corev1.Secret) {
		s.Data = map[string][]byte{"cacert": b.ca, "clouds.yaml": []byte("clouds: {prod: {auth: " + auth + "}}")}
	})
}

func (b *bed) drift() {
	b.edit(b.workload, defaultSecret, func(s *corev1.Secret) { s.Data["cloud.conf"] = []byte("drifted") })
}

func (b *bed) wantPassword(key client.ObjectKey, password string) {
	b.Helper()
	if got := string(b.get(b.workload, key).Data["cloud.conf"]); !strings.Contains(got, `password = "`+password+`"`) {
		b.Fatalf("Secret %s lacks the password %s:\n%s", key, password, got)
	}
}

func (b *bed) wantRestarts(want map[string]int) {
	b.Helper()
	if !maps.Equal(b.restarts, want) {
		b.Fatalf("got the restarts %v, want %v", b.restarts, want)
	}
}

func (b *bed) wantAttempts(password string, want int) {
	b.Helper()
	if got := b.keystone.Attempts(password); got != want {
		b.Fatalf("Keystone saw the password %s %d times, want %d", password, got, want)
	}
}

func secretAt(key client.ObjectKey, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Data: data}
}

func mounting(secrets ...string) (template corev1.PodTemplateSpec) {
	for _, secret := range secrets {
		template.Spec.Volumes = append(template.Spec.Volumes, corev1.Volume{VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}})
	}
	return template
}

func inKubeSystem(objectName string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "kube-system", Name: objectName}
}

func cloudController() *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: inKubeSystem("occm"), Spec: appsv1.DaemonSetSpec{Template: mounting("cloud-config")}}
}
