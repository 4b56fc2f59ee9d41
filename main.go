// Command latchkey gives a Cluster API cluster's nodes their registry and cloud keys, and holds an
// upgrade until each Windows worker has proved that it can pull.
package main

import (
	"os"

	"github.com/capi-latchkey/latchkey/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr)) }
