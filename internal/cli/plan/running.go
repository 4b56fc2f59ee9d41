package plan

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// Settings is what a change to registryAuth, or to its sources, does to the nodes of a pool that stay.
type Settings struct {
	// Changed names the fields of the variable, and the sources, that differ.
	Changed []string `json:"changed"`
	// Live says that running nodes get them. Otherwise only new machines do.
	Live bool `json:"live"`
	// Restarts is the service that Latchkey restarts on each node. AwaitsRestart is one that it may not.
	Restarts      string `json:"restarts,omitempty"`
	AwaitsRestart string `json:"awaitsRestart,omitempty"`
	// Fault says why the new input gives no settings, where the old one did. Nodes then keep the old.
	Fault string `json:"fault,omitempty"`
	// TooLarge says that the fault is their size.
	TooLarge bool `json:"tooLarge,omitempty"`
}

// Two changes that are no setting's.
const (
	deliveryField = "delivery"
	restartField  = "live.restartContainerd"
)

// side is one pool before or after the change.
type side struct {
	*render.Result
	pool *topology.Pool
	// value is empty if registryAuth does not cover the pool.
	value   v1alpha1.RegistryAuth
	covered bool
}

func sideOf(r *render.Result, row *Row) side {
	s := side{Result: r}
	if r.View == nil {
		return s
	}
	for _, p := range append(slices.Clip(r.View.Pools), r.View.ExternalWindows()) {
		if v := p.Variables.RegistryAuth; p.Kind == row.Kind && p.Name == row.Name && v != nil && p.In(v.Nodes) {
			s.pool, s.value, s.covered = p, *v, true
		}
	}
	return s
}

func (s *side) live() bool { return s.covered && s.value.Delivery.ToRunningNodes() }

func (s *side) restarts() bool {
	return s.live() && s.value.Live != nil && s.value.Live.RestartContainerd
}

func (s *side) keyring(ctx context.Context) (*registry.Keyring, error) {
	if !s.covered {
		return &registry.Keyring{}, nil
	}
	return registry.Logins(ctx, &s.value, s.pool, s.Sources())
}

// settings returns nil if the pool's registry settings stay as they are.
func (u update) settings(ctx context.Context, row *Row) *Settings {
	from, to := sideOf(u.from, row), sideOf(u.to, row)
	if from.live() && !to.live() && row.Note == "" {
		row.Note = "live delivery ends: its updaters are removed, and running nodes keep what they have"
	}
	if !to.covered {
		return nil
	}
	fields, sources := changedFields(&from, &to), changedSources(ctx, &from, &to)
	s := &Settings{Changed: slices.Concat(fields, sources), Live: to.live()}
	// Without the sources it goes by the fields, which is the worst case.
	restart := len(s.Changed) > 0 && to.pool.Provider == topology.RKE2 || slices.ContainsFunc(s.Changed, func(changed string) bool {
		return !slices.Contains([]string{"mirrors", "certificateAuthorities", "clientCertificates", "insecureRegistries"}, changed)
	})
	before, _ := from.keyring(ctx)
	after, err := to.keyring(ctx)
	if fault := problem.As(err); fault != nil && (fault.Reason != v1alpha1.SourceMissingReason ||
		before != nil && to.HasSecrets() && len(registry.Sources(&from.value, "", to.pool.In)) > 0) {
		return &Settings{Changed: s.Changed, Fault: fault.Message}
	}
	if before != nil && after != nil {
		if restart = registry.NeedsRestart(before, after, to.pool); slices.Equal(before.Encode(), after.Encode()) {
			s.Changed = nil
		}
	}
	// Either one brings nodes what they have missed, which the files do not show.
	if to.live() && !from.live() {
		s.Changed, restart = append(s.Changed, deliveryField), true
	} else if to.restarts() && !from.restarts() {
		s.Changed, restart = append(s.Changed, restartField), true
	}
	service := "containerd"
	if to.pool.Provider == topology.RKE2 {
		service = "RKE2"
	}
	switch part, _ := registry.Part(to.pool); {
	case len(s.Changed) == 0:
		return nil
	case after != nil && u.excess != nil && u.excess.HoldsBack(&part, to.pool):
		return &Settings{Changed: s.Changed, Fault: u.excess.Message, TooLarge: true}
	case restart && to.restarts():
		s.Restarts = service
	case restart && to.live():
		s.AwaitsRestart = service
	}
	return s
}

// changedFields lists the fields that are in a revision.
func changedFields(from, to *side) []string {
	for _, s := range []*side{from, to} {
		s.value.PullSecrets = slices.DeleteFunc(slices.Clone(s.value.PullSecrets), func(ref v1alpha1.PullSecret) bool { return !s.pool.In(ref.Nodes) })
	}
	return slices.DeleteFunc(differing(from.value, to.value), func(name string) bool {
		return slices.Contains([]string{"enabled", "nodes", deliveryField, "live"}, name)
	})
}

// differing returns the JSON names of the fields in which two structs differ.
func differing[T any](before, after T) (names []string) {
	for field := range reflect.TypeFor[T]().Fields() {
		if !equality.Semantic.DeepEqual(reflect.ValueOf(before).FieldByIndex(field.Index).Interface(), reflect.ValueOf(after).FieldByIndex(field.Index).Interface()) {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			names = append(names, name)
		}
	}
	return names
}

// changedSources lists those that are in both inputs, with different content.
func changedSources(ctx context.Context, from, to *side) (names []string) {
	for _, ref := range registry.Sources(&to.value, to.Cluster.Namespace, to.pool.In) {
		before, oldErr := from.Sources().Object(ctx, ref)
		after, newErr := to.Sources().Object(ctx, ref)
		if oldErr == nil && newErr == nil && !slices.Equal(source.Content(before), source.Content(after)) && !slices.Contains(names, ref.String()) {
			names = append(names, ref.String())
		}
	}
	return names
}

// changedVariables names those of Latchkey's whose merged value differs for the Cluster or for a pool that stays.
func (u update) changedVariables() []string {
	var before, after topology.Cluster
	if u.from.View != nil {
		before = *u.from.View
	}
	if u.to.View != nil {
		after = *u.to.View
	}
	names := differing(before.Variables, after.Variables)
	for _, p := range after.Pools {
		variables := before.Variables
		if at := slices.IndexFunc(before.Pools, func(old *topology.Pool) bool { return old.ID() == p.ID() }); at >= 0 {
			variables = before.Pools[at].Variables
		}
		names = append(names, differing(variables, p.Variables)...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
