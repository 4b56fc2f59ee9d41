package faults

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// newBareCluster prepares for a Cluster that never gets a machine, and so needs no workload cluster.
func newBareCluster(t *testing.T, s *sandbox.Sandbox, name string) *sandbox.Cluster {
	t.Helper()
	namespace, err := s.NewNamespace(t.Context(), name)
	must(t, err)
	return s.Attach(client.ObjectKey{Namespace: namespace, Name: name}, nil)
}

// neighbour is a namespace with Secrets and no Cluster. Latchkey may read it, and has no reason to.
type neighbour struct {
	*sandbox.Cluster
	t *testing.T
	s *sandbox.Sandbox
	// versions are the resource versions of its Secrets.
	versions string
}

func newNeighbour(t *testing.T, s *sandbox.Sandbox) *neighbour {
	t.Helper()
	n := &neighbour{Cluster: newBareCluster(t, s, "neighbour"), t: t, s: s}
	sandboxtest.NewLogin(t, s, n.Cluster)
	must(t, n.PutSecret(t.Context(), "clouds", map[string]string{"clouds.yaml": cloudsYAML(sandbox.Marker("neighbour"))}))
	n.versions = secretVersions(t, s, n.Namespace)
	return n
}

func cloudsYAML(password string) string {
	return fmt.Sprintf(`clouds: {openstack: {auth: {auth_url: "https://127.0.0.1:1/v3", user_id: ann, password: %q, project_id: 5f1c}}}`, password)
}

func secretVersions(t *testing.T, s *sandbox.Sandbox, namespace string) string {
	t.Helper()
	secrets := &corev1.SecretList{}
	must(t, s.Client.List(t.Context(), secrets, client.InNamespace(namespace)))
	var versions []string
	for i := range secrets.Items {
		versions = append(versions, secrets.Items[i].Name+"@"+secrets.Items[i].ResourceVersion)
	}
	return strings.Join(versions, " ")
}

// askedForSecrets reports whether a replica has asked the management cluster for a Secret of that
// namespace by name. Its log has the URL of every request.
func askedForSecrets(t *testing.T, s *sandbox.Sandbox, l *sandbox.Latchkey, namespace string) bool {
	t.Helper()
	return strings.Contains(readLog(t, l), s.Management.Link.Addr()+"/api/v1/namespaces/"+namespace+"/secrets/")
}

func (n *neighbour) wasLeftAlone() {
	n.t.Helper()
	if askedForSecrets(n.t, n.s, n.s.Latchkey, n.Namespace) {
		n.t.Error("Latchkey asked for a Secret of the neighbour's")
	}
	if now := secretVersions(n.t, n.s, n.Namespace); now != n.versions {
		n.t.Errorf("the neighbour's Secrets were %s, and are %s", n.versions, now)
	}
}

func waitFalse(t *testing.T, c *sandbox.Cluster, condition string, fragments ...string) {
	t.Helper()
	_, err := c.WaitCondition(t.Context(), condition, metav1.ConditionFalse, fragments...)
	must(t, err)
}

func TestAVariableReachesNoOtherNamespaceWithoutConsent(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	n, c := newNeighbour(t, s), newBareCluster(t, s, "tenant")
	must(t, c.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Variables: sandbox.Variables{"registryAuth": usePullSecret}}))
	_, err := c.WaitHeld(ctx, "BeforeClusterCreate", "Secret "+c.Namespace+"/pull-secret does not exist")
	must(t, err)

	for _, tc := range []struct{ variable, value string }{
		{"registryAuth", `pullSecrets: [{name: NS/pull-secret}]`},
		{"registryAuth", `pullSecrets: [{name: ../../NS/secrets/pull-secret}]`},
		{"registryAuth", `certificateAuthorities: [{registry: localhost, secret: {name: NS/clouds}}]`},
		{"registryAuth", `pullSecrets: [{name: pull-secret, namespace: ../NS}]`},
		{"cloudConfig", `source: {name: NS/clouds}`},
	} {
		t.Run(tc.variable+" with "+tc.value+" is refused", func(t *testing.T) {
			err := c.SetVariable(ctx, tc.variable, strings.ReplaceAll(tc.value, "NS", n.Namespace))
			if err == nil || !strings.Contains(err.Error(), "variables["+tc.variable+"]") {
				t.Errorf("got the error %v", err)
			}
		})
	}

	t.Log("A source that is not shared gets the answer of one that does not exist.")
	for _, tc := range []struct{ variable, value, name, field string }{
		{"registryAuth", `pullSecrets: [SOURCE]`, "pull-secret", "registryAuth.pullSecrets"},
		{"registryAuth", `pullSecrets: [SOURCE]`, "absent", "registryAuth.pullSecrets"},
		{"registryAuth", `certificateAuthorities: [{registry: localhost, secret: SOURCE}]`, "clouds", "registryAuth.certificateAuthorities"},
		{"cloudConfig", `source: SOURCE`, "clouds", "cloudConfig.source"},
	} {
		must(t, c.SetVariable(ctx, tc.variable, strings.Replace(tc.value, "SOURCE", "{name: "+tc.name+", namespace: "+n.Namespace+"}", 1)))
		waitFalse(t, c, v1alpha1.NodeCredentialsReadyCondition, v1alpha1.SourceMissingReason,
			fmt.Sprintf("Secret %s/%s does not exist or is not shared with the namespace %s, but %s", n.Namespace, tc.name, c.Namespace, tc.field))
		must(t, c.SetVariable(ctx, "registryAuth", "{}"))
	}

	if !askedForSecrets(t, s, s.Latchkey, c.Namespace) {
		t.Error("the log does not show that the tenant's own Secret was asked for, so it can show nothing about the neighbour's")
	}
	n.wasLeftAlone()
}

