package belfry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/retry"
)

// sharedLedger is the ledger of an exclusive schedule. This file reads and maintains the record;
// holder.go claims runs from it.
type sharedLedger struct {
	replica
	l *loop

	// Guarded by the replica's mutex.
	nonce      uint64    // of this loop's next claim, or the one that it holds
	editedAt   time.Time // when the trigger was set, on the scheduler's clock
	registered bool
	fresh      bool  // the view has changed since the loop last acted on it
	trouble    error // the latest of the failures
	failures   int   // in a row

	// For the loop's goroutine alone.
	accounted time.Time // the latest occurrence that ran here or was recorded as Skipped
	refused   error     // of a claim, for refresh to back off from
	unsure    bool      // a claim got no reply, so it may have been granted
	heldSince time.Time // on the scheduler's clock
	keeper    *lease.Keeper
}

func newSharedLedger(l *loop, a agenda) *sharedLedger {
	b := &sharedLedger{l: l, nonce: uint64(newVersion()), accounted: a.DueAt}
	b.s, b.name, b.view.agenda = l.s, l.name, a
	return b
}

func (b *sharedLedger) open(def *definition, now instant) {
	b.retrigger(def, now)
	b.mu.Lock()
	defer b.mu.Unlock()
	if v := &b.view; v.replies == 0 && v.DueAt.IsZero() {
		v.restart(now.wall) // stored if the guard has no record yet
	}
}

func (b *sharedLedger) retrigger(_ *definition, now instant) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.editedAt, b.registered = now.wall, false
}

func (b *sharedLedger) read(now instant) standing {
	b.mu.Lock()
	defer b.mu.Unlock()
	v, local := &b.view, b.s.opts.Clock.Now()
	st := standing{agenda: v.agenda, now: v.now(local), revision: v.version}
	st.skew = st.now.Sub(local.Round(0))
	switch run := &v.run; {
	case run.nonce != 0 && run.nonce != b.nonce:
		st.heldUntil = v.takeoverAt(st.now, local)
	case run.due.IsZero():
	case run.nonce == b.nonce || !v.paused || !v.requestedAt.IsZero():
		st.unfinished = run.occurrence
		st.unfinished.again = true
	}
	return st
}

func (b *sharedLedger) amend(ctx context.Context, how amendment) (bool, error) {
	return b.steer(ctx, false, func(v *view, now time.Time) bool { return how(&v.agenda, now) })
}

func (b *sharedLedger) forget(ctx context.Context) error {
	_, err := b.steer(ctx, true, func(v *view, now time.Time) bool {
		v.forget(now)
		return true
	})
	return err
}

// steer reads first, since an old view may show nothing to change.
func (b *sharedLedger) steer(ctx context.Context, repair bool, change func(*view, time.Time) bool) (bool, error) {
	if err := b.load(ctx); err != nil {
		return false, err
	}
	return b.update(ctx, repair, func(v *view, now time.Time) bool {
		if v.Since.IsZero() {
			v.restart(now)
		}
		return change(v, now)
	})
}

// heard takes in the scheduler's periodic read.
func (b *sharedLedger) heard(req request, reply GuardRecord) {
	if b.accept(req, reply, nil) {
		b.mu.Lock()
		b.fresh = true
		b.mu.Unlock()
		b.l.alarm.Ring()
	}
}

func (b *sharedLedger) refresh(def *definition) (retryAt time.Time, ok bool) {
	err := b.refused
	if b.refused = nil; err == nil {
		err = b.maintain(def)
	}
	if err == nil {
		b.noteSkip()
		return retryAt, true
	}
	if b.l.over() {
		return retryAt, false
	}
	b.l.pass(GuardFailed, time.Time{}, err)
	return b.failed(err), false
}

