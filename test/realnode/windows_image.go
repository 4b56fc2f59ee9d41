package realnode

import (
	_ "embed" // For the module.
	"fmt"
	"os"
	"testing"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// WindowsConfigFile is where containerd reads its config on Windows.
const WindowsConfigFile = `C:\Program Files\containerd\config.toml`

//go:embed wine.psm1
var wineModule []byte

// windowsConfig takes the version, and the names of the tables for the sandbox image, the network and the registries.
const windowsConfig = `root = "C:\\ProgramData\\containerd\\root"
state = "C:\\ProgramData\\containerd\\state"
version = %d

imports = ["C:\\Program Files\\containerd\\conf.d\\*.toml"]

[grpc]
  address = "\\\\.\\pipe\\containerd-containerd"

[plugins]
  %s = "` + SandboxImage + `"
    [plugins.%s.cni]
      bin_dir = "C:/opt/cni/bin"
      conf_dir = "C:/etc/cni/net.d"
    [plugins.%s.registry.headers]
      X-Meta-Source-Client = ["azure/capz"]
`

// WindowsConfig is Config for Windows, with the settings of image-builder's Azure images.
func (c Containerd) WindowsConfig() string {
	if c == Containerd1 {
		const cri = `"io.containerd.grpc.v1.cri"`
		return fmt.Sprintf(windowsConfig, 2, "[plugins."+cri+"]\n    sandbox_image", cri, cri)
	}
	const images = `'io.containerd.cri.v1.images'`
	return fmt.Sprintf(windowsConfig, 3, "[plugins."+images+".pinned_images]\n    sandbox", `'io.containerd.cri.v1.runtime'`, images)
}

// WindowsProgram returns the host's path of that line's containerd.exe.
func (c Containerd) WindowsProgram(t testing.TB) string {
	t.Helper()
	return programs.Path(t, "windows/"+string(c)+".exe")
}

// restartKubelet does what image-builder's script of that name does, and like that one it succeeds whatever happens.
const restartKubelet = `$flags = Get-Content C:/var/lib/kubelet/kubeadm-flags.env
Stop-Service kubelet
$null = sc.exe delete kubelet
while (Get-Service kubelet -ErrorAction SilentlyContinue) { Start-Sleep 1 }
$null = sc.exe create kubelet binPath= "C:\k\kube-log-runner.exe C:\k\kubelet.exe --windows-service $flags" start= auto depend= containerd
$null = sc.exe start kubelet
`

// installImage returns the commands that register and start the services.
func (w *Windows) installImage(opts WindowsOptions) []string {
	m := w.machine
	m.t.Helper()
	standIn := programs.Path(m.t, "windows/standin.exe")
	for _, name := range []string{
		`C:\k\kubeadm.exe`, `C:\k\crictl.exe`, `C:\k\kube-log-runner.exe`, `C:\k\nssm.exe`,
		`C:\windows\system32\services-standin.exe`, `C:\windows\system32\curl.exe`,
	} {
		m.link(onDriveC(name), standIn)
	}
	w.WriteFile(`C:\Program Files\PowerShell\Modules\Wine\Wine.psm1`, wineModule)
	for _, folder := range []string{`C:\var\log`, `C:\var\lib\kubelet`, `C:\etc\cni\net.d`} {
		m.must(m.root.MkdirAll(inRoot(onDriveC(folder)), 0o755))
	}
	// Wine takes a path that begins with a slash, as those of Cluster API do, for one of Linux.
	m.link(onDriveC(`C:\run`), "../../run")

	kubelet := `\"C:\k\kube-log-runner.exe\" --log-file=C:/var/log/kubelet/kubelet.log C:\k\kubelet.exe --windows-service --resolv-conf=\"\"`
	if opts.NSSM {
		kubelet = `C:\k\nssm.exe`
	} else {
		w.WriteFile(`C:\k\RestartKubelet.ps1`, []byte(restartKubelet))
	}
	commands := []string{`sc.exe create kubelet binPath= "` + kubelet + `" start= auto depend= containerd || exit /b 1`}
	if opts.NoContainerd {
		return commands
	}
	program, err := os.ReadFile(opts.Containerd.WindowsProgram(m.t))
	m.must(err)
	w.WriteFile(`C:\Program Files\containerd\containerd.exe`, program)
	w.WriteFile(WindowsConfigFile, []byte(opts.Containerd.WindowsConfig()))
	return append(commands,
		`sc.exe create containerd binPath= "\"C:\Program Files\containerd\containerd.exe\" --run-service" start= auto || exit /b 1`,
		`services-standin.exe wrap containerd && sc.exe start containerd`)
}
