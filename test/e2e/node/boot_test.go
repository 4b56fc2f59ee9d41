package node_test

import (
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// newBootSite has a Linux pool whose probe passes only if both the kubelet and a restarted containerd have their logins.
func newBootSite(t *testing.T, replicas int32, edit func(spec map[string]any)) *site {
	t.Helper()
	s := newSite(t)
	registry := s.addRegistry(t, privateHost, testregistry.Options{Auth: testregistry.Token}, "probe:1")
	must(t, registry.PushPause("pause:1"))
	s.putLogins(t, map[string]login{privateHost: grant(registry, "ann")})
	s.create(t, sandbox.Spec{
		Pools: []sandbox.Pool{sandbox.Linux(replicas)},
		Variables: sandbox.Variables{
			"registryAuth": "{nodes: Workers, pullSecrets: [{name: pull-secret}], sandboxImage: '" + privateHost + "/pause:1'}",
			"pullCheck":    checkWorkers,
		},
		EditTemplate: func(template *unstructured.Unstructured) {
			if template.GetKind() == "KubeadmConfigTemplate" && template.GetName() == "linux" {
				spec, _, _ := unstructured.NestedFieldNoCopy(template.Object, "spec", "template", "spec")
				edit(spec.(map[string]any))
			}
		},
	})
	return s
}

// brokenLogins is a file of the image that the installer refuses to add to.
var brokenLogins = map[string]string{kubeletLogins: "not JSON"}

func TestAMachineGoesFromBootstrapDataToAReadyNodeWithProof(t *testing.T) {
	t.Parallel()
	awks := []realnode.Tools{realnode.Mawk, realnode.Gawk, realnode.BusyBox}
	s := newBootSite(t, int32(len(awks)), func(spec map[string]any) {
		// As in the published classes. It takes cloud-init's Jinja to make a name of it.
		must(t, unstructured.SetNestedField(spec, `{{ ds.meta_data["local_hostname"] }}`, "joinConfiguration", "nodeRegistration", "name"))
	})
	for i, tools := range awks {
		machine := s.nextMachine(t, "linux")
		if i == 0 {
			failed := s.powerOn(t, realnode.Options{UserData: machine.BootstrapData, Files: brokenLogins})
			s.wantNoJoin(t, failed, "is not a JSON object")
		}
		n := s.boot(t, machine, realnode.Options{Tools: tools, NoSandboxImage: true})
		s.waitGate(t, n.Name, metav1.ConditionTrue, v1alpha1.VerifiedReason)
		if awk := n.MustRun("sh", "-c", `readlink -f "$(command -v awk)"`); path.Base(strings.TrimSpace(awk)) != string(tools) {
			t.Errorf("the installer ran with %s, want %s", awk, tools)
		}
	}
	s.waitVerified(t)
}

func TestAFlatcarMachineJoinsFromAUnitThatRequiresContainerd(t *testing.T) {
	t.Parallel()
	s := newBootSite(t, 2, func(spec map[string]any) {
		spec["format"] = "ignition"
		must(t, unstructured.SetNestedField(spec, `systemd:
  units:
  - name: kubeadm.service
    enabled: true
    dropins:
    - name: 10-flatcar.conf
      contents: |
        [Unit]
        Requires=containerd.service
        After=containerd.service
`, "ignition", "containerLinuxConfig", "additionalConfig"))
	})
	for i, containerd := range []realnode.Containerd{realnode.Containerd1, realnode.Containerd2} {
		machine := s.nextMachine(t, "linux")
		if i == 0 {
			failed := s.powerOn(t, realnode.Options{Flatcar: true, UserData: machine.BootstrapData, Files: brokenLogins})
			s.wantNoJoin(t, failed, "is not a JSON object")
		}
		n := s.boot(t, machine, realnode.Options{Flatcar: true, Containerd: containerd, NoSandboxImage: true})
		s.waitGate(t, n.Name, metav1.ConditionTrue, v1alpha1.VerifiedReason)
		n.MustRun("sh", "-c", "[ ! -w /usr/share/containerd ] && systemctl show kubeadm --property=Requires | grep -q containerd")
		if runs := strings.Count(n.BootLog(), "latchkey: restarting containerd"); runs != 1 {
			t.Errorf("the installer restarted containerd %d times, want once", runs)
		}
	}
}

// wantNoJoin is for a node whose installer must have failed with those words.
func (s *site) wantNoJoin(t *testing.T, n *realnode.Node, words string) {
	t.Helper()
	if log := n.BootLog(); !strings.Contains(log, "latchkey: error: ") || !strings.Contains(log, words) || strings.Contains(log, "[preflight]") {
		t.Errorf("want the installer to fail with %q, and kubeadm not to run:\n%s", words, log)
	}
	if _, err := n.ReadFile(realnode.SentinelFile); err == nil {
		t.Errorf("%s has the sentinel file of a machine that has joined", n.Name)
	}
	if err := s.Workload.Client.Get(t.Context(), client.ObjectKey{Name: n.Name}, &corev1.Node{}); !apierrors.IsNotFound(err) {
		t.Errorf("want no Node %s, got %v", n.Name, err)
	}
}
