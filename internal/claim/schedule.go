package claim

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// Listener hears what happens to a [Schedule]. It is called with no lock held.
type Listener interface {
	Wake() // the record has changed, so plan again
	Notify(Notice)
}

// Notice is something that the schedule's owner should report.
type Notice struct {
	Kind NoticeKind
	Run  runlog.Run // for TakenOver, RecoveryAbandoned and, with only its due time, Skipped
	Err  error      // for GuardFailed
}

// NoticeKind says what a [Notice] is about.
type NoticeKind int

// The kinds of notice. Each is the belfry.EventKind of that name.
const (
	Skipped NoticeKind = iota
	GuardFailed
	GuardRecovered
	RecordVanished
	TakenOver
	RecoveryAbandoned
)

// Schedule is one instance's side of the protocol, for one schedule that it hosts. This file reads
// and maintains the record, and holder.go claims runs from it.
//
// Open, Redefine, Read, Amend, Forget and NextRenewal are safe from any goroutine. The other
// methods, but for Renew, are for the schedule's own.
type Schedule struct {
	recordCache

	// Guarded by the cache's mutex.
	terms           *Terms
	pending         *registration // in local time; nil once it is in the record
	openedAt        time.Time     // local; zero until Open
	nonce           uint64        // of this instance's next claim, or the one that it holds
	readBeforeClaim bool          // see losses
	viewIsNew       bool          // the view has changed since the schedule last acted on it
	trouble         error         // the latest of the failures
	failures        int           // in a row

	// For the schedule's goroutine alone.
	lastAccountedDue time.Time // the latest occurrence that ran here or was reported as skipped
	writeErr         error     // of a claim or a tidying, for Maintain to return
	claimInDoubt     bool      // a claim got no reply, so it may have been granted
	doubtedVersion   int64     // the version that it expected
	takeover         *takeover // sent, and not yet reported
	heldSince        time.Time // on the client's clock
	nextRecord       *Record   // see Prepare
	nextBuffer       []byte
	keeper           *lease.Keeper
	archived         History // what has been copied to pages
}

// Host returns this instance's side of a schedule. It does no I/O.
func (c *Client) Host(name string, terms *Terms, l Listener) *Schedule {
	s := &Schedule{terms: terms, nonce: newNonce()}
	s.client, s.name, s.listener, s.view.record = c, name, l, new(Record)
	return s
}

func newNonce() uint64 { return uint64(ident.NewVersion()) }

// Open begins the schedule on this instance, with no I/O. If it has been running here without being
// exclusive, before is its cursor.
func (s *Schedule) Open(before *plan.Cursor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openedAt = s.client.steadyNow()
	s.pending = &registration{terms: s.terms, editedAt: s.openedAt, addedAt: s.openedAt}
	if before != nil {
		s.pending.adoption, s.lastAccountedDue = &adoption{newNonce(), s.terms.Rules.Trigger.Text, *before}, before.DueAt
	}
}

// Redefine replaces the terms, with no I/O. If they are an edit, they are registered before the
// next claim.
func (s *Schedule) Redefine(terms *Terms, edited bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.terms
	s.terms = terms
	if s.openedAt.IsZero() || !edited || terms.settings() == old.settings() {
		return
	}
	var reg registration
	if s.pending != nil {
		reg = *s.pending
	}
	reg.terms = terms
	if s.pending == nil || terms.Rules.Trigger.Text != old.Rules.Trigger.Text {
		reg.editedAt = s.client.steadyNow()
	}
	s.pending = &reg
}

// applyPending registers what is pending, if anything is, with its times on the store's clock.
func (s *Schedule) applyPending(pending *registration, r *Record, now time.Time) bool {
	if pending == nil {
		return false
	}
	reg := *pending
	reg.editedAt = timeorder.Earlier(s.storeTime(reg.editedAt), now)
	if !reg.addedAt.IsZero() {
		reg.addedAt = timeorder.Earlier(s.storeTime(reg.addedAt), now)
	}
	if reg.adoption != nil {
		a := *reg.adoption
		a.cursor.Began, a.cursor.Since = s.storeTime(a.cursor.Began), s.storeTime(a.cursor.Since)
		reg.adoption = &a
	}
	return r.register(reg, now)
}

// Status is what is known of a schedule besides its position.
type Status struct {
	Version int64         // a claim fails if the record has moved on from this
	Skew    time.Duration // the store's clock less the local wall clock
	Record  *Record
	SeenAt  time.Time // on the store's clock; zero if the record has not been read
	Trouble error     // why the latest call to the guard failed, if it did
}

