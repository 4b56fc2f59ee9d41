// Package rotations holds the scenarios in which a change to the registry settings goes wrong. The registry
// check is on, unless a Cluster switches it off.
package rotations

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

var flags = []string{"--early-warning=true", "--allow-local-addresses"}

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m, sandbox.Options{LatchkeyFlags: flags})) }

const (
	ready     = v1alpha1.NodeCredentialsReadyCondition
	delivered = v1alpha1.NodeCredentialsDeliveredCondition
	rejected  = v1alpha1.RevisionRejectedReason
	user      = "robot"
)

// bed is a Cluster with a registry of its own. Unless a test changes its variables, it has delivery Both, a
// pull check for Windows alone, and updaters with a private image.
type bed struct {
	*sandbox.Cluster
	t        *testing.T
	s        *sandbox.Sandbox
	registry *testregistry.Registry
	image    string
	auth     v1alpha1.RegistryAuth
	check    v1alpha1.PullCheck
	// first is the password that it starts with.
	first string
	// unchecked switches the registry check off, so that only nodes can find a fault.
	unchecked bool
	// wave is its label, if it has one.
	wave string
	// stall makes kubelets ignore probes, until resume is called.
	stall atomic.Bool

	mu sync.Mutex
	// reached holds the nodes that have had each password.
	reached map[string]sets.Set[string]
}

func newBed(t *testing.T) *bed {
	t.Helper()
	t.Parallel()
	return newBedOn(t, sandboxtest.Shared(t))
}

func newBedOn(t *testing.T, s *sandbox.Sandbox) *bed {
	t.Helper()
	b := &bed{t: t, s: s, Cluster: sandboxtest.NewCluster(t, s, "demo")}
	var err error
	b.registry, err = testregistry.Start(testregistry.Options{CA: s.Registry.CA()})
	b.must(err)
	t.Cleanup(b.registry.Close)
	b.push("probe:1")
	b.image = b.registry.Addr() + "/probe:1"
	b.auth = v1alpha1.RegistryAuth{
		Delivery: v1alpha1.DeliveryBoth, PullSecrets: []v1alpha1.PullSecret{{Name: "pull-secret"}},
		Live: &v1alpha1.LiveUpdate{LinuxImage: b.image, WindowsImage: b.image},
	}
	b.check = v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: b.image}}}
	b.first = b.rotate()
	b.Workload.OnBoot(b.note)
	b.Workload.OnPod(func(_ context.Context, n *sandbox.Node, pod *corev1.Pod) (bool, error) {
		b.note(n)
		return b.stall.Load() && pod.Namespace == proof.Namespace, nil
	})
	return b
}

// resume ends a stall, also for the probes that began during it.
func (b *bed) resume() {
	b.stall.Store(false)
	b.Workload.Wake()
}

func (b *bed) must(err error) {
	b.t.Helper()
	sandboxtest.Must(b.t, err)
}

func (b *bed) push(image string) {
	b.t.Helper()
	b.must(b.registry.Push(image, testregistry.Linux(), testregistry.Windows(sandbox.WindowsBuild+".1")))
}

func (b *bed) put(secret, password string) string {
	b.t.Helper()
	b.must(b.PutPullSecret(b.t.Context(), secret, b.registry.Addr(), user, password))
	return password
}

func (b *bed) grant() string {
	password := sandbox.Marker("good")
	b.registry.AddLogin(user, password)
	return password
}

// rotate and mistype edit the Secret, and return the password.
func (b *bed) rotate() string  { return b.put("pull-secret", b.grant()) }
func (b *bed) mistype() string { return b.put("pull-secret", sandbox.Marker("typo")) }

// start waits until every node has the first password.
func (b *bed) start(pools ...sandbox.Pool) {
	b.t.Helper()
	b.create(pools...)
	b.must(b.WaitSettled(b.t.Context()))
	b.wait(delivered, metav1.ConditionTrue, fmt.Sprintf("%d of %[1]d nodes", len(b.Nodes(""))))
}

func (b *bed) create(pools ...sandbox.Pool) {
	b.t.Helper()
	if b.auth.Delivery.ToRunningNodes() {
		b.must(b.Workload.RunUpdaters())
	}
	b.must(b.Create(b.t.Context(), sandbox.Spec{Pools: pools, Variables: sandbox.Variables{"registryAuth": b.auth, "pullCheck": b.check}, EditCluster: b.editCluster}))
}

