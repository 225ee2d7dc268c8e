package worker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/pool"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Leased is an attempt at a stored task, from its claim until its outcome has been recorded. It is the
// attempt's [attempt.Owner]. Its methods are safe for concurrent use.
type Leased struct {
	attempt.Attempt
	Payload []byte

	worker *Worker
	id     driver.TaskID
	body   attempt.Body
	grant  *grant
	index  int // among the grant's tasks
	ticket pool.Ticket
	record atomic.Pointer[driver.Record] // as last seen
	upload atomic.Pointer[chan struct{}] // closed when the latest has ended; see upload.go

	keeper     *lease.Keeper // nil until detach, and if the lease does not expire
	keeperOnce sync.Once

	mayCrashWorker bool
	partitionShare int
	stopwatch      *stopwatch // or nil

	progress      progress
	result        []byte      // see SetResult
	completedInTx atomic.Bool // unless that was rolled back
	saving        saving      // the saver's own

	workflow atomic.Pointer[Workflow] // or nil
}

// newLeased takes over a record of a claim.
func newLeased(w *Worker, r *driver.Record, body attempt.Body, g *grant) *Leased {
	l := &Leased{Payload: r.Payload, worker: w, id: r.ID, body: body, grant: g, mayCrashWorker: rules.MayCrashWorker(r)}
	r.Payload = nil
	l.record.Store(r)
	l.Init(w.Host, l, r, w.Client.LocalTime(r.Deadline))
	return l
}

// detach gives a task its own of what it has shared with its claim: a copy of its record and, if its lease
// expires, a keeper that renews it.
func (l *Leased) detach() {
	shared := l.Record()
	own := *shared
	l.record.CompareAndSwap(shared, &own)
	if l.grant.lease > 0 {
		l.keeperOnce.Do(func() { l.keeper = lease.Keep(l.worker.Host.Clock, l.grant.lease, l.grant.sentAt, l.renew, l.lose) })
	}
}

// TaskID implements [attempt.Owner].
func (l *Leased) TaskID() driver.TaskID { return l.id }

// Ticket implements [pool.Leased].
func (l *Leased) Ticket() *pool.Ticket { return &l.ticket }

// Record returns the task's record as it was last seen, which must not be modified.
func (l *Leased) Record() *driver.Record { return l.record.Load() }

// Run is called by the pool, in a slot.
func (l *Leased) Run() {
	// The lease may have aged before the handler could start, as when the process was frozen, and the
	// keeper's timer may not have had its turn yet.
	if l.grant.lease > 0 && l.age() > l.grant.lease/2 && l.renew(l.worker.notStopped) != nil {
		l.lose()
	}
	l.Call(l.body)
}

// SetResult keeps what the handler has returned, for its completion.
func (l *Leased) SetResult(data []byte) { l.UnlessEnded(func() { l.result = data }) }

var notCommitted = rules.NewFailure(errors.New("the handler called CompleteTx, but its transaction did not commit"))

// End implements [attempt.Owner]. It does not wait for the store.
func (l *Leased) End(outcome rules.Command) {
	if w := l.Workflow(); w != nil {
		outcome = w.Amend(outcome)
	}
	switch {
	case outcome.Verb == rules.Complete && l.completedInTx.Load():
		// This is stale, and changes nothing, if the transaction did commit.
		outcome.Verb, outcome.Failure = rules.Fail, notCommitted
	case outcome.Verb == rules.Complete:
		outcome.Data = l.result
	case outcome.Verb == rules.Fail && !l.worker.InMemory:
		outcome.NegligibleBackoff = time.Millisecond // a database takes about as long for this write and the next claim
	case outcome.Verb == rules.Release && l.worker.DrainsBacklog && l.worker.working.Err() == nil:
		outcome.Wait = time.Hour // or the drain, which has just turned it away, would claim it again
	}
	l.stopwatch.endAttempt()
	l.grant.endAttempt()
	l.worker.saver.add(l, outcome)
}

// release forgets the attempt, whose outcome has been recorded or never will be.
func (l *Leased) release() {
	l.keeperOnce.Do(func() {}) // so that none is started from now on
	if l.keeper != nil {
		l.keeper.Stop()
	}
	l.worker.backlog.release(l.Queue)
	l.worker.leases.remove(l)
}

// interrupt ends the handler's context or, if the handler has not been called, the attempt.
func (l *Leased) interrupt(cause error) {
	l.Interrupt(cause)
	l.handBackIfWaiting()
}

func (l *Leased) handBackIfWaiting() bool {
	waiting := l.worker.Pool.Remove(&l.ticket)
	if waiting {
		l.Decline(0)
	}
	return waiting
}

func (l *Leased) lose() {
	l.worker.pace.observeLoss()
	l.interrupt(rules.ErrLost)
}

