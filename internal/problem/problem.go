// Package problem types the errors that only a user can fix, and makes text fit for their messages.
//
// A controller shows a Problem in a condition and waits for a change. Package reconcile has the other
// kinds of error, and handles them all.
package problem

import (
	"errors"
	"fmt"
	"strings"
)

// Problem is a fault in a user's input.
type Problem struct {
	// Reason becomes the reason of a condition.
	Reason string
	// Message names the object, the cause and the fix. It never holds a secret value.
	Message string
}

// New returns a Problem with a formatted message.
func New(reason, format string, args ...any) error {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Wrap makes a Problem of an error that a user must fix. It passes nil through.
func Wrap(reason string, err error) error {
	if err == nil {
		return nil
	}
	return &Problem{Reason: reason, Message: err.Error()}
}

// As returns the Problem within an error, or nil.
func As(err error) *Problem {
	p, _ := errors.AsType[*Problem](err)
	return p
}

func (p *Problem) Error() string { return p.Message }

// List joins the first few names, so that a message stays short however many there are.
func List(names []string) string {
	const shown = 5
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > shown:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
