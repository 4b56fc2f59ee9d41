package registrycheck

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/netguard"
)

const (
	askTimeout = 15 * time.Second
	// maxResponse is the largest manifest that registries are expected to accept.
	maxResponse = 4 << 20
)

// answer holds no text of the registry's, so that a tenant cannot use the check to read another server.
type answer struct {
	// silence says why there is no answer.
	silence string
	// unreachable and forbidden are kinds of silence: none at all, and a 403 to a login, which may count against its account.
	unreachable, forbidden   bool
	refused, public, missing bool
	// skipped says that the image was not asked for, because its login was refused.
	skipped bool
	// platforms is nil if the image could not be read.
	platforms []v1.Platform
}

// errOpen is a server that would let any password pass.
var errOpen = errors.New("it does not ask for a login")

func silenceOf(err error) answer {
	status := statusOf(err)
	return answer{silence: describe(err), unreachable: status == 0 && !errors.Is(err, errOpen), forbidden: status == http.StatusForbidden}
}

func describe(err error) string {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch status := statusOf(err); {
	case errors.Is(err, netguard.ErrLocalAddress):
		return "it leads to a local address"
	case errors.Is(err, errOpen):
		return errOpen.Error()
	case untrusted:
		return "its certificate is not trusted"
	case status != 0:
		return fmt.Sprintf("HTTP status %d", status)
	default:
		return "no usable answer"
	}
}

func statusOf(err error) int {
	if response, ok := errors.AsType[*transport.Error](err); ok {
		return response.StatusCode
	}
	return 0
}

func askRegistry(ctx context.Context, dialer netguard.Dialer, q question) (answer, error) {
	root, err := url.Parse(q.url)
	if err != nil {
		return answer{}, err
	}
	var options []name.Option
	if root.Scheme == "http" {
		options = append(options, name.Insecure)
	}
	host, err := name.NewRegistry(root.Host, options...)
	if err != nil {
		return answer{}, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: q.insecure} //nolint:gosec // The user has listed the host in insecureRegistries.
	if q.client != "" {
		pair, err := tls.X509KeyPair([]byte(q.client), []byte(q.client))
		if err != nil {
			return answer{}, err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if q.ca != "" {
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		config.RootCAs.AppendCertsFromPEM([]byte(q.ca))
	}
	t := &endpointTransport{root: root, next: dialer.Transport(config)}
	login := authn.FromConfig(authn.AuthConfig{Username: q.login.Username, Password: q.login.Password, IdentityToken: q.login.IdentityToken})
	if q.login == (registry.Login{}) {
		login = authn.Anonymous
	}
	if q.image == "" {
		return tryLogin(ctx, host, login, t)
	}

	named, err := reference.ParseDockerRef(q.image)
	if err != nil {
		return answer{}, err
	}
	var image name.Reference
	if repository := host.Repo(reference.Path(named)); strings.Contains(q.image, "@") {
		image = repository.Digest(named.(reference.Digested).Digest().String())
	} else {
		image = repository.Tag(named.(reference.Tagged).Tag())
	}
	return tryImage(image, login, remote.WithContext(ctx), remote.WithTransport(t), remote.WithRetryBackoff(remote.Backoff{Steps: 1}))
}

// tryLogin takes only 401 for a refusal. Some registries answer 403 to any request that names no repository.
func tryLogin(ctx context.Context, host name.Registry, login authn.Authenticator, t http.RoundTripper) (answer, error) {
	err := func() error {
		if login != authn.Anonymous {
			if challenge, err := transport.Ping(ctx, host, t); err != nil || challenge.Scheme == "" {
				return cmp.Or(err, errOpen)
			}
		}
		authenticated, err := transport.NewWithContext(ctx, host, login, t, nil)
		if err != nil {
			return err
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host.RegistryStr()+"/v2/", http.NoBody)
		if err != nil {
			return err
		}
		resp, err := (&http.Client{Transport: authenticated}).Do(req)
		if err != nil {
			return err
		}
		return errors.Join(transport.CheckError(resp, http.StatusOK), resp.Body.Close())
	}()
	if statusOf(err) == http.StatusUnauthorized {
		return answer{refused: true}, nil
	}
	return answer{}, err
}

// unlessDefinite drops an error that is the registry's answer about an image.
func unlessDefinite(err error) error {
	if slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, statusOf(err)) {
		return nil
	}
	return err
}

func tryImage(image name.Reference, login authn.Authenticator, options ...remote.Option) (answer, error) {
	_, err := remote.Head(image, append(options, remote.WithAuth(authn.Anonymous))...)
	switch {
	case err == nil:
		return answer{public: true}, nil
	case statusOf(err) == 0:
		return answer{}, err
	case login == authn.Anonymous:
		return answer{refused: statusOf(err) == http.StatusUnauthorized || statusOf(err) == http.StatusForbidden, missing: statusOf(err) == http.StatusNotFound}, unlessDefinite(err)
	}

	manifest, err := remote.Get(image, append(options, remote.WithAuth(login))...)
	switch status := statusOf(err); {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return answer{refused: true}, nil
	case status == http.StatusNotFound:
		return answer{missing: true}, nil
	case err != nil:
		return answer{}, err
	}
	platforms, err := platformsIn(manifest)
	return answer{platforms: platforms}, err
}

func platformsIn(manifest *remote.Descriptor) ([]v1.Platform, error) {
	if !manifest.MediaType.IsIndex() {
		image, err := manifest.Image()
		if err != nil {
			return nil, err
		}
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		return []v1.Platform{{OS: config.OS, Architecture: config.Architecture, OSVersion: config.OSVersion}}, nil
	}
	index, err := v1.ParseIndexManifest(strings.NewReader(string(manifest.Manifest)))
	if err != nil {
		return nil, err
	}
	platforms := []v1.Platform{}
	for i := range index.Manifests {
		platform := index.Manifests[i].Platform
		if platform == nil {
			// An entry without a platform serves every node.
			return nil, nil
		}
		platforms = append(platforms, *platform)
	}
	return platforms, nil
}

// endpointTransport makes the library speak to an endpoint as a node would.
type endpointTransport struct {
	root *url.URL
	next http.RoundTripper
}

func (t *endpointTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if rest, ok := strings.CutPrefix(req.URL.Path, "/v2/"); ok && req.URL.Host == t.root.Host {
		// The library would try plain HTTP for a private address, and send the login there.
		req.URL.Scheme = t.root.Scheme
		if root := strings.TrimSuffix(t.root.Path, "/") + "/"; !strings.HasPrefix(req.URL.Path, root) {
			req.URL.Path, req.URL.RawPath = root+rest, ""
		}
	}
	if req.URL.Scheme != "https" && t.root.Scheme == "https" {
		return nil, errors.New("the registry leads to a server without TLS")
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(resp.Body, maxResponse), resp.Body}
	return resp, nil
}
