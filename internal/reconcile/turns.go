package reconcile

import (
	"context"
	"sync"
	"time"
)

// stallAfter is how long a pass may wait for another server before it loses its turn.
const stallAfter = 500 * time.Millisecond

// turns bounds the passes of one controller that work at once. A slow controller has many more workers than
// turns. If all of them called the management cluster, it would throttle them and the other controllers too.
type turns chan struct{}

type turnKey struct{}

// take waits for a turn. The pass must use the returned context, and call giveBack when it ends.
func (t turns) take(ctx context.Context) (_ context.Context, giveBack func(), err error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	giveBack = sync.OnceFunc(func() { <-t })
	return context.WithValue(ctx, turnKey{}, giveBack), giveBack, nil
}

// Outside says that a pass begins to wait for a server outside the management cluster. Unless done is
// called soon, another Cluster gets its turn, and it goes on without one.
func Outside(ctx context.Context) (done func()) {
	giveBack, ok := ctx.Value(turnKey{}).(func())
	if !ok {
		return func() {}
	}
	timer := time.AfterFunc(stallAfter, giveBack)
	return func() { timer.Stop() }
}
