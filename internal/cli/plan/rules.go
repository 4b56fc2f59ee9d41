package plan

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// workerFields replace the machines of a MachineDeployment or a MachinePool. Its other fields are copied to them.
var workerFields = []string{"spec.template.spec.version", "spec.template.spec.failureDomain", "spec.failureDomains"}

// controlPlaneInPlace is what the kubeadm and the RKE2 control plane leave out when they compare a
// Machine with their spec. Any other field counts, also of a provider that is not known.
var controlPlaneInPlace = []string{
	"spec.replicas", "spec.machineTemplate", "spec.machineNaming", "spec.remediation", "spec.remediationStrategy",
	"spec.rollout", "spec.rolloutStrategy", "spec.rolloutAfter",

	"spec.kubeadmConfigSpec.clusterConfiguration.dns",
	"spec.kubeadmConfigSpec.clusterConfiguration.controlPlaneEndpoint",
	"spec.kubeadmConfigSpec.joinConfiguration.discovery",
	"spec.kubeadmConfigSpec.initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",
	"spec.kubeadmConfigSpec.joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds",

	"spec.registrationMethod", "spec.registrationAddress", "spec.manifestsConfigMapReference",
}

// update is one Cluster before and after the change.
type update struct {
	from, to  *render.Result
	platforms platform.List
	// excess is nil if the new side fits.
	excess *render.Excess
}

func (u update) pool(ctx context.Context, from, to *render.PoolObjects) (Row, error) {
	p := Row{Kind: to.Kind, Name: to.Name, Effect: Untouched}
	var changes [3][]Change
	for i, pair := range [][2]*unstructured.Unstructured{{from.Object, to.Object}, {from.Machine, to.Machine}, {from.Bootstrap, to.Bootstrap}} {
		var err error
		if changes[i], err = specChanges(ctx, pair[0], pair[1]); err != nil {
			return p, err
		}
	}
	own, machine, bootstrap := changes[0], changes[1], changes[2]

	switch to.Kind {
	case topology.ControlPlane:
		p.sort(own, func(c Change) bool { return schedulesRollout(c) || !c.under(controlPlaneInPlace...) })
		p.Reasons = append(p.Reasons, machine...)
		if p.only(func(c Change) bool { return c.under("spec.kubeadmConfigSpec.initConfiguration") }) {
			p.Note = "only the machine that ran kubeadm init, if it is still there"
		}
	case topology.MachineDeployment:
		// Any change to a template's spec makes Cluster API copy it under a new name, which is what rolls.
		p.sort(own, func(c Change) bool { return schedulesRollout(c) || c.under(workerFields...) })
		p.Reasons = slices.Concat(p.Reasons, machine, bootstrap)
		if strategy, _, _ := unstructured.NestedString(to.Object.Object, "spec", "rollout", "strategy", "type"); strategy == string(clusterv1.OnDeleteMachineDeploymentStrategyType) && len(p.Reasons) > 0 {
			p.Note = "each machine only when it is deleted, since the strategy is OnDelete"
		}
	default:
		p.sort(own, func(c Change) bool { return c.under(workerFields...) })
		if err := u.machinePool(ctx, &p, to, slices.Concat(machine, bootstrap)); err != nil {
			return p, err
		}
	}
	u.settle(&p, from)
	return p, nil
}

// machinePool decides for objects that Cluster API updates in place, leaving the machines to the provider.
func (u update) machinePool(ctx context.Context, p *Row, pool *render.PoolObjects, changes []Change) error {
	raw, err := pool.Machine.MarshalJSON()
	if err != nil {
		return err
	}
	service := u.platforms.Inspect(topology.NewObject(raw)).ManagedBy
	if service == "" {
		if len(p.Reasons) == 0 && len(changes) > 0 {
			p.Note = "at worst: a MachinePool's provider decides whether its machines follow"
		}
		p.Reasons = append(p.Reasons, changes...)
		return nil
	}

	p.InPlace = append(p.InPlace, changes...)
	controlPlane, err := specChanges(ctx, u.from.ControlPlane, u.to.ControlPlane)
	for _, c := range controlPlane {
		manager, ok := u.platforms.For(&topology.Cluster{Infrastructure: &topology.Object{APIVersion: u.to.Infrastructure.GetAPIVersion(), Kind: u.to.Infrastructure.GetKind()}}).(platform.NodeManager)
		switch {
		case !ok:
		case c.How == removed && manager.KeepsRemoved(c.Field) != "":
			p.Note = manager.KeepsRemoved(c.Field)
		case manager.ReplacesNodes(c.Field):
			p.Reasons = append(p.Reasons, c)
		}
	}
	switch {
	case len(p.Reasons) > 0:
		p.Note = service + " drains and reimages the nodes"
	case len(changes) > 0 && p.Note == "":
		p.Note = service + " updates the pool in place, or refuses the change"
	}
	return err
}

