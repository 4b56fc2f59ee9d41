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
	"strings"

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

// saveProfiles writes the process's heap and goroutine profiles to bin/bench, for "go tool pprof".
func (f *fleet) saveProfiles(prefix string) {
	f.t.Helper()
	dir := filepath.Join(programs.Root(), "bin", "bench")
	must(f.t, os.MkdirAll(dir, 0o755))
	for _, name := range []string{"heap", "goroutine"} {
		response, err := http.DefaultClient.Do(sure(http.NewRequestWithContext(f.t.Context(), http.MethodGet, "http://"+f.profiler+"/debug/pprof/"+name+"?gc=1", http.NoBody)))
		must(f.t, err)
		profile, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		must(f.t, err)
		must(f.t, os.WriteFile(filepath.Join(dir, prefix+"-"+name+".pprof"), profile, 0o600))
	}
}

// gauge returns one of the process's metrics that has no labels.
func (f *fleet) gauge(name string) (value float64) {
	f.t.Helper()
	text, err := f.latchkey.Metrics(f.t.Context())
	must(f.t, err)
	_, rest, _ := strings.Cut(text, "\n"+name+" ")
	_, err = fmt.Sscan(rest, &value)
	must(f.t, err)
	return value
}

func freeAddress() string {
	listener := sure(new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}
