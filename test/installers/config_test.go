//go:build linux

package installers_test

import (
	"cmp"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/pelletier/go-toml/v2"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/realnode"
	"github.com/capi-latchkey/latchkey/test/wish"
	"github.com/capi-latchkey/latchkey/topology"
)

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (c *configCase) dialects() (chosen []dialect) {
	for i, d := range dialects {
		if slices.Contains(c.only, i) || c.only == nil && i%2 == 0 {
			chosen = append(chosen, d)
		}
	}
	return chosen
}

func (c *configCase) files(t *testing.T, d dialect) map[string]string {
	t.Helper()
	files := map[string]string{}
	if c.config == "DEFAULT" {
		out, err := exec.CommandContext(t.Context(), programs.Path(t, string(d.line)+"/containerd"), "config", "default").Output()
		must(t, err)
		files["config.toml"] = strings.ReplaceAll(string(out), "/etc/containerd/", "DIR/")
	} else if c.config != "" {
		files["config.toml"] = d.fill(c.config)
	}
	for name, content := range c.imports {
		files["conf.d/"+name] = d.fill(content)
	}
	return files
}

// expected is the view that a wish must give, worked out from the one before.
func expected(before view, w *wish.Wish, line realnode.Containerd) view {
	want, hasHosts := maps.Clone(before), len(w.Mirrors) > 0
	drop := func(pattern string) {
		maps.DeleteFunc(want, func(path, _ string) bool { return regexp.MustCompile(pattern).MatchString(path) })
	}
	for host, login := range w.Logins {
		host = strings.Replace(host, "docker.io", "registry-1.docker.io", 1)
		drop(`^registry\|(configs\|` + host + `\|auth|auths\|https://` + host + `)\|`)
		// containerd 2 takes a mirror's login from hosts.toml.
		if line == realnode.Containerd1 || host != "mirror.example.com" {
			want["registry|configs|"+host+"|auth|username"], want["registry|configs|"+host+"|auth|password"], _ = strings.Cut(login, ":")
		}
	}
	want["sandbox"] = cmp.Or(w.SandboxImage, want["sandbox"])
	if hasHosts {
		drop(`^registry\|(mirrors|configs\|.*\|tls)\|`)
		want["registry|config_path"] = cmp.Or(want["registry|config_path"], "DIR/certs.d")
	}
	return want
}

// try sends a case through one installer, checks all that is promised, and returns the last line and containerd's view.
func (c *configCase) try(t *testing.T, system topology.OS, d dialect) (string, view) {
	t.Helper()
	s, w := newScratch(t, system, d.line), cmp.Or(c.wish, new(everything()))
	files := c.files(t, d)
	// containerd 2 refuses a byte order mark, so its first view is of the files without one.
	for name, content := range files {
		s.write(name, strings.TrimPrefix(content, "\ufeff"))
	}
	before, _ := s.view()
	for name, content := range files {
		s.write(name, content)
	}
	original, bundle := s.files(), s.bundle(*w)

	output := s.run(bundle)
	if !isDone(output) {
		equal(t, "the files after a refusal on "+string(system), original, s.files())
		return strings.ReplaceAll(output[strings.LastIndex(output, "latchkey: "):], s.dir, "DIR"), nil
	}
	after := s.mustView()
	equal(t, "what containerd loads on "+string(system), expected(before, w, d.line), after)
	if folder, _, _ := strings.Cut(after["registry|config_path"], ":"); len(w.Mirrors) > 0 {
		s.read(strings.TrimPrefix(folder, "DIR/") + "/" + w.Mirrors[0].Registry + "/hosts.toml")
	}
	if config := s.read("config.toml"); strings.Contains(c.config, "\r") && strings.Count(config, "\r\n") != strings.Count(config, "\n") {
		t.Errorf("the line endings are mixed on %s", system)
	}
	if again := s.run(bundle); strings.Contains(again, "wrote") || strings.Contains(again, "removed") || !isDone(again) {
		t.Errorf("a second run on %s: %s", system, again)
	}
	s.install(wish.Wish{})
	equal(t, "the files after an empty bundle on "+string(system), original, s.files())
	return "done", after
}

// tryBoth returns how both installers ended, which must be alike.
func (c *configCase) tryBoth(t *testing.T, d dialect) string {
	t.Helper()
	linux, linuxView := c.try(t, topology.Linux, d)
	windows, windowsView := c.try(t, topology.Windows, d)
	equal(t, "the end of Linux's run and of Windows's", linux, windows)
	equal(t, "the views on Linux and on Windows", linuxView, windowsView)
	return linux
}

func TestEachConfigTakesTheSettingsOrIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	for _, c := range configCases {
		for _, d := range c.dialects() {
			t.Run(c.name+"/"+d.String(), func(t *testing.T) {
				t.Parallel()
				if end := c.tryBoth(t, d); !strings.Contains(end, cmp.Or(c.refusal, "done")) || c.refusal == "" && end != "done" {
					t.Errorf("got %q, want %q", end, cmp.Or(c.refusal, "done"))
				}
			})
		}
	}
}

// onScratch runs a story for both installers, on containerd 1.7 and on 2.x with version 2 or 3.
func onScratch(t *testing.T, version int, story func(*testing.T, *scratch, dialect)) {
	t.Helper()
	for _, system := range systems {
		for _, d := range []dialect{dialects[0], dialects[version-1]} {
			t.Run(string(system)+"/"+d.String(), func(t *testing.T) {
				t.Parallel()
				story(t, newScratch(t, system, d.line), d)
			})
		}
	}
}

