package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
	"github.com/capi-latchkey/latchkey/test/wish"
)

// classProvider gives the Linux workers a provider for the private registry, which a command of the class sets up.
func classProvider(t *testing.T, l login) func(*unstructured.Unstructured) {
	t.Helper()
	const answer = `{"apiVersion":"credentialprovider.kubelet.k8s.io/v1","kind":"CredentialProviderResponse","cacheKeyType":"Registry","auth":{%q:{"username":%q,"password":%q}}}`
	return func(template *unstructured.Unstructured) {
		if template.GetKind() != "KubeadmConfigTemplate" {
			return
		}
		must(t, unstructured.SetNestedSlice(template.Object, []any{
			map[string]any{"path": "/opt/providers/own", "permissions": "0755", "content": "#!/bin/sh\ncat >/dev/null\necho '" + fmt.Sprintf(answer, privateHost, l.Username, l.Password) + "'\n"},
			map[string]any{"path": "/etc/providers.yaml", "content": "kind: CredentialProviderConfig\napiVersion: kubelet.config.k8s.io/v1\nproviders:\n" +
				"  - name: own\n    apiVersion: credentialprovider.kubelet.k8s.io/v1\n    defaultCacheDuration: 1m\n    matchImages: [" + privateHost + "]\n"},
		}, "spec", "template", "spec", "files"))
		must(t, unstructured.SetNestedSlice(template.Object, []any{
			map[string]any{"name": "image-credential-provider-bin-dir", "value": "/opt/providers"},
			map[string]any{"name": "image-credential-provider-config", "value": "/etc/providers.yaml"},
		}, "spec", "template", "spec", "joinConfiguration", "nodeRegistration", "kubeletExtraArgs"))
	}
}

func TestACRMirrorsDockerHubByIdentityBesideTheClassesOwnProvider(t *testing.T) {
	t.Parallel()
	const sandboxImage = "docker.io/library/pause:1"
	s := newSite(t)
	acr := s.addACR(t, "contoso.azurecr.io")
	pause, err := testregistry.PauseImage()
	must(t, err)
	must(t, acr.PushImage("hub/library/pause:1", pause))
	must(t, acr.Push("hub/library/app:1"))
	hub := s.addRegistry(t, "registry-1.docker.io", testregistry.Options{}, "library/app:1")
	private, own := s.addRegistry(t, privateHost, testregistry.Options{}, "probe:1"), login{Username: "own", Password: "of-the-class"}
	private.AddLogin(own.Username, own.Password)
	auth := v1alpha1.RegistryAuth{Nodes: v1alpha1.WorkerNodes, Mirrors: []v1alpha1.Mirror{wish.ACRMirror("docker.io")}}
	stranger := sandbox.Variables{"acrPull": v1alpha1.ACRPull{IdentityID: otherIdentity}, "registryAuth": auth}
	auth.SandboxImage = sandboxImage
	s.create(t, sandbox.Spec{
		Pools: []sandbox.Pool{sandbox.Linux(2), {Name: "other", Replicas: 1, Overrides: stranger}},
		Variables: sandbox.Variables{
			"acrPull": v1alpha1.ACRPull{IdentityID: pullIdentity}, "registryAuth": auth, "pullCheck": "images: [{image: 'docker.io/library/app:1', nodes: Workers}]",
		},
		EditTemplate: classProvider(t, own),
	})

	n, tokens := s.bootOnAzure(t, "other", realnode.Containerd2)
	s.waitGate(t, n.Name, metav1.ConditionFalse, "contoso.azurecr.io", "az role assignment create", otherIdentity)
	tokens.wantAskedOnlyFor(t, otherIdentity)

	for _, containerd := range []realnode.Containerd{realnode.Containerd1, realnode.Containerd2} {
		n, tokens := s.bootOnAzure(t, "linux", containerd)
		s.waitGate(t, n.Name, metav1.ConditionTrue, v1alpha1.VerifiedReason)
		wantPull(t, n, privateImage)
		tokens.wantAskedOnlyFor(t, pullIdentity)
		if images := n.MustRun("ctr", "-n", "k8s.io", "images", "ls", "name=="+sandboxImage); !strings.Contains(images, "pinned=pinned") {
			t.Errorf("the sandbox image is not pinned:\n%s", images)
		}
		if found := n.Run("grep", "-rlF", acr.refreshToken, "/etc", "/var/log", "/var/lib/cloud"); found.Stdout != "" {
			t.Errorf("the token is stored in %s", found.Stdout)
		}
	}
	if pulls := acr.Pulls("hub/library/pause"); len(pulls) == 0 || slices.ContainsFunc(pulls, func(r testregistry.Request) bool { return r.User != acrUser }) {
		t.Errorf("the sandbox image was pulled by %+v", pulls)
	}
	if requests := hub.Requests(); len(requests) > 0 {
		t.Errorf("the origin was asked: %+v", requests)
	}
}

func TestARunningNodeGetsAMirrorOnACROnlyWithItsKubeletsRestart(t *testing.T) {
	t.Parallel()
	const image = "docker.io/library/app:1"
	ctx, f := t.Context(), newFleet(t)
	acr, hub := f.addACR(t, "contoso.azurecr.io"), f.addRegistry(t, "registry-1.docker.io", testregistry.Options{}, "library/app:1")
	must(t, acr.Push("hub/library/app:1"))
	hub.MakePublic("library")
	f.registry.MakePublic("updater")
	auth, identity := liveAuth(v1alpha1.DeliveryBoth), v1alpha1.ACRPull{IdentityID: pullIdentity}
	auth.PullSecrets = nil
	f.create(t, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(1)}, Variables: sandbox.Variables{"acrPull": identity, "registryAuth": auth}})
	n, _ := f.bootOnAzure(t, "linux", realnode.Containerd2)
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.UpToDateReason, "1 of 1")
	kubelet := n.MainPID("kubelet")
	pullsFrom := func(r *testregistry.Registry, repository string) {
		t.Helper()
		before := len(r.Pulls(repository))
		if wantPull(t, n, image); len(r.Pulls(repository)) == before {
			t.Errorf("%s did not come from %s", image, repository)
		}
	}

	auth.Mirrors = []v1alpha1.Mirror{wish.ACRMirror("docker.io")}
	must(t, f.SetVariable(ctx, "registryAuth", auth))
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.RestartPendingReason)
	if pullsFrom(hub, "library/app"); n.MainPID("kubelet") != kubelet {
		t.Error("the kubelet was restarted without leave")
	}

	auth.Live.RestartContainerd = true
	must(t, f.SetVariable(ctx, "registryAuth", auth))
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.UpToDateReason)
	pullsFrom(acr.Registry, "hub/library/app")

	t.Log("The mirror goes while the kubelet has a token cached, and acrPull gets a list.")
	auth.Mirrors, identity.Registries = nil, []string{"fabrikam.azurecr.io"}
	must(t, f.SetVariable(ctx, "registryAuth", auth))
	must(t, f.SetVariable(ctx, "acrPull", identity))
	f.waitDelivery(t, metav1.ConditionTrue, v1alpha1.UpToDateReason)
	pullsFrom(hub, "library/app")
	wantNoPull(t, n, "contoso.azurecr.io/base:1", "401")
	if requests := hub.Requests(); slices.ContainsFunc(requests, func(r testregistry.Request) bool { return r.User != "" }) {
		t.Errorf("the origin was given a login: %+v", requests)
	}
}
