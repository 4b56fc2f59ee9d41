package install

import (
	"context"
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

func doctor(t *testing.T, s *sandbox.Sandbox, wantCode int, fragments ...string) string {
	t.Helper()
	return doctorWith(t, s, nil, wantCode, fragments...)
}

// doctorWith runs "latchkey doctor" until it has that exit code and prints each fragment.
func doctorWith(t *testing.T, s *sandbox.Sandbox, flags []string, wantCode int, fragments ...string) string {
	t.Helper()
	output, err := s.RunUntil(t.Context(), append([]string{"doctor"}, flags...), wantCode, fragments...)
	must(t, err)
	return output
}

// spoil edits an object until the test ends.
func spoil[T client.Object](t *testing.T, c client.Client, key client.ObjectKey, object T, edit func(T)) {
	t.Helper()
	must(t, c.Get(t.Context(), key, object))
	before := object.DeepCopyObject().(T)
	edit(object)
	undo, err := client.MergeFrom(object).Data(before)
	must(t, err)
	must(t, c.Patch(t.Context(), object, client.MergeFrom(before)))
	t.Cleanup(func() { must(t, c.Patch(context.Background(), object, client.RawPatch(types.MergePatchType, undo))) })
}

// testDoctor begins and ends with a sound cluster. Each case has two faults where they do not hide one another.
func (b *helmBed) testDoctor(t *testing.T) {
	var (
		secretKey = client.ObjectKey{Namespace: blue.Namespace, Name: blue.Name + "-serving-cert"}
		team      = b.cluster.Namespace
		config    = func(t *testing.T, edit func(*runtimev1.ExtensionConfig)) {
			spoil(t, b.Client, client.ObjectKey{Name: blue.Name}, &runtimev1.ExtensionConfig{}, edit)
		}
		class = func(t *testing.T, edit func(*clusterv1.ClusterClass)) {
			spoil(t, b.Client, client.ObjectKey{Namespace: team, Name: "sandbox"}, &clusterv1.ClusterClass{}, edit)
		}
		secret = func(t *testing.T, edit func(*corev1.Secret)) { spoil(t, b.Client, secretKey, &corev1.Secret{}, edit) }
		flag   = func(t *testing.T, args ...string) {
			spoil(t, b.Client, blue, &appsv1.Deployment{}, func(d *appsv1.Deployment) {
				d.Spec.Template.Spec.Containers[0].Args = append(d.Spec.Template.Spec.Containers[0].Args, args...)
			})
		}
	)
	doctor(t, b.Sandbox, 0, "9 ok, 0 failed, 0 unchecked")

	t.Run("a patch that is not last, and missing gates", func(t *testing.T) {
		class(t, func(c *clusterv1.ClusterClass) {
			later := clusterv1.ClusterClassPatch{Name: "later", EnabledIf: "false", External: &clusterv1.ExternalPatchDefinition{GeneratePatchesExtension: "a.b"}}
			c.Spec.Patches, c.Spec.Workers.MachineDeployments[1].ReadinessGates = append(c.Spec.Patches, later), nil
		})
		spoil(t, b.Client, b.cluster.Key(), &clusterv1.Cluster{}, func(c *clusterv1.Cluster) {
			c.Spec.Topology.Workers.MachineDeployments[0].ReadinessGates = []clusterv1.MachineReadinessGate{{ConditionType: "Other"}}
		})
		doctor(t, b.Sandbox, 1, `the patch "later" can undo it`, "cannot pull: windows.", "their own: windows of Cluster "+team+"/shop", "3 failed")
	})
	t.Run("a missing handler, and a bad default", func(t *testing.T) {
		class(t, func(c *clusterv1.ClusterClass) {
			c.Spec.Patches[0].External.ValidateTopologyExtension = ""
			c.Spec.Patches[0].External.Settings = map[string]string{"defaults.pullCheck": "mode: Maybe"}
		})
		doctor(t, b.Sandbox, 1, "Set that to validate-topology-v1."+blue.Name, "are stopped: "+team+"/shop", "defaults.pullCheck")
	})
	t.Run("another extension's name, and a misspelled default", func(t *testing.T) {
		class(t, func(c *clusterv1.ClusterClass) {
			c.Spec.Patches[0] = sandbox.OptIn()
			c.Spec.Patches[0].External.Settings = map[string]string{"default.pullCheck": "{}"}
		})
		doctor(t, b.Sandbox, 1, `ExtensionConfig "latchkey", which does not exist`, "All of its Clusters are stopped")
	})
	t.Run("a selector that leaves the class out, and a default in the ExtensionConfig", func(t *testing.T) {
		config(t, func(c *runtimev1.ExtensionConfig) {
			c.Spec.NamespaceSelector.MatchLabels, c.Spec.Settings = map[string]string{"region": "east"}, map[string]string{"defaults.pullCheck": "{}"}
		})
		doctor(t, b.Sandbox, 1, "namespaceSelector of ExtensionConfig "+blue.Name+" leaves out "+team, "Its settings hold a default")
	})
	t.Run("a flag that leaves the class out, and no replica", func(t *testing.T) {
		flag(t, "--namespace", "other,default")
		b.setAvailable(t, 0)
		defer b.setAvailable(t, 2)
		doctor(t, b.Sandbox, 1, "leaves out "+team, "so it holds every Cluster there", "No replica is available")
	})
	t.Run("a flag that leaves a shared Secret out, and a paused ExtensionConfig", func(t *testing.T) {
		flag(t, "--namespace="+team)
		class(t, func(c *clusterv1.ClusterClass) {
			c.Spec.Patches[0].External.Settings = map[string]string{"defaults.registryAuth": "certificateAuthorities: [{registry: a.example.com, configMap: {namespace: shared, name: ca}}]"}
		})
		config(t, func(c *runtimev1.ExtensionConfig) {
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, clusterv1.PausedAnnotation, "")
		})
		doctor(t, b.Sandbox, 1, "leaves out shared,", "It is paused", "2 failed")
	})
	t.Run("a port that does not answer, and a certificate for another host", func(t *testing.T) {
		config(t, func(c *runtimev1.ExtensionConfig) { c.Spec.ClientConfig.Service.Port = ptr.To[int32](444) })
		secret(t, func(s *corev1.Secret) { s.Data = issue(t, b.ca, "latchkey.latchkey-system.svc") })
		doctor(t, b.Sandbox, 1, "Cluster API cannot discover it", "not latchkey-blue.platform.svc")
	})
	t.Run("a certificate of another CA", func(t *testing.T) {
		other, err := testregistry.NewCA()
		must(t, err)
		secret(t, func(s *corev1.Secret) {
			s.Data = issue(t, other, "latchkey-blue.platform.svc")
			s.Data["ca.crt"] = b.ca.PEM()
		})
		doctor(t, b.Sandbox, 1, "unknown authority")
	})
	t.Run("no CA", func(t *testing.T) {
		secret(t, func(s *corev1.Secret) { delete(s.Data, "ca.crt") })
		doctor(t, b.Sandbox, 1, "It has no key ca.crt")
	})
	t.Run("references to another namespace", func(t *testing.T) {
		config(t, func(c *runtimev1.ExtensionConfig) {
			c.Spec.ClientConfig.Service.Namespace, c.Annotations[runtimev1.InjectCAFromSecretAnnotation] = "old", "old/"+secretKey.Name
		})
		doctor(t, b.Sandbox, 1, "Service old/"+blue.Name+" does not exist", "Secret old/"+secretKey.Name+": It does not exist")
	})
	t.Run("a second release for the same namespaces", func(t *testing.T) {
		b.upgrade(t, "green", blue.Namespace)
		doctor(t, b.Sandbox, 1, "It and ExtensionConfig "+blue.Name+" both write to the Clusters in "+team)
		b.upgrade(t, "green", blue.Namespace, "--set", "namespaces={empty}")
		doctor(t, b.Sandbox, 1, "one of them serves all namespaces")
		b.helm(t, "uninstall", "green", "-n", blue.Namespace)
	})
	t.Run("a caller who may read nothing", func(t *testing.T) {
		doctorWith(t, b.Sandbox, []string{"--as=nobody", "-o", "json"}, 1, `"result": "FAILED"`, "could not be checked")
	})

	doctor(t, b.Sandbox, 0, "9 ok, 0 failed, 0 unchecked")
	classes, configs := &clusterv1.ClusterClassList{}, &runtimev1.ExtensionConfigList{}
	must(t, errors.Join(b.Client.List(t.Context(), classes), b.Client.List(t.Context(), configs)))
	if len(classes.Items) != 1 || len(configs.Items) != 1 {
		t.Errorf("the dry runs have left %d classes and %d ExtensionConfigs", len(classes.Items), len(configs.Items))
	}
}

func TestDoctorFindsWhatClusterAPILacks(t *testing.T) {
	s := sandboxtest.Start(t, sandbox.Options{NoLatchkey: true, NoSimulator: true, CAPIGates: "ClusterTopology=false,RuntimeSDK=false"})
	doctor(t, s, 1, "ClusterTopology of capi-controller-manager: It is off", "ClusterTopology of capi-kubeadm-control-plane-controller-manager: It is off",
		"Set RuntimeSDK=true", "No ExtensionConfig registers it")

	s = sandboxtest.Shared(t)
	doctor(t, s, 1, "Its webhooks are not registered")
	workload, err := s.SharedWorkload()
	must(t, err)
	doctorWith(t, s, []string{"--kubeconfig", workload.Kubeconfig}, 1, "It is not installed")
	doctorWith(t, s, []string{"--server", "https://127.0.0.1:1"}, 1, "could not be checked")
}