// renew reads the record first, so that the new expiry comes from the store's own clock.
func (l *Leased) renew(ctx context.Context) error {
	l.awaitUpload(ctx)
	command := l.Command(rules.Renew)
	command.Lease = l.grant.lease
	began := l.worker.Host.Clock.Now()
	r, err := l.worker.Client.Update(driver.Renewal(ctx), l.id, &command)
	switch {
	case errors.Is(err, rules.ErrStaleLease) && (l.isCompletedIn(r) || l.Ended()):
		return nil // its outcome has just been recorded, or the saver is about to find that it cannot be
	case errors.Is(err, rules.ErrStaleLease), errors.Is(err, rules.ErrNotFound):
		return lease.ErrGone
	case err == nil:
		l.worker.pace.observeCall(l.worker.Host.Clock.Since(began))
		l.observe(r)
	}
	return err
}

// isCompletedIn reports whether a record shows that this very attempt completed the task.
func (l *Leased) isCompletedIn(r *driver.Record) bool {
	return r.State == driver.Completed && r.Token == l.Token
}

// isRunningIn reports whether a record shows that this attempt still has the task.
func (l *Leased) isRunningIn(r *driver.Record) bool {
	return r.State == driver.Running && r.Token == l.Token
}

// reread reads the task's record, and acts on it.
func (l *Leased) reread() {
	r, err := l.worker.Client.Get(l.worker.notStopped, l.id)
	if err == nil {
		l.observe(r.Record)
	}
}

// observe acts on a reading of the task's record.
func (l *Leased) observe(r *driver.Record) {
	switch {
	case l.isCompletedIn(r):
	case !l.isRunningIn(r):
		l.interrupt(rules.ErrLost)
	default:
		l.record.Store(r)
		if r.CancelRequested() {
			l.interrupt(rules.ErrCanceled)
		}
	}
}

// Write implements [attempt.Owner].
func (l *Leased) Write(command *rules.Command) error {
	if command.Verb == rules.Report && !l.worker.InMemory {
		return l.progress.report(l, command)
	}
	return l.writeNow(command)
}

// writeNow applies a command that does not end the attempt, and waits for the store.
func (l *Leased) writeNow(command *rules.Command) error {
	c := l.worker.Client
	return l.KeepTrying(func(ctx context.Context) error {
		if isLarge(command) {
			endUpload, err := l.queueUpload(ctx, command)
			if err != nil {
				return err
			}
			defer endUpload()
		}
		// The record has mostly not changed since it was last seen, which saves a read.
		if change, err := c.Propose(l.Record(), command, c.Now()); err == nil {
			applied, err := c.Apply(ctx, &change)
			if applied {
				l.observe(change.Writes[0].Record)
			}
			if applied || err != nil {
				return err
			}
		}
		r, err := c.Update(ctx, l.id, command)
		if err == nil || errors.Is(err, rules.ErrStaleLease) {
			l.observe(r)
		}
		return err
	})
}

// KeepTrying calls try, which calls the store, until it gets an answer. It outlasts a failing store for as
// long as the lease does or, once a stop is cancelling handlers, for a short grace.
func (l *Leased) KeepTrying(try func(context.Context) error) error {
	w := l.worker
	ctx, cancel := w.writeContext()
	defer cancel()
	for failures := 1; ; failures++ {
		err := try(ctx)
		if errors.Is(err, rules.ErrNotFound) {
			return rules.ErrStaleLease
		}
		if !client.IsTransient(err) || l.hasExpired() {
			return err
		}
		w.Telemetry.StoreCall(ctx, err)
		if w.backOff(ctx, failures) != nil {
			return err
		}
	}
}

func (l *Leased) hasExpired() bool {
	return driver.Reached(l.Record().ExpiresAt, l.worker.Client.Now())
}

// WriteIn applies a command in the handler's own transaction. That pays for each statement by itself, so
// the record is read only if it has changed since it was last seen.
func (l *Leased) WriteIn(ctx context.Context, tx driver.Tx, command *rules.Command) error {
	c := l.worker.Client
	r := client.Reading{Record: l.Record(), Now: c.Now()}
	for tries := 0; ; tries++ {
		change, err := c.Propose(r.Record, command, r.Now)
		if err != nil && tries > 0 {
			return err
		}
		if err == nil {
			applied, err := c.ApplyIn(ctx, tx, &change)
			if applied && command.Verb == rules.Complete {
				l.completedInTx.Store(true)
			}
			if applied || err != nil {
				return err
			}
		}
		if err := client.BackOff(ctx, tries); err != nil {
			return err
		}
		r, err = c.GetIn(ctx, tx, l.id)
		if errors.Is(err, rules.ErrNotFound) {
			return rules.ErrStaleLease
		}
		if err != nil {
			return err
		}
	}
}
