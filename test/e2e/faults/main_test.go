// Package faults holds the scenarios in which something goes wrong: processes die, links break, Secrets
// are damaged, input is too large, and tenants name what is not theirs.
//
// A test that disturbs Latchkey has a sandbox of its own. "make test-faults" runs the long fault run.
package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(sandboxtest.Main(m, sandbox.Options{})) }

func must(t *testing.T, err error) {
	t.Helper()
	sandboxtest.Must(t, err)
}

// The hooks' paths.
const (
	hookRoot        = "/hooks.runtime.cluster.x-k8s.io/v1alpha1/"
	generatePatches = hookRoot + "generatepatches/" + v1alpha1.GeneratePatchesHandler
	beforeCreate    = hookRoot + "beforeclustercreate/" + v1alpha1.BeforeClusterCreateHandler
	beforeUpgrade   = hookRoot + "beforeclusterupgrade/" + v1alpha1.BeforeClusterUpgradeHandler
	afterUpgrade    = hookRoot + "afterclusterupgrade/" + v1alpha1.AfterClusterUpgradeHandler
)

var lifecycleHooks = []string{beforeCreate, beforeUpgrade, afterUpgrade}

// answer has the fields of every hook's response that the tests read.
type answer struct {
	runtimehooksv1.CommonRetryResponse
	Items []runtimehooksv1.GeneratePatchesResponseItem `json:"items"`
}

func (a *answer) succeeded() bool { return a.Status == runtimehooksv1.ResponseStatusSuccess }
func (a *answer) passed() bool    { return a.succeeded() && a.RetryAfterSeconds == 0 }
func (a *answer) held() bool      { return a.succeeded() && a.RetryAfterSeconds > 0 }

// call asks a hook once.
func call(ctx context.Context, c *http.Client, url string, request any) (*answer, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := c.Do(post)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	a := &answer{}
	return a, json.NewDecoder(response.Body).Decode(a)
}

// about returns a request that suits every lifecycle hook.
func about(key client.ObjectKey) *runtimehooksv1.BeforeClusterCreateRequest {
	return &runtimehooksv1.BeforeClusterCreateRequest{Cluster: clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}}
}

const usePullSecret = `{"pullSecrets": [{"name": "pull-secret"}]}`

func variable(name, value string) runtimehooksv1.Variable {
	return runtimehooksv1.Variable{Name: name, Value: apiextensionsv1.JSON{Raw: []byte(value)}}
}

// patchRequest asks for the patches of a Cluster that has a control plane and the Secret "pull-secret".
func patchRequest(t *testing.T, key client.ObjectKey) *runtimehooksv1.GeneratePatchesRequest {
	t.Helper()
	objects, err := sandbox.Spec{}.Objects(key)
	must(t, err)
	request := &runtimehooksv1.GeneratePatchesRequest{Variables: []runtimehooksv1.Variable{
		variable(runtimehooksv1.BuiltinsName,
			fmt.Sprintf(`{"cluster": {"namespace": %q, "name": %q, "topology": {"version": %q}}}`, key.Namespace, key.Name, sandbox.InitialVersion)),
		variable(v1alpha1.RegistryAuthVariable, usePullSecret),
	}}
	holders := map[string]runtimehooksv1.HolderReference{
		"AzureClusterTemplate/sandbox":              {Kind: "Cluster", FieldPath: "spec.infrastructureRef"},
		"KubeadmControlPlaneTemplate/control-plane": {Kind: "Cluster", FieldPath: "spec.controlPlaneRef"},
		"AzureMachineTemplate/control-plane":        {Kind: "KubeadmControlPlane", FieldPath: "spec.machineTemplate.spec.infrastructureRef"},
	}
	for _, o := range objects {
		id := o.GetKind() + "/" + o.GetName()
		if holder, ok := holders[id]; ok {
			raw, err := o.MarshalJSON()
			must(t, err)
			request.Items = append(request.Items, runtimehooksv1.GeneratePatchesRequestItem{
				UID: types.UID(id), HolderReference: holder, Object: runtime.RawExtension{Raw: raw},
				Variables: []runtimehooksv1.Variable{variable(runtimehooksv1.BuiltinsName, `{"controlPlane": {"version": "`+sandbox.InitialVersion+`"}}`)},
			})
		}
	}
	return request
}

// leader returns the replica that says that it holds the Lease, or nil.
func leader(ctx context.Context, replicas ...*sandbox.Latchkey) *sandbox.Latchkey {
	for _, l := range replicas {
		if metrics, err := l.Metrics(ctx); err == nil && strings.Contains(metrics, `leader_election_master_status{name="latchkey"} 1`) {
			return l
		}
	}
	return nil
}

// repeat runs step in the background, with a pause after each run, until the test ends.
func repeat(t *testing.T, pause time.Duration, step func(context.Context)) {
	t.Helper()
	ctx := t.Context()
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			step(ctx)
		}
	})
	t.Cleanup(running.Wait)
}

func readLog(t *testing.T, l *sandbox.Latchkey) string {
	t.Helper()
	text, err := os.ReadFile(l.LogFile())
	must(t, err)
	return string(text)
}
