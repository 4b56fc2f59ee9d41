package live

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/test/released"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestContainerdRestartsOnOneNodeAtATime(t *testing.T) {
	order := updater.Assignment{Revision: "new", Mode: updater.Final, Restart: true}
	var members []*member
	wanted := map[*member]updater.Assignment{}
	for range 3 {
		m := &member{pod: &corev1.Pod{}}
		m.Node = &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
		members, wanted[m] = append(members, m), order
	}
	step := func(want int) {
		t.Helper()
		changes := orders(members, wanted)
		for m, order := range changes {
			m.pod.Annotations = map[string]string{updater.AssignmentAnnotation: order.String()}
		}
		if len(changes) != want {
			t.Fatalf("%d nodes got an order, want %d", len(changes), want)
		}
	}
	step(1)
	step(0)
	members[0].report = updater.Report{Assignment: order, Result: updater.Done}
	step(1)
	members[1].report = updater.Report{Assignment: order, Result: updater.Failed}
	step(0)
	// A canary does not queue behind the node that failed.
	wanted[members[0]] = updater.Assignment{Revision: "newer", Mode: updater.Trial, Restart: true}
	step(1)
}

func TestAnOutageIsNoVerdictOnARevision(t *testing.T) {
	for _, tc := range []struct {
		failure v1alpha1.PullFailure
		detail  string
		want    revision.Pull
	}{
		{v1alpha1.WrongLogin, "", revision.WrongLogin},
		{v1alpha1.UntrustedCertificate, "", revision.PullDenied},
		{v1alpha1.NoSuchImage, "", revision.PullMissing},
		{v1alpha1.SandboxFailure, "failed to get sandbox image: 401 Unauthorized", revision.WrongLogin},
		{v1alpha1.SandboxFailure, "failed to get sandbox image: connection refused", revision.NoVerdict},
		{v1alpha1.RegistryUnreachable, "", revision.NoVerdict},
		{v1alpha1.DNSFailure, "", revision.NoVerdict},
		{v1alpha1.RateLimited, "", revision.NoVerdict},
		{v1alpha1.TimedOut, "", revision.NoVerdict},
		{v1alpha1.PodRefused, "", revision.NoVerdict},
	} {
		if got := pullOf(&proof.Result{Failure: tc.failure, Detail: tc.detail}); got != tc.want {
			t.Errorf("%+v: got %d", tc, got)
		}
	}
}

func TestACanaryIsProbedAgainOnceItsContainerdHasRestarted(t *testing.T) {
	order, then := updater.Assignment{Revision: "new", Mode: updater.Trial}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	m := &member{pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{updater.AssignmentAnnotation: order.String()}}}}
	m.Pool, m.Node = &cluster.Pool{Pool: &topology.Pool{}}, &corev1.Node{}
	var marks []string
	for i, result := range []updater.Result{updater.RestartPending, updater.RestartPending, updater.Done, updater.Done} {
		m.report = updater.Report{Assignment: order, Result: result, Changed: true}
		m.mark(&m.Node.ObjectMeta, then.Add(time.Duration(i)*time.Hour))
		marks = append(marks, proof.LiveMark(m.Node))
	}
	if marks[0] != marks[1] || marks[1] == marks[2] || marks[2] != marks[3] {
		t.Errorf("the marks are %q", marks)
	}
}

func TestTheFirstReleasesTrialsCarryOn(t *testing.T) {
	pool := &cluster.Pool{Pool: &topology.Pool{Kind: topology.MachineDeployment, Name: "windows", OS: topology.Windows, Provider: topology.Kubeadm}}
	pool.Variables.RegistryAuth = &v1alpha1.RegistryAuth{PullSecrets: []v1alpha1.PullSecret{{Name: "pull-secret"}}}
	edited := released.Object[corev1.Secret](t, "source-pull-secret.yaml")
	edited.Data[corev1.DockerConfigJsonKey] = []byte(`{"auths": {"registry.example.com": {"username": "ann", "password": "wrong-password"}}}`)
	settings, err := registry.Logins(t.Context(), pool.Variables.RegistryAuth, pool.Pool, source.NewSet(fake.NewFakeClient(edited), "default"))
	if err != nil {
		t.Fatal(err)
	}
	for phase, want := range map[string]struct{ canary, rejected bool }{"passed": {}, "trying": {canary: true}, "rejected": {rejected: true}} {
		l := ledger.Open(released.Object[corev1.Secret](t, "secret-nodes.yaml"))
		l.Retry(ledger.Attempt(&clusterv1.Cluster{}), time.Now())
		id := l.AddSettings(settings, time.Now())
		l.Offer(pool.ID(), revision.Traits{Shape: registry.Shape(pool.Pool), Live: true}, id)
		restoreTrials(l, []*cluster.Pool{pool}, released.Object[corev1.ConfigMap](t, "rollout-"+phase+".yaml"), time.Now())
		if r := l.Revisions[id]; (r.Canary != nil) != want.canary || (r.Rejection != nil) != want.rejected {
			t.Errorf("%s: got the canary %v and the rejection %v", phase, r.Canary, r.Rejection)
		}
	}
}

