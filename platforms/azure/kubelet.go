package azure

import (
	"fmt"
	"strings"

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

	// RKE2 sets both flags by itself when this file exists, and an explicit flag would beat that.
	rke2ProviderConfig = "/var/lib/rancher/credentialprovider/config.yaml"
)

// layout says where the credential provider lives on a node. The program is where image-builder puts it.
type layout struct{ binDir, program, providerConfig, cloudConfig string }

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

// scriptFields are where a template can set a kubelet flag other than through the provider's own field.
var scriptFields = []string{"files", "ignition", "bootCommands", "preKubeadmCommands", "postKubeadmCommands", "preRKE2Commands", "postRKE2Commands"}

func configureKubelet(p *topology.Pool) error {
	if sign := ownProviders(p); sign != "" {
		return fmt.Errorf("%s already sets up the kubelet's credential providers (%s). The kubelet takes one such setup, so acrPull would switch that one off. "+
			"Remove it from the template, or take this pool out with the override {enabled: false}", p.Bootstrap.Object, sign)
	}
	paths := layoutOf(p.OS)
	for _, flag := range [][2]string{{binDirFlag, paths.binDir}, {configFlag, paths.providerConfig}} {
		switch value, ok := p.Bootstrap.KubeletArg(flag[0]); {
		case !ok:
			p.Bootstrap.AddKubeletArg(flag[0], flag[1])
		case value != flag[1]:
			return fmt.Errorf("%s sets the kubelet flag %s to %q, where acrPull needs %s. Remove the flag from the template, or take this pool out with the override {enabled: false}",
				p.Bootstrap.Object, flag[0], value, flag[1])
		}
	}
	if p.OS == topology.Windows && p.Provider == topology.Kubeadm {
		p.Bootstrap.RunAfterJoin(restartKubelet)
	}
	return nil
}

// ownProviders names what shows that the class sets up credential providers by itself, or returns "".
func ownProviders(p *topology.Pool) string {
	if value, ok := p.Bootstrap.KubeletArg(configFlag); ok && value != layoutOf(p.OS).providerConfig {
		return "the flag " + configFlag + " is " + value
	}
	for _, field := range scriptFields {
		if strings.Contains(p.Bootstrap.Get(field).String(), flagPrefix) {
			return "an entry in " + field + " sets an " + flagPrefix + "* flag"
		}
	}
	switch agent := p.Bootstrap.Get("agentConfig"); {
	case p.Provider != topology.RKE2:
	case agent.Get("imageCredentialProviderConfigMap", "name").String() != "":
		return "it sets agentConfig.imageCredentialProviderConfigMap"
	case strings.Contains(agent.Get("additionalUserData").String(), flagPrefix):
		return "agentConfig.additionalUserData sets an " + flagPrefix + "* flag"
	case p.Bootstrap.HasFile(rke2ProviderConfig):
		return "it writes " + rke2ProviderConfig
	}
	return ""
}
