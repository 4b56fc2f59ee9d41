package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// The errors in this file are worded as containerd 2 words them, because Latchkey reads them.

var errNotFound = errors.New("not found")

// Pull asks the registry for an image with the logins that the node's kubelet would choose, and returns
// the image's ID. A pull secret is the content of a .dockerconfigjson.
func (n *Node) Pull(ctx context.Context, image string, pullSecrets ...[]byte) (string, error) {
	named, err := reference.ParseDockerRef(image)
	if err != nil {
		return "", err
	}
	logins, err := n.kubeletLogins(named.Name(), pullSecrets)
	if err != nil {
		return "", err
	}
	if len(logins) == 0 {
		return n.containerdPull(ctx, named, nil)
	}
	var errs []error
	for _, l := range logins {
		id, err := n.containerdPull(ctx, named, &l)
		if err == nil {
			return id, nil
		}
		errs = append(errs, err)
	}
	return "", errors.Join(errs...)
}

// containerdPull offers the kubelet's login to every endpoint. Only without one does it use its own.
func (n *Node) containerdPull(ctx context.Context, image reference.Named, fromKubelet *login) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	manifest, err := n.resolve(ctx, image, fromKubelet)
	if err != nil {
		err = fmt.Errorf("failed to resolve reference %q: %w", image, err)
	} else if !n.fits(manifest) {
		err = fmt.Errorf("no match for platform in manifest: %w", errNotFound)
	}
	switch {
	case errors.Is(err, errNotFound):
		return "", fmt.Errorf("rpc error: code = NotFound desc = failed to pull and unpack image %q: %w", image, err)
	case err != nil:
		return "", fmt.Errorf("failed to pull and unpack image %q: %w", image, err)
	}
	return fmt.Sprintf("%s@sha256:%x", image.Name(), sha256.Sum256(manifest)), nil
}

func (n *Node) resolve(ctx context.Context, image reference.Named, fromKubelet *login) ([]byte, error) {
	endpoints, err := n.endpoints(reference.Domain(image))
	if err != nil {
		return nil, err
	}
	var version string
	switch image := image.(type) {
	case reference.Digested:
		version = image.Digest().String()
	case reference.Tagged:
		version = image.Tag()
	}
	var first error
	for _, e := range endpoints {
		root, err := e.root()
		if err != nil {
			return nil, err
		}
		l := n.containerdLogin(root.Host)
		if fromKubelet != nil {
			l = *fromKubelet
		}
		manifest, err := getManifest(ctx, n.httpClient(e, root.Host), root.JoinPath(reference.Path(image), "manifests", version).String(), l)
		if err == nil {
			return manifest, nil
		}
		if !errors.Is(err, errNotFound) {
			first = cmp.Or(first, err)
		}
	}
	return nil, cmp.Or(first, fmt.Errorf("%s: %w", image, errNotFound))
}

// fits reports whether an index has an image for the node. A lone image is taken to fit.
func (n *Node) fits(manifest []byte) bool {
	var index v1.IndexManifest
	if err := json.Unmarshal(manifest, &index); err != nil {
		return false
	}
	return len(index.Manifests) == 0 || slices.ContainsFunc(index.Manifests, func(d v1.Descriptor) bool {
		p := d.Platform
		return p != nil && p.OS == string(n.OS) && p.Architecture == n.architecture() && (p.OSVersion == "" || strings.HasPrefix(p.OSVersion, n.Build))
	})
}

type answer struct {
	code              int
	status, challenge string
	body              []byte
}

func ask(ctx context.Context, c *http.Client, target, authorization string, form url.Values) (answer, error) {
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, target, strings.NewReader(form.Encode()))
	if err != nil {
		return answer{}, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	response, err := c.Do(request)
	if err != nil {
		return answer{}, fmt.Errorf("failed to do request: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Status, response.Header.Get("WWW-Authenticate"), body}, err
}

func getManifest(ctx context.Context, c *http.Client, target string, l login) ([]byte, error) {
	const denied = "pull access denied, repository does not exist or may require authorization: "
	a, err := ask(ctx, c, target, "", nil)
	if err == nil && a.code == http.StatusUnauthorized {
		authorization := l.basic()
		if strings.HasPrefix(a.challenge, "Bearer ") {
			if authorization, err = getToken(ctx, c, a.challenge, l); err != nil {
				return nil, fmt.Errorf("failed to authorize: %w", err)
			}
		} else if authorization == "" {
			return nil, errors.New(denied + "authorization failed: no basic auth credentials")
		}
		a, err = ask(ctx, c, target, authorization, nil)
	}
	switch {
	case err != nil:
		return nil, err
	case a.code == http.StatusOK:
		return a.body, nil
	case a.code == http.StatusNotFound:
		return nil, errNotFound
	case strings.Contains(a.challenge, "insufficient_scope"):
		return nil, errors.New(denied + "server message: insufficient_scope: authorization failed")
	}
	return nil, fmt.Errorf("unexpected status from HEAD request to %s: %s", target, a.status)
}

func (l login) basic() string {
	if l.Username == "" {
		return ""
	}
	return "Basic " + encode64([]byte(l.Username+":"+l.Password))
}

var challengeParameter = regexp.MustCompile(`(\w+)="([^"]*)"`)

func getToken(ctx context.Context, c *http.Client, challenge string, l login) (string, error) {
	parameters := url.Values{}
	for _, match := range challengeParameter.FindAllStringSubmatch(challenge, -1) {
		parameters.Set(match[1], match[2])
	}
	realm := parameters.Get("realm")
	parameters.Del("realm")
	target, kind := realm+"?"+parameters.Encode(), "oauth"
	var form url.Values
	if l.IdentityToken != "" {
		form = url.Values{"grant_type": {"refresh_token"}, "refresh_token": {l.IdentityToken}}
	} else if l.Username == "" {
		kind = "anonymous"
	}
	a, err := ask(ctx, c, target, l.basic(), form)
	if err != nil {
		return "", fmt.Errorf("failed to fetch %s token: %w", kind, err)
	}
	if a.code != http.StatusOK {
		return "", fmt.Errorf("failed to fetch %s token: unexpected status from GET request to %s: %s", kind, target, a.status)
	}
	var token struct{ Token string }
	err = json.Unmarshal(a.body, &token)
	return "Bearer " + token.Token, err
}