// settle turns the reasons into an effect, unless there is nothing for them to act on yet.
func (u update) settle(p *Row, from *render.PoolObjects) {
	replicas, set, _ := unstructured.NestedInt64(from.Object.Object, "spec", "replicas")
	wasDeferred, deferred := isDeferred(u.from.Cluster, p), isDeferred(u.to.Cluster, p)
	upgrade := u.from.Cluster.Spec.Topology.Version != u.to.Cluster.Spec.Topology.Version
	switch {
	case set && replicas == 0 && len(p.Reasons) > 0:
		p.Reasons, p.InPlace, p.Note = nil, slices.Concat(p.Reasons, p.InPlace), "it has no machines"
	case deferred && upgrade:
		p.Reasons, p.InPlace, p.Note = nil, nil, "for now: an annotation defers its upgrade, and every other change with it"
	case wasDeferred && !deferred && len(p.Reasons) == 0:
		p.Reasons = []Change{{Object: clusterv1.ClusterKind, Field: "annotation that defers the upgrade", How: removed}}
		p.Note = "if it is still at an older version, which the files do not show"
	case p.only(schedulesRollout):
		p.Note = "at that time, the machines that were created before it"
	}
	if len(p.Reasons) > 0 {
		p.Effect = Replaced
	}
}

func (p *Row) sort(changes []Change, replaces func(Change) bool) {
	for _, c := range changes {
		if replaces(c) {
			p.Reasons = append(p.Reasons, c)
		} else {
			p.InPlace = append(p.InPlace, c)
		}
	}
}

// only reports whether there are reasons, and all are of one sort.
func (p *Row) only(is func(Change) bool) bool {
	return len(p.Reasons) > 0 && !slices.ContainsFunc(p.Reasons, func(c Change) bool { return !is(c) })
}

func schedulesRollout(c Change) bool {
	return c.under("spec.rollout.after", "spec.rolloutAfter") && c.How != removed
}

// isDeferred reports whether the pool stays at its version: by its own annotation, or by a hold on one listed before it.
func isDeferred(cluster *clusterv1.Cluster, p *Row) bool {
	type declared struct {
		name        string
		annotations map[string]string
	}
	var pools []declared
	switch workers := &cluster.Spec.Topology.Workers; p.Kind {
	case topology.MachineDeployment:
		for i := range workers.MachineDeployments {
			pools = append(pools, declared{workers.MachineDeployments[i].Name, workers.MachineDeployments[i].Metadata.Annotations})
		}
	case topology.MachinePool:
		for i := range workers.MachinePools {
			pools = append(pools, declared{workers.MachinePools[i].Name, workers.MachinePools[i].Metadata.Annotations})
		}
	default:
	}
	for _, pool := range pools {
		_, held := pool.annotations[clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation]
		_, deferred := pool.annotations[clusterv1.ClusterTopologyDeferUpgradeAnnotation]
		if held || pool.name == p.Name {
			return held || deferred
		}
	}
	return false
}

func specChanges(ctx context.Context, from, to *unstructured.Unstructured) ([]Change, error) {
	if from.GetKind() != to.GetKind() {
		return []Change{{Object: to.GetKind(), Field: "kind", How: changed}}, nil
	}
	a, err := storedSpec(ctx, from)
	if err != nil {
		return nil, err
	}
	b, err := storedSpec(ctx, to)
	if err != nil {
		return nil, err
	}
	changes := diff("spec", a, b)
	for i := range changes {
		changes[i].Object = to.GetKind()
	}
	return changes, nil
}

// storedSpec returns a kubeadm object's spec as Cluster API compares it, whichever version it was written for.
func storedSpec(ctx context.Context, o *unstructured.Unstructured) (any, error) {
	if !strings.HasPrefix(o.GetKind(), "Kubeadm") {
		return o.Object["spec"], nil
	}
	stored, err := render.Convert(ctx, o, clusterv1.GroupVersion.Version)
	if stored == nil {
		return o.Object["spec"], err
	}
	dropKubeadmDefaults(stored.Object)
	return stored.Object["spec"], nil
}

// dropKubeadmDefaults removes what means the same when it is left out. An empty list of taints does not.
func dropKubeadmDefaults(fields map[string]any) {
	for key, value := range fields {
		same := value == nil || key == "format" && value == "cloud-config" || key == "imagePullPolicy" && value == "IfNotPresent"
		switch v := value.(type) {
		case map[string]any:
			dropKubeadmDefaults(v)
			same = len(v) == 0
		case []any:
			same = len(v) == 0 && key != "taints"
		}
		if same {
			delete(fields, key)
		}
	}
}
