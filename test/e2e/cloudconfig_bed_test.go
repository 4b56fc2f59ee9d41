package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testkeystone"
)

// openStackCluster is a Cluster with a Keystone of its own, which accepts the password in its Secret "clouds".
type openStackCluster struct {
	*sandbox.Cluster
	t        *testing.T
	keystone *testkeystone.Keystone
	user     *testkeystone.User
	password string
	// otherPassword belongs to another cloud in the same file.
	otherPassword string
}

func newOpenStackCluster(t *testing.T, c *sandbox.Cluster) *openStackCluster {
	t.Helper()
	o := &openStackCluster{Cluster: c, t: t, password: sandbox.Marker("keystone"), otherPassword: sandbox.Marker("other-cloud")}
	o.keystone = testkeystone.Start(t)
	o.user = o.keystone.AddUser("ann", o.password)
	o.putPassword(o.password)
	return o
}

func (o *openStackCluster) clouds(authURL, password string) map[string]string {
	return map[string]string{"cacert": string(o.keystone.CA), "clouds.yaml": fmt.Sprintf(`clouds:
  admin:
    auth: {auth_url: %[1]q, user_id: admin, password: %[2]s}
  openstack:
    auth: {auth_url: %[1]q, username: ann, password: %[3]s, user_domain_name: %[4]s, project_name: web}
`, authURL, o.otherPassword, password, o.keystone.DomainName)}
}

func (o *openStackCluster) putPassword(password string) {
	o.t.Helper()
	must(o.t, o.PutSecret(o.t.Context(), "clouds", o.clouds(o.keystone.URL, password)))
}

func (o *openStackCluster) wait(status metav1.ConditionStatus, fragments ...string) {
	o.t.Helper()
	_, err := o.WaitCondition(o.t.Context(), v1alpha1.CloudConfigReadyCondition, status, fragments...)
	must(o.t, err)
}

func (o *openStackCluster) workloadSecret(namespace string) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	return secret, o.Workload.Client.Get(o.t.Context(), client.ObjectKey{Namespace: namespace, Name: "cloud-config"}, secret)
}

// waitPassword returns the config, as the cloud controller reads it, once it holds the password.
func (o *openStackCluster) waitPassword(namespace, password string) (config occm.Config) {
	o.t.Helper()
	sandboxtest.Eventually(o.t, "cloud.conf to hold the password", func() error {
		secret, err := o.workloadSecret(namespace)
		if err != nil {
			return err
		}
		if config, err = occm.ReadConfig(bytes.NewReader(secret.Data["cloud.conf"])); err == nil && config.Global.Password != password {
			err = errors.New("it holds another")
		}
		return err
	})
	return config
}

func (o *openStackCluster) setKey(key, value string) {
	o.t.Helper()
	secret, err := o.workloadSecret(metav1.NamespaceSystem)
	must(o.t, err)
	patch := client.MergeFrom(secret.DeepCopy())
	secret.Data[key] = []byte(value)
	must(o.t, o.Workload.Client.Patch(o.t.Context(), secret, patch, client.FieldOwner("rival")))
}

// deploy creates a Deployment that mounts a Secret, and returns a function that counts its restarts.
func (o *openStackCluster) deploy(name, secret string) func() int64 {
	o.t.Helper()
	labels := map[string]string{"app": name}
	d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}}
	d.Spec.Selector, d.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
	d.Spec.Template.Spec = corev1.PodSpec{
		Containers: []corev1.Container{{Name: name, Image: name}},
		Volumes:    []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}}},
	}
	must(o.t, o.Workload.Client.Create(o.t.Context(), d))
	return func() int64 {
		must(o.t, o.Workload.Client.Get(o.t.Context(), client.ObjectKeyFromObject(d), d))
		return d.Generation - 1
	}
}

func (o *openStackCluster) waitRestarts(restarts func() int64, want int64) {
	o.t.Helper()
	sandboxtest.Eventually(o.t, "a restart", func() error {
		if got := restarts(); got != want {
			return fmt.Errorf("got %d restarts, want %d", got, want)
		}
		return nil
	})
}
