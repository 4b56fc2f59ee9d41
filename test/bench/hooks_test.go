package bench

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/tidwall/gjson"
	runtimecatalog "sigs.k8s.io/cluster-api/api/runtime/catalog"
	runtimehooksv1 "sigs.k8s.io/cluster-api/api/runtime/hooks/v1alpha1"
	"sigs.k8s.io/cluster-api/exp/runtime/server"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/testregistry"
)

// endpoint is one handler on one server.
type endpoint struct {
	client *http.Client
	url    string
}

func newEndpoint(c *http.Client, root, hook, handler string) endpoint {
	return endpoint{c, root + "/" + runtimehooksv1.GroupVersion.String() + "/" + strings.ToLower(hook) + "/" + handler}
}

// call returns an error unless the answer is a Success.
func (e endpoint) call(ctx context.Context, body []byte) error {
	// That is when Cluster API gives up.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	response, err := e.client.Do(sure(http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))))
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && gjson.GetBytes(answer, "status").Str != string(runtimehooksv1.ResponseStatusSuccess) {
		err = fmt.Errorf("%s: %s: %.300s", e.url, response.Status, answer)
	}
	return err
}

// load has fifty callers, as many as Cluster API has workers, call without a pause.
func (e endpoint) load(ctx context.Context, body []byte, period time.Duration) (times []time.Duration, errs []error) {
	var (
		callers sync.WaitGroup
		mu      sync.Mutex
	)
	end := time.Now().Add(period)
	for range 50 {
		callers.Go(func() {
			for start := time.Now(); start.Before(end); start = time.Now() {
				err := e.call(ctx, body)
				took := time.Since(start)
				mu.Lock()
				if times = append(times, took); err != nil {
					errs = append(errs, err)
				}
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	return times, errs
}

func BenchmarkCallers(b *testing.B) {
	const period = time.Minute
	f, list := newFleet(b), members("member", 1)
	f.add(list...)
	f.start()
	f.awaitVerified(list...)
	f.settle(still)

	body := sure(json.Marshal(newRequest(b, 10)))
	ours, errs := f.endpoint("GeneratePatches", v1alpha1.GeneratePatchesHandler).load(b.Context(), body, period)
	calls := f.callTopologyHooks(100)
	beyond := f.callLifecycleHooks(list[0], 100)
	theirs, theirErrs := startBaseline(b).load(b.Context(), body, period)
	if len(errs)+len(theirErrs) > 0 {
		b.Log(errors.Join(append(errs[:min(len(errs), 3)], theirErrs[:min(len(theirErrs), 3)]...)...))
	}

	if len(calls)+len(beyond) > 0 {
		b.Log(calls, beyond)
	}
	judge(b, "50 callers over TLS for a minute, 10 pools", "no error", len(errs) == 0, "%d errors in %d calls, p99 %s", len(errs), len(ours), percentile(ours, 99).Round(time.Millisecond))
	report("the same on walktemplates", "%d errors in %d calls, p99 %s", len(theirErrs), len(theirs), percentile(theirs, 99).Round(time.Millisecond))
	judge(b, "API calls by a topology hook", "0", len(calls) == 0, "%d", calls.total())
	judge(b, "workload or registry calls by a lifecycle hook", "0", len(beyond) == 0, "%d", beyond.total())
}

func (f *fleet) endpoint(hook, handler string) endpoint {
	return newEndpoint(f.sandbox.HookClient(), f.latchkey.HookURL(), hook, handler)
}

func (f *fleet) repeat(hook, handler string, request any, times int) {
	f.t.Helper()
	e, body := f.endpoint(hook, handler), sure(json.Marshal(request))
	defer e.client.CloseIdleConnections()
	for range times {
		must(f.t, e.call(f.t.Context(), body))
	}
}

// callTopologyHooks returns the calls to either API server since the last take.
func (f *fleet) callTopologyHooks(times int) tally {
	f.t.Helper()
	req := newRequest(f.t, 2)
	f.repeat("DiscoverVariables", v1alpha1.DiscoverVariablesHandler, &runtimehooksv1.DiscoverVariablesRequest{}, times)
	f.repeat("GeneratePatches", v1alpha1.GeneratePatchesHandler, req, times)
	// The two requests have the same fields.
	f.repeat("ValidateTopology", v1alpha1.ValidateTopologyHandler, req, times)
	seen := f.take()
	calls := seen.management.only(call.isWork)
	for c, n := range seen.workload.only(call.isWork) {
		calls[c] += n
	}
	return calls
}

// callLifecycleHooks returns the calls that the workload cluster and the registry got meanwhile.
func (f *fleet) callLifecycleHooks(m member, times int) tally {
	f.t.Helper()
	cluster, err := f.sandbox.Attach(client.ObjectKey{Namespace: namespace, Name: m.name}, f.workload).Get(f.t.Context())
	must(f.t, err)
	f.take()
	asked := len(f.sandbox.Registry.Requests())
	f.repeat("BeforeClusterCreate", v1alpha1.BeforeClusterCreateHandler, &runtimehooksv1.BeforeClusterCreateRequest{Cluster: *cluster}, times)
	f.repeat("BeforeClusterUpgrade", v1alpha1.BeforeClusterUpgradeHandler, &runtimehooksv1.BeforeClusterUpgradeRequest{Cluster: *cluster}, times)
	f.repeat("AfterClusterUpgrade", v1alpha1.AfterClusterUpgradeHandler, &runtimehooksv1.AfterClusterUpgradeRequest{Cluster: *cluster}, times)
	calls := f.take().workload.only(call.isWork)
	for _, request := range f.sandbox.Registry.Requests()[asked:] {
		calls[call{caller: "registry", path: request.Repository}]++
	}
	return calls
}

// baselineVariable makes the test binary serve the baseline, so that it has a process of its own as Latchkey has.
const baselineVariable = "LATCHKEY_BENCH_BASELINE"

func startBaseline(t testing.TB) endpoint {
	t.Helper()
	address := freeAddress()
	cmd := exec.CommandContext(t.Context(), sure(os.Executable()))
	// Like Latchkey in the sandbox, it inherits no GOGC, and gets the Deployment's limit.
	cmd.Env, cmd.Stderr = []string{baselineVariable + "=" + address, shippedMemoryLimit}, os.Stderr
	lifeline, output := sure(cmd.StdinPipe()), sure(cmd.StdoutPipe())
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = lifeline.Close()
		_ = cmd.Wait()
	})
	authority, err := bufio.NewReader(output).ReadBytes(0)
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, MaxIdleConnsPerHost: 64}
	e := newEndpoint(&http.Client{Transport: transport}, "https://"+address, "GeneratePatches", "baseline")
	body := sure(json.Marshal(newRequest(t, 1)))
	must(t, sandbox.Wait(t.Context(), "the baseline", func() error { return e.call(t.Context(), body) }))
	return e
}

// serveBaseline prints its CA, and serves until its input ends.
func serveBaseline() error {
	log.SetLogger(logr.Discard())
	ca, catalog := sure(testregistry.NewCA()), runtimecatalog.New()
	certificate := sure(ca.Issue())
	host, port, err := net.SplitHostPort(os.Getenv(baselineVariable))
	if err := errors.Join(err, runtimehooksv1.AddToCatalog(catalog)); err != nil {
		return err
	}
	s := sure(server.New(server.Options{Catalog: catalog, Host: host, Port: sure(strconv.Atoi(port)), TLSOpts: []func(*tls.Config){func(c *tls.Config) {
		c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &certificate, nil }
	}}}))
	if err := s.AddExtensionHandler(server.ExtensionHandler{Hook: runtimehooksv1.GeneratePatches, Name: "baseline", HandlerFunc: walkTemplates}); err != nil {
		return err
	}
	fmt.Printf("%s\x00", ca.PEM())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	return s.Start(context.Background())
}
