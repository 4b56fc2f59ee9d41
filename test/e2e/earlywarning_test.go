package e2e

import (
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// The sandbox is this test's own, because other tests name registries that are not on loopback.
func TestTheRegistryCheckOnlyWarnsOfAClustersFirstLogins(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := sandboxtest.Start(t, sandbox.Options{LatchkeyFlags: []string{"--early-warning=true", "--allow-local-addresses"}})
	c := sandboxtest.NewCluster(t, s, "warned")
	l := sandboxtest.NewLogin(t, s, c)
	must(t, c.PutPullSecret(ctx, "pull-secret", l.Host, l.User, sandbox.Marker("wrong")))
	must(t, c.PutSecret(ctx, "ca", map[string]string{"ca.crt": string(s.Registry.CA().PEM())}))
	must(t, c.Create(ctx, sandbox.Spec{Variables: sandbox.Variables{v1alpha1.RegistryAuthVariable: fmt.Sprintf(
		"{pullSecrets: [{name: pull-secret}], certificateAuthorities: [{registry: %q, secret: {name: ca, key: ca.crt}}]}", l.Host)}}))

	_, err := c.WaitCondition(ctx, v1alpha1.RegistryAccessibleCondition, metav1.ConditionFalse, v1alpha1.LoginRefusedReason, l.Host)
	must(t, err)
	must(t, c.WaitSettled(ctx))

	must(t, c.PutPullSecret(ctx, "pull-secret", l.Host, l.User, l.Password))
	_, err = c.WaitCondition(ctx, v1alpha1.RegistryAccessibleCondition, metav1.ConditionTrue)
	must(t, err)

	must(t, c.Update(ctx, func(cluster *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, v1alpha1.EarlyWarningAnnotation, "false")
	}))
	sandboxtest.Eventually(t, "the condition goes", func() error {
		cluster, err := c.Get(ctx)
		if err == nil && conditions.Has(cluster, v1alpha1.RegistryAccessibleCondition) {
			return errors.New("it is still there")
		}
		return err
	})
}
