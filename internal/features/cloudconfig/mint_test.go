package cloudconfig

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cpo "k8s.io/cloud-provider-openstack/pkg/client"
	occm "k8s.io/cloud-provider-openstack/pkg/openstack"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const minting = "applicationCredential: {}"

// delivered returns the login in the workload cluster, as the cloud controller reads it.
func (b *bed) delivered() cpo.AuthOpts {
	b.Helper()
	config, err := occm.ReadConfig(bytes.NewReader(b.get(b.workload, defaultSecret).Data["cloud.conf"]))
	b.must(err)
	return config.Global
}

// wantOnlyTheDelivered wants Keystone to hold the workload cluster's credential and no other, and returns its ID.
func (b *bed) wantOnlyTheDelivered() string {
	b.Helper()
	login, all := b.delivered(), b.user.Credentials()
	if len(all) != 1 || all[0].ID != login.ApplicationCredentialID || login.Password != "" {
		b.Fatalf("the workload cluster has the credential %q, and Keystone has %+v", login.ApplicationCredentialID, all)
	}
	_, err := b.keystone.Roles(login.ApplicationCredentialID, login.ApplicationCredentialSecret)
	b.must(err)
	return all[0].ID
}

func (b *bed) wantCredentials(want int) {
	b.Helper()
	if all := b.user.Credentials(); len(all) != want {
		b.Fatalf("Keystone has %+v, want %d", all, want)
	}
}

func (b *bed) editCluster(change func(*clusterv1.Cluster)) {
	b.Helper()
	change(b.cluster)
	b.must(b.management.Update(b.Context(), b.cluster))
}

func (b *bed) askForRotation(value string) {
	b.editCluster(func(c *clusterv1.Cluster) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, v1alpha1.RotateCredentialAnnotation, value)
	})
}

func (b *bed) startPod(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: inKubeSystem(name), Spec: mounting("cloud-config").Spec}
	pod.UID, pod.Spec.NodeName = types.UID(name), "node"
	b.must(b.workload.Create(b.Context(), pod))
	return pod
}

func (b *bed) failKeystone() {
	b.keystone.Intercept(func(*http.Request) int { return http.StatusServiceUnavailable })
}

func (b *bed) deleteCluster() {
	b.must(b.management.Delete(b.Context(), b.cluster))
	b.must(b.management.Get(b.Context(), client.ObjectKeyFromObject(b.cluster), b.cluster))
}

// finalizes runs the pass for a Cluster that is being deleted, and reports whether it has gone.
func (b *bed) finalizes() bool {
	b.Helper()
	b.must(b.r.finalize(b.Context(), b.pass()))
	return apierrors.IsNotFound(b.management.Get(b.Context(), client.ObjectKeyFromObject(b.cluster), &clusterv1.Cluster{}))
}

func TestACredentialIsRenewedAtHalfItsLifeAndOutlastsTheSourcesPassword(t *testing.T) {
	b := newKeystoneBed(t, "applicationCredential: {roles: [' Reader '], lifetimeHours: 48}", cloudController())
	message, first := b.syncs(), b.wantOnlyTheDelivered()
	made := b.user.Credentials()[0]
	if life := time.Until(made.ExpiresAt).Round(time.Hour); life != 48*time.Hour || made.Unrestricted || len(made.Roles) != 1 || made.Roles[0].Name != "reader" {
		t.Errorf("the credential is %+v", made)
	}
	if expiry := made.ExpiresAt.Format(time.RFC3339); !strings.Contains(message, expiry) || b.get(b.management, derivedKey).Annotations[v1alpha1.CredentialExpiresAnnotation] != expiry {
		t.Errorf("the expiry %s is not in the annotation, or in %q", expiry, message)
	}

	b.user.SetPassword("second")
	b.setPassword("second")
	b.ahead = 23 * time.Hour
	if b.syncs(); b.wantOnlyTheDelivered() != first {
		t.Error("the credential was replaced before it was due")
	}
	b.wantRestarts(nil)

	b.ahead = 25 * time.Hour
	if b.syncs(); b.wantOnlyTheDelivered() == first {
		t.Error("the credential was not replaced")
	}
	b.wantRestarts(map[string]int{"occm": 1})
}

