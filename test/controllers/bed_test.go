// Package controllers tests each controller against real API servers. Cluster API's managers do not run,
// so a test decides which objects exist.
package controllers

import (
	"errors"
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandbox.Options{NoCAPI: true, NoSimulator: true}))
}

// bed is a provisioned Cluster whose only node is a Windows one without a Machine.
type bed struct {
	*sandbox.Cluster
	t     *testing.T
	s     *sandbox.Sandbox
	login sandboxtest.Login
}

const nodeName = "agent"

func newBed(t *testing.T) *bed {
	t.Helper()
	t.Parallel()
	b := &bed{t: t, s: sandboxtest.Shared(t)}
	b.Cluster = sandboxtest.NewCluster(t, b.s, "demo")
	b.login = sandboxtest.NewLogin(t, b.s, b.Cluster)
	b.connectAs("admin", "system:masters")
	b.Workload.OnBoot(func(n *sandbox.Node) { n.SetLogin(b.login.Host, b.login.User, b.login.Password) })
	_, err := b.Workload.AddNode(t.Context(), sandbox.NodeSpec{Name: nodeName, OS: topology.Windows})
	b.must(err)
	return b
}

func (b *bed) must(err error) {
	b.t.Helper()
	sandboxtest.Must(b.t, err)
}

func (b *bed) connectAs(user string, groups ...string) {
	b.t.Helper()
	kubeconfig, err := b.Workload.KubeconfigFor(b.Workload.Link.Addr(), user, groups...)
	b.must(err)
	b.must(b.PutSecret(b.t.Context(), b.Name+"-kubeconfig", map[string]string{"value": string(kubeconfig)}))
}

func (b *bed) start(variables sandbox.Variables, pools ...sandbox.Pool) {
	b.t.Helper()
	b.must(b.Create(b.t.Context(), sandbox.Spec{Variables: variables, Pools: pools}))
	object, err := b.Get(b.t.Context())
	b.must(err)
	b.must(b.s.Client.Status().Patch(b.t.Context(), object, client.RawPatch(types.MergePatchType,
		[]byte(`{"status": {"initialization": {"infrastructureProvisioned": true, "controlPlaneInitialized": true}}}`))))
}

func (b *bed) wait(condition string, status metav1.ConditionStatus, fragments ...string) metav1.Condition {
	b.t.Helper()
	found, err := b.WaitCondition(b.t.Context(), condition, status, fragments...)
	b.must(err)
	return found
}

func (b *bed) annotate(name, value string) {
	b.t.Helper()
	b.must(b.Update(b.t.Context(), func(c *clusterv1.Cluster) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, name, value) }))
}

// applyToWorkload applies YAML in the workload cluster, and returns a function that deletes it again.
func (b *bed) applyToWorkload(text string) (remove func()) {
	b.t.Helper()
	objects, err := sandbox.Decode([]byte(text))
	b.must(err)
	b.must(b.Workload.ApplyObjects(b.t.Context(), "", objects...))
	return func() {
		for _, o := range objects {
			b.must(b.Workload.Client.Delete(b.t.Context(), o))
		}
	}
}

func (b *bed) makeAdmin(user string) (undo func()) { return b.grant(user, "cluster-admin") }

func (b *bed) grant(user, role string) (undo func()) {
	return b.applyToWorkload(fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s-%[2]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[2]s}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: %[1]s}]`, user, role))
}

// refuse makes admission refuse the creation of a resource.
func (b *bed) refuse(resource string) (undo func()) {
	return b.applyToWorkload(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse}
spec:
  matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [%s]}]}
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse}
spec: {policyName: refuse, validationActions: [Deny]}`, resource))
}

func (b *bed) node() *corev1.Node {
	b.t.Helper()
	node := &corev1.Node{}
	b.must(b.Workload.Client.Get(b.t.Context(), client.ObjectKey{Name: nodeName}, node))
	return node
}

func (b *bed) pulls() int { return len(b.s.Registry.Pulls(b.login.Repository)) }

// eventually waits until the function returns true.
func (b *bed) eventually(what string, done func() bool) {
	b.t.Helper()
	sandboxtest.Eventually(b.t, what, func() error {
		if !done() {
			return errors.New("not yet")
		}
		return nil
	})
}
