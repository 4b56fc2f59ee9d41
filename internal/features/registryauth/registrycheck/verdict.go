package registrycheck

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/reconcile"
)

const (
	parallelQuestions = 16
	shownWarnings     = 5
)

type warning struct{ reason, message string }

// run asks the questions and sums up the answers.
func (a *asker) run(ctx context.Context, checks []check) reconcile.Outcome {
	answers := make([]answer, len(checks))
	var group errgroup.Group
	group.SetLimit(parallelQuestions)
	for i := range checks {
		group.Go(func() error {
			answers[i] = a.ask(ctx, checks[i].question)
			return nil
		})
	}
	_ = group.Wait()

	var (
		warnings []warning
		silent   []string
		answered bool
	)
	for i, c := range checks {
		if answers[i].silence != "" {
			silent = append(silent, c.host()+" ("+answers[i].silence+")")
			continue
		}
		answered = true
		if w := judge(c, answers[i]); w != (warning{}) && !slices.Contains(warnings, w) {
			warnings = append(warnings, w)
		}
	}
	slices.Sort(silent)
	return sumUp(warnings, slices.Compact(silent), answered)
}

func sumUp(warnings []warning, silent []string, answered bool) reconcile.Outcome {
	var sentences []string
	for _, w := range warnings[:min(len(warnings), shownWarnings)] {
		sentences = append(sentences, w.message)
	}
	if len(silent) > 0 {
		sentences = append(sentences, "Not checked from the management cluster: "+strings.Join(silent[:min(len(silent), shownWarnings)], ", ")+".")
	}
	message := strings.Join(sentences, " ")
	switch {
	case len(warnings) > 0:
		return reconcile.False(warnings[0].reason, message)
	case answered:
		return reconcile.True(v1alpha1.NoFaultFoundReason, message)
	default:
		return reconcile.Unknown(v1alpha1.NotCheckedReason, message)
	}
}

func judge(c check, a answer) warning {
	switch {
	case a.refused && c.image == "":
		return warning{v1alpha1.LoginRefusedReason, fmt.Sprintf("%s refuses its login in registryAuth.pullSecrets. Put a current one in the Secret.", c.host())}
	case a.refused:
		return warning{v1alpha1.LoginRefusedReason, fmt.Sprintf(
			"%s does not let its login in registryAuth.pullSecrets pull %s. Check the password and its permissions.", c.host(), c.image)}
	case a.public:
		return warning{v1alpha1.ProbeImagePublicReason, fmt.Sprintf(
			"%s can be pulled with no login, so pulling it proves nothing. Name a private image in pullCheck.images.", c.image)}
	case a.missing:
		return warning{v1alpha1.ProbeImageMissingReason, fmt.Sprintf("%s does not exist. Push it, or correct pullCheck.images.", c.image)}
	}
	for _, node := range c.nodes {
		if a.platforms != nil && !slices.ContainsFunc(a.platforms, node.runs) {
			return warning{v1alpha1.ProbeImagePlatformReason, fmt.Sprintf(
				"%s is not built for %s, which nodes in its scope run. Add that platform to the image, or narrow its entry in pullCheck.images.", c.image, node)}
		}
	}
	return warning{}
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
