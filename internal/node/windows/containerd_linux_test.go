package windows_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	privateImage  = origin + "/team/base:1"
	mirroredImage = "docker.io/team/hub:1"
)

// realMachine is a machine whose containerd service runs the real program, in a node's namespaces.
type realMachine struct {
	*machine
	node           *realnode.Node
	origin, mirror *testregistry.Registry
	program        string
}

func newRealMachine(t *testing.T, containerd realnode.Containerd) *realMachine {
	t.Helper()
	realnode.Require(t)
	m := &realMachine{machine: bareMachine(t), program: programs.Path(t, string(containerd)+"/containerd")}
	m.address = filepath.Join(m.root, "pipe")
	// This containerd cannot follow a Windows path to a CA, so the system trusts it.
	ca := newCA(t)
	m.node = realnode.Start(t, realnode.Options{Containerd: containerd, NoSandboxImage: true, TrustedCAs: ca.PEM(), Shared: []string{m.root}})
	m.node.MustRun("systemctl", "stop", "containerd")
	m.node.MustRun("rm", "/usr/local/bin/containerd")
	// The flags stand for the Windows paths in a config.
	m.node.WriteFile("/usr/local/bin/containerd", fmt.Appendf(nil,
		"#!/bin/sh\nexec '%s' --config '%s' --address '%s' --root /var/lib/containerd --state /run/containerd\n",
		m.path(programPath), m.path(configPath), m.address), 0o755)
	m.onStop = func(string) { m.node.MustRun("sh", "-c", "systemctl stop containerd; systemctl reset-failed") }
	m.onStart = func(name string) error {
		if name == "containerd" && m.node.Run("systemctl", "start", "containerd").ExitCode != 0 {
			return errors.New("containerd did not start")
		}
		return nil
	}

	m.origin = m.startRegistry(origin, testregistry.Token, ca, password, "team/base:1")
	m.mirror = m.startRegistry(mirror, testregistry.Basic, ca, "mirror-"+password, "team/hub:1")
	return m
}

func (m *realMachine) startRegistry(address string, auth testregistry.Auth, ca *testregistry.CA, password, image string) *testregistry.Registry {
	host, _, _ := strings.Cut(address, ":")
	r, err := testregistry.Start(testregistry.Options{Auth: auth, CA: ca, Names: []string{host}})
	must(m.t, err)
	m.t.Cleanup(r.Close)
	r.AddLogin("ann", password)
	must(m.t, r.Push(image))
	m.node.Route(address, r.Addr())
	return r
}

// preinstall gives the machine a containerd that is not running, since some configs do not start as they are.
func (m *realMachine) preinstall() {
	must(m.t, os.MkdirAll(filepath.Dir(m.path(programPath)), 0o755))
	program, err := filepath.EvalSymlinks(m.program)
	must(m.t, errors.Join(err, os.Symlink(program, m.path(programPath))))
	m.services["containerd"] = &service{Name: "containerd", PathName: `"C:\Program Files\containerd\containerd.exe" --run-service -a ` + m.address}
}

func (m *realMachine) ctr(args ...string) realnode.Result {
	return m.node.Run(append([]string{"ctr", "--address", m.address, "--namespace", "k8s.io"}, args...)...)
}

func (m *realMachine) wantImages(images ...string) {
	m.t.Helper()
	list := m.ctr("images", "list", "--quiet")
	for _, image := range images {
		if !strings.Contains(list.Stdout, image+"\n") {
			m.t.Errorf("containerd does not have %s: %s", image, list)
		}
	}
}

func TestRealContainerdIsInstalledAndPrePullsPrivateImages(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		m := newRealMachine(t, containerd)
		program, err := os.ReadFile(m.program)
		must(t, err)
		v := v1alpha1.WindowsRuntime{
			Containerd: serve(t, release(t, string(program))).containerd(), PrePullFailurePolicy: v1alpha1.PrePullFail,
			PrePullImages: []v1alpha1.PrePullImage{{Image: privateImage}, {Image: mirroredImage}},
		}
		v.Containerd.SandboxImage = "pause.example.com/pause:7"
		runtime, s := runtimeBundle(t, v), everything(m.origin.CA())
		s.sandboxImage, s.ca = "", nil

		m.wantFailure(m.install("", runtime), "pulling "+privateImage, "authorization failed")
		dump := m.node.Run(m.path(programPath), "--config", m.path(configPath), "config", "dump")
		for _, want := range []string{v.Containerd.SandboxImage, "C:/opt/cni/bin", "C:/etc/cni/net.d"} {
			if !strings.Contains(dump.Stdout, want) || strings.Contains(strings.ToLower(dump.Stderr), "unknown key") {
				t.Errorf("containerd did not read %s from the generated config: %s", want, dump)
			}
		}

		s.passwords[origin] = "wrong-" + secretMark
		m.wantFailure(m.install("", runtime, registryBundle(t, s)), "pulling "+privateImage, "401")

		// Only config.json can hold this: containerd's one login for the host stays wrong.
		s.passwords[origin+"/team"] = password
		m.bootstrap(runtime, registryBundle(t, s))
		m.wantImages(privateImage, mirroredImage)
		m.wantRest(runtime, registryBundle(t, s))
	})
}

// This is why the installer calls CRI itself.
func TestCtrIgnoresTheLoginsInContainerdsConfig(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		m := newRealMachine(t, containerd)
		m.preinstall()
		m.bootstrap(registryBundle(t, login(password)))
		pull := []string{"images", "pull"}
		if r := m.ctr(append(pull, privateImage)...); r.ExitCode == 0 {
			t.Errorf("ctr pulled with no login on its command line: %s", r)
		}
		if r := m.ctr(append(pull, "--user", "ann:"+password, privateImage)...); r.ExitCode != 0 {
			t.Errorf("ctr did not pull with a login on its command line: %s", r)
		}
	})
}

func TestRealContainerdIsPutBackWhenItsCRIPluginRefusesTheConfig(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		m := newRealMachine(t, containerd)
		m.preinstall()
		m.startServices(imageConfig)
		// "config dump" accepts this, and the service runs with it.
		b := &node.Bundle{Name: "registry"}
		b.Add(node.ContainerdKeyRecord, node.ConfigVersion2, "["+tableV2+"]", "image_pull_progress_timeout", "'soon'")

		m.wantFailure(m.install("", b), "unknown service", "was put back as it was")
		equal(t, "the config", imageConfig, m.read(configPath))
		m.wantRunning("containerd", "kubelet")
	})
}
