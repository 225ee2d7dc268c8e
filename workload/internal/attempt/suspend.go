package attempt

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Suspended is the error of a workflow that waits for something, at most until a time if that is set.
type Suspended struct {
	For   driver.Suspension
	Until time.Time
}

func (*Suspended) Error() string { return rules.ErrSuspended.Error() }
func (*Suspended) Unwrap() error { return rules.ErrSuspended }

var bySuspension = newEnding(context.Canceled, rules.ErrSuspended)

// Lasting returns a context that ends as the handler's does, except by [Attempt.Halt]. It is for a stored
// task whose handler has been called.
func (a *Attempt) Lasting() context.Context {
	c := &a.context
	if a.lasting.CompareAndSwap(nil, &handlerContext{attempt: a, deadline: c.deadline, isTimeout: c.isTimeout}) {
		if e := c.ending.Load(); e != nil {
			a.lasting.Load().end(e)
		}
	}
	return a.lasting.Load()
}

// endContexts ends the handler's context and the lasting one, and reports whether either had not ended.
func (a *Attempt) endContexts(e *ending) bool {
	first := a.context.end(e)
	if lasting := a.lasting.Load(); lasting != nil {
		return lasting.end(e) || first
	}
	return first
}

// Halt ends the handler's context because its task is suspended. The steps that have begun go on, with the
// lasting context, so the handler is not expected to return soon.
func (a *Attempt) Halt() { a.context.end(bySuspension) }

// Interruption returns why the attempt's work should stop, or nil. A suspension is no such reason.
func (a *Attempt) Interruption() error {
	a.context.expireIfLate()
	e := a.context.ending.Load()
	if e == bySuspension {
		a.lasting.Load().expireIfLate()
		e = a.lasting.Load().ending.Load()
	}
	if e == nil {
		return nil
	}
	return context.Cause(e.cause)
}

// EndsWithHandler reports whether ctx is the handler's context, perhaps with more values.
func (a *Attempt) EndsWithHandler(ctx context.Context) bool { return ctx.Done() == a.context.Done() }
