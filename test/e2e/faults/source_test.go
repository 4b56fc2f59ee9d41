package faults

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testkeystone"
)

// source is a Secret of the user's. It has two good passwords, between which the run rotates.
type source struct {
	owner       *sandbox.Cluster
	name, key   string
	annotations map[string]string
	passwords   [2]string
	current     int
	// typo, while it is set, stands in for the good password, also after other faults of the source.
	typo    string
	content func(password string) map[string]string
}

// newPullSource also pushes the image that its logins may pull.
func newPullSource(t *testing.T, s *sandbox.Sandbox, owner *sandbox.Cluster) (*source, sandboxtest.Login) {
	t.Helper()
	login := sandboxtest.NewLogin(t, s, owner)
	pull := &source{owner: owner, name: "pull-secret", key: corev1.DockerConfigJsonKey, passwords: [2]string{login.Password, sandbox.Marker("rotated")}}
	pull.content = func(password string) map[string]string {
		return map[string]string{pull.key: fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, login.Host, login.User, password)}
	}
	s.Registry.AddLogin(login.User, pull.passwords[1], owner.Namespace)
	return pull, login
}

// newCloudsSource logs in as the user who has the password, and as the first user with any other.
func newCloudsSource(t *testing.T, owner *sandbox.Cluster, keystone *testkeystone.Keystone, users ...*testkeystone.User) *source {
	t.Helper()
	clouds, byPassword := &source{owner: owner, name: "clouds", key: "clouds.yaml"}, map[string]*testkeystone.User{}
	for i, user := range users {
		clouds.passwords[i], byPassword[user.Password] = user.Password, user
	}
	clouds.content = func(password string) map[string]string {
		user := cmp.Or(byPassword[password], users[0])
		return map[string]string{"cacert": string(keystone.CA), clouds.key: "clouds: {openstack: {auth: " + user.Auth(password) + "}}"}
	}
	must(t, clouds.mend(t.Context()))
	return clouds
}

func (s *source) String() string { return s.owner.Name + "'s " + s.name }

func (s *source) password() string { return s.passwords[s.current] }

// shareWith lets another namespace use the source, and take part in its waves.
func (s *source) shareWith(ctx context.Context, namespace string) error {
	selector := corev1.LabelMetadataName + "=" + namespace
	s.annotations = map[string]string{v1alpha1.AllowedNamespacesAnnotation: selector, v1alpha1.WaveNamespacesAnnotation: selector}
	return s.mend(ctx)
}

func (s *source) put(ctx context.Context, data map[string]string) error {
	if err := s.owner.PutSecret(ctx, s.name, data); err != nil || s.annotations == nil {
		return err
	}
	return s.owner.AnnotateSecret(ctx, s.name, s.annotations)
}

func (s *source) mend(ctx context.Context) error {
	return s.put(ctx, s.content(cmp.Or(s.typo, s.password())))
}

func (s *source) mistype(ctx context.Context) error {
	s.typo = newTypo()
	return s.mend(ctx)
}

func (s *source) correct(ctx context.Context) error {
	s.typo = ""
	return s.mend(ctx)
}

func (s *source) rotate(ctx context.Context) error {
	s.current = 1 - s.current
	return s.correct(ctx)
}

// newTypo returns a wrong password that has not been tried before.
func newTypo() string { return sandbox.Marker("mistyped") }

func isTypo(password string) bool { return strings.Contains(password, "-mistyped-") }
