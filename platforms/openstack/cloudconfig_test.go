package openstack

import (
	"bytes"
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

func decoded(t *testing.T, value []byte) []byte {
	t.Helper()
	content, err := base64.StdEncoding.DecodeString(string(value))
	must(t, err)
	return content
}

func TestEachSecretGetsItsKeysAndAPathThatIsRightThere(t *testing.T) {
	config, err := deriveFrom(t, `secrets:
- {}
- {key: second.conf}
- {namespace: csi, name: creds, key: config, caKey: ca-bundle.pem, mountPath: /etc/openstack/, cloudsYAML: {cloudName: openstack}}`,
		cloudsWith(credential), newCA(t))
	must(t, err)
	keys := map[string][]string{}
	for _, secret := range config.Secrets {
		keys[secret.String()] = slices.Sorted(maps.Keys(secret.Data))
	}
	if diff := cmp.Diff(map[string][]string{
		"kube-system/cloud-config": {"ca.crt", "cloud.conf", "second.conf"},
		"csi/creds":                {"ca-bundle.pem", "clouds.conf", "clouds.yaml", "config"},
	}, keys); diff != "" {
		t.Fatal(diff)
	}

	creds := config.Secrets[1].Data
	for _, test := range []struct {
		file []byte
		want string
	}{
		{config.Secrets[0].Data["second.conf"], "/etc/config/ca.crt"},
		{creds["config"], "/etc/openstack/ca-bundle.pem"},
		{creds["clouds.conf"], "/etc/openstack/ca-bundle.pem"},
		{decoded(t, config.NodeFiles["cloud.conf.linux.b64"]), "/etc/kubernetes/cloud-ca.crt"},
		{decoded(t, config.NodeFiles["cloud.conf.windows.b64"]), "C:/etc/kubernetes/cloud-ca.crt"},
	} {
		if got, _ := readBack(t, test.file); got.Global.CAFile != test.want {
			t.Errorf("ca-file is %q, want %q", got.Global.CAFile, test.want)
		}
	}
	if got := gjson.GetBytes(toJSON(t, string(creds["clouds.yaml"])), "clouds.openstack.cacert").String(); got != "/etc/openstack/ca-bundle.pem" {
		t.Errorf("cacert is %q", got)
	}
	if !bytes.Equal(decoded(t, config.NodeFiles["ca.crt.b64"]), creds["ca-bundle.pem"]) {
		t.Error("the nodes get another CA")
	}
}

func TestTheOtherCloudsAreInNoOutput(t *testing.T) {
	config, err := deriveFrom(t, "{nodeFile: All, secrets: [{cloudsYAML: {}}]}", `# FOREIGN comment
clouds:
  FOREIGN-admin: &admin
    auth: &login {auth_url: "https://keystone.example.com/v3", user_id: FOREIGN-user, password: FOREIGN-password}
    region_name: north
    note: FOREIGN-note
  prod:
    <<: *admin
    auth: {<<: *login, application_credential_id: 0123, application_credential_secret: no}
---
clouds: {prod: FOREIGN-document}
`, "")
	must(t, err)
	outputs := slices.Collect(maps.Values(config.Secrets[0].Data))
	for _, file := range config.NodeFiles {
		outputs = append(outputs, decoded(t, file))
	}
	if all := bytes.Join(outputs, nil); len(outputs) != 6 || bytes.Contains(all, []byte("FOREIGN")) {
		t.Errorf("the %d outputs are:\n%s", len(outputs), all)
	}
	want := toJSON(t, `clouds: {prod: {auth_type: v3applicationcredential, identity_api_version: "3", region_name: north,
  auth: {auth_url: "https://keystone.example.com/v3", application_credential_id: "0123", application_credential_secret: "no"}}}`)
	if diff := cmp.Diff(string(want), string(toJSON(t, string(config.Secrets[0].Data["clouds.yaml"])))); diff != "" {
		t.Error(diff)
	}
}

func identityObjects(t testing.TB) []client.Object {
	t.Helper()
	shared := cloudsSecret("shared", cloudsWith("user_id: shared, password: s3cret"), "")
	shared.Namespace = "platform"
	objects := []client.Object{
		shared,
		cloudsSecret("clouds", cloudsWith("user_id: builder, password: s3cret", "region_name: file"), ""),
		cloudsSecret("weak", cloudsWith("user_id: weak, password: s3cret")+"  other: {auth: {auth_url: 'https://other.example.com', user_id: other, password: s3cret}}", ""),
		cloudsSecret("broken", "clouds: [", ""),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "keyless"}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team", Labels: map[string]string{"tier": "gold"}}},
	}
	for name, identity := range map[string]struct{ allowCopy, secret, selector string }{
		"open":     {"true", "shared", "null"},
		"gold":     {"true", "shared", "{matchLabels: {tier: gold}}"},
		"silver":   {"true", "shared", "{matchLabels: {tier: silver}}"},
		"use-only": {"", "shared", "{matchLabels: {tier: gold}}"},
		"declined": {"false", "shared", "null"},
		"dangling": {"true", "absent", "null"},
	} {
		o := &unstructured.Unstructured{}
		must(t, o.UnmarshalJSON(toJSON(t, "{apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: OpenStackClusterIdentity, "+
			"spec: {secretRef: {namespace: platform, name: "+identity.secret+"}, namespaceSelector: "+identity.selector+"}}")))
		o.SetName(name)
		if identity.allowCopy != "" {
			o.SetAnnotations(map[string]string{v1alpha1.AllowCopyAnnotation: identity.allowCopy})
		}
		objects = append(objects, o)
	}
	return objects
}