func TestACloudConfigForAnotherNamespaceGoesToTheWorkloadClusterOnly(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	n, c := newNeighbour(t, s), sandboxtest.NewCluster(t, s, "writer")
	must(t, c.Workload.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: n.Namespace}}))
	must(t, c.PutSecret(ctx, "clouds", map[string]string{"clouds.yaml": cloudsYAML(sandbox.Marker("writer"))}))
	must(t, c.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Variables: sandbox.Variables{
		"cloudConfig": fmt.Sprintf("{verifyLogin: false, takeOver: true, secrets: [{namespace: %s, name: clouds}]}", n.Namespace),
	}}))
	_, err := c.WaitCondition(ctx, v1alpha1.CloudConfigReadyCondition, metav1.ConditionTrue, n.Namespace+"/clouds")
	must(t, err)
	must(t, c.Workload.Client.Get(ctx, client.ObjectKey{Namespace: n.Namespace, Name: "clouds"}, &corev1.Secret{}))
	n.wasLeftAlone()
}

func TestAForgedRequestReadsAndWritesNoSecret(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	n := newNeighbour(t, s)

	got, err := call(ctx, s.HookClient(), s.HookURL()+generatePatches, patchRequest(t, n.Key()))
	if err != nil || len(got.Items) == 0 {
		t.Fatalf("got %+v and the error %v", got, err)
	}

	// The request has all that would pass a Cluster, were it believed.
	request := about(n.Key())
	request.Cluster.Annotations = map[string]string{v1alpha1.SkipChecksAnnotation: sandbox.NextVersion}
	request.Cluster.Spec.Topology = clusterv1.Topology{
		ClassRef: clusterv1.ClusterClassRef{Name: "sandbox"}, Version: sandbox.NextVersion,
		Variables: []clusterv1.ClusterVariable{{Name: "registryAuth", Value: variable("", usePullSecret).Value}},
	}
	request.Cluster.Status.Conditions = []metav1.Condition{{Type: v1alpha1.NodeCredentialsReadyCondition, Status: metav1.ConditionTrue}}
	for _, hook := range lifecycleHooks {
		if got, err := call(ctx, s.HookClient(), s.HookURL()+hook, request); err != nil || !got.held() || !strings.Contains(got.Message, "cannot see Cluster") {
			t.Errorf("%s: got %+v and the error %v", hook, got, err)
		}
	}
	n.wasLeftAlone()
}

func TestASecretOnADerivedNameIsNeitherFilledNorFollowed(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), sandboxtest.Shared(t)
	n, c := newNeighbour(t, s), newBareCluster(t, s, "squatter")
	login := sandboxtest.NewLogin(t, s, c)
	must(t, c.PutSecret(ctx, "clouds", map[string]string{"clouds.yaml": cloudsYAML(sandbox.Marker("squatter"))}))
	state, err := json.Marshal(map[string]any{"salt": "salt", "deliveries": map[string]any{n.Namespace + "/clouds": struct{}{}}})
	must(t, err)

	// The first has no mark of Latchkey's, the second is marked as another Cluster's, and the third has the wrong type.
	squat := func(suffix string, kind corev1.SecretType, purpose, cluster string) {
		secret := secretNamed(client.ObjectKey{Namespace: c.Namespace, Name: c.Name + suffix})
		secret.Type, secret.Data = kind, map[string][]byte{cloudStateKey: state}
		if purpose != "" {
			secret.Labels = map[string]string{v1alpha1.DerivedLabel: purpose, clusterv1.ClusterNameLabel: cluster}
		}
		must(t, s.Client.Create(ctx, secret))
	}
	squat(nodesSuffix, clusterv1.ClusterSecretType, "", "")
	squat(cloudSuffix, clusterv1.ClusterSecretType, "cloud-config", n.Name)
	squat(proofSuffix, corev1.SecretTypeOpaque, "proof", c.Name)
	before := secretVersions(t, s, c.Namespace)

	must(t, c.Create(ctx, sandbox.Spec{Cloud: sandbox.OpenStack, Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: sandbox.Variables{
		"registryAuth": usePullSecret, "cloudConfig": "{verifyLogin: false}",
		"pullCheck": v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: login.Image}}},
	}}))
	for condition, suffix := range map[string]string{
		v1alpha1.NodeCredentialsReadyCondition: nodesSuffix, v1alpha1.CloudConfigReadyCondition: cloudSuffix, v1alpha1.RegistryPullVerifiedCondition: proofSuffix,
	} {
		waitFalse(t, c, condition, v1alpha1.SecretConflictReason, c.Namespace+"/"+c.Name+suffix+" ", "Copy it to another name")
	}
	_, err = c.WaitHeld(ctx, "BeforeClusterCreate", "is not one that Latchkey made")
	must(t, err)
	if now := secretVersions(t, s, c.Namespace); now != before {
		t.Errorf("the tenant's Secrets were %s, and are %s", before, now)
	}
	n.wasLeftAlone()
}