func TestTheOldCredentialStaysWhileAPodMayHoldIt(t *testing.T) {
	b := newKeystoneBed(t, minting, cloudController())
	b.syncs()
	old := b.startPod("old")
	b.askForRotation("1")
	if message := b.syncs(); !strings.Contains(message, "kube-system/old") {
		t.Errorf("the message is %q", message)
	}
	b.startPod("new")
	b.restartLatchkey()
	b.syncs()
	b.wantCredentials(2)
	b.must(b.workload.Delete(t.Context(), old))
	b.syncs()
	b.wantOnlyTheDelivered()
}

// A step is a write to an API server or a request to Keystone. From the fatal one on, none has any effect.
func TestAKillAtAnyStepEndsWithExactlyOneCredential(t *testing.T) {
	keystone := newKeystoneBed(t, minting).keystone
	for _, rotating := range []bool{false, true} {
		for fatal, killed := int32(1), true; killed; fatal++ {
			b := newBed(t, minting, cloudController())
			b.use(keystone, fmt.Sprint("user-", rotating, fatal))
			before := ""
			if rotating {
				b.syncs()
				before = b.delivered().ApplicationCredentialID
				b.askForRotation("1")
			}
			var steps atomic.Int32
			b.refuse = func(client.Object) error {
				if steps.Add(1) >= fatal {
					return errors.New("killed")
				}
				return nil
			}
			keystone.Intercept(func(*http.Request) int {
				if steps.Add(1) >= fatal {
					return http.StatusBadGateway
				}
				return 0
			})
			_, _ = b.sync()
			if killed = steps.Load() >= fatal; !killed && fatal < 8 {
				t.Fatalf("there are only %d steps", fatal)
			}
			if login := b.delivered(); rotating {
				if _, err := keystone.Roles(login.ApplicationCredentialID, login.ApplicationCredentialSecret); err != nil {
					t.Fatalf("after a kill at step %d the workload cluster has no valid credential: %v", fatal, err)
				}
			}

			t.Logf("rotating: %t, killed at step %d", rotating, fatal)
			b.refuse = nil
			keystone.Intercept(nil)
			b.restartLatchkey()
			if b.syncs(); b.wantOnlyTheDelivered() == before {
				t.Fatal("the rotation was lost")
			}
			if rotating {
				b.wantRestarts(map[string]int{"occm": 1})
			}
		}
	}
}

func TestADeletedCredentialAndALostRecordAreReplacedAndNoOtherIsTouched(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.syncs()
	b.user.DeleteCredential(b.wantOnlyTheDelivered())
	b.restartLatchkey()
	b.syncs()
	b.wantOnlyTheDelivered()

	theirs := []string{b.user.AddCredential("by hand", "x", nil).ID, b.user.AddCredential("latchkey/team/demo/elsewhere/x", "x", nil).ID}
	b.must(b.management.Delete(t.Context(), b.get(b.management, derivedKey)))
	b.syncs()
	for _, id := range theirs {
		b.user.DeleteCredential(id)
	}
	b.wantOnlyTheDelivered()
}

func TestASourceThatCannotMintIsNeverCopied(t *testing.T) {
	b := newKeystoneBed(t, "applicationCredential: {roles: [member, auditor]}")
	b.reports(v1alpha1.MintingFailedReason, `lacks the role "auditor"`)

	b.variable = minting
	b.setAuth(fmt.Sprintf("{auth_url: %q, application_credential_id: %q, application_credential_secret: s3cret}", b.keystone.URL, b.user.AddCredential("own", "s3cret", nil).ID))
	b.reports(v1alpha1.MintingFailedReason, "restricted")

	b.setPassword("wrong")
	b.reports(v1alpha1.CloudLoginRefusedReason, "refused")
	b.wantAttempts("wrong", 1)
	if data := b.get(b.workload, defaultSecret).Data; len(data) > 0 {
		t.Errorf("the workload cluster got %q", data)
	}
	b.wantCredentials(1)
}

