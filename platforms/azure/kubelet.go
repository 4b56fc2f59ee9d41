package azure

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// The flags, the paths in them and the command below are part of the -v1 patch.
const (
	flagPrefix = "image-credential-provider-"
	configFlag = flagPrefix + "config"
	binDirFlag = flagPrefix + "bin-dir"

	// A native Windows service has a fixed command line, until this script of image-builder's rebuilds
	// it from the flags that kubeadm wrote at the join. Images that use nssm read those flags at each
	// start, and lack the script.
	restartScript  = `C:\k\RestartKubelet.ps1`
	restartKubelet = "if exist " + restartScript +
		" powershell.exe -NoProfile -NonInteractive -ExecutionPolicy Bypass -File " + restartScript + " || exit /b 1"

	// Kubelets try providers in the order of the config, or of their names. These come first either way.
	sharedName  = "acr-" + node.ProviderMark
	mirrorsName = sharedName + "-mirrors"
)

// layout says where the credential provider lives on a node. The program is where image-builder puts it.
type layout struct {
	binDir, program, providerConfig, cloudConfig string
	// shared says that the folder or the config is the class's own, and set lists the flags that the class gives.
	shared bool
	set    []string
}

var (
	linuxLayout = layout{
		binDir:         "/var/lib/kubelet/credential-provider",
		program:        "acr-credential-provider",
		providerConfig: node.LinuxDir + "/" + providerConfigFile,
		cloudConfig:    node.LinuxDir + "/" + cloudConfigFile,
	}
	windowsLayout = layout{
		binDir: "C:/var/lib/kubelet/credential-provider",
		// Older kubelets look for exactly this name, and do not add the extension.
		program:        "acr-credential-provider.exe",
		providerConfig: node.WindowsDir + "/" + providerConfigFile,
		cloudConfig:    node.WindowsDir + "/" + cloudConfigFile,
	}
)

func layoutOf(os topology.OS) *layout {
	if os == topology.Windows {
		return &windowsLayout
	}
	return &linuxLayout
}

// provider returns an entry under another name than the program's, which the class may be using.
func (l *layout) provider(name, source string, matchImages, args []string) topology.CredentialProvider {
	name += path.Ext(l.program)
	// Strings and a duration always encode.
	entry, _ := json.Marshal(providerEntry(name, matchImages, args)) //nolint:errchkjson
	p := topology.CredentialProvider{Config: l.providerConfig, Entry: string(entry), Program: l.binDir + "/" + name, Source: source}
	copy(p.Args[:], args)
	return p
}

func configureKubelet(p *topology.Pool) error {
	paths, err := nodeLayout(p)
	if err != nil {
		return fmt.Errorf("%s sets up credential providers that acrPull cannot add to: %w, or take this pool out with the override {enabled: false}", p.Bootstrap.Object, err)
	}
	for _, flag := range [][2]string{{binDirFlag, paths.binDir}, {configFlag, paths.providerConfig}} {
		if !slices.Contains(paths.set, flag[0]) {
			p.Bootstrap.AddKubeletArg(flag[0], flag[1])
		}
	}
	if p.OS == topology.Windows && p.Provider == topology.Kubeadm {
		p.Bootstrap.RunAfterJoin(restartKubelet)
	}
	return nil
}
