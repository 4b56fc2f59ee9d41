package windowscalico_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/windowscalico"
	"github.com/capi-latchkey/latchkey/topology"
)

func template(kind, spec string) *topology.Object {
	return topology.NewObject(fmt.Appendf(nil,
		`{"apiVersion":"x.cluster.x-k8s.io/v1beta2","kind":"%sTemplate","metadata":{"name":"tpl"},"spec":{"template":{"spec":%s}}}`, kind, spec))
}

func TestATopologyThatCannotWorkOnWindowsIsRefused(t *testing.T) {
	rke2 := func(cni string) *topology.Object {
		return template("RKE2ControlPlane", `{"serverConfig":{"cni":"`+cni+`"}}`)
	}
	kubeadm, cloudInit := template("KubeadmControlPlane", "{}"), template("KubeadmConfig", "{}")
	ignition := template("KubeadmConfig", `{"format":"ignition"}`)
	for _, tc := range []struct {
		name                    string
		cidr                    string
		controlPlane, bootstrap *topology.Object
		os                      topology.OS
		want                    string
	}{
		{"IPv4 with kubeadm passes", "10.96.0.0/12", kubeadm, cloudInit, topology.Windows, ""},
		{"dual stack", "fd00::/108", kubeadm, cloudInit, topology.Windows, "the IPv6 range fd00::/108"},
		{"RKE2's Calico passes", "", rke2("calico"), cloudInit, topology.Windows, ""},
		{"RKE2 with a Calico of the user's own passes", "", rke2("none"), cloudInit, topology.Windows, ""},
		{"an RKE2 control plane that is not there yet passes", "", &topology.Object{Kind: "RKE2ControlPlane"}, cloudInit, topology.Windows, ""},
		{"RKE2's default", "", template("RKE2ControlPlane", "{}"), cloudInit, topology.Windows, "RKE2ControlPlaneTemplate tpl names no CNI, so RKE2 installs Canal"},
		{"Cilium", "", rke2("cilium"), cloudInit, topology.Linux, `the CNI "cilium"`},
		{"Ignition on Linux passes", "", kubeadm, ignition, topology.Linux, ""},
		{"Ignition on Windows", "", kubeadm, ignition, topology.Windows, `MachineDeployment "a" runs Windows, but KubeadmConfigTemplate tpl has the format ignition`},
		{"RKE2's Ignition on Windows", "", rke2("calico"), template("RKE2Config", `{"agentConfig":{"format":"ignition"}}`), topology.Windows, "ignition"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			p := &topology.Pool{Kind: topology.MachineDeployment, Name: "a"}
			inspect := func(*topology.Object) topology.Traits { return topology.Traits{OS: tc.os} }
			if err := p.SetTemplates(template("Machine", "{}"), tc.bootstrap, inspect); err != nil {
				t.Fatal(err)
			}
			c := &topology.Cluster{CIDRs: []string{"192.168.0.0/16", tc.cidr}, ControlPlane: tc.controlPlane, Pools: []*topology.Pool{p}}
			if err := windowscalico.Check(c); err != nil {
				t.Errorf("refused without windowsCalico: %v", err)
			}

			c.Variables.WindowsCalico = &v1alpha1.WindowsCalico{}
			err := windowscalico.Check(c)
			if (err == nil) != (tc.want == "") || (err != nil && !strings.Contains(err.Error(), tc.want)) {
				t.Errorf("got %v, want %q", err, tc.want)
			}
		})
	}
}
