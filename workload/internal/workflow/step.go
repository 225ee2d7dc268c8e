package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Step is a step's code, with its type hidden.
type Step interface {
	Run(ctx context.Context) error
	Encode() ([]byte, error) // what Run has returned
	Decode(what func() string, data []byte) error
}

// Step runs a step unless it has been recorded, and has it decode its result.
func (r *Run) Step(ctx context.Context, name string, step Step) error {
	c, err := r.begin(ctx, TypeStep, name)
	if err != nil {
		return err
	}
	defer c.end()
	if c.earlier.isFinal() {
		return c.replay(c.earlier, step.Decode)
	}
	if err := c.checkInterruption(); err != nil {
		return err
	}
	if !hasEnded(ctx) {
		if err := c.noteIfFollowsFailure(); err != nil {
			return err
		}
	}

	err = c.invoke(ctx, step)
	r.mu.Lock()
	inTx := c.inTx
	r.mu.Unlock()
	if inTx != nil {
		return c.settleTx(ctx, inTx, step, cmp.Or(err, errNotCommitted))
	}
	e := c.entry()
	if err == nil {
		c.takeResult(e, step)
	} else if records, err := c.shouldRecordError(ctx, err); records {
		e.Failed, e.Error, e.CutShort = true, rules.NewFailure(err).Message, isCutShort(ctx)
	} else {
		return err
	}
	if err := r.record(e); err != nil {
		return err
	}
	return e.err()
}

// takeResult puts a step's result in its entry, or why that cannot be kept. It decodes the result as a
// replay would, so that the handler gets the same value both times.
func (c *call) takeResult(e *Entry, step Step) {
	const what = "its result"
	data, err := step.Encode()
	if err == nil {
		err = cmp.Or(c.checkFitsInJournal(what, data), step.Decode(func() string { return what }, data))
	}
	if err != nil {
		e.setRefusal(fmt.Errorf("%v: %w", c.callID, err))
		return
	}
	e.Value = data
}

// invoke calls a step's function, and turns a panic into an error.
func (c *call) invoke(ctx context.Context, step Step) (err error) {
	if hasEnded(ctx) {
		return rules.ContextError(ctx)
	}
	stepCtx, release := c.newStepContext(ctx)
	defer release()
	safe.Do(func() error { return runStep(stepCtx, step) }, func(result error) { err = result })
	return err
}

// stepContext has the values of the context that a step was given, and ends with that one unless the
// cause is a suspension.
type stepContext struct {
	context.Context
	values context.Context
	call   *call
}

type stepKey struct{ run *Run }

func (s *stepContext) Value(key any) any {
	if key == (stepKey{s.call.Run}) {
		return s.call
	}
	if own, ok := s.Context.Value(key).(context.Context); ok { // package context is asking for the cause
		return own
	}
	return s.values.Value(key)
}

func (c *call) newStepContext(given context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(c.stepsCtx)
	if c.lease.EndsWithHandler(given) { // so stepsCtx already ends whenever it should
		return &stepContext{ctx, given, c}, func() { cancel(nil) }
	}
	stopTimer := func() {}
	deadline, hasDeadline := given.Deadline()
	if own, hasOwn := ctx.Deadline(); hasDeadline && (!hasOwn || deadline.Before(own)) {
		ctx, stopTimer = context.WithDeadline(ctx, deadline)
	}
	stopFollowing := context.AfterFunc(given, func() {
		cause := context.Cause(given)
		endsByItself := errors.Is(given.Err(), context.DeadlineExceeded) && (hasDeadline || errors.Is(cause, rules.ErrDeadline))
		if !endsByItself && !errors.Is(cause, rules.ErrSuspended) {
			cancel(cause)
		}
	})
	return &stepContext{ctx, given, c}, func() {
		stopFollowing()
		stopTimer()
		cancel(nil)
	}
}

func (r *Run) hasRunningStep() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.steps > 0
}

// StepTx records the step that ctx belongs to in a transaction.
func (r *Run) StepTx(ctx context.Context, tx driver.Tx, result []byte) error {
	c, _ := ctx.Value(stepKey{r}).(*call)
	if c == nil {
		return misuse("StepTx records a step: call it inside one, with the context that Step gave to its function")
	}
	if err := r.checkFitsInJournal("the step's result", result); err != nil {
		return err
	}
	item, err := c.assignIndexInTx(result)
	if err != nil {
		return err
	}
	output, err := r.Unstored()
	if err != nil {
		return err
	}
	return r.lease.AppendIn(ctx, tx, append(output, item))
}

// assignIndexInTx gives a step the same index in each transaction that it tries, so it is recorded only once.
func (c *call) assignIndexInTx(result []byte) (driver.LogItem, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return driver.LogItem{}, rules.ErrStaleLease
	case c.inTx != nil:
		c.inTx.Value = result
		return c.itemOf(c.inTx), nil
	}
	c.inTx = c.entry()
	c.inTx.Value = result
	return c.itemLocked(c.inTx), nil
}

// settleTx finds out whether a step's transaction has committed. If not, the step has failed with the given
// error. That is recorded at the same index, in case the commit is still on its way.
func (c *call) settleTx(ctx context.Context, inTx *Entry, step Step, failure error) error {
	stored, err := c.readEntry(inTx.Index)
	if err == nil && stored == nil {
		if records, err := c.shouldRecordError(ctx, failure); !records {
			return err
		}
		e := *inTx
		e.Value, e.Failed, e.Error, e.CutShort = nil, true, rules.NewFailure(failure).Message, isCutShort(ctx)
		err = c.writer.commit(driver.Change{Appends: []driver.LogItem{c.itemOf(&e)}})
		if err == nil {
			stored, err = c.readEntry(inTx.Index)
		}
	}
	if err == nil && stored == nil {
		err = rules.ErrStaleLease // the task has been deleted
	}
	if err := c.countStored(stored, err); err != nil {
		return err
	}
	c.mu.Lock()
	c.hasRecordedError = c.hasRecordedError || stored.Failed
	c.mu.Unlock()
	return c.replay(stored, step.Decode)
}

// readEntry returns the entry at an index, or nil.
func (r *Run) readEntry(index int64) (e *Entry, err error) {
	err = r.lease.KeepTrying(func(ctx context.Context) error {
		page, err := r.client.Log(ctx, driver.LogQuery{Task: r.lease.ID(), Log: rules.StepLog, From: index, Limit: 1})
		if err == nil && len(page.Items) > 0 && page.Items[0].Index == index {
			e, err = decodeEntry(page.Items[0])
		}
		return err
	})
	return e, err
}
