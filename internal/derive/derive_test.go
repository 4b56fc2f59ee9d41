package derive_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/store"
	"github.com/capi-latchkey/latchkey/platforms/azure"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	logins      = `{"pullSecrets":[{"name":"pull"}]}`
	identity    = `{"identityID":"/subscriptions/11111111-1111-1111-1111-111111111111/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/%s"}`
	registryKey = "registry.md-win.windows.kubeadm.gz.b64"
)

var (
	platforms = platform.List{azure.Platform{}}
	day       = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
)

// bed is an Azure cluster with one Windows pool, its pull Secret and its derived Secret.
type bed struct {
	t         *testing.T
	variables map[string]string
	pull      string
	created   bool
	secret    corev1.Secret
}

func newBed(t *testing.T) *bed {
	return &bed{t: t, variables: map[string]string{v1alpha1.RegistryAuthVariable: logins}, pull: pullSecret("first"), created: true}
}

func pullSecret(password string) string {
	return fmt.Sprintf(`{"auths":{"registry.example.com":{"username":"ann","password":%q}}}`, password)
}

func (b *bed) cluster() *topology.Cluster {
	object := func(group, kind, spec string) *topology.Object {
		return topology.NewObject(fmt.Appendf(nil, `{"apiVersion":"%s.cluster.x-k8s.io/v1beta1","kind":%q,"spec":%s}`, group, kind, spec))
	}
	c := &topology.Cluster{Namespace: "default", Name: "demo", Infrastructure: object("infrastructure", "AzureCluster", "{}"), ControlPlane: &topology.Object{}}
	for name, value := range b.variables {
		b.must(c.SetVariable(name, []byte(value)))
	}
	p := &topology.Pool{Kind: topology.MachineDeployment, Name: "win", Variables: c.Variables}
	c.AddPool(p)
	if b.created {
		b.must(p.SetTemplates(
			object("infrastructure", "AzureMachineTemplate", `{"template":{"spec":{"osDisk":{"osType":"Windows"}}}}`),
			object("bootstrap", "KubeadmConfigTemplate", "{}"), platforms.Inspect))
	}
	return c
}

func (b *bed) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bed) build() *derive.Result {
	reader := fake.NewClientBuilder().WithObjects(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "pull"}, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(b.pull)},
	}).Build()
	return features.Deriver(platforms).Build(b.t.Context(), b.cluster(), reader)
}

// derive does what the controller does when nothing refers to an old key.
func (b *bed) derive(now time.Time) error {
	result := b.build()
	b.must(result.Apply(&b.secret, result.Unwanted(&b.secret), now))
	return result.Err
}

func (b *bed) revision() string {
	c := b.cluster()
	return features.Deriver(platforms).Input(c).PullRevision(c.Pools[0], store.ReadRevisions(b.secret.Annotations))
}

func wantProblem(t *testing.T, err error, reason string, words ...string) {
	t.Helper()
	p := problem.As(err)
	if p == nil || p.Reason != reason || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(p.Message, word) }) {
		t.Errorf("got %v, want %s with %q", err, reason, words)
	}
}

func TestTheSameSourcesChangeNothing(t *testing.T) {
	b := newBed(t)
	b.must(b.derive(day))
	first := b.secret.DeepCopy()
	b.must(b.derive(day.Add(time.Hour)))
	if first.String() != b.secret.String() {
		t.Error("the Secret changed")
	}
	if keys := slices.Sorted(maps.Keys(b.secret.Data)); !slices.Equal(keys, []string{"install.ps1.gz.b64", registryKey, "salt"}) {
		t.Errorf("got the keys %v", keys)
	}
}

func TestARevisionFollowsTheLoginsAndTellsNothingAboutThem(t *testing.T) {
	b, twin := newBed(t), newBed(t)
	if b.revision() != "" {
		t.Error("there is a revision before anything was derived")
	}
	b.must(b.derive(day))
	twin.must(twin.derive(day))
	first := b.revision()
	if first == "" || first == twin.revision() {
		t.Errorf("two Clusters with one password have the revisions %q and %q", first, twin.revision())
	}

	b.secret.Data["install.ps1.gz.b64"] = []byte("an earlier release's")
	b.must(b.derive(day))
	if b.revision() != first {
		t.Error("a new installer changed the revision")
	}

	b.pull = pullSecret("second")
	b.must(b.derive(day.Add(time.Hour)))
	if since, _ := store.ReadRevisions(b.secret.Annotations).OldestLogins("registry"); b.revision() == first || !since.Equal(day.Add(time.Hour)) {
		t.Errorf("a new password left the revision %s of %s", b.revision(), since)
	}
}

