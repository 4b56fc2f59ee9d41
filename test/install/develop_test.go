package install

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/test/programs"
)

// evaluate runs the Tiltfile against a context whose server is a closed port on loopback.
func evaluate(t *testing.T, context string) (string, error) {
	t.Helper()
	tilt, kustomize, home := programs.Path(t, "tilt"), programs.Path(t, "kustomize"), t.TempDir()
	kubeconfig := filepath.Join(home, "kubeconfig")
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Config","current-context":%[1]q,
		"clusters":[{"name":%[1]q,"cluster":{"server":"https://127.0.0.1:1"}}],"contexts":[{"name":%[1]q,"context":{"cluster":%[1]q}}]}`, context), 0o600))
	return try(t, programs.Root(), "HOME="+home, "KUBECONFIG="+kubeconfig, "TILT_DISABLE_ANALYTICS=1", "DOCKER_HOST=unix://"+home+"/absent.sock",
		"PATH="+filepath.Dir(kustomize)+string(filepath.ListSeparator)+os.Getenv("PATH"), tilt, "alpha", "tiltfile-result")
}

func TestTheTiltfileEvaluatesOnlyForItsOwnCluster(t *testing.T) {
	result, err := evaluate(t, "kind-latchkey")
	must(t, err)
	for _, want := range []string{`"Name": "binary"`, `"Name": "latchkey"`, `"Name": "example"`, "kind: ExtensionConfig", "pkill -x latchkey"} {
		if !strings.Contains(result, want) {
			t.Errorf("the result lacks %s", want)
		}
	}
	if _, err := evaluate(t, "kind-other"); err == nil || !strings.Contains(err.Error(), `make kind-up`) {
		t.Errorf("another context gave %v", err)
	}
}

func TestTheTiltProviderNamesTheImageAndTheSources(t *testing.T) {
	var provider struct {
		Config struct {
			Image string
			Deps  []string `json:"live_reload_deps"`
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, programs.Root(), "tilt-provider.yaml")), &provider))
	if !strings.Contains(read(t, programs.Root(), "config/manager/deployment.yaml"), "image: "+provider.Config.Image+":") || len(provider.Config.Deps) == 0 {
		t.Errorf("got %+v", provider)
	}
	for _, dep := range provider.Config.Deps {
		_, err := os.Stat(filepath.Join(programs.Root(), dep))
		must(t, err)
	}
}

func TestTheWorkflowsPassActionlint(t *testing.T) {
	run(t, programs.Root(), programs.Path(t, "actionlint"), ".github/workflows/test.yaml", ".github/workflows/release.yaml")
}