func TestTheFirstReleasesRejectionOfAMirrorStands(t *testing.T) {
	pool := &cluster.Pool{Pool: &topology.Pool{Kind: topology.MachineDeployment, Name: "windows", OS: topology.Windows, Provider: topology.Kubeadm}}
	settings, ok := registry.Decode([]byte(`{"mirrors": [{"registry": "docker.io", "endpoints": [["https", "mirror.example.com", "/v2"]]}]}`))
	l := ledger.Open(released.Object[corev1.Secret](t, "secret-nodes.yaml"))
	id := l.AddSettings(settings, time.Now())
	l.Offer(pool.ID(), revision.Traits{Shape: registry.Shape(pool.Pool), Live: true}, id)
	state := `{"trials": {"` + string(pool.OS) + "/" + l.Digest(settings.FirstReleaseBundle(pool.Pool)) + `": {"phase": "Rejected", "node": "a"}}}`
	restoreTrials(l, []*cluster.Pool{pool}, &corev1.ConfigMap{Data: map[string]string{rolloutKey: state}}, time.Now())
	if !ok || l.Revisions[id].Rejection == nil {
		t.Error("the revision would be tried again, because its bundle is now rendered differently")
	}
}

func TestOnlyAnotherImageReplacesTheUpdaters(t *testing.T) {
	settings := &v1alpha1.LiveUpdate{LinuxImage: "example.com/a"}
	p := &cluster.Pool{Pool: &topology.Pool{OS: topology.Linux, Variables: v1alpha1.Variables{RegistryAuth: &v1alpha1.RegistryAuth{Live: settings}}}}
	// The first release did not record the image.
	current := updater.DaemonSet(p.Pool)
	current.Annotations = nil
	c := fake.NewClientBuilder().WithObjects(current).Build()
	d := &delivery{workload: reconcile.NewWorkload(c, c, nil)}
	for _, step := range []struct {
		wanted, admitted string
		written          bool
	}{{"example.com/a", "example.com/a", false}, {"example.com/b", "mirror.example.com/b", true}, {"example.com/b", "", false}} {
		before := current.ResourceVersion
		settings.LinuxImage = step.wanted
		if err := d.deployDaemonSet(t.Context(), p, current); err != nil || (current.ResourceVersion != before) != step.written {
			t.Fatalf("%+v: got version %s after %s, %v", step, current.ResourceVersion, before, err)
		}
		current.Spec.Template.Spec.Containers[0].Image = step.admitted
	}
}

func TestLosingTheConfigMapRevivesNoOlderReport(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: updater.Meta("updater")}
	pod.UID, pod.Annotations = "uid", map[string]string{reportAnnotation: "done"}
	inbox := &corev1.ConfigMap{ObjectMeta: updater.Meta(updater.ReportsConfigMap), Data: map[string]string{"uid": "failed"}}
	c := fake.NewFakeClient(pod, inbox)
	read := func() string {
		pods := &corev1.PodList{}
		listed := c.List(t.Context(), pods)
		reports, err := (&delivery{workload: reconcile.NewWorkload(c, c, nil), pods: pods.Items}).readReports(t.Context())
		if err := errors.Join(listed, err); err != nil {
			t.Fatal(err)
		}
		return reports["uid"]
	}
	before := read()
	if err := c.Delete(t.Context(), inbox); err != nil {
		t.Fatal(err)
	}
	if after := read(); before != "failed" || after != "failed" {
		t.Errorf("the report is %q with the ConfigMap, and %q without it", before, after)
	}
}
