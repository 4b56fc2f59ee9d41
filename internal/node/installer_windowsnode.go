package node

import (
	"bytes"
	"embed"
	"slices"
	"sync"
)

//go:embed windows/*.ps1
var windowsSources embed.FS

// PowerShell wants the parameters first, and a function before the code that calls it runs.
var windowsSourceOrder = []string{
	"params", "host", "bundle", "files", "kubelet", "toml", "view", "config", "hosts", "download", "cri", "runtime",
	"proxy", "service", "join", "main",
}

func windowsInstaller() []byte { return slices.Clone(joinedWindowsSources()) }

// Comments and indentation are dropped because the script travels in user data.
var joinedWindowsSources = sync.OnceValue(func() []byte {
	var script []byte
	for _, name := range windowsSourceOrder {
		source, err := windowsSources.ReadFile("windows/" + name + ".ps1")
		if err != nil {
			panic(err)
		}
		for line := range bytes.Lines(source) {
			if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
				script = append(append(script, line...), '\n')
			}
		}
	}
	return script
})
