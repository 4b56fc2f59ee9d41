package sandbox

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// Scenarios take these properties on trust. One sandbox serves them all, in turn.
func TestWhatScenariosRelyOn(t *testing.T) {
	programs.SkipIfShort(t)
	if err := Check(); err != nil {
		programs.Unavailable(t, "%v", err)
	}
	s, err := Start(t.Context(), Options{LatchkeyFlags: []string{"--leader-elect"}})
	must(t, err)
	t.Cleanup(s.Close)
	c, err := s.NewCluster(t.Context(), "trusted", nil)
	must(t, err)
	must(t, c.Create(t.Context(), Spec{Pools: []Pool{Linux(1)}}))
	must(t, c.WaitSettled(t.Context()))

	t.Run("Latchkey is no administrator", func(t *testing.T) { latchkeyIsNoAdministrator(t, s) })
	t.Run("a second replica answers once the first is killed", func(t *testing.T) { secondReplicaAnswers(t, s, c) })
	t.Run("a snapshot notices a replaced Machine", func(t *testing.T) { snapshotNotices(t, s, c) })
	t.Run("a leak is found in every place", func(t *testing.T) { leaksAreFound(t, s, c) })
	t.Run("a Cluster can be deleted", func(t *testing.T) {
		must(t, c.Close(t.Context()))
		must(t, Wait(t.Context(), "the Cluster to go", func() error {
			if _, err := c.Get(t.Context()); !apierrors.IsNotFound(err) {
				return errors.New(c.Describe(t.Context()))
			}
			return nil
		}))
	})
	if t.Failed() {
		t.Log("The logs are in", s.KeepLogs())
	}
}

func latchkeyIsNoAdministrator(t *testing.T, s *Sandbox) {
	config, err := clientcmd.BuildConfigFromFlags("", s.LatchkeyKubeconfig())
	must(t, err)
	latchkey, err := client.New(config, client.Options{Scheme: scheme()})
	must(t, err)
	must(t, latchkey.List(t.Context(), &clusterv1.ClusterList{}))
	if err := latchkey.List(t.Context(), &corev1.NodeList{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing the management cluster's Nodes gave %v", err)
	}
}

func secondReplicaAnswers(t *testing.T, s *Sandbox, c *Cluster) {
	second, err := s.StartLatchkey(t.Context())
	must(t, err)
	s.Latchkey.Kill()
	must(t, c.Repatch(t.Context()))
	must(t, s.Latchkey.Start(t.Context()))
	must(t, second.Stop(t.Context()))
}

func snapshotNotices(t *testing.T, s *Sandbox, c *Cluster) {
	before, err := c.Snapshot(t.Context())
	must(t, err)
	must(t, c.Unchanged(t.Context(), before))
	machines, err := c.Machines(t.Context(), "linux")
	must(t, err)
	must(t, s.Client.Delete(t.Context(), &machines[0]))
	if err := c.Unchanged(t.Context(), before); err == nil || !strings.Contains(err.Error(), "have changed") {
		t.Errorf("got %v", err)
	}
}

func leaksAreFound(t *testing.T, s *Sandbox, c *Cluster) {
	ctx := t.Context()
	must(t, s.Leaks(ctx))
	inLog, inEvent, inWorkload, inCondition := Marker("log"), Marker("event"), Marker("workload"), Marker("condition")
	// These are there already: in a hook's answer, the metrics and a template.
	present := []string{Plant(`"status":"Success"`), Plant("# TYPE go_goroutines gauge"), Plant("Standard_D2s_v3")}

	log, err := os.OpenFile(s.Latchkey.LogFile(), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = log.WriteString(encode64([]byte("user:"+inLog)) + "\n")
	must(t, errors.Join(err, log.Close()))
	for server, marker := range map[*APIServer]string{s.Management: inEvent, c.Workload.APIServer: inWorkload} {
		must(t, server.Client.Create(ctx, &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "leak"}, Message: marker}))
	}
	// This condition is gone again before anything looks.
	for _, message := range []string{inCondition, "clean"} {
		must(t, s.Client.Status().Patch(ctx, &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name}},
			client.RawPatch(types.JSONPatchType, []byte(`[{"op": "add", "path": "/status/conditions/0/message", "value": "`+message+`"}]`))))
	}

	must(t, Wait(ctx, "every leak to be reported", func() error {
		report := s.Leaks(ctx)
		for _, marker := range append(present, inLog, inEvent, inWorkload, inCondition) {
			if report == nil || !strings.Contains(report.Error(), strconv.Quote(marker)) {
				return errors.New("the report lacks " + marker)
			}
		}
		return nil
	}))
}
