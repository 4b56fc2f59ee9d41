package updater

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The names of what all pools share. The scripts spell the first two as well.
const (
	Namespace        = "latchkey-updater"
	ReportsConfigMap = "reports"
	serviceAccount   = "latchkey-updater"
)

// Labels marks everything that live delivery deploys.
func Labels() map[string]string {
	return map[string]string{"app.kubernetes.io/managed-by": "latchkey", "app.kubernetes.io/name": "latchkey-updater"}
}

// Meta returns the metadata of an object in the updater's namespace.
func Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Namespace, Name: name, Labels: Labels()}
}

// Shared returns what the updaters of all pools need, in the order in which to create it.
func Shared() []client.Object {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: Namespace, Labels: Labels()}}
	for _, mode := range []string{"enforce", "warn", "audit"} {
		namespace.Labels["pod-security.kubernetes.io/"+mode] = "privileged"
	}
	return []client.Object{
		namespace,
		&corev1.ServiceAccount{ObjectMeta: Meta(serviceAccount), AutomountServiceAccountToken: new(false)},
		&rbacv1.Role{ObjectMeta: Meta(serviceAccount), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{ReportsConfigMap}, Verbs: []string{"patch"},
		}}},
		&rbacv1.RoleBinding{
			ObjectMeta: Meta(serviceAccount),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: serviceAccount},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace, Name: serviceAccount}},
		},
	}
}
