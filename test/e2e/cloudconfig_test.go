package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	infrav1alpha1 "sigs.k8s.io/cluster-api-provider-openstack/api/v1alpha1"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestCloudConfigIsDeliveredRepairedAndRotatedAndSurvivesBadEdits(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	o := newOpenStackCluster(t, sandboxtest.NewCluster(t, sandboxtest.Shared(t), "rotation"))
	must(t, o.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Pools: []sandbox.Pool{sandbox.Linux(1)}}))
	must(t, o.WaitSettled(ctx))
	machines, err := o.Snapshot(ctx)
	must(t, err)
	source, err := o.Secret(ctx, "clouds")
	must(t, err)
	restarts, bystanderRestarts := o.deploy("occm", "cloud-config"), o.deploy("dns", "other")

	t.Log("first delivery, to a running cluster")
	must(t, o.SetVariable(ctx, "cloudConfig", "{secrets: [{cloudsYAML: {}}], loadBalancer: {provider: ovn}}"))
	o.wait(metav1.ConditionTrue, "kube-system/cloud-config")
	lb := o.waitPassword("kube-system", o.password).LoadBalancer
	if lb.SubnetID != sandbox.OpenStackSubnetID || lb.FloatingNetworkID != sandbox.OpenStackExternalNetworkID || lb.LBMethod != "SOURCE_IP_PORT" {
		t.Errorf("the load balancer's settings are %+v", lb)
	}
	delivered, err := o.workloadSecret("kube-system")
	must(t, err)
	if all := bytes.Join(slices.Collect(maps.Values(delivered.Data)), nil); len(delivered.Data) != 4 ||
		bytes.Contains(all, []byte(o.otherPassword)) || !bytes.Equal(delivered.Data["ca.crt"], o.keystone.CA) {
		t.Errorf("the Secret lacks a key or the CA, or holds another cloud:\n%s", all)
	}
	if now, err := o.Secret(ctx, "clouds"); err != nil || now.ResourceVersion != source.ResourceVersion {
		t.Errorf("the source was changed (%v)", err)
	}

	t.Log("drift")
	o.setKey("theirs", "stays")
	o.setKey("cloud.conf", "[Global]")
	o.waitPassword("kube-system", o.password)

	t.Log("rotation")
	rotated, wrong := sandbox.Marker("rotated"), sandbox.Marker("wrong")
	o.user.SetPassword(rotated)
	o.putPassword(rotated)
	o.waitPassword("kube-system", rotated)
	o.waitRestarts(restarts, 1)

	t.Log("a broken edit, during which drift is still repaired")
	o.putPassword(wrong + ": [")
	o.wait(metav1.ConditionFalse, v1alpha1.SourceInvalidReason, "clouds.yaml", "last good config")
	must(t, o.Workload.Client.Patch(ctx, delivered, client.RawPatch("application/merge-patch+json", []byte(`{"data": {"cloud.conf": null}}`))))
	o.waitPassword("kube-system", rotated)

	t.Log("a wrong password")
	o.putPassword(wrong)
	o.wait(metav1.ConditionFalse, v1alpha1.CloudLoginRefusedReason, "last good config")
	must(t, o.Repatch(ctx))
	o.waitPassword("kube-system", rotated)
	o.putPassword(rotated)
	o.wait(metav1.ConditionTrue)
	for _, password := range []string{o.password, rotated, wrong} {
		if got := o.keystone.Attempts(password); got != 1 {
			t.Errorf("Keystone saw a password %d times", got)
		}
	}

	t.Log("the variable is removed")
	must(t, o.SetVariable(ctx, "cloudConfig", nil))
	waitCloudConfigGone(t, o.Cluster)
	o.waitPassword("kube-system", rotated)
	if left, err := o.workloadSecret("kube-system"); err != nil || string(left.Data["theirs"]) != "stays" || len(left.Labels) > 0 {
		t.Errorf("the Secret lost another's key, or kept our label (%v)", err)
	}
	if restarts() != 1 || bystanderRestarts() != 0 {
		t.Errorf("the consumer restarted %d times, and the bystander %d", restarts(), bystanderRestarts())
	}
	must(t, o.Unchanged(ctx, machines))
}

func waitCloudConfigGone(t *testing.T, c *sandbox.Cluster) {
	t.Helper()
	sandboxtest.Eventually(t, "the condition and the derived Secret to go", func() error {
		if cluster, err := c.Get(t.Context()); err != nil || conditions.Has(cluster, v1alpha1.CloudConfigReadyCondition) {
			return errors.Join(err, errors.New("the condition is there"))
		}
		if _, err := c.Secret(t.Context(), c.Name+"-latchkey-cloud"); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("the Secret is there"))
		}
		return nil
	})
}

