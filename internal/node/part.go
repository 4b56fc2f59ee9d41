package node

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// Part says that a pool's nodes get a bundle, and how to build it.
//
// Each feature has a bundle of its own. So a broken pull Secret cannot stop a new identity from
// rolling out, and a pool's logins stay current for its old and new machines alike.
type Part struct {
	// Name is the bundle's name: one lower-case word.
	Name string
	// Variable is the variable that asks for the bundle.
	Variable string

	// Pins are the inputs that must trigger a rollout. They are hashed into the Secret key's name, so
	// a new template waits for its own bundle rather than starting with the old one. They hold no secret.
	Pins []string

	// Live brings changes to the bundle to running nodes. LiveOnly also keeps it out of the templates.
	Live, LiveOnly bool
	// AffectsPulls makes a change to the bundle void the proof that a node can pull.
	AffectsPulls bool

	// Build renders the bundle. Topology hooks never call it.
	Build func(ctx context.Context, sources *source.Set) (*Bundle, error)
	// ForRunningNodes renders a bundle that goes along with another part's live delivery, outside its revisions. It may be nil.
	ForRunningNodes func() (*Bundle, error)
}

// Key is where the derived Secret keeps the part's bundle for that pool. It is part of the -v1 patch.
func (part *Part) Key(p *topology.Pool) string {
	pin := make([]byte, 0, 17)
	if len(part.Pins) > 0 {
		sum := sha256.Sum256([]byte(strings.Join(part.Pins, "\x00")))
		pin = hex.AppendEncode(append(pin, '.'), sum[:8])
	}
	return part.Name + "." + p.ID() + "." + string(p.OS) + "." + string(p.Provider) + string(pin) + packingOf(p)
}
