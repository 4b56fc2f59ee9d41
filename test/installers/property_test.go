//go:build linux

package installers_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// generator writes configs in the ways that TOML allows.
type generator struct{ *rand.Rand }

func (g generator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

// A setting is a path below a CRI plugin, and a value.
var settings = [][]string{
	{"max_concurrent_downloads", "7"},
	{"registry", "config_path", "''"},
	{"registry", "headers", "X-Site", "['a']"},
	{"registry", "configs", "'" + private + "'", "auth", "password", "'own'"},
	{"registry", "configs", `"other.example.com"`, "auth", "password", `"kept"`},
	{"registry", "mirrors", "'docker.io'", "endpoint", "['https://old.example.com']"},
}

// file puts each setting in a table of its own choice, with the rest of its path as a dotted key or as inline tables.
func (g generator) file(d dialect) string {
	top, tables, order := "", map[string]string{}, []string{}
	for _, setting := range append([][]string{nil}, settings...) {
		if g.IntN(5) >= 2 {
			continue
		}
		plugin := g.oneOf(d.cri, d.cri, oldNames, newNames)
		if setting == nil {
			setting = map[string][]string{oldNames: {"sandbox_image", "'own/pause:1'"}, newNames: {"pinned_images", "sandbox", "'own/pause:1'"}}[plugin]
		}
		path, value := append([]string{plugin}, setting[:len(setting)-1]...), setting[len(setting)-1]
		for len(path) > 2 && g.IntN(7) == 0 {
			path, value = path[:len(path)-1], "{ "+path[len(path)-1]+" = "+value+" }"
		}
		at := max(g.IntN(len(path)), g.IntN(len(path)))
		header, line := strings.Join(path[:at], "."), g.oneOf("", "  ")+strings.Join(path[at:], ".")+" = "+value+g.oneOf("", " # a note")+"\n"
		if at == 0 {
			top += line
			continue
		}
		if tables[header] == "" {
			order = append(order, header)
		}
		tables[header] += line
	}
	for _, header := range order {
		top += g.oneOf("", "\n") + "[" + header + "]\n" + tables[header]
	}
	return top
}

func (g generator) config(d dialect) configCase {
	c := configCase{config: "version = VERSION\n", imports: map[string]string{}}
	for i := range g.IntN(3) {
		c.config = importing
		c.imports[fmt.Sprint(i, ".toml")] = g.oneOf("version = VERSION\n", "version = 2\n") + g.file(d)
	}
	c.config += g.file(d)
	if g.IntN(4) == 0 {
		c.config = strings.ReplaceAll(c.config, "\n", "\r\n")
	}
	if g.IntN(4) == 0 {
		c.config = strings.TrimSpace(c.config)
	}
	return c
}

// Some of these configs are not TOML, and some cannot take the settings. Those must end unchanged.
func TestGeneratedConfigsEndCorrectOrUnchangedAndAlikeOnBothSystems(t *testing.T) {
	t.Parallel()
	const seeds = 24
	ends := make(chan string, seeds)
	t.Run("seeds", func(t *testing.T) {
		for seed := range uint64(seeds) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				d := dialects[seed%4]
				c := generator{rand.New(rand.NewPCG(seed, 15))}.config(d)
				end := c.tryBoth(t, d)
				if t.Failed() {
					t.Logf("%s: %q\nimports %q", d, d.fill(c.config), c.imports)
				}
				ends <- end
			})
		}
	})
	close(ends)
	done := 0
	for end := range ends {
		if end == "done" {
			done++
		}
	}
	if !t.Failed() && !testing.Short() && done < seeds/2 {
		t.Errorf("only %d of %d configs took the settings", done, seeds)
	}
}
