package sandbox

import (
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/topology"
)

// The version that a Cluster starts at, and one to upgrade it to.
const (
	InitialVersion = "v1.33.0"
	NextVersion    = "v1.34.0"
)

// Cloud is an infrastructure provider.
type Cloud string

// The clouds.
const (
	// Azure machines have a user-assigned identity of their own, so acrPull needs no consent.
	Azure Cloud = "Azure"
	// OpenStack clusters read the cloud "openstack" from the Secret "clouds", which the caller provides.
	OpenStack Cloud = "OpenStack"
)

// Variables are a topology's variables by name. A value is a type from api/v1alpha1, or a string of YAML.
type Variables map[string]any

// Spec describes a small class, named "sandbox", and a Cluster with one control plane machine.
type Spec struct {
	// Cloud defaults to Azure, and Version to InitialVersion.
	Cloud     Cloud
	Version   string
	Pools     []Pool
	Variables Variables

	// NoOptIn leaves Latchkey's patch out of the class.
	NoOptIn bool
	// NoReadinessGate leaves the readiness gate out of the worker classes.
	NoReadinessGate bool

	// EditClass and EditCluster have the last word on those objects, and EditTemplate on each template.
	// The templates are in the folder "templates".
	EditClass    func(*clusterv1.ClusterClass)
	EditCluster  func(*clusterv1.Cluster)
	EditTemplate func(*unstructured.Unstructured)
}

// Pool is a MachineDeployment or a MachinePool. Its worker class is named after its operating system.
type Pool struct {
	Name string
	// OS defaults to Linux.
	OS          topology.OS
	Replicas    int32
	MachinePool bool
	Overrides   Variables
}

// Linux returns a MachineDeployment named "linux".
func Linux(replicas int32) Pool { return Pool{Name: "linux", Replicas: replicas} }

// Windows returns a MachineDeployment named "windows".
func Windows(replicas int32) Pool {
	return Pool{Name: "windows", OS: topology.Windows, Replicas: replicas}
}

// OptIn returns the patch with which a class opts in.
func OptIn() clusterv1.ClusterClassPatch { return OptInTo(v1alpha1.ExtensionName) }

// OptInTo is OptIn for an ExtensionConfig of another name.
func OptInTo(extension string) clusterv1.ClusterClassPatch {
	suffix := "." + extension
	return clusterv1.ClusterClassPatch{Name: v1alpha1.ExtensionName, External: &clusterv1.ExternalPatchDefinition{
		DiscoverVariablesExtension: v1alpha1.DiscoverVariablesHandler + suffix,
		GeneratePatchesExtension:   v1alpha1.GeneratePatchesHandler + suffix,
		ValidateTopologyExtension:  v1alpha1.ValidateTopologyHandler + suffix,
	}}
}

//go:embed templates
var templates embed.FS

const className = "sandbox"

// Objects returns the templates, the class and, last, the Cluster.
func (s Spec) Objects(key client.ObjectKey) ([]*unstructured.Unstructured, error) {
	s.Cloud = cmp.Or(s.Cloud, Azure)
	objects, err := s.templates()
	if err != nil {
		return nil, err
	}
	cluster, err := s.cluster(key.Name)
	if err != nil {
		return nil, err
	}
	for _, typed := range []runtime.Object{s.class(), cluster} {
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
		if err != nil {
			return nil, err
		}
		objects = append(objects, &unstructured.Unstructured{Object: content})
	}
	for _, o := range objects {
		o.SetNamespace(key.Namespace)
	}
	return objects, nil
}

