package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/status"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features"
	"github.com/capi-latchkey/latchkey/internal/manager"
)

const (
	statusPollInterval = 2 * time.Second
	statusConcurrency  = 32
)

type statusOptions struct {
	kubectl            *genericclioptions.ConfigFlags
	allNamespaces      bool
	selector           string
	output             string
	wait               bool
	goal               string
	timeout            time.Duration
	workloadKubeconfig string
}

func newStatusCommand() *cobra.Command {
	o := &statusOptions{kubectl: genericclioptions.NewConfigFlags(true)}
	cmd := &cobra.Command{
		Use:   "status [CLUSTER]",
		Short: "Show each node's pull check: verdict, cause and fix",
		Long: `Status shows one row for each node and image of a Cluster. Without a name it sums up the Clusters
that use Latchkey. It exits 1 while any of them is held.

It connects to the management cluster as kubectl does, and to a workload cluster with that Cluster's
kubeconfig Secret. It changes nothing.`,
		Example: `  latchkey status my-cluster -n team-a
  latchkey status my-cluster --wait --for=upgraded --timeout 30m
  latchkey status -A --wait --for=delivered   # then the old password may be revoked
  latchkey status -A -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              o.run,
	}
	flags := cmd.Flags()
	o.kubectl.AddFlags(flags)
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "Sum up the Clusters of every namespace.")
	flags.StringVarP(&o.selector, "selector", "l", "", "Sum up only the Clusters with these labels.")
	flags.StringVarP(&o.output, "output", "o", "table", "table, wide or json.")
	flags.BoolVarP(&o.wait, "wait", "w", false, "Wait until nothing is held and no upgrade is under way, with progress on standard error.")
	flags.StringVar(&o.goal, "for", "", "With --wait, what to wait for: verified, delivered (no node can still use an old login) or upgraded.")
	flags.DurationVar(&o.timeout, "timeout", 0, "Give up waiting after this long. Default: never.")
	flags.StringVar(&o.workloadKubeconfig, "workload-kubeconfig", "", "Kubeconfig for the workload cluster, in place of its Secret.")
	return cmd
}

func (o *statusOptions) validate(args []string) error {
	_, selectorErr := labels.Parse(o.selector)
	switch {
	case !slices.Contains([]string{"table", "wide", "json"}, o.output):
		return usageErrorf("--output is %q, but must be table, wide or json", o.output)
	case len(args) > 0 && args[0] == "":
		return usageErrorf("the Cluster's name is empty")
	case len(args) > 0 && (o.allNamespaces || o.selector != ""):
		return usageErrorf("give a Cluster's name, or --all-namespaces or --selector, but not both")
	case len(args) == 0 && o.workloadKubeconfig != "":
		return usageErrorf("--workload-kubeconfig needs a Cluster's name")
	case o.timeout < 0 || o.timeout > 0 && !o.wait:
		return usageErrorf("--timeout needs --wait, and must be above zero")
	case o.goal != "" && !slices.Contains([]status.Goal{status.Verified, status.Delivered, status.Upgraded}, status.Goal(o.goal)):
		return usageErrorf("--for is %q, but must be verified, delivered or upgraded", o.goal)
	case o.goal != "" && !o.wait:
		return usageErrorf("--for needs --wait")
	case selectorErr != nil:
		return usageErrorf("--selector: %w", selectorErr)
	}
	return nil
}

func (o *statusOptions) run(cmd *cobra.Command, args []string) error {
	if err := o.validate(args); err != nil {
		return err
	}
	reporter, namespace, err := o.connect()
	if err != nil {
		return err
	}
	read := func(ctx context.Context) ([]*status.Report, error) { return o.readFleet(ctx, reporter, namespace) }
	progress := status.Sum
	if len(args) > 0 {
		read = func(ctx context.Context) ([]*status.Report, error) {
			return readOne(ctx, reporter, client.ObjectKey{Namespace: namespace, Name: args[0]})
		}
		progress = func(reports []*status.Report) string {
			missing, _ := reports[0].Missing(status.Goal(o.goal))
			return reports[0].Headline() + ". " + cmp.Or(missing, reports[0].Message)
		}
	}

	defer catchSignal(cmd)()
	reports, err := read(cmd.Context())
	if err != nil {
		return err
	}
	if o.wait {
		reports = o.await(cmd.Context(), cmd.ErrOrStderr(), reports, read, progress)
	}
	if err := o.print(cmd.OutOrStdout(), reports, len(args) > 0); err != nil {
		return err
	}
	for _, r := range reports {
		if len(args) == 0 && status.Goal(o.goal) == status.Delivered && !r.HasLogins() {
			warn(cmd, []string{fmt.Sprintf("Cluster %s/%s is left out: it has no registryAuth, so Latchkey does not know which logins its nodes have.", r.Namespace, r.Name)})
		}
	}
	switch missing, hopeless := o.missing(reports); {
	case hopeless:
		return errors.New(missing)
	case missing != "":
		return errReported
	}
	return nil
}

// missing returns what keeps some Cluster from the goal, or "". Hopeless says that waiting cannot change that.
func (o *statusOptions) missing(reports []*status.Report) (missing string, hopeless bool) {
	goal := status.Open
	if o.wait {
		goal = status.Goal(o.goal)
	}
	if len(reports) == 0 && o.goal != "" {
		return "no Cluster here sets any of Latchkey's variables", true
	}
	// In a fleet, a Cluster without registryAuth has no login from Latchkey to wait for.
	if served := slices.DeleteFunc(slices.Clone(reports), func(r *status.Report) bool { return !r.HasLogins() }); goal == status.Delivered && len(served) > 0 {
		reports = served
	}
	for _, r := range reports {
		if why, never := r.Missing(goal); never {
			return fmt.Sprintf("Cluster %s/%s: %s", r.Namespace, r.Name, why), true
		} else if why != "" || r.Held && r.Reason == v1alpha1.InternalErrorReason {
			missing = cmp.Or(why, r.Message)
		}
	}
	return missing, false
}

func (o *statusOptions) connect() (reporter *status.Reporter, namespace string, err error) {
	management, err := connect(o.kubectl)
	if err != nil {
		return nil, "", err
	}
	reporter = &status.Reporter{Management: management, Deriver: features.Deriver(manager.Platforms()), Nodes: status.NodesByKubeconfigSecret(management, management.timeout)}
	if o.workloadKubeconfig != "" {
		workload, err := clientcmd.BuildConfigFromFlags("", o.workloadKubeconfig)
		if err != nil {
			return nil, "", fmt.Errorf("--workload-kubeconfig: %w", err)
		}
		reporter.Nodes = status.NodesOf(workload, management.timeout)
	}
	return reporter, management.namespace, nil
}

func readOne(ctx context.Context, reporter *status.Reporter, key client.ObjectKey) ([]*status.Report, error) {
	object := &clusterv1.Cluster{}
	if err := reporter.Management.Get(ctx, key, object); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no Cluster %s. Check --namespace, or list them with: latchkey status -A", key)
	} else if err != nil {
		return nil, clustersUnread(err)
	}
	report, err := reporter.Report(ctx, object)
	if err != nil {
		return nil, fmt.Errorf("reading Cluster %s: %w", key, err)
	}
	return []*status.Report{report}, nil
}

func clustersUnread(err error) error {
	if meta.IsNoMatchError(err) {
		return errors.New("this cluster does not serve Cluster API v1beta2. Point --kubeconfig or --context at the management cluster")
	}
	return fmt.Errorf("reading from the management cluster: %w", err)
}

// readFleet gives a Cluster that cannot be read a row of its own, so that it hides no other.
func (o *statusOptions) readFleet(ctx context.Context, reporter *status.Reporter, namespace string) ([]*status.Report, error) {
	if o.allNamespaces {
		namespace = ""
	}
	selector, err := labels.Parse(o.selector)
	if err != nil {
		return nil, err
	}
	list := &clusterv1.ClusterList{}
	if err := reporter.Management.List(ctx, list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return nil, clustersUnread(err)
	}
	clusters := slices.DeleteFunc(list.Items, func(c clusterv1.Cluster) bool {
		if cluster.HasUsed(&c) {
			return false
		}
		declared, _ := cluster.Declared(ctx, reporter.Management, &c, cluster.AnyVariable)
		return declared == nil
	})

	reports := make([]*status.Report, len(clusters))
	var group errgroup.Group
	group.SetLimit(statusConcurrency)
	for i := range clusters {
		group.Go(func() error {
			object := &clusters[i]
			report, err := reporter.Report(ctx, object)
			if err != nil {
				report = &status.Report{
					Namespace: object.Namespace, Name: object.Name, Version: object.Spec.Topology.Version,
					Held: true, Reason: v1alpha1.InternalErrorReason, Message: err.Error(), Warnings: []string{"It could not be read: " + err.Error()},
				}
			}
			reports[i] = report
			return ctx.Err()
		})
	}
	return reports, group.Wait()
}

// await returns the last reports that could be read. A failed read is no reason to stop: API servers restart.
func (o *statusOptions) await(ctx context.Context, stderr io.Writer, reports []*status.Report,
	read func(context.Context) ([]*status.Report, error), progress func([]*status.Report) string,
) []*status.Report {
	if o.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.timeout)
		defer cancel()
	}
	var said string
	say := func(line string) {
		if line != said {
			_, _ = fmt.Fprintln(stderr, time.Now().Format(time.TimeOnly), line)
		}
		said = line
	}
	say(progress(reports))
	for missing, hopeless := o.missing(reports); missing != "" && !hopeless; missing, hopeless = o.missing(reports) {
		select {
		case <-ctx.Done():
			say("Stopped waiting.")
			return reports
		case <-time.After(statusPollInterval):
		}
		if latest, err := read(ctx); err == nil {
			reports = latest
			say(progress(reports))
		} else if ctx.Err() == nil {
			say("Retrying: " + err.Error())
		}
	}
	return reports
}

func (o *statusOptions) print(stdout io.Writer, reports []*status.Report, one bool) error {
	var text string
	switch wide := o.output == "wide"; {
	case o.output == "json" && one:
		return printJSON(stdout, reports[0])
	case o.output == "json":
		return printJSON(stdout, map[string][]*status.Report{"clusters": reports})
	case one:
		text = reports[0].Text(wide, time.Now())
	case len(reports) == 0:
		text = "No Cluster here sets any of Latchkey's variables.\n"
	default:
		text = status.Fleet(reports, wide)
	}
	_, err := io.WriteString(stdout, text)
	return err
}