func TestTheLoginComesFromTheRightSecret(t *testing.T) {
	shared := func(name string) string { return "{type: ClusterIdentity, name: " + name + ", cloudName: prod}" }
	const inRegion = "{name: clouds, cloudName: prod, region: ref}"
	tests := []struct {
		name, variable, identityRef string
		user, region                string
		reason, word                string
	}{
		{name: "the identityRef's", identityRef: ownIdentity, user: "builder", region: "file"},
		{name: "its region wins over the file's", identityRef: inRegion, user: "builder", region: "ref"},
		{name: "another Secret, with the identityRef's cloud and region", variable: "source: {name: weak}", identityRef: inRegion, user: "weak", region: "ref"},
		{name: "another Secret, cloud and region", variable: "source: {name: weak, cloudName: other, region: own}", identityRef: inRegion, user: "other", region: "own"},
		{name: "another Secret in place of an identity that is not shared", variable: "source: {name: weak}", identityRef: shared("use-only"), user: "weak"},
		{name: "a shared identity with no selector", identityRef: shared("open"), user: "shared"},
		{name: "a shared identity that selects the namespace", identityRef: shared("gold"), user: "shared"},
		{name: "not one that selects other namespaces", identityRef: shared("silver"), reason: v1alpha1.IdentityNotSharedReason, word: "namespaceSelector"},
		{name: "not one without the annotation", identityRef: shared("use-only"), reason: v1alpha1.IdentityNotSharedReason, word: v1alpha1.AllowCopyAnnotation},
		{name: "not one whose annotation says false", identityRef: shared("declined"), reason: v1alpha1.IdentityNotSharedReason, word: "cloudConfig.source"},
		{name: "a missing identity is named", identityRef: shared("absent"), reason: v1alpha1.SourceMissingReason, word: `OpenStackClusterIdentity "absent"`},
		{name: "an identity's missing Secret is named", identityRef: shared("dangling"), reason: v1alpha1.SourceMissingReason, word: "platform/absent"},
		{name: "a name does not reach another namespace", identityRef: "{name: platform/shared, cloudName: prod}", reason: v1alpha1.SourceInvalidReason, word: "not the name"},
		{name: "a missing Secret is named", variable: "source: {name: shared}", identityRef: ownIdentity, reason: v1alpha1.SourceMissingReason, word: "team/shared"},
		{name: "a missing key is named", variable: "source: {name: keyless}", identityRef: ownIdentity, reason: v1alpha1.SourceMissingReason, word: "no key clouds.yaml"},
	}
	reader := readerOf(identityObjects(t)...)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			c := liveCluster(t, test.variable, test.identityRef, "{ready: true}")
			config, err := Platform{}.CloudConfig(t.Context(), c, reader)
			if test.reason != "" {
				wantProblem(t, err, test.reason, test.word)
				wantProblem(t, Platform{}.CheckSources(t.Context(), c, reader), test.reason, test.word)
				return
			}
			must(t, err)
			if got, _ := readBack(t, cloudConfOf(config)); got.Global.UserID != test.user || got.Global.Region != test.region {
				t.Errorf("got the user %q in the region %q", got.Global.UserID, got.Global.Region)
			}
		})
	}
}

