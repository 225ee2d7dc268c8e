package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// call is one step or wait of a handler.
type call struct {
	*Run
	callID
	earlier   *Entry // what an earlier attempt recorded of it, or nil
	startedAt time.Time

	// The run's lock guards these.
	isBusy, isUndecided bool
	inTx                *Entry // of a step that has been recorded in a transaction, which may not commit
}

// String names the call in errors.
func (id callID) String() string {
	noun := string(id.typ)
	if id.typ == TypeChildren {
		noun = "call"
	}
	if id.occurrence == 0 {
		return fmt.Sprintf("%s %q", noun, id.name)
	}
	return fmt.Sprintf("%s %q (number %d of that name)", noun, id.name, id.occurrence+1)
}

// begin starts a call, which the caller must end, or returns why the handler cannot make it.
func (r *Run) begin(ctx context.Context, typ Type, name string) (*call, error) {
	c := &call{Run: r, callID: callID{callName: callName{typ, name}}}
	if r.isInStep(ctx) {
		return nil, misuse("%v is inside a step, where a replay would not reach it: move it out, or make it a plain function call", c.callID)
	}
	if err := r.load(); err != nil {
		return nil, r.fail(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed && r.suspended:
		return nil, rules.ErrSuspended
	case r.closed || r.lease.Ended():
		return nil, rules.ErrStaleLease
	case r.usesCheckpoints || r.lease.Checkpoint.Load() != nil:
		return nil, errStepsAndCheckpoints
	case r.busy[c.callName] && !r.suspended:
		return nil, misuse("two goroutines are in %v at once, and a replay could swap their results: give each a name of its own", c.callID)
	}
	r.usesSteps = true
	c.occurrence = r.counts[c.callName]
	r.counts[c.callName]++
	c.earlier = r.journal.earlier.calls[c.callID]
	if c.earlier != nil && c.earlier.Retried && c.earlier.First == "" {
		c.earlier = nil // it begins afresh, having left no children to retry
	}
	if c.earlier == nil || c.earlier.Index == r.journal.earlier.lastCall {
		r.journal.isPassed = true
	}
	if err := c.checkLocked(); err != nil {
		return nil, err
	}
	if c.earlier.isFinal() && (typ != TypeSleep || c.earlier.Until.Before(r.lease.Record().StartedAt)) {
		return c, nil
	}

	c.startedAt = r.now()
	if c.earlier != nil && !c.earlier.Retried {
		c.startedAt = c.earlier.StartedAt
	}
	c.isBusy, r.busy[c.callName] = true, true
	r.callsBegun++
	if typ == TypeStep {
		r.steps++
	} else {
		c.isUndecided = true
		r.undecidedWaits++
	}
	return c, nil
}

// checkLocked returns why the call cannot go ahead.
func (c *call) checkLocked() error {
	switch {
	case c.failure != nil:
		return c.failure
	// Nothing new begins after a suspension. What is recorded is still replayed, so that other goroutines
	// reach the waits that they began in earlier attempts.
	case c.suspended && (c.earlier == nil || c.earlier.Retried || c.busy[c.callName]):
		return c.refuseAfterSuspensionLocked()
	case c.earlier == nil && c.journal.stored >= MaxEntries:
		return tooLarge("%v would be past the %d steps and waits that a task can record: "+
			"give parts of the work to child tasks, or submit a new task to go on", c.callID, MaxEntries)
	}
	return nil
}

func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isBusy {
		return
	}
	delete(c.busy, c.callName)
	if c.typ == TypeStep {
		c.steps--
	}
	c.decidedLocked()
}

func (c *call) decidedLocked() {
	if c.isUndecided {
		c.isUndecided = false
		c.undecidedWaits--
	}
	c.changed.Broadcast()
}

// entry returns a new entry for the call.
func (c *call) entry() *Entry {
	return &Entry{Type: c.typ, Name: c.name, Occurrence: c.occurrence, StartedAt: c.startedAt}
}

