package workload

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
)

// taskContext is a handler's context. A context with a deadline costs more than all the rest of a
// short task, so the real one is made when the handler first needs more than Err.
type taskContext Task

type liveContext struct {
	context.Context
	cancel  context.CancelCauseFunc
	release context.CancelFunc // stops the timer, if there is one
}

// spent stands in for the contexts that ended unseen.
var spent = canceledWith(nil)

func canceledWith(cause error) *liveContext {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return &liveContext{Context: ctx, cancel: cancel}
}

func (c *taskContext) Done() <-chan struct{} { return c.real().Done() }

func (c *taskContext) Err() error {
	if c.live.Load() == nil && (c.limit.IsZero() || c.s.clock.Until(c.limit) > 0) {
		return nil
	}
	return c.real().Err()
}

// Deadline has none under a fake clock, whose time would mislead the network calls that read it.
func (c *taskContext) Deadline() (time.Time, bool) {
	if c.limit.IsZero() || !c.s.realClock {
		return time.Time{}, false
	}
	return c.limit, true
}

// Value finds the values of a closure's submitter, and then those given to Start.
func (c *taskContext) Value(key any) any {
	if key == c.s.life {
		return (*Task)(c)
	}
	if v := c.real().Value(key); v != nil { // package context's own key
		return v
	}
	if c.values != nil {
		if v := c.values.Value(key); v != nil {
			return v
		}
	}
	return c.s.base.Value(key)
}

func (c *taskContext) real() context.Context {
	if live := c.live.Load(); live != nil {
		return live.Context
	}
	live := new(liveContext)
	live.Context, live.cancel = context.WithCancelCause(context.Background())
	if !c.limit.IsZero() {
		cause := ErrDeadline
		if c.timeout {
			cause = errTimedOut
		}
		live.Context, live.release = until(live.Context, c.s, c.limit, cause)
	}
	if !c.live.CompareAndSwap(nil, live) {
		live.end()
	}
	return c.live.Load().Context
}

// until returns a context that ends at t, and has ended already if t has come.
func until(parent context.Context, s *Scheduler, t time.Time, cause error) (context.Context, context.CancelFunc) {
	left := t.Sub(s.clock.Now())
	if left <= 0 { // a fake timer would fire on another goroutine, a moment later
		return context.WithTimeoutCause(parent, 0, cause)
	}
	return clocks.WithTimeout(parent, s.clock, left, cause)
}

func (l *liveContext) end() {
	l.cancel(nil)
	if l.release != nil {
		l.release()
	}
}

// cancelContext reports whether it was the first to end the context.
func (t *Task) cancelContext(cause error) bool {
	if t.live.CompareAndSwap(nil, canceledWith(cause)) {
		return true
	}
	live := t.live.Load()
	defer live.cancel(cause)
	return live.Err() == nil
}

func (t *Task) endContext() {
	if !t.live.CompareAndSwap(nil, spent) {
		t.live.Load().end()
	}
}

// maxDepth bounds the chain of contexts that closures leave when each submits the next.
const maxDepth = 32

// inherit returns the values for a closure that is submitted under ctx.
func (s *Scheduler) inherit(ctx context.Context) (values context.Context, depth uint8) {
	switch parent := s.taskOf(ctx); {
	case parent == nil:
		return ctx, 0
	case parent.depth == maxDepth:
		return parent.values, maxDepth
	default:
		return ctx, parent.depth + 1
	}
}
