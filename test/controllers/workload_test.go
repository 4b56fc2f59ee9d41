package controllers

import (
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/topology"
)

const delivered = v1alpha1.NodeCredentialsDeliveredCondition

func TestARefusedWriteGetsTheAdviceForItsCause(t *testing.T) {
	b := newBed(t)
	b.applyToWorkload(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: limited}
rules:
- {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]}`)
	b.grant("limited", "limited")
	b.connectAs("limited")
	b.start(sandbox.Variables{"registryAuth": "{pullSecrets: [{name: pull-secret}], delivery: Live}"})
	if c := b.wait(delivered, metav1.ConditionUnknown, "lacks the right"); strings.Contains(c.Message, "Exempt") {
		t.Errorf("a missing right is answered with %q", c.Message)
	}

	undo := b.refuse("daemonsets")
	b.eventually("the policy is in force", func() bool {
		pool := &topology.Pool{OS: topology.Linux, Variables: v1alpha1.Variables{RegistryAuth: &v1alpha1.RegistryAuth{}}}
		probe := updater.DaemonSet(pool)
		probe.Namespace, probe.Name = "default", "probe"
		return strings.Contains(fmt.Sprint(b.Workload.Client.Create(t.Context(), probe, client.DryRunAll)), "AdmissionPolicy")
	})
	b.makeAdmin("limited")
	b.wait(delivered, metav1.ConditionUnknown, "create DaemonSet", "Exempt the namespace "+updater.Namespace)
	undo()
	b.wait(delivered, metav1.ConditionFalse, "without a running updater")
}

func TestANewUserInTheKubeconfigIsUsedWhenTheOldOneLosesItsRights(t *testing.T) {
	b := newBed(t)
	undo := b.makeAdmin("old")
	b.connectAs("old")
	b.start(b.check())
	b.wait(verified, metav1.ConditionTrue, "Every node")

	b.makeAdmin("new")
	b.connectAs("new")
	undo()
	before := b.pulls()
	b.annotate(v1alpha1.RecheckAnnotation, "1")
	b.eventually("the node is probed again", func() bool { return b.pulls() > before })
	b.wait(verified, metav1.ConditionTrue, "Every node")
}
