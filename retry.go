package belfry

import (
	"time"

	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/internal/safe"
)

// awaitRetry waits until another attempt may start, and reports whether one is to.
func (l *loop) awaitRetry(r *run) bool {
	if r.final {
		return false
	}
	if r.retryAt.IsZero() && !l.decideRetry(r) {
		return false
	}
	for {
		now := l.s.now()
		wait := r.retryAt.Sub(now.wall.Add(now.back))
		if r.cutShort = l.over() || r.ctx.Err() != nil; r.cutShort || r.superseded(now, 0) {
			r.final = true
			return false
		}
		if wait > 0 {
			l.s.alarms.Set(&l.alarm, now.wall.Add(wait))
			l.alarm.Wait(nil)
		} else if l.takeSlot(r.def) {
			l.mu.Lock()
			defer l.mu.Unlock()
			r.info.Attempt++
			r.info.StartedAt, r.attempting, r.retryAt = now.wall, true, time.Time{}
			return true
		}
	}
}

// decideRetry sets the time of the next attempt, if the policy and the schedule allow one.
func (l *loop) decideRetry(r *run) bool {
	policy := retry.Policy(r.def.Retry)
	if r.outcome != Failed && r.outcome != TimedOut || !policy.Allows(r.info.Attempt, r.err) {
		r.final, r.cutShort = true, r.outcome == Canceled || r.outcome == ClaimLost
		return false
	}
	wait := policy.DelayAfter(r.info.Attempt, r.err)
	if r.final = r.superseded(r.ended, wait); r.final {
		return false
	}
	r.retryAt = r.ended.wall.Add(r.ended.back).Add(wait)
	if !l.over() {
		l.s.emit(Event{Kind: EventRetrying, Schedule: l.name, Run: r.info, Outcome: r.outcome, Err: r.err, Duration: wait})
	}
	return true
}

// superseded reports whether the schedule has been paused, or its next occurrence comes within wait.
func (r *run) superseded(now instant, wait time.Duration) bool {
	def, _ := r.l.current()
	st := r.book.read(now)
	if st.paused {
		return !r.info.Manual
	}
	st.now = st.now.Add(wait)
	st.complete(st.now)
	var next occurrence
	safe.Do(func() (err error) {
		next, err = def.next(&st, time.Time{})
		return err
	}, func(err error) { r.final = err != nil }) // the next plan parks the schedule
	return r.final || !next.due.IsZero() && !next.due.After(st.now)
}
