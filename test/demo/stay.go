package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/capi-latchkey/latchkey/test/programs"
	"github.com/capi-latchkey/latchkey/test/sandbox"
)

// stay sets the scene for docs/tutorial.md: a running Cluster that does not use Latchkey yet.
func (st *story) stay(ctx context.Context) error {
	st.heading("Creating an Azure cluster with three Windows workers.")
	for _, password := range []string{"first-password", "second-password"} {
		st.sandbox.Registry.AddLogin(user, password)
	}
	if err := st.cluster.Create(ctx, sandbox.Spec{Pools: []sandbox.Pool{sandbox.Windows(workers)}, NoOptIn: true}); err != nil {
		return err
	}
	if err := st.cluster.WaitSettled(ctx); err != nil {
		return err
	}
	if err := st.writeEnv(); err != nil {
		return err
	}
	defer func() { _ = os.Remove(st.envFile) }()

	st.heading("The sandbox is up until you press Ctrl-C. Follow docs/tutorial.md in another terminal, starting with:")
	fmt.Printf("\n%s. %s\n\n", margin, st.envFile)
	st.say("The logs are in %s.", st.sandbox.LogDir())
	if !hasUpdaters() {
		st.say("Live delivery will not work here, because kube-controller-manager is missing. Put it on PATH, or install micromamba.")
	}
	<-ctx.Done()
	return nil
}

func hasUpdaters() bool {
	_, err := programs.Find("kube-controller-manager")
	return err == nil
}

func (st *story) writeEnv() error {
	latchkey, err := programs.Latchkey()
	if err != nil {
		return err
	}
	path := filepath.Dir(latchkey)
	if kubectl, err := programs.Find("kubectl"); err == nil && strings.HasPrefix(kubectl, programs.Root()) {
		path += ":" + filepath.Dir(kubectl)
	}
	quote := func(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
	return os.WriteFile(st.envFile, fmt.Appendf(nil, "export KUBECONFIG=%s\nexport WORKLOAD_KUBECONFIG=%s\nexport REGISTRY=%s\nexport PATH=%s:\"$PATH\"\n",
		quote(st.sandbox.Management.Kubeconfig), quote(st.cluster.Workload.Kubeconfig), st.sandbox.Registry.Addr(), quote(path)), 0o600)
}
