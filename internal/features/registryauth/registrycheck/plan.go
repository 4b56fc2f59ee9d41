package registrycheck

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/pullcheck/proof"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/source"
	"github.com/capi-latchkey/latchkey/topology"
)

// question is all that a registry's answer depends on. Without an image it is about the login alone.
type question struct {
	// url is the root of the registry API.
	url   string
	login registry.Login
	ca    string
	image string
}

// check is a question, with the nodes that must be able to run its image.
type check struct {
	question
	nodes []nodePlatform
}

// nodePlatform leaves empty what is not known before a node has joined.
type nodePlatform struct{ os, architecture, build string }

func (p nodePlatform) String() string {
	return strings.TrimSpace(strings.TrimSuffix(p.os+"/"+p.architecture, "/") + " " + p.build)
}

// plan lists each question once, in a fixed order.
func plan(ctx context.Context, v *cluster.View, sources *source.Set) ([]check, error) {
	var checks []check
	add := func(q question, nodes ...nodePlatform) {
		at := slices.IndexFunc(checks, func(c check) bool { return c.question == q })
		if at < 0 {
			at, checks = len(checks), append(checks, check{question: q})
		}
		checks[at].nodes = append(checks[at].nodes, nodes...)
	}
	for _, p := range v.Pools {
		keyring, err := registry.Logins(ctx, p.Variables.RegistryAuth, p.Pool, sources)
		if err != nil {
			return nil, err
		}
		for _, server := range keyring.LoginServers() {
			add(question{url: server.URL, login: *server.Login, ca: string(server.CA)})
		}
		for _, image := range proof.Images(p.Pool) {
			if q, ok := imageQuestion(keyring, image.Image); ok {
				add(q, platformsOf(p, image, v.Machines)...)
			}
		}
	}
	return checks, nil
}

// imageQuestion asks the last server that a node would try, since a mirror before it may lack the image.
func imageQuestion(keyring *registry.Keyring, image string) (question, bool) {
	named, err := reference.ParseDockerRef(image)
	if err != nil {
		return question{}, false
	}
	servers := keyring.Endpoints(reference.Domain(named))
	server := servers[len(servers)-1]
	q := question{url: server.URL, ca: string(server.CA), image: named.String()}
	if login, ok := keyring.Lookup(image); ok && !keyring.Mirrored(reference.Domain(named)) {
		q.login = login
	} else if server.Login != nil {
		q.login = *server.Login
	}
	return q, true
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
