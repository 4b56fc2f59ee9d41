package testregistry

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const tokenPath = "/token"

type login struct {
	user, password string
	repositories   []string
}

// anonymous stands for a client that gave no login, as opposed to a wrong one.
var anonymous = &login{}

// AddLogin lets a user pull from the given repositories and those below them, or from all if none
// is given. A user may have several passwords. With Token authentication the password is also
// accepted as an identity token.
func (r *Registry) AddLogin(user, password string, repositories ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revoke(user, password)
	r.logins = append(r.logins, &login{user: user, password: password, repositories: repositories})
}

// Revoke withdraws a login, and every token that was issued for it.
func (r *Registry) Revoke(user, password string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revoke(user, password)
}

func (r *Registry) revoke(user, password string) {
	r.logins = slices.DeleteFunc(r.logins, func(l *login) bool { return l.user == user && l.password == password })
}

// MakePublic lets anyone pull from the given repositories and those below them.
func (r *Registry) MakePublic(repositories ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.public = append(r.public, repositories...)
}

// RefuseAnonymousTokens makes the token endpoint refuse a client with no login, as ACR does. Otherwise
// it gets a token for the public repositories, as on Docker Hub.
func (r *Registry) RefuseAnonymousTokens() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tokensNeedLogin = true
}

func (r *Registry) find(match func(*login) bool) *login {
	if i := slices.IndexFunc(r.logins, match); i >= 0 {
		return r.logins[i]
	}
	return nil
}

func (r *Registry) findPassword(user, password string) *login {
	return r.find(func(l *login) bool { return l.user == user && l.password == password })
}

// identify returns the name that a request gives, and its login, which is nil if it is wrong.
func (r *Registry) identify(req *http.Request) (string, *login) {
	if user, password, ok := req.BasicAuth(); ok {
		if r.auth == Token {
			return user, nil
		}
		return user, r.findPassword(user, password)
	}
	token, ok := strings.CutPrefix(req.Header.Get("Authorization"), "Bearer ")
	if !ok {
		return "", anonymous
	}
	who := r.tokens[token]
	if who == nil || who == anonymous {
		return "", who
	}
	return who.user, r.findPassword(who.user, who.password)
}

// refusal returns the status with which to refuse a request, or 0.
func (r *Registry) refusal(who *login, req Request) int {
	switch {
	case who == nil, who == anonymous && !covers(r.public, req.Repository):
		return http.StatusUnauthorized
	case req.Repository != "" && len(who.repositories) > 0 && !covers(who.repositories, req.Repository) && !covers(r.public, req.Repository):
		return http.StatusForbidden
	case r.limited && req.Reference != "":
		return http.StatusTooManyRequests
	}
	return 0
}

func covers(repositories []string, repository string) bool {
	return slices.ContainsFunc(repositories, func(parent string) bool {
		return repository == parent || strings.HasPrefix(repository, parent+"/")
	})
}

func (r *Registry) challenge(w http.ResponseWriter, req *http.Request, repository string) {
	challenge := `Basic realm="testregistry"`
	if r.auth == Token {
		scheme := "https"
		if r.tls == nil {
			scheme = "http"
		}
		challenge = fmt.Sprintf(`Bearer realm="%s://%s%s",service=%q`, scheme, req.Host, tokenPath, req.Host)
		if repository != "" {
			challenge += fmt.Sprintf(`,scope="repository:%s:pull"`, repository)
		}
		if strings.HasPrefix(req.Header.Get("Authorization"), "Bearer ") {
			challenge += `,error="insufficient_scope"`
		}
	}
	w.Header().Set("WWW-Authenticate", challenge)
	writeError(w, http.StatusUnauthorized, "UNAUTHORIZED", "authentication required")
}

// serveToken speaks both forms of the token protocol: GET with a Basic login, and OAuth 2's POST.
func (r *Registry) serveToken(w http.ResponseWriter, req *http.Request) {
	user, password, given := req.BasicAuth()
	grant := req.PostFormValue("grant_type")
	if grant == "password" {
		user, password, given = req.PostFormValue("username"), req.PostFormValue("password"), true
	}

	token := rand.Text()
	who := anonymous
	r.mu.Lock()
	switch {
	case grant == "refresh_token":
		if who = r.find(func(l *login) bool { return l.password == req.PostFormValue("refresh_token") }); who != nil {
			user = who.user
		}
	case given:
		who = r.findPassword(user, password)
	case r.tokensNeedLogin:
		who = nil
	}
	if who != nil {
		r.tokens[token] = who
	}
	r.mu.Unlock()

	w = &recorder{ResponseWriter: w, registry: r, entry: Request{User: user, Host: req.Host}}
	if who == nil {
		writeError(w, http.StatusUnauthorized, "UNAUTHORIZED", "incorrect username or password")
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusOK)
	_, _ = fmt.Fprintf(w, `{"token":%q,"access_token":%q,"expires_in":300}`, token, token)
}