func TestOnlyAnotherIdentityVoidsAProof(t *testing.T) {
	b, plain := newBed(t), fmt.Sprintf(identity, "a")
	revisionWith := func(variable string) string {
		b.variables[v1alpha1.ACRPullVariable] = variable
		b.must(b.derive(day))
		return b.revision()
	}
	first := revisionWith(plain)
	for _, respelled := range []string{strings.Replace(plain, `"/sub`, `"azure:///sub`, 1), fmt.Sprintf(identity, "a ")} {
		if revisionWith(respelled) != first {
			t.Errorf("%s changed the revision", respelled)
		}
	}
	if revisionWith(fmt.Sprintf(identity, "b")) == first {
		t.Error("another identity kept the revision")
	}
}

func TestABrokenSourceKeepsItsLastGoodBundleAndStopsNoOther(t *testing.T) {
	b := newBed(t)
	b.must(b.derive(day))
	good := b.secret.Data[registryKey]

	b.pull, b.variables[v1alpha1.ACRPullVariable] = "{", fmt.Sprintf(identity, "a")
	wantProblem(t, b.derive(day), v1alpha1.SourceInvalidReason, "default/pull")
	if !bytes.Equal(b.secret.Data[registryKey], good) {
		t.Error("the last good bundle was lost")
	}
	c := b.cluster()
	parts := features.Deriver(platforms).Input(c).Parts(c.Pools[0])
	key := parts[len(parts)-1].Key(c.Pools[0])
	if !strings.HasPrefix(key, "acr.") || b.secret.Data[key] == nil {
		t.Errorf("the new bundle %s is missing", key)
	}

	b.variables[v1alpha1.ACRPullVariable] = fmt.Sprintf(identity, "b")
	if unwanted := b.build().Unwanted(&b.secret); !slices.Equal(unwanted, []string{key}) {
		t.Errorf("another identity must have a key of its own, but the unwanted keys are %v", unwanted)
	}
}

func TestADamagedBundleThatCannotBeRebuiltIsWithheldAndReported(t *testing.T) {
	const warning = "no good copy of " + registryKey
	for name, damage := range map[string]func(good []byte) []byte{
		"missing":      func([]byte) []byte { return nil },
		"garbage":      func([]byte) []byte { return []byte("garbage") },
		"cut short":    func(good []byte) []byte { return good[:len(good)/2] },
		"not a bundle": func([]byte) []byte { return node.Pack(registryKey, []byte("text")) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			b.must(b.derive(day))
			source, good := b.pull, b.secret.Data[registryKey]
			b.pull = "{"
			if err := b.derive(day); err == nil || strings.Contains(err.Error(), warning) {
				t.Fatalf("with a good copy, the error is %v", err)
			}

			b.secret.Data[registryKey] = damage(good)
			wantProblem(t, b.derive(day), v1alpha1.SourceInvalidReason, "default/pull", warning)
			if _, kept := b.secret.Data[registryKey]; kept || b.revision() != "" {
				t.Errorf("the key is kept (%t), or its revision (%q)", kept, b.revision())
			}

			b.pull = source
			if b.must(b.derive(day)); !bytes.Equal(b.secret.Data[registryKey], good) {
				t.Error("the bundle did not come back with its source")
			}
		})
	}
}

func TestSourcesAreCheckedBeforeAnyPoolExists(t *testing.T) {
	b := newBed(t)
	b.created, b.variables[v1alpha1.RegistryAuthVariable] = false, `{"pullSecrets":[{"name":"absent","nodes":"Windows"}]}`
	wantProblem(t, b.derive(day), v1alpha1.SourceMissingReason, "default/absent")
}

