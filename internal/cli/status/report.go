// Package status reports on Clusters' pull checks for "latchkey status". It decides with the code that
// the controller decides with, from live objects, and writes nothing.
package status

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/derive"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/ledger"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/live"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// Report is how one Cluster stands. Its JSON is what "-o json" prints.
type Report struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Version   string `json:"version,omitempty"`

	// Held means that Latchkey holds the Cluster's creation, a rollout or an upgrade, or would if one began.
	Held bool `json:"held"`
	// Upgrading is true from when the Cluster asks for a version until Cluster API has finished with it.
	Upgrading bool `json:"upgrading"`
	// Verified means that there is a pull check, and each node that it covers has current proof.
	Verified bool `json:"verified"`
	// Delivered means that no node can still use an older login than the sources hold now.
	Delivered bool   `json:"delivered"`
	Reason    string `json:"reason"`
	Message   string `json:"message"`
	// Wave is the Cluster's label. WaitsFor is a Cluster of a lower wave, by name if the caller may list it.
	Wave     string `json:"wave,omitempty"`
	WaitsFor string `json:"waitsFor,omitempty"`
	// Warnings hold nothing.
	Warnings []string `json:"warnings,omitempty"`

	// Nodes is nil without a pull check, and if the nodes could not be read.
	Nodes *Counts `json:"nodes,omitempty"`
	// Delivery is nil without registryAuth, and until the controller has counted.
	Delivery   *Delivery          `json:"delivery,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Rows       []Row              `json:"rows,omitempty"`
	// Restricted says that the caller may not read all that a report needs, so that this one is from the conditions alone.
	Restricted bool `json:"restricted,omitempty"`

	// noLogins and noCheck say that the Cluster lacks registryAuth or pullCheck, and unseen that Cluster API has not applied it as it is.
	noLogins, noCheck, unseen bool
	// unread says that Cluster API has not even looked at the last edit, which may begin an upgrade.
	unread bool
}

// Counts are the nodes in scope by verdict.
type Counts struct {
	Verified int `json:"verified"`
	Pending  int `json:"pending"`
	Failed   int `json:"failed"`
}

// Delivery counts the nodes that get registry settings, and those of them that hold the current revision.
type Delivery struct {
	Current int `json:"current"`
	Total   int `json:"total"`
}

// Row is one image on one node.
type Row struct {
	Node    string        `json:"node,omitempty"`
	Machine string        `json:"machine,omitempty"`
	Pool    string        `json:"pool"`
	Image   string        `json:"image,omitempty"`
	Verdict proof.Verdict `json:"verdict"`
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
	Deriver    derive.Deriver
	// Nodes lists a workload cluster's nodes.
	Nodes NodeLister

	names clusterNames
}

// Report returns how the Cluster stands. For a caller who may not read Secrets it goes by the conditions.
func (r *Reporter) Report(ctx context.Context, object *clusterv1.Cluster) (*Report, error) {
	report := newReport(object)
	err := r.judge(ctx, report, object)
	if apierrors.IsForbidden(err) {
		report, err = newReport(object), nil
		report.Restricted = true
		report.Warnings = append(report.Warnings, "You may not read all that Latchkey goes by, so this is what its controllers last recorded.")
		if declared, _ := cluster.Declared(ctx, r.Management, object, v1alpha1.PullCheckVariable); declared != nil || conditions.Has(object, v1alpha1.RegistryPullVerifiedCondition) {
			report.recall(object, declared == nil || proof.Enforced(declared))
		}
		// Cluster API quotes the hook that holds an upgrade.
		if c := cluster.Condition(object, clusterv1.ClusterTopologyReconciledCondition); c != nil && strings.Contains(c.Message, proof.RehearsalField) {
			report.Held, report.Reason, report.Message = true, v1alpha1.UpgradeHeldReason, c.Message
		}
	}
	if err != nil {
		return nil, err
	}
	if strings.Contains(conditions.GetMessage(object, v1alpha1.RegistryPullVerifiedCondition), cluster.CannotHold) {
		report.Warnings = append(report.Warnings, cluster.CannotHold)
	}
	// The earlier hooks hold for this, with or without a pull check. A node's own failure says more than a revision's.
	ready := conditions.Get(object, v1alpha1.NodeCredentialsReadyCondition)
	if ready != nil && ready.Status != metav1.ConditionTrue && (!report.Held || !proof.AboutARevision(ready.Reason)) {
		report.Held, report.Reason, report.Message = true, ready.Reason, ready.Message
	}
	if cluster.NamesSkip(object) && report.Upgrading {
		report.Held = false
		report.Warnings = append(report.Warnings, "The annotation "+v1alpha1.SkipChecksAnnotation+" lets this upgrade pass without proof.")
	}
	return report, nil
}

func (r *Reporter) judge(ctx context.Context, report *Report, object *clusterv1.Cluster) error {
	loaded, err := r.Deriver.Load(ctx, r.Management, object)
	if err != nil {
		return err
	}
	view := pullcheck.ViewOf(r.Deriver, loaded)
	if view.Topology == nil {
		report.Message = "The Cluster sets none of Latchkey's variables, or its class lacks Latchkey's patch."
		return nil
	}
	report.noLogins, report.noCheck = !view.Topology.Uses(v1alpha1.RegistryAuthVariable), !view.Topology.Uses(v1alpha1.PullCheckVariable)
	report.Upgrading = report.Upgrading || view.UpgradePending()
	report.Warnings = append(report.Warnings, view.Warnings()...)
	if view.Topology.Uses(v1alpha1.PullCheckVariable) {
		if err := r.survey(ctx, report, view); err != nil {
			return err
		}
	}
	if err := r.confirmDelivery(ctx, report, loaded); err != nil || !view.UpgradePending() {
		return err
	}
	message, err := r.Deriver.HoldUpgrade(ctx, r.Management, loaded)
	if message != "" {
		report.Held, report.Reason, report.Message = true, v1alpha1.UpgradeHeldReason, message
	}
	if problem.As(err) == nil {
		return err
	}
	// NodeCredentialsReady tells of a Problem.
	return nil
}

// confirmDelivery reads the sources, since just after an edit the condition is still about the ones before.
func (r *Reporter) confirmDelivery(ctx context.Context, report *Report, v *cluster.View) error {
	if !v.Topology.Uses(v1alpha1.RegistryAuthVariable) {
		return nil
	}
	l, current, err := ledger.Read(ctx, r.Management, r.Deriver, v)
	if err != nil && problem.As(err) == nil {
		return err
	}
	if l != nil {
		if wait, ok := l.Waiting(current); ok && wait.Cluster != "" {
			report.WaitsFor = cmp.Or(r.names.of(ctx, r.Management, wait.Cluster), lowerWave)
		}
	}
	c := cluster.Condition(v.Cluster, live.Condition.Type)
	if err == nil && c != nil && live.IsAbout(c, current) {
		report.Delivered = c.Status == metav1.ConditionTrue && c.Reason == v1alpha1.UpToDateReason
	} else if c == nil || c.Status == metav1.ConditionTrue {
		report.Delivery = nil
		report.Warnings = append(report.Warnings, "Latchkey has not compared the nodes with the current sources yet.")
	}
	return nil
}

func newReport(object *clusterv1.Cluster) *Report {
	report := &Report{
		Namespace: object.Namespace, Name: object.Name, Version: object.Spec.Topology.Version, Upgrading: upgrading(object),
		Reason: v1alpha1.NotRequiredReason, Message: "The Cluster has no pull check.", Wave: object.Labels[v1alpha1.WaveLabel],
	}
	// A class's default shows on the Cluster only by its condition.
	report.noLogins = !cluster.Names(object, v1alpha1.RegistryAuthVariable) && !conditions.Has(object, live.Condition.Type)
	report.noCheck = !cluster.Names(object, v1alpha1.PullCheckVariable) && !conditions.Has(object, v1alpha1.RegistryPullVerifiedCondition)
	applied := cluster.Condition(object, clusterv1.ClusterTopologyReconciledCondition)
	report.unread, report.unseen = applied == nil, applied == nil || applied.Status != metav1.ConditionTrue
	for _, c := range object.Status.Conditions {
		if slices.Contains(features.ConditionTypes(), c.Type) {
			report.Conditions = append(report.Conditions, c)
		}
		if c.Reason == v1alpha1.WaitingForWaveReason || c.Reason == v1alpha1.WaveStoppedReason {
			report.WaitsFor = lowerWave
		}
	}
	if c := conditions.Get(object, live.Condition.Type); c != nil {
		if current, total, ok := live.Counts(c); ok {
			report.Delivery = &Delivery{Current: current, Total: total}
		}
	}
	if annotations.IsPaused(object, object) {
		report.Warnings = append(report.Warnings, "The Cluster is paused, so Latchkey leaves it alone.")
	}
	return report
}

func (r *Reporter) survey(ctx context.Context, report *Report, view *proof.View) error {
	nodes, err := r.Nodes(ctx, view.Cluster)
	if err != nil {
		report.Warnings = append(report.Warnings, "The nodes cannot be read from here, so this is what the controller last recorded: "+problem.Scrub(err.Error()))
		report.recall(view.Cluster, proof.Enforced(view.Topology))
		return ctx.Err()
	}

	state, stored, err := pullcheck.ReadState(ctx, r.Management, view.Cluster)
	if err != nil {
		return err
	}
	survey := proof.NewSurvey(view, nodes, state.Key)
	report.judge(survey, state, stored, time.Now())
	return nil
}

// judge decides as the controller and the hook do. The annotations are the state Secret's.
func (report *Report) judge(survey *proof.Survey, state proof.State, stored map[string]string, now time.Time) {
	view := survey.View
	state.TrackUpgrade(survey, now)
	decision := survey.Decide(state.Reached)
	report.Held, report.Reason, report.Message, report.Nodes = !decision.Open, decision.Reason, decision.Message, &Counts{}
	report.Verified = decision.Verified
	for i := range survey.Rows {
		report.add(view, &survey.Rows[i])
	}
	// Proof alone does not end an upgrade: the hook wants the controller's permit.
	if decision.Open && state.Reached != nil && proof.Enforced(view.Topology) {
		if _, permitted := view.Permitted(stored, now); !permitted {
			report.Held, report.Reason, report.Message = true, v1alpha1.ProofPendingReason, pullcheck.AwaitingPermit+"."
		}
	}
	// Only the controller knows what keeps it from probing.
	c := conditions.Get(view.Cluster, v1alpha1.RegistryPullVerifiedCondition)
	if c != nil && (c.Status == metav1.ConditionUnknown || c.Reason == v1alpha1.SecretConflictReason) {
		report.recall(view.Cluster, proof.Enforced(view.Topology))
	}
}

// recall takes the controller's word.
func (report *Report) recall(object *clusterv1.Cluster, enforced bool) {
	c := cmp.Or(cluster.Condition(object, v1alpha1.RegistryPullVerifiedCondition),
		&metav1.Condition{Reason: v1alpha1.ProofPendingReason, Message: "Latchkey has not judged this generation of the Cluster yet."})
	report.Held, report.Verified = c.Status != metav1.ConditionTrue && enforced, c.Reason == v1alpha1.VerifiedReason
	report.Reason, report.Message = c.Reason, pullcheck.WithoutWarnings(c.Message)
}

// upgrading goes by Cluster API's own marks, which need no right beyond the Cluster.
func upgrading(object *clusterv1.Cluster) bool {
	c := conditions.Get(object, clusterv1.ClusterTopologyReconciledCondition)
	return cluster.Upgrading(object) || c != nil && c.Reason == clusterv1.ClusterTopologyReconciledClusterUpgradingReason
}

func (report *Report) add(view *proof.View, r *proof.Row) {
	switch r.Verdict {
	case proof.Verified:
		report.Nodes.Verified++
	case proof.Failed:
		report.Nodes.Failed++
	case proof.Pending:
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
		var advice proof.Advice
		switch {
		case result.Failure != "":
			advice = view.Advise(r, &result)
		case r.Verdict == proof.Pending:
			row.Cause, advice = view.Awaited(r)
		default:
			row.Verdict = proof.Verified
		}
		row.Explanation, row.Fix = advice.Cause, advice.Fix
		report.Rows = append(report.Rows, row)
	}
}

// results has one entry for each image that the node must pull, and always at least one.
func results(r *proof.Row) []proof.Result {
	if r.Current {
		return r.Record.Results
	}
	if failure := r.Failure(); failure != nil {
		return []proof.Result{*failure}
	}
	list := make([]proof.Result, max(len(r.Images), 1))
	for i, image := range r.Images {
		list[i].Image = image
	}
	return list
}
