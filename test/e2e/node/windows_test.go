package node_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestWindowsContainerdPullsWithWhatItsBootstrapDataGaveIt(t *testing.T) {
	t.Parallel()
	s := newWindowsSite(t, sandboxtest.NewCluster)
	s.create(t, sandbox.Spec{
		Pools:        []sandbox.Pool{sandbox.Windows(1)},
		Variables:    sandbox.Variables{"registryAuth": s.auth, "pullCheck": "{startupTaint: true, images: [{image: '" + directImage + "'}]}"},
		EditTemplate: likeCAPZ(t),
	})
	machine := s.nextMachine(t, "windows")
	// As image-builder has paired them: the older images have containerd 1.7 and NSSM.
	for _, image := range []realnode.WindowsOptions{{Containerd: realnode.Containerd1, NSSM: true}, {Containerd: realnode.Containerd2}} {
		t.Run(string(image.Containerd), func(t *testing.T) {
			t.Parallel()
			w := s.startWindows(t, image)
			for name, words := range map[string]string{directImage: "authorization failed", mirroredImage: "no such host", internalImage: "x509"} {
				if err := w.Pull(name); err == nil || !strings.Contains(err.Error(), words) {
					t.Errorf("pulling %s without the installer: got %v, want a failure with %q", name, err, words)
				}
			}

			t.Log("A failed installer ends the batch before the join.")
			w.WriteFile(`C:\var\lib\kubelet\config.json`, []byte("not JSON"))
			if result := w.CloudbaseInit(machine.BootstrapData); result.ExitCode != 1 || !strings.Contains(result.Stdout, "is not a JSON object") {
				t.Errorf("want the installer to fail: %s", result)
			}
			if hasJoined(w) {
				t.Error("the node joined")
			}

			w.WriteFile(`C:\var\lib\kubelet\config.json`, []byte("{}"))
			wantWindowsJoin(t, w, machine)
			wantWindowsPulls(t, w)
			flags := w.Calls("kubelet")[0]
			for _, want := range []string{"--cloud-provider=external", "--register-with-taints=os=windows:NoSchedule," + v1alpha1.UnverifiedTaint + ":NoSchedule"} {
				if !slices.Contains(flags, want) {
					t.Errorf("the kubelet first started without %s: %q", want, flags)
				}
			}
		})
	}
}

func TestWindowsRuntimeInstallsContainerdFromAnArchive(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		s := newWindowsSite(t, sandboxtest.NewLightCluster)
		archive := releaseArchive(t, containerd)
		downloads := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) }))
		t.Cleanup(downloads.Close)
		proxy := s.addProxy(t)
		proxy.Route("downloads.example.com", downloads.Listener.Addr().String())
		s.auth.Proxy = throughProxy("private.example.com", "mirror.example.com", "internal.example.com")
		const restart = "powershell.exe -NoProfile -File C:/k/RestartKubelet.ps1"
		s.create(t, sandbox.Spec{
			Pools: []sandbox.Pool{sandbox.Windows(1)},
			Variables: sandbox.Variables{"registryAuth": s.auth, "windowsRuntime": v1alpha1.WindowsRuntime{
				Containerd:           &v1alpha1.Containerd{URL: "http://downloads.example.com/containerd.tar.gz", SHA256: fmt.Sprintf("%x", sha256.Sum256(archive))},
				PrePullImages:        []v1alpha1.PrePullImage{{Image: directImage}, {Image: mirroredImage}, {Image: internalImage}},
				PrePullFailurePolicy: v1alpha1.PrePullFail,
				SMBNameResolution:    new(true),
			}},
			EditTemplate: likeCAPZ(t, restart),
		})

		// 1.7 comes to a node that has none, and 2.x takes the place of 1.7.
		w := s.startWindows(t, realnode.WindowsOptions{Containerd: realnode.Containerd1, NoContainerd: containerd == realnode.Containerd1})
		wantWindowsJoin(t, w, s.nextMachine(t, "windows"))
		for host, registry := range s.byHost {
			if len(registry.Pulls("app")) == 0 {
				t.Errorf("nothing was pre-pulled from %s", host)
			}
		}
		wantWindowsPulls(t, w)
		if version := w.Run(`"C:\Program Files\containerd\containerd.exe" --version`); !strings.Contains(version.Stdout, " "+strings.TrimPrefix(string(containerd), "containerd-")+".") {
			t.Errorf("the node does not have %s: %s", containerd, version)
		}
		if starts := w.Calls("kubelet"); len(starts) != 3 {
			t.Errorf("want the kubelet started by kubeadm, by the image's script, and once it has the proxy again: %q", starts)
		}
		host := w.Run(`reg query HKLM\SYSTEM\CurrentControlSet\Services\kubelet`, `reg query HKLM\SYSTEM\CurrentControlSet\Services\hns\State`, `reg query "HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Environment"`)
		for _, want := range []string{"HTTPS_PROXY=", "EnableCompartmentNamespace    REG_DWORD    0x1", `%SystemRoot%\system32;`, `;C:\Program Files\containerd`} {
			if !strings.Contains(host.Stdout, want) {
				t.Errorf("the registry lacks %s", want)
			}
		}
	})
}

// releaseArchive is laid out like a release of containerd.
func releaseArchive(t *testing.T, containerd realnode.Containerd) []byte {
	t.Helper()
	program, err := os.ReadFile(containerd.WindowsProgram(t))
	must(t, err)
	var archive bytes.Buffer
	packed, err := gzip.NewWriterLevel(&archive, gzip.NoCompression)
	must(t, err)
	files := tar.NewWriter(packed)
	must(t, files.WriteHeader(&tar.Header{Name: "bin/containerd.exe", Mode: 0o755, Size: int64(len(program))}))
	_, err = files.Write(program)
	must(t, errors.Join(err, files.Close(), packed.Close()))
	return archive.Bytes()
}

func TestCausesAreToldApartInTheWordsOfWindowsContainerd(t *testing.T) {
	t.Parallel()
	realnode.RequireWindows(t)
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		s := newSharedSite(t)
		logins, want := addFailingRegistries(t, s, topology.Windows)
		w := s.startWindows(t, realnode.WindowsOptions{Containerd: containerd})
		w.WriteFile(`C:\var\lib\kubelet\config.json`, []byte(dockerConfig(t, logins)))
		for image, cause := range want {
			var got v1alpha1.PullFailure
			err := w.Pull(image)
			if err != nil {
				got = proof.Classify(err.Error(), image)
			}
			if got != cause {
				t.Errorf("%s: got %q, want %q, from: %v", image, got, cause, err)
			}
		}
	})
}
