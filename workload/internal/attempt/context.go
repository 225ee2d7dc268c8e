package attempt

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// handlerContext is a handler's context. A context with a deadline costs more than all the rest of a
// short closure, so the real one is made only when the handler needs more than Err.
type handlerContext Attempt

type realContext struct {
	context.Context
	cancel    context.CancelCauseFunc
	stopTimer context.CancelFunc // or nil
}

// neverMade stands in for the contexts that ended before anyone looked at them.
var neverMade = canceledWith(nil)

func canceledWith(cause error) *realContext {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return &realContext{Context: ctx, cancel: cancel}
}

func (c *handlerContext) Done() <-chan struct{} { return c.real().Done() }

func (c *handlerContext) Err() error {
	if c.context.Load() == nil && (c.deadline.IsZero() || c.host.Clock.Until(c.deadline) > 0) {
		return nil
	}
	return c.real().Err()
}

// Deadline has none under a fake clock, whose time would mislead the network calls that read it.
func (c *handlerContext) Deadline() (time.Time, bool) {
	if c.deadline.IsZero() || !c.host.RealClock {
		return time.Time{}, false
	}
	return c.deadline, true
}

type attemptKey struct{}

// Value finds the values of a closure's submitter, and then those given to Start.
func (c *handlerContext) Value(key any) any {
	switch key.(type) {
	case attemptKey:
		return (*Attempt)(c)
	case *lifecycle.Life:
		// This asks whether the code runs inside a scheduler. That the submitter did means nothing here.
		if key == c.host.Life {
			return true
		}
		return nil
	}
	if v := c.real().Value(key); v != nil { // package context's own key
		return v
	}
	if c.inherited.ctx != nil {
		if v := c.inherited.ctx.Value(key); v != nil {
			return v
		}
	}
	return c.host.Base.Value(key)
}

func (c *handlerContext) real() context.Context {
	if made := c.context.Load(); made != nil {
		return made.Context
	}
	made := new(realContext)
	made.Context, made.cancel = context.WithCancelCause(context.Background())
	if !c.deadline.IsZero() {
		made.Context, made.stopTimer = c.withDeadline(made.Context)
	}
	if !c.context.CompareAndSwap(nil, made) {
		made.end()
	}
	return c.context.Load().Context
}

func (c *handlerContext) withDeadline(parent context.Context) (context.Context, context.CancelFunc) {
	cause := rules.ErrDeadline
	if c.isTimeout {
		cause = rules.ErrTimedOut
	}
	left := c.deadline.Sub(c.host.Clock.Now())
	if left <= 0 { // a fake timer would fire on another goroutine, a moment later
		return context.WithTimeoutCause(parent, 0, cause)
	}
	return clocks.WithTimeout(parent, c.host.Clock, left, cause)
}

func (r *realContext) end() {
	r.cancel(nil)
	if r.stopTimer != nil {
		r.stopTimer()
	}
}

// cancelContext reports whether it was the first to end the context.
func (a *Attempt) cancelContext(cause error) bool {
	if a.context.CompareAndSwap(nil, canceledWith(cause)) {
		return true
	}
	made := a.context.Load()
	defer made.cancel(cause)
	return made.Err() == nil
}

func (a *Attempt) endContext() {
	if !a.context.CompareAndSwap(nil, neverMade) {
		a.context.Load().end()
	}
}

// Of returns the attempt whose handler ctx belongs to, if that runs on this host.
func (h *Host) Of(ctx context.Context) *Attempt {
	if a, _ := ctx.Value(attemptKey{}).(*Attempt); a != nil && a.host == h {
		return a
	}
	return nil
}

// Values is the context from which a closure takes its submitter's values.
type Values struct {
	ctx   context.Context
	depth uint8
}

// maxDepth bounds the chain of contexts that closures leave when each submits the next.
const maxDepth = 32

// ValuesOf returns the values for a closure that is submitted under ctx.
func ValuesOf(ctx context.Context) Values {
	submitter, _ := ctx.Value(attemptKey{}).(*Attempt)
	switch {
	case submitter == nil:
		return Values{ctx: ctx}
	case submitter.inherited.depth == maxDepth:
		return submitter.inherited
	}
	return Values{ctx, submitter.inherited.depth + 1}
}
