package node_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// Each case has a domain of its own, which takes the place of DOMAIN.
var pullSecretCases = []struct {
	name, file string
	// host and repository make up the image. user is whose login must be sent, or "" for none.
	host, repository, user string
	oldFormat              bool
	// notForPods marks a Secret that the API server refuses as a pod's pull secret.
	notForPods bool
}{
	{name: "auth only", file: `{"auths":{"DOMAIN":{"auth":"YW5uOnB3"}}}`, host: "DOMAIN", repository: "a", user: "ann"},
	{
		name: "a user name, a password and an email", host: "DOMAIN", repository: "a", user: "ann",
		file: `{"auths":{"DOMAIN":{"username":"ann","password":"pw","email":"ann@example.com"}}}`,
	},
	{
		name: "a robot's name and a password with colons, quotes and template marks", host: "DOMAIN", repository: "a", user: "robot$ci+pull",
		file: `{"auths":{"DOMAIN":{"auth":"cm9ib3QkY2krcHVsbDphOmIiY1xke3tlfX0lRiU="}}}`,
	},
	{
		name: "a key with a scheme, a port and a slash", host: "DOMAIN:5000", repository: "a", user: "ann",
		file: `{"auths":{"https://DOMAIN:5000/":{"auth":"YW5uOnB3"}}}`,
	},
	{
		name: "Docker Hub under its old address", host: "docker.io", repository: "team/a", user: "ann",
		file: `{"auths":{"https://index.docker.io/v1/":{"auth":"YW5uOnB3"}}}`,
	},
	{
		name: "the longer path wins", host: "DOMAIN", repository: "team/a", user: "team",
		file: `{"auths":{"DOMAIN":{"auth":"YW5uOnB3"},"DOMAIN/team":{"auth":"dGVhbTpvdGhlcg=="}}}`,
	},
	{
		name: "a path is a plain prefix", host: "DOMAIN", repository: "teammate/a", user: "team",
		file: `{"auths":{"DOMAIN":{"auth":"YW5uOnB3"},"DOMAIN/team":{"auth":"dGVhbTpvdGhlcg=="}}}`,
	},
	{name: "a path's login stays in its path", file: `{"auths":{"DOMAIN/team":{"auth":"dGVhbTpvdGhlcg=="}}}`, host: "DOMAIN", repository: "a"},
	{name: "a glob matches one label", file: `{"auths":{"*.DOMAIN":{"auth":"YW5uOnB3"}}}`, host: "eu.DOMAIN", repository: "a", user: "ann"},
	{name: "a glob does not match two", file: `{"auths":{"*.DOMAIN":{"auth":"YW5uOnB3"}}}`, host: "a.eu.DOMAIN", repository: "a"},
	{name: "another port is another registry", file: `{"auths":{"DOMAIN":{"auth":"YW5uOnB3"}}}`, host: "DOMAIN:5000", repository: "a"},
	{
		name: "a spelling of Docker Hub that images also use", host: "registry.hub.docker.com", repository: "team/a", user: "ann",
		file: `{"auths":{"registry.hub.docker.com":{"auth":"YW5uOnB3"}}}`,
	},
	{
		name: "one empty entry beside a good one", host: "DOMAIN", repository: "a", user: "ann",
		file: `{"auths":{"open.DOMAIN":{"username":"","password":"","auth":""},"DOMAIN":{"auth":"YW5uOnB3"}}}`,
	},
	{name: "auth without padding", file: `{"auths":{"DOMAIN":{"auth":"YW5uOnB3ZA"}}}`, host: "DOMAIN", repository: "a", user: "ann"},
	{name: "the old format", file: `{"DOMAIN":{"auth":"YW5uOnB3"}}`, oldFormat: true, host: "DOMAIN", repository: "a", user: "ann"},
	{
		name: "a BOM and CRLF", notForPods: true, host: "DOMAIN", repository: "a", user: "ann",
		file: "\uFEFF{\r\n\t\"auths\": {\"DOMAIN\": {\"auth\": \"YW5uOnB3\"}}\r\n}\r\n",
	},
}

