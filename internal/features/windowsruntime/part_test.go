package windowsruntime

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

func windowsPool(change func(*topology.Pool, *v1alpha1.WindowsRuntime)) *topology.Pool {
	v := &v1alpha1.WindowsRuntime{
		Containerd:    &v1alpha1.Containerd{URL: "https://a.example.com/c.tar.gz", SHA256: strings.Repeat("a", 64)},
		PrePullImages: []v1alpha1.PrePullImage{{Image: "base"}},
	}
	p := &topology.Pool{
		Kind: topology.MachineDeployment, Name: "win", OS: topology.Windows, Provider: topology.Kubeadm,
		Bootstrap: &topology.Bootstrap{Object: &topology.Object{}},
		Variables: v1alpha1.Variables{WindowsRuntime: v},
	}
	if change != nil {
		change(p, v)
	}
	return p
}

func TestOnlyANewContainerdChangesTheKeyInTheTemplate(t *testing.T) {
	key := func(p *topology.Pool) string {
		part, _ := Part(p)
		return part.Key(p)
	}
	for name, tc := range map[string]struct {
		change func(*v1alpha1.WindowsRuntime)
		rolls  bool
	}{
		"another checksum":         {func(v *v1alpha1.WindowsRuntime) { v.Containerd.SHA256 = strings.Repeat("b", 64) }, true},
		"no containerd":            {func(v *v1alpha1.WindowsRuntime) { v.Containerd = nil }, true},
		"the checksum in capitals": {func(v *v1alpha1.WindowsRuntime) { v.Containerd.SHA256 = strings.Repeat("A", 64) }, false},
		"another server":           {func(v *v1alpha1.WindowsRuntime) { v.Containerd.URL = "https://b.example.com/c.tar.gz" }, false},
		"another sandbox image":    {func(v *v1alpha1.WindowsRuntime) { v.Containerd.SandboxImage = "pause:1" }, false},
		"no images":                {func(v *v1alpha1.WindowsRuntime) { v.PrePullImages = nil }, false},
		"the SMB setting":          {func(v *v1alpha1.WindowsRuntime) { v.SMBNameResolution = new(true) }, false},
	} {
		changed := windowsPool(func(_ *topology.Pool, v *v1alpha1.WindowsRuntime) { tc.change(v) })
		if rolls := key(changed) != key(windowsPool(nil)); rolls != tc.rolls {
			t.Errorf("%s: the key changes: %t, want %t", name, rolls, tc.rolls)
		}
	}
}

func TestOtherPoolsGetNoBundleAndNoRefusal(t *testing.T) {
	for name, change := range map[string]func(*topology.Pool, *v1alpha1.WindowsRuntime){
		"Linux": func(p *topology.Pool, _ *v1alpha1.WindowsRuntime) { p.OS, p.Provider = topology.Linux, topology.RKE2 },
		"no variable": func(p *topology.Pool, _ *v1alpha1.WindowsRuntime) {
			p.Variables.WindowsRuntime, p.ManagedBy = nil, "AKS"
		},
	} {
		p := windowsPool(change)
		if _, ok := Part(p); ok || Check(p) != nil {
			t.Errorf("%s: has a bundle: %t, refusal: %v", name, ok, Check(p))
		}
	}
}

func TestWhatCannotWorkIsRefusedByName(t *testing.T) {
	if err := Check(windowsPool(nil)); err != nil {
		t.Fatal(err)
	}
	for want, change := range map[string]func(*topology.Pool, *v1alpha1.WindowsRuntime){
		"because AKS sets them up":                    func(p *topology.Pool, _ *v1alpha1.WindowsRuntime) { p.ManagedBy = "AKS" },
		"knows only the kubeadm and RKE2":             func(p *topology.Pool, _ *v1alpha1.WindowsRuntime) { p.Provider = "" },
		"windowsRuntime.containerd cannot be applied": func(p *topology.Pool, _ *v1alpha1.WindowsRuntime) { p.Provider = topology.RKE2 },
		"prePullFailurePolicy cannot be Fail": func(p *topology.Pool, v *v1alpha1.WindowsRuntime) {
			p.Provider, v.Containerd, v.PrePullFailurePolicy = topology.RKE2, nil, v1alpha1.PrePullFail
		},
		"containerd.sandboxImage is not an image": func(_ *topology.Pool, v *v1alpha1.WindowsRuntime) { v.Containerd.SandboxImage = "https://a/b" },
		"prePullImages[0].image is not an image": func(_ *topology.Pool, v *v1alpha1.WindowsRuntime) {
			v.PrePullImages[0].Image = "ann:s3cr3t@a.example.com/b"
		},
	} {
		err := Check(windowsPool(change))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `"win"`) || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("want a refusal that names the pool, with %q and no secret, got %v", want, err)
		}
	}
}

func TestNodesWithoutAMachineAreRefusedWhenTheirBundleIsBuilt(t *testing.T) {
	part, _ := Part(windowsPool(func(p *topology.Pool, _ *v1alpha1.WindowsRuntime) {
		p.Kind, p.Bootstrap, p.Provider = topology.External, nil, topology.RKE2
	}))
	if _, err := part.Build(t.Context(), nil); problem.As(err) == nil {
		t.Errorf("want a Problem, got %v", err)
	}
}

func TestImagesAreListedOnceByTheirFullNames(t *testing.T) {
	b, err := build(windowsPool(func(p *topology.Pool, v *v1alpha1.WindowsRuntime) {
		p.Variables.RegistryAuth = &v1alpha1.RegistryAuth{Delivery: v1alpha1.DeliveryLive}
		v.Containerd, v.SMBNameResolution = nil, new(false)
		v.PrePullImages = []v1alpha1.PrePullImage{{Image: " base "}, {Image: "docker.io/library/base:latest"}, {Image: "base", OSBuild: "10.0.17763"}}
	}))
	if err != nil {
		t.Fatal(err)
	}
	want := []node.Record{
		{Kind: "pull", Fields: []string{"docker.io/library/base:latest", "", "Ignore"}},
		{Kind: "pull", Fields: []string{"docker.io/library/base:latest", "10.0.17763", "Ignore"}},
	}
	if diff := cmp.Diff(want, b.Records); diff != "" {
		t.Errorf("records (-want +got):\n%s", diff)
	}
	if len(b.Notes) != 1 || !strings.Contains(b.Notes[0], "Set delivery to Both") {
		t.Errorf("want a note that live logins come too late, got %q", b.Notes)
	}
}
