package render

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

// admit decodes, defaults and validates the Cluster and its class. It returns where the class came from.
func (r *Result) admit(ctx context.Context, extension extensionClient, previous *Result) (*manifest.Object, error) {
	in := r.input
	var err error
	if r.Cluster, err = decodeCluster(ctx, r.object); err != nil {
		return nil, err
	}
	r.Cluster.Namespace = in.Namespace
	// A Cluster that was saved in the middle of an upgrade is shown as that ends.
	delete(r.Cluster.Annotations, runtimev1.PendingHooksAnnotation)

	key := r.Cluster.GetClassKey()
	class, err := in.set.Find(classKind, key.Namespace, key.Name)
	if err != nil {
		return nil, err
	}
	if class == nil {
		return nil, fmt.Errorf("%s: its ClusterClass %s is not in the input%s", r.object, key, in.set.Missing(classKind, key.Name))
	}
	if r.Class, err = decodeClass(ctx, class); err != nil {
		return nil, err
	}
	r.Class.Namespace = key.Namespace
	if err := cmp.Or(checkExtensionConfigs(in.set), r.admitClass(ctx, class, previous)); err != nil {
		return nil, err
	}
	r.checkOrder()
	discovers := in.SkipOthers && r.skipOthers()
	if err := discoverVariables(ctx, r.Class, extension); err != nil {
		return nil, fmt.Errorf("%s: %w", class, err)
	}
	if discovers {
		r.defineUnknown()
	}
	return class, r.admitCluster(ctx, previous)
}

func (r *Result) admitClass(ctx context.Context, class *manifest.Object, previous *Result) (err error) {
	webhook := admission.ClusterClass{Client: r.store}
	if previous != nil && client.ObjectKeyFromObject(previous.Class) == client.ObjectKeyFromObject(r.Class) {
		_, err = webhook.ValidateUpdate(ctx, previous.Class, r.Class)
	} else {
		_, err = webhook.ValidateCreate(ctx, r.Class)
	}
	return invalid(class, err)
}

func (r *Result) admitCluster(ctx context.Context, previous *Result) error {
	var (
		old *clusterv1.Cluster
		t   = &r.Cluster.Spec.Topology
		// An update is judged against the objects that exist.
		existing = newStore(r.input.set)
		webhook  = admission.Cluster{Client: existing}
	)
	if previous != nil {
		old = previous.Cluster
		r.Cluster.Spec.InfrastructureRef, r.Cluster.Spec.ControlPlaneRef = old.Spec.InfrastructureRef, old.Spec.ControlPlaneRef
		existing.put(withStatusVersion(previous.ControlPlane))
		existing.putClass(previous.Class)
	}
	existing.putClass(r.Class)
	t.Version = "v" + strings.TrimPrefix(t.Version, "v")

	if err := r.checkOptIn(); err != nil {
		return err
	}
	if errs := webhook.DefaultAndValidateVariables(ctx, r.Cluster, old, r.Class); len(errs) > 0 {
		return invalid(r.object, apierrors.NewInvalid(clusterKind, r.Cluster.Name, withoutValues(errs)))
	}
	var err error
	if old == nil {
		_, err = webhook.ValidateCreate(ctx, r.Cluster)
	} else {
		_, err = webhook.ValidateUpdate(ctx, old, r.Cluster)
	}
	return invalid(r.object, err)
}

// checkOptIn gives the fix where Cluster API would say only that a variable is not defined.
func (r *Result) checkOptIn() error {
	defined := slices.ContainsFunc(r.Class.Status.Variables, func(v clusterv1.ClusterClassStatusVariable) bool { return topology.IsVariable(v.Name) })
	if cluster.Names(r.Cluster, cluster.AnyVariable) && !defined {
		return fmt.Errorf(`%s sets Latchkey's variables, but ClusterClass %s has no patch that discovers them. Add it with "latchkey adopt"`, r.object, r.Class.Name)
	}
	return nil
}

// discoverVariables fills the class's status, as Cluster API's ClusterClass controller does.
func discoverVariables(ctx context.Context, class *clusterv1.ClusterClass, extension extensionClient) error {
	class.Status = clusterv1.ClusterClassStatus{
		Conditions: []metav1.Condition{{Type: clusterv1.ClusterClassVariablesReadyCondition, Status: metav1.ConditionTrue}},
	}
	if err := define(class, clusterv1.VariableDefinitionFromInline, class.Spec.Variables); err != nil {
		return err
	}
	for i := range class.Spec.Patches {
		patch := &class.Spec.Patches[i]
		if patch.External == nil {
			continue
		}
		if err := checkExtensions(patch); err != nil {
			return err
		}
		if name := patch.External.DiscoverVariablesExtension; name != "" {
			request, response := &runtimehooksv1.DiscoverVariablesRequest{}, &runtimehooksv1.DiscoverVariablesResponse{}
			request.Settings = patch.External.Settings
			if err := extension.CallExtension(ctx, runtimehooksv1.DiscoverVariables, class, name, request, response); err != nil {
				return err
			}
			if err := define(class, patch.Name, response.Variables); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(class.Status.Variables, func(a, b clusterv1.ClusterClassStatusVariable) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

func define(class *clusterv1.ClusterClass, from string, variables []clusterv1.ClusterClassVariable) error {
	for i := range variables {
		v := &variables[i]
		if slices.ContainsFunc(class.Status.Variables, func(other clusterv1.ClusterClassStatusVariable) bool { return other.Name == v.Name }) {
			return fmt.Errorf("the variable %s is defined by the patch %q and elsewhere in the class too. Rename the class's own variable, and list Latchkey's patch once", v.Name, from)
		}
		class.Status.Variables = append(class.Status.Variables, clusterv1.ClusterClassStatusVariable{
			Name:        v.Name,
			Definitions: []clusterv1.ClusterClassStatusVariableDefinition{{From: from, Required: v.Required, Schema: v.Schema}},
		})
	}
	return nil
}

// withoutValues keeps whole variables out of messages: they bury the cause, and a class's own may hold a secret.
func withoutValues(errs field.ErrorList) field.ErrorList {
	for _, err := range errs {
		err.BadValue = field.OmitValueType{}
	}
	return errs
}

// aboutAName matches the causes that a placeholder in the field's value has no part in.
var aboutAName = regexp.MustCompile(`variable is not defined|not specified in the variable schema|Required value|Duplicate value`)

// invalid lists a webhook's causes one to a line, in a fixed order.
func invalid(o *manifest.Object, err error) error {
	if err == nil {
		return nil
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Details == nil || len(status.ErrStatus.Details.Causes) == 0 {
		return fmt.Errorf("%s: %w", o, err)
	}
	var lines []string
	for _, cause := range status.ErrStatus.Details.Causes {
		line := cause.Field + ": " + cause.Message
		if hint := o.Unfilled(cause.Field); hint != "" && !aboutAName.MatchString(cause.Message) {
			line = cause.Field + ": " + hint
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return fmt.Errorf("%s is not valid:\n  %s", o, strings.Join(slices.Compact(lines), "\n  "))
}

// placeholderHint is for a message that quotes the value at fault.
func placeholderHint(message string) string {
	if match := manifest.Placeholder.FindStringSubmatch(message); match != nil {
		return " (" + manifest.Unfilled(match[1]) + ")"
	}
	return ""
}
