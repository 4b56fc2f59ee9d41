package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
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

// role is what sets a member apart.
type role struct {
	// wave is its label, if it has one.
	wave string
	// follows is the member whose pull Secret it uses, if it has none of its own.
	follows     *member
	live, mints bool
	ungated     bool
}

// member is one Cluster of the fault run, with registryAuth, pullCheck and cloudConfig.
type member struct {
	*sandbox.Cluster
	role
	login        sandboxtest.Login
	pull, clouds *source
	// minter is nil if the workload cluster gets a copy of the cloud login.
	minter *minter
	// nodes and cloud are derived Secrets, and delivered is the workload cluster's cloud-config.
	nodes, cloud, delivered *output
	// held gives the nodes that boot from now on a wrong password.
	held   atomic.Bool
	before sandbox.Snapshot
}

func (r *run) newMember(name string, role role) *member {
	t, s, ctx := r.t, r.s, r.t.Context()
	m := &member{Cluster: sandboxtest.NewCluster(t, s, name), role: role}
	auth := v1alpha1.RegistryAuth{PullSecrets: []v1alpha1.PullSecret{{Name: "pull-secret"}}}
	if m.follows == nil {
		m.pull, m.login = newPullSource(t, s, m.Cluster)
	} else {
		m.pull, m.login, auth.PullSecrets[0].Namespace = m.follows.pull, m.follows.login, m.follows.Namespace
		must(t, m.pull.shareWith(ctx, m.Namespace))
	}

	keystone, cloudConfig := testkeystone.Start(t), "{}"
	users := []*testkeystone.User{keystone.AddUser("first", sandbox.Marker("keystone"))}
	if m.mints {
		m.minter, cloudConfig = &minter{member: m, audit: r.audit, keystone: keystone, user: users[0]}, "{applicationCredential: {}}"
	} else {
		// Both passwords must be good at once, so each has a user of its own.
		users = append(users, keystone.AddUser("second", sandbox.Marker("keystone")))
	}
	m.clouds = newCloudsSource(t, m.Cluster, keystone, users...)

	m.nodes = newOutput(s.Management, m.Namespace, name+nodesSuffix, m.pull)
	m.cloud = newOutput(s.Management, m.Namespace, name+cloudSuffix, m.clouds)
	m.delivered = newOutput(m.Workload.APIServer, metav1.NamespaceSystem, "cloud-config", m.clouds)
	m.Workload.OnBoot(func(n *sandbox.Node) {
		if m.held.Load() {
			n.SetLogin(m.login.Host, m.login.User, "not-the-password")
		}
	})
	if m.live {
		auth.Delivery, auth.Live = v1alpha1.DeliveryBoth, &v1alpha1.LiveUpdate{LinuxImage: m.login.Image, WindowsImage: m.login.Image}
		// The audit's hook must come before the updaters'.
		r.audit.watchNodes(m)
		must(t, m.Workload.RunUpdaters())
	}

	must(t, m.Create(ctx, sandbox.Spec{
		Cloud: sandbox.OpenStack, Pools: []sandbox.Pool{sandbox.Windows(1)}, NoReadinessGate: m.ungated,
		Variables: sandbox.Variables{
			"registryAuth": auth, "cloudConfig": cloudConfig,
			"pullCheck": v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: m.login.Image}}},
		},
		EditCluster: func(c *clusterv1.Cluster) {
			// Only the first wave can then save a later one from a wrong password.
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.EarlyWarningAnnotation, "false")
			if m.wave != "" {
				metav1.SetMetaDataLabel(&c.ObjectMeta, v1alpha1.WaveLabel, m.wave)
			}
		},
	}))
	r.members = append(r.members, m)
	return m
}

// outputs lists those that are the same whenever their source is, which a minted credential is not.
func (m *member) outputs() []*output {
	if m.mints {
		return []*output{m.nodes}
	}
	return []*output{m.nodes, m.cloud, m.delivered}
}

// rotating lists the member's own sources that have two good passwords.
func (m *member) rotating() (sources []*source) {
	if m.follows == nil {
		sources = append(sources, m.pull)
	}
	if !m.mints {
		sources = append(sources, m.clouds)
	}
	return sources
}

func (m *member) annotate(ctx context.Context, name, value string) error {
	return m.Update(ctx, func(c *clusterv1.Cluster) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, name, value) })
}

// learn notes what Latchkey makes of the sources' current passwords while nothing is wrong.
func (m *member) learn(t *testing.T) {
	t.Helper()
	ctx := t.Context()
	_, err := m.WaitCondition(ctx, v1alpha1.CloudConfigReadyCondition, metav1.ConditionTrue)
	must(t, err)
	for _, o := range m.outputs() {
		sandboxtest.Eventually(t, o.key.String()+" to follow its source", func() error {
			data, err := o.read(ctx)
			if o.good[o.source.current] = data; err != nil {
				return err
			}
			if maps.EqualFunc(o.good[0], o.good[1], bytes.Equal) {
				return errors.New("it is empty, or as it was")
			}
			if o == m.nodes {
				return m.servesOnly(data, m.pull.password())
			}
			return nil
		})
	}
	if !m.mints && !bytes.Contains(m.delivered.good[m.clouds.current]["cloud.conf"], []byte(m.clouds.password())) {
		t.Fatal("the workload cluster's cloud.conf lacks the password")
	}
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
	if m.live {
		want(v1alpha1.NodeCredentialsDeliveredCondition, metav1.ConditionTrue, "2 of 2 nodes")
		errs = append(errs, m.nodesHold(m.pull.password()))
	} else {
		// Its nodes keep the password that they booted with, which has left the run.
		want(v1alpha1.NodeCredentialsDeliveredCondition, metav1.ConditionFalse, v1alpha1.OlderRevisionReason)
	}
	if err := errors.Join(errs...); err != nil || !m.mints {
		return err
	}
	// Keystone is slow, so it is asked last.
	return m.minter.converged(ctx)
}

func secretNamed(key client.ObjectKey) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
}
