package node_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

func TestTheWindowsUpdaterAppliesARotation(t *testing.T) {
	t.Parallel()
	realnode.ForEachContainerd(t, func(t *testing.T, containerd realnode.Containerd) {
		s := newWindowsSite(t, sandboxtest.NewCluster)
		must(t, s.Workload.RunDaemonSets())
		// The simulated Node pulls this image.
		s.sandbox.Registry.MakePublic(s.Namespace)
		must(t, s.sandbox.Registry.Push(s.Namespace+":1", testregistry.Windows(sandbox.WindowsBuild+".1")))
		s.auth.Delivery = v1alpha1.DeliveryBoth
		s.auth.Live = &v1alpha1.LiveUpdate{RestartContainerd: true, WindowsImage: s.sandbox.Registry.Addr() + "/" + s.Namespace + ":1"}
		s.create(t, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(1)}, Variables: sandbox.Variables{"registryAuth": s.auth}})
		w := s.startWindows(t, realnode.WindowsOptions{Containerd: containerd})
		wantWindowsJoin(t, w, s.nextMachine(t, "windows"))

		pod := &updaterPod{node: w, cluster: s.Workload.Client, volume: map[string]string{}}
		delivered := func() error {
			if err := pod.sync(t.Context()); err != nil {
				return err
			}
			_, err := s.HasCondition(t.Context(), v1alpha1.NodeCredentialsDeliveredCondition, metav1.ConditionTrue, v1alpha1.UpToDateReason, "1 of 1 nodes")
			return err
		}
		sandboxtest.Eventually(t, "the updater's first report", delivered)

		for host, registry := range s.byHost {
			registry.Revoke("first", s.logins[host].Password)
			s.logins[host] = grant(registry, "second")
		}
		if err := w.Pull(mirroredImage); err == nil {
			t.Error("the node pulls with a revoked password")
		}
		first := pod.reported
		s.putLogins(t, s.logins)
		sandboxtest.Eventually(t, "the rotation", func() error {
			if err := delivered(); err != nil || pod.reported == first {
				return fmt.Errorf("the last report is %s: %w", pod.reported, err)
			}
			return nil
		})
		wantWindowsPulls(t, w)
	})
}

// updaterPod plays the kubelet and the network for the updater of a simulated Node, and runs its script under Wine.
type updaterPod struct {
	node     *realnode.Windows
	cluster  client.Client
	volume   map[string]string
	reported string
}

var curlBody = regexp.MustCompile(`(?m)^data-binary = (.*)`)

func (p *updaterPod) sync(ctx context.Context) error {
	var pods corev1.PodList
	if err := p.cluster.List(ctx, &pods, client.InNamespace(updater.Namespace)); err != nil || len(pods.Items) != 1 {
		return fmt.Errorf("there are %d updaters: %w", len(pods.Items), err)
	}
	pod, secret := &pods.Items[0], &corev1.Secret{}
	if err := p.cluster.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: pod.Spec.Volumes[0].Projected.Sources[0].Secret.Name}, secret); err != nil {
		return err
	}
	files := maps.Clone(secret.Data)
	files["uid"], files["token"], files["assignment"] = []byte(pod.UID), []byte("token"), []byte(pod.Annotations[updater.AssignmentAnnotation])
	running := len(p.volume) > 0
	for name, content := range files {
		if p.volume[name] != string(content) {
			p.node.WriteFile(`C:\hpc\latchkey\`+name, content)
			p.volume[name] = string(content)
		}
	}
	if !running {
		p.node.Background(`set CONTAINER_SANDBOX_MOUNT_POINT=C:\hpc`, strings.Join(pod.Spec.Containers[0].Command, " "))
	}

	calls := p.node.Calls("curl")
	if len(calls) == 0 {
		return errors.New("the updater has not reported")
	}
	last := calls[len(calls)-1]
	body, err := strconv.Unquote(curlBody.FindStringSubmatch(last[len(last)-1])[1])
	if err != nil {
		return err
	}
	p.reported = body
	return p.cluster.Patch(ctx, &corev1.ConfigMap{ObjectMeta: updater.Meta(updater.ReportsConfigMap)}, client.RawPatch(types.MergePatchType, []byte(body)))
}
