package install

import (
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capi-latchkey/latchkey/internal/cli/manifest"
	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// "clusterctl delete" passes over a cluster-wide object whose name does not start with the provider's
// namespace. A binding left behind would give every Secret to whoever next creates that namespace.
func TestClusterWideRBACIsNamedSoThatClusterctlDeletesIt(t *testing.T) {
	set, err := manifest.Read([]string{filepath.Join(programs.Root(), "config", "rbac")}, nil)
	must(t, err)
	for _, kind := range []string{"ClusterRole", "ClusterRoleBinding"} {
		objects := set.All(schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: kind})
		if len(objects) == 0 {
			t.Errorf("found no %s", kind)
		}
		for _, o := range objects {
			if !strings.HasPrefix(o.Name, sandbox.LatchkeyNamespace+"-") {
				t.Errorf("%s would be left behind", o.Object())
			}
		}
	}
}
