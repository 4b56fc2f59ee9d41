package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func anchors(page string) (all []string) {
	for _, h := range heading.FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryLinkLeadsSomewhereAndTheREADMEToEveryPage(t *testing.T) {
	t.Chdir(root)
	for _, path := range glob(t, "README.md", "CONTRIBUTING.md", "docs/*.md") {
		if path != "README.md" && !strings.Contains(read(t, "README.md"), "]("+filepath.ToSlash(path)+")") {
			t.Errorf("the README does not list %s", path)
		}
		for _, found := range link.FindAllStringSubmatch(read(t, path), -1) {
			target, anchor := path, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(path), found[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s leads nowhere", path, found[0])
			}
		}
	}
}
