package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// WindowsBuild is the build of a simulated Windows node, unless its NodeSpec says otherwise.
const WindowsBuild = "10.0.20348"

// NodeSpec is what the cloud knows about a machine.
type NodeSpec struct {
	Name string
	// OS defaults to Linux, Build to WindowsBuild, and Version, the kubelet's, to InitialVersion.
	OS      topology.OS
	Build   string
	Version string
	Labels  map[string]string

	// Cluster and Pool say where the node belongs. Pool is the name in the Cluster's topology, or ControlPlane.
	Cluster    client.ObjectKey
	Pool       string
	ProviderID string
	// Identities are the ARM IDs of the machine's managed identities.
	Identities []string
	// BootstrapData is a cloud-config or an Ignition file.
	BootstrapData []byte
}

// Node is a simulated machine. It knows only what its bootstrap data, and Install, have given it.
type Node struct {
	NodeSpec
	// Commands are what the bootstrap data ran, and KubeletArgs the flags that it gave the kubelet.
	Commands    []string
	KubeletArgs map[string]string

	workload        *Workload
	taints          []corev1.Taint
	leftAlone       atomic.Bool
	down            atomic.Bool
	hasSandboxImage atomic.Bool

	mu      sync.Mutex
	files   map[string][]byte
	bundles map[string]*node.Bundle
	// byHand replaces the kubelet's logins until the next Install.
	byHand map[string]login
	// installError is what the updater reports in place of installing anything.
	installError string
}

func (w *Workload) boot(spec NodeSpec) (*Node, error) {
	spec.OS, spec.Version = cmp.Or(spec.OS, topology.Linux), cmp.Or(spec.Version, InitialVersion)
	if spec.OS == topology.Windows {
		spec.Build = cmp.Or(spec.Build, WindowsBuild)
	}
	data, err := parseBootstrapData(spec.BootstrapData)
	if err != nil {
		return nil, err
	}
	n := &Node{NodeSpec: spec, Commands: data.commands, workload: w, files: data.files, bundles: map[string]*node.Bundle{}}
	if n.KubeletArgs, n.taints, err = data.registration(); err != nil {
		return nil, err
	}
	for _, command := range data.commands {
		if err := n.run(command); err != nil {
			return nil, fmt.Errorf("running %q: %w", command, err)
		}
	}
	return n, nil
}

// run does what the installer would for a command that starts it, and passes over any other command.
func (n *Node) run(command string) error {
	words := strings.Fields(command)
	at := slices.IndexFunc(words, func(word string) bool {
		return word == node.LinuxDir+"/install.sh" || word == node.WindowsDir+"/install.ps1"
	})
	if at < 0 {
		return nil
	}
	if (path.Ext(words[at]) == ".ps1") != (n.OS == topology.Windows) {
		return fmt.Errorf("that installer does not run on %s", n.OS)
	}
	if len(n.File(words[at])) == 0 {
		return fmt.Errorf("%s does not exist", words[at])
	}
	for _, word := range words[at+1:] {
		if path.Ext(word) == ".bundle" {
			bundle, err := node.Unwrap(n.File(word))
			if err := cmp.Or(err, n.Install(bundle)); err != nil {
				return fmt.Errorf("%s: %w", word, err)
			}
		}
	}
	return nil
}

// Install applies an unpacked bundle in place of the one of that name, as the installer does.
func (n *Node) Install(bundle []byte) error {
	b, err := node.ParseBundle(bundle)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.bundles[b.Name], n.byHand = b, nil
	return nil
}

// Bundle returns the bundle of that name that the node last applied, or nil.
func (n *Node) Bundle(name string) *node.Bundle {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.bundles[name]
}

// records returns the fields of every record of a kind that has at least that many.
func (n *Node) records(kind string, fields int) [][]string {
	n.mu.Lock()
	defer n.mu.Unlock()
	var found [][]string
	for _, bundle := range n.bundles {
		for _, record := range bundle.Records {
			if record.Kind == kind && len(record.Fields) >= fields {
				found = append(found, record.Fields)
			}
		}
	}
	return found
}

