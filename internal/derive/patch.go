package derive

import (
	"slices"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// Patch edits the cluster's templates, or refuses variables that cannot work with them.
func (d Deriver) Patch(c *topology.Cluster) error {
	in := d.Input(c)
	err := d.Platforms.Check(c)
	for _, f := range d.Features {
		if err == nil && f.Check != nil {
			err = f.Check(in)
		}
	}
	if err == nil {
		err = d.Validate(c)
	}
	if err == nil && in.Platform != nil {
		err = in.Platform.Patch(c)
	}
	for _, p := range c.Pools {
		if parts := in.Parts(p); err == nil && len(parts) > 0 {
			err = node.Patch(c.Name, p, parts)
		}
	}
	for _, f := range d.Features {
		if err == nil && f.Patch != nil {
			err = f.Patch(in)
		}
	}
	return err
}

// Validates reports whether the variable's feature judges the final templates.
func (d Deriver) Validates(variable string) bool {
	return slices.ContainsFunc(d.Features, func(f Feature) bool { return f.Variable == variable && f.Validate != nil })
}

// Validate refuses templates with which a feature cannot work.
func (d Deriver) Validate(c *topology.Cluster) error {
	for _, f := range d.Features {
		if f.Validate != nil {
			if err := f.Validate(c); err != nil {
				return err
			}
		}
	}
	return nil
}
