package sandbox

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// transcript is a file of the texts that must hold no secret and would be gone by the end of a run.
type transcript struct {
	mu   sync.Mutex
	file *os.File
	seed maphash.Seed
	seen map[uint64]struct{}
	err  error
}

func newTranscript(dir string) (*transcript, error) {
	file, err := os.Create(filepath.Join(dir, "transcript.log"))
	return &transcript{file: file, seed: maphash.MakeSeed(), seen: map[uint64]struct{}{}}, err
}

// record writes a text as one line, unless it has been written before.
func (t *transcript) record(source string, text []byte) {
	sum := maphash.Bytes(t.seed, text)
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, seen := t.seen[sum]; seen {
		return
	}
	t.seen[sum] = struct{}{}
	if _, err := fmt.Fprintf(t.file, "%s: %s\n", source, bytes.ReplaceAll(text, []byte("\n"), []byte(" "))); err != nil {
		t.err = err
	}
}

func (t *transcript) recordJSON(source string, value any) {
	// These values were decoded from JSON, so they can be encoded.
	text, _ := json.Marshal(value)
	t.record(source, text)
}

func (t *transcript) close() { _ = t.file.Close() }

func (s *Sandbox) recordMetrics(ctx context.Context, l *Latchkey) {
	if text, err := l.Metrics(ctx); err == nil {
		s.transcript.record("the metrics of "+l.name, []byte(text))
	}
}

// recordList records every object of a kind.
func (s *Sandbox) recordList(ctx context.Context, server *APIServer, kind schema.GroupVersionKind, options ...client.ListOption) error {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(kind)
	if err := server.Client.List(ctx, list, options...); err != nil {
		return fmt.Errorf("listing %s: %w", kind.Kind, err)
	}
	for _, o := range list.Items {
		o.SetManagedFields(nil)
		s.transcript.recordJSON(kind.Kind+" "+o.GetNamespace()+"/"+o.GetName(), o.Object)
	}
	return nil
}

// recordObjects records the Events, and Cluster API's and the providers' objects, of one namespace or of all.
func (s *Sandbox) recordObjects(ctx context.Context, namespace string) error {
	kinds := slices.Concat(templateKinds, []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Event"),
		core("ClusterClass"), core("Cluster"), core("MachineDeployment"), core("MachinePool"), core("Machine"),
	})
	var errs []error
	for _, kind := range kinds {
		errs = append(errs, s.recordList(ctx, s.Management, kind, client.InNamespace(namespace)))
	}
	return errors.Join(errs...)
}

// Leaks returns an error that names each place where a Marker shows, plain or encoded. It looks in
// Latchkey's logs and metrics, every hook's answer, every state that a Cluster's or a Machine's conditions
// have had, the templates, and the Events of the management cluster and of every workload cluster.
// It also reports the data races in those logs: see programs.Latchkey.
func (s *Sandbox) Leaks(ctx context.Context) error {
	errs := []error{s.recordObjects(ctx, "")}
	files := []string{s.transcript.file.Name()}
	s.mu.Lock()
	replicas, workloads := slices.Clone(s.replicas), slices.Clone(s.started)
	s.mu.Unlock()
	for _, l := range replicas {
		s.recordMetrics(ctx, l)
		files = append(files, l.LogFile())
	}
	for _, w := range workloads {
		errs = append(errs, w.recordObjects(ctx))
	}
	for _, file := range files {
		errs = append(errs, searchFile(file, planted()))
	}
	s.transcript.mu.Lock()
	defer s.transcript.mu.Unlock()
	return errors.Join(append(errs, s.transcript.err)...)
}

// searchFile reads a megabyte or so at a time, since a log at the highest verbosity is large.
func searchFile(path string, wanted []string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()

	var (
		errs   []error
		chunk  []byte
		reader = bufio.NewReader(file)
	)
	for first, count := 1, 0; ; {
		line, err := reader.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if bytes.Contains(line, []byte("WARNING: DATA RACE")) {
			errs = append(errs, fmt.Errorf("%s:%d reports a data race", path, first+count))
		}
		chunk, count = append(chunk, line...), count+1
		// An indented line continues an entry of the log, perhaps in the middle of a hex dump.
		if err == nil && (len(chunk) < 1<<20 || strings.ContainsRune(" \t", rune(line[0]))) {
			continue
		}
		for _, marker := range findMarkers(chunk, wanted) {
			errs = append(errs, fmt.Errorf("%s:%d holds the secret %q", path, first+lineOf(chunk, marker), marker))
			wanted = slices.DeleteFunc(slices.Clone(wanted), func(m string) bool { return m == marker })
		}
		if err != nil {
			return errors.Join(errs...)
		}
		chunk, first, count = chunk[:0], first+count, 0
	}
}

// lineOf returns the index of the line on which the marker's first appearance ends.
func lineOf(text []byte, marker string) int {
	lines := bytes.SplitAfter(text, []byte("\n"))
	low, high := 0, len(lines)-1
	for low < high {
		if middle := (low + high) / 2; len(findMarkers(bytes.Join(lines[:middle+1], nil), []string{marker})) > 0 {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low
}
