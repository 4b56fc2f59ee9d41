// Package e2e holds scenarios on real components. They share one sandbox, and each has a namespace of its own.
//
// Take every password from sandbox.Marker, or register it with sandbox.Plant: the run fails if one shows in
// a log, an Event, a condition, a metric, a template or a hook's answer.
package e2e

import (
	"os"
	"testing"

	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

// latchkeyFlags let Latchkey reach the registries and the Keystone that tests start on loopback.
var latchkeyFlags = []string{"--allow-local-addresses"}

func TestMain(m *testing.M) {
	os.Exit(sandboxtest.Main(m, sandbox.Options{LatchkeyFlags: latchkeyFlags, OldAPIs: true}))
}

func must(t *testing.T, err error) {
	t.Helper()
	sandboxtest.Must(t, err)
}