func TestCreationWaitsOnlyForWhatTheVariableNames(t *testing.T) {
	reader := readerOf(identityObjects(t)...)
	for _, test := range []struct{ name, variable, reason string }{
		{"not for the class's identityRef", "{}", ""},
		{"not for a cloud whose name is still unknown", "source: {name: weak}", ""},
		{"not for a sound source", "source: {name: weak, cloudName: other}", ""},
		{"for a missing Secret", "source: {name: absent}", v1alpha1.SourceMissingReason},
		{"for a broken file", "source: {name: broken}", v1alpha1.SourceInvalidReason},
		{"for a missing cloud", "source: {name: weak, cloudName: absent}", v1alpha1.SourceInvalidReason},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := liveCluster(t, test.variable, "{}", "{}")
			for _, c.Infrastructure = range []*topology.Object{
				{Kind: "OpenStackCluster"},
				topology.NewObject(toJSON(t, "{kind: OpenStackClusterTemplate, spec: {template: {spec: {identityRef: {name: placeholder, cloudName: x}}}}}")),
			} {
				if err := (Platform{}).CheckSources(t.Context(), c, reader); test.reason == "" {
					must(t, err)
				} else {
					wantProblem(t, err, test.reason, "Secret team/")
				}
			}
		})
	}
}

func TestALargeCAIsRefusedOnlyWhereNodesNeedIt(t *testing.T) {
	bundle := strings.Repeat(newCA(t), 40)
	config, err := deriveFrom(t, "{}", cloudsWith(credential), bundle)
	must(t, err)
	if string(config.Secrets[0].Data["ca.crt"]) != bundle {
		t.Error("the workload cluster does not get the bundle")
	}
	_, err = deriveFrom(t, "nodeFile: ControlPlane", cloudsWith(credential), bundle)
	wantProblem(t, err, v1alpha1.TooLargeReason, "cacert", "16384")
}

func TestTheFileForAPersonIsMaskedAndWaitsForNothing(t *testing.T) {
	c := liveCluster(t, "nodeFile: ControlPlane", ownIdentity, "{}")
	reader := readerOf(cloudsSecret("clouds", cloudsWith(credential), newCA(t)))
	for _, test := range []struct {
		pool           *topology.Pool
		masked         bool
		secret, caFile string
	}{
		{nil, true, mask, "/etc/config/ca.crt"},
		{&topology.Pool{Kind: topology.MachineDeployment}, false, "s3cret", "/etc/config/ca.crt"},
		{&topology.Pool{Kind: topology.ControlPlane}, true, mask, "/etc/kubernetes/cloud-ca.crt"},
	} {
		file, _, err := Platform{}.CloudConfigFile(t.Context(), c, test.pool, reader, test.masked)
		must(t, err)
		if got, _ := readBack(t, file); got.Global.ApplicationCredentialSecret != test.secret || got.Global.CAFile != test.caFile || got.Global.Password != "" {
			t.Errorf("for %+v got:\n%s", test, file)
		}
	}
}