func TestCloudConfigReachesNodesAndAnAPIServerThatHasNoneYet(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	o := newOpenStackCluster(t, sandboxtest.NewCluster(t, sandboxtest.Shared(t), "nodefile"))
	mayJoin, join := context.WithCancel(ctx)
	defer join()
	o.Workload.OnBoot(func(*sandbox.Node) { <-mayJoin.Done() })
	must(t, o.Create(ctx, sandbox.Spec{
		Cloud: sandbox.OpenStack, Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: sandbox.Variables{"cloudConfig": "{nodeFile: All, source: {name: weak}}"},
	}))
	_, err := o.WaitHeld(ctx, "BeforeClusterCreate", o.Namespace+"/weak")
	must(t, err)
	must(t, o.PutSecret(ctx, "weak", o.clouds(o.keystone.URL, o.password)))

	o.waitPassword("kube-system", o.password)
	var nodes corev1.NodeList
	if err := o.Workload.Client.List(ctx, &nodes); err != nil || len(nodes.Items) > 0 {
		t.Fatalf("%d nodes have joined already (%v)", len(nodes.Items), err)
	}
	join()
	must(t, o.WaitSettled(ctx))
	for pool, root := range map[string]string{sandbox.ControlPlane: "", "windows": "C:"} {
		node := o.Nodes(pool)[0]
		config, err := occm.ReadConfig(bytes.NewReader(node.File(root + "/etc/kubernetes/cloud.conf")))
		must(t, err)
		if config.Global.Password != o.password || config.LoadBalancer.SubnetID != sandbox.OpenStackSubnetID || !bytes.Equal(node.File(config.Global.CAFile), o.keystone.CA) {
			t.Errorf("%s lacks the login, the subnet or the CA at %q", pool, config.Global.CAFile)
		}
	}

	t.Log("a rotation replaces no machine")
	machines, err := o.Snapshot(ctx)
	must(t, err)
	rotated := sandbox.Marker("rotated")
	o.user.SetPassword(rotated)
	must(t, o.PutSecret(ctx, "weak", o.clouds(o.keystone.URL, rotated)))
	o.waitPassword("kube-system", rotated)
	must(t, o.Repatch(ctx))
	must(t, o.Unchanged(ctx, machines))

	t.Log("without the variable the machines lose the file, and then the derived Secret goes")
	must(t, o.SetVariable(ctx, "cloudConfig", nil))
	waitCloudConfigGone(t, o.Cluster)
	must(t, o.WaitSettled(ctx))
}

func TestCloudConfigRespectsOtherWritersAndHoldsAnUpgradeWhileItCannotBeDerived(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	o := newOpenStackCluster(t, sandboxtest.NewCluster(t, sandboxtest.Shared(t), "rival"))
	must(t, o.Workload.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cloud-config"},
		StringData: map[string]string{"cloud.conf": "[Global]\npassword = old"},
	}))
	restarts := o.deploy("occm", "cloud-config")
	must(t, o.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Variables: sandbox.Variables{"cloudConfig": "{}"}}))
	o.wait(metav1.ConditionFalse, v1alpha1.ForeignConfigReason, "takeOver")
	o.waitPassword("kube-system", "old")

	must(t, o.SetVariable(ctx, "cloudConfig", "{takeOver: true, secrets: [{}, {namespace: csi}]}"))
	o.wait(metav1.ConditionFalse, v1alpha1.DeliveryFailedReason, "no namespace csi")
	o.waitPassword("kube-system", o.password)
	o.waitRestarts(restarts, 1)
	must(t, o.Workload.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "csi"}}))
	o.waitPassword("csi", o.password)

	for range 3 {
		o.setKey("cloud.conf", "[Global]\npassword = theirs")
		o.waitPassword("kube-system", o.password)
	}
	o.setKey("cloud.conf", "[Global]\npassword = theirs")
	o.wait(metav1.ConditionFalse, v1alpha1.RivalWriterReason, `"rival"`)
	o.waitPassword("kube-system", "theirs")

	must(t, o.WaitSettled(ctx))
	must(t, o.DeleteSecret(ctx, "clouds"))
	must(t, o.Upgrade(ctx, sandbox.NextVersion))
	_, err := o.WaitHeld(ctx, "BeforeClusterUpgrade", o.Namespace+"/clouds")
	must(t, err)
	o.putPassword(o.password)
	must(t, o.WaitSettled(ctx))
}

