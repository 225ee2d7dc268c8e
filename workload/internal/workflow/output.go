package workflow

import (
	"context"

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
	next, bytes int64 // the next offset, and the size so far
	writes      int64 // that this call of the handler has made outside steps, skipped or not
	skip        int64 // how many of those an earlier call had made when it last recorded anything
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
		opened := new(output)
		if !r.isFirst() {
			if opened.next, opened.bytes, err = SizeOf(ctx, r.client, r.lease.ID(), log); err != nil {
				return err
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		opened.skip, o = r.journal.writes[log], opened
		put(&r.outputs, log, opened)
		return nil
	})
	return o, err
}

// Write adds an item to an output, unless an earlier call of the handler has.
func (r *Run) Write(ctx context.Context, name string, data []byte) error {
	log := OutputLog(name)
	if !r.hasRoomForOutput(log) {
		return tooLarge("output %q would be past the %d that a task can have: put the items of several in one", name, MaxOutputs)
	}
	o, err := r.open(log)
	if err != nil {
		return r.fail(err)
	}
	if err := r.write(o, log, data, r.isInStep(ctx)); err != nil {
		return err
	}
	return r.writer.awaitRoom()
}

func (r *Run) hasRoomForOutput(log string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	others := len(r.outputs)
	if r.outputs[TaskLog] != nil {
		others--
	}
	return others < MaxOutputs || r.outputs[log] != nil
}

func (r *Run) write(o *output, log string, data []byte, inStep bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	isFull := o.next >= MaxOutputItems || o.bytes+int64(len(data)) > MaxOutputBytes
	if isFull && (inStep || o.writes >= o.skip) {
		return tooLarge("%s is full, at %d items and %d bytes: keep large values elsewhere, or write to another output", log, o.next, o.bytes)
	}
	if isNew, err := r.countWriteLocked(o, inStep); !isNew {
		return err
	}
	return r.addItemLocked(o, log, data)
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
	o.writes++
	return o.writes > o.skip, nil
}

func (r *Run) addItemLocked(o *output, log string, data []byte) error {
	o.next++
	o.bytes += int64(len(data))
	return r.writer.addItem(log, o.next-1, o.bytes, r.now(), data)
}