// checkContext comes before a wait. It returns an error if that should not go on because its context has ended.
func (c *call) checkContext(ctx context.Context) error {
	if err := c.checkInterruption(); err != nil {
		return err
	}
	if !hasEnded(ctx) {
		return c.noteIfFollowsFailure()
	}
	if !isCutShort(ctx) {
		return c.fail(rules.ContextError(ctx))
	}
	e := c.entry()
	if c.earlier != nil && c.earlier.First != "" {
		e.First, e.Count = c.earlier.First, c.earlier.Count
		if err := c.cancelChildren(driver.Children{First: e.First, Count: e.Count}); err != nil {
			return c.fail(err)
		}
	}
	e.Failed, e.Error, e.CutShort = true, rules.ContextError(ctx).Error(), true
	return cmp.Or(c.record(e), e.err())
}

// noteIfFollowsFailure records that a new call is about to begin after a failure, so that no Retry takes the
// failure back. The call's own entry would come too late: a refund may be made, and then be cut short by a Cancel.
func (c *call) noteIfFollowsFailure() error {
	c.mu.Lock()
	follows := c.earlier == nil && c.journal.failedUpTo > c.journal.followedUpTo
	c.mu.Unlock()
	if !follows {
		return nil
	}
	return c.record(&Entry{Type: typeNote, FollowsFailure: true})
}

// hasEnded reports whether a context has ended for any reason but a suspension.
func hasEnded(ctx context.Context) bool {
	return ctx.Err() != nil && !errors.Is(context.Cause(ctx), rules.ErrSuspended)
}

// checkInterruption ends the attempt if its context has ended.
func (c *call) checkInterruption() error {
	cause := c.lease.Interruption()
	c.mu.Lock()
	compensates := c.hasRecordedError
	c.mu.Unlock()
	switch {
	case cause == nil:
		return nil
	case errors.Is(cause, rules.ErrTimedOut) && compensates:
		// The handler has no time left to compensate, and may have no attempt either. So it is called again.
		return c.fail(rules.NewError(cause.Error(), cause, attempt.Snoozed(0)))
	case errors.Is(cause, context.DeadlineExceeded):
		return c.fail(cause)
	}
	return c.fail(rules.NewError(cause.Error(), cause, context.Canceled))
}

// isCutShort reports whether ctx was cancelled because of another call's recorded error, as an errgroup does.
// The call is then recorded as failed too. Otherwise a replay would make it again, after the compensation.
func isCutShort(ctx context.Context) bool {
	return errors.As(context.Cause(ctx), new(*recordedError))
}

// shouldRecordError reports whether a call's error is to be recorded. If not, it ends the attempt where it
// should, and returns the error for the handler.
func (c *call) shouldRecordError(ctx context.Context, err error) (bool, error) {
	cause := c.lease.Interruption()
	c.mu.Lock()
	suspended, isLast := c.suspended, c.failure == nil && rules.IsLastAttempt(c.lease.Record(), c.journal.stored)
	c.mu.Unlock()
	switch {
	case cause != nil && !errors.Is(cause, rules.ErrTimedOut): // a stop, Cancel and Deadline run no compensation
		return false, c.fail(lifecycle.Because(cause, err))
	case isCutShort(ctx):
		return true, err
	case suspended && cause == nil && (errors.Is(err, context.Canceled) || errors.Is(err, rules.ErrSuspended)):
		c.mu.Lock()
		defer c.mu.Unlock()
		c.hasAbandonedStep = true // it used the handler's context in place of its own
		return false, rules.ErrSuspended
	case errors.As(err, new(attempt.Snoozed)) && !attempt.Panicked(err):
		return false, c.fail(err)
	case isLast || retry.IsPermanent(err):
		c.keepPartitionWait(err)
		return true, err
	}
	return false, c.fail(err)
}

// keepPartitionWait saves an error's RetryAfter for the attempt's outcome, since its record keeps only its text.
func (c *call) keepPartitionWait(err error) {
	wait, hasWait := retry.Wait(err)
	if !hasWait {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holdPartitionUntil = timeorder.Later(c.holdPartitionUntil, c.now().Add(wait))
}

// Decoder reads a value into the caller's variable. what names the value in errors.
type Decoder func(what func() string, data []byte) error

// replay gives the handler what an entry holds. A value that no longer decodes ends the attempt, so that
// nothing is compensated for it, and a release that can read it may take the next attempt.
func (c *call) replay(e *Entry, decode Decoder) error {
	if e.Failed {
		return e.err()
	}
	return c.fail(decode(func() string { return fmt.Sprintf("the recorded result of %v", c.callID) }, e.Value))
}
