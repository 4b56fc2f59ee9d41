package cloudconfig

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

func TestKeysOfOthersStayAndOursGoWhenNoLongerWanted(t *testing.T) {
	b := newBed(t, "secrets: [{cloudsYAML: {}}]", secretAt(defaultSecret, map[string][]byte{"theirs": []byte("x")}))
	wantKeys := func(want ...string) {
		t.Helper()
		b.syncs()
		if got := slices.Sorted(maps.Keys(b.get(b.workload, defaultSecret).Data)); !slices.Equal(got, want) {
			t.Errorf("got the keys %v, want %v", got, want)
		}
	}
	wantKeys("ca.crt", "cloud.conf", "clouds.conf", "clouds.yaml", "theirs")
	b.variable = "{}"
	wantKeys("ca.crt", "cloud.conf", "theirs")
}

func TestAForeignConfigIsTakenOverOnlyWhenTheUserSaysSo(t *testing.T) {
	b := newBed(t, twoSecrets, cloudController(), secretAt(defaultSecret, map[string][]byte{"cloud.conf": []byte("by hand")}))
	b.reports(v1alpha1.ForeignConfigReason, "cloudConfig.takeOver")
	if got := b.get(b.workload, defaultSecret); string(got.Data["cloud.conf"]) != "by hand" || len(got.Data) != 1 || len(got.Labels) > 0 {
		t.Fatalf("the Secret was changed: %v", got)
	}
	b.wantPassword(csiSecret, "first")

	b.variable += "\ntakeOver: true"
	b.syncs()
	b.variable = twoSecrets
	b.drift()
	b.syncs()
	b.wantPassword(defaultSecret, "first")
	b.wantRestarts(map[string]int{"occm": 1})
}

func TestDriftIsRepairedWithoutARestartEvenWhileTheSourceIsBroken(t *testing.T) {
	b := newBed(t, "{}", cloudController())
	b.syncs()
	nodeFile := b.get(b.management, derivedKey).Data["cloud.conf.linux.b64"]
	b.must(b.management.Delete(t.Context(), secretAt(sourceKey, nil)))
	b.edit(b.management, derivedKey, func(s *corev1.Secret) { s.Data["cloud.conf.linux.b64"] = []byte("damaged") })
	for _, damage := range []func(){
		b.drift,
		func() { b.must(b.workload.Delete(t.Context(), secretAt(defaultSecret, nil))) },
		func() {
			b.edit(b.workload, defaultSecret, func(s *corev1.Secret) { *s = *secretAt(defaultSecret, nil) })
		},
	} {
		damage()
		b.reports(v1alpha1.SourceMissingReason, "The last good config stays")
		b.wantPassword(defaultSecret, "first")
	}
	b.wantRestarts(nil)
	if got := b.get(b.management, derivedKey).Data["cloud.conf.linux.b64"]; len(got) == 0 || !bytes.Equal(got, nodeFile) {
		t.Errorf("the node file is now %q", got)
	}
}

func TestARivalIsReportedAndNotFoughtInALoop(t *testing.T) {
	b := newBed(t, "{}")
	clock := clocktesting.NewFakeClock(time.Now())
	b.r.repairs.clock = clock
	b.syncs()
	for range maxRepairs {
		b.drift()
		b.syncs()
	}
	b.drift()
	before := b.writes
	b.reports(v1alpha1.RivalWriterReason, "kube-system/cloud-config")
	if b.writes != before {
		t.Error("the rival was overwritten again")
	}

	b.setPassword("second")
	b.syncs()
	b.wantPassword(defaultSecret, "second")

	b.drift()
	b.reports(v1alpha1.RivalWriterReason, "keeps being changed")
	clock.Step(repairWindow)
	b.syncs()
	b.wantPassword(defaultSecret, "second")
}

