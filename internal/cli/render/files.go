package render

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// The files that are not a bundle's preview.
const (
	CloudConf = "cloud.conf"
	// AgentScript sets up a Windows node that joins without a Machine. It has no masked form.
	AgentScript = "windows-agent.ps1"
	// These set up one machine of a pool. They have no masked form either.
	linuxScript   = "node-setup.sh"
	windowsScript = "node-setup.ps1"
)

// IsScript reports whether a file is a script, which works only with its secrets in it.
func IsScript(name string) bool {
	return name == AgentScript || name == linuxScript || name == windowsScript
}

// FileNames lists the files that can be asked for by a fixed name.
func FileNames(platforms platform.List) []string {
	return slices.Concat([]string{CloudConf}, slices.Sorted(maps.Keys(features.Deriver(platforms).Files())), []string{linuxScript, windowsScript, AgentScript})
}

// File returns one generated file, reading Secrets from the input. With no pool it is the file that
// all pools that have one agree on, and for cloud.conf the one in the workload cluster.
// What the user should know about it is added to Warnings.
func (r *Result) File(ctx context.Context, name, pool string) (node.Preview, error) {
	file, err := r.file(ctx, name, pool)
	if err == nil && (name == node.ProxyFile || IsScript(name)) && slices.ContainsFunc(r.View.Pools, hasProxy) {
		r.warn("A Machine's NO_PROXY also has the control plane's endpoint and the subnets that the provider creates, which are not known here. To try it on another machine, add them to proxy.noProxy.")
	}
	if err != nil {
		return node.Preview{}, fmt.Errorf("%s: %w%s", r.object, err, r.sourceHint(err))
	}
	return file, nil
}

func hasProxy(p *topology.Pool) bool {
	return p.Variables.RegistryAuth != nil && p.Variables.RegistryAuth.Proxy != nil
}

func (r *Result) file(ctx context.Context, name, pool string) (node.Preview, error) {
	if r.View == nil {
		return node.Preview{}, fmt.Errorf("none of Latchkey's variables is set, so there is no %s", name)
	}
	pools := r.View.Pools
	if pool != "" {
		p, err := r.poolNamed(pool)
		if err != nil {
			return node.Preview{}, err
		}
		pools = []*topology.Pool{p}
	}
	switch {
	case name == AgentScript:
		return r.agentScript(ctx)
	case IsScript(name):
		return r.setupScript(ctx, name, pools)
	case name == CloudConf && pool == "":
		return r.cloudConf(ctx, nil)
	case name == CloudConf:
		return r.cloudConf(ctx, pools[0])
	}
	if host, ok := strings.CutSuffix(name, "/hosts.toml"); ok {
		name = registry.HostsFileName(host)
	}
	return r.preview(ctx, name, pools)
}

// poolNamed also takes a pool's ID, which tells a MachineDeployment from a MachinePool of the same name.
func (r *Result) poolNamed(name string) (*topology.Pool, error) {
	var matches []*topology.Pool
	for _, p := range append(slices.Clip(r.View.Pools), r.View.ExternalWindows()) {
		if r.nameOf(p) == name {
			return p, nil
		}
		if p.Name == name && p.Kind != topology.External {
			matches = append(matches, p)
		}
	}
	if len(matches) > 0 {
		return nil, fmt.Errorf("several pools are named %q. Give --pool one of: %s", name, r.namesOf(matches))
	}
	return nil, fmt.Errorf("no pool is named %q. Give --pool one of: %s", name, r.namesOf(r.View.Pools))
}

func (r *Result) nameOf(p *topology.Pool) string {
	if p.Kind == topology.External || slices.ContainsFunc(r.View.Pools, func(other *topology.Pool) bool { return other != p && other.Name == p.Name }) {
		return p.ID()
	}
	return p.Name
}

func (r *Result) namesOf(pools []*topology.Pool) string {
	names := make([]string, len(pools))
	for i, p := range pools {
		names[i] = r.nameOf(p)
	}
	return strings.Join(names, ", ")
}

// Bundles builds what a pool of the View gets from one variable, or from all if that is empty.
func (r *Result) Bundles(ctx context.Context, p *topology.Pool, variable string) ([]*node.Bundle, error) {
	// Cluster API's patch engine has run this check for each pool but the external one.
	if err := registry.Check(r.View, p); err != nil {
		return nil, err
	}
	var bundles []*node.Bundle
	for _, part := range r.deriver.Input(r.View).Parts(p) {
		if variable != "" && part.Variable != variable {
			continue
		}
		bundle, err := part.Build(ctx, r.Sources())
		if err != nil {
			return nil, err
		}
		bundles = append(bundles, bundle)
		for _, note := range bundle.Notes {
			r.warn(note)
		}
	}
	return bundles, nil
}

