package workload

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// builtIn maps the kinds that Latchkey uses and that every cluster serves alike.
var builtIn = func() meta.RESTMapper {
	m := meta.NewDefaultRESTMapper(nil)
	add := func(scope meta.RESTScope, version schema.GroupVersion, kinds ...string) {
		for _, kind := range kinds {
			m.Add(version.WithKind(kind), scope)
		}
	}
	add(meta.RESTScopeRoot, corev1.SchemeGroupVersion, "Node", "Namespace")
	add(meta.RESTScopeNamespace, corev1.SchemeGroupVersion, "Pod", "Event", "Secret", "ConfigMap", "ServiceAccount")
	add(meta.RESTScopeNamespace, appsv1.SchemeGroupVersion, "DaemonSet", "Deployment", "StatefulSet")
	add(meta.RESTScopeNamespace, rbacv1.SchemeGroupVersion, "Role", "RoleBinding")
	return m
}()

// mapper asks a cluster only about the kinds that are not built in. One question would make it keep
// the cluster's whole list of resources.
type mapper struct{ meta.RESTMapper }

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if mapping, err := builtIn.RESTMapping(kind, versions...); err == nil {
		return mapping, nil
	}
	return m.RESTMapper.RESTMapping(kind, versions...)
}