func TestALostOrDamagedRecordCostsNoRestartAndMissesNone(t *testing.T) {
	for damage, apply := range map[string]func(*bed){
		"deleted": func(b *bed) { b.must(b.management.Delete(b.Context(), secretAt(derivedKey, nil))) },
		"garbled": func(b *bed) {
			b.edit(b.management, derivedKey, func(s *corev1.Secret) { s.Data[stateKey] = []byte("{") })
		},
		"altered": func(b *bed) {
			b.edit(b.management, derivedKey, func(s *corev1.Secret) {
				s.Data[stateKey] = bytes.Replace(s.Data[stateKey], []byte(`"salt":"`), []byte(`"salt":"x`), 1)
			})
		},
	} {
		t.Run(damage, func(t *testing.T) {
			b := newBed(t, "{}", cloudController())
			b.syncs()
			apply(b)
			b.syncs()
			b.wantRestarts(nil)

			apply(b)
			b.setPassword("second")
			b.syncs()
			b.wantPassword(defaultSecret, "second")
			b.wantRestarts(map[string]int{"occm": 1})
		})
	}
}

func TestAStatusThatAMoveHasEmptiedChangesNothing(t *testing.T) {
	b := newKeystoneBed(t, "{}", cloudController())
	const status = `{"ready": true, "network": {"id": "net", "subnets": [{"id": "sub"}]}}`
	b.status = status
	b.syncs()
	before := b.writes
	b.restartLatchkey()
	b.status = "{}"
	b.reports(v1alpha1.WaitingForInfrastructureReason, "network")
	b.status = status
	b.syncs()
	if b.writes != before {
		t.Errorf("%d writes", b.writes-before)
	}
	b.wantAttempts("first", 1)
}

func TestTheNodeFilesDoNotWaitForTheWorkloadCluster(t *testing.T) {
	b := newBed(t, "nodeFile: ControlPlane")
	b.disconnected = true
	b.reports(v1alpha1.WaitingForAPIServerReason, "API server")
	if len(b.get(b.management, derivedKey).Data["cloud.conf.linux.b64"]) == 0 {
		t.Error("the first control plane machine would wait for ever")
	}
}

func TestAWorkloadClustersWordsDoNotReachTheCondition(t *testing.T) {
	b := newBed(t, "{}")
	b.refuse = func(o client.Object) error {
		if o.GetNamespace() == "kube-system" {
			return apierrors.NewForbidden(corev1.Resource("secrets"), o.GetName(), errors.New("a policy quotes password = first"))
		}
		return nil
	}
	b.reports(v1alpha1.DeliveryFailedReason, "403")
	if _, err := b.sync(); strings.Contains(err.Error(), "first") {
		t.Error(err)
	}
}

func TestASecretThatIsNoLongerWantedIsHandedOver(t *testing.T) {
	b := newBed(t, twoSecrets)
	wantHandedOver := func(key client.ObjectKey) {
		t.Helper()
		b.wantPassword(key, "first")
		if got := b.get(b.workload, key); len(got.Labels)+len(got.Annotations) > 0 {
			t.Errorf("Secret %s still has our marks", key)
		}
	}
	b.syncs()
	b.variable = "{}"
	b.syncs()
	wantHandedOver(csiSecret)

	conditions.Set(b.cluster, metav1.Condition{Type: v1alpha1.CloudConfigReadyCondition, Status: metav1.ConditionFalse, Reason: "Any"})
	b.must(b.management.Status().Update(t.Context(), b.cluster))
	for _, b.disconnected = range []bool{true, false} {
		outcome, err := b.r.run(t.Context(), b.pass())
		if !b.disconnected {
			b.must(err)
		}
		hasCondition, hasRecord := outcome != reconcile.Absent, len(b.get(b.management, derivedKey).Data) > 0
		if hasCondition != b.disconnected || hasRecord != b.disconnected {
			t.Errorf("disconnected: %t, but the condition is there: %t, and the derived Secret: %t", b.disconnected, hasCondition, hasRecord)
		}
	}
	wantHandedOver(defaultSecret)
}
