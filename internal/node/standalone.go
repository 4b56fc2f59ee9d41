package node

import (
	"encoding/base64"
	"fmt"

	"github.com/capi-latchkey/latchkey/topology"
)

const standaloneHead = `# Sets up this Windows node as Latchkey would at bootstrap. It holds secrets: delete it once it has run.
# Run it as an administrator, before the node's agent first starts:
#   powershell.exe -NoProfile -ExecutionPolicy Bypass -File <this file>
# Its arguments, such as -Live, go to the installer.
$LatchkeyBundles = @(
`

// StandaloneScript returns one PowerShell script that holds the Windows installer and the bundles, for
// a node that gets no bootstrap data from Cluster API. It is ASCII, and holds the bundles' secrets.
func StandaloneScript(bundles ...*Bundle) []byte {
	script := []byte(standaloneHead)
	for _, b := range bundles {
		script = fmt.Appendf(script, "'%s'\n", base64.StdEncoding.EncodeToString(b.Encode()))
	}
	return fmt.Appendf(script, ")\n& {\n%s} -Embedded $LatchkeyBundles @args\n", Installer(topology.Windows))
}

// The script's own arguments come first, because the installer takes its flags before its bundles.
const linuxStandaloneHead = `#!/bin/sh
# Sets up this Linux node as Latchkey would at bootstrap. It holds secrets: delete it once it has run.
# Run it as root. Its arguments, such as --live, go to the installer.
set -eu
latchkey_files=$(mktemp -d)
trap 'rm -rf "$latchkey_files"' EXIT
`

// LinuxStandaloneScript is StandaloneScript for Linux.
func LinuxStandaloneScript(bundles ...*Bundle) []byte {
	script, command := []byte(linuxStandaloneHead), `sh "$latchkey_files/install.sh" "$@"`
	unpack := func(name string, content []byte) {
		script = fmt.Appendf(script, "printf %%s '%s' | base64 -d >\"$latchkey_files/%s\"\n", base64.StdEncoding.EncodeToString(content), name)
	}
	unpack("install.sh", Installer(topology.Linux))
	for _, b := range bundles {
		unpack(b.Name+".bundle", b.Encode())
		command += ` "$latchkey_files/` + b.Name + `.bundle"`
	}
	return fmt.Appendln(script, command)
}
