package windows_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/updater"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

// newerThan51 maps code that PowerShell 7 runs and 5.1 does not to the use that gives it away.
var newerThan51 = map[string]string{
	`$a = 1 ? 2 : 3`:                       "syntax TernaryExpressionAst",
	`$a = $null ?? 1`:                      "token QuestionQuestion",
	`$a = "$($null ?? 1)"`:                 "token QuestionQuestion",
	`$a = 1; ${a}?.Length`:                 "token QuestionDot",
	`sc.exe && sc.exe`:                     "syntax PipelineChainAst",
	`sc.exe &`:                             "a background job",
	"\"`u{41}\"":                           "escape u",
	`0b101`:                                "number 0b101",
	`if ($IsWindows) {}`:                   "variable IsWindows",
	`Test-Json '{}'`:                       "command Test-Json",
	`1 | ForEach-Object -Parallel {}`:      "command ForEach-Object -Parallel",
	`[IO.File]::Move('a', 'b', $true)`:     "method [IO.File]::Move/3",
	`[Text.Encoding]::Latin1`:              "property [Text.Encoding]::Latin1",
	`[Formats.Tar.TarFile]`:                "type Formats.Tar.TarFile",
	`'a'.Replace('a', 'b', 'Ordinal')`:     "method Replace/3",
	`'a'.ReplaceLineEndings()`:             "method ReplaceLineEndings/0",
	`[Convert]::ToHexString([byte[]]@(1))`: "method [Convert]::ToHexString/1",
}

// The list allows rather than forbids, so that whatever is new to the installer is looked up once.
func TestTheInstallerUsesOnlyWhatPowerShell51Has(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	scripts := map[string]string{"install.ps1": string(node.Installer(topology.Windows)), "standalone.ps1": string(node.StandaloneScript(&node.Bundle{Name: "a"}))}
	scripts["updater.ps1"] = string(updater.SecretData(topology.Windows, updater.Server{}, &node.Bundle{})["updater.ps1"])
	wantCaught := map[string]string{}
	for code, use := range newerThan51 {
		name := fmt.Sprintf("newer-%d.ps1", len(scripts))
		scripts[name], wantCaught[name] = code, use
	}
	var paths []string
	for name, script := range scripts {
		paths = append(paths, filepath.Join(dir, name))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o600))
	}
	out, err := powerShell(t, filepath.Join("testdata", "uses.ps1"), paths...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	list, err := os.ReadFile(filepath.Join("testdata", "powershell-5.1.txt"))
	must(t, err)
	allowed, unknown := strings.Split(strings.ReplaceAll(string(list), "\r", ""), "\n"), map[string][]string{}
	for line := range strings.Lines(string(out)) {
		if name, use, _ := strings.Cut(strings.TrimSpace(line), " "); !slices.Contains(allowed, use) {
			unknown[name] = append(unknown[name], use)
		}
	}

	for name, script := range scripts {
		want, isNewer := wantCaught[name]
		// Under 5.1 itself, newer syntax does not parse.
		caught := slices.Contains(unknown[name], want) || runtime.GOOS == "windows" && len(unknown[name]) > 0
		switch {
		case isNewer && !caught:
			t.Errorf("%s is not caught by %q: %q", script, want, unknown[name])
		case !isNewer && len(unknown[name]) > 0:
			t.Errorf("%s uses what testdata/powershell-5.1.txt does not list. Add each that Windows PowerShell 5.1 and .NET Framework 4.7.2 have:\n%s",
				name, strings.Join(unknown[name], "\n"))
		}
	}
}

func TestTheInstallerIsSmallASCIIAndWhole(t *testing.T) {
	t.Parallel()
	script := string(node.Installer(topology.Windows))
	if size := len(node.Pack("install.ps1.gz.b64", node.Join(topology.Windows, false))); size > 25<<10 {
		t.Errorf("the installer takes %d bytes of user data, which it shares with the bundles and the class's own files", size)
	}
	if strings.ContainsFunc(script, func(r rune) bool { return r > '~' }) {
		t.Error("the installer is not ASCII, and 5.1 reads a file without a BOM in the system's code page")
	}
	sources, err := filepath.Glob("*.ps1")
	must(t, err)
	for _, name := range sources {
		source, err := os.ReadFile(name)
		must(t, err)
		for line := range strings.Lines(string(source)) {
			if line = strings.TrimSpace(line); !strings.HasPrefix(line, "#") && !strings.Contains(script, line+"\n") {
				t.Fatalf("the installer lacks this line of %s: %s", name, line)
			}
		}
	}
}
