package node

import (
	"bytes"
	"embed"
)

//go:embed windows/*.ps1
var windowsSources embed.FS

// PowerShell wants the parameters first, and a function before the code that calls it runs.
var windowsSourceOrder = []string{
	"params", "host", "bundle", "files", "kubelet", "toml", "view", "config", "hosts", "download", "cri", "runtime",
	"proxy", "providers", "service", "join", "main",
}

// withoutProviders stands in for providers.ps1.
const withoutProviders = `function Test-Meant { $true }
function Select-InEffect {}
function Add-Providers {}
function Get-ProviderLogin {}
function Invoke-SandboxPull {}`

// joinWindowsSources drops comments and indentation, because the script travels in user data.
func joinWindowsSources(providers bool) []byte {
	var script []byte
	for _, name := range windowsSourceOrder {
		source, err := windowsSources.ReadFile("windows/" + name + ".ps1")
		if err != nil {
			panic(err)
		}
		if name == "providers" && !providers {
			source = []byte(withoutProviders)
		}
		for line := range bytes.Lines(source) {
			if line = bytes.TrimSpace(line); len(line) > 0 && line[0] != '#' {
				script = append(append(script, line...), '\n')
			}
		}
	}
	return script
}
