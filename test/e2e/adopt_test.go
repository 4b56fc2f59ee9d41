package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cli/plan"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/published"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// adoption is a running Cluster and the files that were last applied for it.
type adoption struct {
	sandbox *sandbox.Sandbox
	cluster *sandbox.Cluster
	files   []byte
}

func TestPlanAgreesWithClusterAPIWhileARunningClusterIsAdopted(t *testing.T) {
	t.Parallel()
	pool := func(value string) published.Edit {
		return published.Edit{Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/-", Value: value}
	}
	for name, tc := range map[string]struct {
		class, cluster published.Template
		second         published.Edit
	}{
		"azure":     {published.AzureClass, published.AzureCluster, pool("{name: second, class: adopt-azure-worker-win, replicas: 1}")},
		"openstack": {published.OpenStackClass, published.OpenStackCluster, pool("{name: second, class: default-worker, replicas: 1}")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := sandboxtest.Shared(t)
			a := &adoption{sandbox: s, cluster: sandboxtest.NewCluster(t, s, "adopt-"+name)}
			login := sandboxtest.NewLogin(t, s, a.cluster)
			files, err := published.Read(map[string]string{"CLUSTER_NAME": a.cluster.Name}, tc.class, tc.cluster)
			must(t, err)
			a.files = files
			a.apply(t, a.edited(t, tc.second))

			t.Log("the patch and the gates replace nothing")
			a.change(t, []byte(a.run(t, a.files, "adopt", "-f", "-")))
			sandboxtest.Eventually(t, "the MachineSet to pass the gate on to its Machine", func() error {
				machines, err := a.cluster.Machines(t.Context(), "second")
				must(t, err)
				if gates := machines[0].Spec.ReadinessGates; len(gates) != 1 || gates[0].ConditionType != v1alpha1.RegistryPullVerifiedCondition {
					return fmt.Errorf("its gates are %v", gates)
				}
				return nil
			})

			t.Log("a login for one pool replaces that pool")
			const override = "/spec/topology/workers/machineDeployments/1/variables/overrides"
			a.change(t, a.edited(t, published.Edit{Object: "Cluster", Path: override, Value: fmt.Sprintf(
				`[{name: registryAuth, value: {pullSecrets: [{name: pull-secret}]}}, {name: pullCheck, value: {images: [{image: %q, nodes: Workers}]}}]`, login.Image),
			}), "second")
			_, err = a.cluster.WaitCondition(t.Context(), v1alpha1.RegistryPullVerifiedCondition, metav1.ConditionTrue)
			must(t, err)

			t.Log("a mirror and a label replace nothing")
			a.change(t, a.edited(t,
				published.Edit{Object: "Cluster", Path: override + "/0/value/mirrors", Value: `[{registry: docker.io, endpoints: [{url: "https://mirror.example.com"}]}]`},
				published.Edit{Object: "Cluster", Path: "/spec/topology/workers/machineDeployments/0/metadata/labels/team", Value: "blue"}))

			t.Log("what kubectl prints is input too")
			a.checkLiveObjects(t, name, login.Host)
		})
	}
}

func (a *adoption) edited(t *testing.T, edits ...published.Edit) []byte {
	t.Helper()
	files, err := published.Apply(a.files, edits...)
	must(t, err)
	return files
}

func (a *adoption) run(t *testing.T, stdin []byte, args ...string) string {
	t.Helper()
	output, code, err := a.sandbox.Run(t.Context(), stdin, args...)
	must(t, err)
	if code != 0 {
		t.Fatalf("latchkey %s: exit code %d: %s", strings.Join(args, " "), code, output)
	}
	return output
}

func (a *adoption) apply(t *testing.T, files []byte) {
	t.Helper()
	must(t, a.cluster.Apply(t.Context(), files))
	must(t, a.cluster.WaitSettled(t.Context()))
	// A change to the class alone leaves the Cluster looking settled before Cluster API has seen it.
	must(t, a.cluster.Repatch(t.Context()))
	must(t, a.cluster.WaitSettled(t.Context()))
	a.files = files
}

// change plans and applies new files. Both the plan and Cluster API must replace exactly the given pools.
func (a *adoption) change(t *testing.T, files []byte, replaced ...string) {
	t.Helper()
	old := filepath.Join(t.TempDir(), "old.yaml")
	must(t, os.WriteFile(old, a.files, 0o600))
	var p plan.Plan
	must(t, json.Unmarshal([]byte(a.run(t, files, "plan", "-f", old, "--to", "-", "-o", "json")), &p))

	pools := p.Clusters[0].Pools
	before := a.machines(t)
	a.apply(t, files)
	after := a.machines(t)

	var planned, happened []string
	for _, pool := range pools {
		if pool.Effect != plan.Untouched {
			planned = append(planned, pool.Name)
		}
		if len(before[pool.Name]) == 0 {
			t.Fatalf("the pool %s had no Machine", pool.Name)
		}
		if !slices.Equal(before[pool.Name], after[pool.Name]) {
			happened = append(happened, pool.Name)
		}
	}
	if len(pools) != 3 || !cmp.Equal(planned, replaced) || !cmp.Equal(happened, replaced) {
		t.Fatalf("want %v replaced. Cluster API replaced %v, and the plan is %+v", replaced, happened, pools)
	}
}

func (a *adoption) kubectl(t *testing.T, stdin string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), programs.Path(t, "kubectl"),
		append(args, "--kubeconfig", a.sandbox.Management.Kubeconfig, "--cache-dir", t.TempDir(), "--namespace", a.cluster.Namespace)...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("kubectl %s: %v: %s", args[0], err, &stderr)
	}
	return output
}

func (a *adoption) checkLiveObjects(t *testing.T, cloud, registry string) {
	t.Helper()
	live := a.kubectl(t, "", "get", "-o", "yaml", "--show-managed-fields",
		"clusters.cluster.x-k8s.io,clusterclasses,kubeadmconfigtemplates,kubeadmcontrolplanetemplates,secrets,"+cloud+"clustertemplates,"+cloud+"machinetemplates")
	if objects := a.run(t, live, "render", "-f", "-"); !strings.Contains(objects, "registry.bundle") || strings.Contains(objects, "managedFields") {
		t.Errorf("render printed:\n%s", objects)
	}
	if file := a.run(t, live, "render", "-f", "-", "--file", "config.json"); !strings.Contains(file, registry) {
		t.Errorf("config.json is:\n%s", file)
	}
	for _, format := range []string{"yaml", "json"} {
		removed := a.run(t, a.kubectl(t, "", "get", "clusterclasses", "-o", format), "adopt", "--remove", "-f", "-")
		accepted := a.kubectl(t, a.run(t, []byte(removed), "adopt", "-f", "-"), "replace", "--dry-run=server", "-o", "yaml", "-f", "-")
		if strings.Contains(removed, "generate-patches-v1") || !strings.Contains(string(accepted), "generatePatchesExtension: generate-patches-v1.latchkey") {
			t.Errorf("the class as %s did not lose the patch and get it back", format)
		}
	}
}

func (a *adoption) machines(t *testing.T) map[string][]string {
	t.Helper()
	machines, err := a.cluster.Machines(t.Context(), "")
	must(t, err)
	names := map[string][]string{}
	for i := range machines {
		pool := sandbox.PoolOf(&machines[i])
		names[pool] = append(names[pool], machines[i].Name)
	}
	return names
}
