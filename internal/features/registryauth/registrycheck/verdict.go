package registrycheck

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/cluster"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/registry"
	"github.com/capi-latchkey/latchkey/internal/features/registryauth/revision"
	"github.com/capi-latchkey/latchkey/internal/platform"
	"github.com/capi-latchkey/latchkey/internal/problem"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const shownWarnings = 5

type warning struct{ reason, message string }

// report is what the registries say about some settings.
type report struct {
	findings []revision.Finding
	warnings []warning
	// silent names the hosts that gave no answer, and why.
	silent   []string
	answered bool
}

// run returns false while an answer is missing.
func (r *round) run(checks []check) (*report, bool) {
	rep, complete := &report{}, true
	for _, c := range checks {
		answers := make([]answer, len(c.ways))
		all := true
		for i, way := range c.ways {
			a, ok := r.askAfterLogin(way, c.image)
			answers[i], all = a, all && ok
		}
		if complete = complete && all; all {
			rep.add(c, answers)
		}
	}
	return rep, complete
}

// askAfterLogin spares a registry further requests with a login that it has refused, and a revision a second time-out.
func (r *round) askAfterLogin(way registry.Endpoint, image string) (answer, bool) {
	if image == "" || way.Login == nil {
		return r.ask(questionTo(way, image))
	}
	switch login, ok := r.ask(questionTo(way, "")); {
	case !ok || login.refused:
		return answer{skipped: true}, ok
	case login.unreachable:
		return login, true
	default:
		return r.ask(questionTo(way, image))
	}
}

func (rep *report) add(c check, answers []answer) {
	// A mirror need not have the image, as long as some way leads to it.
	missing := !slices.ContainsFunc(answers, func(a answer) bool { return !a.missing })
	for i, a := range answers {
		way := &c.ways[i]
		f := revision.Finding{
			Host: way.Host, Subject: strings.TrimSpace(way.Host + " " + c.image), Question: way.Question(c.image),
			Answer: platform.Accepted, Anonymous: way.Login == nil, Missing: a.missing,
		}
		w := c.judge(way, a, missing)
		switch {
		case a.skipped, a.missing && !missing, c.identity && a.refused:
			continue
		case a.silence != "":
			f.Answer, rep.silent = platform.Unanswered, append(rep.silent, way.Host+" ("+a.silence+")")
		case a.refused, a.missing:
			f.Answer, f.Fault = platform.Refused, w.message
		}
		// Nodes may have a login of their own, so a refusal without one counts only against a revision that lost it.
		if w.reason != "" && !slices.Contains(rep.warnings, w) && (way.Login != nil || !a.refused) {
			rep.warnings = append(rep.warnings, w)
		}
		rep.findings, rep.answered = append(rep.findings, f), rep.answered || a.silence == ""
	}
}

func (c *check) judge(way *registry.Endpoint, a answer, missing bool) warning {
	field := "pullCheck.images"
	if c.sandbox {
		field = "registryAuth.sandboxImage"
	}
	switch {
	case a.refused && way.Login == nil:
		return warning{v1alpha1.LoginRefusedReason, fmt.Sprintf("%s wants a login for %s, and registryAuth.pullSecrets has none for that host.", way.Host, cmp.Or(c.image, "its mirror"))}
	case a.refused && c.image == "":
		return warning{v1alpha1.LoginRefusedReason, way.Host + " refuses its login in registryAuth.pullSecrets."}
	case a.refused:
		return warning{v1alpha1.LoginRefusedReason, fmt.Sprintf(
			"%s does not let its login in registryAuth.pullSecrets pull %s. Check the password and its permissions.", way.Host, c.image)}
	case a.public && !c.sandbox:
		return warning{v1alpha1.ProbeImagePublicReason, fmt.Sprintf(
			"%s can be pulled with no login, so pulling it proves nothing. Name a private image in %s.", c.image, field)}
	case missing:
		return warning{v1alpha1.ProbeImageMissingReason, fmt.Sprintf("%s does not exist. Push it, or correct %s.", c.image, field)}
	}
	for _, node := range c.nodes {
		if a.platforms != nil && !slices.ContainsFunc(a.platforms, node.runs) {
			return warning{v1alpha1.ProbeImagePlatformReason, fmt.Sprintf(
				"%s is not built for %s, which nodes in its scope run. Add that platform to the image, or narrow its entry in %s.", c.image, node, field)}
		}
	}
	return warning{}
}

func (rep *report) outcome() reconcile.Outcome {
	var sentences []string
	for _, w := range rep.warnings[:min(len(rep.warnings), shownWarnings)] {
		sentences = append(sentences, w.message)
	}
	if len(rep.warnings) > 0 && rep.warnings[0].reason == v1alpha1.LoginRefusedReason {
		sentences = append(sentences, "Put a current login in the Secret.")
	}
	if len(rep.silent) > 0 {
		sentences = append(sentences, cluster.UncheckedMark+"the management cluster has no answer from "+problem.List(sets.List(sets.New(rep.silent...)))+".")
	}
	message := strings.Join(sentences, " ")
	switch {
	case len(rep.warnings) > 0:
		return reconcile.False(rep.warnings[0].reason, message)
	case rep.answered:
		return reconcile.True(v1alpha1.NoFaultFoundReason, message)
	default:
		return reconcile.Unknown(v1alpha1.NotCheckedReason, message)
	}
}

func (q question) host() string {
	parsed, err := url.Parse(q.url)
	if err != nil {
		return ""
	}
	return parsed.Host
}

// server2022 is the first Windows build whose images run on later hosts too.
const server2022 = "10.0.20348"

var windowsBuild = regexp.MustCompile(`^10\.0\.\d{5}`)

func buildOf(version string) string { return windowsBuild.FindString(version) }

func (p nodePlatform) runs(image v1.Platform) bool {
	if image.OS != p.os || p.architecture != "" && image.Architecture != p.architecture {
		return false
	}
	build := buildOf(image.OSVersion)
	return p.build == "" || build == "" || build == p.build || build >= server2022 && build < p.build
}
