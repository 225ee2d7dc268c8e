package belfry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/retry"
)

// sharedLedger is the ledger of an exclusive schedule. This file reads and maintains the record;
// holder.go claims runs from it.
type sharedLedger struct {
	replica
	l *loop

	// Guarded by the replica's mutex.
	nonce    uint64    // of this loop's next claim, or the one that it holds
	openedAt time.Time // on the scheduler's clock
	edit     *edit     // what is still to be registered, or nil
	hangBack bool      // see fleet.lostAmongMany
	fresh    bool      // the view has changed since the loop last acted on it
	trouble  error     // the latest of the failures
	failures int       // in a row

	// For the loop's goroutine alone.
	accounted time.Time // the latest occurrence that ran here or was recorded as Skipped
	refused   error     // of a claim, for refresh to back off from
	unsure    bool      // a claim got no reply, so it may have been granted
	unsureOf  int64     // the version that it expected
	heldSince time.Time // on the scheduler's clock
	takeover  *takeover // sent, and not yet reported
	keeper    *lease.Keeper
}

func newSharedLedger(l *loop, carried *agenda) *sharedLedger {
	b := &sharedLedger{l: l, nonce: uint64(ident.NewVersion())}
	b.s, b.name = l.s, l.name
	if carried != nil {
		b.edit, b.accounted = &edit{carried: carried}, carried.DueAt
		b.view.began, b.view.Since, b.view.trigger = carried.began, carried.Since, l.def.text
	}
	return b
}

func (b *sharedLedger) open(def *definition, now instant) {
	b.retrigger(def, now)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.openedAt = now.wall
	if v := &b.view; v.replies == 0 && v.began.IsZero() {
		v.restart(now.wall) // stored if the guard has no record yet
	}
}

func (b *sharedLedger) read(instant) standing {
	b.mu.Lock()
	defer b.mu.Unlock()
	v, local := &b.view, b.s.opts.Clock.Now()
	if b.edit != nil { // a snapshot shows it at once
		edited := *v
		b.edit.apply(&edited, v.now(local))
		v = &edited
	}
	st := standing{agenda: v.agenda, now: v.now(local), revision: v.version, hangBack: b.hangBack}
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
	early := b.amendCarried(how)
	changed, err := b.steer(ctx, false, func(v *view, now time.Time) bool { return how(&v.agenda, now) })
	return changed || early, err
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
		if v.began.IsZero() {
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
	// A guard that is failing is tried with a read too, which holds no slot of a group.
	doubtful := b.hangBack || v.run.nonce != 0 && v.run.nonce != b.nonce
	stale := v.replies == 0 || v.err != nil || b.edit != nil || b.failures > 0 || doubtful && !b.fresh
	edit, nonce := b.edit, b.nonce
	b.fresh = false
	b.mu.Unlock()
	if stale {
		if err := b.load(ctx); err != nil {
			return err
		}
	}

	var taking *takeover
	wrote, err := b.update(ctx, false, func(v *view, now time.Time) bool {
		local := b.s.opts.Clock.Now()
		changed := v.rewind(v.readAt, def.countsElapsed()) || v.version == 0
		changed = edit != nil && edit.apply(v, now) || changed
		if taking = nil; v.run.nonce != 0 && v.run.nonce != nonce && !now.Before(v.takeoverAt(now, local)) {
			gaveUp := v.takeOver(now)
			taking, changed = &takeover{v.last, gaveUp}, true
		}
		return changed
	})
	b.takeover = cmp.Or(taking, b.takeover)
	if err != nil {
		return err
	}

	b.mu.Lock()
	if b.edit == edit {
		b.edit = nil
	}
	b.resolve()
	b.mu.Unlock()
	if wrote || !b.unsure {
		b.mended()
	}
	b.reportTakeover()
	return nil
}

// resolve ends the doubt about a claim, once the record has moved on without it. The caller holds
// the mutex.
func (b *sharedLedger) resolve() {
	b.unsure = b.view.run.nonce == b.nonce || b.unsure && b.view.version == b.unsureOf
}

// takeover is a write that ends a crashed run.
type takeover struct {
	run    RunRecord
	gaveUp bool
}

// reportTakeover reports a crash if the record shows that this instance's write ended the run. It
// goes by the record, since the reply to that write may have been lost.
func (b *sharedLedger) reportTakeover() {
	t := b.takeover
	if b.takeover = nil; t == nil || !b.snapshot().last.CompletedAt.Equal(t.run.CompletedAt) {
		return
	}
	if b.reportLoss(EventTakenOver, t.run); t.gaveUp {
		b.reportLoss(EventRecoveryAbandoned, t.run)
	}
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
	before := b.accounted.IsZero() && !held && v.last.CompletedAt.Before(b.openedAt.Add(v.skew()))
	b.mu.Unlock()
	if ours {
		return
	}
	skipped := due.After(b.accounted) && !before
	if b.accounted = due; skipped {
		many := b.s.fleet.lostAmongMany(due)
		b.mu.Lock()
		b.hangBack = many
		b.mu.Unlock()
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
