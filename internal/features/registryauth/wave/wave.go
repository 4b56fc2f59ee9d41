// Package wave keeps new content of a shared source, or of a class's default, from a Cluster until the lower waves have it.
//
// Each Cluster in a wave says on its derived Secret how far each origin's content has come there. The others read
// only that, from the cache. Package revision decides what it means for a pool.
package wave

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/internal/store"
)

const (
	// standingsAnnotation on the nodes' derived Secret holds a standing for each origin. Its name carries the format's version.
	standingsAnnotation = v1alpha1.Prefix + "standings-v1"
	// revisit is for the lower Clusters other than the one that is waited for, which alone wakes the waiting one.
	revisit = time.Minute
)

type standing struct {
	Version  string            `json:"version"`
	Standing revision.Standing `json:"standing"`
}

// Of returns a Cluster's wave, or false if it has none. A label that is no number is a Problem.
func Of(object *clusterv1.Cluster) (number uint64, ok bool, err error) {
	label, ok := object.Labels[v1alpha1.WaveLabel]
	if !ok {
		return 0, false, nil
	}
	if number, err = strconv.ParseUint(label, 10, 64); err != nil {
		return 0, false, problem.New(v1alpha1.TopologyInvalidReason,
			"The Cluster's label %s is %q, so it takes no new registry settings. Make it a whole number, or remove it.", v1alpha1.WaveLabel, label)
	}
	return number, true, nil
}

// Waves is what one pass over a Cluster knows of the others.
type Waves struct {
	pass    *reconcile.Pass
	origins map[string]*origin
	answers map[string]*revision.Wait
	// Err is the first read that failed.
	Err error
}

// Read reads the origins of the pools' settings.
func Read(ctx context.Context, p *reconcile.Pass, v *cluster.View, pools []*cluster.Pool, l *ledger.Ledger, sources *source.Set) (*Waves, error) {
	origins, err := readOrigins(ctx, v, pools, l, sources)
	return &Waves{pass: p, origins: origins, answers: map[string]*revision.Wait{}}, err
}

// Lower returns what keeps this Cluster from an origin's content, or nil.
func (w *Waves) Lower(ctx context.Context, name string) *revision.Wait {
	own, inWave, err := Of(w.pass.Cluster)
	switch {
	case err != nil:
		return &revision.Wait{Cause: err.Error()}
	case !inWave, strings.TrimSpace(w.pass.Cluster.Annotations[v1alpha1.SkipWaveAnnotation]) == w.token():
		return nil
	}
	if _, asked := w.answers[name]; !asked {
		w.answers[name], err = w.ask(ctx, own, name)
		w.Err = cmp.Or(w.Err, err)
	}
	return w.answers[name]
}

// Stopped returns a lower wave's rejection of any origin's content, or nil.
func (w *Waves) Stopped(ctx context.Context) *revision.Wait {
	for _, name := range slices.Sorted(maps.Keys(w.origins)) {
		if wait := w.Lower(ctx, name); wait != nil && wait.Stopped {
			return wait
		}
	}
	return nil
}

// token names the origins as they are now, so that a skip annotation that is left behind frees no later change.
func (w *Waves) token() string {
	var versions []byte
	for _, name := range slices.Sorted(maps.Keys(w.origins)) {
		versions = append(versions, w.origins[name].version...)
	}
	return store.Digest(nil, versions)
}

type member struct {
	*clusterv1.Cluster
	wave uint64
}

// below lists the running Clusters of the waves before that one, in order. They are the cache's own.
func (w *Waves) below(ctx context.Context, own uint64) (members []member, err error) {
	list := &clusterv1.ClusterList{}
	if err := w.pass.Client.List(ctx, list, client.HasLabels{v1alpha1.WaveLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the Clusters that are in a wave: %w", err)
	}
	for i := range list.Items {
		c := &list.Items[i]
		// A label that is no number counts as 0, so that a typo does not take the first wave away.
		if wave, _, _ := Of(c); wave < own && c.DeletionTimestamp.IsZero() && !annotations.IsPaused(c, c) {
			members = append(members, member{c, wave})
		}
	}
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.wave, b.wave), strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return members, nil
}

func (w *Waves) ask(ctx context.Context, own uint64, name string) (found *revision.Wait, err error) {
	members, err := w.below(ctx, own)
	if err != nil {
		return nil, err
	}
	// Reading through the pass would make each of them wake this Cluster.
	reader := w.pass.Env.Client
	for _, m := range members {
		is, _, err := w.standingOf(ctx, reader, m, name)
		if err != nil {
			return nil, err
		}
		if is == revision.Passed || is == revision.Pending && found != nil {
			continue
		}
		if counts, err := w.counts(ctx, m, name); err != nil {
			return nil, err
		} else if !counts {
			continue
		}
		// Now it should. It may have moved on since the first look.
		is, hasSecret, err := w.standingOf(ctx, w.pass.Client, m, name)
		if err != nil {
			return nil, err
		} else if is == revision.Passed || !hasSecret && w.needsNoSecret(ctx, m) {
			continue
		}
		w.pass.Follow(m.Cluster)
		w.pass.Requeue(revisit)
		if found = w.waitFor(m, name, is == revision.Stopped); found.Stopped {
			break
		}
	}
	return found, nil
}

