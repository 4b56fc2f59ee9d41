package registrycheck

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/topology"
)

// question is all that a registry's answer depends on. Without an image it is about the login alone.
type question struct {
	// url is the root of the registry API.
	url   string
	login registry.Login
	// ca and client are PEM.
	ca, client string
	insecure   bool
	image      string
}

// check is one login, or one image on each of the ways that a node would take.
type check struct {
	// image is empty for a login.
	image string
	ways  []registry.Endpoint
	// sandbox marks the sandbox image, which may be public. Identity says that nodes pull the image with a cloud identity.
	sandbox, identity bool
	// nodes must be able to run the image.
	nodes []nodePlatform
}

func questionTo(way registry.Endpoint, image string) question {
	return question{
		url: way.URL, login: ptr.Deref(way.Login, registry.Login{}), image: way.Rewritten(image),
		ca: string(way.CA), client: string(way.Client), insecure: way.Insecure,
	}
}

// nodePlatform leaves empty what is not known before a node has joined.
type nodePlatform struct{ os, architecture, build string }

func (p nodePlatform) String() string {
	return strings.TrimSpace(strings.TrimSuffix(p.os+"/"+p.architecture, "/") + " " + p.build)
}

// plan lists what must work for a pool's nodes to pull with the settings. The advisor may be nil.
func plan(v *cluster.View, p *cluster.Pool, k *registry.Keyring, advisor platform.PullAdvisor) []check {
	var checks []check
	for _, server := range k.Servers() {
		checks = append(checks, check{ways: []registry.Endpoint{server}})
	}
	if image := k.SandboxImage(); image != "" {
		checks = append(checks, check{image: image, ways: k.Ways(image, false), sandbox: true, identity: k.ByIdentity(image)})
	}
	for _, probe := range proof.Images(p.Pool) {
		if ways := k.Ways(probe.Image, true); len(ways) > 0 {
			identity := k.ByIdentity(probe.Image) || advisor != nil && advisor.RefusedPullFix(v.Topology, p.Pool, proof.Registry(probe.Image)) != ""
			checks = append(checks, check{image: probe.Image, ways: ways, identity: identity, nodes: platformsOf(p, probe, v.Machines)})
		}
	}
	return checks
}

func platformsOf(p *cluster.Pool, image v1alpha1.ProbeImage, machines []cluster.Machine) []nodePlatform {
	if p.OS == "" {
		return nil
	}
	platforms := []nodePlatform{{os: string(p.OS), build: image.OSBuild}}
	for i := range machines {
		info := machines[i].Status.NodeInfo
		if info == nil || machines[i].Pool != p {
			continue
		}
		node := nodePlatform{os: string(p.OS), architecture: problem.Scrub(info.Architecture)}
		if p.OS == topology.Windows {
			node.build = buildOf(info.KernelVersion)
		}
		if cmp.Or(image.OSBuild, node.build) == node.build && !slices.Contains(platforms, node) {
			platforms = append(platforms, node)
		}
	}
	slices.SortFunc(platforms, func(a, b nodePlatform) int { return strings.Compare(a.String(), b.String()) })
	return platforms
}
