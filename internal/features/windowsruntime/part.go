package windowsruntime

import (
	"context"
	"fmt"
	"strings"

	"github.com/distribution/reference"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// PartName is the name of the bundle that sets up a Windows node's runtime.
const PartName = "runtime"

// Part returns the pool's runtime bundle, or false if windowsRuntime does not cover the pool.
func Part(p *topology.Pool) (node.Part, bool) {
	v := p.Variables.WindowsRuntime
	if v == nil || p.OS != topology.Windows {
		return node.Part{}, false
	}
	part := node.Part{
		Name:     PartName,
		Variable: v1alpha1.WindowsRuntimeVariable,
		Build: func(context.Context, *source.Set) (*node.Bundle, error) {
			if err := checkValue(p); err != nil {
				return nil, problem.New(v1alpha1.TopologyInvalidReason, "%v", err)
			}
			return build(p)
		},
	}
	// The checksum alone names the version: moving the archive to another server replaces no machine.
	if v.Containerd != nil {
		part.Pins = []string{strings.ToLower(v.Containerd.SHA256)}
	}
	return part, true
}

// Check refuses a windowsRuntime that cannot work on the pool's nodes.
func Check(p *topology.Pool) error {
	if p.Variables.WindowsRuntime == nil || p.OS != topology.Windows {
		return nil
	}
	if p.Kind != topology.External {
		if err := p.CheckBootstrap(v1alpha1.WindowsRuntimeVariable); err != nil {
			return err
		}
	}
	return checkValue(p)
}

func checkValue(p *topology.Pool) error {
	v := p.Variables.WindowsRuntime
	if p.Provider == topology.RKE2 {
		if v.Containerd != nil {
			return fmt.Errorf("%s: windowsRuntime.containerd cannot be applied, because RKE2 runs the containerd that it ships with. Remove that field, and choose containerd by the RKE2 version", p)
		}
		if v.PrePullFailurePolicy == v1alpha1.PrePullFail {
			return fmt.Errorf("%s: windowsRuntime.prePullFailurePolicy cannot be Fail, because RKE2 pulls the images itself once it starts, and only logs a failure. Remove that field, and use pullCheck to hold a node that cannot pull", p)
		}
	}
	if v.Containerd != nil && v.Containerd.SandboxImage != "" {
		if err := checkImage(p, "containerd.sandboxImage", v.Containerd.SandboxImage); err != nil {
			return err
		}
	}
	for i, image := range v.PrePullImages {
		if err := checkImage(p, fmt.Sprintf("prePullImages[%d].image", i), image.Image); err != nil {
			return err
		}
	}
	return nil
}

func checkImage(p *topology.Pool, field, image string) error {
	// The value is left out of the message, since a common mistake is a login in front of the host.
	if _, err := reference.ParseDockerRef(strings.TrimSpace(image)); err != nil {
		return fmt.Errorf("%s: windowsRuntime.%s is not an image reference. Write it as a pod would, such as registry.example.com/base/servercore:ltsc2022", p, field)
	}
	return nil
}
