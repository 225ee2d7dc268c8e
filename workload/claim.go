package workload

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
)

// holding is an attempt's hold on a stored task.
type holding struct {
	id      TaskID
	record  atomic.Pointer[Record] // as last seen
	claimed time.Time              // when the claim was sent
	keeper  *lease.Keeper          // nil in the scheduler's own memory, where leases do not expire

	payload, result []byte
	completedInTx   atomic.Bool // unless that was rolled back
}

// claim takes as many tasks from the store as there are free slots, and grants them. It holds one
// slot meanwhile, so that at least one of them can start at once. The caller holds the mutex, which
// claim releases while it waits.
func (q *queue) claim() {
	s := q.s
	q.claiming = true
	s.claims++
	q.busy++
	if s.store.own == nil {
		q.rouse()
		s.unlock()
		runtime.Gosched() // the workers whose tasks were stored in the same batch free their slots first
		s.mu.Lock()
	}
	c := Claim{
		Queue: q.name, Kinds: s.kinds, Owner: s.opts.Instance, Version: newVersion(),
		Limit: min(max(q.limit-q.busy+1-q.ready.len, 1), batchSize),
	}
	if s.store.own == nil {
		c.Lease = s.opts.Lease
	}
	q.backlog = false
	q.rouse()
	s.unlock()
	records, sent, err := s.claimFrom(c)
	s.mu.Lock()
	q.busy--
	if err != nil {
		s.workers++
		go q.reclaim(c)
		return
	}
	q.grant(records, sent, len(records) == c.Limit)
}

func (s *Scheduler) claimFrom(c Claim) (records []Record, sent time.Time, err error) {
	sent = s.clock.Now()
	if s.store.own != nil {
		records, err = s.store.Claim(context.Background(), c)
		return records, sent, err
	}
	ctx, cancel := s.life.Grace() // a stop waits for the reply, so that the tasks are handed back
	defer cancel()
	records, err = call(ctx, s.store, s.store.Claim, c)
	if s.tel.storeCall(ctx, err); len(records) > 0 {
		s.store.sync(sent, records[0].ExpiresAt.Add(-c.Lease))
	}
	return records, sent, err
}

// reclaim follows a claim that failed. The store may have granted it and only the reply been lost,
// so it asks for that claim again until the store answers. It needs no slot.
func (q *queue) reclaim(c Claim) {
	s := q.s
	c.Again = true
	records, sent, err := s.claimFrom(c)
	for failures := 1; err != nil && s.backOff(s.life.Halted(), failures) == nil; failures++ {
		records, sent, err = s.claimFrom(c)
	}
	if err == nil && len(records) == 0 {
		_ = s.backOff(s.life.Halted(), 1) // the claim itself failed, and may again
	}
	s.mu.Lock()
	defer s.unlock()
	q.grant(records, sent, true)
	q.rouse()
	s.workers--
}

// backOff waits for a failing store, in real time, and briefly enough to leave a lease several tries.
func (s *Scheduler) backOff(ctx context.Context, failures int) error {
	return clocks.Sleep(ctx, clockwork.NewRealClock(), min(retry.Store.Delay(failures), s.opts.Lease/10, time.Second))
}

// grant ends a claim. The caller holds the mutex.
func (q *queue) grant(records []Record, sent time.Time, more bool) {
	s := q.s
	q.claiming = false
	q.backlog = q.backlog || more && !s.halted
	for i := range records {
		r := records[i].with(WithCheckpoint) // a copy, lest one long task keep the whole batch alive
		t := s.newTask(&r, q, s.handlers[r.Kind])
		t.limit = s.store.local(r.Deadline)
		t.stored = &holding{id: r.ID, claimed: sent, payload: records[i].Payload}
		t.stored.record.Store(&r)
		if s.store.own == nil {
			t.stored.keeper = lease.Keep(s.clock, s.opts.Lease, sent, t.renew, func() { t.callOff(ErrLost) })
		}
		s.claimed[r.ID], s.holders[t] = t, true
		q.granted = append(q.granted, t)
		s.noticeClaimed(&r)
		if s.life.Phase() >= lifecycle.Stopping {
			t.interrupt(belfry.ErrStopped)
		} else if slices.Contains(s.canceled, r.ID) {
			t.confirmCancel()
		}
	}
	if s.claims--; s.claims == 0 || len(s.canceled) > batchSize { // review finds any that this drops
		s.canceled = nil
	}
}