func TestCloudConfigCopiesAClusterIdentityOnlyWithItsOwnersConsent(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	o := newOpenStackCluster(t, sandboxtest.NewLightCluster(t, s, "identity"))
	owner, err := s.NewNamespace(ctx, "identity-owner")
	must(t, err)
	shared := sandbox.Marker("shared")
	o.user.SetPassword(shared)
	identity := &infrav1alpha1.OpenStackClusterIdentity{ObjectMeta: metav1.ObjectMeta{Name: owner}}
	identity.Spec.SecretRef = infrav1alpha1.OpenStackCredentialSecretReference{Namespace: owner, Name: "clouds"}
	identity.Spec.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: o.Namespace}}
	must(t, errors.Join(
		s.Client.Create(ctx, identity),
		s.Client.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: owner, Name: "clouds"}, StringData: o.clouds(o.keystone.URL, shared)}),
		o.Workload.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}}),
	))
	must(t, o.Create(ctx, sandbox.Spec{
		Cloud: sandbox.OpenStack, Variables: sandbox.Variables{"cloudConfig": "secrets: [{namespace: " + o.Namespace + "}]"},
		EditTemplate: editOpenStackCluster(t, map[string]any{"type": "ClusterIdentity", "name": owner, "cloudName": "openstack"}, "identityRef"),
	}))
	o.wait(metav1.ConditionFalse, v1alpha1.IdentityNotSharedReason, v1alpha1.AllowCopyAnnotation)
	if _, err := o.workloadSecret(o.Namespace); !apierrors.IsNotFound(err) || len(o.keystone.Requests()) > 0 {
		t.Fatalf("the identity was used without consent (%v)", err)
	}

	identity.Annotations = map[string]string{v1alpha1.AllowCopyAnnotation: "true"}
	must(t, s.Client.Update(ctx, identity))
	o.waitPassword(o.Namespace, shared)
}

func editOpenStackCluster(t *testing.T, value any, field ...string) func(*unstructured.Unstructured) {
	return func(template *unstructured.Unstructured) {
		if template.GetKind() == "OpenStackClusterTemplate" {
			must(t, unstructured.SetNestedField(template.Object, value, append([]string{"spec", "template", "spec"}, field...)...))
		}
	}
}

func TestCloudConfigIsDeliveredPastAKeystoneThatHangs(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	var attempts atomic.Int32
	hanging := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		attempts.Add(1)
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	t.Cleanup(hanging.Close)

	o := newOpenStackCluster(t, sandboxtest.NewLightCluster(t, s, "hanging"))
	must(t, o.PutSecret(ctx, "clouds", o.clouds(hanging.URL, o.password)))
	must(t, o.Workload.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.Namespace}}))
	must(t, o.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Variables: sandbox.Variables{"cloudConfig": "secrets: [{namespace: " + o.Namespace + "}]"}}))
	o.wait(metav1.ConditionTrue, "unverified")
	o.waitPassword(o.Namespace, o.password)
	if attempts.Load() != 1 {
		t.Errorf("the hanging Keystone was tried %d times", attempts.Load())
	}
}

func TestCloudConfigThatAConsumerWouldRefuseIsRefusedWhenTheClusterIsApplied(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := sandboxtest.NewLightCluster(t, sandboxtest.Shared(t), "refusals")
	must(t, c.Create(ctx, sandbox.Spec{Cloud: sandbox.Azure}))
	must(t, c.WaitSettled(ctx))
	for value, want := range map[string]string{
		"loadBalancer: {provider: ovn, method: ROUND_ROBIN}":                       "only the method SOURCE_IP_PORT",
		"loadBalancer: {method: SOURCE_IP_PORT}":                                   "does not support the method",
		"loadBalancer: {provider: ovn, defaultTLSContainerRef: x/secrets/1}":       "cannot end TLS",
		"loadBalancer: {defaultTLSContainerRef: certificate}":                      "must end in /containers/ID",
		"loadBalancer: {floatingSubnetID: a, floatingSubnetTags: b}":               "cannot be combined",
		"loadBalancer: {monitorDelay: '5'}":                                        "monitorDelay",
		`loadBalancer: {flavorID: "a\r"}`:                                          "flavorID",
		"loadBalancerClasses: [{name: a}, {name: a}]":                              "a name of its own",
		"loadBalancerClasses: [{name: a, floatingSubnetID: a, floatingSubnet: b}]": "cannot be combined",
		"metadata: {searchOrder: [dhcp]}":                                          "searchOrder",
		"networking: {addressSortOrder: [10.0.0.0]}":                               "addressSortOrder",
		"secrets: [{key: ../cloud.conf}]":                                          "key",
		"source: {name: other/clouds}":                                             "name",
	} {
		if err := c.SetVariable(ctx, "cloudConfig", value); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}

	must(t, c.SetVariable(ctx, "cloudConfig", `{loadBalancer: {provider: ovn, method: SOURCE_IP_PORT, monitorDelay: 1m30s}, route: {},
  loadBalancerClasses: [{name: a}, {name: b}], networking: {addressSortOrder: [10.0.0.0/8, "fd00::/8"]}, metadata: {searchOrder: [configDrive]}}`))
	for _, condition := range []string{"TopologyReconciled", v1alpha1.CloudConfigReadyCondition} {
		_, err := c.WaitCondition(ctx, condition, metav1.ConditionFalse, "cloudConfig.loadBalancer works only on OpenStack")
		must(t, err)
	}
}
