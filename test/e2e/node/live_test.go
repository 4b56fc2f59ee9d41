package node_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// chrootSource is all that the updater needs of busybox.
const chrootSource = `package main

import (
	"os"
	"syscall"
)

func main() {
	for _, err := range []error{syscall.Chroot(os.Args[1]), os.Chdir("/")} {
		if err != nil {
			panic(err)
		}
	}
	panic(syscall.Exec(os.Args[2], os.Args[2:], os.Environ()))
}
`

const kubeletLogins = "/var/lib/kubelet/config.json"

// expireLoginCache stands in for the five minutes for which the kubelet keeps its config.json, which
// no setting shortens. Latchkey is told to wait for less, in latchkeyFlags.
const expireLoginCache = `
state() { cksum ` + kubeletLogins + ` 2>&1; }
seen=$(state)
while sleep 0.2; do
	now=$(state)
	[ "$now" = "$seen" ] || systemctl restart kubelet
	seen=$now
done`

// fleet is a running Cluster with two real nodes, on which updaters can run.
type fleet struct {
	*site
	registry *testregistry.Registry
	nodes    []*realnode.Node
}

func newFleet(t *testing.T) *fleet {
	t.Helper()
	return newFleetOn(t, newSite(t))
}

func newFleetOn(t *testing.T, s *site) *fleet {
	t.Helper()
	f := &fleet{site: s}
	f.registry = f.addRegistry(t, privateHost, testregistry.Options{Auth: testregistry.Token}, "probe:1")
	image, err := testregistry.ProgramImage("bin/chroot", chrootSource)
	must(t, err)
	must(t, f.registry.PushImage("updater:1", image))
	must(t, f.Workload.RunDaemonSets())
	return f
}

func (f *fleet) start(t *testing.T, variables sandbox.Variables, second realnode.Containerd) sandbox.Snapshot {
	t.Helper()
	f.create(t, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(2)}, Variables: variables})
	for _, containerd := range []realnode.Containerd{realnode.Containerd1, second} {
		n := f.boot(t, f.nextMachine(t, "linux"), realnode.Options{Containerd: containerd})
		n.WriteFile("/opt/expire-logins.sh", []byte(expireLoginCache), 0o644)
		n.MustRun("systemd-run", "sh", "/opt/expire-logins.sh")
		f.nodes = append(f.nodes, n)
	}
	must(t, f.WaitSettled(t.Context()))
	snapshot, err := f.Snapshot(t.Context())
	must(t, err)
	return snapshot
}

// liveAuth names a private image for the updater, behind the very login that is being rotated.
func liveAuth(delivery v1alpha1.Delivery) v1alpha1.RegistryAuth {
	return v1alpha1.RegistryAuth{
		Nodes:       v1alpha1.WorkerNodes,
		Delivery:    delivery,
		PullSecrets: []v1alpha1.PullSecret{{Name: "pull-secret"}},
		Live:        &v1alpha1.LiveUpdate{LinuxImage: privateHost + "/updater:1"},
	}
}

func TestRunningNodesFollowARotatedPassword(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), newFleet(t)
	first := grant(f.registry, "first")
	f.putLogins(t, map[string]login{privateHost: first})
	machines := f.start(t, sandbox.Variables{"registryAuth": liveAuth(v1alpha1.DeliveryBootstrap), "pullCheck": checkWorkers}, realnode.Containerd2)
	containerds := f.containerdPIDs()

	t.Log("The password is revoked before any updater has been pulled.")
	f.registry.Revoke(first.Username, first.Password)
	for _, n := range f.nodes {
		wantNoPull(t, n, privateImage, "401 Unauthorized")
	}
	second := grant(f.registry, "second")
	f.putLogins(t, map[string]login{privateHost: second})
	must(t, f.SetVariable(ctx, "registryAuth", liveAuth(v1alpha1.DeliveryBoth)))
	f.wantEveryNodePullsWith(t, second)
	updaters := f.updaters(t)

	t.Log("The next rotation changes only the Secret.")
	f.registry.Revoke(second.Username, second.Password)
	third := grant(f.registry, "third")
	f.putLogins(t, map[string]login{privateHost: third})
	f.wantEveryNodePullsWith(t, third)

	t.Log("A wrong password reaches one node, which is put back.")
	untouched := f.loginFiles()
	f.putLogins(t, map[string]login{privateHost: {Username: "typo", Password: sandbox.Marker("typo")}})
	f.waitDelivery(t, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason)
	f.waitAllHold(t, third)
	if changed := slices.DeleteFunc(f.loginFiles(), func(file string) bool { return slices.Contains(untouched, file) }); len(changed) != 1 {
		t.Errorf("the logins of %d nodes were written, want 1: %q", len(changed), changed)
	}
	if !slices.ContainsFunc(f.registry.Requests(), func(r testregistry.Request) bool { return r.User == "typo" }) {
		t.Error("the revision was rejected although no node tried its password")
	}
	f.waitAllPull(t, privateImage)

	if diff := cmp.Diff(containerds, f.containerdPIDs()); diff != "" {
		t.Errorf("containerd was restarted:\n%s", diff)
	}
	if diff := cmp.Diff(updaters, f.updaters(t)); diff != "" {
		t.Errorf("an updater was restarted:\n%s", diff)
	}
	must(t, f.Unchanged(ctx, machines))
}

