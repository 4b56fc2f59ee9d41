// Package updater is the part of live delivery that runs in a workload cluster: a DaemonSet for each
// pool, its scripts, and the words that they exchange with the controller.
//
// The controller puts an Assignment in a pod's annotation. The pod runs the installer and patches a
// Report into one ConfigMap, which is all that its token allows. No revision changes a pod's spec.
package updater

import (
	"strings"

	"github.com/capi-latchkey/latchkey/api/v1alpha1"
)

// AssignmentAnnotation on an updater pod says what its node should hold.
const AssignmentAnnotation = v1alpha1.Prefix + "assignment"

// Mode says how a node takes a revision.
type Mode string

// The values of Mode.
const (
	// Trial keeps the node's earlier bundle on the node.
	Trial Mode = "trial"
	// Final discards the earlier bundle.
	Final Mode = "final"
	// Back installs the bundle that a trial kept. Its revision is the one that was on trial.
	Back Mode = "back"
)

// Assignment is an order to one updater. The zero value is none.
type Assignment struct {
	Revision string
	Mode     Mode
	// Restart allows a restart of containerd.
	Restart bool
	// Attempt tells a repeated order from the one before it.
	Attempt string
	// Provider names the credential provider's bundle that goes along, or is empty.
	Provider string
}

// String returns the assignment as one word.
func (a Assignment) String() string {
	restart := "keep"
	if a.Restart {
		restart = "restart"
	}
	word := strings.Join([]string{a.Revision, string(a.Mode), restart, a.Attempt}, ".")
	if a.Provider == "" {
		return word
	}
	// An updater of the first release takes the provider for a part of the attempt.
	return word + "-" + a.Provider
}

// ParseAssignment reads what String wrote. Anything else is the zero value.
func ParseAssignment(word string) Assignment {
	parts := strings.Split(word, ".")
	if len(parts) != 4 {
		return Assignment{}
	}
	attempt, provider, _ := strings.Cut(parts[3], "-")
	return Assignment{Revision: parts[0], Mode: Mode(parts[1]), Restart: parts[2] == "restart", Attempt: attempt, Provider: provider}
}

// Result is how a run of the installer ended.
type Result string

// The values of Result.
const (
	Done           Result = "done"
	RestartPending Result = "pending"
	Failed         Result = "failed"
)

// Report is an updater's answer, kept under its pod's UID.
type Report struct {
	Assignment Assignment
	Result     Result
	// Changed is false while the node still holds the bundle that it booted with.
	Changed bool
	// Message is the installer's error. It comes from a node, so it is untrusted.
	Message string
}

// ParseReport reads "ASSIGNMENT RESULT changed|same MESSAGE". Anything else is the zero value.
func ParseReport(line string) Report {
	words := strings.SplitN(line, " ", 4)
	if len(words) != 4 {
		return Report{}
	}
	result := Result(words[1])
	if result != Done && result != RestartPending {
		result = Failed
	}
	return Report{Assignment: ParseAssignment(words[0]), Result: result, Changed: words[2] != "same", Message: words[3]}
}