// File returns a file that the bootstrap data or a bundle's file record wrote, or nil.
func (n *Node) File(name string) []byte {
	for _, fields := range slices.Concat(n.records(node.FileRecord, 2), n.records(node.RKE2FileRecord, 2)) {
		if foldPath(fields[0]) == foldPath(name) {
			return []byte(fields[1])
		}
	}
	return n.files[foldPath(name)]
}

// foldPath gives the spellings of one Windows path the same form. To the kubelet, "/var" is "C:\var".
func foldPath(name string) string {
	return strings.TrimPrefix(strings.ToLower(strings.ReplaceAll(name, `\`, "/")), "c:")
}

// SetLogin replaces the kubelet's login for a host, as an edit by hand would, until the next Install.
// With no user, the node has no login for that host at all.
func (n *Node) SetLogin(host, user, password string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byHand == nil {
		n.byHand = map[string]login{}
	}
	n.byHand[host] = login{Username: user, Password: password}
}

// IgnoreTaints makes a node that is booting register without its taints, as under a kubelet that ignores kubeadm's flags.
func (n *Node) IgnoreTaints() { n.taints = nil }

// LeaveAlone makes the simulator create no Node and run no pod for this machine. Call it from OnBoot.
// A real kubelet can then join under its Name and ProviderID.
func (n *Node) LeaveAlone() { n.leftAlone.Store(true) }

// SetReady stops the node's kubelet and marks the Node as not ready, or undoes that.
func (n *Node) SetReady(ctx context.Context, ready bool) error {
	n.down.Store(!ready)
	defer n.workload.wake(n.Name)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		o := &corev1.Node{}
		if err := n.workload.Client.Get(ctx, client.ObjectKey{Name: n.Name}, o); err != nil {
			return err
		}
		o.Status.Conditions = nodeConditions(ready)
		return n.workload.Client.Status().Update(ctx, o)
	})
}

func (n *Node) architecture() string { //nolint:unparam // It varies on a host that is not amd64.
	if n.OS == topology.Windows {
		return "amd64"
	}
	return runtime.GOARCH
}

func (n *Node) object() *corev1.Node {
	labels := map[string]string{corev1.LabelHostname: n.Name, corev1.LabelOSStable: string(n.OS), corev1.LabelArchStable: n.architecture()}
	info := corev1.NodeSystemInfo{
		OperatingSystem: string(n.OS), Architecture: n.architecture(), KubeletVersion: n.Version,
		ContainerRuntimeVersion: "containerd://2.1.4", OSImage: "Simulated " + string(n.OS),
	}
	if n.OS == topology.Windows {
		labels[corev1.LabelWindowsBuild], info.KernelVersion = n.Build, n.Build+".1"
	}
	if n.Pool == ControlPlane {
		labels["node-role.kubernetes.io/control-plane"] = ""
	}
	for label := range strings.SplitSeq(n.KubeletArgs["node-labels"], ",") {
		if key, value, ok := strings.Cut(label, "="); ok {
			labels[key] = value
		}
	}
	maps.Copy(labels, n.Labels)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: n.ProviderID, Taints: n.taints},
		Status:     corev1.NodeStatus{NodeInfo: info, Conditions: nodeConditions(true)},
	}
}

func nodeConditions(ready bool) []corev1.NodeCondition {
	now := metav1.Now()
	conditions := []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastTransitionTime: now}}
	if !ready {
		conditions[0].Status, conditions[0].Reason = corev1.ConditionUnknown, "NodeStatusUnknown"
	}
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		conditions = append(conditions, corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse, LastTransitionTime: now})
	}
	return conditions
}

// FailUpdates makes the node's updater fail with that message, and change nothing. An empty one mends it.
func (n *Node) FailUpdates(message string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.installError = message
}