func login(password string) wish.Wish {
	return wish.Wish{Logins: map[string]string{private: "ann:" + marker + password}}
}

// As NVIDIA's toolkit does, the tool drops the comments and copies the CRI section to a file that all can read.
func TestNoOldPasswordStaysAfterAToolHasRewrittenTheConfig(t *testing.T) {
	t.Parallel()
	onScratch(t, 2, func(t *testing.T, s *scratch, d dialect) {
		s.write("config.toml", d.fill("version = 2\nimports = ['DIR/conf.d/*.toml']\n[CRI.registry.configs.'own.example.com'.auth]\nusername = 'ann'\npassword = 'kept'\n"))
		first := login("old")
		first.Logins["gone.example.com"], first.SandboxImage = "bob:"+marker+`"gone\`, pause
		s.install(first)
		var config map[string]any
		must(t, toml.Unmarshal([]byte(s.read("config.toml")), &config))
		for name, content := range map[string]map[string]any{"config.toml": config, "conf.d/99-gpu.toml": {"version": 2, "plugins": config["plugins"]}} {
			text, err := toml.Marshal(content)
			must(t, err)
			s.write(name, string(text))
		}

		s.install(login("new"))
		v := s.mustView()
		equal(t, "the sandbox image is ours still", false, v["sandbox"] == pause)
		maps.DeleteFunc(v, func(path, _ string) bool { return !strings.HasSuffix(path, "|password") })
		equal(t, "the passwords", view{"registry|configs|" + private + "|auth|password": marker + "new", "registry|configs|own.example.com|auth|password": "kept"}, v)
		for name, content := range s.files() {
			info, err := os.Stat(s.root + name)
			must(t, err)
			// The stand-in for ACLs changes no mode.
			isOpen := s.os == topology.Linux && info.Mode()&0o044 != 0
			if strings.Contains(content, marker+"old") || strings.Contains(content, `gone\`) || isOpen && strings.Contains(content, marker) {
				t.Errorf("%s keeps a password:\n%s", name, content)
			}
		}
	})
}

func TestEditsByHandSurviveAnUpdate(t *testing.T) {
	t.Parallel()
	onScratch(t, 2, func(t *testing.T, s *scratch, _ dialect) {
		s.write("config.toml", "version = 2\n")
		s.install(everything())
		s.write("config.toml", strings.Replace(s.read("config.toml"), "sandbox_image", "max_concurrent_downloads = 9\nsandbox_image", 1))
		s.install(login("2"))
		v := s.mustView()
		equal(t, "the login, and the key that was added below our header", []string{marker + "2", "9"}, []string{v["registry|configs|"+private+"|auth|password"], v["max_concurrent_downloads"]})
	})
}

func TestTheMirrorsLoginStaysInTheConfigForTheNodesOwnSandboxImage(t *testing.T) {
	t.Parallel()
	onScratch(t, 2, func(t *testing.T, s *scratch, d dialect) {
		s.write("config.toml", d.fill("version = 2\n[CRI]\nsandbox_image = 'mirror.example.com/pause:1'\n"))
		w := everything()
		w.SandboxImage = ""
		s.install(w)
		equal(t, "the mirror's user", "mia", s.mustView()["registry|configs|mirror.example.com|auth|username"])
		// containerd 2 would send both to a token service.
		equal(t, "hosts.toml has the login too", d.line == realnode.Containerd1, strings.Contains(s.read("certs.d/docker.io/hosts.toml"), "authorization"))
	})
}

func TestAContainerdThatIgnoresTheLoginsIsNamed(t *testing.T) {
	t.Parallel()
	for _, system := range systems {
		s := newScratch(t, system, realnode.Containerd2)
		program := map[topology.OS]string{topology.Linux: s.outside + "/containerd", topology.Windows: s.dir + "/containerd.exe"}[system]
		// Another process writes it: a script that this one held open during a fork could not be run.
		write := exec.CommandContext(t.Context(), "sh", "-c", `rm "$0"; cat >"$0"; chmod +x "$0"`, program)
		write.Stdin = strings.NewReader("#!/bin/sh\n'" + s.containerd + "' \"$@\" | sed '/registry.configs/,/^$/d'\n")
		must(t, write.Run())
		if output := s.run(s.bundle(login(""))); !strings.Contains(output, "error: this containerd ignores the logins under registry.configs, as those from 2.7 on do") {
			t.Errorf("on %s: %s", system, output)
		}
	}
}

func TestAKilledRunLeavesNoTraceOnceTheOldBundleIsAppliedAgain(t *testing.T) {
	t.Parallel()
	for _, system := range systems {
		t.Run(string(system), func(t *testing.T) {
			t.Parallel()
			s := newScratch(t, system, realnode.Containerd2)
			s.write("config.toml", dialects[2].fill(plainConfig))
			s.write("certs.d/docker.io/hosts.toml", "# The node's own.\n")
			old, next := s.bundle(login("old")), s.bundle(everything())
			s.run(old)
			before, step := s.files(), 1
			for ; ; step++ {
				if s.killAt = step; isDone(s.run(next)) {
					break
				}
				if _, err := s.view(); err != nil {
					t.Errorf("a kill at step %d leaves a config that containerd refuses", step)
				}
				if output := s.run(old); !isDone(output) {
					t.Fatalf("after a kill at step %d: %s", step, output)
				}
				equal(t, "the files after a kill", before, s.files())
			}
			if step < 10 {
				t.Errorf("the run was killed at only %d steps", step-1)
			}
		})
	}
}