func (b *bed) editCluster(c *clusterv1.Cluster) {
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.EarlyWarningAnnotation, strconv.FormatBool(!b.unchecked))
	if b.wave != "" {
		metav1.SetMetaDataLabel(&c.ObjectMeta, v1alpha1.WaveLabel, b.wave)
	}
}

func (b *bed) passwordOn(n *sandbox.Node) string {
	if bundle := n.Bundle(registry.PartName); bundle != nil {
		if logins, err := registry.FromBundle(bundle); err == nil {
			login, _ := logins.Lookup(b.image)
			return login.Password
		}
	}
	return ""
}

// note sees each node when it boots, and before each further order to its updater.
func (b *bed) note(n *sandbox.Node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reached == nil {
		b.reached = map[string]sets.Set[string]{}
	}
	password := b.passwordOn(n)
	b.reached[password] = sets.New(n.Name).Union(b.reached[password])
}

// wantReached fails unless that many nodes have ever had the password.
func (b *bed) wantReached(password string, want int) {
	b.t.Helper()
	for _, n := range b.Nodes("") {
		b.note(n)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if nodes := b.reached[password]; nodes.Len() != want {
		b.t.Errorf("the password has reached %v, want %d nodes", sets.List(nodes), want)
	}
}

// waitAll waits until each node of the pool, or of all for "", has the password.
func (b *bed) waitAll(pool, password string) {
	b.t.Helper()
	sandboxtest.Eventually(b.t, "every node holds the password", func() error {
		for _, n := range b.Nodes(pool) {
			if b.passwordOn(n) != password {
				return fmt.Errorf("%s holds another", n.Name)
			}
		}
		return nil
	})
}

// waitCanary waits until a node has the password.
func (b *bed) waitCanary(password string) (canary *sandbox.Node) {
	b.t.Helper()
	sandboxtest.Eventually(b.t, "a canary", func() error {
		for _, canary = range b.Nodes("") {
			if b.note(canary); b.passwordOn(canary) == password {
				return nil
			}
		}
		return errors.New("no node holds the password")
	})
	return canary
}

// waitProbe waits until a probe has begun.
func (b *bed) waitProbe() {
	b.t.Helper()
	sandboxtest.Eventually(b.t, "a probe", func() error {
		pods := &corev1.PodList{}
		if err := b.Workload.Client.List(b.t.Context(), pods, client.InNamespace(proof.Namespace)); err != nil || len(pods.Items) > 0 {
			return err
		}
		return errors.New("there is no pod")
	})
}

func (b *bed) wait(condition string, status metav1.ConditionStatus, fragments ...string) string {
	b.t.Helper()
	found, err := b.WaitCondition(b.t.Context(), condition, status, fragments...)
	b.must(err)
	return found.Message
}

// deliveryStays wants NodeCredentialsDelivered to be false for longer than Latchkey would need for a further step.
func (b *bed) deliveryStays(fragments ...string) {
	b.t.Helper()
	b.wait(delivered, metav1.ConditionFalse, fragments...)
	b.must(sandbox.Holds(b.t.Context(), delivered+" stays", 6*time.Second, func() error {
		_, err := b.HasCondition(b.t.Context(), delivered, metav1.ConditionFalse, fragments...)
		return err
	}))
}

func (b *bed) annotate(name, value string) {
	b.t.Helper()
	b.must(b.Update(b.t.Context(), func(c *clusterv1.Cluster) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, name, value) }))
}

func (b *bed) scale(pool string, replicas int32) {
	b.t.Helper()
	b.must(b.Scale(b.t.Context(), pool, replicas))
	b.must(b.WaitSettled(b.t.Context()))
}

func (b *bed) deleteMachine(name string) {
	b.t.Helper()
	b.must(b.s.Client.Delete(b.t.Context(), &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: name}}))
}

func (b *bed) waitUpgradeHeld(fragments ...string) {
	b.t.Helper()
	_, err := b.WaitHeld(b.t.Context(), "BeforeClusterUpgrade", fragments...)
	b.must(err)
}

// status runs "latchkey status" once.
func (b *bed) status(wantCode int, args string, fragments ...string) {
	b.t.Helper()
	output, code, err := b.s.Run(b.t.Context(), nil, append([]string{"status", "-n", b.Namespace}, strings.Fields(args)...)...)
	b.must(err)
	if code != wantCode || slices.ContainsFunc(fragments, func(f string) bool { return !strings.Contains(output, f) }) {
		b.t.Errorf("status %s exits with %d, want %d and %q:\n%s", args, code, wantCode, fragments, output)
	}
}
