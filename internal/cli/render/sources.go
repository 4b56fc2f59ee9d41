package render

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
)

// Sources reads the Cluster's Secrets and ConfigMaps from the input.
func (r *Result) Sources() *source.Set {
	if r.sources == nil {
		r.sources = source.NewSet(r.store, r.Cluster.Namespace)
	}
	return r.sources
}

// HasSecrets reports whether the input has any Secret.
func (r *Result) HasSecrets() bool {
	return len(r.input.set.All(schema.GroupKind{Kind: source.SecretKind})) > 0
}

// warnOfSources looks for each source where the input has others of its kind. Without any, they are kept elsewhere.
func (r *Result) warnOfSources(ctx context.Context) {
	refs := registry.AllSources(r.View)
	if v := r.View.Variables.CloudConfig; v != nil && v.Source != nil {
		refs = append(refs, source.Ref{Kind: source.SecretKind, Namespace: cmp.Or(v.Source.Namespace, r.Cluster.Namespace), Name: v.Source.Name, Field: "cloudConfig.source"})
	}
	for _, ref := range refs {
		if len(r.input.set.All(schema.GroupKind{Kind: ref.Kind})) == 0 {
			continue
		}
		if _, err := r.Sources().Object(ctx, ref); problem.As(err) != nil {
			r.warn("By this input, " + err.Error() + r.sourceHint(err))
		}
	}
}

func (r *Result) secretsOnHand() string {
	var names []string
	for _, e := range r.input.set.All(schema.GroupKind{Kind: source.SecretKind}) {
		names = append(names, strconv.Quote(path.Join(e.Namespace, e.Name)))
	}
	if len(names) == 0 || len(names) > 5 {
		return ""
	}
	return " The input has the Secrets " + strings.Join(names, ", ") + "."
}

// sourceHint adds to a controller's message what only a file can have wrong with it.
func (r *Result) sourceHint(err error) string {
	p := problem.As(err)
	if p == nil {
		return ""
	}
	for _, o := range r.store.served {
		name := o.GetKind() + " " + cmp.Or(o.GetNamespace(), r.Cluster.Namespace) + "/" + o.GetName()
		switch hint := o.Unfilled("stringData"); {
		case !strings.Contains(p.Message, name+",") && !strings.Contains(p.Message, name+" "):
		case strings.Contains(p.Message, v1alpha1.AllowedNamespacesAnnotation):
			return fmt.Sprintf(" It is at %s. If it selects by a label, add the Namespace's file with -f.", o.Source())
		case hint != "":
			return fmt.Sprintf(" It is at %s, where %s.", o.Source(), hint)
		default:
			return fmt.Sprintf(" It is at %s.", o.Source())
		}
	}
	if p.Reason == v1alpha1.SourceMissingReason {
		return " Here it must be in the input: add its file with -f." + r.secretsOnHand()
	}
	return ""
}
