package proof

import (
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestEachCauseNamesTheNodeTheRegistryAndItsOwnFix(t *testing.T) {
	for failure, fix := range map[v1alpha1.PullFailure]string{
		v1alpha1.NoLogin:              "Add one to Secret team/pull-secret",
		v1alpha1.WrongLogin:           "Correct it in Secret team/pull-secret, then replace the node",
		v1alpha1.NoPermission:         "grant the login access",
		v1alpha1.NoSuchImage:          "Push it",
		v1alpha1.WrongPlatform:        "no variant for Windows build " + testBuild,
		v1alpha1.UntrustedCertificate: "registryAuth.certificateAuthorities",
		v1alpha1.DNSFailure:           "DNS servers",
		v1alpha1.RegistryUnreachable:  "firewall",
		v1alpha1.RateLimited:          "mirror",
		v1alpha1.SandboxFailure:       "registryAuth.sandboxImage",
		v1alpha1.PodRefused:           "Exempt the namespace latchkey-probe",
		v1alpha1.PodAltered:           "ServiceAccount latchkey-probe",
		v1alpha1.TimedOut:             "pullCheck.timeoutSeconds",
		v1alpha1.OtherPullFailure:     "latchkey status -n team prod -o wide",
	} {
		f := verifiedFleet()
		f.begin("win-1")(failure)
		_, d := f.reconcile()
		if d.Reason != string(failure) || !strings.HasPrefix(d.Message, "Node win-1 could not pull "+testImage) || !strings.Contains(d.Message, fix) {
			t.Errorf("for %s got %+v", failure, d)
		}
	}
}

func TestAnOlderBundle(t *testing.T) {
	const older, replace = "older bundle than Secret team/prod-latchkey", "kubectl -n team delete machine win-1"
	live := func(f *fleet, delivery v1alpha1.Delivery, holds string) {
		f.windows.Variables.RegistryAuth.Delivery, f.windows.LiveRevision = delivery, "new"
		if holds != "" {
			f.updateLive("win-1", holds)
		}
	}
	for name, tc := range map[string]struct {
		change         func(*fleet)
		booted         bool
		older, replace bool
	}{
		"is not claimed for a node that booted with the current one": {change: func(*fleet) {}},
		"is named with the command that replaces the Machine":        {change: func(*fleet) {}, booted: true, older: true, replace: true},
		"is named for a node that live delivery has not reached":     {change: func(f *fleet) { live(f, v1alpha1.DeliveryBoth, "old") }, older: true},
		"comes without the command where a new Machine gets nothing": {change: func(f *fleet) { live(f, v1alpha1.DeliveryLive, "") }, older: true},
		"is not claimed for a node that took the current one live":   {change: func(f *fleet) { live(f, v1alpha1.DeliveryBoth, "new") }},
		"is not claimed for a new node that awaits the updater":      {change: func(f *fleet) { live(f, v1alpha1.DeliveryBoth, "") }},
	} {
		t.Run(name, func(t *testing.T) {
			f := verifiedFleet()
			tc.change(f)
			f.begin("win-1")(v1alpha1.WrongLogin)
			row := f.row("win-1")
			row.Record.Older = tc.booted
			if got := f.Explain(row); strings.Contains(got, older) != tc.older || strings.Contains(got, replace) != tc.replace {
				t.Errorf("the message is %q", got)
			}
		})
	}
}

type grantingAdvisor struct{ platform.PullAdvisor }

func (grantingAdvisor) RefusedPullFix(_ *topology.Cluster, _ *topology.Pool, host string) string {
	return "grant --on " + host
}

func TestARefusedIdentityGetsThePlatformsCommand(t *testing.T) {
	for failure, want := range map[v1alpha1.PullFailure]bool{v1alpha1.NoLogin: true, v1alpha1.WrongLogin: true, v1alpha1.NoPermission: true, v1alpha1.DNSFailure: false} {
		f := verifiedFleet()
		f.Advisor = grantingAdvisor{}
		f.begin("win-1")(failure)
		if got := f.Explain(f.row("win-1")); strings.HasSuffix(got, "grant --on registry.example.com") != want {
			t.Errorf("for %s the message is %q", failure, got)
		}
	}
}
