// Package registry turns pull Secrets, mirrors and certificate authorities into the files that the
// kubelet, containerd and RKE2 read.
package registry

import (
	"context"
	"regexp"
	"slices"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// PartName is the name of the bundle that holds a pool's registry settings.
const PartName = "registry"

// Part returns the pool's registry bundle, or false if registryAuth does not cover the pool.
func Part(p *topology.Pool) (node.Part, bool) {
	v := p.Variables.RegistryAuth
	if v == nil || !p.In(v.Nodes) {
		return node.Part{}, false
	}
	return node.Part{
		Name:         PartName,
		Variable:     v1alpha1.RegistryAuthVariable,
		Live:         v.Delivery.ToRunningNodes(),
		LiveOnly:     !v.Delivery.AtBootstrap(),
		AffectsPulls: true,
		Build: func(ctx context.Context, sources *source.Set) (*node.Bundle, error) {
			k, err := Logins(ctx, v, p, sources)
			if err != nil {
				return nil, err
			}
			b := k.Bundle(p)
			b.Notes = k.forPool(p).notes(p)
			if err := checkLiveSize(p, b); err != nil {
				return nil, err
			}
			_, notes := k.identityOf(p)
			b.Notes = append(b.Notes, notes...)
			return b, nil
		},
	}, true
}

// Bundle renders the settings for a pool's nodes.
func (k *Keyring) Bundle(p *topology.Pool) *node.Bundle {
	b := &node.Bundle{Name: PartName, Previews: map[string]node.Preview{}}
	k = k.forPool(p)
	// RKE2 nodes get config.json too: it can hold paths and globs, and follows a rotation with no restart.
	k.addKubelet(b, p)
	if p.Provider == topology.RKE2 {
		k.addRKE2(b, p.OS)
	} else {
		// A bundle of logins alone stays as the first release made it.
		pad := asIs
		if len(k.hostFolders()) > 0 {
			pad = aligned
		}
		k.addContainerd(b, pad)
		k.addHosts(b, p.OS)
	}
	k.proxy.addTo(b, p)
	k.addIdentity(b, p)
	return b
}

// NeedsRestart reports whether two settings differ in what the pool's containerd, kubelet or RKE2 reads only when it starts.
func NeedsRestart(before, after *Keyring, p *topology.Pool) bool {
	readAtStart := func(k *Keyring) []node.Record {
		b := k.Bundle(p)
		return slices.DeleteFunc(slices.Clone(b.Records), func(r node.Record) bool {
			if r.Kind == node.ContainerdLoginRecord {
				return slices.ContainsFunc(b.Records, func(m node.Record) bool { return m.Kind == node.MirrorLoginRecord && m.Fields[0] == r.Fields[1] })
			}
			return r.Kind != node.ContainerdKeyRecord && r.Kind != node.ServiceFileRecord && r.Kind != node.RKE2FileRecord && r.Kind != node.MirrorProviderRecord
		})
	}
	// The padding of a table depends on the mirrors, and means nothing.
	return !slices.EqualFunc(readAtStart(before), readAtStart(after), func(a, b node.Record) bool {
		return slices.EqualFunc(a.Fields, b.Fields, func(x, y string) bool { return padding.ReplaceAllString(x, "\n") == padding.ReplaceAllString(y, "\n") })
	})
}

var padding = regexp.MustCompile(` +\n`)

func (k *Keyring) forPool(p *topology.Pool) *Keyring {
	own := *k
	own.system = systemScopes(p)
	return &own
}

// CheckSources reads every source that the variable names, whichever nodes it is for.
func CheckSources(ctx context.Context, v *v1alpha1.RegistryAuth, sources *source.Set) error {
	_, err := load(ctx, v, anyNodes, sources)
	return err
}

// maxLiveBundle lets the updaters' Secret hold two bundles, their pull secret and the installer.
const maxLiveBundle = 384 << 10

func checkLiveSize(p *topology.Pool, b *node.Bundle) error {
	if !p.Variables.RegistryAuth.Delivery.ToRunningNodes() {
		return nil
	}
	if size := len(b.Encode()); size > maxLiveBundle {
		return problem.New(v1alpha1.TooLargeReason,
			"The registry settings of %s take %d bytes, and the limit with live delivery is %d. Give these nodes fewer logins or certificates.", p, size, maxLiveBundle)
	}
	return nil
}

// Shape is equal for the pools that get the same Bundle from the same settings.
func Shape(p *topology.Pool) string {
	return string(p.OS) + " " + string(p.Provider) + " " + kubeletRoot(p)
}
