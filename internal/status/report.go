// Package status reports on Clusters' pull checks for "latchkey status". It decides with the code that
// the controller decides with, from live objects, and writes nothing.
package status

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/controllers"
	"github.com/capi-latchkey/latchkey/internal/gate"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/pullcheck"
)

// Report is how one Cluster stands. Its JSON is what "-o json" prints.
type Report struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Version   string `json:"version,omitempty"`

	// Held means that Latchkey holds the Cluster's creation, a rollout or an upgrade, or would if one began.
	Held      bool   `json:"held"`
	Upgrading bool   `json:"upgrading"`
	Reason    string `json:"reason"`
	Message   string `json:"message"`
	// Warnings hold nothing.
	Warnings []string `json:"warnings,omitempty"`

	// Nodes is nil without a pull check, and if the nodes could not be read.
	Nodes *Counts `json:"nodes,omitempty"`
	// Delivery is nil without live delivery, and if the nodes could not be read.
	Delivery   *Delivery          `json:"delivery,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Rows       []Row              `json:"rows,omitempty"`
}

// Counts are the nodes in scope by verdict.
type Counts struct {
	Verified int `json:"verified"`
	Pending  int `json:"pending"`
	Failed   int `json:"failed"`
}

// Delivery counts the nodes that live delivery serves, and those of them that hold the current revision.
type Delivery struct {
	Current int `json:"current"`
	Total   int `json:"total"`
}

// Row is one image on one node.
type Row struct {
	Node    string            `json:"node,omitempty"`
	Machine string            `json:"machine,omitempty"`
	Pool    string            `json:"pool"`
	Image   string            `json:"image,omitempty"`
	Verdict pullcheck.Verdict `json:"verdict"`
	// Counts is false for a node that came too late to hold the upgrade.
	Counts bool `json:"counts"`
	// Cause is one word, and Explanation a clause.
	Cause       string `json:"cause,omitempty"`
	Explanation string `json:"explanation,omitempty"`
	Fix         string `json:"fix,omitempty"`
	// Detail is what the workload cluster said.
	Detail string    `json:"detail,omitempty"`
	Probed time.Time `json:"probed,omitzero"`
}

// Reporter makes reports.
type Reporter struct {
	Management client.Reader
	Platforms  platform.List
	// Nodes lists a workload cluster's nodes.
	Nodes NodeLister
}

// Report returns how the Cluster stands.
func (r *Reporter) Report(ctx context.Context, cluster *clusterv1.Cluster) (*Report, error) {
	report := newReport(cluster)
	view, err := gate.LoadAny(ctx, r.Management, r.Platforms, cluster)
	if err != nil {
		return nil, err
	}
	if view.Topology == nil {
		report.Message = "The Cluster sets none of Latchkey's variables, or its class lacks Latchkey's patch."
		return report, nil
	}

	checked := view.Topology.Uses(v1alpha1.PullCheckVariable)
	report.Warnings = append(report.Warnings, view.Warnings()...)
	if checked || controllers.UsesLiveDelivery(view.Topology) {
		if err := r.survey(ctx, report, view, checked); err != nil {
			return nil, err
		}
	}
	// The earlier hooks hold for this, with or without a pull check.
	if ready := conditions.Get(cluster, v1alpha1.NodeCredentialsReadyCondition); ready != nil && ready.Status != metav1.ConditionTrue {
		report.Held, report.Reason, report.Message = true, ready.Reason, ready.Message
	}
	if pullcheck.Skipping(cluster) {
		report.Held = false
		report.Warnings = append(report.Warnings, "The annotation "+v1alpha1.SkipChecksAnnotation+" lets this upgrade pass without proof.")
	}
	return report, nil
}

func newReport(cluster *clusterv1.Cluster) *Report {
	report := &Report{
		Namespace: cluster.Namespace, Name: cluster.Name, Version: cluster.Spec.Topology.Version, Upgrading: pullcheck.Upgrading(cluster),
		Reason: v1alpha1.NotRequiredReason, Message: "The Cluster has no pull check.",
	}
	for _, c := range cluster.Status.Conditions {
		if slices.Contains(controllers.ConditionTypes, c.Type) {
			report.Conditions = append(report.Conditions, c)
		}
	}
	if annotations.IsPaused(cluster, cluster) {
		report.Warnings = append(report.Warnings, "The Cluster is paused, so Latchkey leaves it alone.")
	}
	return report
}

func (r *Reporter) survey(ctx context.Context, report *Report, view *pullcheck.View, checked bool) error {
	nodes, err := r.Nodes(ctx, view.Cluster)
	if err != nil {
		report.Warnings = append(report.Warnings, "The nodes cannot be read from here, so this is what the controller last recorded: "+pullcheck.Scrub(err.Error()))
		if checked {
			report.recall(view)
		}
		return ctx.Err()
	}

	var (
		state  pullcheck.State
		stored map[string]string
	)
	if checked {
		if state, stored, err = gate.ReadState(ctx, r.Management, view.Cluster); err != nil {
			return err
		}
	}
	survey := pullcheck.NewSurvey(view, nodes, state.Key)
	if controllers.UsesLiveDelivery(view.Topology) {
		report.Delivery = &Delivery{Current: survey.Delivered, Total: survey.Deliverable}
	}
	if checked {
		report.judge(survey, state, stored, time.Now())
	}
	return nil
}

// judge decides as the controller and the hook do. The annotations are the state Secret's.
func (report *Report) judge(survey *pullcheck.Survey, state pullcheck.State, stored map[string]string, now time.Time) {
	view := survey.View
	state.TrackUpgrade(survey, now)
	decision := survey.Decide(state.Reached)
	report.Held, report.Reason, report.Message, report.Nodes = !decision.Open, decision.Reason, decision.Message, &Counts{}
	for i := range survey.Rows {
		report.add(view, &survey.Rows[i])
	}
	// Proof alone does not end an upgrade: the hook wants the controller's release.
	if decision.Open && state.Reached != nil && pullcheck.Enforced(view.Topology) {
		if _, released := view.Released(stored, now); !released {
			report.Held, report.Reason, report.Message = true, v1alpha1.ProofPendingReason, gate.AwaitingRelease+"."
		}
	}
	// Only the controller knows what keeps it from probing.
	c := conditions.Get(view.Cluster, v1alpha1.RegistryPullVerifiedCondition)
	if c != nil && (c.Status == metav1.ConditionUnknown || c.Reason == v1alpha1.SecretConflictReason) {
		report.recall(view)
	}
}

// recall takes the controller's word.
func (report *Report) recall(view *pullcheck.View) {
	c := conditions.Get(view.Cluster, v1alpha1.RegistryPullVerifiedCondition)
	if c == nil || c.ObservedGeneration != view.Cluster.Generation {
		c = &metav1.Condition{Reason: v1alpha1.ProofPendingReason, Message: "Latchkey has not judged this generation of the Cluster yet."}
	}
	report.Held = c.Status != metav1.ConditionTrue && pullcheck.Enforced(view.Topology)
	report.Reason, report.Message = c.Reason, gate.WithoutWarnings(c.Message)
}

func (report *Report) add(view *pullcheck.View, r *pullcheck.Row) {
	switch r.Verdict {
	case pullcheck.VerdictVerified:
		report.Nodes.Verified++
	case pullcheck.VerdictFailed:
		report.Nodes.Failed++
	case pullcheck.VerdictPending:
		report.Nodes.Pending++
	}

	base := Row{Pool: r.Pool.Name, Verdict: r.Verdict, Counts: r.Counts}
	if r.Node != nil {
		base.Node = r.Node.Name
	}
	if r.Machine != nil {
		base.Machine = r.Machine.Name
	}
	if r.Record != nil {
		base.Probed = r.Record.Ended
	}
	for _, result := range results(r) {
		row := base
		row.Image, row.Detail, row.Cause = result.Image, result.Detail, string(result.Failure)
		var advice pullcheck.Advice
		switch {
		case result.Failure != "":
			advice = view.Advise(r, &result)
		case r.Verdict == pullcheck.VerdictPending:
			row.Cause, advice = view.Awaited(r)
		default:
			row.Verdict = pullcheck.VerdictVerified
		}
		row.Explanation, row.Fix = advice.Cause, advice.Fix
		report.Rows = append(report.Rows, row)
	}
}

// results has one entry for each image that the node must pull, and always at least one.
func results(r *pullcheck.Row) []pullcheck.Result {
	if r.Current {
		return r.Record.Results
	}
	if failure := r.Failure(); failure != nil {
		return []pullcheck.Result{*failure}
	}
	list := make([]pullcheck.Result, max(len(r.Images), 1))
	for i, image := range r.Images {
		list[i].Image = image
	}
	return list
}