func (w *Waves) standingOf(ctx context.Context, reader client.Reader, m member, name string) (_ revision.Standing, hasSecret bool, _ error) {
	secret, err := store.Nodes.Metadata(ctx, reader, m.Cluster)
	if err != nil || secret.ResourceVersion == "" {
		return revision.Pending, false, err
	}
	// Any write to a source gives it a new version, so a stop lasts until the Cluster has judged that.
	if s := readStandings(secret.Annotations)[name]; s.Standing == revision.Stopped || s.Standing == revision.Passed && s.Version == w.origins[name].version {
		return s.Standing, true, nil
	}
	return revision.Pending, true, nil
}

// needsNoSecret tells a Cluster that has no machines to try the content on from one that has lost its derived Secret,
// and with it perhaps a rejection. What keeps a Cluster from being read also keeps it from making the Secret again.
// That is for its own conditions to tell, since it may be another tenant's.
func (w *Waves) needsNoSecret(ctx context.Context, m member) bool {
	v, err := cluster.Load(ctx, w.pass.Client, m.DeepCopy(), w.pass.Deriver.Platforms)
	if err != nil {
		return problem.As(err) != nil && !m.Spec.ControlPlaneRef.IsDefined()
	}
	return v.Topology == nil || !slices.ContainsFunc(v.Pools, func(p *cluster.Pool) bool { return p.Problem != nil }) &&
		!slices.ContainsFunc(ledger.Pools(w.pass.Deriver, v), func(p *cluster.Pool) bool { return p != v.External })
}

// readStandings takes a damaged annotation for an empty one. The next pass over its Cluster rewrites it.
func readStandings(annotations map[string]string) map[string]standing {
	var standings map[string]standing
	if json.Unmarshal([]byte(annotations[standingsAnnotation]), &standings) != nil || standings == nil {
		return map[string]standing{}
	}
	return standings
}

// counts is the rule that keeps one tenant from stalling another. Beyond this Cluster's namespace and the origin's,
// a Cluster counts only where the origin's owner says so.
func (w *Waves) counts(ctx context.Context, m member, name string) (bool, error) {
	if owner := w.origins[name].object; m.Namespace != w.pass.Cluster.Namespace && m.Namespace != owner.GetNamespace() {
		namespace, err := source.NamespaceLabels(ctx, w.pass.Client, m.Namespace)
		_, isClass := owner.(*clusterv1.ClusterClass)
		if err != nil || !source.Selects(owner, v1alpha1.WaveNamespacesAnnotation, namespace) ||
			!isClass && !source.Selects(owner, v1alpha1.AllowedNamespacesAnnotation, namespace) {
			return false, err
		}
	}
	return uses(ctx, w.pass.Client, m.Cluster, name)
}

func (w *Waves) waitFor(m member, name string, stopped bool) *revision.Wait {
	who := fmt.Sprintf("Cluster %s/%s in wave %d", m.Namespace, m.Name, m.wave)
	if m.Namespace != w.pass.Cluster.Namespace {
		who = fmt.Sprintf("a Cluster of another namespace in wave %d", m.wave)
	}
	cause := fmt.Sprintf("The new content of %s waits for %s.", name, who)
	if stopped {
		cause = fmt.Sprintf("The newest content of %s is stopped, because %s has rejected a revision that has it. Correct the cause, which that Cluster's conditions give.", name, who)
	}
	return &revision.Wait{Stopped: stopped, Cluster: string(m.UID), Cause: fmt.Sprintf(
		"%s To go ahead without it, annotate this Cluster with %s=%s.", cause, v1alpha1.SkipWaveAnnotation, w.token())}
}

// Publish tells the later waves how this Cluster stands. It returns what the user should know about its wave.
func (w *Waves) Publish(l *ledger.Ledger, secret *corev1.Secret) []string {
	// A stop outlasts the moment in which its source is deleted and made again.
	standings := readStandings(secret.Annotations)
	maps.DeleteFunc(standings, func(_ string, s standing) bool { return s.Standing != revision.Stopped })
	delete(secret.Annotations, standingsAnnotation)
	if _, ok, _ := Of(w.pass.Cluster); !ok {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(w.origins)) {
		o := w.origins[name]
		standings[name] = standing{Version: o.version, Standing: l.Standing(o.pools, name, o.digest)}
	}
	// Strings always encode.
	encoded, _ := json.Marshal(standings) //nolint:errchkjson
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, standingsAnnotation, string(encoded))
	return unordered(w.pass.Cluster, w.origins)
}

// unordered names the origins in other namespaces whose owners have not said whose waves count.
func unordered(object *clusterv1.Cluster, origins map[string]*origin) (notes []string) {
	for _, name := range slices.Sorted(maps.Keys(origins)) {
		if owner := origins[name].object; owner.GetNamespace() != object.Namespace && source.Selector(owner, v1alpha1.WaveNamespacesAnnotation) == nil {
			notes = append(notes, fmt.Sprintf("For %s, the waves of other namespaces do not count until its owner gives the annotation %s a label selector.",
				name, v1alpha1.WaveNamespacesAnnotation))
		}
	}
	return notes
}

// Warnings says what keeps a Cluster's wave label from working, as far as the sources can be read.
func Warnings(ctx context.Context, v *cluster.View, sources *source.Set) []string {
	if _, ok, err := Of(v.Cluster); err != nil {
		return []string{err.Error()}
	} else if !ok {
		return nil
	}
	origins, _ := readOrigins(ctx, v, nil, ledger.Open(&corev1.Secret{}), sources)
	return unordered(v.Cluster, origins)
}
