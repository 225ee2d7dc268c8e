package claim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// Grant is a run that this instance has won.
type Grant struct {
	Attempt int
	Token   uint64
	At      time.Time // on the store's clock
}

// Prepare allocates the memory for the next claim. Doing so ahead of time takes a third off what a crowd
// of claims allocates, and so off the chance of a collection, which would delay them by half.
func (s *Schedule) Prepare() {
	if s.nextRecord == nil {
		s.nextRecord, s.nextBuffer = new(Record), s.currentView().record.newBuffer()
	}
}

// Claim asks for a run that was planned from the given version of the record. If it is granted, the
// caller either gives it back, or holds it and then releases it.
func (s *Schedule) Claim(ctx context.Context, step *plan.Step, version int64) (Grant, bool) {
	s.mu.Lock()
	v, terms, nonce, edited := s.view, s.terms, s.nonce, s.pending != nil
	s.mu.Unlock()
	s.heldSince = s.client.clock.Now()
	now := s.storeNow(&v, s.client.steady(s.heldSince))
	if edited || v.err != nil || v.version != version || !step.HoldsAt(now) {
		return Grant{}, false
	}

	// A record that already shows this nonce is a grant whose reply was lost or slow. It is
	// renewed first, so that the job starts with most of a lease.
	s.Prepare()
	r, buffer := s.nextRecord, s.nextBuffer
	s.nextRecord, s.nextBuffer = nil, nil
	*r = *v.record
	recognised := r.Run.nonce == nonce
	if recognised {
		r.Run.renewedAt, r.Run.StartedAt = now, now
	} else {
		r.grant(step, terms, holder{s.client.instance, nonce}, now)
	}
	s.client.rush.beginClaim()
	defer s.client.rush.endClaim()
	applied, err := s.write(ctx, version, r, buffer, now)
	took := s.client.clock.Since(s.heldSince)
	slow := took > r.Run.lease/2
	if applied && slow && recognised {
		err = fmt.Errorf("the guard took %v to answer, which is over half the lease of %v", took, r.Run.lease)
	}
	if err != nil {
		s.writeErr, s.claimInDoubt, s.doubtedVersion = err, !errors.Is(err, lifecycle.ErrStopped), version
		return Grant{}, false
	}

	s.mu.Lock()
	s.readBeforeClaim, s.viewIsNew = s.readBeforeClaim && !applied, true
	s.resolveDoubtLocked()
	s.mu.Unlock()
	if !applied || slow {
		return Grant{}, false
	}
	s.claimInDoubt, s.lastAccountedDue = false, r.DueAt
	s.recovered()
	return Grant{Attempt: r.Run.Attempt, Token: r.Token, At: now.Add(took)}, true
}

// Job is a granted run, as its claim sees it. Its methods are called from any goroutine.
type Job interface {
	Progress() (attempt int, stuck bool)
	ClaimLost() // must not block
}

// Hold renews the claim until it is released or given back.
func (s *Schedule) Hold(job Job) {
	renew := func(ctx context.Context) error {
		err := s.Renew(ctx, job)
		switch {
		case err == nil || errors.Is(err, lease.ErrGone):
			s.recovered()
		case !errors.Is(err, context.Canceled):
			s.Failed(err)
		}
		return err
	}
	s.keeper = lease.Keep(s.client.clock, s.currentView().record.Run.lease, s.heldSince, renew, job.ClaimLost)
}

// Renew extends the lease now, and stores the job's progress. It returns lease.ErrGone if the claim
// is no longer this instance's.
func (s *Schedule) Renew(ctx context.Context, job Job) error {
	held, err := s.whileHeld(ctx, func(r *Record, now time.Time) {
		attempt, stuck := job.Progress()
		r.Run.renewedAt, r.Run.Attempt, r.Run.Stuck = now, max(r.Run.Attempt, attempt), stuck
	})
	if err == nil && !held {
		return lease.ErrGone
	}
	return err
}

// NextRenewal is on the client's clock, and zero unless a lease is being renewed with success.
func (s *Schedule) NextRenewal() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	run := &s.view.record.Run
	if run.nonce != s.nonce || s.trouble != nil {
		return time.Time{}
	}
	return run.renewedAt.Add(run.lease/3 - s.skew.Offset())
}

// whileHeld changes the record as long as it shows this instance's nonce, and reports whether it
// did. A write that loses to another, such as a pause, is made again.
func (s *Schedule) whileHeld(ctx context.Context, change func(r *Record, now time.Time)) (bool, error) {
	s.mu.Lock()
	nonce, pending, unreadable := s.nonce, s.pending, s.view.err != nil
	s.mu.Unlock()
	if unreadable {
		if err := s.load(ctx); err != nil {
			return false, err
		}
	}
	return s.update(ctx, func(r *Record, _ *view, now time.Time) (bool, error) {
		held := r.Run.nonce == nonce
		if held {
			change(r, now)
			s.applyPending(pending, r, now) // an edit during a long run must outlive a stop or a crash
		}
		return held, nil
	})
}