func (s Spec) templates() ([]*unstructured.Unstructured, error) {
	names := []string{"kubeadm", map[Cloud]string{Azure: "azure", OpenStack: "openstack"}[s.Cloud]}
	if s.hasMachinePools() {
		names = append(names, "machinepools")
	}
	var all []*unstructured.Unstructured
	for _, name := range names {
		text, err := templates.ReadFile("templates/" + name + ".yaml")
		if err != nil {
			return nil, err
		}
		objects, err := Decode(text)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	if s.EditTemplate != nil {
		for _, o := range all {
			s.EditTemplate(o)
		}
	}
	return all, nil
}

func (s Spec) hasMachinePools() bool {
	return slices.ContainsFunc(s.Pools, func(p Pool) bool { return p.MachinePool })
}

func (s Spec) class() *clusterv1.ClusterClass {
	infra := func(kind, name string) clusterv1.ClusterClassTemplateReference {
		return clusterv1.ClusterClassTemplateReference{APIVersion: infrastructureGroup + "/v1beta1", Kind: kind, Name: name}
	}
	machine := string(s.Cloud) + "MachineTemplate"
	class := &clusterv1.ClusterClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1.GroupVersion.String(), Kind: "ClusterClass"},
		ObjectMeta: metav1.ObjectMeta{Name: className},
	}
	class.Spec.Infrastructure.TemplateRef = infra(string(s.Cloud)+"ClusterTemplate", className)
	class.Spec.ControlPlane.MachineInfrastructure.TemplateRef = infra(machine, ControlPlane)
	class.Spec.ControlPlane.TemplateRef = clusterv1.ClusterClassTemplateReference{
		APIVersion: kubeadmControlPlaneKind.GroupVersion().String(), Kind: "KubeadmControlPlaneTemplate", Name: ControlPlane,
	}
	for _, os := range []string{"linux", "windows"} {
		bootstrap := clusterv1.ClusterClassTemplateReference{APIVersion: "bootstrap.cluster.x-k8s.io/v1beta2", Kind: "KubeadmConfigTemplate", Name: os}
		md := clusterv1.MachineDeploymentClass{Class: os}
		md.Bootstrap.TemplateRef, md.Infrastructure.TemplateRef = bootstrap, infra(machine, os)
		if !s.NoReadinessGate && !s.NoOptIn {
			md.ReadinessGates = []clusterv1.MachineReadinessGate{{ConditionType: v1alpha1.RegistryPullVerifiedCondition}}
		}
		class.Spec.Workers.MachineDeployments = append(class.Spec.Workers.MachineDeployments, md)
		if s.hasMachinePools() {
			mp := clusterv1.MachinePoolClass{Class: os}
			mp.Bootstrap.TemplateRef, mp.Infrastructure.TemplateRef = bootstrap, infra("SandboxMachinePoolTemplate", os)
			class.Spec.Workers.MachinePools = append(class.Spec.Workers.MachinePools, mp)
		}
	}
	if !s.NoOptIn {
		class.Spec.Patches = []clusterv1.ClusterClassPatch{OptIn()}
	}
	if s.EditClass != nil {
		s.EditClass(class)
	}
	return class
}

func (s Spec) cluster(name string) (*clusterv1.Cluster, error) {
	cluster := &clusterv1.Cluster{
		TypeMeta:   metav1.TypeMeta{APIVersion: clusterv1.GroupVersion.String(), Kind: "Cluster"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}
	cluster.Spec.ClusterNetwork.Pods.CIDRBlocks = []string{"192.168.0.0/16"}
	t := &cluster.Spec.Topology
	t.ClassRef.Name, t.Version, t.ControlPlane.Replicas = className, cmp.Or(s.Version, InitialVersion), ptr.To[int32](1)
	var err error
	if t.Variables, err = s.Variables.list(); err != nil {
		return nil, err
	}
	for _, pool := range s.Pools {
		overrides, err := pool.Overrides.list()
		if err != nil {
			return nil, err
		}
		class := string(cmp.Or(pool.OS, topology.Linux))
		if pool.MachinePool {
			t.Workers.MachinePools = append(t.Workers.MachinePools, clusterv1.MachinePoolTopology{
				Name: pool.Name, Class: class, Replicas: &pool.Replicas, Variables: clusterv1.MachinePoolVariables{Overrides: overrides},
			})
		} else {
			t.Workers.MachineDeployments = append(t.Workers.MachineDeployments, clusterv1.MachineDeploymentTopology{
				Name: pool.Name, Class: class, Replicas: &pool.Replicas, Variables: clusterv1.MachineDeploymentVariables{Overrides: overrides},
			})
		}
	}
	if s.EditCluster != nil {
		s.EditCluster(cluster)
	}
	return cluster, nil
}

func (v Variables) list() ([]clusterv1.ClusterVariable, error) {
	var list []clusterv1.ClusterVariable
	for _, name := range slices.Sorted(maps.Keys(v)) {
		var raw []byte
		var err error
		switch value := v[name].(type) {
		case nil:
			continue
		case string:
			raw, err = yaml.YAMLToJSON([]byte(value))
		default:
			raw, err = json.Marshal(value)
		}
		if err != nil {
			return nil, fmt.Errorf("variable %s: %w", name, err)
		}
		list = append(list, clusterv1.ClusterVariable{Name: name, Value: apiextensionsv1.JSON{Raw: raw}})
	}
	return list, nil
}