func hugePullSecret() string {
	var entries []string
	for i := range 60 {
		var password strings.Builder
		for range 40 {
			password.WriteString(rand.Text())
		}
		entries = append(entries, fmt.Sprintf(`"r%d.example.com":{"username":"ann","password":%q}`, i, password.String()))
	}
	return `{"auths":{` + strings.Join(entries, ",") + `}}`
}

func TestABundleTooLargeForUserDataIsRefused(t *testing.T) {
	b := newBed(t)
	b.must(b.derive(day))
	const installer = "install.ps1.gz.b64"
	b.secret.Data[installer] = node.Pack(installer, []byte("an earlier release's, which is smaller"))
	good := maps.Clone(b.secret.Data)
	b.pull = hugePullSecret()
	wantProblem(t, b.derive(day), v1alpha1.TooLargeReason, `MachineDeployment "win"`, "bytes (bundles ", "Azure allows 65535")
	if !maps.EqualFunc(b.secret.Data, good, bytes.Equal) {
		t.Error("the last good bundle, or the installer that it fitted beside, was lost")
	}

	b.variables[v1alpha1.RegistryAuthVariable] = `{"pullSecrets":[{"name":"pull"}],"delivery":"Live"}`
	b.must(b.derive(day))
}

func TestAnEarlierInstallerThatStaysGetsNoNewerBundle(t *testing.T) {
	b := newBed(t)
	b.must(b.derive(day))
	const installer = "install.ps1.gz.b64"
	b.secret.Data[installer] = node.Pack(installer, []byte("an earlier release's"))
	good := maps.Clone(b.secret.Data)
	b.pull = hugePullSecret()
	result := b.build()
	// The ledger serves the last good settings, as this release renders them.
	result.Entries[registryKey] = &derive.Entry{Packed: node.Pack(registryKey, (&node.Bundle{Name: "registry"}).Encode())}
	b.must(result.Apply(&b.secret, nil, day))
	if !maps.EqualFunc(b.secret.Data, good, bytes.Equal) {
		t.Error("the bundle or its installer changed")
	}
}

func TestASecretThatWouldGrowTooLargeIsLeftAsItIs(t *testing.T) {
	b := newBed(t)
	b.must(b.derive(day))
	before := b.secret.String()
	result := &derive.Result{Entries: map[string]*derive.Entry{"large": {Packed: make([]byte, corev1.MaxSecretSize)}}}
	wantProblem(t, result.Apply(&b.secret, nil, day), v1alpha1.TooLargeReason, "1048576")
	if b.secret.String() != before {
		t.Error("the Secret changed")
	}
}

func TestNoVariableLeavesNoData(t *testing.T) {
	b := newBed(t)
	b.must(b.derive(day))
	b.variables = nil
	b.must(b.derive(day))
	if len(b.secret.Data) > 0 {
		t.Errorf("left %v", slices.Collect(maps.Keys(b.secret.Data)))
	}
}

// These are the stored forms of format 1. Every later release must read them.
func TestFormat1StillOpens(t *testing.T) {
	revisions := store.ReadRevisions(map[string]string{v1alpha1.RevisionsAnnotation: `{"` + registryKey + `":{"id":"0123456789ab","since":"2026-01-01T00:00:00Z"}}`})
	if got := revisions[registryKey]; got != (store.Revision{ID: "0123456789ab", Since: day}) {
		t.Errorf("got %+v", got)
	}
	for key, packed := range map[string]string{
		"acr.b64":    "bGF0Y2hrZXktYnVuZGxlIDEgYWNyCmZpbGUgTDJFPSAtCmVuZAo=",
		"acr.gz.b64": "H4sIAAAAAAAAA8tJLEnOyE6t1E0qzUvJSVUwVEhMLuJKywQyfYxcbRV0uVLzUrgAjntZyCYAAAA=",
	} {
		content, err := node.Unpack(key, []byte(packed))
		if err != nil {
			t.Fatal(err)
		}
		if bundle, err := node.ParseBundle(content); err != nil || fmt.Sprintf("%s %q", bundle.Name, bundle.Records) != `acr [{"file" ["/a" ""]}]` {
			t.Errorf("%s: got %+v, %v", key, bundle, err)
		}
	}
}
