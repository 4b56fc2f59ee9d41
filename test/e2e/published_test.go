package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/published"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/topology"
)

// startPublished opts a published class in, gives its Cluster the login and the check, and waits until it has settled.
func startPublished(t *testing.T, c *sandbox.Cluster, login sandboxtest.Login, files []byte, edits ...published.Edit) {
	t.Helper()
	files, err := published.Apply(files, append(edits,
		published.Variable("registryAuth", "{pullSecrets: [{name: pull-secret}]}"),
		published.Variable("pullCheck", fmt.Sprintf("{images: [{image: %q}]}", login.Image)),
	)...)
	must(t, err)
	files, err = published.OptIn(files)
	must(t, err)
	must(t, c.Apply(t.Context(), files))
	must(t, c.WaitSettled(t.Context()))
	_, err = c.WaitCondition(t.Context(), v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue, v1alpha1.VerifiedReason)
	must(t, err)
	if nodes := c.Nodes("win"); len(nodes) != 1 || nodes[0].OS != topology.Windows {
		t.Fatalf("the pool win should be one Windows node, and has %d nodes", len(nodes))
	}
	everyNodePulls(t, c, "", 3, login.Image)
}

func TestThePublishedAzureClassBootsWorkersWithTheIdentityAndTheLogin(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "capz")
	acr := startACRStandIn(t, s, c, "pull")
	files, err := published.Read(map[string]string{"CLUSTER_NAME": c.Name}, published.AzureClass, published.AzureCluster)
	must(t, err)
	startPublished(t, c, sandboxtest.NewLogin(t, s, c), files,
		published.Edit{Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/-", Value: "{name: win, class: capz-worker-win, replicas: 1}"},
		published.Variable("acrPull", "{acceptNodeIdentityChange: true, identityID: "+acr.identity+"}"),
	)

	for pool, own := range map[string]string{"md-0": "/etc/kubernetes/azure.json", "win": "C:/defender-exclude-calico.ps1"} {
		everyNodePulls(t, c, pool, 1, acr.image)
		if n := c.Nodes(pool)[0]; !slices.Equal(n.Identities, []string{acr.identity}) || n.File(own) == nil {
			t.Errorf("%s should have the identity, and keep the class's own %s. Its identities: %v", n.Name, own, n.Identities)
		}
	}
	if n := c.Nodes(sandbox.ControlPlane)[0]; len(n.Identities) > 0 || n.KubeletArgs[providerFlag] != "" {
		t.Errorf("the control plane has the identities %v and the flags %v", n.Identities, n.KubeletArgs)
	}
}

// cloudsYAML returns the data of a Secret with one cloud, whose Keystone is a closed port on loopback.
func cloudsYAML(cloud, secret string) map[string]string {
	return map[string]string{"clouds.yaml": fmt.Sprintf(
		`clouds: {%s: {auth: {auth_url: "https://127.0.0.1:1/v3", application_credential_id: id, application_credential_secret: %s}}}`, cloud, secret)}
}

func TestThePublishedOpenStackClassGetsItsCloudConfAndAWindowsPool(t *testing.T) {
	t.Parallel()
	// The class has no Windows workers, so they get a worker class of their own.
	const windowsBootstrap = `
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: windows, annotations: {latchkey.cluster.x-k8s.io/os: windows}}
spec: {template: {spec: {joinConfiguration: {nodeRegistration: {criSocket: "npipe:////./pipe/containerd-containerd"}}}}}
`
	const windowsClass = `{class: windows,
  bootstrap: {templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: windows}},
  infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackMachineTemplate, name: dev-test-default-worker-machine}}}`

	ctx, s := t.Context(), sandboxtest.Shared(t)
	c := sandboxtest.NewCluster(t, s, "capo")
	secret := sandbox.Marker("application-credential")
	must(t, c.PutSecret(ctx, "dev-test-cloud-config", cloudsYAML("capo-e2e", secret)))
	files, err := published.Read(map[string]string{"CLUSTER_NAME": c.Name}, published.OpenStackClass, published.OpenStackCluster)
	must(t, err)
	startPublished(t, c, sandboxtest.NewLogin(t, s, c), append(files, windowsBootstrap...),
		published.Edit{Object: "ClusterClass", Path: "/spec/workers/machineDeployments/-", Value: windowsClass},
		published.Edit{Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/-", Value: "{name: win, class: windows, replicas: 1}"},
		published.Variable("cloudConfig", "{nodeFile: ControlPlane}"),
	)

	_, err = c.WaitCondition(ctx, v1alpha1.CloudConfigReadyCondition, metav1.ConditionTrue)
	must(t, err)
	delivered := &corev1.Secret{}
	must(t, c.Workload.Client.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: "cloud-config"}, delivered))
	for place, file := range map[string][]byte{
		"the workload cluster":                         delivered.Data["cloud.conf"],
		"the control plane, which boots with Ignition": c.Nodes(sandbox.ControlPlane)[0].File("/etc/kubernetes/cloud.conf"),
	} {
		config, err := occm.ReadConfig(bytes.NewReader(file))
		if err != nil || config.Global.ApplicationCredentialSecret != secret {
			t.Errorf("the cloud.conf of %s lacks the login (%d bytes, error %v)", place, len(file), err)
		}
	}
}
