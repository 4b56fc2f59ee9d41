package registry

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"k8s.io/utils/ptr"
)

// Servers returns each server with each login that nodes give it, and the mirrors that get none.
// A login for a glob is there only for the hosts that the settings name.
func (k *Keyring) Servers() []Endpoint {
	var servers []Endpoint
	add := func(host string, login *Login) {
		server := origin(host)
		// A mirror may have another scheme, or its API at another path.
		if at := slices.IndexFunc(k.allEndpoints(), func(e endpoint) bool { return e.host == host }); at >= 0 {
			server = k.allEndpoints()[at]
		}
		e := k.endpointOf(server, login)
		if !slices.ContainsFunc(servers, func(other Endpoint) bool { return other.Host == e.Host && ptr.Equal(other.Login, login) }) {
			servers = append(servers, e)
		}
	}
	table := k.containerdTable()
	for _, host := range slices.Sorted(maps.Keys(table)) {
		add(host, new(table[host].login))
	}
	for _, e := range k.kubeletEntries() {
		if !e.scope.isGlob() {
			add(e.scope.host, &e.login)
		}
	}
	for _, e := range k.allEndpoints() {
		if _, ok := table[e.host]; !ok {
			add(e.host, nil)
		}
	}
	return servers
}

// SandboxImage returns the image that containerd starts pods from, or "" for the node's own.
func (k *Keyring) SandboxImage() string { return k.sandboxImage }

// Ways returns the servers that a node asks for an image, in order, each with the login that it gives.
// The kubelet has a part in the pull of a pod's image, and none in that of the sandbox image.
func (k *Keyring) Ways(image string, forPod bool) []Endpoint {
	s, ok := scopeOf(image)
	if !ok {
		return nil
	}
	ways := k.Endpoints(s.host)
	if e, ok := firstCovering(k.kubeletEntries(), s); ok && forPod {
		for i := range ways {
			ways[i].Login = &e.login
		}
	}
	return ways
}

// Rewritten returns an image's name as the server is asked for it.
func (e *Endpoint) Rewritten(image string) string {
	named, err := reference.ParseDockerRef(image)
	if err != nil {
		return image
	}
	repository := reference.Path(named)
	for _, pattern := range slices.Sorted(maps.Keys(e.Rewrite)) {
		if re, err := regexp.Compile(pattern); err == nil && re.MatchString(repository) {
			return reference.Domain(named) + "/" + re.ReplaceAllString(repository, e.Rewrite[pattern]) + strings.TrimPrefix(named.String(), named.Name())
		}
	}
	return image
}

// Question returns a digest of a request to the server with its login, for an image or for the login alone.
// It is not salted, so it belongs in a Secret.
func (e *Endpoint) Question(image string) string {
	login := ptr.Deref(e.Login, Login{})
	// A login is the host's, but whether an image is there depends on the path too.
	where := e.Host
	if image != "" {
		where = e.URL
	}
	sum := sha256.Sum256(append(fmt.Appendf(nil, "%q", []string{where, login.Username, login.Password, login.IdentityToken, e.Rewritten(image)}), e.Client...))
	return hex.EncodeToString(sum[:8])
}

// Unloaded returns a Question for each login on the way of a pod's image that differs from the one in the
// settings before, and that containerd reads only when it starts. Until then a pull says nothing about it.
// Lost is true if one of them is now missing.
func (k *Keyring) Unloaded(before *Keyring, image string) (questions []string, lost bool) {
	// The registry check does not go through the proxy, so nothing but a restart answers this one.
	if k.proxy != before.proxy {
		questions = append(questions, "proxy")
	}
	s, _ := scopeOf(image)
	if k.identity.Mirrors[s.host] != before.identity.Mirrors[s.host] {
		questions = append(questions, "identity")
	}
	if _, ok := firstCovering(k.kubeletEntries(), s); ok || k.identity.Mirrors[s.host] != "" {
		return questions, false
	}
	loaded := before.containerdTable()
	for _, way := range k.Ways(image, true) {
		switch old, had := loaded[canonicalHost(way.Host)]; {
		case way.Login == nil && had:
			questions, lost = append(questions, way.Question(image)), true
		case way.Login != nil && *way.Login != old.login:
			questions = append(questions, way.Question(""))
		}
	}
	return questions, lost
}

// UnloadedSandbox returns the Questions about a sandbox image that differs from the one before, unless
// one of them is among the accepted. containerd goes on with the old image until it restarts.
func (k *Keyring) UnloadedSandbox(before *Keyring, accepted []string) (questions []string) {
	if k.sandboxImage == "" || k.sandboxImage == before.sandboxImage {
		return nil
	}
	for _, way := range k.Ways(k.sandboxImage, false) {
		if slices.Contains(accepted, way.Question(k.sandboxImage)) {
			return nil
		}
		questions = append(questions, way.Question(k.sandboxImage))
	}
	return questions
}
