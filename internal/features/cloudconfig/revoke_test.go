package cloudconfig

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// leavesBehind wants the Event that tells of credentials which are left to expire.
func (b *bed) leavesBehind(words string, during func()) {
	b.Helper()
	b.events.Events = make(chan string, 100)
	during()
	for len(b.events.Events) > 0 {
		if event := <-b.events.Events; strings.Contains(event, "latchkey/team/demo/") && strings.Contains(event, "to expire") && strings.Contains(event, words) {
			return
		}
	}
	b.Errorf("no Event has %q", words)
}

func TestAPodWhoseCredentialHasEndedIsNotHealthy(t *testing.T) {
	b := newKeystoneBed(t, "{applicationCredential: {lifetimeHours: 24}, restartWorkloads: false}")
	b.syncs()
	expiry := func() string {
		return b.get(b.management, derivedKey).Annotations[v1alpha1.CredentialExpiresAnnotation]
	}
	pod, first := b.startPod("old"), expiry()
	b.ahead = 13 * time.Hour
	if b.syncs(); expiry() != first {
		t.Errorf("the metric would say %s, while the pod's credential ends at %s", expiry(), first)
	}
	b.ahead = 26 * time.Hour
	b.reports(v1alpha1.CredentialExpiredReason, "kube-system/old")
	b.must(b.workload.Delete(t.Context(), pod))
	if b.syncs(); expiry() <= first {
		t.Errorf("the metric would still say %s", expiry())
	}

	b.startPod("new")
	b.user.DeleteCredential(b.wantOnlyTheDelivered())
	b.restartLatchkey()
	b.reports(v1alpha1.CredentialExpiredReason, "kube-system/new")
}

func TestACredentialThatTheSourceCanNoLongerReachIsNamed(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.syncs()
	ann := b.user
	b.use(b.keystone, "bob")
	b.deleteCluster()
	b.leavesBehind(ann.ID, func() { b.finalizes() })
}

func TestOnlyASecretWithAnOldCredentialHoldsUpItsRevocation(t *testing.T) {
	b := newKeystoneBed(t, "{applicationCredential: {}, secrets: [{}, {namespace: manila, format: Manila}]}")
	noNamespace := func(o client.Object) error {
		if o.GetNamespace() == "manila" {
			return apierrors.NewNotFound(corev1.Resource("namespaces"), "manila")
		}
		return nil
	}
	b.refuse = noNamespace
	b.reports(v1alpha1.DeliveryFailedReason, "no namespace manila")
	first := b.wantOnlyTheDelivered()
	b.askForRotation("1")
	if b.reports(v1alpha1.DeliveryFailedReason, "no namespace manila"); b.wantOnlyTheDelivered() == first {
		t.Error("the credential was not replaced")
	}

	b.refuse = nil
	b.syncs()
	b.edit(b.workload, client.ObjectKey{Namespace: "manila", Name: "csi-manila-secrets"}, func(s *corev1.Secret) { s.Immutable = new(true) })
	b.askForRotation("2")
	b.reports(v1alpha1.DeliveryFailedReason, "not revoked until then")
	b.wantCredentials(2)
}

func TestAVariableThatComesBackKeepsACredentialThatWasNotRevoked(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.syncs()
	first := b.wantOnlyTheDelivered()
	b.failKeystone()
	if err := b.r.cleanUp(t.Context(), b.pass()); err == nil {
		t.Error("the failed revocation is not reported")
	}
	b.keystone.Intercept(nil)
	b.restartLatchkey()
	b.setAuth("{}")
	b.reports(v1alpha1.SourceInvalidReason, "stays in place")
	b.setPassword("first")
	if b.syncs(); b.wantOnlyTheDelivered() != first {
		t.Error("the credential has changed")
	}
}

func TestASourceThatNeverMintedIsGivenUp(t *testing.T) {
	b := newKeystoneBed(t, minting)
	b.syncs()
	b.must(b.management.Create(t.Context(), secretAt(client.ObjectKey{Namespace: "team", Name: "typo"}, map[string][]byte{
		"clouds.yaml": fmt.Appendf(nil, "clouds: {prod: {auth: {auth_url: %q, user_id: u, password: p, project_id: p}}}", b.keystone.URL),
	})))
	b.variable = "{applicationCredential: {}, source: {name: typo}}"
	b.reports(v1alpha1.MintingFailedReason, "team/typo")
	b.variable = minting
	b.reports(v1alpha1.RevocationFailedReason, "team/typo")
	b.ahead = giveUpAfter
	b.leavesBehind("team/typo", func() { b.syncs() })
	b.wantOnlyTheDelivered()
}