// maintain does the writes that are not claims: it creates the record, registers the trigger,
// follows a step of the store's clock, and takes over from a holder that has crashed.
func (b *sharedLedger) maintain(def *definition) error {
	ctx := b.s.life.Halted()
	b.mu.Lock()
	v := &b.view
	// A view that allows a claim needs no read, as the claim is conditional. One that forbids it does.
	stale := v.replies == 0 || v.err != nil || !b.registered || v.run.nonce != 0 && v.run.nonce != b.nonce && !b.fresh
	register, editedAt, nonce := !b.registered, b.editedAt, b.nonce
	b.fresh = false
	b.mu.Unlock()
	if stale {
		if err := b.load(ctx); err != nil {
			return err
		}
	}

	var crashed RunRecord
	var gaveUp bool
	wrote, err := b.update(ctx, false, func(v *view, now time.Time) bool {
		local := b.s.opts.Clock.Now()
		changed := v.rewind(v.readAt, def.countsElapsed()) || v.version == 0
		if register {
			since := earlier(now, editedAt.Add(v.now(local).Sub(local.Round(0))))
			changed = v.register(def.text, since) || changed
		}
		if crashed = (RunRecord{}); v.run.nonce != 0 && v.run.nonce != nonce && !now.Before(v.takeoverAt(now, local)) {
			gaveUp, changed = v.takeOver(now), true
			crashed = v.last
		}
		return changed
	})
	if err != nil {
		return err
	}

	b.mu.Lock()
	b.registered = b.registered || register && b.editedAt.Equal(editedAt)
	b.mu.Unlock()
	if wrote || !b.unsure {
		b.mended()
	}
	if wrote && crashed.Outcome != 0 {
		b.reportLoss(EventTakenOver, crashed)
		if gaveUp {
			b.reportLoss(EventRecoveryAbandoned, crashed)
		}
	}
	return nil
}

func (b *sharedLedger) reportLoss(kind EventKind, r RunRecord) {
	b.s.emit(Event{
		Kind: kind, Schedule: b.name, Outcome: r.Outcome,
		Run: ScheduledRun{Name: b.name, DueAt: r.DueAt, StartedAt: r.StartedAt, Manual: r.Manual, Attempt: r.Attempt},
		Err: fmt.Errorf("the run on %q: %w", r.Instance, r.Err),
	})
}

// noteSkip records an occurrence that another instance has taken while this one hosted the schedule.
func (b *sharedLedger) noteSkip() {
	b.mu.Lock()
	v := &b.view
	due, ours := v.DueAt, v.run.nonce == b.nonce
	held := v.run.nonce != 0 && !v.run.manual
	before := b.accounted.IsZero() && !held && v.last.CompletedAt.Before(b.editedAt.Add(v.storeAt.Sub(v.localAt.Round(0))))
	b.mu.Unlock()
	if ours {
		return
	}
	skipped := due.After(b.accounted) && !before
	if b.accounted = due; skipped {
		b.l.pass(Skipped, due, nil)
		b.s.emit(Event{Kind: EventSkipped, Schedule: b.name, Run: ScheduledRun{Name: b.name, DueAt: due}, Outcome: Skipped})
	}
}

// failed notes a call that failed, and returns when to try again. Only the first in a row is an
// event.
func (b *sharedLedger) failed(err error) (retryAt time.Time) {
	b.mu.Lock()
	b.failures++
	failures := b.failures
	b.trouble = err
	b.mu.Unlock()
	if failures == 1 && !errors.Is(err, ErrStopped) {
		b.s.emit(Event{Kind: EventGuardFailed, Schedule: b.name, Outcome: GuardFailed, Err: err})
	}
	return b.s.now().wall.Add(max(retry.Store.Delay(failures), retry.Store.Backoff))
}

func (b *sharedLedger) mended() {
	b.mu.Lock()
	failures := b.failures
	b.failures, b.trouble = 0, nil
	b.mu.Unlock()
	if failures > 0 {
		b.s.emit(Event{Kind: EventGuardRecovered, Schedule: b.name})
	}
}