// The reference is a second kubelet, which gets each Secret as a pod's pull secret.
func TestANodeChoosesTheLoginThatTheKubeletWouldChooseFromTheSameSecret(t *testing.T) {
	t.Parallel()
	s := newSharedSite(t)
	var auth v1alpha1.RegistryAuth
	images := make([]string, len(pullSecretCases))
	registries := make([]*testregistry.Registry, len(pullSecretCases))
	for i, c := range pullSecretCases {
		name := fmt.Sprintf("%s-%d", s.Namespace, i)
		spell := strings.NewReplacer("DOMAIN", fmt.Sprintf("case%d.example.com", i)).Replace
		images[i] = spell(c.host) + "/" + c.repository + ":1"
		registries[i] = s.addRegistry(t, strings.Replace(spell(c.host), "docker.io", "registry-1.docker.io", 1), testregistry.Options{}, c.repository+":1")
		// Every login works, so the one that is seen is the kubelet's first choice.
		for _, l := range [][2]string{{"ann", "pw"}, {"ann", "pwd"}, {"team", "other"}, {"robot$ci+pull", `a:b"c\d{{e}}%F%`}} {
			registries[i].AddLogin(l[0], l[1])
		}

		kind, key := corev1.SecretTypeDockerConfigJson, corev1.DockerConfigJsonKey
		if c.oldFormat {
			kind, key = corev1.SecretTypeDockercfg, corev1.DockerConfigKey
		}
		data := map[string]string{key: spell(c.file)}
		must(t, s.PutSecret(t.Context(), name, data))
		auth.PullSecrets = append(auth.PullSecrets, v1alpha1.PullSecret{Name: name})
		if !c.notForPods {
			must(t, s.Workload.Client.Create(t.Context(), &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Type: kind, StringData: data,
			}))
		}
	}
	s.create(t, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Linux(1)}, Variables: sandbox.Variables{"registryAuth": auth}})
	ours := s.bootCopy(t, s.nextMachine(t, "linux"), realnode.Options{})
	reference := s.startReference(t)

	for i, c := range pullSecretCases {
		if user := userOfPull(t, registries[i], ours, images[i]); user != c.user {
			t.Errorf("%s: the node logs in as %q, want %q", c.name, user, c.user)
		}
		if c.notForPods {
			continue
		}
		if user := userOfPull(t, registries[i], reference, images[i], corev1.LocalObjectReference{Name: auth.PullSecrets[i].Name}); user != c.user {
			t.Errorf("%s: the kubelet itself logs in as %q, want %q", c.name, user, c.user)
		}
	}
}

// startReference starts a kubelet that reads each pull secret directly, with an administrator's rights.
// Otherwise, on a busy machine, it may pull before its watch or the node authorizer knows the Secret.
func (s *site) startReference(t *testing.T) *realnode.Node {
	t.Helper()
	n := s.bootPlain(t, realnode.Options{Files: map[string]string{
		realnode.KubeletConfigFolder + "/secrets.conf": `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
configMapAndSecretChangeDetectionStrategy: Get
`}})
	must(t, s.Workload.Client.Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "system:node:" + n.Name}},
	}))
	return n
}

// userOfPull returns the first user that the registry sees during a pull, which must succeed if there is one.
func userOfPull(t *testing.T, r *testregistry.Registry, n *realnode.Node, image string, secrets ...corev1.LocalObjectReference) string {
	t.Helper()
	before := len(r.Requests())
	err := n.Pull(image, secrets...)
	requests := r.Requests()[before:]
	if len(requests) == 0 {
		t.Errorf("the pull of %s did not reach its registry: %v", image, err)
	}
	for _, request := range requests {
		if request.User != "" {
			if err != nil {
				t.Errorf("pulling %s as %q: %v", image, request.User, err)
			}
			return request.User
		}
	}
	return ""
}