// GiveBack returns a grant whose job never started. After an error, try again or call Abandon.
func (s *Schedule) GiveBack(ctx context.Context) error {
	_, err := s.endClaim(ctx, func(r *Record, _ time.Time) { r.giveBack() })
	return err
}

// GiveWay waits a moment, if very many claims are on their way. Call it before Archive and Release.
func (s *Schedule) GiveWay() { s.client.rush.wait() }

// Archive copies the recent runs to pages if there are enough, so that Release can drop them from
// the record. If it fails they stay there, and the next holder tries again.
func (s *Schedule) Archive(ctx context.Context) {
	s.mu.Lock()
	history, nonce, healthy := s.view.record.History, s.nonce, s.trouble == nil
	s.mu.Unlock()
	// That is about four runs. The nonce varies it, so that schedules which are due together do not
	// all write their pages at the same time.
	enough := 200 + int(nonce%300)
	if healthy && len(history.recent) >= enough && s.client.archive(ctx, s.name, history) == nil {
		s.archived = History{id: history.id, count: history.count}
	}
}

// Release ends the claim on a run that ended the given time ago. After an error, try again or call
// Abandon.
func (s *Schedule) Release(ctx context.Context, end Ending, ago time.Duration) error {
	var abandoned *Notice
	released, err := s.endClaim(ctx, func(r *Record, now time.Time) {
		if r.History.id == s.archived.id {
			r.History.dropBefore(s.archived.count)
		}
		abandoned = nil
		if r.release(end, timeorder.Earlier(now, timeorder.Later(now.Add(-ago), r.Run.StartedAt))) {
			abandoned = &Notice{Kind: RecoveryAbandoned, Run: r.Last}
		}
	})
	if released && abandoned != nil {
		s.listener.Notify(*abandoned)
	}
	return err
}

func (s *Schedule) endClaim(ctx context.Context, change func(r *Record, now time.Time)) (bool, error) {
	if keeper := s.keeper; keeper != nil {
		s.keeper = nil
		keeper.Stop()
	}
	released, err := s.whileHeld(ctx, change)
	if err == nil {
		s.Abandon()
		s.recovered()
	}
	return released, err
}

// Abandon stops counting a claim as this instance's. If the record still shows it, it expires as
// after a crash.
func (s *Schedule) Abandon() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nonce, s.viewIsNew = newNonce(), true
}

// Close stores an edit that is still pending, and gives back a claim that may have been granted
// unseen. For such a claim it writes in any case, so that a request still on its way is refused. If
// that fails, the claim expires.
func (s *Schedule) Close(ctx context.Context) {
	s.mu.Lock()
	edit := s.pending
	s.mu.Unlock()
	if edit != nil && !edit.addedAt.IsZero() {
		edit = nil // this instance never took part, and a stop need not wait for it
	}
	if !s.claimInDoubt && edit == nil {
		return
	}
	_, _ = s.update(ctx, func(r *Record, v *view, now time.Time) (bool, error) {
		if r.Run.nonce == s.nonce {
			r.giveBack()
		}
		edited := s.applyPending(edit, r, now)
		return v.version != 0 && (s.claimInDoubt || edited), nil
	})
}

// Leave notes in the record that this instance removed the schedule the given time ago.
func (s *Schedule) Leave(ctx context.Context, ago time.Duration) error {
	_, err := s.leave(ctx, ago, false)
	return err
}

// Withdraw is Leave for a schedule that goes on here, but is no longer exclusive. It takes the pending
// request and backfill out of the record, so that they run once, and returns them in a cursor.
func (s *Schedule) Withdraw(ctx context.Context) (plan.Cursor, error) { return s.leave(ctx, 0, true) }

func (s *Schedule) leave(ctx context.Context, ago time.Duration, takeRequests bool) (taken plan.Cursor, err error) {
	if err := s.load(ctx); err != nil {
		return taken, err
	}
	s.mu.Lock()
	pending := s.pending
	s.mu.Unlock()
	s.client.noteDropped(s.name)
	_, err = s.repair(ctx, func(r *Record, v *view, now time.Time) (bool, error) {
		if takeRequests {
			s.applyPending(pending, r, now) // which may have requests that never reached the record
			taken = plan.Cursor{RequestedAt: r.RequestedAt, Backfill: r.Backfill}
			r.RequestedAt, r.Backfill = time.Time{}, nil
		}
		r.remove(now.Add(-ago))
		return v.version != 0 && v.err == nil, nil
	})
	if err != nil {
		return plan.Cursor{}, err
	}
	return taken, nil
}
