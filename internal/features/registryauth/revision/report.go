package revision

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
	"github.com/capi-latchkey/latchkey/internal/problem"
)

// Hold returns why no upgrade should start, as the reason and the message of a condition, or two empty strings.
func (s *State) Hold() (reason, message string) {
	pools := func(has func(*Pool) bool) (names []string) {
		for name, p := range s.present() {
			if has(p) {
				names = append(names, cmp.Or(p.Title, name))
			}
		}
		return names
	}
	for _, p := range s.present() {
		if rejection := s.Revisions[p.Latest].Rejection; rejection != nil {
			meanwhile := "Other nodes and new machines keep the old revision."
			if p.Served == p.Latest {
				meanwhile = "There is no earlier revision to give to new machines."
			}
			if withheld := pools(func(other *Pool) bool { return other.Withheld }); len(withheld) > 0 {
				meanwhile += " The machines of " + problem.List(withheld) + " wait, because they would get the same change."
			}
			return v1alpha1.RevisionRejectedReason, fmt.Sprintf(
				"The newest revision of the registry settings (for %s) is rejected. %s %s Correct %s or the variable, or give the annotation %s a new value to try again.",
				problem.List(pools(func(other *Pool) bool { return other.Latest == p.Latest })), rejection.Cause, meanwhile, cmp.Or(p.Sources, "the Secret"), v1alpha1.RetryDeliveryAnnotation)
		}
	}
	for _, p := range s.present() {
		if cause := s.Revisions[p.Served].knownToFail(); cause != "" {
			return v1alpha1.RevisionFailingReason, fmt.Sprintf(
				"The registry settings that new machines get (in %s) are known to fail. %s Put a current login in %s.",
				problem.List(pools(func(other *Pool) bool { return other.Served == p.Served })), cause, cmp.Or(p.Sources, "the Secret"))
		}
	}
	return "", ""
}

// Progress is how far the sources have come.
type Progress struct {
	// Behind names the nodes that do not hold what their pool's sources give.
	Behind []string
	// Arrived says that no node is behind, and that new machines and nodes that join would not be either.
	Arrived bool
	// Waiting lists what the revisions wait for.
	Waiting []string
}

// Progress compares the nodes with what each pool's sources give now, which the State may not have been offered yet.
func (s *State) Progress(current map[string]ID, nodes []Node) Progress {
	progress, waiting := Progress{Arrived: true}, sets.New[string]()
	for i := range nodes {
		if n := &nodes[i]; n.Holds == "" || n.Holds != current[n.Pool] {
			progress.Behind, progress.Arrived = append(progress.Behind, n.Name), false
		}
	}
	for name, id := range current {
		switch p := s.Pools[name]; {
		case p == nil || p.Latest != id:
			progress.Arrived = false
			waiting.Insert("It awaits the registry check.")
		case p.Next != "":
			progress.Arrived = false
			waiting.Insert(s.Revisions[p.Next].Waiting)
		case p.Served != id, p.Withheld, p.Live && p.Running != id:
			progress.Arrived = false
		}
	}
	progress.Waiting = sets.List(waiting.Delete(""))
	return progress
}

// Unchecked says what the registry check has not vouched for among the revisions that are served, or is empty.
func (s *State) Unchecked() string {
	hosts := sets.New[string]()
	for _, p := range s.present() {
		r := s.Revisions[p.Served]
		if !r.Asked && r.Logins != "" {
			return "the registry check has not run, so only the logins that a probe uses are proved."
		}
		hosts.Insert(r.Unchecked...)
	}
	if hosts.Len() == 0 {
		return ""
	}
	return "the registry check has not accepted the logins for " + problem.List(sets.List(hosts)) + "."
}
