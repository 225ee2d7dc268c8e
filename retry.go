package belfry

import (
	"time"

	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/internal/safe"
)

// awaitRetry waits until another attempt may start, and reports whether one is to.
func (l *loop) awaitRetry(r *run) bool {
	if r.final || r.retryAt.IsZero() && !l.decideRetry(r) {
		return false
	}
	for {
		now := l.s.now()
		r.cutShort = l.isOver() || r.ctx.Err() != nil
		if r.cutShort || r.isSuperseded(now, 0) {
			r.final = true
			return false
		}
		_, store := l.current()
		wait := r.retryAt.Sub(now.steady())
		switch {
		case !r.info.Manual && store.read(now).Paused: // which only postpones a schedule that catches up
			l.sleepUntil(time.Time{})
		case wait > 0:
			l.sleepUntil(now.wall.Add(wait))
		case l.takeSlot(r.def) && l.beginRetry(r, now):
			return true
		}
	}
}

// beginRetry counts the next attempt, and reports whether it may start. One that could be recovered
// waits until the guard has its number, or a recovery would use that number again.
func (l *loop) beginRetry(r *run, now instant) bool {
	l.mu.Lock()
	r.info.Attempt++
	l.mu.Unlock()
	mustWait := !r.store.noteProgress(r) && r.def.Recover || r.ctx.Err() != nil

	l.mu.Lock()
	defer l.mu.Unlock()
	if mustWait {
		r.info.Attempt--
		r.retryAt = now.steady().Add(time.Second)
		return false
	}
	r.info.StartedAt, r.attempting, r.retryAt = now.wall, true, time.Time{}
	return true
}

// sleepUntil waits, without the group's slot, for the given time or for a change to the schedule.
func (l *loop) sleepUntil(wake time.Time) {
	l.freeSlot()
	l.s.alarms.Set(&l.alarm, wake)
	l.alarm.Wait(nil)
}

// decideRetry sets the time of the next attempt, if the policy and the schedule allow one.
func (l *loop) decideRetry(r *run) bool {
	policy := retry.Policy(r.def.Retry)
	if r.outcome != Failed && r.outcome != TimedOut || !policy.Allows(r.info.Attempt, r.err) {
		r.final, r.cutShort = true, r.outcome == Canceled || r.outcome == ClaimLost
		return false
	}
	wait := policy.DelayAfter(r.info.Attempt, r.err)
	r.final = r.isSuperseded(r.ended, wait)
	if r.final {
		return false
	}
	r.retryAt = r.ended.steady().Add(wait)
	if !l.isOver() {
		l.s.emit(Event{Kind: EventRetrying, Schedule: l.name, Run: r.info, Outcome: r.outcome, Err: r.err, Duration: wait})
	}
	return true
}

// isSuperseded reports whether the run's retries should end, if the next would come after wait.
func (r *run) isSuperseded(now instant, wait time.Duration) bool {
	def, store := r.l.current()
	at := store.read(now)
	inBackfill := r.info.Backfill != ""
	switch {
	case inBackfill && store == r.store && !at.Backfilling(&r.step.Run): // it has been cancelled
		return true
	case def.CatchUp || inBackfill && r.def.Retry.MaxAttempts > 0: // no later run stands in for this one
		return false
	case at.Paused:
		return !r.info.Manual
	}

	var nextIsDue bool
	safe.Do(func() (err error) {
		nextIsDue, err = def.rules.DueBy(at.Cursor, at.Now.Add(wait))
		return err
	}, func(err error) { r.final = err != nil }) // the next plan parks the schedule
	return r.final || nextIsDue
}
