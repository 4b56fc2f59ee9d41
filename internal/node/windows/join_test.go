package windows_test

import (
	"strings"
	"testing"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	kubeadmtypes "sigs.k8s.io/cluster-api/bootstrap/kubeadm/pkg/types"

	"github.com/capi-latchkey/latchkey/internal/node"
)

const (
	nativeKubelet = `"C:\k\kube-log-runner.exe" --log-file=C:/var/log/kubelet/kubelet.log C:\k\kubelet.exe --windows-service --resolv-conf=""`
	restartScript = "C:/k/RestartKubelet.ps1"
)

// joining is a machine with that kubelet service, and with the file that Cluster API writes for kubeadm of that version.
func joining(t *testing.T, kubelet, version string, registration bootstrapv1.NodeRegistrationOptions) *machine {
	t.Helper()
	m := newMachine(t, "2.1.4", imageConfig)
	m.services["kubelet"].PathName = kubelet
	config, err := kubeadmtypes.MarshalJoinConfigurationForVersion(&bootstrapv1.JoinConfiguration{
		NodeRegistration: registration,
		Discovery:        bootstrapv1.Discovery{BootstrapToken: bootstrapv1.BootstrapTokenDiscovery{Token: "abcdef." + secretMark}},
		Patches:          bootstrapv1.Patches{Directory: "/patches"},
	}, semver.MustParse(version))
	must(t, err)
	m.write("C:/run/kubeadm/kubeadm-join-config.yaml", "---\n"+config)
	return m
}

func TestANativeKubeletServiceHasKubeadmsFlagsBeforeTheJoin(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("a long value ", 10) + `C:\`
	registration := bootstrapv1.NodeRegistrationOptions{
		Name: "win-1", CRISocket: "npipe:////./pipe/containerd-containerd",
		Taints: &[]corev1.Taint{{Key: "a/b", Effect: corev1.TaintEffectNoSchedule}, {Key: "gpu", Value: "true", Effect: corev1.TaintEffectNoExecute}},
	}
	for _, arg := range [][2]string{
		{"cloud-provider", "external"}, {"empty", ""}, {"eviction-hard", "memory.available<5%"}, {"long", long}, {"quoted", `'it's "$x"`}, {"root-dir", `D:\kubelet`}, {"v", "2"},
	} {
		registration.KubeletExtraArgs = append(registration.KubeletExtraArgs, bootstrapv1.Arg{Name: arg[0], Value: &arg[1]})
	}
	want := nativeKubelet + ` --hostname-override=win-1 --container-runtime-endpoint=npipe:////./pipe/containerd-containerd` +
		` --register-with-taints=a/b:NoSchedule,gpu=true:NoExecute --cloud-provider=external --empty= --eviction-hard=memory.available<5%` +
		` "--long=` + long + `\" "--quoted='it's \"$x\"" --root-dir=D:\kubelet --v=2`

	// kubeadm's config has v1beta3 for the first, and v1beta4 for the second.
	for _, version := range []string{"1.30.0", "1.34.0"} {
		m, b := joining(t, nativeKubelet, version, registration), &node.Bundle{Name: "acr"}
		m.wantEnd(m.install("-Live", b), done)
		m.wantChanges()
		m.bootstrap(b)
		equal(t, "the command line for "+version, want, m.services["kubelet"].PathName)
		m.wantRest(b)
	}
}

func TestAKubeletServiceThatNeedsNoFlagsIsLeftAlone(t *testing.T) {
	t.Parallel()
	taints := &[]corev1.Taint{}
	for _, m := range []*machine{
		joining(t, `C:\k\nssm.exe`, "1.34.0", bootstrapv1.NodeRegistrationOptions{Name: "win-1"}),
		joining(t, nativeKubelet, "1.34.0", bootstrapv1.NodeRegistrationOptions{Taints: taints}),
	} {
		m.bootstrap(&node.Bundle{Name: "acr"})
		m.wantChanges()
	}
}

func TestAKubeletServiceThatCannotBeChangedStopsTheJoin(t *testing.T) {
	t.Parallel()
	m := joining(t, nativeKubelet, "1.34.0", bootstrapv1.NodeRegistrationOptions{Name: "win-1"})
	m.services["kubelet"].readOnly = true
	m.wantFailure(m.install("", &node.Bundle{Name: "acr"}), "cannot be given kubeadm's flags", "returned 2")
}

func TestTheImagesRestartScriptFailsIfTheKubeletDoesNotComeBack(t *testing.T) {
	t.Parallel()
	m, b := newMachine(t, "2.1.4", imageConfig), &node.Bundle{Name: "acr"}
	m.write(restartScript, "Stop-Service kubelet\r\ntry { Start-Service kubelet; return } catch {}\r\n# It ends in a comment.")
	m.bootstrap(b)
	m.wantRest(b)
	restart := func() result { return runInShell(t, "& '"+m.path(restartScript)+"'", m.env, m.answer) }

	equal(t, "the exit code", 0, restart().code)
	m.wantChanges("Stop-Service kubelet", "Start-Service kubelet")
	m.services["kubelet"].StartMode = "Disabled"
	m.wantFailure(restart(), "the kubelet does not run")
}
