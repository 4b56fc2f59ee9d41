package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletv1 "k8s.io/kubelet/config/v1"
	providerv1 "k8s.io/kubelet/pkg/apis/credentialprovider/v1"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	bundleName         = "acr"
	providerConfigFile = "credential-provider.yaml"
	cloudConfigFile    = "acr.json"

	// cacheDuration is required by the kubelet, and is what the provider's own answers say.
	cacheDuration = 5 * time.Minute
)

// cloudConfig is the part of azure.json that acr-credential-provider reads. The provider gets a file of
// its own, because CAPZ's names the machine's first identity, which need not be this one.
type cloudConfig struct {
	Cloud                       string `json:"cloud"`
	TenantID                    string `json:"tenantId,omitempty"`
	UseManagedIdentityExtension bool   `json:"useManagedIdentityExtension"`
	UserAssignedIdentityID      string `json:"userAssignedIdentityID"`
}

// Parts gives a pool of virtual machines the credential provider's files.
func (a Platform) Parts(c *topology.Cluster, p *topology.Pool) []node.Part {
	if !getsIdentity(p) || onAKS(c, p) {
		return nil
	}
	pins := []string{a.PullIdentity(p)}
	if paths, _ := nodeLayout(p); paths.shared {
		pins = append(pins, paths.providerConfig, paths.binDir)
	}
	return []node.Part{{
		Name:            bundleName,
		Variable:        v1alpha1.ACRPullVariable,
		Pins:            pins,
		AffectsPulls:    true,
		Build:           func(context.Context, *source.Set) (*node.Bundle, error) { return buildBundle(c, p) },
		ForRunningNodes: func() (*node.Bundle, error) { return liveBundle(c, p) },
	}}
}

// liveBundle is only for nodes that were built with this identity and these paths. The others are being replaced.
func liveBundle(c *topology.Cluster, p *topology.Pool) (*node.Bundle, error) {
	b, err := buildBundle(c, p)
	if err != nil {
		return nil, err
	}
	paths, _ := nodeLayout(p)
	placement := node.LineStart(node.FileRecord, paths.providerConfig)
	if paths.shared {
		placement = node.LineStart(node.ProviderRecord, paths.providerConfig, paths.provider(sharedName, "", nil, nil).Program)
	}
	b.Add(node.OnlyWhereRecord, paths.cloudConfig, v1alpha1.ARMID(p.Variables.ACRPull.IdentityID)+`"`)
	b.Add(node.OnlyWhereRecord, node.Dir(p.OS)+"/"+bundleName+".bundle", placement)
	b.Add(node.KubeletReadsRecord, paths.providerConfig)
	return b, nil
}

// Files lists the credential provider's two files.
func (Platform) Files() map[string]string {
	return map[string]string{providerConfigFile: v1alpha1.ACRPullVariable, cloudConfigFile: v1alpha1.ACRPullVariable}
}

func getsIdentity(p *topology.Pool) bool {
	return p.Variables.ACRPull != nil && p.Kind != topology.ControlPlane && p.Kind != topology.External
}

func buildBundle(c *topology.Cluster, p *topology.Pool) (*node.Bundle, error) {
	pull := p.Variables.ACRPull
	paths, layoutErr := nodeLayout(p)
	id, err := identityOf(pull)
	if err := cmp.Or(err, layoutErr); err != nil {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%s: %v.", p, err)
	}
	home, err := cloudOf(c)
	if err != nil {
		return nil, problem.New(v1alpha1.TopologyInvalidReason, "%v.", err)
	}

	cloudFile, err := json.MarshalIndent(cloudConfig{
		Cloud: home.name, TenantID: pull.TenantID, UseManagedIdentityExtension: true, UserAssignedIdentityID: id,
	}, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", cloudConfigFile, err)
	}
	cloudFile = append(cloudFile, '\n')
	providerFile, err := yaml.Marshal(providerConfig(pull, paths))
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", providerConfigFile, err)
	}

	b := &node.Bundle{Name: bundleName, Previews: map[string]node.Preview{
		cloudConfigFile:    {Content: cloudFile, Masked: cloudFile},
		providerConfigFile: {Content: providerFile, Masked: providerFile},
	}}
	download := downloadFor(pull, p.OS)
	program := layoutOf(p.OS).binDir + "/" + paths.program
	if paths.shared && download.URL != "" {
		// The class may have a program of its own under the usual name.
		program = paths.provider(sharedName, "", nil, nil).Program
	}
	b.Add(node.ProgramRecord, program, download.URL, strings.ToLower(download.SHA256),
		fmt.Sprintf("Use a node image that has it, or set url and sha256 in acrPull.credentialProvider.%s.", p.OS))
	b.Add(node.FileRecord, paths.cloudConfig, string(cloudFile))
	if paths.shared {
		b.AddProvider(node.ProviderRecord, paths.provider(sharedName, program, matchImages(pull), []string{paths.cloudConfig}))
	} else {
		b.Add(node.FileRecord, paths.providerConfig, string(providerFile))
	}
	if c.Infrastructure.Exists() {
		b.Notes = foreignRegistries(pull, home)
	}
	return b, nil
}

func providerConfig(pull *v1alpha1.ACRPull, paths *layout) *kubeletv1.CredentialProviderConfig {
	name := paths.program
	if paths.shared {
		name = sharedName + path.Ext(name)
	}
	return &kubeletv1.CredentialProviderConfig{
		TypeMeta:  metav1.TypeMeta{APIVersion: kubeletv1.SchemeGroupVersion.String(), Kind: "CredentialProviderConfig"},
		Providers: []kubeletv1.CredentialProvider{providerEntry(name, matchImages(pull), []string{paths.cloudConfig})},
	}
}

func providerEntry(name string, matchImages, args []string) kubeletv1.CredentialProvider {
	return kubeletv1.CredentialProvider{
		Name:                 name,
		APIVersion:           providerv1.SchemeGroupVersion.String(),
		DefaultCacheDuration: &metav1.Duration{Duration: cacheDuration},
		MatchImages:          matchImages,
		Args:                 args,
	}
}

// matchImages is sorted, so that reordering the variable's list voids no proof.
func matchImages(pull *v1alpha1.ACRPull) []string {
	var globs []string
	for _, host := range pull.Registries {
		globs = append(globs, normalHost(host))
	}
	if len(globs) == 0 {
		for _, c := range clouds {
			// A kubelet glob matches one label, so regional hosts need their own.
			globs = append(globs, "*."+c.domain, "*.*.geo."+c.domain)
		}
	}
	slices.Sort(globs)
	return slices.Compact(globs)
}

func normalHost(host string) string { return strings.ToLower(strings.TrimSpace(host)) }

func downloadFor(pull *v1alpha1.ACRPull, os topology.OS) v1alpha1.ACRDownload {
	switch provider := pull.CredentialProvider; {
	case provider == nil:
	case os == topology.Windows && provider.Windows != nil:
		return *provider.Windows
	case os != topology.Windows && provider.Linux != nil:
		return *provider.Linux
	}
	return v1alpha1.ACRDownload{}
}

func foreignRegistries(pull *v1alpha1.ACRPull, home cloud) []string {
	var notes []string
	for _, host := range pull.Registries {
		if host = normalHost(host); !home.serves(host) {
			notes = append(notes, fmt.Sprintf("acrPull.registries lists %s, but an identity in %s can log in only under %s. Use registryAuth for that registry.",
				host, home.name, home.domain))
		}
	}
	return notes
}
