package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/features/windowsruntime"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/test/sandbox"
	"github.com/capi-latchkey/latchkey/test/sandbox/sandboxtest"
)

func TestANewContainerdReplacesWindowsMachinesAndANewPrePullListDoesNot(t *testing.T) {
	t.Parallel()
	ctx, c := t.Context(), sandboxtest.NewCluster(t, sandboxtest.Shared(t), "windows-runtime")
	v := v1alpha1.WindowsRuntime{Containerd: &v1alpha1.Containerd{URL: "https://a.example.com/c.tar.gz", SHA256: strings.Repeat("a", 64)}}
	must(t, c.Create(ctx, sandbox.Spec{
		Pools:     []sandbox.Pool{sandbox.Windows(1), sandbox.Linux(1)},
		Variables: sandbox.Variables{v1alpha1.WindowsRuntimeVariable: v},
	}))
	must(t, c.WaitSettled(ctx))
	before, err := c.Snapshot(ctx)
	must(t, err)
	oldWindows, linux := c.Nodes("windows")[0], c.Nodes("linux")[0]

	v.Containerd.URL = "https://ann:pw@b.example.com/c.tar.gz"
	if err := c.SetVariable(ctx, v1alpha1.WindowsRuntimeVariable, v); err == nil || !strings.Contains(err.Error(), "containerd.url") {
		t.Fatalf("want a URL with a login refused, got %v", err)
	}

	const image = "registry.example.com/base:1"
	v.Containerd.URL, v.PrePullImages = "https://b.example.com/c.tar.gz", []v1alpha1.PrePullImage{{Image: image}}
	must(t, c.SetVariable(ctx, v1alpha1.WindowsRuntimeVariable, v))
	must(t, c.Unchanged(ctx, before))

	v.Containerd.SHA256 = strings.Repeat("b", 64)
	must(t, c.SetVariable(ctx, v1alpha1.WindowsRuntimeVariable, v))
	sandboxtest.Eventually(t, "the Windows machine is replaced", func() error {
		if nodes := c.Nodes("windows"); len(nodes) != 1 || nodes[0].Name == oldWindows.Name {
			return errors.New("the old one is still there")
		}
		return c.Settled(ctx)
	})
	bundle := c.Nodes("windows")[0].Bundle(windowsruntime.PartName)
	for _, want := range []string{v.Containerd.SHA256, v.Containerd.URL, image} {
		if !slices.ContainsFunc(bundle.Records, func(r node.Record) bool { return slices.Contains(r.Fields, want) }) {
			t.Errorf("the new machine's bundle lacks %s", want)
		}
	}
	if now := c.Nodes("linux")[0]; now.Name != linux.Name || now.Bundle(windowsruntime.PartName) != nil {
		t.Error("the Linux machine was replaced, or got the bundle")
	}
}
