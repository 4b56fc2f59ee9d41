package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/capi-latchkey/latchkey/internal/cli/plan"
)

func TestWhatReachesRunningNodes(t *testing.T) {
	const (
		live     = "delivery: Both, "
		restarts = live + "live: {restartContainerd: true}, "
		mirror   = "mirrors: [{registry: docker.io, endpoints: [{url: 'https://m.example.com'}]}], "
		secret   = "Secret default/a"
	)
	// An input without a password has no such Secret.
	input := func(name, fields, host, password string) []byte {
		stream := example(t, name, variables("[{name: registryAuth, value: {"+fields+"pullSecrets: [{name: a}]}}]"))
		if password == "" {
			return stream
		}
		return fmt.Appendf(stream, "\n---\n"+`{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: default},
  stringData: {.dockerconfigjson: '{"auths": {%q: {"username": "u", "password": %q}}}'}}`, host, password)
	}
	for name, c := range map[string]struct {
		example, before, after, host string
		passwords                    [2]string
		want                         *plan.Settings
	}{
		"nothing":                      {"azure", restarts, restarts, "r.example.com", [2]string{"a", "a"}, nil},
		"a password at bootstrap":      {"azure", "", "", "r.example.com", [2]string{"a", "b"}, &plan.Settings{Changed: []string{secret}}},
		"a password, live":             {"azure", live, live, "r.example.com", [2]string{"a", "b"}, &plan.Settings{Changed: []string{secret}, Live: true, AwaitsRestart: "containerd"}},
		"a password, with restarts":    {"azure", restarts, restarts, "r.example.com", [2]string{"a", "b"}, &plan.Settings{Changed: []string{secret}, Live: true, Restarts: "containerd"}},
		"a mirror's password":          {"azure", restarts + mirror, restarts + mirror, "m.example.com", [2]string{"a", "b"}, &plan.Settings{Changed: []string{secret}, Live: true}},
		"a mirror":                     {"azure", restarts, restarts + mirror, "r.example.com", [2]string{"a", "a"}, &plan.Settings{Changed: []string{"mirrors"}, Live: true}},
		"a mirror, without the Secret": {"azure", restarts, restarts + mirror, "", [2]string{}, &plan.Settings{Changed: []string{"mirrors"}, Live: true}},
		"a mirror on RKE2":             {"rke2", restarts, restarts + mirror, "", [2]string{}, &plan.Settings{Changed: []string{"mirrors"}, Live: true, Restarts: "RKE2"}},
		"a sandbox image": {
			"azure", restarts, restarts + "sandboxImage: 'r.example.com/pause:1', ", "", [2]string{}, &plan.Settings{Changed: []string{"sandboxImage"}, Live: true, Restarts: "containerd"},
		},
		"live delivery is switched on": {"azure", "", restarts, "", [2]string{}, &plan.Settings{Changed: []string{"delivery"}, Live: true, Restarts: "containerd"}},
		"restarts are allowed":         {"azure", live, restarts, "", [2]string{}, &plan.Settings{Changed: []string{"live.restartContainerd"}, Live: true, Restarts: "containerd"}},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := compare(t, input(c.example, c.before, c.host, c.passwords[0]), input(c.example, c.after, c.host, c.passwords[1]))
			must(t, err)
			linux := p.Clusters[0].Pools[slices.IndexFunc(p.Clusters[0].Pools, func(row plan.Row) bool { return row.Name == "linux" })]
			if diff := cmp.Diff(c.want, linux.Settings); diff != "" || p.Disruptive {
				t.Errorf("disruptive is %t, and the settings differ (-want +got):\n%s", p.Disruptive, diff)
			}
			if restarting := c.want != nil && c.want.Restarts != ""; (p.Summary.Restarting == 1) != restarting || (p.Summary.Changed == 1) != (c.want != nil) {
				t.Errorf("the summary is %+v", p.Summary)
			}
		})
	}
}
