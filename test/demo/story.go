package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

const (
	pool       = "windows"
	workers    = 3
	repository = "probe/pause"
	user       = "robot"
	pullSecret = "pull-secret"

	// standstill is several times what Cluster API needs to take a rollout's next step.
	standstill = 10 * time.Second
)

type story struct {
	began   time.Time
	envFile string
	sandbox *sandbox.Sandbox
	cluster *sandbox.Cluster

	password string
	// old are the workers from before the upgrade, and refused is the first one after it.
	old     []clusterv1.Machine
	refused *clusterv1.Machine
}

func (st *story) tell(ctx context.Context, stay bool) error {
	steps := []func(context.Context) error{st.prepare, st.createCluster, st.mistype, st.upgradeWithBlockedLogin, st.showStandstill, st.fix, st.checkSecrecy}
	if stay {
		steps = []func(context.Context) error{st.prepare, st.stay}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (st *story) prepare(ctx context.Context) error {
	st.say("Starting the workload cluster's etcd and kube-apiserver")
	workload, err := st.sandbox.StartWorkload(ctx, "demo")
	if err != nil {
		return err
	}
	st.cluster = st.sandbox.Attach(client.ObjectKey{Namespace: corev1.NamespaceDefault, Name: "demo"}, workload)
	st.password = sandbox.Marker("demo")
	st.sandbox.Registry.AddLogin(user, st.password)
	return st.sandbox.Registry.Push(repository+":1", testregistry.Linux(), testregistry.Windows(sandbox.WindowsBuild+".1"))
}

func (st *story) putPassword(ctx context.Context, password string) error {
	return st.cluster.PutPullSecret(ctx, pullSecret, st.sandbox.Registry.Addr(), user, password)
}

func (st *story) createCluster(ctx context.Context) error {
	image := st.image()
	st.heading("1. Creating an Azure cluster with three Windows workers.")
	st.say("Its variables give each node the login in Secret %s, and ask each node to pull %s.", pullSecret, image)
	if err := st.putPassword(ctx, st.password); err != nil {
		return err
	}
	err := st.cluster.Create(ctx, sandbox.Spec{
		Pools: []sandbox.Pool{sandbox.Windows(workers)},
		Variables: sandbox.Variables{
			v1alpha1.RegistryAuthVariable: v1alpha1.RegistryAuth{PullSecrets: []v1alpha1.PullSecret{{Name: pullSecret}}},
			v1alpha1.PullCheckVariable:    v1alpha1.PullCheck{Images: []v1alpha1.ProbeImage{{Image: image, Nodes: v1alpha1.AllNodes}}},
		},
	})
	if err != nil {
		return err
	}
	st.old, err = st.verifiedWorkers(ctx, 0)
	return err
}

// verifiedWorkers waits for the Cluster to settle. It checks Latchkey's word against the registry's,
// which had served that many pulls before.
func (st *story) verifiedWorkers(ctx context.Context, pullsBefore int) ([]clusterv1.Machine, error) {
	if err := st.cluster.WaitSettled(ctx); err != nil {
		return nil, err
	}
	if _, err := st.cluster.WaitCondition(ctx, v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue); err != nil {
		return nil, err
	}
	machines, err := st.cluster.Machines(ctx, pool)
	if err != nil {
		return nil, err
	}
	if pulls := st.pulls() - pullsBefore; len(machines) != workers || pulls < workers {
		return nil, fmt.Errorf("there are %d workers, and the registry has served %d pulls", len(machines), pulls)
	}
	for _, m := range machines {
		if reason := conditions.GetReason(&m, v1alpha1.RegistryPullVerifiedCondition); reason != v1alpha1.VerifiedReason {
			return nil, fmt.Errorf("%s is available, but for the reason %q", m.Name, reason)
		}
		st.say("%s, at %s, has pulled the image with its own login.", m.Name, m.Spec.Version)
	}
	return machines, nil
}

func (st *story) pulls() int { return len(st.sandbox.Registry.Pulls(repository)) }

func (st *story) mistype(ctx context.Context) error {
	st.heading("2. Someone mistypes the password in the Secret. Then the cluster is upgraded to " + sandbox.NextVersion + ".")
	if err := st.putPassword(ctx, sandbox.Marker("typo")); err != nil {
		return err
	}
	if err := st.cluster.Upgrade(ctx, sandbox.NextVersion); err != nil {
		return err
	}
	if _, err := st.cluster.WaitHeld(ctx, "BeforeClusterUpgrade", "refuses its login"); err != nil {
		return err
	}
	ready, err := st.cluster.WaitCondition(ctx, v1alpha1.NodeCredentialsReadyCondition, metav1.ConditionFalse, v1alpha1.RevisionRejectedReason)
	if err != nil {
		return err
	}
	for _, n := range st.cluster.Nodes("") {
		if _, err := n.Pull(ctx, st.image()); err != nil || n.Version != sandbox.InitialVersion {
			return errors.Join(fmt.Errorf("%s has been replaced, or cannot pull", n.Name), err)
		}
	}
	st.say("No machine has the typo, and the upgrade has not begun. %s", ready.Message)
	return nil
}

func (st *story) image() string { return st.sandbox.Registry.Addr() + "/" + repository + ":1" }

func (st *story) upgradeWithBlockedLogin(ctx context.Context) error {
	st.heading("3. The Secret gets a valid login, but one that the registry does not accept from the Windows workers' network.")
	restricted := sandbox.Marker("restricted")
	st.sandbox.Registry.AddLogin(user, restricted)
	// The sandbox has one network, so the refusal is played on the workers that boot with that login.
	st.cluster.Workload.OnBoot(func(n *sandbox.Node) {
		if logins, err := registry.FromBundle(n.Bundle(registry.PartName)); err == nil && n.Pool == pool {
			if login, _ := logins.Lookup(st.image()); login.Password == restricted {
				n.SetLogin(st.sandbox.Registry.Addr(), user, "refused-from-here")
			}
		}
	})
	if err := st.putPassword(ctx, restricted); err != nil {
		return err
	}
	st.say("The management cluster cannot see that, so the upgrade begins.")
	return sandbox.Wait(ctx, "a new worker to be refused", func() error {
		machines, err := st.cluster.Machines(ctx, pool)
		at := slices.IndexFunc(machines, func(m clusterv1.Machine) bool {
			return m.Spec.Version == sandbox.NextVersion && conditions.GetReason(&m, v1alpha1.RegistryPullVerifiedCondition) == string(v1alpha1.WrongLogin)
		})
		if at < 0 {
			return errors.Join(err, errors.New(st.cluster.Describe(ctx)))
		}
		st.refused = &machines[at]
		st.say("The registry has refused the first new worker, %s.", st.refused.Name)
		return nil
	})
}

func (st *story) showStandstill(ctx context.Context) error {
	err := sandbox.Holds(ctx, "the rollout stands still", standstill, func() error {
		machines, err := st.cluster.Machines(ctx, pool)
		if err != nil {
			return err
		}
		serving := slices.DeleteFunc(slices.Clone(machines), func(m clusterv1.Machine) bool {
			return !m.DeletionTimestamp.IsZero() || !conditions.IsTrue(&m, clusterv1.MachineAvailableCondition)
		})
		if len(machines) != workers+1 || !slices.Equal(names(serving), names(st.old)) {
			return fmt.Errorf("the workers are %v, and %v of them are available", names(machines), names(serving))
		}
		return nil
	})
	if err != nil {
		return err
	}
	st.heading("4. The rollout has stopped at that one machine. The three old workers are in place and available.")
	st.say("The cause: %s", conditions.GetMessage(st.refused, v1alpha1.RegistryPullVerifiedCondition))
	return st.showStatus(ctx, 1, st.refused.Name)
}

func names(machines []clusterv1.Machine) []string {
	var all []string
	for _, m := range machines {
		all = append(all, m.Name)
	}
	slices.Sort(all)
	return all
}

func (st *story) showStatus(ctx context.Context, wantCode int, wantNode string) error {
	output, code, err := st.sandbox.Run(ctx, nil, "status", st.cluster.Name)
	if err != nil {
		return err
	}
	st.show("latchkey status "+st.cluster.Name, output)
	if code != wantCode || !strings.Contains(output, wantNode) {
		return fmt.Errorf("latchkey status exited with %d. It should exit with %d and list %s", code, wantCode, wantNode)
	}
	return nil
}

func (st *story) fix(ctx context.Context) error {
	st.heading("5. The Secret gets the first login again, and that one Machine is deleted.")
	if err := st.cluster.ChangeSources(ctx, func() error { return st.putPassword(ctx, st.password) }); err != nil {
		return err
	}
	pullsBefore := st.pulls()
	if err := st.sandbox.Client.Delete(ctx, st.refused); err != nil {
		return err
	}
	st.say("Cluster API replaces the workers one by one, each after the last has pulled.")
	machines, err := st.verifiedWorkers(ctx, pullsBefore)
	if err != nil {
		return err
	}
	st.heading("6. The upgrade to " + sandbox.NextVersion + " is complete.")
	return st.showStatus(ctx, 0, machines[0].Name)
}

func (st *story) checkSecrecy(ctx context.Context) error {
	if err := st.sandbox.Leaks(ctx); err != nil {
		return err
	}
	st.heading("No password shows in any log, Event, condition, metric, template or hook answer.")
	return nil
}
