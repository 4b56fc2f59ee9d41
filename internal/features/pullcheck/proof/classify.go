package proof

import (
	"regexp"
	"strings"

	"github.com/distribution/reference"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// signs are tried in order. The first ones are the most specific: containerd wraps several causes in
// "pull access denied" or "not found", and a failed token request can have a network error inside.
var signs = []struct {
	failure v1alpha1.PullFailure
	pattern *regexp.Regexp
}{
	{v1alpha1.WrongPlatform, regexp.MustCompile(`no match for platform|no matching manifest|operating system does not match`)},
	{v1alpha1.RateLimited, regexp.MustCompile(`too ?many ?requests|rate limit|pull qps exceeded`)},
	{v1alpha1.UntrustedCertificate, regexp.MustCompile(`x509:|failed to verify certificate|tls: (bad certificate|certificate required)`)},
	{v1alpha1.DNSFailure, regexp.MustCompile(`no such host|dial tcp: lookup |server misbehaving|failure in name resolution|getaddrinfo`)},
	{v1alpha1.NoLogin, regexp.MustCompile(`no basic auth credentials|failed to fetch anonymous token.*\b40[13]\b`)},
	{v1alpha1.NoPermission, regexp.MustCompile(`403 forbidden|insufficient_scope|\bdenied:`)},
	{v1alpha1.WrongLogin, regexp.MustCompile(`401 unauthorized|\bunauthorized:|invalid_token|incorrect username or password`)},
	{v1alpha1.NoPermission, regexp.MustCompile(`pull access denied`)},
	{v1alpha1.NoSuchImage, regexp.MustCompile(`code = notfound|: not found|404 not found|manifest unknown|name unknown`)},
	{v1alpha1.RegistryUnreachable, regexp.MustCompile(
		`dial tcp|proxyconnect|connection re(fused|set)|no route to host|network is unreachable|i/o timeout|tls handshake timeout|` +
			`connectex:|wsarecv:|wsasend:|forcibly closed|actively refused|did not properly respond|an unreachable (network|host)|` +
			`http response to https client|: eof\b|\b50[0234] [a-z]`)},
	{v1alpha1.TimedOut, regexp.MustCompile(`deadline ?exceeded|context canceled`)},
}

// names matches what containerd quotes or links to. An image may well be called "ratelimit" or "x509:1".
var names = regexp.MustCompile(`https?://[^\s"]*[^\s":]|"[^"\s]*"`)

// Classify tells why a pull of the image failed from the kubelet's message.
func Classify(message, image string) v1alpha1.PullFailure {
	message = names.ReplaceAllString(message[:min(len(message), problem.MaxInput)], "")
	// containerd also spells out the image's full name, and a failed lookup its host.
	if named, err := reference.ParseDockerRef(image); err == nil {
		message = strings.NewReplacer(named.String(), "", "lookup "+reference.Domain(named), "lookup ").Replace(message)
	}
	message = strings.ToLower(message)
	for _, sign := range signs {
		if sign.pattern.MatchString(message) {
			return sign.failure
		}
	}
	return v1alpha1.OtherPullFailure
}

// definite reports whether a failure says that the node cannot pull, rather than that it has not yet.
func definite(failure v1alpha1.PullFailure) bool {
	return failure != "" && failure != v1alpha1.TimedOut && failure != v1alpha1.RateLimited
}
