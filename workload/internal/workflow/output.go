package workflow

import (
	"context"
	"strings"

	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// TaskLog is the name of the log that holds what a task has logged.
const TaskLog = "log"

// namesLog has the name of each of a task's outputs at least once, since a store cannot list logs.
const namesLog = "outputs"

const outputPrefix = "output:"

// OutputLog returns the name of the log that holds one of a task's outputs.
func OutputLog(output string) string { return outputPrefix + output }

// output is where one of a task's outputs stands. The run's lock guards it.
type output struct {
	Tail
	attempt int   // that its new items carry
	writes  int64 // that this call of the handler has made outside steps, skipped or not
	skip    int64 // how many of those an earlier call had made when it last recorded anything

	hasNewItems bool // from this call of the handler
}

// open returns an output, and at first reads how far it has got.
func (r *Run) open(log string) (o *output, err error) {
	isOpen := func() bool {
		o = r.outputs[log]
		return o != nil
	}
	if err := r.load(); err != nil {
		return nil, err
	}
	err = r.readOnce(isOpen, func(ctx context.Context) (err error) {
		var tail Tail
		if !r.isFirst() {
			tail, err = ReadTail(ctx, r.client, r.lease.ID(), log)
			if err != nil {
				return err
			}
		}
		if name, isOutput := strings.CutPrefix(log, outputPrefix); isOutput && tail.Items == 0 {
			if err := r.countNewOutput(ctx, name); err != nil {
				return err
			}
		}
		// A Retry counts the task's attempts from 1 again, but a reader must still see that they are new.
		if retries := rules.Retries(r.lease.Record()); retries != tail.retries {
			tail.retries, tail.earlierAttempts = retries, tail.lastAttempt
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		// Items that no wait has settled may now be repeated. A stop or a snooze gives its attempt back, so the
		// task's own number would not show that.
		if tail.Items != r.journal.settledItems[log] {
			tail.earlierAttempts = max(tail.earlierAttempts, tail.lastAttempt+1-r.lease.Number)
		}
		o = &output{Tail: tail, attempt: tail.earlierAttempts + r.lease.Number, skip: r.journal.writes[log]}
		put(&r.outputs, log, o)
		return nil
	})
	return o, err
}

// countNewOutput refuses an output too many.
func (r *Run) countNewOutput(ctx context.Context, name string) error {
	if r.outputNames == nil && !r.isFirst() {
		stored, err := OutputNames(ctx, r.client, r.lease.ID())
		if err != nil {
			return err
		}
		for _, name := range stored {
			put(&r.outputNames, name, true)
		}
	}
	if len(r.outputNames) >= MaxOutputs {
		return tooLarge("output %q would be past the %d that a task can have: put the items of several in one", name, MaxOutputs)
	}
	put(&r.outputNames, name, true)
	return nil
}

// Write adds an item to an output, unless an earlier call of the handler has.
func (r *Run) Write(ctx context.Context, name string, data []byte) error {
	log := OutputLog(name)
	o, err := r.open(log)
	if retry.IsPermanent(err) {
		return err
	}
	if err != nil {
		return r.fail(err)
	}
	var ended error
	if hasEnded(ctx) {
		ended = rules.ContextError(ctx)
	}
	if err := r.write(o, log, data, r.isInStep(ctx), ended); err != nil {
		return err
	}
	return r.writer.awaitCapacity(ctx)
}

// write is given the error of the caller's context, if that has ended.
func (r *Run) write(o *output, log string, data []byte, inStep bool, ended error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !inStep && r.suspended:
		return r.refuseAfterSuspensionLocked()
	case !inStep && r.skipsNextLocked(o): // it was stored, so nothing can refuse it now
	case ended != nil:
		return ended
	case o.Items >= MaxOutputItems || o.bytes+int64(len(data)) > MaxOutputBytes:
		return tooLarge("%s is full, at %d items and %d bytes: keep large values elsewhere, or write to another output", log, o.Items, o.bytes)
	}
	// While a step is running, this may be a goroutine of that step with the handler's context. A replay
	// would then not come here, and must not skip a later write in its place.
	if !inStep && r.steps > 0 {
		r.journal.writesMayBeHigh = true
	}
	if isNew, err := r.countWriteLocked(o, inStep); !isNew {
		return err
	}
	return r.addItemLocked(o, log, data)
}

// skipsNextLocked reports whether an earlier call of the handler has made the next write outside steps. If the
// count of those may be too high, it holds only until the replay has passed all that is recorded.
func (r *Run) skipsNextLocked(o *output) bool {
	return o.writes < o.skip && (!r.journal.writesMayBeHigh || !r.journal.isPassed)
}

// countWriteLocked reports whether a write should be stored.
func (r *Run) countWriteLocked(o *output, inStep bool) (isNew bool, err error) {
	switch {
	case r.closed || r.lease.Ended():
		return false, rules.ErrStaleLease
	case inStep:
		return true, nil
	case r.suspended: // the handler may have taken that for a failure
		return false, rules.ErrSuspended
	case r.failure != nil: // a replay will not come this way, so it must not be counted
		return true, nil
	}
	isNew = !r.skipsNextLocked(o)
	o.writes++
	return isNew, nil
}

func (r *Run) addItemLocked(o *output, log string, data []byte) error {
	o.hasNewItems = true
	o.Items++
	o.bytes += int64(len(data))
	return r.writer.addItem(log, o, r.now(), data)
}