// Derive builds the content of the derived Secret, as the credentials controller would. View must not be nil.
func (r *Result) Derive(ctx context.Context) *derive.Result {
	return r.deriver.Build(ctx, r.View, r.store)
}

func (r *Result) warn(message string) {
	if !slices.Contains(r.Warnings, message) {
		r.Warnings = append(r.Warnings, message)
	}
}

func (r *Result) preview(ctx context.Context, name string, pools []*topology.Pool) (node.Preview, error) {
	var (
		file    node.Preview
		holders []*topology.Pool
		differ  bool
		// Only its own variable is built, so that a file can be shown without the sources of other features.
		variable = cmp.Or(r.deriver.Files()[name], v1alpha1.RegistryAuthVariable)
		others   = map[string]node.Preview{}
	)
	for _, p := range pools {
		bundles, err := r.Bundles(ctx, p, variable)
		if err != nil {
			return node.Preview{}, err
		}
		for _, b := range bundles {
			maps.Copy(others, b.Previews)
			if preview, ok := b.Previews[name]; ok {
				differ = differ || len(holders) > 0 && !bytes.Equal(file.Content, preview.Content)
				file, holders = preview, append(holders, p)
			}
		}
	}
	switch {
	case differ:
		return node.Preview{}, fmt.Errorf("%s differs from pool to pool. Give --pool one of: %s", name, r.namesOf(holders))
	case len(holders) == 0 && len(others) > 0:
		return node.Preview{}, fmt.Errorf("%s gives no %s to %s, but these: %s",
			variable, name, r.namesOf(pools), strings.Join(slices.Sorted(maps.Keys(others)), ", "))
	case len(holders) == 0:
		return node.Preview{}, fmt.Errorf("%s comes from %s, which gives no files to %s", name, variable, r.namesOf(pools))
	}
	return file, nil
}

func (r *Result) cloudConf(ctx context.Context, p *topology.Pool) (file node.Preview, err error) {
	host, ok := r.deriver.Platforms.For(r.View).(platform.CloudConfigurer)
	if !ok || r.View.Variables.CloudConfig == nil {
		return file, fmt.Errorf("%s comes from %s, which is not set", CloudConf, v1alpha1.CloudConfigVariable)
	}
	var note string
	if file.Content, note, err = host.CloudConfigFile(ctx, r.View, p, r.store, false); err != nil {
		return file, err
	}
	if note != "" {
		r.warn(note)
	}
	file.Masked, _, err = host.CloudConfigFile(ctx, r.View, p, r.store, true)
	return file, err
}

func (r *Result) agentScript(ctx context.Context) (node.Preview, error) {
	bundles, err := r.Bundles(ctx, r.View.ExternalWindows(), "")
	if err != nil {
		return node.Preview{}, err
	}
	if len(bundles) == 0 {
		return node.Preview{}, errors.New("the script would do nothing. Set registryAuth or windowsRuntime in spec.topology.variables: a node without a Machine belongs to no pool")
	}
	return node.Preview{Content: node.StandaloneScript(bundles...)}, nil
}

func (r *Result) setupScript(ctx context.Context, name string, pools []*topology.Pool) (node.Preview, error) {
	os, other, script := topology.Linux, windowsScript, node.LinuxStandaloneScript
	if name == windowsScript {
		os, other, script = topology.Windows, linuxScript, node.StandaloneScript
	}
	suited := slices.DeleteFunc(slices.Clone(pools), func(p *topology.Pool) bool { return p.OS != os })
	switch {
	case len(suited) == 0:
		return node.Preview{}, fmt.Errorf("%s is for %s nodes, and %s has none. Ask for %s, or for another pool", name, os, r.namesOf(pools), other)
	case len(suited) > 1:
		return node.Preview{}, fmt.Errorf("%s is for one pool. Give --pool one of: %s", name, r.namesOf(suited))
	}
	bundles, err := r.Bundles(ctx, suited[0], "")
	if err != nil {
		return node.Preview{}, err
	}
	if len(bundles) == 0 {
		return node.Preview{}, fmt.Errorf("the script would do nothing, because no variable gives files to %s", suited[0])
	}
	return node.Preview{Content: script(bundles...)}, nil
}
