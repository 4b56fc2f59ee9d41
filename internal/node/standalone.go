package node

import (
	"encoding/base64"
	"fmt"
)

const standaloneHead = `# Sets up this Windows node as Latchkey would at bootstrap. It holds secrets: delete it once it has run.
# Run it as an administrator, before the node's agent first starts:
#   powershell.exe -NoProfile -ExecutionPolicy Bypass -File <this file>
$LatchkeyBundles = @(
`

// StandaloneScript returns one PowerShell script that holds the Windows installer and the bundles, for
// a node that gets no bootstrap data from Cluster API. It is ASCII, and holds the bundles' secrets.
func StandaloneScript(bundles ...*Bundle) []byte {
	script := []byte(standaloneHead)
	for _, b := range bundles {
		script = fmt.Appendf(script, "'%s'\n", base64.StdEncoding.EncodeToString(b.Encode()))
	}
	return fmt.Appendf(script, ")\n& {\n%s} -Embedded $LatchkeyBundles\n", windowsInstaller())
}
