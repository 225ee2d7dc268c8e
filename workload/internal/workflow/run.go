// Package workflow lets a handler record steps, wait without a slot, start children and write output.
//
// All of that is kept in the task's logs. The step log is a journal of entries (entry.go). When the handler
// is called again, each of its calls first looks there for what it came to before (call.go, past.go):
//
//	step.go       runs a function once, and records its result
//	wait.go       sleeps, and suspends the task for any kind of wait
//	receive.go    takes a signal that send.go has left in the task's inbox
//	children.go   starts child tasks, and gathers what they came to (outcomes.go)
//	output.go     numbers the items that the handler writes, for read.go to follow from any process
//
// writer.go commits what one attempt adds to its logs, in order. Package family wakes a suspended task.
package workflow

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/waits"
	"github.com/belfry-go/belfry/workload/internal/worker"
)

// Run is one call of a handler, as a workflow. It is made when the handler first needs it, so other tasks
// pay nothing. It is safe for concurrent use.
type Run struct {
	lease    *worker.Leased
	client   *client.Client
	waits    *waits.Waits
	pasts    *PastCache
	stepsCtx context.Context // of the steps, which a suspension does not end
	writer   writer
	reading  chan struct{} // held while the journal or the end of an output is first read

	mu      sync.Mutex
	changed sync.Cond          // a call has ended, or has found that it must wait
	journal *journal           // nil until it has been read
	outputs map[string]*output // by log

	outputNames map[string]bool // of all attempts; nil until a new output needs it. reading guards it.

	counts         map[callName]int  // how often each name has come
	busy           map[callName]bool // the calls under way
	steps          int               // of those, the steps
	undecidedWaits int               // and the waits that may yet end without a suspension

	callsBegun int
	holdsBack  bool // the last suspension shut a goroutine out: see quietPeriod

	usesSteps, usesCheckpoints bool
	hasRecordedError           bool // in this call of the handler
	hasAbandonedStep           bool // the suspension has cut one short, so it will run again

	holdPartitionUntil time.Time // as the recorded errors have asked

	failure   error // has ended the attempt, whatever the handler goes on to return
	suspended bool
	awaited   awaited
	closed    bool // the handler has returned
}

// Of returns the run of an attempt, which it makes if there is none yet.
func Of(l *worker.Leased, c *client.Client, ws *waits.Waits, pasts *PastCache) *Run {
	if r := Existing(l); r != nil {
		return r
	}
	r := &Run{
		lease: l, client: c, waits: ws, pasts: pasts, stepsCtx: l.Lasting(), reading: make(chan struct{}, 1),
		counts: map[callName]int{}, busy: map[callName]bool{},
	}
	r.changed.L = &r.mu
	r.writer.init(l)
	return l.SetWorkflow(r).(*Run)
}

// Existing returns the run of an attempt, or nil if its handler has not needed one.
func Existing(l *worker.Leased) *Run {
	r, _ := l.Workflow().(*Run)
	return r
}

// now estimates the store's time, which is no earlier than the claim.
func (r *Run) now() time.Time {
	now := r.client.Now()
	if claimed := r.lease.Record().StartedAt; now.Before(claimed) {
		return claimed
	}
	return now
}

// isFirst reports whether the task has never been claimed before, so that it has recorded nothing.
func (r *Run) isFirst() bool { return r.lease.Token == 1 }

// load reads the journal, if that has not been done.
func (r *Run) load() error {
	return r.readOnce(func() bool { return r.journal != nil }, func(ctx context.Context) (err error) {
		earlier := new(past)
		if !r.isFirst() {
			earlier, err = readPast(ctx, r.client, r.lease.Record(), r.pasts.take(r.lease.ID()))
			if err != nil {
				return err
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.journal = newJournal(earlier)
		r.holdsBack = r.journal.endsInShutOut
		return nil
	})
}

// readOnce calls read, in one goroutine at a time, unless doneLocked says that there is no need.
func (r *Run) readOnce(doneLocked func() bool, read func(context.Context) error) error {
	done := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return doneLocked()
	}
	if done() {
		return nil
	}
	r.reading <- struct{}{}
	defer func() { <-r.reading }()
	switch {
	case done():
		return nil
	case r.isFirst():
		return read(r.stepsCtx) // a first attempt has nothing stored, so this does not call the store
	}
	return r.lease.KeepTrying(read)
}

// fail ends the attempt with err, unless it has already failed, and returns err.
func (r *Run) fail(err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && r.failure == nil && !r.closed {
		r.failure = err
	}
	return err
}

// BeforeCheckpoint refuses a checkpoint in a task that has steps.
func (r *Run) BeforeCheckpoint() error {
	notes := r.lease.Record().Notes
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.usesSteps || notes != nil && notes.Steps > 0 {
		return errStepsAndCheckpoints
	}
	r.usesCheckpoints = true
	return nil
}

// Flush returns when all the output so far is stored.
func (r *Run) Flush() error { return r.writer.commit(driver.Change{}) }

// Unstored returns the output that may not be stored yet, for a write in the handler's own transaction to
// take along. That cannot wait for Flush, because the store may be waiting for the transaction.
func (r *Run) Unstored() ([]driver.LogItem, error) { return r.writer.unstoredOutput() }

// Verdict returns what the attempt has come to, given what its handler returned.
func (r *Run) Verdict(returned error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.verdictLocked(returned)
}

func (r *Run) verdictLocked(returned error) error {
	switch {
	case r.failure == nil && r.suspended:
		return rules.ErrSuspended
	case r.failure == nil:
		return returned
	case r.suspended:
		return r.failure
	case errors.As(returned, new(attempt.Snoozed)), errors.Is(returned, r.failure) && !retry.IsPermanent(returned):
		return returned // the handler has added context or a wait, and the step is still tried again
	}
	return r.failure
}

// Finish is called when the handler has returned. It stores what must be stored before the attempt's
// outcome, and returns the error for that.
func (r *Run) Finish(returned error) error {
	r.mu.Lock()
	for r.suspended && len(r.busy) > 0 {
		r.changed.Wait()
	}
	r.closed = true
	if r.runsAgainLocked() {
		r.awaited.until = r.now()
	}
	verdict := r.verdictLocked(returned)
	if r.suspended && r.failure == nil {
		verdict = &attempt.Suspended{For: r.awaited.Suspension, Until: r.awaited.until}
		r.pasts.keep(r.lease.ID(), r.journal.earlier) // no call is under way, and no more can begin
	}
	r.mu.Unlock()

	err := r.Flush()
	if err != nil && !errors.Is(err, worker.ErrCompleted) && (verdict == nil || errors.Is(verdict, rules.ErrSuspended)) {
		return err
	}
	return verdict
}

// Amend implements [worker.Workflow].
func (r *Run) Amend(outcome rules.Command) rules.Command {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.journal == nil {
		return outcome
	}
	if r.closed && r.writer.isFlushed() {
		outcome.Appends = r.entriesOfSuspensionLocked()
	}
	r.closed = true
	outcome.HoldPartitionUntil = r.holdPartitionUntil
	outcome.NoChildToCancel = len(r.journal.unsettledCalls) == 0
	outcome.Steps = r.journal.stored + len(outcome.Appends)
	return outcome
}
