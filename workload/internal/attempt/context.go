package attempt

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// handlerContext is a handler's context. One from context.WithDeadline would cost more than all the rest of
// a short closure, so this makes its channel only when asked, and sets a timer only if nobody else has one.
type handlerContext struct {
	attempt   *Attempt
	inherited Values

	deadline   time.Time // on the host's clock; zero for none
	isTimeout  bool      // the deadline is the attempt's, and not the task's
	ownerTimes bool      // the owner calls Expire at the task's deadline

	ending atomic.Pointer[ending] // nil until it has ended

	mu       sync.Mutex
	done     chan struct{}
	timer    clockwork.Timer
	children map[*func()]bool
}

// ending is how a context has ended.
type ending struct {
	err error

	// cause is a context of the standard library that has been cancelled with the cause. Only there does
	// context.Cause look for one.
	cause context.Context
}

func newEnding(err, cause error) *ending {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(cause)
	return &ending{err, ctx}
}

var (
	byReturn   = newEnding(context.Canceled, nil)
	byDeadline = newEnding(context.DeadlineExceeded, rules.ErrDeadline)
	byTimeout  = newEnding(context.DeadlineExceeded, rules.ErrTimedOut)
)

func (c *handlerContext) Done() <-chan struct{} {
	c.expireIfLate()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.doneLocked()
}

func (c *handlerContext) doneLocked() chan struct{} {
	if c.done != nil {
		return c.done
	}
	c.done = make(chan struct{})
	if c.ending.Load() != nil {
		close(c.done)
	} else if !c.deadline.IsZero() && (c.isTimeout || !c.ownerTimes) {
		c.timer = clocks.At(c.attempt.host.Clock, c.deadline, c.expire)
	}
	return c.done
}

func (c *handlerContext) Err() error {
	c.expireIfLate()
	e := c.ending.Load()
	if e == nil {
		return nil
	}
	c.mu.Lock() // so that the channel has been closed
	defer c.mu.Unlock()
	return e.err
}

// Deadline has none under a fake clock, whose time would mislead the network calls that read it.
func (c *handlerContext) Deadline() (time.Time, bool) {
	if c.deadline.IsZero() || !c.attempt.host.RealClock {
		return time.Time{}, false
	}
	return c.deadline, true
}

type attemptKey struct{}

// Value finds the values of a closure's submitter, and then those given to Start.
func (c *handlerContext) Value(key any) any {
	host := c.attempt.host
	switch key.(type) {
	case attemptKey:
		return c.attempt
	case *lifecycle.Life:
		// This asks whether the code runs inside a scheduler. That the submitter did means nothing here.
		if key == host.Life {
			return true
		}
		return nil
	}
	if e := c.ending.Load(); e != nil {
		if v := e.cause.Value(key); v != nil {
			return v
		}
	}
	if c.inherited.ctx != nil {
		if v := context.WithoutCancel(c.inherited.ctx).Value(key); v != nil {
			return v
		}
	}
	return host.Base.Value(key)
}

// AfterFunc lets package context end the contexts that are derived from this one, without a goroutine for each.
func (c *handlerContext) AfterFunc(f func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending.Load() != nil {
		go f() // its caller holds a lock that f takes
		return func() bool { return false }
	}
	c.doneLocked()
	if c.children == nil {
		c.children = map[*func()]bool{}
	}
	c.children[&f] = true
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		waiting := c.children[&f]
		delete(c.children, &f)
		return waiting
	}
}

// end reports whether it was the first to end the context.
func (c *handlerContext) end(e *ending) bool {
	c.mu.Lock()
	if !c.ending.CompareAndSwap(nil, e) {
		c.mu.Unlock()
		return false
	}
	if c.done != nil {
		close(c.done)
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	children := c.children
	c.children = nil
	c.mu.Unlock()
	for f := range children {
		(*f)()
	}
	return true
}

func (c *handlerContext) expire() {
	if c.isTimeout {
		c.end(byTimeout)
	} else {
		c.end(byDeadline)
	}
}

// expireIfLate spares the handler any doubt about whether a timer has had its turn.
func (c *handlerContext) expireIfLate() {
	if c.ending.Load() == nil && !c.deadline.IsZero() && c.attempt.host.Clock.Until(c.deadline) <= 0 {
		c.expire()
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
	case submitter.context.inherited.depth == maxDepth:
		return submitter.context.inherited
	}
	return Values{ctx, submitter.context.inherited.depth + 1}
}
