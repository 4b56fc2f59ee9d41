package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// RunUpdaters makes live delivery work on simulated nodes. The real DaemonSet controller creates the
// pods, and each pod's script is played with that pod's own Secret and permissions. Call it once.
func (w *Workload) RunUpdaters() error {
	w.PlayUpdaters()
	return w.RunDaemonSets("garbagecollector")
}

// PlayUpdaters is RunUpdaters for a caller that creates the pods itself, in any namespace.
func (w *Workload) PlayUpdaters() {
	u := &updaters{workload: w, disks: map[*Node]*updaterDisk{}}
	w.OnPod(func(ctx context.Context, n *Node, pod *corev1.Pod) (bool, error) {
		if pod.Spec.NodeSelector[updater.PoolLabel] == "" || pod.Status.Phase != corev1.PodRunning {
			return false, nil
		}
		return true, u.play(ctx, n, pod)
	})
}

// serveUpdaterImages lets the sandbox's registry stand for the public ones that have the updaters' default images.
func (s *Sandbox) serveUpdaterImages() error {
	s.AddHost("registry-1.docker.io", s.Registry)
	for _, image := range []string{updater.DefaultLinuxImage, updater.DefaultWindowsImage} {
		host, tagged, _ := strings.Cut(image, "/")
		repository, _, _ := strings.Cut(tagged, ":")
		s.AddHost(host, s.Registry)
		s.Registry.MakePublic(repository)
		if err := s.Registry.Push(tagged, testregistry.Linux(), testregistry.Windows(WindowsBuild+".1")); err != nil {
			return err
		}
	}
	return nil
}

type updaters struct {
	workload *Workload

	mu    sync.Mutex
	disks map[*Node]*updaterDisk
	// done holds the assignment that each pod has last carried out, by UID.
	done sync.Map
}

// updaterDisk is what an updater keeps on its node.
type updaterDisk struct {
	previous []byte
	changed  bool
}

func (u *updaters) play(ctx context.Context, n *Node, pod *corev1.Pod) error {
	assignment := updater.ParseAssignment(pod.Annotations[updater.AssignmentAnnotation])
	if done, _ := u.done.Load(pod.UID); assignment == (updater.Assignment{}) || assignment == done {
		return nil
	}
	secret := &corev1.Secret{}
	if err := u.workload.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: pod.Spec.Volumes[0].Projected.Sources[0].Secret.Name}, secret); err != nil {
		return client.IgnoreNotFound(err)
	}
	n.mu.Lock()
	result, changed, message := updater.Failed, "same", n.installError
	n.mu.Unlock()
	if message == "" {
		var err error
		if changed, err = u.install(n, assignment, secret.Data[updater.BundleKey(assignment.Revision)]); err != nil {
			return err
		}
		result = updater.Done
	}
	err := u.report(ctx, pod, fmt.Sprintf("%s %s %s %s", assignment, result, changed, message))
	if u.done.Delete(pod.UID); err == nil && result == updater.Done {
		u.done.Store(pod.UID, assignment)
	}
	return err
}

// report writes as the pod's ServiceAccount.
func (u *updaters) report(ctx context.Context, pod *corev1.Pod, line string) error {
	config := rest.CopyConfig(u.workload.Config)
	config.Impersonate.UserName = "system:serviceaccount:" + pod.Namespace + ":" + pod.Spec.ServiceAccountName
	api, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(corev1.ConfigMap{Data: map[string]string{string(pod.UID): line}})
	if err == nil {
		_, err = api.ConfigMaps(pod.Namespace).Patch(ctx, updater.ReportsConfigMap, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (u *updaters) install(n *Node, assignment updater.Assignment, bundle []byte) (changed string, err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.disks[n] == nil {
		u.disks[n] = &updaterDisk{}
	}
	disk, current := u.disks[n], (&node.Bundle{Name: registry.PartName}).Encode()
	if held := n.Bundle(registry.PartName); held != nil {
		current = held.Encode()
	}
	switch {
	case assignment.Mode == updater.Back:
		bundle = disk.previous
	case bundle == nil:
		return "", fmt.Errorf("the Secret lacks the revision %s", assignment.Revision)
	}
	if bundle != nil && string(bundle) != string(current) {
		disk.changed = true
		if assignment.Mode == updater.Trial && disk.previous == nil {
			disk.previous = current
		}
		err = n.Install(bundle)
	}
	if assignment.Mode != updater.Trial {
		disk.previous = nil
	}
	if disk.changed {
		return "changed", err
	}
	return "same", err
}
