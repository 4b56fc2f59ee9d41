package node_test

import (
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/topology"
)

// outcomes maps an image to the cause of its failure, or to "" if it is pulled.
type outcomes map[string]v1alpha1.PullFailure

func TestTheProbeTellsCausesApartOnARealKubelet(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		s := newSharedSite(t)
		logins, want := addFailingRegistries(t, s, topology.Linux)
		cached := s.addRegistry(t, "cached.example.com", testregistry.Options{}, "cached:1")
		logins["cached.example.com"] = grant(cached, "cached")
		slow := s.addRegistry(t, "slow.example.com", testregistry.Options{})
		slow.Handle("/v2/app/", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))

		n := s.bootPlain(t, realnode.Options{Containerd: containerd, Files: map[string]string{kubeletLogins: dockerConfig(t, logins)}})
		p := newProber(t, s)

		p.want(t, n, "linux", want)

		t.Log("An image in the node's store is no proof.")
		p.want(t, n, "linux", outcomes{"cached.example.com/cached:1": ""})
		cached.Revoke("cached", logins["cached.example.com"].Password)
		p.want(t, n, "linux", outcomes{"cached.example.com/cached:1": v1alpha1.WrongLogin})

		t.Log("The kubelet refuses a pod for another operating system.")
		p.want(t, n, "windows", outcomes{"cached.example.com/cached:1": v1alpha1.PodRefused})

		t.Log("A pull that has begun and does not end is left to the time-out.")
		images := []string{"slow.example.com/app:1"}
		pod, events := n.RunPod(p.pod(n, "linux", images), func(_ *corev1.Pod, events []corev1.Event) bool {
			return slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == "Pulling" })
		})
		if results, done := proof.Observe(pod, events, n.Name, images); done || results[0].Failure != v1alpha1.TimedOut {
			t.Errorf("got %+v, done: %t; want %s and not done", results, done, v1alpha1.TimedOut)
		}

		t.Log("A node that cannot get its sandbox image is not blamed for the probe's image.")
		bare := s.bootPlain(t, realnode.Options{Containerd: containerd, NoSandboxImage: true})
		p.want(t, bare, "linux", outcomes{"cached.example.com/cached:1": v1alpha1.SandboxFailure})
	})
}

// addFailingRegistries returns the logins for a node, and how each pull must end there.
func addFailingRegistries(t *testing.T, s *site, system topology.OS) (map[string]login, outcomes) {
	t.Helper()
	privateCA, err := testregistry.NewCA()
	must(t, err)
	logins := map[string]login{}
	want := outcomes{
		"unknown.example.com/app:1":       v1alpha1.DNSFailure,
		"good.basic.example.com:81/app:1": v1alpha1.RegistryUnreachable,
	}
	for _, auth := range []testregistry.Auth{testregistry.Basic, testregistry.Token} {
		add := func(name string, ca *testregistry.CA, failure v1alpha1.PullFailure) (*testregistry.Registry, string) {
			host := name + "." + strings.ToLower(string(auth)) + ".example.com"
			r := s.addRegistry(t, host, testregistry.Options{Auth: auth, CA: ca})
			if system == topology.Windows {
				must(t, r.PushBare("app:1"))
			} else {
				must(t, r.Push("app:1"))
			}
			logins[host], want[host+"/app:1"] = grant(r, "ann"), failure
			return r, host
		}
		r, host := add("good", nil, "")
		// That build is too new for Wine.
		must(t, r.Push("windows:1", testregistry.Windows("10.0.26100.2700")))
		want[host+"/windows:1"], want[host+"/absent:1"] = v1alpha1.WrongPlatform, v1alpha1.NoSuchImage

		r, host = add("revoked", nil, v1alpha1.WrongLogin)
		r.Revoke("ann", logins[host].Password)

		r, host = add("narrow", nil, v1alpha1.NoPermission)
		r.AddLogin("ann", logins[host].Password, "other")

		r, _ = add("busy", nil, v1alpha1.RateLimited)
		r.RateLimit(true)

		add("internal", privateCA, v1alpha1.UntrustedCertificate)

		r, host = add("strange", nil, v1alpha1.NoLogin)
		delete(logins, host)
		r.RefuseAnonymousTokens()

		if auth == testregistry.Token {
			// A registry that hands anyone a token then refuses it in the words that it has for a
			// login without permission.
			_, host = add("open", nil, v1alpha1.NoPermission)
			delete(logins, host)
		}
	}
	return logins, want
}

// prober runs the real probe pod in a namespace that enforces the restricted Pod Security level.
type prober struct{ namespace string }

func newProber(t *testing.T, s *site) prober {
	t.Helper()
	must(t, s.Workload.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: s.Namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}))
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: proof.ServiceAccount}}
	must(t, s.Workload.Client.Create(t.Context(), account))
	return prober{s.Namespace}
}

func (p prober) pod(n *realnode.Node, os string, images []string) *corev1.Pod {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{corev1.LabelOSStable: os}}}
	node.Status.NodeInfo.OperatingSystem = os
	pod := proof.NewPod("probe-"+strings.ToLower(rand.Text()), node, images, sandbox.Patience+time.Minute)
	pod.Namespace = p.namespace
	return pod
}

func (p prober) want(t *testing.T, n *realnode.Node, os string, want outcomes) {
	t.Helper()
	images := slices.Sorted(maps.Keys(want))
	var results []proof.Result
	n.RunPod(p.pod(n, os, images), func(pod *corev1.Pod, events []corev1.Event) (done bool) {
		results, done = proof.Observe(pod, events, n.Name, images)
		return done
	})
	for i, image := range images {
		if results[i].Failure != want[image] {
			t.Errorf("%s: got %q, want %q, from: %s", image, results[i].Failure, want[image], results[i].Detail)
		}
	}
}