func TestARotationThatFailsKeepsTheCredentialAndRepairsDrift(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.syncs()
	first := b.wantOnlyTheDelivered()
	b.failKeystone()
	b.askForRotation("1")
	b.drift()
	b.reports(v1alpha1.MintingFailedReason, "expires at")
	if b.wantOnlyTheDelivered() != first {
		t.Error("the credential has changed")
	}
	b.keystone.Intercept(nil)
	b.restartLatchkey()
	if b.syncs(); b.wantOnlyTheDelivered() == first {
		t.Error("the rotation was lost")
	}
}

func TestRemovingTheFieldOrTheVariableRevokes(t *testing.T) {
	b := newKeystoneBed(t, "{}")
	wantNothingLeft := func() {
		t.Helper()
		b.wantCredentials(0)
		if len(b.cluster.Finalizers)+len(b.cluster.Annotations) > 0 {
			t.Errorf("the Cluster has %v and %v", b.cluster.Finalizers, b.cluster.Annotations)
		}
	}
	b.syncs()
	wantNothingLeft()

	b.variable = minting
	b.syncs()
	b.wantOnlyTheDelivered()
	b.variable = "{}"
	b.syncs()
	b.wantPassword(defaultSecret, "first")
	wantNothingLeft()

	b.variable = minting
	b.syncs()
	b.must(b.r.cleanUp(t.Context(), b.pass()))
	wantNothingLeft()
}

func TestADeletedClusterIsRevokedOnlyOnceItIsTornDown(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.editCluster(func(c *clusterv1.Cluster) { c.Finalizers = []string{clusterv1.ClusterFinalizer} })
	b.syncs()
	b.deleteCluster()
	// A foreground deletion takes the derived Secret first.
	b.must(b.management.Delete(t.Context(), b.get(b.management, derivedKey)))
	b.finalizes()
	b.wantCredentials(1)
	b.editCluster(func(c *clusterv1.Cluster) {
		c.Finalizers = slices.DeleteFunc(c.Finalizers, func(name string) bool { return name == clusterv1.ClusterFinalizer })
	})
	if !b.finalizes() {
		t.Error("the Cluster is still there")
	}
	b.wantCredentials(0)
}

func TestAKeystoneThatIsDownDelaysADeletionForTenMinutes(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.syncs()
	b.failKeystone()
	b.deleteCluster()
	for _, minutes := range []time.Duration{0, 9, 11} {
		b.ahead = minutes * time.Minute
		b.restartLatchkey()
		if gone := b.finalizes(); gone != (minutes > 10) {
			t.Errorf("after %d minutes the Cluster has gone: %t", minutes, gone)
		}
	}
}

func TestTheExpiryOfAUsersOwnCredentialIsShown(t *testing.T) {
	b := newKeystoneBed(t, "{}")
	expires := time.Now().Add(time.Hour).UTC().Truncate(time.Second)
	b.setAuth(fmt.Sprintf("{auth_url: %q, application_credential_id: %q, application_credential_secret: s3cret}", b.keystone.URL, b.user.AddCredential("own", "s3cret", &expires).ID))
	want := expires.Format(time.RFC3339)
	if message := b.syncs(); !strings.Contains(message, want) || b.get(b.management, derivedKey).Annotations[v1alpha1.CredentialExpiresAnnotation] != want {
		t.Errorf("the expiry %s is not in the annotation, or in %q", want, message)
	}
	b.ahead = 2 * time.Hour
	b.reports(v1alpha1.CredentialExpiredReason, want)
}

func TestASourceThatGoesBadShowsBeforeTheCredentialIsDue(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.syncs()
	b.user.SetPassword("changed")
	b.restartLatchkey()
	b.reports(v1alpha1.CloudLoginRefusedReason, "The current credential stays")

	b.variable = "{applicationCredential: {}, verifyLogin: false}"
	b.setPassword("untried")
	b.syncs()
	b.wantAttempts("untried", 0)

	b.variable = minting
	b.user.SetPassword("first")
	b.setPassword("first")
	b.restartLatchkey()
	b.syncs()

	ca, err := testregistry.NewCA()
	b.must(err)
	b.ca = ca.PEM()
	b.setPassword("first")
	if message := b.syncs(); !strings.Contains(message, "unverified") {
		t.Errorf("with another CA the message is %q", message)
	}
}
