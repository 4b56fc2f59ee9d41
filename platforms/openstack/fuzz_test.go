package openstack

import (
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// Consent to mint allows no copy, and no cloud or role that the annotation does not list.
func FuzzConsentToMint(f *testing.F) {
	for _, seed := range []string{"{clouds: [prod], roles: [member]}", "clouds: [prod]\nroles: [' Member']", "{clouds: [prod]}", "{clouds: [prod], role: [member]}", "{clouds: ['*'], roles: ['*']}", "true", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		terms := identityTerms{name: "shared", mint: text}
		if problem.As(terms.allow("prod", nil)) == nil {
			t.Error("it allows a copy")
		}
		if problem.As(terms.allow("prod", &v1alpha1.ApplicationCredential{})) != nil {
			return
		}
		var lists map[string][]string
		if err := yaml.Unmarshal([]byte(text), &lists); err != nil {
			t.Fatalf("it allows minting, but holds no lists: %v", err)
		}
		for field, want := range map[string]string{"clouds": "prod", "roles": defaultRole} {
			listed := false
			for name, list := range lists {
				listed = listed || strings.EqualFold(name, field) && slices.ContainsFunc(list, func(s string) bool { return strings.EqualFold(strings.TrimSpace(s), want) })
			}
			if !listed {
				t.Errorf("it allows minting, but its %s lack %s", field, want)
			}
		}
	})
}

// No locator, however it was edited, leads to a Secret that is not shared with the Cluster's namespace.
func FuzzLocator(f *testing.F) {
	for _, seed := range []string{
		`{"secret": "clouds", "cloud": "prod"}`, `{"identity": "gold", "cloud": "prod", "region": "a"}`, `{"identity": "silver", "cloud": "prod"}`,
		`{"namespace": "platform", "secret": "shared", "cloud": "prod"}`, `{"secret": "../platform/shared", "cloud": "prod"}`, "null", "",
	} {
		f.Add(seed)
	}
	reader := readerOf(identityObjects(f)...)
	f.Fuzz(func(t *testing.T, text string) {
		found, err := Platform{}.Account(t.Context(), "team", text, reader)
		if err != nil {
			if strings.Contains(err.Error(), "s3cret") && !strings.Contains(text, "s3cret") {
				t.Errorf("the error has the password: %v", err)
			}
			return
		}
		if a := found.(*account); a.secret.Namespace != "team" && (a.locator.Identity == "" || a.locator.Identity == "silver") {
			t.Errorf("it leads to Secret %s/%s", a.secret.Namespace, a.secret.Name)
		}
	})
}
