package testregistry_test

import (
	"errors"
	"net/http"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/capi-latchkey/latchkey/test/testregistry"
)

var alice = authn.AuthConfig{Username: "alice", Password: "a:1"}

func start(t *testing.T, opts testregistry.Options, references ...string) *testregistry.Registry {
	t.Helper()
	r, err := testregistry.Start(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Close)
	r.AddLogin(alice.Username, alice.Password)
	for _, reference := range references {
		if err := r.Push(reference, testregistry.Linux(), testregistry.Windows("10.0.20348.1")); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func pull(r *testregistry.Registry, reference string, login authn.AuthConfig, platform v1.Platform) error {
	ref, err := name.ParseReference(r.Addr() + "/" + reference)
	if err != nil {
		return err
	}
	image, err := remote.Image(ref, remote.WithTransport(r.CA().Transport()), remote.WithAuth(authn.FromConfig(login)),
		remote.WithPlatform(platform), remote.WithRetryStatusCodes(http.StatusTeapot))
	if err != nil {
		return err
	}
	return validate.Image(image)
}

func wantStatus(t *testing.T, r *testregistry.Registry, reference string, login authn.AuthConfig, want int) {
	t.Helper()
	err := pull(r, reference, login, testregistry.Linux())
	got := http.StatusOK
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		got = refusal.StatusCode
	} else if err != nil {
		t.Fatal(err)
	}
	if got != want {
		t.Errorf("%q pulling %s: status %d, want %d", login.Username, reference, got, want)
	}
}

func TestLoginsDecideWhoPullsWhat(t *testing.T) {
	for _, auth := range []testregistry.Auth{testregistry.Basic, testregistry.Token} {
		t.Run(string(auth), func(t *testing.T) {
			r := start(t, testregistry.Options{Auth: auth}, "team/app:1", "teammate/app:1", "open/app:1")
			bob := authn.AuthConfig{Username: "bob", Password: "b"}
			r.AddLogin(bob.Username, bob.Password, "team")
			r.MakePublic("open")

			wantStatus(t, r, "team/app:1", bob, http.StatusOK)
			wantStatus(t, r, "teammate/app:1", bob, http.StatusForbidden)
			wantStatus(t, r, "teammate/app:1", alice, http.StatusOK)
			wantStatus(t, r, "team/app:2", alice, http.StatusNotFound)
			wantStatus(t, r, "team/app:1", authn.AuthConfig{Username: "alice", Password: "b"}, http.StatusUnauthorized)
			wantStatus(t, r, "team/app:1", authn.AuthConfig{}, http.StatusUnauthorized)
			wantStatus(t, r, "open/app:1", authn.AuthConfig{}, http.StatusOK)

			r.Revoke(bob.Username, bob.Password)
			wantStatus(t, r, "team/app:1", bob, http.StatusUnauthorized)

			pulls := r.Pulls("team/app")
			if len(pulls) == 0 {
				t.Error("no pull of team/app is recorded")
			}
			for _, p := range pulls {
				if p.User != "bob" {
					t.Errorf("recorded %+v, but only bob pulled", p)
				}
			}
		})
	}
}

func TestAnIdentityTokenIsExchanged(t *testing.T) {
	r := start(t, testregistry.Options{Auth: testregistry.Token}, "app:1")
	wantStatus(t, r, "app:1", authn.AuthConfig{IdentityToken: alice.Password}, http.StatusOK)
	wantStatus(t, r, "app:1", authn.AuthConfig{IdentityToken: "other"}, http.StatusUnauthorized)
}

func TestOnlyPushedPlatformsAreFound(t *testing.T) {
	r := start(t, testregistry.Options{}, "app:1")
	if err := pull(r, "app:1", alice, testregistry.Windows("10.0.20348.1")); err != nil {
		t.Error(err)
	}
	if pull(r, "app:1", alice, testregistry.Windows("10.0.17763.1")) == nil {
		t.Error("pulled a Windows build that was never pushed")
	}
}

func TestAMirrorServesUnderItsOwnRoot(t *testing.T) {
	r := start(t, testregistry.Options{APIRoot: "/v2/hub"}, "library/app:1")
	for path, want := range map[string]int{"/v2/hub": http.StatusOK, "/v2": http.StatusNotFound} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodHead, "https://"+r.Addr()+path+"/library/app/manifests/1", nil)
		if err != nil {
			t.Fatal(err)
		}
		req.SetBasicAuth(alice.Username, alice.Password)
		response, err := r.CA().Transport().RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("under %s: status %d, want %d", path, response.StatusCode, want)
		}
	}
}

func TestFailuresComeAndGo(t *testing.T) {
	r := start(t, testregistry.Options{}, "app:1")
	r.RateLimit(true)
	wantStatus(t, r, "app:1", alice, http.StatusTooManyRequests)
	r.RateLimit(false)

	r.Close()
	if err := pull(r, "app:1", alice, testregistry.Linux()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("pulling from a closed registry: %v, want a refused connection", err)
	}
	if err := r.Reopen(); err != nil {
		t.Fatal(err)
	}
	wantStatus(t, r, "app:1", alice, http.StatusOK)
}
