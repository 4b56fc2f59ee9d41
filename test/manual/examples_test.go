package manual

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/cli"
	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/internal/cli/render"
	"github.com/capi-latchkey/latchkey/internal/manager"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

const root = "../.."

func glob(t *testing.T, patterns ...string) []string {
	t.Helper()
	var paths []string
	for _, pattern := range patterns {
		matches, err := filepath.Glob(pattern)
		if err != nil {
			t.Fatal(err)
		}
		paths = append(paths, matches...)
	}
	if len(paths) == 0 {
		t.Fatalf("nothing matches %v", patterns)
	}
	return paths
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func TestEveryExampleRendersAndHasTheSourcesThatItNames(t *testing.T) {
	t.Chdir(root)
	for _, folder := range glob(t, "examples/*") {
		if filepath.Ext(folder) != "" {
			continue
		}
		t.Run(filepath.Base(folder), func(t *testing.T) {
			files, err := manifest.ReadFiles([]string{folder}, nil)
			sandboxtest.Must(t, err)
			set, err := manifest.Parse(files...)
			sandboxtest.Must(t, err)
			inputs, _, err := render.Clusters(set)
			if err != nil || len(inputs) == 0 {
				t.Fatalf("found no Cluster: %v", err)
			}
			for _, in := range inputs {
				r, err := in.Render(t.Context(), manager.Platforms(), nil)
				sandboxtest.Must(t, err)
				if r.View == nil || len(r.Warnings) > 0 {
					t.Fatalf("%s must use Latchkey and cause no warning: %v", in, r.Warnings)
				}
				sandboxtest.Must(t, r.Derive(t.Context()).Err)
				if r.View.Variables.CloudConfig != nil {
					_, err := r.File(t.Context(), render.CloudConf, "")
					sandboxtest.Must(t, err)
				}
			}
		})
	}
}

// exampleCommand ends before a pipe, a redirection or a comment.
var exampleCommand = regexp.MustCompile("latchkey ((?:render|plan|adopt) -f examples/[^\n`|>#]*)")

func TestEveryCommandOnAnExampleWorks(t *testing.T) {
	t.Chdir(root)
	ran := map[string]bool{}
	for _, path := range glob(t, "README.md", "CONTRIBUTING.md", "docs/*.md", "examples/*.md", "examples/*/*", "internal/cli/*.go") {
		for _, match := range exampleCommand.FindAllStringSubmatch(read(t, path), -1) {
			command := strings.TrimSpace(match[1])
			if ran[command] || strings.HasSuffix(path, "_test.go") || strings.Contains(command, "--in-place") {
				continue
			}
			ran[command] = true
			var stdout, stderr bytes.Buffer
			if code := cli.Main(strings.Fields(command), nil, &stdout, &stderr); code != 0 || stdout.Len() == 0 {
				t.Errorf("%s: latchkey %s: exit code %d, %s", path, command, code, &stderr)
			}
		}
	}
	if len(ran) == 0 {
		t.Error("found no command")
	}
}
