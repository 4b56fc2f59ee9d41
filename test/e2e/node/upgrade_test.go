package node_test

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	privateHost  = "registry.example.com"
	privateImage = privateHost + "/probe:1"
	checkWorkers = "images: [{image: " + privateImage + ", nodes: Workers}]"
)

func TestAnUpgradeIsHeldUntilTheRealKubeletPulls(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSite(t)
	registry := s.addRegistry(t, privateHost, testregistry.Options{Auth: testregistry.Token}, "probe:1")
	s.sandbox.AddHost(privateHost, registry)
	old := grant(registry, "ann")
	s.putLogins(t, map[string]login{privateHost: old})
	// There is one real kubelet, so the node from before the upgrade is a simulated one.
	before := version.MustParseSemantic(s.version).SubtractMinor(1)
	// The readiness gate would stop the rollout before Cluster API calls AfterClusterUpgrade.
	s.create(t, sandbox.Spec{
		Version:         fmt.Sprintf("v%d.%d.0", before.Major(), before.Minor()),
		NoReadinessGate: true,
		Pools:           []sandbox.Pool{sandbox.Linux(1)},
		Variables:       sandbox.Variables{"registryAuth": "pullSecrets: [{name: pull-secret}]", "pullCheck": checkWorkers},
	})
	must(t, s.WaitSettled(ctx))
	s.waitVerified(t)

	t.Log("The password is revoked once the upgrade has begun. Any earlier, and it would not begin.")
	must(t, s.Upgrade(ctx, s.version))
	machine := s.nextMachine(t, "linux")
	registry.Revoke(old.Username, old.Password)
	refused := s.boot(t, machine, realnode.Options{Containerd: realnode.Containerd1})
	message, err := s.WaitHeld(ctx, "AfterClusterUpgrade", refused.Name, privateHost, "login")
	must(t, err)
	t.Log(message)
	_, err = s.WaitCondition(ctx, v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionFalse, string(v1alpha1.WrongLogin))
	must(t, err)

	t.Log("A fixed Secret does not reach that node, so the upgrade stays held and says how to replace it.")
	s.putLogins(t, map[string]login{privateHost: grant(registry, "bob")})
	message, err = s.WaitHeld(ctx, "AfterClusterUpgrade", refused.Name, "kubectl", "delete")
	must(t, err)
	t.Log(message)

	must(t, s.sandbox.Client.Delete(ctx, &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: refused.Name}}))
	s.boot(t, s.nextMachine(t, "linux"), realnode.Options{})
	must(t, s.WaitSettled(ctx))
	s.waitVerified(t)
	if pulls := registry.Pulls("probe"); pulls[len(pulls)-1].User != "bob" {
		t.Errorf("the upgrade completed without a pull by the new login: %+v", pulls)
	}
}

func (s *site) waitVerified(t *testing.T) {
	t.Helper()
	_, err := s.WaitCondition(t.Context(), v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue, v1alpha1.VerifiedReason)
	must(t, err)
}

// waitGate waits until a Machine's readiness gate has that status and the fragments in its reason or
// message, and Cluster API's own Ready condition agrees with it.
func (s *site) waitGate(t *testing.T, name string, status metav1.ConditionStatus, fragments ...string) {
	t.Helper()
	must(t, sandbox.Wait(t.Context(), fmt.Sprintf("the gate of %s to be %s with %q", name, status, fragments), func() error {
		machine := &clusterv1.Machine{}
		if err := s.sandbox.Client.Get(t.Context(), client.ObjectKey{Namespace: s.Namespace, Name: name}, machine); err != nil {
			return err
		}
		gate := meta.FindStatusCondition(machine.Status.Conditions, v1alpha1.RegistryPullVerifiedCondition)
		ready := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineReadyCondition)
		ok := gate != nil && ready != nil && gate.Status == status && ready.Status == status
		for _, fragment := range fragments {
			ok = ok && strings.Contains(gate.Reason+" "+gate.Message, fragment)
		}
		if !ok {
			return fmt.Errorf("its conditions are %v and %v", gate, ready)
		}
		return nil
	}))
}
