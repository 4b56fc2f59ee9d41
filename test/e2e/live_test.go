package e2e

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

const delivered = v1alpha1.NodeCredentialsDeliveredCondition

// liveAuth takes the updaters' image from the private registry, so that they can start only with their own pull secret.
func liveAuth(l sandboxtest.Login, delivery v1alpha1.Delivery) v1alpha1.RegistryAuth {
	return v1alpha1.RegistryAuth{
		Delivery:    delivery,
		PullSecrets: []v1alpha1.PullSecret{{Name: "pull-secret"}},
		Live:        &v1alpha1.LiveUpdate{LinuxImage: l.Image, WindowsImage: l.Image},
	}
}

func passwordOn(n *sandbox.Node, image string) string {
	bundle := n.Bundle(registry.PartName)
	if bundle == nil {
		return ""
	}
	logins, err := registry.FromBundle(bundle)
	if err != nil {
		return ""
	}
	login, _ := logins.Lookup(image)
	return login.Password
}

func waitForPasswordEverywhere(t *testing.T, c *sandbox.Cluster, image, password string) {
	t.Helper()
	sandboxtest.Eventually(t, "every node holds the password", func() error {
		for _, n := range c.Workload.Nodes() {
			if passwordOn(n, image) != password {
				return fmt.Errorf("node %s holds another", n.Name)
			}
		}
		return nil
	})
}

func updaterPods(t *testing.T, c *sandbox.Cluster) sets.Set[types.UID] {
	t.Helper()
	var pods corev1.PodList
	must(t, c.Workload.Client.List(t.Context(), &pods, client.InNamespace(updater.Namespace)))
	uids := sets.New[types.UID]()
	for i := range pods.Items {
		uids.Insert(pods.Items[i].UID)
	}
	return uids
}

func TestARunningClusterAdoptsLiveDeliveryAndKeepsEveryMachine(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "adopt-live")
	l := sandboxtest.NewLogin(t, s, c)
	must(t, c.Workload.RunUpdaters())
	must(t, c.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(2), {Name: "scale-set", MachinePool: true, Replicas: 1}}}))
	must(t, c.WaitSettled(ctx))
	_, err := c.Workload.AddNode(ctx, sandbox.NodeSpec{Name: "joined-by-hand", OS: "windows"})
	must(t, err)
	before, err := c.Snapshot(ctx)
	must(t, err)

	must(t, c.SetVariable(ctx, v1alpha1.RegistryAuthVariable, liveAuth(l, v1alpha1.DeliveryLive)))
	_, err = c.WaitCondition(ctx, delivered, metav1.ConditionTrue, "5 of 5 nodes")
	must(t, err)
	waitForPasswordEverywhere(t, c, l.Image, l.Password)
	pods := updaterPods(t, c)

	t.Log("The old password is revoked before the Secret changes.")
	rotated := sandbox.Marker("rotated")
	s.Registry.Revoke(l.User, l.Password)
	s.Registry.AddLogin(l.User, rotated, c.Namespace)
	must(t, c.PutPullSecret(ctx, "pull-secret", l.Host, l.User, rotated))
	waitForPasswordEverywhere(t, c, l.Image, rotated)
	for _, n := range c.Workload.Nodes() {
		_, err := n.Pull(ctx, l.Image)
		must(t, err)
	}
	_, err = c.WaitCondition(ctx, delivered, metav1.ConditionTrue, "5 of 5 nodes")
	must(t, err)
	if after := updaterPods(t, c); !after.Equal(pods) || pods.Len() != 5 {
		t.Errorf("the updater pods went from %v to %v", pods, after)
	}

	t.Log("Switching it off removes what it deployed.")
	must(t, c.SetVariable(ctx, v1alpha1.RegistryAuthVariable, nil))
	sandboxtest.Eventually(t, "nothing is left", func() error { return nothingOfLiveDeliveryIsLeft(ctx, c) })
	waitForPasswordEverywhere(t, c, l.Image, rotated)
	must(t, c.Unchanged(ctx, before))
}

