package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// This file looks at the Latchkey process that a fleet has started. It needs Linux's /proc.

func (f *fleet) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", f.latchkey.PID(), name) }

// resident returns the process's resident memory now and at its peak, in MiB.
func (f *fleet) resident() (now, peak float64) {
	f.t.Helper()
	status, err := os.ReadFile(f.proc("status"))
	must(f.t, err)
	read := func(field string) (kib float64) {
		_, rest, _ := strings.Cut(string(status), field+":")
		_, err := fmt.Sscan(rest, &kib)
		must(f.t, err)
		return kib / 1024
	}
	return read("VmRSS"), read("VmHWM")
}

// occurrences counts a text in all the memory that the process can write, garbage included.
func (f *fleet) occurrences(texts ...string) (count int) {
	f.t.Helper()
	regions, err := os.ReadFile(f.proc("maps"))
	must(f.t, err)
	memory, err := os.Open(f.proc("mem"))
	must(f.t, err)
	defer func() { _ = memory.Close() }()
	for line := range strings.Lines(string(regions)) {
		var (
			start, end  int64
			permissions string
		)
		if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &permissions); err != nil || !strings.HasPrefix(permissions, "rw") {
			continue
		}
		content := make([]byte, end-start)
		_, err := memory.ReadAt(content, start)
		must(f.t, err)
		for _, text := range texts {
			count += bytes.Count(content, []byte(text))
		}
	}
	return count
}

// saveProfile leaves a profile in bin/bench, for "go tool pprof".
func saveProfile(t testing.TB, name string, profile []byte) {
	t.Helper()
	dir := filepath.Join(programs.Root(), "bin", "bench")
	must(t, os.MkdirAll(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, name+".pprof"), profile, 0o600))
}

func (f *fleet) profileMemory(prefix string) {
	f.t.Helper()
	for _, name := range []string{"heap", "goroutine"} {
		profile, err := f.fetchProfile(name + "?gc=1")
		must(f.t, err)
		saveProfile(f.t, prefix+"-"+name, profile)
	}
}

// profileCPU covers the first half minute of the work, or less in a small fleet.
func (f *fleet) profileCPU(prefix string, work func()) {
	f.t.Helper()
	var (
		fetching errgroup.Group
		profile  []byte
	)
	fetching.Go(func() (err error) {
		profile, err = f.fetchProfile(fmt.Sprintf("profile?seconds=%d", min(30, *size)))
		return err
	})
	work()
	must(f.t, fetching.Wait())
	saveProfile(f.t, prefix+"-cpu", profile)
}

func (f *fleet) fetchProfile(page string) ([]byte, error) {
	response, err := http.DefaultClient.Do(sure(http.NewRequestWithContext(f.t.Context(), http.MethodGet, "http://"+f.profiler+"/debug/pprof/"+page, http.NoBody)))
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return io.ReadAll(response.Body)
}

// gauge returns one of the process's metrics that has no labels.
func (f *fleet) gauge(name string) float64 {
	f.t.Helper()
	return f.metric(f.latchkey.Metrics, name)
}

// stored returns how many bytes the two etcds have been given so far.
func (f *fleet) stored() float64 {
	f.t.Helper()
	const name = "_total_put_size_in_bytes"
	return f.metric(f.sandbox.Management.EtcdMetrics, name) + f.metric(f.workload.EtcdMetrics, name)
}

// metric goes by the end of the name, since etcd has changed the start.
func (f *fleet) metric(page func(context.Context) (string, error), name string) float64 {
	f.t.Helper()
	text, err := page(f.t.Context())
	must(f.t, err)
	found := regexp.MustCompile(`(?m)^\w*` + name + ` (\S+)$`).FindStringSubmatch(text)
	if found == nil {
		f.t.Fatalf("there is no metric %s", name)
	}
	return sure(strconv.ParseFloat(found[1], 64))
}

func freeAddress() string {
	listener := sure(new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}
