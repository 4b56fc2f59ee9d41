package live

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// poolDataLag is how long after a change a MachinePool's node may still join with older bootstrap data.
// Cluster API renews that data, and the old token ends, each within the token's life of 15 minutes.
const poolDataLag = 30 * time.Minute

// judgeMembers sets each member's facts.
func (d *delivery) judgeMembers(ctx context.Context) error {
	if salt := d.ledger.Digest(nil); salt != d.salt {
		d.salt, d.booted = salt, nil
	}
	known := d.booted
	d.booted = map[types.UID]string{}
	for _, m := range d.members {
		if m.Machine != nil {
			if digest, ok := known[m.Machine.UID]; ok {
				d.booted[m.Machine.UID] = digest
			}
		}
	}
	for _, m := range d.members {
		holds, err := d.holds(ctx, m)
		if err != nil {
			return err
		}
		m.facts = d.expected(m.Pool, m.Name())
		n := &m.facts
		n.Holds, n.Leaving, n.Unhealthy, n.HasUpdater, n.Trial = holds, m.Leaving(), unhealthy(m.Machine), m.pod != nil, d.trialOf(m)
		if m.Node == nil {
			continue
		}
		// Two revisions can have the same bundle.
		if n.Trial.Revision != "" && m.revision() == m.assignment().Revision {
			n.Holds = n.Trial.Revision
		}
		n.UID, n.OS, n.Silent, n.Checked = string(m.Node.UID), string(cluster.OSOf(m.Node)), !proof.Ready(m.Node), proof.Covers(m.Pool.Pool, m.Node)
		if record := proof.SinceLiveUpdate(m.Node); record != nil && n.Checked {
			n.Pull, n.Probed = pullOf(record.Failure()), record.Ended
			if n.Pull >= revision.PullDenied && d.blamesIdentity(m.Pool, n.Holds, record.Failure()) {
				n.Pull = revision.NoVerdict
			}
		}
	}
	return nil
}

// blamesIdentity reports whether a refusal was of the pool's cloud identity, in which the revision has no part.
func (d *delivery) blamesIdentity(p *cluster.Pool, id revision.ID, failure *proof.Result) bool {
	if failure.Failure == v1alpha1.SandboxFailure || failure.Failure == v1alpha1.UntrustedCertificate || !d.byIdentity(p, failure.Image) {
		return false
	}
	settings := d.ledger.Keyring(id)
	_, hasLogin := settings.Lookup(failure.Image)
	return !hasLogin && !settings.Mirrored(proof.Registry(failure.Image))
}

func (d *delivery) byIdentity(p *cluster.Pool, image string) bool {
	advisor := d.Deriver.Input(d.view.Topology).Advisor()
	return advisor != nil && advisor.RefusedPullFix(d.view.Topology, p.Pool, proof.Registry(image)) != ""
}

// expected returns the facts of a node that has not joined yet.
func (d *delivery) expected(p *cluster.Pool, name string) revision.Node {
	return revision.Node{
		Name: name, Pool: p.ID(), OS: string(cmp.Or(p.OS, topology.Linux)), ControlPlane: p.Kind == topology.ControlPlane, Silent: true,
		Checked: len(proof.Images(p.Pool)) > 0, Advisory: !proof.Enforces(p.Pool), Timeout: d.LoginCache + proof.Timeout(p.Pool),
	}
}

// evidence adds to the members' facts the nodes that are still to come, and the updaters that cannot start.
func (d *delivery) evidence() (nodes []revision.Node) {
	for _, m := range d.members {
		nodes = append(nodes, m.facts)
	}
	for _, p := range d.livePools() {
		if p.Replicas > 0 && !slices.ContainsFunc(d.members, func(m *member) bool { return m.Pool == p && !m.Leaving() }) {
			nodes = append(nodes, d.expected(p, "the first of "+p.String()))
		}
		// An updater is pulled with the stable logins. If those have been revoked, no canary could ever start.
		record := d.ledger.Pools[p.ID()]
		for _, pod := range d.pendingPods(p) {
			if !pod.CreationTimestamp.Time.Before(record.Promoted.Truncate(time.Second)) && slices.ContainsFunc(pod.Status.ContainerStatuses, refusedLogin) {
				n := d.expected(p, pod.Spec.NodeName)
				n.Holds, n.Pull, n.Checked, n.Advisory = record.Running, revision.WrongLogin, false, false
				nodes = append(nodes, n)
			}
		}
	}
	return nodes
}

func (d *delivery) pendingPods(p *cluster.Pool) (pods []*corev1.Pod) {
	name := updater.Name(p.Pool)
	for i := range d.pods {
		if pod := &d.pods[i]; pod.Status.Phase == corev1.PodPending && pod.DeletionTimestamp.IsZero() && pod.Spec.NodeSelector[updater.PoolLabel] == name {
			pods = append(pods, pod)
		}
	}
	return pods
}

