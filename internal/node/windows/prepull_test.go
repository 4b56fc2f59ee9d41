package windows_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/node"
	"github.com/capi-latchkey/latchkey/topology"
)

func TestPrePullOffersTheLoginsThatTheKubeletWould(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.1.4", imageConfig)
	long := strings.Repeat("x", 20000)
	m.write(loginsPath, `{"auths": {
		"a.example.com": {"username": "host", "password": "\"\u00e9\/"},
		"https://a.example.com/v2/team": {"username": "team", "password": "refused"},
		"*.glob.example.com": {"auth": "YW5uOnB3ZA"},
		"https://index.docker.io/v1/": {"username": "hub", "password": "`+long+`"}}}`)
	m.cri.refuse = func(_ int, login string) string { return map[string]string{"team:refused": "401 Unauthorized"}[login] }

	m.bootstrap(prePull(t, v1alpha1.PrePullFail,
		"a.example.com/team/app:1", "a.example.com:5000/app:1", "eu.glob.example.com/app:1", "x.eu.glob.example.com/app:1", "app"))
	equal(t, "pulls", []string{
		"a.example.com/team/app:1 team:refused",
		`a.example.com/team/app:1 host:"é/`,
		"a.example.com:5000/app:1 ",
		"eu.glob.example.com/app:1 ann:pwd",
		"x.eu.glob.example.com/app:1 ",
		"docker.io/library/app:latest hub:" + long,
	}, m.cri.attempts())
}

func TestPrePullSkipsOtherBuildsAndImagesThatAreThere(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.1.4", imageConfig)
	m.write(node.WindowsDir+"/install.ps1", string(node.Join(topology.Windows, false)))
	m.cri.images = []string{origin + "/there:1"}
	m.bootstrap(runtimeBundle(t, v1alpha1.WindowsRuntime{PrePullImages: []v1alpha1.PrePullImage{
		{Image: origin + "/there:1"}, {Image: origin + "/a:2019", OSBuild: "10.0.17763"}, {Image: origin + "/a:2022", OSBuild: "10.0.20348"},
	}}))
	equal(t, "pulls", []string{origin + "/a:2022 "}, m.cri.attempts())
	m.wantChanges()
}

func TestAFailedPrePullIsRetriedAndFailsTheBootstrapOnlyIfAsked(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.1.4", imageConfig)
	m.cri.refuse = func(attempt int, _ string) string {
		if attempt > 12 {
			return ""
		}
		return fmt.Sprintf(`GET "https://blobs.example.com/a?sig=%s": attempt %d`, secretMark, attempt)
	}
	m.wantFailure(m.install("", prePull(t, v1alpha1.PrePullFail, origin+"/a:1")), "pulling "+origin+"/a:1 failed 5 times", `/a?...": attempt 5`)

	r := m.bootstrap(prePull(t, "", origin+"/a:1", origin+"/b:1"))
	for _, want := range []string{"warning: pulling " + origin + "/a:1 failed 5 times", "pulled " + origin + "/b:1"} {
		if !strings.Contains(r.String(), want) {
			t.Errorf("the output lacks %q:\n%s", want, r)
		}
	}
	equal(t, "attempts", 13, len(m.cri.attempts()))
}

func TestContainerdsMessageArrivesWhole(t *testing.T) {
	t.Parallel()
	var printable strings.Builder
	for c := ' '; c <= '~'; c++ {
		printable.WriteString(strings.ReplaceAll(string(c), "?", "? "))
	}
	// gRPC compresses a message only if that makes it shorter, which the second is and the first is not.
	for _, message := range []string{"<" + printable.String(), strings.Repeat("e", 400) + printable.String()} {
		m := newMachine(t, "2.1.4", imageConfig)
		m.cri.refuse = func(int, string) string { return message }
		m.wantFailure(m.install("", prePull(t, v1alpha1.PrePullFail, "a")), message)
	}
}

func TestThePrePullsShareOneDeadline(t *testing.T) {
	t.Parallel()
	m := newMachine(t, "2.1.4", imageConfig)
	m.cri.stalled = true
	r := m.wantEnd(m.install("-PullSeconds 3", prePull(t, "", origin+"/a:1", origin+"/b:1")), done)
	if want := "warning: " + origin + "/b:1 was not pulled: the pre-pulls have used up their 3 seconds"; !strings.Contains(r.String(), want) {
		t.Errorf("the output lacks %q:\n%s", want, r)
	}
	m.wantFailure(m.install("-PullSeconds 1", prePull(t, v1alpha1.PrePullFail, origin+"/a:1")), origin+"/a:1", "used up their 1 seconds")
}
