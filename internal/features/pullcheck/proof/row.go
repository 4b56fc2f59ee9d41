package proof

import (
	"hash/fnv"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/topology"
)

// Verdict is where a node stands.
type Verdict string

// The values of Verdict.
const (
	// Verified means that the node is ready and has current proof.
	Verified Verdict = "Verified"
	// Failed means that its current probe failed.
	Failed Verdict = "Failed"
	// Pending is everything else.
	Pending Verdict = "Pending"
)

// Row is one node in scope, or a Machine that will have one.
type Row struct {
	cluster.Member
	// Rehearsal marks the row of a node that tries the images of an upgrade that has not begun.
	Rehearsal bool

	// Images, Subject and Request are what a probe that began now would record.
	Images  []string
	Subject Subject
	Request string
	// Record is the node's last probe, or nil. Current says that nothing has voided it.
	Record  *Record
	Current bool

	Verdict Verdict
	// Counts is false for a node that came too late to hold the upgrade.
	Counts bool
}

// Proven reports whether the node has current proof, be it ready or not.
func (r *Row) Proven() bool { return r.Current && r.Record.Failure() == nil }

// Timeout is how long the node's probe may take.
func (r *Row) Timeout() time.Duration { return Timeout(r.Pool.Pool) }

// Annotation is where the Node keeps the row's record.
func (r *Row) Annotation() string {
	if r.Rehearsal {
		return v1alpha1.RehearsalAnnotation
	}
	return v1alpha1.ProofAnnotation
}

// Failure returns why the verdict is Failed, and otherwise nil.
func (r *Row) Failure() *Result {
	switch {
	case r.Node != nil && len(r.Images) == 0:
		return &Result{Failure: v1alpha1.NoImageForBuild}
	case r.Current:
		return r.Record.Failure()
	}
	return nil
}

// hasFailed also looks at a voided record. A node that failed goes on counting until it has pulled,
// or any change to the credentials would let it slip through while it awaits its next probe.
func (r *Row) hasFailed() bool {
	failure := r.Failure()
	return failure != nil && definite(failure.Failure) || r.Record.hasFailed()
}

// identities are what the row is known by. Both survive "clusterctl move".
func (r *Row) identities() (machine, node string) {
	if r.Machine != nil {
		machine = r.Machine.Name
	}
	if r.Node != nil {
		node = string(r.Node.UID)
	}
	return machine, node
}

func (r *Row) judge(v *View, key []byte) {
	r.Verdict = Pending
	if r.Node == nil {
		return
	}
	if !r.Rehearsal {
		r.Images = imagesFor(asRunning(r.Pool.Pool, r.Node), r.Node)
	}
	r.Request = shortHash(v.Cluster.Annotations[v1alpha1.RecheckAnnotation])
	r.Subject = Subject{
		Node:     r.Node.UID,
		Version:  v.Cluster.Spec.Topology.Version,
		Kubelet:  shortHash(r.Node.Status.NodeInfo.KubeletVersion),
		Revision: r.Pool.Revision,
		Live:     LiveMark(r.Node),
	}
	// A MachinePool may get its Machines long after its nodes.
	if r.Machine != nil && r.Pool.Kind != topology.MachinePool {
		r.Subject.Machine = r.Machine.Name
	}

	r.Record = readRecord(r.Node, r.Annotation(), key)
	r.Current = r.Record != nil && r.Pool.Revision != "" && r.Record.Subject == r.Subject &&
		(r.Request == "" || r.Request == r.Record.Request) &&
		slices.EqualFunc(r.Record.Results, r.Images, func(result Result, image string) bool { return result.Image == image })
	switch {
	case r.Failure() != nil:
		r.Verdict = Failed
	case r.Current && Ready(r.Node):
		r.Verdict = Verified
	}
}

// Ready reports whether the node's kubelet says that it can run pods.
func Ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// Timing holds the waits that are the same for every Cluster.
type Timing struct {
	// Retry is the wait after a node's first failure. It doubles with each further one.
	Retry time.Duration
	// LoginCache is how long a kubelet may go on using the logins from before a live update.
	LoginCache time.Duration
}

const (
	maxRetry = 5 * time.Minute
	// rateLimitFactor stretches the wait after a registry has asked for fewer requests.
	rateLimitFactor = 6
	// claimWait is how long a new node may take to be matched with its Machine.
	claimWait = time.Minute
)

// Due returns when the node's next probe may begin, or false if it cannot be probed.
func (r *Row) Due(t Timing, now time.Time) (time.Time, bool) {
	if r.Node == nil || !Ready(r.Node) || len(r.Images) == 0 || r.Pool.Revision == "" {
		return time.Time{}, false
	}
	var due time.Time
	notBefore := func(at time.Time) {
		if at.After(due) {
			due = at
		}
	}
	// Within this wait a pass could come from the old login and so could a failure, so nothing is tried.
	notBefore(CacheExpiry(r.Node, t.LoginCache, now))
	if r.Unclaimed {
		notBefore(r.Node.CreationTimestamp.Add(claimWait))
	}
	if r.Current {
		notBefore(r.Record.Ended.Add(r.spread(r.wait(t))))
	}
	return due, true
}

func (r *Row) wait(t Timing) time.Duration {
	failure := r.Record.Failure()
	if failure == nil {
		return seconds(r.Pool.Variables.PullCheck.IntervalSeconds, defaultInterval)
	}
	wait := min(t.Retry<<min(max(r.Record.Failures-1, 0), 12), max(maxRetry, t.Retry))
	if failure.Failure == v1alpha1.RateLimited {
		wait *= rateLimitFactor
	}
	return wait
}

// spread adds up to a tenth, the same for one node each time, so that a pool does not return all at once.
func (r *Row) spread(wait time.Duration) time.Duration {
	h := fnv.New32a()
	h.Write([]byte(r.Node.UID))
	return wait + wait/10000*time.Duration(h.Sum32()%1000)
}

// Quiet returns how long no probe of the cluster should begin after one ended like this.
func (r *Record) Quiet(t Timing) time.Duration {
	if slices.ContainsFunc(r.Results, func(result Result) bool { return result.Failure == v1alpha1.RateLimited }) {
		return t.Retry * rateLimitFactor
	}
	return 0
}

// Conclude returns the record of the probe that began with this row.
func (r *Row) Conclude(results []Result, now time.Time) *Record {
	record := &Record{Subject: r.Subject, Request: r.Request, Ended: now.UTC().Truncate(time.Millisecond), Results: results}
	if record.Failure() != nil {
		record.Failures, record.FailedBefore = 1, r.Record.hasFailed()
		if r.Current {
			record.Failures += r.Record.Failures
		}
	}
	return record
}

// Outdated reports whether the Node has changed since the row was made in a way that would void its probe.
func (r *Row) Outdated(node *corev1.Node) bool {
	return node.UID != r.Node.UID || LiveMark(node) != r.Subject.Live ||
		node.Annotations[r.Annotation()] != r.Node.Annotations[r.Annotation()]
}