func TestRunningNodesAdoptLiveDeliveryAndRestartContainerdOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	const mirrored = "origin.example.com/app:1"
	ctx, f := t.Context(), newFleet(t)
	privateCA, err := testregistry.NewCA()
	must(t, err)
	mirror := f.addRegistry(t, "mirror.example.com", testregistry.Options{CA: privateCA}, "app:1")
	machines := f.start(t, nil, realnode.Containerd2)
	containerds := f.containerdPIDs()

	ann := grant(f.registry, "ann")
	f.putLogins(t, map[string]login{privateHost: ann, "mirror.example.com": grant(mirror, "mirror")})
	must(t, f.PutSecret(ctx, "private-ca", map[string]string{"ca.crt": string(privateCA.PEM())}))
	auth := liveAuth(v1alpha1.DeliveryLive)
	auth.Mirrors = []v1alpha1.Mirror{{Registry: "origin.example.com", Endpoints: []v1alpha1.MirrorEndpoint{{URL: "https://mirror.example.com"}}}}
	auth.CertificateAuthorities = []v1alpha1.CertificateAuthority{{Registry: "mirror.example.com", Secret: &v1alpha1.CertificateSource{Name: "private-ca"}}}
	must(t, f.SetVariable(ctx, "registryAuth", auth))
	f.wantEveryNodePullsWith(t, ann)
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.RestartPendingReason)
	if diff := cmp.Diff(containerds, f.containerdPIDs()); diff != "" {
		t.Errorf("containerd was restarted without leave:\n%s", diff)
	}

	t.Log("The mirror's login is in hosts.toml, and works at once. containerd's own take a restart.")
	for _, n := range f.nodes {
		wantPull(t, n, mirrored)
	}
	auth.Live.RestartContainerd = true
	must(t, f.SetVariable(ctx, "registryAuth", auth))
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.UpToDateReason)
	for _, n := range f.nodes {
		if n.MainPID("containerd") == containerds[n.Name] {
			t.Errorf("containerd was not restarted on %s", n.Name)
		}
		wantPull(t, n, mirrored)
	}

	t.Log("What is removed from the variable and the Secret leaves the nodes.")
	auth.Mirrors, auth.CertificateAuthorities = nil, nil
	must(t, f.SetVariable(ctx, "registryAuth", auth))
	bob := grant(f.registry, "bob")
	f.putLogins(t, map[string]login{privateHost: bob})
	f.wantEveryNodePullsWith(t, bob)
	for _, n := range f.nodes {
		wantNoPull(t, n, mirrored, "no such host")
		if found := n.Run("grep", "-rlE", "mirror.example.com|CERTIFICATE", "/etc/containerd", "/etc/latchkey/tls", kubeletLogins); found.ExitCode != 1 {
			t.Errorf("%s still knows the mirror: %s", n.Name, found)
		}
	}
	must(t, f.Unchanged(ctx, machines))
}

func (f *fleet) waitDelivery(t *testing.T, status metav1.ConditionStatus, fragments ...string) {
	t.Helper()
	_, err := f.WaitCondition(t.Context(), v1alpha1.NodeCredentialsDeliveredCondition, status, fragments...)
	must(t, err)
}

func (f *fleet) waitAllHold(t *testing.T, l login) {
	t.Helper()
	auth := base64.StdEncoding.AppendEncode(nil, []byte(l.Username+":"+l.Password))
	must(t, sandbox.Wait(t.Context(), "every node to hold the login of "+l.Username, func() error {
		for _, n := range f.nodes {
			if logins, _ := n.ReadFile(kubeletLogins); !bytes.Contains(logins, auth) {
				condition, _ := f.HasCondition(t.Context(), v1alpha1.NodeCredentialsDeliveredCondition, metav1.ConditionTrue)
				return fmt.Errorf("%s does not; Latchkey says %s: %s", n.Name, condition.Reason, condition.Message)
			}
		}
		return nil
	}))
}

// waitAllPull allows for the moment in which a kubelet still has its old logins cached.
func (f *fleet) waitAllPull(t *testing.T, image string) {
	t.Helper()
	for _, n := range f.nodes {
		must(t, sandbox.Wait(t.Context(), n.Name+" to pull "+image, func() error { return n.Pull(image) }))
	}
}

// wantEveryNodePullsWith uses a new repository, so that the registry's record is of these pulls alone.
func (f *fleet) wantEveryNodePullsWith(t *testing.T, l login) {
	t.Helper()
	f.waitAllHold(t, l)
	f.waitDelivery(t, metav1.ConditionTrue, "2 of 2 nodes")
	must(t, f.registry.Push(l.Username+":1"))
	f.waitAllPull(t, privateHost+"/"+l.Username+":1")
	if pulls := f.registry.Pulls(l.Username); pulls[len(pulls)-1].User != l.Username {
		t.Errorf("got the pulls %+v, want the last by %s", pulls, l.Username)
	}
}

func (f *fleet) containerdPIDs() map[string]int {
	pids := map[string]int{}
	for _, n := range f.nodes {
		pids[n.Name] = n.MainPID("containerd")
	}
	return pids
}

// loginFiles tells for each node when its logins were last written.
func (f *fleet) loginFiles() []string {
	files := make([]string, len(f.nodes))
	for i, n := range f.nodes {
		files[i] = n.Name + " " + n.MustRun("stat", "--format=%z", kubeletLogins)
	}
	return files
}

// updaters maps each node to the ID of its updater's container.
func (f *fleet) updaters(t *testing.T) map[string]string {
	t.Helper()
	var pods corev1.PodList
	must(t, f.Workload.Client.List(t.Context(), &pods, client.InNamespace(updater.Namespace)))
	containers := map[string]string{}
	for i := range pods.Items {
		for _, status := range pods.Items[i].Status.ContainerStatuses {
			containers[pods.Items[i].Spec.NodeName] = status.ContainerID
		}
	}
	if len(containers) != len(f.nodes) {
		t.Fatalf("got the updaters %v, want one on each of %d nodes", containers, len(f.nodes))
	}
	return containers
}
