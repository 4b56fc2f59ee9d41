// Package derive walks the list of features. It turns a Cluster's variables into template edits, and its
// sources into the content of the derived Secret. It writes nothing, so hooks, controllers and "latchkey render" all share it.
package derive

import (
	"context"
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// Feature is what one variable does without a controller. Only Variable is required.
type Feature struct {
	Variable string
	// ForWindows says that the variable makes no sense in a Cluster without Windows nodes.
	ForWindows bool
	// Check refuses a value that cannot work with the Cluster's templates. It reads no source.
	Check func(Input) error
	// Validate is a check that is repeated on the final templates, after all of the class's patches.
	Validate func(*topology.Cluster) error
	// Patch edits the templates, after the platform has and after the bundles have been added.
	Patch func(Input) error
	// Part returns the pool's bundle, or false if it gets none.
	Part func(Input, *topology.Pool) (node.Part, bool)
	// CheckSources reads each source that the Cluster names, even if no pool needs it yet, so that a bad
	// one holds the Cluster's creation rather than its first machine.
	CheckSources func(context.Context, Input, *source.Set) error
	// HoldUpgrade returns why the Cluster's upgrade must not start, or "". It is asked only about a Cluster
	// that uses the variable, and reads only the management cluster.
	HoldUpgrade func(context.Context, client.Reader, Deriver, *cluster.View) (string, error)
	// Warnings says what a user may expect of the variable, and does not get.
	Warnings func(*topology.Cluster) []string
	// Files are the names under which "latchkey render --file" prints the files in its bundles.
	Files []string
}

// Input is the Cluster that a feature is asked about. Its HandlerVersion says which patch is wanted.
type Input struct {
	*topology.Cluster
	// Platform is nil on a cloud that Latchkey does not know.
	Platform platform.Platform
	features []Feature
}

// Advisor returns nil on a platform without a registry of its own.
func (in Input) Advisor() platform.PullAdvisor {
	advisor, _ := in.Platform.(platform.PullAdvisor)
	return advisor
}

// ExpectsWindows reports whether the Cluster has a variable that is only for Windows nodes.
func (in Input) ExpectsWindows() bool {
	own := topology.Cluster{Variables: in.Variables}
	return slices.ContainsFunc(in.features, func(f Feature) bool { return f.ForWindows && own.Uses(f.Variable) })
}

// Deriver holds the features and the platforms that a program knows.
type Deriver struct {
	// Features are in the order in which the installer applies their bundles, which is part of the -v1 patch.
	Features  []Feature
	Platforms platform.List
}

// Input returns what features are told about the Cluster.
func (d Deriver) Input(c *topology.Cluster) Input {
	return Input{Cluster: c, Platform: d.Platforms.For(c), features: d.Features}
}

// Parts lists the bundles of a pool's nodes, in the order in which the installer applies them.
func (in Input) Parts(p *topology.Pool) []node.Part {
	parts := make([]node.Part, 0, 3)
	for i := range in.features {
		if partOf := in.features[i].Part; partOf != nil {
			if part, ok := partOf(in, p); ok {
				parts = append(parts, part)
			}
		}
	}
	if in.Platform != nil {
		parts = append(parts, in.Platform.Parts(in.Cluster, p)...)
	}
	return parts
}

// Files maps each file that "latchkey render --file" can print from a bundle to the variable that it comes from.
func (d Deriver) Files() map[string]string {
	files := map[string]string{}
	for _, f := range d.Features {
		for _, name := range f.Files {
			files[name] = f.Variable
		}
	}
	for _, p := range d.Platforms {
		if previewer, ok := p.(platform.Previewer); ok {
			maps.Copy(files, previewer.Files())
		}
	}
	return files
}
