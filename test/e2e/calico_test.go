package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// calicoCluster is a Cluster with windowsCalico. Its workload cluster has Calico's kinds, but no Calico.
type calicoCluster struct {
	*sandbox.Cluster
	checks int
}

func (c *calicoCluster) apply(t *testing.T, object string) {
	t.Helper()
	// A new kind takes a moment to be served.
	sandboxtest.Eventually(t, "the object to be applied", func() error { return c.Workload.Apply(t.Context(), "", []byte("---\n"+object)) })
}

func (c *calicoCluster) define(t *testing.T, group, version, kind string) {
	t.Helper()
	c.apply(t, fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[4]s.%[1]s},
  spec: {group: %[1]s, scope: Cluster, names: {kind: %[3]s, plural: %[4]s},
    versions: [{name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		group, version, kind, strings.ToLower(kind)+"s"))
}

func (c *calicoCluster) put(t *testing.T, apiVersion, kind, name, spec string) {
	t.Helper()
	c.apply(t, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", apiVersion, kind, name, spec))
}

// checkNow saves the wait for the next poll: a change to the Cluster's annotations starts a check.
func (c *calicoCluster) checkNow(t *testing.T) {
	t.Helper()
	c.checks++
	must(t, c.Update(t.Context(), func(cluster *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, "example.com/check", fmt.Sprint(c.checks))
	}))
}

func (c *calicoCluster) wait(t *testing.T, status metav1.ConditionStatus, fragments ...string) metav1.Condition {
	t.Helper()
	condition, err := c.WaitCondition(t.Context(), v1alpha1.WindowsNetworkingReadyCondition, status, fragments...)
	must(t, err)
	return condition
}

// runFixes does what a reader of the message would.
func (c *calicoCluster) runFixes(t *testing.T, message string) {
	t.Helper()
	for line := range strings.Lines(message) {
		_, command, ok := strings.Cut(line, "run: ")
		if !ok {
			continue
		}
		cmd := exec.CommandContext(t.Context(), "sh", "-c", command)
		cmd.Env = []string{"PATH=" + filepath.Dir(programs.Path(t, "kubectl")) + ":" + os.Getenv("PATH"), "KUBECONFIG=" + c.Workload.Kubeconfig, "HOME=" + t.TempDir()}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
	}
}

func TestEachCalicoMisconfigurationIsReportedAndItsCommandClearsIt(t *testing.T) {
	t.Parallel()
	const storage, public, operator = "crd.projectcalico.org/v1", "projectcalico.org/v3", "operator.tigera.io/v1"
	ctx := t.Context()
	c := &calicoCluster{Cluster: sandboxtest.NewCluster(t, sandboxtest.Shared(t), "calico")}
	must(t, c.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: sandbox.Variables{"windowsCalico": "{}"}}))
	c.wait(t, metav1.ConditionFalse, v1alpha1.CalicoNotInstalledReason)
	// The condition holds nothing.
	must(t, c.WaitSettled(ctx))

	c.define(t, "crd.projectcalico.org", "v1", "IPPool")
	c.define(t, "crd.projectcalico.org", "v1", "IPAMConfig")
	c.define(t, "operator.tigera.io", "v1", "Installation")
	c.put(t, storage, "IPPool", "pods", "cidr: 192.168.0.0/16, vxlanMode: Always")
	// This once, the poll has to notice both the fault and the fix.
	c.runFixes(t, c.wait(t, metav1.ConditionFalse, v1alpha1.CalicoAffinityReason, "IPAMConfig default does not exist").Message)
	c.wait(t, metav1.ConditionTrue)

	type step struct{ apiVersion, kind, name, spec, reason, cause string }
	check := func(steps ...step) {
		t.Helper()
		for _, s := range steps {
			c.put(t, s.apiVersion, s.kind, s.name, s.spec)
			c.checkNow(t)
			c.runFixes(t, c.wait(t, metav1.ConditionFalse, s.reason, s.kind+" "+s.name, s.cause).Message)
			c.checkNow(t)
			c.wait(t, metav1.ConditionTrue)
		}
	}
	check(
		step{storage, "IPPool", "pods", "cidr: 192.168.0.0/16, ipipMode: Always, vxlanMode: Never", v1alpha1.CalicoEncapsulationReason, "IP-in-IP"},
		step{storage, "IPPool", "pods", "cidr: 192.168.0.0/16, vxlanMode: CrossSubnet", v1alpha1.CalicoEncapsulationReason, "only across subnets"},
		step{storage, "IPPool", "six", "cidr: 'fd00::/48', vxlanMode: Always", v1alpha1.CalicoIPv6Reason, "is IPv6"},
		step{storage, "IPAMConfig", "default", "strictAffinity: false", v1alpha1.CalicoAffinityReason, "strictAffinity off"},
		step{operator, "Installation", "default", "calicoNetwork: {bgp: Enabled}", v1alpha1.CalicoBGPReason, "BGP on"},
		step{
			operator, "Installation", "default", "calicoNetwork: {ipPools: [{cidr: 'fd00::/48'}, {cidr: 192.168.0.0/16, encapsulation: IPIP}]}",
			v1alpha1.CalicoEncapsulationReason, "the pool fd00::/48 is IPv6",
		},
	)

	c.define(t, "projectcalico.org", "v3", "IPAMConfiguration")
	c.put(t, public, "IPAMConfiguration", "default", "strictAffinity: true")
	c.define(t, "projectcalico.org", "v3", "IPPool")
	check(
		step{public, "IPPool", "pods", "cidr: 192.168.0.0/16", v1alpha1.CalicoEncapsulationReason, "ippools.projectcalico.org"},
		step{public, "IPAMConfiguration", "default", "strictAffinity: false", v1alpha1.CalicoAffinityReason, "strictAffinity off"},
	)

	must(t, c.SetVariable(ctx, "windowsCalico", nil))
	sandboxtest.Eventually(t, "the condition to go with the variable", func() error {
		cluster, err := c.Get(ctx)
		if err == nil && meta.FindStatusCondition(cluster.Status.Conditions, v1alpha1.WindowsNetworkingReadyCondition) != nil {
			return fmt.Errorf("it is still on Cluster %s", cluster.Name)
		}
		return err
	})
}

func TestADualStackClusterWithWindowsCalicoIsRefused(t *testing.T) {
	t.Parallel()
	c := sandboxtest.NewLightCluster(t, sandboxtest.Shared(t), "calico-dual")
	must(t, c.Create(t.Context(), sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Windows(1)},
		Variables: sandbox.Variables{"windowsCalico": "{}"},
		EditCluster: func(cluster *clusterv1.Cluster) {
			cluster.Spec.ClusterNetwork.Pods.CIDRBlocks = []string{"192.168.0.0/16", "fd00::/48"}
		},
	}))
	_, err := c.WaitCondition(t.Context(), clusterv1.ClusterTopologyReconciledCondition, metav1.ConditionFalse, "the IPv6 range fd00::/48")
	must(t, err)
	// With no control plane there is nothing to read, which is not the same as a missing Calico.
	_, err = c.WaitCondition(t.Context(), v1alpha1.WindowsNetworkingReadyCondition, metav1.ConditionUnknown, v1alpha1.CalicoUnreadableReason)
	must(t, err)
}
