package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Patience is how long Wait waits. It is generous, because it only matters on a loaded machine.
const Patience = 6 * time.Minute

const maxPollInterval = 500 * time.Millisecond

// errHopeless marks a state that no further waiting can mend.
var errHopeless = errors.New("giving up")

// Wait calls check until it returns nil. If Patience or the context ends first, it returns check's last error.
func Wait(ctx context.Context, what string, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for interval := 25 * time.Millisecond; ; interval = min(2*interval, maxPollInterval) {
		err := check()
		if err == nil {
			return nil
		}
		if errors.Is(err, errHopeless) {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w; last seen: %w", what, ctx.Err(), err)
		case <-time.After(interval):
		}
	}
}

// Holds calls check for the given time, and returns its first error. Use it to show that something
// does not happen, after waiting for whatever would have set it off.
func Holds(ctx context.Context, what string, period time.Duration, check func() error) error {
	for end := time.Now().Add(period); ; {
		if err := check(); err != nil {
			return fmt.Errorf("expected that %s: %w", what, err)
		}
		if time.Now().After(end) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(maxPollInterval):
		}
	}
}
