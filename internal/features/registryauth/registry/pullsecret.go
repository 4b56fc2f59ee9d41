package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// The limits on input. User data is far smaller than either, so they bind only live delivery.
const (
	maxPullSecretSize = 256 << 10
	maxLogins         = 200
)

const recreate = `Recreate the Secret with "kubectl create secret docker-registry"`

// entry is one login of a pull Secret.
type entry struct {
	scope scope
	login Login
	// contested is set if the Secret spells this scope in several ways, with different logins.
	contested bool
	// spellings are the host's names in the Secret by which the kubelet would match other images than by scope.host.
	spellings []string
}

func (e *entry) addSpellings(more []string) {
	e.spellings = slices.Compact(slices.Sorted(slices.Values(slices.Concat(e.spellings, more))))
}

// dockerEntry is a login as Docker writes it.
type dockerEntry struct {
	Auth          string `json:"auth,omitempty"`
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identitytoken,omitempty"`
	RegistryToken string `json:"registrytoken,omitempty"`
	// Latchkey marks the entries that an installer may take out of a node's file again.
	Latchkey bool `json:"latchkey,omitempty"`
}

// readPullSecret goes by the keys and the content rather than the type, which people often get wrong.
func readPullSecret(secret *corev1.Secret) ([]entry, error) {
	keys := []string{corev1.DockerConfigJsonKey, "config.json", corev1.DockerConfigKey}
	if secret.Type == corev1.SecretTypeDockercfg {
		slices.Reverse(keys)
	}
	for _, key := range keys {
		data, ok := secret.Data[key]
		if !ok {
			continue
		}
		entries, err := parseDockerConfig(data)
		if err != nil {
			return nil, problem.New(v1alpha1.SourceInvalidReason, "Secret %s/%s, key %s: %v.", secret.Namespace, secret.Name, key, err)
		}
		return entries, nil
	}
	return nil, problem.New(v1alpha1.SourceMissingReason,
		"Secret %s/%s has none of the keys .dockerconfigjson, config.json and .dockercfg (its keys: %s). %s.",
		secret.Namespace, secret.Name, problem.List(slices.Sorted(maps.Keys(secret.Data))), recreate)
}

// parseDockerConfig reads either of Docker's formats. No error of encoding/json gets out, because they quote input.
func parseDockerConfig(data []byte) ([]entry, error) {
	auths, hasHelper, err := decodeAuths(data)
	if err != nil {
		return nil, err
	}
	byScope := make(map[scope]entry, len(auths))
	var (
		empty    error
		anyLogin bool
	)
	for _, key := range slices.Sorted(maps.Keys(auths)) {
		e, err := parseEntry(key, auths[key])
		other := byScope[e.scope]
		switch {
		case errors.Is(err, errEmptyEntry) && !hasHelper:
			// Charts leave such entries for registries that are not set up. It stays as one without a login.
			empty, other.scope = err, e.scope
			byScope[e.scope] = other
			continue
		case err != nil:
			return nil, err
		case other.login != Login{}:
			contested, spellings := other.contested || other.login != e.login, slices.Concat(other.spellings, e.spellings)
			if !outranks(key, e.scope) {
				e = other
			}
			e.contested = contested
			e.addSpellings(spellings)
		}
		byScope[e.scope], anyLogin = e, true
	}
	if !anyLogin {
		return nil, empty
	}
	return inKubeletOrder(byScope), nil
}

// outranks settles between spellings of one scope. The kubelet prefers docker.io to Docker Hub's other
// names, and takes the rest in no fixed order.
func outranks(key string, s scope) bool {
	return key == s.String() || s.host == hubName && strings.Contains(key, "//"+hubName)
}

// inKubeletOrder sorts backwards, which puts a longer path before a shorter one and a name before a glob.
func inKubeletOrder(byScope map[scope]entry) []entry {
	return slices.SortedFunc(maps.Values(byScope), func(a, b entry) int {
		return strings.Compare(b.scope.String(), a.scope.String())
	})
}

func decodeAuths(data []byte) (auths map[string]json.RawMessage, hasHelper bool, err error) {
	if len(data) > maxPullSecretSize {
		return nil, false, fmt.Errorf("it holds %d bytes, and the limit is %d. Remove the logins that nodes do not need", len(data), maxPullSecretSize)
	}
	top, err := decodeObject(plainText(data))
	if err != nil {
		return nil, false, err
	}
	auths = top
	for _, name := range slices.Sorted(maps.Keys(top)) {
		switch strings.ToLower(name) {
		case "auths":
			auths = nil
			if json.Unmarshal(top[name], &auths) != nil {
				return nil, false, errors.New(`"auths" is not an object of registries. ` + recreate)
			}
		case "credsstore", "credhelpers":
			hasHelper = true
			delete(top, name)
		}
	}
	switch {
	case len(auths) == 0 && hasHelper:
		return nil, false, errors.New("it holds no login. It was written for a credential helper, which nodes do not have. " + recreate)
	case len(auths) == 0:
		return nil, false, errors.New("it holds no login. Add one, or take the Secret out of registryAuth.pullSecrets")
	case len(auths) > maxLogins:
		return nil, false, fmt.Errorf("it holds %d logins, and the limit is %d. Remove those that nodes do not need", len(auths), maxLogins)
	}
	return auths, hasHelper, nil
}