func nothingOfLiveDeliveryIsLeft(ctx context.Context, c *sandbox.Cluster) error {
	cluster, err := c.Get(ctx)
	if err != nil {
		return err
	}
	var (
		daemonSets appsv1.DaemonSetList
		secrets    corev1.SecretList
		pods       corev1.PodList
		nodes      corev1.NodeList
	)
	for _, list := range []client.ObjectList{&daemonSets, &secrets, &pods} {
		if err := c.Workload.Client.List(ctx, list, client.InNamespace(updater.Namespace)); err != nil {
			return err
		}
	}
	if err := c.Workload.Client.List(ctx, &nodes, client.HasLabels{updater.PoolLabel}); err != nil {
		return err
	}
	if len(daemonSets.Items)+len(secrets.Items)+len(pods.Items)+len(nodes.Items) > 0 || conditions.Has(cluster, delivered) {
		return fmt.Errorf("%d DaemonSets, %d Secrets, %d pods and %d labelled nodes; the condition: %t",
			len(daemonSets.Items), len(secrets.Items), len(pods.Items), len(nodes.Items), conditions.Has(cluster, delivered))
	}
	return nil
}

func TestAWrongPasswordReachesOneNodeOnly(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "canary")
	l := sandboxtest.NewLogin(t, s, c)

	var (
		mu      sync.Mutex
		reached = map[string]sets.Set[string]{}
	)
	// This hook comes first, so it sees every assignment before it is carried out.
	c.Workload.OnPod(func(_ context.Context, n *sandbox.Node, pod *corev1.Pod) (bool, error) {
		mu.Lock()
		defer mu.Unlock()
		if revision := updater.ParseAssignment(pod.Annotations[updater.AssignmentAnnotation]).Revision; revision != "" {
			reached[revision] = sets.New(n.Name).Union(reached[revision])
		}
		return false, nil
	})
	must(t, c.Workload.RunUpdaters())
	must(t, c.Create(ctx, sandbox.Spec{
		Pools: []sandbox.Pool{sandbox.Windows(3), sandbox.Linux(1)},
		Variables: sandbox.Variables{
			v1alpha1.RegistryAuthVariable: liveAuth(l, v1alpha1.DeliveryBoth),
			v1alpha1.PullCheckVariable:    v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: l.Image}}},
		},
	}))
	must(t, c.WaitSettled(ctx))
	_, err := c.WaitCondition(ctx, delivered, metav1.ConditionTrue, "5 of 5 nodes")
	must(t, err)
	mu.Lock()
	clear(reached)
	mu.Unlock()
	good := revisionsOnNodes(t, c)

	must(t, c.PutPullSecret(ctx, "pull-secret", l.Host, l.User, sandbox.Marker("wrong")))
	rejection, err := c.WaitCondition(ctx, delivered, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason, "could not pull")
	must(t, err)
	waitForPasswordEverywhere(t, c, l.Image, l.Password)
	must(t, sandbox.Holds(ctx, "the revision stays rejected", 5*time.Second, func() error {
		_, err := c.HasCondition(ctx, delivered, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason)
		return err
	}))
	mu.Lock()
	maps.DeleteFunc(reached, func(revision string, _ sets.Set[string]) bool { return good.Has(revision) })
	for _, nodes := range reached {
		if nodes.Len() != 1 || !strings.Contains(rejection.Message, nodes.UnsortedList()[0]) {
			t.Errorf("the wrong password reached %v, and the condition says %q", nodes, rejection.Message)
		}
	}
	if len(reached) != 1 {
		t.Errorf("want one new revision on trial, got %v", reached)
	}
	mu.Unlock()

	corrected := sandbox.Marker("corrected")
	s.Registry.AddLogin(l.User, corrected, c.Namespace)
	must(t, c.PutPullSecret(ctx, "pull-secret", l.Host, l.User, corrected))
	waitForPasswordEverywhere(t, c, l.Image, corrected)
	_, err = c.WaitCondition(ctx, delivered, metav1.ConditionTrue, "5 of 5 nodes")
	must(t, err)
}

func revisionsOnNodes(t *testing.T, c *sandbox.Cluster) sets.Set[string] {
	t.Helper()
	var nodes corev1.NodeList
	must(t, c.Workload.Client.List(t.Context(), &nodes))
	revisions := sets.New[string]()
	for i := range nodes.Items {
		revisions.Insert(nodes.Items[i].Annotations[v1alpha1.NodeRevisionAnnotation])
	}
	return revisions
}
