package schema

import (
	"context"
	"errors"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/core/webhooks/admission"
)

// Validate judges a variable's value as Cluster API's admission does. The error names each field at fault.
func Validate(ctx context.Context, name string, value []byte) error {
	definitions, err := Definitions()
	if err != nil {
		return err
	}
	class, cluster := &clusterv1.ClusterClass{}, &clusterv1.Cluster{}
	if at := slices.IndexFunc(definitions, func(d clusterv1.ClusterClassVariable) bool { return d.Name == name }); at >= 0 {
		class.Status.Variables = []clusterv1.ClusterClassStatusVariable{{
			Name: name, Definitions: []clusterv1.ClusterClassStatusVariableDefinition{{Required: definitions[at].Required, Schema: definitions[at].Schema}},
		}}
	}
	cluster.Spec.Topology.Variables = []clusterv1.ClusterVariable{{Name: name, Value: apiextensionsv1.JSON{Raw: value}}}

	var causes []string
	for _, cause := range new(admission.Cluster).DefaultAndValidateVariables(ctx, cluster, nil, class) {
		cause.BadValue = field.OmitValueType{}
		cause.Field = name + strings.TrimPrefix(strings.TrimPrefix(cause.Field, "spec.topology.variables["+name+"]"), ".value")
		causes = append(causes, cause.Error())
	}
	if len(causes) == 0 {
		return nil
	}
	slices.Sort(causes)
	return errors.New(strings.Join(slices.Compact(causes), "; "))
}