func refusedLogin(c corev1.ContainerStatus) bool {
	return c.State.Waiting != nil && proof.Classify(c.State.Waiting.Message, c.Image) == v1alpha1.WrongLogin
}

// pullOf says what a probe's failure, which may be nil, means for the node's settings.
func pullOf(failure *proof.Result) revision.Pull {
	if failure == nil {
		return revision.Pulled
	}
	cause := failure.Failure
	if cause == v1alpha1.SandboxFailure {
		cause = proof.Classify(failure.Detail, "")
	}
	switch cause {
	case v1alpha1.WrongLogin:
		return revision.WrongLogin
	case v1alpha1.NoLogin, v1alpha1.NoPermission, v1alpha1.UntrustedCertificate:
		return revision.PullDenied
	case v1alpha1.NoSuchImage:
		return revision.PullMissing
	case v1alpha1.TimedOut, v1alpha1.RateLimited, v1alpha1.RegistryUnreachable, v1alpha1.DNSFailure, v1alpha1.PodRefused, v1alpha1.PodAltered:
		return revision.NoVerdict
	default:
		return revision.PullFailed
	}
}

// holds returns the revision that is known to be on the member, or "".
func (d *delivery) holds(ctx context.Context, m *member) (revision.ID, error) {
	pool, order := m.Pool.ID(), m.assignment()
	record := d.ledger.Pools[pool]
	switch {
	case record == nil, order.Revision != "" && m.result() == "" && (order.Revision != m.revision() || order.Mode == updater.Back):
		return "", nil
	case m.revision() != "":
		return d.ledger.Named(pool, m.revision()), nil
	case !m.Pool.Variables.RegistryAuth.Delivery.AtBootstrap(), m.Pool.Kind == topology.External, m.Node != nil && proof.LiveMark(m.Node) != "":
		return "", nil
	case m.Pool.Kind == topology.MachinePool:
		// Its machines share bootstrap data that is rewritten, so only the time tells what one booted with.
		since := d.ledger.ServedSince(m.Pool)
		if record.Replaced {
			since = since.Add(poolDataLag)
		}
		if m.Node == nil || m.Node.CreationTimestamp.Time.Before(since) {
			return "", nil
		}
		return record.Served, nil
	}
	digest, err := d.bootedWith(ctx, m.Machine)
	return d.ledger.Named(pool, digest), err
}

// bootedWith returns the digest of the bundle in a Machine's bootstrap data, which never changes, or "".
func (d *delivery) bootedWith(ctx context.Context, machine *clusterv1.Machine) (string, error) {
	digest, known := d.booted[machine.UID]
	if known {
		return digest, nil
	}
	data, err := cluster.ReadBootstrapData(ctx, d.APIReader, machine)
	if data == nil {
		return "", err
	}
	if bundle := data.Bundle(registry.PartName); bundle != nil {
		digest = d.ledger.Digest(bundle)
	}
	d.booted[machine.UID] = digest
	return digest, nil
}

// trialOf returns the member's answer to an order to be a canary, in the current attempt.
func (d *delivery) trialOf(m *member) (trial revision.Trial) {
	order, record := m.assignment(), d.ledger.Pools[m.Pool.ID()]
	if record == nil || order.Mode != updater.Trial || order.Attempt != d.ledger.Attempt || m.result() == "" {
		return trial
	}
	trial = revision.Trial{Revision: d.ledger.Named(m.Pool.ID(), order.Revision), Unchanged: !m.report.Changed}
	if _, name := d.ledger.Render(record.Next, m.Pool.Pool); name == order.Revision {
		trial.Revision = record.Next
	}
	switch m.result() {
	case updater.Failed:
		trial.Error = cmp.Or(strings.TrimSuffix(problem.Scrub(m.report.Message), "."), "it gave no reason")
	case updater.RestartPending:
		settings, before := d.ledger.Keyring(trial.Revision), d.ledger.Keyring(cmp.Or(record.Running, record.Fallback))
		for _, image := range proof.Images(m.Pool.Pool) {
			// An identity is the kubelet's, and needs no restart.
			if !d.byIdentity(m.Pool, image.Image) {
				unloaded, lost := settings.Unloaded(before, image.Image)
				trial.Unloaded, trial.Lost = append(trial.Unloaded, unloaded...), trial.Lost || lost
			}
		}
		// The first release's bundles are not read for their sandbox image.
		if running := d.ledger.Revisions[record.Running]; running != nil && running.Only == "" {
			trial.Unloaded = append(trial.Unloaded, settings.UnloadedSandbox(before, d.ledger.Accepted)...)
		}
	default:
	}
	return trial
}
