package cloudconfig

import (
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

const twoSecrets = "secrets: [{}, {name: csi}]"

var csiSecret = client.ObjectKey{Namespace: "kube-system", Name: "csi"}

func consumers() []client.Object {
	return []client.Object{
		cloudController(),
		&appsv1.Deployment{ObjectMeta: inKubeSystem("both"), Spec: appsv1.DeploymentSpec{Template: mounting("cloud-config", "csi")}},
		&appsv1.StatefulSet{ObjectMeta: inKubeSystem("cinder"), Spec: appsv1.StatefulSetSpec{Template: mounting("csi")}},
		&appsv1.Deployment{ObjectMeta: inKubeSystem("dns"), Spec: appsv1.DeploymentSpec{Template: mounting("other")}},
		&appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "app", Name: "namesake"}, Spec: appsv1.DeploymentSpec{Template: mounting("cloud-config")}},
	}
}

func TestEachChangeRestartsJustTheConsumersOnce(t *testing.T) {
	b := newBed(t, twoSecrets, consumers()...)
	b.syncs()
	b.wantRestarts(nil)
	for i, change := range []func(){
		func() { b.setPassword("second") },
		func() { b.setPassword("first") },
		func() { b.variable += "\nloadBalancer: {provider: ovn}" },
	} {
		change()
		b.syncs()
		b.wantRestarts(map[string]int{"occm": i + 1, "both": i + 1, "cinder": i + 1})
	}
}

func TestRestartsCanBeSwitchedOffAndAreNotMadeUpFor(t *testing.T) {
	b := newBed(t, "restartWorkloads: false", cloudController())
	b.syncs()
	b.setPassword("second")
	b.syncs()
	b.wantPassword(defaultSecret, "second")
	b.variable = "{}"
	b.syncs()
	b.wantRestarts(nil)
}

func TestACrashBeforeAnyWriteStillEndsInExactlyOneRestart(t *testing.T) {
	scenarios := map[string]func(*bed){
		"rotation": func(b *bed) { b.syncs() },
		"take-over": func(b *bed) {
			b.variable += "\ntakeOver: true"
			for _, key := range []client.ObjectKey{defaultSecret, csiSecret} {
				b.must(b.workload.Create(b.Context(), secretAt(key, map[string][]byte{"cloud.conf": []byte("by hand")})))
			}
		},
	}
	for scenario, prepare := range scenarios {
		for survives, crashed := 0, true; crashed && !t.Failed(); survives++ {
			t.Run(fmt.Sprintf("%s after %d writes", scenario, survives), func(t *testing.T) {
				b := newBed(t, twoSecrets, consumers()...)
				prepare(b)
				b.setPassword("second")
				last := b.writes + survives
				b.refuse = func(client.Object) error {
					if b.writes >= last {
						return errors.New("killed")
					}
					return nil
				}
				_, err := b.sync()
				if crashed = err != nil; !crashed && survives < 8 {
					t.Fatal("the reconcile made fewer writes than it must")
				}

				b.refuse = nil
				b.restartLatchkey()
				b.syncs()
				b.wantPassword(defaultSecret, "second")
				b.wantPassword(csiSecret, "second")
				b.wantRestarts(map[string]int{"occm": 1, "both": 1, "cinder": 1})
			})
		}
	}
}

func TestNoConsumerIsRestartedBeforeItsSecretHasChanged(t *testing.T) {
	b := newBed(t, twoSecrets, consumers()...)
	b.syncs()
	b.setPassword("second")
	b.edit(b.workload, csiSecret, func(s *corev1.Secret) { s.Immutable = new(true) })
	b.reports(v1alpha1.DeliveryFailedReason, "kube-system/csi in the workload cluster is immutable")
	b.wantRestarts(map[string]int{"occm": 1, "both": 1})

	b.must(b.workload.Delete(t.Context(), secretAt(csiSecret, nil)))
	b.syncs()
	b.wantRestarts(map[string]int{"occm": 1, "both": 2, "cinder": 1})
}

func TestAPodUsesTheSecretOnlyIfItReadsOneOfOurKeys(t *testing.T) {
	for spec, want := range map[string]bool{
		"volumes: [{secret: {secretName: ours, items: [{key: cloud.conf}]}}]":                   true,
		"volumes: [{secret: {secretName: ours, items: [{key: theirs}]}}]":                       false,
		"volumes: [{projected: {sources: [{configMap: {name: x}}, {secret: {name: ours}}]}}]":   true,
		"volumes: [{configMap: {name: ours}}]":                                                  false,
		"initContainers: [{env: [{valueFrom: {secretKeyRef: {name: ours, key: cloud.conf}}}]}]": true,
		"containers: [{env: [{value: x}, {valueFrom: {secretKeyRef: {name: ours, key: z}}}]}]":  false,
		"containers: [{envFrom: [{secretRef: {name: ours}}]}]":                                  true,
	} {
		var pod corev1.PodSpec
		if err := yaml.UnmarshalStrict([]byte(spec), &pod); err != nil {
			t.Fatal(err)
		}
		if got := usesSecret(&pod, "ours", []string{"cloud.conf"}); got != want {
			t.Errorf("%s: got %t", spec, got)
		}
	}
}