// Read returns the schedule's position, as far as it is known without I/O.
func (s *Schedule) Read() (in plan.Input, status Status) {
	s.mu.Lock()
	v, pending, nonce, trouble := s.view, s.pending, s.nonce, s.trouble
	in.ReadBeforeClaim = s.readBeforeClaim
	s.mu.Unlock()

	wall := s.client.clock.Now()
	local := s.client.steady(wall)
	r, now := v.record, s.storeNow(&v, local)
	if pending != nil { // a snapshot shows an edit at once
		edited := *r
		s.applyPending(pending, &edited, now)
		r = &edited
	}
	in.Cursor, in.Now = r.Cursor, now
	switch {
	case r.Run.nonce == nonce:
		in.Unfinished = &r.Run.Occurrence
	case r.Run.Held():
		in.HeldUntil = v.takeoverAt(now, local)
	default:
		in.Unfinished = r.unfinished()
	}
	return in, Status{Version: v.version, Skew: now.Sub(wall), Record: r, SeenAt: v.readAt, Trouble: trouble}
}

// Amend changes the cursor, for the whole fleet. The change reports whether there was anything to do.
func (s *Schedule) Amend(ctx context.Context, change func(*plan.Cursor, time.Time) (bool, error)) (bool, error) {
	// It reads first, since an old view may show nothing to change.
	if err := s.load(ctx); err != nil {
		return false, err
	}
	return s.update(ctx, func(r *Record, _ *view, now time.Time) (bool, error) {
		s.prepareForControl(r, now)
		return change(&r.Cursor, now)
	})
}

// prepareForControl brings the record to where this instance has the schedule, so that a
// registration which comes later does not undo the change that follows.
func (s *Schedule) prepareForControl(r *Record, now time.Time) *plan.Rules {
	s.mu.Lock()
	terms, pending, opened := s.terms, s.pending, !s.openedAt.IsZero()
	s.mu.Unlock()
	if !opened {
		r.begin(terms.Rules, now)
	}
	s.applyPending(pending, r, now)
	return terms.Rules
}

// Forget drops the schedule's history, and replaces its record if that is corrupt.
func (s *Schedule) Forget(ctx context.Context) error {
	if err := s.load(ctx); err != nil {
		return err
	}
	_, err := s.repair(ctx, func(r *Record, v *view, now time.Time) (bool, error) {
		if v.err != nil && !errors.Is(v.err, errCorrupt) {
			return false, v.err
		}
		r.forget(s.prepareForControl(r, now), now)
		return true, nil
	})
	if err != nil {
		return err
	}
	return s.client.deletePages(ctx, s.name)
}

// polled takes in a reply to the client's read of all its schedules.
func (s *Schedule) polled(req request, reply Reply) {
	changed := s.accept(req, reply, nil)
	s.mu.Lock()
	s.viewIsNew = s.viewIsNew || changed
	dropped := s.view.record.hasMarkToClear(s.view.readAt)
	s.mu.Unlock()
	if changed || dropped {
		s.listener.Wake()
	}
}

// Maintain makes Read fit to act on. It does the writes that are not claims: it creates the record,
// registers the terms, follows a step of the store's clock, and takes over from a holder that has
// crashed. Pass its error to Failed.
func (s *Schedule) Maintain(ctx context.Context) error {
	if err := s.writeErr; err != nil {
		s.writeErr = nil
		return err
	}

	// A view that allows a claim needs no read, as the claim is conditional. One that forbids it does.
	// A guard that is failing is tried with a read too, which holds no slot of a group.
	s.mu.Lock()
	v, pending := &s.view, s.pending
	doubtful := s.readBeforeClaim || v.record.Run.Held() && v.record.Run.nonce != s.nonce
	stale := v.replies == 0 || v.err != nil || pending != nil || s.failures > 0 || doubtful && !s.viewIsNew
	s.viewIsNew = false
	s.mu.Unlock()
	if stale {
		if err := s.load(ctx); err != nil {
			return err
		}
	}

	wrote, err := s.writeIfNeeded(ctx, pending)
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.pending == pending {
		s.pending = nil
	}
	s.resolveDoubtLocked()
	s.mu.Unlock()
	if wrote || !s.claimInDoubt {
		s.recovered()
	}
	s.reportTakeover()
	s.reportSkip()
	return nil
}

