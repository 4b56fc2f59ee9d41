package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

// gateBed is a Cluster with a private image, for the scenarios of the pull check.
type gateBed struct {
	*sandbox.Cluster
	t     *testing.T
	s     *sandbox.Sandbox
	login sandboxtest.Login
	// spoil gives the nodes that boot a wrong password. stall makes kubelets ignore their pods.
	spoil, stall atomic.Bool
}

func newGateBed(t *testing.T, s *sandbox.Sandbox, name string) *gateBed {
	t.Helper()
	b := &gateBed{Cluster: sandboxtest.NewCluster(t, s, name), t: t, s: s}
	b.login = sandboxtest.NewLogin(t, s, b.Cluster)
	b.Workload.OnBoot(func(n *sandbox.Node) {
		if b.spoil.Load() {
			b.spoilLogin(n)
		}
	})
	b.Workload.OnPod(func(context.Context, *sandbox.Node, *corev1.Pod) (bool, error) { return b.stall.Load(), nil })
	return b
}

func (b *gateBed) spoilLogin(n *sandbox.Node) {
	n.SetLogin(b.login.Host, b.login.User, "not-the-password")
}

func (b *gateBed) mendLogin(n *sandbox.Node) {
	n.SetLogin(b.login.Host, b.login.User, b.login.Password)
}

func (b *gateBed) check() v1alpha1.PullCheck {
	return v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: b.login.Image}}}
}

// variables takes a v1alpha1.PullCheck, or nil for none.
func (b *gateBed) variables(check any) sandbox.Variables {
	return sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]", "pullCheck": check}
}

func (b *gateBed) start(spec sandbox.Spec) {
	b.t.Helper()
	must(b.t, b.Create(b.t.Context(), spec))
	must(b.t, b.WaitSettled(b.t.Context()))
}

func (b *gateBed) wait(status metav1.ConditionStatus, fragments ...string) {
	b.t.Helper()
	_, err := b.WaitCondition(b.t.Context(), v1alpha1.RegistryPullVerifiedCondition, status, fragments...)
	must(b.t, err)
}

func (b *gateBed) waitHeld(fragments ...string) {
	b.t.Helper()
	_, err := b.WaitHeld(b.t.Context(), "AfterClusterUpgrade", fragments...)
	must(b.t, err)
}

// staysHeld outlasts Cluster API's replay of a hold, so that the hook is asked again.
func (b *gateBed) staysHeld() {
	b.t.Helper()
	must(b.t, sandbox.Holds(b.t.Context(), "the upgrade stays held", 7*time.Second, func() error {
		object, err := b.Get(b.t.Context())
		if err == nil && !cluster.Upgrading(object) {
			return fmt.Errorf("the upgrade of %s has ended", b.Name)
		}
		return err
	}))
}

func (b *gateBed) annotate(name, value string) {
	b.t.Helper()
	must(b.t, b.Update(b.t.Context(), func(c *clusterv1.Cluster) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, name, value) }))
}

// waitReasons waits until the pool's Machines, oldest first, have exactly these reasons. No condition is "".
func (b *gateBed) waitReasons(pool string, want ...string) []clusterv1.Machine {
	b.t.Helper()
	var machines []clusterv1.Machine
	sandboxtest.Eventually(b.t, fmt.Sprintf("the reasons %q in pool %s", want, pool), func() (err error) {
		if machines, err = b.Machines(b.t.Context(), pool); err != nil {
			return err
		}
		var got []string
		for i := range machines {
			got = append(got, conditions.GetReason(&machines[i], v1alpha1.RegistryPullVerifiedCondition))
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("they are %q", got)
		}
		return nil
	})
	return machines
}

func (b *gateBed) waitEvent(reason, fragment string) {
	b.t.Helper()
	sandboxtest.Eventually(b.t, "an Event "+reason, func() error {
		events := &corev1.EventList{}
		if err := b.s.Client.List(b.t.Context(), events, client.InNamespace(b.Namespace)); err != nil {
			return err
		}
		if !slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, fragment) }) {
			return fmt.Errorf("none of %d says %q", len(events.Items), fragment)
		}
		return nil
	})
}

func (b *gateBed) pods() []corev1.Pod {
	b.t.Helper()
	pods := &corev1.PodList{}
	must(b.t, b.Workload.Client.List(b.t.Context(), pods, client.InNamespace(proof.Namespace)))
	return pods.Items
}

func (b *gateBed) waitPods(want int) []corev1.Pod {
	b.t.Helper()
	var pods []corev1.Pod
	sandboxtest.Eventually(b.t, fmt.Sprintf("%d probe pods", want), func() error {
		if pods = b.pods(); len(pods) != want {
			return fmt.Errorf("there are %d", len(pods))
		}
		return nil
	})
	return pods
}

func (b *gateBed) node(name string) *corev1.Node {
	b.t.Helper()
	node := &corev1.Node{}
	must(b.t, b.Workload.Client.Get(b.t.Context(), client.ObjectKey{Name: name}, node))
	return node
}

// addExternal joins a Windows node that has no Machine, and the right login if asked.
func (b *gateBed) addExternal(name string, withLogin bool) *sandbox.Node {
	b.t.Helper()
	b.Workload.OnBoot(func(n *sandbox.Node) {
		if n.Name == name && withLogin {
			b.mendLogin(n)
		}
	})
	n, err := b.Workload.AddNode(b.t.Context(), sandbox.NodeSpec{Name: name, OS: topology.Windows})
	must(b.t, err)
	return n
}

// status runs "latchkey status" until it has that exit code and prints each fragment.
func (b *gateBed) status(wantCode int, args []string, fragments ...string) string {
	b.t.Helper()
	output, err := b.s.RunUntil(b.t.Context(), slices.Concat([]string{"status", "-n", b.Namespace}, args), wantCode, fragments...)
	must(b.t, err)
	return output
}
