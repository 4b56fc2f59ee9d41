package derive

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/topology"
)

// What kubeadm and RKE2 add to bootstrap data beside the template's content: the join configuration,
// and on the control plane the cluster's four key pairs as well.
const (
	workerOverhead       = 2 << 10
	controlPlaneOverhead = 14 << 10
)

// Result is what the derived Secret should hold.
type Result struct {
	// Entries are by key. A key that is wanted but could not be built has a nil entry.
	Entries map[string]*Entry
	// Sources have been read, so a further reader sees the same content.
	Sources *source.Set
	// Notes are what the user should know although everything works.
	Notes []string
	// Err is the first fault. The entries that it does not touch are still there.
	Err error
	// TooLarge is the first fault of size, which another may have come before.
	TooLarge error

	// installers has, for the key of each bundle in bootstrap data, that of the installer which applies it.
	installers map[string]string
}

// Entry is one key of the derived Secret.
type Entry struct {
	// Packed is the Secret's value.
	Packed []byte
	// Revision, unless it is zero, stands in for the one that the content would give.
	Revision store.Revision
	// plain is what a revision is computed from, since another release may compress differently.
	// It is nil where a change does not affect pulls.
	plain []byte
	// ifAbsent lets a value that is stored and whole stay.
	ifAbsent bool
}

// Build renders the installers and bundles of every pool whose templates exist.
func (d Deriver) Build(ctx context.Context, c *topology.Cluster, reader client.Reader) *Result {
	r, in, sources := &Result{Entries: map[string]*Entry{}, installers: map[string]string{}}, d.Input(c), source.NewSet(reader, c.Namespace)
	r.Sources = sources
	r.fail(problem.Wrap(v1alpha1.TopologyInvalidReason, d.Platforms.Check(c)))

	var nodeFiles map[*topology.Pool]int
	if cloud, ok := in.Platform.(platform.CloudConfigurer); ok && c.Variables.CloudConfig != nil {
		var err error
		nodeFiles, err = cloud.NodeFileSizes(ctx, c, reader)
		r.fail(err)
	}
	for _, f := range d.Features {
		if f.CheckSources != nil {
			r.fail(f.CheckSources(ctx, in, sources))
		}
	}
	for _, p := range append(slices.Clip(c.Pools), c.ExternalWindows()) {
		if p.OS != "" {
			r.addPool(ctx, p, in.StoredParts(p), in.Platform, sources, nodeFiles[p])
		}
	}
	if advisor := in.Advisor(); advisor != nil {
		r.Notes = append(r.Notes, advisor.Warnings(c)...)
	}
	slices.Sort(r.Notes)
	r.Notes = slices.Compact(r.Notes)
	return r
}

// StoredParts lists the parts that the derived Secret keeps for a pool. Nodes without a Machine read
// nothing from it: they have an entry only so that live delivery and the pull check know their revision.
func (in Input) StoredParts(p *topology.Pool) []node.Part {
	parts := in.Parts(p)
	if p.Kind != topology.External {
		return parts
	}
	for i := range parts {
		parts[i].LiveOnly = true
	}
	return slices.DeleteFunc(parts, func(part node.Part) bool { return !part.AffectsPulls || !part.Live && p.Variables.PullCheck == nil })
}

func (r *Result) addPool(ctx context.Context, p *topology.Pool, parts []node.Part, host platform.Platform, sources *source.Set, nodeFiles int) {
	entries, size := map[string]*Entry{}, 0
	for i := range parts {
		part := &parts[i]
		key := part.Key(p)
		r.Entries[key] = nil
		if !part.LiveOnly {
			r.installers[key] = node.InstallerKey(p)
		}
		bundle, err := part.Build(ctx, sources)
		if err != nil {
			r.fail(err)
			continue
		}
		plain := bundle.Encode()
		entry := &Entry{Packed: node.Pack(key, plain)}
		if part.AffectsPulls {
			entry.plain = plain
		}
		if !part.LiveOnly {
			size += node.UserDataSize(key, entry.Packed)
		}
		entries[key] = entry
		r.Notes = append(r.Notes, bundle.Notes...)
	}

	var installer []byte
	if slices.ContainsFunc(parts, func(part node.Part) bool { return !part.LiveOnly }) {
		_, hasProvider := host.(platform.PullAdvisor)
		installer = node.PackedInstaller(p, hasProvider)
		r.Entries[node.InstallerKey(p)] = cmp.Or(r.Entries[node.InstallerKey(p)], &Entry{Packed: installer})
	}
	if err := checkUserData(p, host, size, node.UserDataSize(node.InstallerKey(p), installer), nodeFiles); err != nil {
		r.fail(err)
		// Without an installer the bundles are for running nodes, and holding them back would make no room.
		if installer != nil {
			// The pool's last good bundles fitted beside the installer that is stored, which may be smaller.
			r.Entries[node.InstallerKey(p)].ifAbsent = true
			return
		}
	}
	maps.Copy(r.Entries, entries)
}

func checkUserData(p *topology.Pool, host platform.Platform, bundles, installer, nodeFiles int) error {
	if host == nil || installer+nodeFiles == 0 {
		return nil
	}
	rest := p.Bootstrap.Size() + workerOverhead
	if p.Kind == topology.ControlPlane {
		rest = p.Bootstrap.Size() + controlPlaneOverhead
	}
	total := bundles + installer + nodeFiles + rest
	if total <= host.UserDataLimit() {
		return nil
	}
	var shares, fixes []string
	if installer > 0 {
		shares = append(shares, fmt.Sprintf("bundles %d, installer %d", bundles, installer))
		fixes = append(fixes, "Give these nodes fewer logins or certificates, or set registryAuth.delivery to Live.")
	}
	if nodeFiles > 0 {
		shares = append(shares, fmt.Sprintf("cloud.conf and its CA %d", nodeFiles))
		fixes = append(fixes, "A shorter CA for the cloud makes room, and so does taking these nodes out of cloudConfig.nodeFile.")
	}
	return problem.New(v1alpha1.TooLargeReason,
		"The bootstrap data of %s would be about %d bytes (%s, the rest about %d), but %s allows %d. %s",
		p, total, strings.Join(shares, ", "), rest, host.Name(), host.UserDataLimit(), strings.Join(fixes, " "))
}

func (r *Result) fail(err error) {
	if r.Err == nil {
		r.Err = err
	}
	if p := problem.As(err); r.TooLarge == nil && p != nil && p.Reason == v1alpha1.TooLargeReason {
		r.TooLarge = err
	}
}
