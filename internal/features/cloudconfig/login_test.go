package cloudconfig

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/netguard"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

func TestARefusedLoginIsTriedOnceAndNotDelivered(t *testing.T) {
	b := newKeystoneBed(t, "{}", cloudController())
	b.syncs()
	for _, password := range []string{"wrong", "worse", "wrong"} {
		b.setPassword(password)
		b.reports(v1alpha1.CloudLoginRefusedReason, "The last good config stays")
		b.restartLatchkey()
		b.cluster.UID += "-moved"
	}
	b.setPassword("first")
	b.syncs()
	b.wantPassword(defaultSecret, "first")
	b.wantRestarts(nil)
	for _, password := range []string{"first", "wrong", "worse"} {
		b.wantAttempts(password, 1)
	}
}

func TestARefusedFirstLoginIsNotDeliveredUntilTheAnnotationHasItTriedAgain(t *testing.T) {
	b := newKeystoneBed(t, "{}")
	b.setPassword("early")
	b.reports(v1alpha1.CloudLoginRefusedReason, v1alpha1.RetryLoginAnnotation)
	b.user.SetPassword("early")
	b.reports(v1alpha1.CloudLoginRefusedReason, "Secret team/clouds")
	if len(b.get(b.workload, defaultSecret).Data) > 0 || len(b.get(b.management, derivedKey).Data) != 1 {
		t.Fatal("the refused login reached the workload cluster or the node files")
	}

	b.edit(b.management, sourceKey, func(s *corev1.Secret) { s.Annotations = map[string]string{v1alpha1.RetryLoginAnnotation: "1"} })
	b.syncs()
	b.wantPassword(defaultSecret, "early")
	b.wantAttempts("early", 2)
}

func TestAFleetTriesASharedLoginOnce(t *testing.T) {
	b := newKeystoneBed(t, "{}")
	b.setPassword("wrong")
	for i := range 20 {
		b.cluster.Name = fmt.Sprint("cluster-", i)
		b.reports(v1alpha1.CloudLoginRefusedReason, "refused")
	}
	b.wantAttempts("wrong", 1)
}

func TestACrashLoopDoesNotLockTheAccount(t *testing.T) {
	b := newKeystoneBed(t, "{}")
	b.setPassword("wrong")
	for range 5 {
		attempts := b.keystone.Attempts("wrong")
		b.refuse = func(client.Object) error {
			if b.keystone.Attempts("wrong") > attempts {
				return errors.New("killed")
			}
			return nil
		}
		_, _ = b.sync()
		b.restartLatchkey()
	}
	b.wantAttempts("wrong", maxAttempts)
}

func TestNoLoginIsTriedWhileItsVerdictCannotBeKept(t *testing.T) {
	b := newKeystoneBed(t, "{}")
	b.refuse = func(client.Object) error { return errors.New("over quota") }
	if _, err := b.sync(); err == nil {
		t.Error("the failed write is not reported")
	}
	b.refuse = nil
	b.must(b.management.Create(t.Context(), secretAt(derivedKey, map[string][]byte{"theirs": []byte("x")})))
	b.reports(v1alpha1.SecretConflictReason, derivedKey.Name)
	b.wantAttempts("first", 0)
}

func TestAnUnreachableKeystoneIsNoRefusal(t *testing.T) {
	b := newBed(t, "{}")
	if message := b.syncs(); !strings.Contains(message, "unverified") {
		t.Errorf("the message is %q", message)
	}
	b.wantPassword(defaultSecret, "first")
}

func TestAServerErrorDoesNotLetANewLoginReplaceAGoodOne(t *testing.T) {
	b := newKeystoneBed(t, "{}")
	b.syncs()
	b.failKeystone()
	b.user.SetPassword("second")
	b.setPassword("second")
	for range maxAttempts + 1 {
		b.restartLatchkey()
		b.reports(v1alpha1.CloudFailingReason, "The last good config stays")
	}
	b.wantPassword(defaultSecret, "first")
	b.keystone.Intercept(nil)
	b.restartLatchkey()
	b.syncs()
	b.wantPassword(defaultSecret, "second")
}

func TestTheCheckCanBeSwitchedOff(t *testing.T) {
	b := newKeystoneBed(t, "verifyLogin: false")
	b.setPassword("wrong")
	b.syncs()
	b.wantPassword(defaultSecret, "wrong")
	b.wantAttempts("wrong", 0)
}

func TestALoginThatHangsIsBoundedAndHoldsUpNoOther(t *testing.T) {
	b := newBed(t, "{}")
	s, err := open(t.Context(), b.env.NewPass(&reconcile.Controller{Condition: condition}, &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "stuck"}}))
	b.must(err)
	bounded, answer, done := make(chan bool), make(chan platform.Answer), make(chan error)
	go func() {
		done <- b.r.logins.admit(t.Context(), s, &platform.Login{Try: func(ctx context.Context, _ netguard.Dialer) platform.Answer {
			_, hasDeadline := ctx.Deadline()
			bounded <- hasDeadline
			return <-answer
		}})
	}()
	if !<-bounded {
		t.Error("the attempt has no deadline")
	}
	b.syncs()
	b.wantPassword(defaultSecret, "first")
	answer <- platform.Unanswered
	b.must(<-done)
}
