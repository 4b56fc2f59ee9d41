package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cpo "k8s.io/cloud-provider-openstack/pkg/client"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// workingLogin returns the workload cluster's credential, and the roles that Keystone gives it.
func (o *openStackCluster) workingLogin() (login cpo.AuthOpts, roles []string, err error) {
	secret, err := o.workloadSecret(metav1.NamespaceSystem)
	if err != nil {
		return login, nil, err
	}
	config, err := occm.ReadConfig(bytes.NewReader(secret.Data["cloud.conf"]))
	if err == nil {
		roles, err = o.keystone.Roles(config.Global.ApplicationCredentialID, config.Global.ApplicationCredentialSecret)
	}
	return config.Global, roles, err
}

func (o *openStackCluster) waitCredentials(want int) {
	o.t.Helper()
	sandboxtest.Eventually(o.t, fmt.Sprint("Keystone to hold ", want), func() error {
		if all := o.user.Credentials(); len(all) != want {
			return fmt.Errorf("it holds %d", len(all))
		}
		return nil
	})
}

func (o *openStackCluster) wantPasswordInNoWorkloadObject() {
	o.t.Helper()
	var secrets corev1.SecretList
	for _, list := range []client.ObjectList{&secrets, &corev1.ConfigMapList{}, &corev1.PodList{}, &corev1.EventList{}, &appsv1.DeploymentList{}} {
		must(o.t, o.Workload.Client.List(o.t.Context(), list))
		text, err := json.Marshal(list)
		must(o.t, err)
		for _, secret := range secrets.Items {
			text = append(text, bytes.Join(slices.Collect(maps.Values(secret.Data)), nil)...)
		}
		if bytes.Contains(text, []byte(o.password)) {
			o.t.Fatalf("the source's password is in a %T", list)
		}
	}
}

func TestAMintedCredentialIsRotatedWithoutAGapAndGoesWithItsCluster(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	o := newOpenStackCluster(t, sandboxtest.NewCluster(t, s, "mint"))
	restarts := o.deploy("occm", "cloud-config")
	must(t, o.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Variables: sandbox.Variables{
		"cloudConfig": "{applicationCredential: {}, secrets: [{cloudsYAML: {}}, {format: Manila}]}",
	}}))
	o.wait(metav1.ConditionTrue, "expires at")
	must(t, o.WaitSettled(ctx))
	machines, err := o.Snapshot(ctx)
	must(t, err)
	o.wantPasswordInNoWorkloadObject()
	old, roles, err := o.workingLogin()
	// Keystone's member implies reader. The source's user is also admin.
	if must(t, err); !slices.Equal(slices.DeleteFunc(roles, func(role string) bool { return role == "reader" }), []string{"member"}) {
		t.Errorf("the credential has the roles %v", roles)
	}
	if err := o.user.MintWith(old.ApplicationCredentialID, old.ApplicationCredentialSecret); !gophercloud.ResponseCodeIs(err, http.StatusForbidden) {
		t.Errorf("minting with the credential: %v", err)
	}
	metrics, err := s.Latchkey.Metrics(ctx)
	must(t, err)
	if want := fmt.Sprintf(`latchkey_cloud_credential_expiry_timestamp_seconds{cluster=%q,cluster_namespace=%q,minted="true"} %v`,
		o.Name, o.Namespace, float64(o.user.Credentials()[0].ExpiresAt.Unix())); !strings.Contains(metrics, want) {
		t.Errorf("the metrics lack %s", want)
	}
	if err := o.SetVariable(ctx, "cloudConfig", "{applicationCredential: {lifetimeHours: 1}}"); err == nil {
		t.Error("a lifetime of an hour is admitted")
	}

	t.Log("A rotation waits for the pod that has read the old credential.")
	// Only a revocation can take a valid credential away, so the state before and after each shows any gap.
	var gaps atomic.Int32
	o.keystone.Intercept(func(r *http.Request) int {
		if r.Method == http.MethodDelete {
			if now, _, err := o.workingLogin(); err != nil || strings.HasSuffix(r.URL.Path, now.ApplicationCredentialID) {
				gaps.Add(1)
			}
		}
		return 0
	})
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "occm-old"}, Spec: corev1.PodSpec{
		NodeName: "elsewhere", Containers: []corev1.Container{{Name: "occm", Image: "occm"}},
		Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "cloud-config"}}}},
	}}
	must(t, o.Workload.Client.Create(ctx, pod))
	must(t, o.Update(ctx, func(c *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.RotateCredentialAnnotation, "1")
	}))
	o.wait(metav1.ConditionTrue, v1alpha1.RevocationPendingReason, "kube-system/occm-old")
	o.waitRestarts(restarts, 1)
	_, err = o.keystone.Roles(old.ApplicationCredentialID, old.ApplicationCredentialSecret)
	must(t, err)
	must(t, o.Workload.Client.Delete(ctx, pod, client.GracePeriodSeconds(0)))
	o.waitCredentials(1)
	_, _, err = o.workingLogin()
	must(t, errors.Join(err, o.Unchanged(ctx, machines)))
	if _, err := o.keystone.Roles(old.ApplicationCredentialID, old.ApplicationCredentialSecret); err == nil || gaps.Load() > 0 {
		t.Errorf("the old credential gets %v, and there were %d gaps", err, gaps.Load())
	}
	o.wantPasswordInNoWorkloadObject()

	o.keystone.Intercept(nil)
	must(t, o.Close(ctx))
	o.waitCredentials(0)
}
