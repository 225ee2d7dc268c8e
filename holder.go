package belfry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
)

func (b *sharedLedger) claim(r *run, _ instant) bool {
	b.mu.Lock()
	v, edited := b.view, b.edit != nil
	b.mu.Unlock()
	now := v.now(b.s.opts.Clock.Now())
	if edited || v.err != nil || !r.holds(v.version, now) {
		return false
	}
	// A stop lets the claim finish: were it granted unseen, nobody would run the occurrence.
	ctx, cancel := b.s.life.Grace()
	defer cancel()

	// A record that already shows this nonce is a grant whose reply was lost or slow. It is
	// renewed first, so that the job starts with most of a lease.
	recognised := v.run.nonce == b.nonce
	if recognised {
		v.run.renewedAt, v.run.startedAt = now, now
	} else {
		v.grant(r.occurrence, r.def.text, holder{b.nonce, b.s.opts.Instance, r.def.Lease, r.def.Recover}, now)
	}
	b.heldSince = b.s.opts.Clock.Now()
	applied, err := b.write(ctx, v.version, &v.record, now)
	took := b.s.opts.Clock.Since(b.heldSince)
	slow := took > v.run.lease/2
	if applied && slow && recognised {
		err = fmt.Errorf("the guard took %v to answer, which is over half the lease of %v", took, v.run.lease)
	}
	if err != nil {
		b.refused, b.unsure, b.unsureOf = err, !errors.Is(err, ErrStopped), v.version
		return false
	}

	b.mu.Lock()
	b.hangBack, b.fresh = b.hangBack && !applied, true
	b.resolve()
	b.mu.Unlock()
	if !applied || slow {
		return false
	}
	b.unsure, b.accounted = false, v.DueAt
	b.mended()
	r.info.Attempt, r.info.Token = v.run.attempt, v.token
	r.began, r.lag = b.s.now(), now.Add(took).Sub(r.start)
	return true
}

// hold keeps the lease from the first attempt on, and stores the number of each later one.
func (b *sharedLedger) hold(r *run) {
	if b.keeper != nil {
		ctx, cancel := context.WithTimeout(r.ctx, guardTimeout)
		defer cancel()
		if err := b.renew(ctx, r.info.Attempt); errors.Is(err, lease.ErrGone) {
			r.interrupt(ErrClaimLost)
		}
		return
	}
	b.mu.Lock()
	length := b.view.run.lease
	b.mu.Unlock()
	b.keeper = lease.Keep(b.s.opts.Clock, length, b.heldSince,
		func(ctx context.Context) error { return b.renew(ctx, 0) },
		func() { r.interrupt(ErrClaimLost) })
}

func (b *sharedLedger) renew(ctx context.Context, attempt int) error {
	held, err := b.whileHeld(ctx, func(r *record, now time.Time) {
		r.run.renewedAt, r.run.attempt = now, max(r.run.attempt, attempt)
	})
	switch {
	case errors.Is(err, context.Canceled):
	case err != nil:
		b.failed(err)
	case !held:
		return lease.ErrGone
	default:
		b.mended()
	}
	return err
}

// whileHeld changes the record as long as it shows this loop's nonce, and reports whether it did.
// A write that loses to another, such as a pause, is made again.
func (b *sharedLedger) whileHeld(ctx context.Context, change func(r *record, now time.Time)) (bool, error) {
	if b.snapshot().err != nil {
		if err := b.load(ctx); err != nil {
			return false, err
		}
	}
	return b.update(ctx, false, func(v *view, now time.Time) bool {
		held := v.run.nonce == b.nonce
		if held {
			change(&v.record, now)
		}
		return held
	})
}

func (b *sharedLedger) giveBack(*run) {
	b.letGo(func(r *record, _ time.Time) { r.giveBack() })
}

func (b *sharedLedger) release(r *run) {
	if keeper := b.keeper; keeper != nil {
		b.keeper = nil
		keeper.Stop()
	}
	var gaveUp bool
	var last RunRecord
	released := b.letGo(func(rec *record, now time.Time) {
		at := b.s.now()
		ago := at.wall.Sub(r.ended.wall) + at.back - r.ended.back
		rec.run.attempt = max(rec.run.attempt, r.info.Attempt)
		ended := earlier(now, later(now.Add(-ago), rec.run.startedAt))
		gaveUp, last = rec.release(r.outcome, r.err, r.cutShort, ended), rec.last
	})
	if released && gaveUp {
		b.reportLoss(EventRecoveryAbandoned, last)
	}
}

// letGo makes the write that ends a claim. It tries until that succeeds, another holder shows, or
// the grace of a stop is over; the claim then expires as after a crash.
func (b *sharedLedger) letGo(change func(r *record, now time.Time)) (released bool) {
	ctx, cancel := b.s.life.Grace()
	defer cancel()
	for ctx.Err() == nil {
		var err error
		if released, err = b.whileHeld(ctx, change); err == nil {
			b.mended()
			break
		}
		b.s.alarms.Set(&b.l.alarm, b.failed(err))
		b.l.alarm.Wait(ctx.Done())
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nonce, b.fresh = uint64(ident.NewVersion()), true
	return released
}

// close gives back a claim that may have been granted unseen. It writes in any case, so that a
// request still on its way is refused.
func (b *sharedLedger) close() {
	if !b.unsure {
		return
	}
	ctx, cancel := b.s.life.Grace()
	defer cancel()
	_, _ = b.update(ctx, false, func(v *view, _ time.Time) bool { // failing that, it expires
		if v.run.nonce == b.nonce {
			v.giveBack()
		}
		return v.version != 0
	})
}