// confirmCancel acts on a notice that the task is cancelled. The notice may be of an attempt before
// a Retry, so the record decides. The caller holds the mutex.
func (t *Task) confirmCancel() {
	s := t.s
	s.workers++
	go func() {
		if r, err := s.store.get(s.aborted, t.stored.id, 0); err == nil {
			t.see(r.Record)
		}
		s.mu.Lock()
		defer s.unlock()
		s.workers--
	}()
}

// callOff is interrupt for a caller who does not hold the mutex.
func (t *Task) callOff(cause error) {
	t.s.mu.Lock()
	defer t.s.unlock()
	t.interrupt(cause)
}

// freshen makes sure of a lease that has aged before its handler could start, as when the process
// was frozen: the keeper's timer may not have had its turn yet.
func (t *Task) freshen() {
	if t.stored.keeper != nil && t.s.clock.Since(t.stored.claimed) > t.s.opts.Lease/2 && t.renew(t.s.aborted) != nil {
		t.callOff(ErrLost)
	}
}

// renew reads the record first, so that the new expiry comes from the store's own clock.
func (t *Task) renew(ctx context.Context) error {
	s := t.s
	r, err := s.changeStored(ctx, t.stored.id, nil, &event{verb: renew, owner: s.opts.Instance, token: t.token, length: s.opts.Lease})
	switch {
	case errors.Is(err, ErrNotFound):
		return lease.ErrGone
	case errors.Is(err, ErrStaleLease):
		if t.completed(r) {
			return nil
		}
		return lease.ErrGone
	case err == nil:
		t.see(r)
	}
	return err
}

// completed reports whether r shows that this very attempt completed the task.
func (t *Task) completed(r *Record) bool { return r.State == Completed && r.Token == t.token }

// see acts on a reading of the attempt's record.
func (t *Task) see(r *Record) {
	switch {
	case t.completed(r):
	case r.State != Running || r.Token != t.token:
		t.callOff(ErrLost)
	default:
		t.stored.record.Store(r)
		if r.cancelRequested() {
			t.callOff(ErrCanceled)
		}
	}
}

// persist writes e for the task's owner. It outlasts a failing store for as long as the lease does,
// or, once a stop is cancelling handlers, for a short grace.
func (t *Task) persist(e *event) error {
	s, ctx := t.s, t.s.aborted
	for failures := 0; ; {
		if ctx.Err() != nil && ctx == s.aborted {
			var cancel context.CancelFunc
			ctx, cancel = s.life.Grace()
			defer cancel()
		}
		recent := t.stored.record.Load()
		r, err := s.changeStored(ctx, t.stored.id, recent, e)
		switch {
		case err == nil:
			if e.verb < complete {
				t.see(r)
			}
			return nil
		case errors.Is(err, ErrNotFound):
			return ErrStaleLease
		case errors.Is(err, ErrStaleLease):
			if e.verb < complete {
				t.see(r)
			} else if t.completed(r) || failures > 0 && r.Token == t.token {
				if t.stored.completedInTx.Load() {
					s.tel.written(recent, r)
				}
				return nil // by the handler's transaction, or by a try whose reply was lost
			}
			return err
		case ctx.Err() != nil && ctx != s.aborted, reached(recent.ExpiresAt, s.store.now()):
			return err
		}
		failures++
		s.tel.storeCall(ctx, err)
		_ = s.backOff(ctx, failures) // the next try sees that ctx has ended
	}
}

// store writes how the attempt ended, and ends its lease.
func (t *Task) store(outcome *event) {
	err := t.persist(outcome)
	if t.stored.keeper != nil {
		t.stored.keeper.Stop()
	}
	if err != nil && t.begun {
		t.s.tel.unrecorded(t, err)
	}
}
