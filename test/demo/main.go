// Command demo shows, on real Cluster API, how a mistyped registry password reaches no machine, and a
// fault that only a node can see stops at the first. It checks each step that it tells of, and exits with 0 only if all of them happened.
//
// With -stay it only creates a Cluster, and keeps the sandbox up for docs/tutorial.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// exitInterrupted is what a shell reports for a program that Ctrl-C ended.
const exitInterrupted = 130

func main() {
	stay := flag.Bool("stay", false, "keep the sandbox up")
	envFile := flag.String("env", "bin/sandbox.env", "with -stay, where to write the variables for a shell")
	flag.Parse()
	os.Exit(run(*stay, *envFile))
}

func run(stay bool, envFile string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	st := &story{began: time.Now(), envFile: envFile}

	st.heading("Starting a management cluster. Only the cloud and its machines are simulated.")
	s, err := sandbox.Start(ctx, sandbox.Options{
		LatchkeyFlags: []string{"--allow-local-addresses", "--early-warning=true"},
		OldAPIs:       stay,
		Updaters:      stay && hasUpdaters(),
		Progress:      func(step string) { st.say("%s", step) },
	})
	if err == nil {
		defer s.Close()
		st.sandbox = s
		if err = st.tell(ctx, stay); err != nil && ctx.Err() == nil {
			err = fmt.Errorf("%w\nThe logs are in %s", err, s.KeepLogs())
		}
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "\nInterrupted.")
		return exitInterrupted
	default:
		fmt.Fprintln(os.Stderr, "\nThe demo failed:", err)
		return 1
	}
}