// writeIfNeeded is the part of Maintain that changes the record.
func (s *Schedule) writeIfNeeded(ctx context.Context, pending *registration) (wrote bool, err error) {
	s.mu.Lock()
	current, rules, nonce := s.view, s.terms.Rules, s.nonce
	s.mu.Unlock()
	crashed := func(v *view, now time.Time) bool {
		run := &v.record.Run
		return run.Held() && run.nonce != nonce && !now.Before(v.takeoverAt(now, s.client.steadyNow()))
	}
	needsWrite := func(v *view, now time.Time) bool {
		r := v.record
		return v.version == 0 || r.unsaved || r.ahead(rules, v.readAt) || r.hasMarkToClear(now) || crashed(v, now)
	}
	if current.err == nil && pending == nil && !needsWrite(&current, s.storeNow(&current, s.client.steadyNow())) {
		return false, nil // as it nearly always is, without a copy of the record
	}

	var sent *takeover // by the last try
	defer func() { s.takeover = cmp.Or(sent, s.takeover) }()
	return s.update(ctx, func(r *Record, v *view, now time.Time) (bool, error) {
		sent = nil
		r.rewind(rules, v.readAt)
		registered := s.applyPending(pending, r, now)
		if r.hasMarkToClear(now) {
			r.removedAt, r.forgottenAt = time.Time{}, time.Time{}
		}
		if crashed(v, now) {
			abandoned := r.takeOver(now)
			sent = &takeover{r.Last, abandoned}
			return true, nil
		}
		return registered || needsWrite(v, now), nil
	})
}

// Tidy stores a cursor that plan.Rules.Tidy has changed, unless the record has moved on from the
// given version.
func (s *Schedule) Tidy(ctx context.Context, version int64, c *plan.Cursor) {
	s.mu.Lock()
	edited := s.pending != nil
	s.mu.Unlock()
	if edited { // the cursor may show that edit, which would then be applied twice
		return
	}
	_, s.writeErr = s.update(ctx, func(r *Record, v *view, _ time.Time) (bool, error) {
		r.Backlog, r.Backfill = c.Backlog, c.Backfill
		return v.version == version, nil
	})
}

// resolveDoubtLocked ends the doubt about a claim, once the record has moved on without it.
func (s *Schedule) resolveDoubtLocked() {
	s.claimInDoubt = s.view.record.Run.nonce == s.nonce || s.claimInDoubt && s.view.version == s.doubtedVersion
}

// takeover is a write that ends a crashed run.
type takeover struct {
	run       runlog.Run
	abandoned bool
}

// reportTakeover reports a crash if the record shows that this instance's write ended the run. It
// goes by the record, since the reply to that write may have been lost.
func (s *Schedule) reportTakeover() {
	t := s.takeover
	s.takeover = nil
	if t == nil || !s.currentView().record.Last.CompletedAt.Equal(t.run.CompletedAt) {
		return
	}
	s.listener.Notify(Notice{Kind: TakenOver, Run: t.run})
	if t.abandoned {
		s.listener.Notify(Notice{Kind: RecoveryAbandoned, Run: t.run})
	}
}

// reportSkip reports an occurrence that another instance has taken while this one hosted the schedule.
func (s *Schedule) reportSkip() {
	s.mu.Lock()
	r, nonce, openedAt := s.view.record, s.nonce, s.openedAt
	s.mu.Unlock()
	if r.Run.nonce == nonce {
		return
	}
	running := r.Run.Held() && !r.Run.Manual
	beforeOpen := s.lastAccountedDue.IsZero() && !running && r.Last.CompletedAt.Before(s.storeTime(openedAt))
	skipped := r.DueAt.After(s.lastAccountedDue) && !beforeOpen
	s.lastAccountedDue = r.DueAt
	if !skipped {
		return
	}
	many, earlier := s.client.losses.note(s, r.DueAt)
	s.setReadBeforeClaim(many)
	for _, loser := range earlier {
		loser.setReadBeforeClaim(true)
		loser.listener.Wake()
	}
	s.listener.Notify(Notice{Kind: Skipped, Run: runlog.Run{DueAt: r.DueAt}})
}

func (s *Schedule) setReadBeforeClaim(read bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readBeforeClaim = read
}

// Failed notes a call that failed, and returns how long to wait before the next. Only the first in a
// row is reported.
func (s *Schedule) Failed(err error) time.Duration {
	s.mu.Lock()
	s.failures++
	failures := s.failures
	s.trouble = err
	s.mu.Unlock()
	if failures == 1 && !errors.Is(err, lifecycle.ErrStopped) {
		s.listener.Notify(Notice{Kind: GuardFailed, Err: err})
	}
	return max(retry.Store.Delay(failures), retry.Store.Backoff)
}

func (s *Schedule) recovered() {
	s.mu.Lock()
	failures := s.failures
	s.failures, s.trouble = 0, nil
	s.mu.Unlock()
	if failures > 0 {
		s.listener.Notify(Notice{Kind: GuardRecovered})
	}
}
