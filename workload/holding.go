package workload

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/lease"
)

// holding is an attempt's hold on a stored task.
type holding struct {
	id      TaskID
	record  atomic.Pointer[Record] // as last seen
	claimed time.Time              // when the claim was sent
	keeper  *lease.Keeper          // nil in the scheduler's own memory, where leases do not expire

	suspect   bool // see suspect.go
	postponed time.Duration
	succeeded bool   // and handed over; guarded by the scheduler's mutex, as is progress
	progress  *event // the latest, while any is being written

	payload, result []byte
	completedInTx   atomic.Bool // unless that was rolled back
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
			if !e.verb.endsAttempt() {
				t.see(r)
			}
			return nil
		case errors.Is(err, ErrNotFound):
			return ErrStaleLease
		case errors.Is(err, ErrStaleLease):
			if !e.verb.endsAttempt() {
				t.see(r)
			} else if t.completed(r) || failures > 0 && r.Token == t.token && e.verb != complete {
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
