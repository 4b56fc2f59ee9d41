package reconcile

import (
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// builtIn maps the kinds that Latchkey uses in every workload cluster. They are the same in all, where
// discovery would cost each connection a quarter of a megabyte.
var builtIn = sync.OnceValue(func() meta.RESTMapper {
	m := meta.NewDefaultRESTMapper(nil)
	for version, kinds := range map[schema.GroupVersion][]string{
		corev1.SchemeGroupVersion: {"Pod", "Secret", "ConfigMap", "ServiceAccount", "Event"},
		appsv1.SchemeGroupVersion: {"DaemonSet", "Deployment", "StatefulSet"},
		rbacv1.SchemeGroupVersion: {"Role", "RoleBinding"},
	} {
		for _, kind := range kinds {
			m.Add(version.WithKind(kind), meta.RESTScopeNamespace)
		}
	}
	m.Add(corev1.SchemeGroupVersion.WithKind("Node"), meta.RESTScopeRoot)
	m.Add(corev1.SchemeGroupVersion.WithKind("Namespace"), meta.RESTScopeRoot)
	return m
})

// mapper asks the workload cluster only about other kinds.
type mapper struct{ meta.RESTMapper }

func newMapper(config *rest.Config) (meta.RESTMapper, error) {
	config = rest.CopyConfig(config)
	config.Timeout = callTimeout
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	discovered, err := apiutil.NewDynamicRESTMapper(config, httpClient)
	return mapper{discovered}, err
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if mapping, err := builtIn().RESTMapping(kind, "v1"); err == nil {
		return mapping, nil
	}
	return m.RESTMapper.RESTMapping(kind, versions...)
}

func (m mapper) RESTMappings(kind schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	if mappings, err := builtIn().RESTMappings(kind, "v1"); err == nil {
		return mappings, nil
	}
	return m.RESTMapper.RESTMappings(kind, versions...)
}
