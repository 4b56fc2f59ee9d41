// Package proof holds the pull check's rules: which nodes must pull what, the pod that makes them
// try, what its status means, and when the gate opens. It is pure: callers supply objects and the time.
package proof

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

const (
	defaultInterval = time.Hour
	// Windows base layers are large, and a node's first pull of one takes minutes.
	defaultTimeout = 10 * time.Minute
)

// Images lists the images that the pool's nodes must pull, whatever their Windows build.
// It is empty for a pool that is out of scope.
func Images(p *topology.Pool) []v1alpha1.ProbeImage {
	if p == nil || p.Variables.PullCheck == nil {
		return nil
	}
	return forPool(p, p.Variables.PullCheck.Images)
}

func forPool(p *topology.Pool, all []v1alpha1.ProbeImage) (images []v1alpha1.ProbeImage) {
	for _, image := range all {
		if p.In(cmp.Or(image.Nodes, v1alpha1.WindowsNodes)) && (image.OSBuild == "" || p.OS == topology.Windows) {
			image.Image = strings.TrimSpace(image.Image)
			images = append(images, image)
		}
	}
	return images
}

// Covers reports whether the node, which belongs to the pool, gets probed.
func Covers(p *topology.Pool, node *corev1.Node) bool {
	return len(imagesFor(asRunning(p, node), node)) > 0
}

// asRunning corrects the pool's operating system by the node's. A Windows template that lacks the os
// annotation would otherwise take its nodes out of the check without a word.
func asRunning(p *topology.Pool, node *corev1.Node) *topology.Pool {
	if p == nil || p.OS == topology.Windows || cluster.OSOf(node) != topology.Windows {
		return p
	}
	corrected := *p
	corrected.OS = topology.Windows
	return &corrected
}

func imagesFor(p *topology.Pool, node *corev1.Node) []string { return forBuild(Images(p), node) }

func forBuild(images []v1alpha1.ProbeImage, node *corev1.Node) (names []string) {
	for _, image := range images {
		if (image.OSBuild == "" || image.OSBuild == buildOf(node)) && !slices.Contains(names, image.Image) {
			names = append(names, image.Image)
		}
	}
	return names
}

// mayBeInScope is true for a pool in scope, and for one that could be once its templates exist.
func mayBeInScope(p *topology.Pool) bool {
	if p.OS == "" && p.Kind != topology.ControlPlane {
		return p.Variables.PullCheck != nil
	}
	return len(Images(p)) > 0
}

// Enforced reports whether any node of the cluster could hold its upgrade.
func Enforced(c *topology.Cluster) bool {
	return Enforces(c.ExternalWindows()) || slices.ContainsFunc(c.Pools, Enforces)
}

// Enforces reports whether the pool has a pull check that holds.
func Enforces(p *topology.Pool) bool {
	return p.Variables.PullCheck != nil && p.Variables.PullCheck.Mode != v1alpha1.PullCheckWarn
}

// buildOf returns a Windows node's build, such as 10.0.20348.
func buildOf(node *corev1.Node) string {
	if build := node.Labels[corev1.LabelWindowsBuild]; build != "" {
		return build
	}
	parts := strings.SplitN(node.Status.NodeInfo.KernelVersion, ".", 4)
	return strings.Join(parts[:min(3, len(parts))], ".")
}

// Registry returns the host that serves an image, with its port if it has one.
func Registry(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return ""
	}
	return reference.Domain(named)
}

func seconds(value int32, fallback time.Duration) time.Duration {
	return cmp.Or(time.Duration(value)*time.Second, fallback)
}

// Timeout is how long a probe of one of the pool's nodes may take.
func Timeout(p *topology.Pool) time.Duration {
	return seconds(ptr.Deref(p.Variables.PullCheck, v1alpha1.PullCheck{}).TimeoutSeconds, defaultTimeout)
}

// Unchecked names the pools that get registry logins and that no pull check covers, and says where a
// readiness gate cannot be relied on.
func Unchecked(c *topology.Cluster) (warnings []string) {
	var names []string
	gate := ""
	for _, p := range c.Pools {
		v := p.Variables.RegistryAuth
		if p.OS == "" || v == nil || !p.In(v.Nodes) || !slices.ContainsFunc(v.PullSecrets, func(s v1alpha1.PullSecret) bool { return p.In(s.Nodes) }) {
			continue
		}
		unchecked := len(Images(p)) == 0
		if unchecked {
			names = append(names, p.String())
		}
		switch {
		case p.Kind != topology.ControlPlane:
		case p.Provider == topology.RKE2 && unchecked:
			gate = "The RKE2 control plane has no field for a readiness gate, so a failed probe would not stop its rollout."
		case unchecked || c.ControlPlane.Mentions(v1alpha1.RegistryPullVerifiedCondition):
			gate = "A readiness gate does not stop the rollout of a kubeadm control plane."
		}
	}
	if len(names) > 0 {
		warnings = append(warnings, cluster.UncheckedMark+"no pull check covers "+problem.List(names)+", whose nodes get registry logins. Give pullCheck an image with nodes: All.")
	}
	if gate != "" {
		warnings = append(warnings, gate)
	}
	return warnings
}
