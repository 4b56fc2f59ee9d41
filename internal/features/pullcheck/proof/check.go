package proof

import (
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

// Check refuses a pull check that can never pass.
func Check(c *topology.Cluster, advisor platform.PullAdvisor) error {
	// Pools without an override share the Cluster's value, and parsing a name is slow.
	checked := map[*v1alpha1.PullCheck]bool{nil: true, c.Variables.PullCheck: true}
	if err := checkImages(c.Variables.PullCheck); err != nil {
		return err
	}
	for _, p := range c.Pools {
		if v := p.Variables.PullCheck; !checked[v] {
			checked[v] = true
			if err := checkImages(v); err != nil {
				return fmt.Errorf("%s: %w", p, err)
			}
		}
		if advisor != nil && Enforces(p) {
			if err := checkLogin(advisor, c, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkImages(v *v1alpha1.PullCheck) error {
	if v == nil {
		return nil
	}
	if len(v.Images) == 0 {
		return fmt.Errorf("%s lists no images. Name a private image that the nodes must be able to pull", v1alpha1.PullCheckVariable)
	}
	if v.BeforeUpgrade != nil {
		if err := checkNames("beforeUpgrade.images", withVersion(v.BeforeUpgrade.Images, "v1.0.0")); err != nil {
			return err
		}
	}
	return checkNames("images", v.Images)
}

func checkNames(field string, images []v1alpha1.ProbeImage) error {
	for i, image := range images {
		// The value stays out of the message: what is wrong with it may be a login in front of the host.
		if _, err := reference.ParseNormalizedNamed(strings.TrimSpace(image.Image)); err != nil {
			return fmt.Errorf("%s.%s[%d].image is not an image name. Write it as registry.example.com/path/name:tag, with a lower-case path and no scheme or login",
				v1alpha1.PullCheckVariable, field, i)
		}
	}
	return nil
}

func checkLogin(advisor platform.PullAdvisor, c *topology.Cluster, p *topology.Pool) error {
	if p.Bootstrap == nil || advisor.MayHaveOwnIdentity(c, p) || mayHaveLogin(p) {
		return nil
	}
	for _, image := range Images(p) {
		if host := Registry(image.Image); advisor.NeedsLogin(c, p, host) {
			return fmt.Errorf("%s can never pass on %s: its nodes must pull %s, but have no login or identity for %s. "+
				"Leave them out with the image's nodes field or an override, or give them a pull Secret in registryAuth",
				v1alpha1.PullCheckVariable, p, image.Image, host)
		}
	}
	return nil
}

// mayHaveLogin errs towards true, because a wrong refusal has no way round it and a probe will tell.
func mayHaveLogin(p *topology.Pool) bool {
	if p.ManagedBy != "" {
		return true
	}
	if v := p.Variables.RegistryAuth; v != nil && p.In(v.Nodes) &&
		slices.ContainsFunc(v.PullSecrets, func(s v1alpha1.PullSecret) bool { return p.In(s.Nodes) }) {
		return true
	}
	_, ownProvider := p.Bootstrap.KubeletArg("image-credential-provider-config")
	return ownProvider || p.Bootstrap.HasFile("/var/lib/kubelet/config.json") || p.Bootstrap.HasFile("C:/var/lib/kubelet/config.json")
}

// Patch makes the workers that ask for it join with the start-up taint. The control plane never gets it:
// any taint in its list would displace the one that kubeadm adds by default.
func Patch(c *topology.Cluster) error {
	for _, p := range c.Pools {
		if !Taints(p) {
			continue
		}
		if err := p.CheckBootstrap(v1alpha1.PullCheckVariable + ".startupTaint"); err != nil {
			return err
		}
		if p.Provider == topology.RKE2 {
			addRKE2Taint(p.Bootstrap)
		} else {
			addKubeadmTaint(p.Bootstrap)
		}
	}
	return nil
}

// Taints reports whether the pool's nodes join with the start-up taint. The mode has no part in it,
// so that switching to Warn in an emergency replaces no machine.
func Taints(p *topology.Pool) bool {
	v := p.Variables.PullCheck
	return v != nil && v.StartupTaint && p.Kind != topology.ControlPlane && len(Images(p)) > 0
}

// startupTaintFlag is the taint as a command line spells it.
const startupTaintFlag = v1alpha1.UnverifiedTaint + ":" + string(corev1.TaintEffectNoSchedule)

func addKubeadmTaint(b *topology.Bootstrap) {
	// Beside this flag, kubeadm ignores its list of taints.
	const flag = "register-with-taints"
	if _, ok := b.KubeletArg(flag); ok {
		b.ExtendKubeadmArg(flag, startupTaintFlag)
		return
	}
	path := []string{"joinConfiguration", "nodeRegistration", "taints"}
	ours := func(taint topology.Value) bool { return taint.Get("key").String() == v1alpha1.UnverifiedTaint }
	if !slices.ContainsFunc(b.Get(path...).Items(), ours) {
		b.Append(path, &corev1.Taint{Key: v1alpha1.UnverifiedTaint, Effect: corev1.TaintEffectNoSchedule}, v1alpha1.UnverifiedTaint)
	}
}

func addRKE2Taint(b *topology.Bootstrap) {
	path := []string{"agentConfig", "nodeTaints"}
	ours := func(taint topology.Value) bool { return strings.HasPrefix(taint.String(), v1alpha1.UnverifiedTaint) }
	if !slices.ContainsFunc(b.Get(path...).Items(), ours) {
		b.Append(path, startupTaintFlag, startupTaintFlag)
	}
}
