package faults

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testkeystone"
)

// What follows a Cluster's name in the names of its derived Secrets.
const (
	nodesSuffix = "-latchkey"
	cloudSuffix = "-latchkey-cloud"
	proofSuffix = "-latchkey-proof"
)

// source is a Secret of the user's. It has two good passwords, between which the run rotates.
type source struct {
	name, key string
	passwords [2]string
	current   int
	content   func(password string) map[string]string
}

// member is one Cluster of the fault run, with registryAuth, pullCheck and cloudConfig.
type member struct {
	*sandbox.Cluster
	login        sandboxtest.Login
	pull, clouds *source
	// nodes and cloud are derived Secrets, and delivered is the workload cluster's cloud-config.
	nodes, cloud, delivered *output
	// held gives the nodes that boot from now on a wrong password.
	held   atomic.Bool
	before sandbox.Snapshot
}

func newMember(t *testing.T, s *sandbox.Sandbox, name string, spec sandbox.Spec) *member {
	t.Helper()
	m := &member{Cluster: sandboxtest.NewCluster(t, s, name)}
	m.login = sandboxtest.NewLogin(t, s, m.Cluster)
	m.pull = &source{name: "pull-secret", key: corev1.DockerConfigJsonKey, passwords: [2]string{m.login.Password, sandbox.Marker("rotated")}}
	m.pull.content = func(password string) map[string]string {
		return map[string]string{m.pull.key: fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, m.login.Host, m.login.User, password)}
	}
	s.Registry.AddLogin(m.login.User, m.pull.passwords[1], m.Namespace)

	m.clouds = &source{name: "clouds", key: "clouds.yaml", passwords: [2]string{sandbox.Marker("keystone"), sandbox.Marker("keystone")}}
	// Both passwords must be good at once, so each has a user of its own.
	keystone, users := testkeystone.Start(t), map[string]*testkeystone.User{}
	for i, password := range m.clouds.passwords {
		users[password] = keystone.AddUser(fmt.Sprint("user-", i), password)
	}
	m.clouds.content = func(password string) map[string]string {
		user := cmp.Or(users[password], users[m.clouds.passwords[0]])
		return map[string]string{"cacert": string(keystone.CA), m.clouds.key: "clouds: {openstack: {auth: " + user.Auth(password) + "}}"}
	}
	must(t, m.mend(t.Context(), m.clouds))

	m.nodes = newOutput(s.Management, m.Namespace, name+nodesSuffix, m.pull)
	m.cloud = newOutput(s.Management, m.Namespace, name+cloudSuffix, m.clouds)
	m.delivered = newOutput(m.Workload.APIServer, metav1.NamespaceSystem, "cloud-config", m.clouds)
	m.Workload.OnBoot(func(n *sandbox.Node) {
		if m.held.Load() {
			n.SetLogin(m.login.Host, m.login.User, "not-the-password")
		}
	})

	spec.Cloud, spec.Pools = sandbox.OpenStack, []sandbox.Pool{sandbox.Windows(1)}
	spec.Variables = sandbox.Variables{
		"registryAuth": usePullSecret, "cloudConfig": "{}",
		"pullCheck": v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: m.login.Image}}},
	}
	must(t, m.Create(t.Context(), spec))
	return m
}

func (m *member) outputs() []*output { return []*output{m.nodes, m.cloud, m.delivered} }

func (m *member) mend(ctx context.Context, s *source) error {
	return m.PutSecret(ctx, s.name, s.content(s.passwords[s.current]))
}

func (m *member) rotate(ctx context.Context, s *source) error {
	s.current = 1 - s.current
	return m.mend(ctx, s)
}

// leaveBootPassword takes the password that the nodes booted with out of the run. A node that cannot pull
// is evidence against that revision, so Latchkey would reject a return to it.
func (m *member) leaveBootPassword(t *testing.T, s *sandbox.Sandbox) {
	t.Helper()
	ctx := t.Context()
	booted, err := m.nodes.read(ctx)
	must(t, err)
	m.pull.passwords[m.pull.current] = sandbox.Marker("after-boot")
	s.Registry.AddLogin(m.login.User, m.pull.passwords[m.pull.current], m.Namespace)
	must(t, m.mend(ctx, m.pull))
	sandboxtest.Eventually(t, m.nodes.key.String()+" to follow its source", func() error {
		now, err := m.nodes.read(ctx)
		if err == nil && maps.EqualFunc(now, booted, bytes.Equal) {
			err = errors.New("it is as it was")
		}
		return err
	})
}

// learn notes what Latchkey makes of each good password while nothing is wrong.
func (m *member) learn(t *testing.T) {
	t.Helper()
	ctx := t.Context()
	_, err := m.WaitCondition(ctx, v1alpha1.CloudConfigReadyCondition, metav1.ConditionTrue)
	must(t, err)
	for version := range 2 {
		if version == 1 {
			must(t, errors.Join(m.rotate(ctx, m.pull), m.rotate(ctx, m.clouds)))
		}
		for _, o := range m.outputs() {
			sandboxtest.Eventually(t, o.key.String()+" to follow its source", func() (err error) {
				if o.good[version], err = o.read(ctx); err == nil && maps.EqualFunc(o.good[0], o.good[1], bytes.Equal) {
					err = errors.New("it is empty, or as it was")
				}
				return err
			})
		}
		if !bytes.Contains(m.delivered.good[version]["cloud.conf"], []byte(m.clouds.passwords[version])) {
			t.Fatal("the workload cluster's cloud.conf lacks the password")
		}
	}
	m.before, err = m.Snapshot(ctx)
	must(t, err)
}

// converged returns nil if every output is that of the current sources, and every condition tells the truth.
func (m *member) converged(ctx context.Context) error {
	var errs []error
	for _, o := range m.outputs() {
		if data, err := o.read(ctx); err != nil || !maps.EqualFunc(data, o.good[o.source.current], bytes.Equal) {
			errs = append(errs, err, fmt.Errorf("the Secret %s is not what its source gives", o.key))
		}
	}
	for suffix, key := range map[string]string{cloudSuffix: cloudStateKey, proofSuffix: "state"} {
		if secret, err := m.Secret(ctx, m.Name+suffix); err != nil || !json.Valid(secret.Data[key]) {
			errs = append(errs, err, fmt.Errorf("the Secret %s holds no state", m.Name+suffix))
		}
	}
	want := func(condition string, status metav1.ConditionStatus, fragments ...string) {
		_, err := m.HasCondition(ctx, condition, status, fragments...)
		errs = append(errs, err)
	}
	want(v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionTrue)
	want(v1alpha1.CloudConfigReadyCondition, metav1.ConditionTrue)
	if m.held.Load() {
		want(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse, "could not pull")
	} else {
		want(v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue)
	}
	return errors.Join(errs...)
}

func secretNamed(key client.ObjectKey) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
}