func decodeObject(text []byte) (map[string]json.RawMessage, error) {
	switch {
	case len(text) == 0:
		return nil, errors.New("it is empty. " + recreate)
	case !utf8.Valid(text):
		return nil, errors.New("it is not UTF-8 text. " + recreate)
	}
	var top map[string]json.RawMessage
	err := json.Unmarshal(text, &top)
	if err == nil {
		return top, nil
	}
	if isEncodedAgain(text, `":`) {
		return nil, errors.New("it was base64-encoded once too often. Encode it once under data, or not at all under stringData")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("it is not valid JSON, from byte %d on. %s", syntax.Offset, recreate)
	}
	return nil, errors.New("it is not a JSON object. " + recreate)
}

func parseEntry(key string, raw json.RawMessage) (entry, error) {
	s, ok := parseScope(key)
	switch {
	case strings.Contains(key, "@"):
		return entry{}, errors.New("a registry's name holds an @, as if a login were part of it. Name only the host. " + recreate)
	case !ok:
		return entry{}, fmt.Errorf("%.100q is not a registry. Write a host, with a port or a path if needed, such as registry.example.com:5000/team", key)
	}
	var fields dockerEntry
	if json.Unmarshal(raw, &fields) != nil {
		return entry{}, fmt.Errorf("the entry for %q is not an object whose auth, username and password are strings. %s", s, recreate)
	}
	login, err := fields.login()
	if err != nil {
		return entry{scope: s}, fmt.Errorf("the entry for %q %w. %s", s, err, recreate)
	}
	e := entry{scope: s, login: login}
	// The kubelet itself takes index.docker.io for docker.io.
	if host, _ := splitKey(key); host != s.host && !strings.EqualFold(host, "index."+hubName) {
		e.spellings = []string{host}
	}
	return e, nil
}

var errEmptyEntry = errors.New("has no password. It was written for a credential helper")

func (d *dockerEntry) login() (Login, error) {
	login := Login{Username: d.Username, Password: d.Password}
	// The kubelet lets auth override the other two.
	if strings.TrimSpace(d.Auth) != "" {
		decoded, ok := decodeBase64(d.Auth)
		if !ok {
			return Login{}, errors.New("has an auth that is not base64")
		}
		if login.Username, login.Password, ok = strings.Cut(string(decoded), ":"); !ok {
			return Login{}, errors.New("has an auth that is not the base64 of username:password")
		}
	}
	switch {
	case login.Password == "" && d.IdentityToken != "":
		// containerd ignores a token that comes with a user name.
		return Login{IdentityToken: d.IdentityToken}, checkText("an identity token", d.IdentityToken)
	case login == Login{} && d.RegistryToken != "":
		return Login{}, errors.New("has only a registrytoken, which neither the kubelet nor containerd can use")
	case login == Login{}:
		return Login{}, errEmptyEntry
	case login.Password == "":
		return Login{}, errors.New("has no password")
	case login.Username == "":
		return Login{}, errors.New("has no user name")
	case strings.ContainsAny(login.Username, ":\r\n"):
		return Login{}, errors.New("has a colon or a newline in its user name, which a registry login cannot carry")
	}
	if err := checkText("a user name", login.Username); err != nil {
		return Login{}, err
	}
	return login, checkText("a password", login.Password)
}

func checkText(what, text string) error {
	// Google's registries take a whole JSON key file as the password, newlines and all.
	isKeyFile := strings.HasPrefix(text, "{") && json.Valid([]byte(text))
	switch {
	case !utf8.ValidString(text):
		return fmt.Errorf("has %s that is not UTF-8 text", what)
	case strings.TrimRight(text, "\r\n") != text && !isKeyFile:
		return fmt.Errorf(`has %s that ends in a newline, as "echo" without -n leaves it`, what)
	case strings.ContainsFunc(text, isControl):
		return fmt.Errorf("has %s with a control character in it", what)
	}
	return nil
}

// isControl finds the characters that RKE2 would copy into containerd's config as escapes that TOML lacks.
func isControl(r rune) bool {
	return r == 0x7f || r < ' ' && r != '\t' && r != '\n' && r != '\r'
}
