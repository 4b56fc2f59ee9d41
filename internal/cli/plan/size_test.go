package plan_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/cli/plan"
)

// load is the Azure example with some Linux pools, which share one pull Secret.
type load struct {
	fields                        string
	pools, logins, passwordLength int
}

func (l load) input(t *testing.T, otherSecrets ...string) []byte {
	t.Helper()
	pools := make([]string, l.pools)
	for i := range pools {
		pools[i] = fmt.Sprintf("{name: p%d, class: linux, replicas: 1}", i)
	}
	// Random passwords compress no better than a private key does.
	auths, password, random := make([]string, l.logins), make([]byte, l.passwordLength*3/4), rand.NewChaCha8([32]byte{})
	for i := range auths {
		_, _ = random.Read(password)
		auths[i] = fmt.Sprintf(`"registry-%d.example.com":{"username":"robot","password":%q}`, i, base64.StdEncoding.EncodeToString(password))
	}
	stream := example(t, "azure", variables("[{name: registryAuth, value: {"+l.fields+"pullSecrets: [{name: a}, "+strings.Join(otherSecrets, ", ")+"]}}]"),
		topology("workers", "{machineDeployments: ["+strings.Join(pools, ", ")+"]}"))
	return fmt.Appendf(stream, "\n---\n"+`{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: default},
  stringData: {.dockerconfigjson: '{"auths": {%s}}'}}`, strings.Join(auths, ","))
}

// The loads that fit are those of docs/limits.md.
func TestSettingsThatAreTooLargeReachNoNode(t *testing.T) {
	const bootstrap, secret = "Azure allows 65535", "Secret default/contoso-latchkey would hold"
	for name, c := range map[string]struct {
		load
		warning  string
		heldBack []string
	}{
		"120 logins":                       {load{"", 1, 120, 40}, "", nil},
		"3 keys":                           {load{"", 1, 3, 2300}, "", nil},
		"4 keys, for the control plane":    {load{"", 1, 4, 2300}, bootstrap, []string{"control-plane"}},
		"30 keys, for all":                 {load{"delivery: Both, ", 1, 30, 2300}, bootstrap, []string{"control-plane", "p0"}},
		"30 keys, live":                    {load{"delivery: Live, ", 1, 30, 2300}, "", nil},
		"30 keys, live, for several pools": {load{"delivery: Live, ", 4, 30, 2300}, secret, []string{"control-plane", "p0", "p1", "p2", "p3"}},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := compare(t, load{c.fields, c.pools, 1, 40}.input(t), c.input(t))
			must(t, err)
			var heldBack []string
			for _, row := range p.Clusters[0].Pools {
				if row.Settings.TooLarge && !row.Settings.Live {
					heldBack = append(heldBack, row.Name)
				}
			}
			if !slices.Equal(heldBack, c.heldBack) {
				t.Errorf("held back: %q", heldBack)
			}
			wantSizeWarning(t, &p.Clusters[0], c.warning)
		})
	}
}

func TestAMissingSourceDoesNotHideThatAnotherIsTooLarge(t *testing.T) {
	p, err := compare(t, load{"", 1, 1, 40}.input(t), load{"", 1, 30, 2300}.input(t, "{name: absent, nodes: Windows}"))
	must(t, err)
	if c := &p.Clusters[0]; !strings.Contains(strings.Join(c.Warnings, "\n"), "default/absent") {
		t.Errorf("no warning names the missing Secret: %q", c.Warnings)
	}
	wantSizeWarning(t, &p.Clusters[0], "Azure allows 65535")
}

func wantSizeWarning(t *testing.T, c *plan.Cluster, want string) {
	t.Helper()
	got := slices.DeleteFunc(slices.Clone(c.Warnings), func(w string) bool { return !strings.Contains(w, " bytes") })
	if len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
		t.Errorf("want a warning with %q, got %q", want, got)
	}
}
