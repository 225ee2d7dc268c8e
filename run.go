package belfry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/internal/safe"
)

// stuckAfter is how long a job may go on after its context has ended.
const stuckAfter = 5 * time.Second

// run is one occurrence in this process, with all its attempts.
type run struct {
	l      *loop
	def    *definition
	book   ledger
	ctx    context.Context
	cancel context.CancelCauseFunc
	traced context.Context // ctx with the span; nil without one

	began, ended instant
	lag          time.Duration // from when it could first start
	outcome      Outcome       // of the latest attempt
	err          error
	retryAt      time.Time // on a clock that never steps back; zero unless a retry is decided
	final        bool      // no attempt follows
	cutShort     bool      // but one would have, had a stop or a lost claim allowed it

	// Written under the loop's mutex.
	info       ScheduledRun
	attempting bool
	watchdog   clockwork.Timer
	stuck      bool
	reported   bool
}

// begin makes the granted run the loop's own. It returns nil if that is no longer allowed.
func (l *loop) begin(book ledger, g *grant, now instant) *run {
	if g.token != 0 {
		now = l.s.now() // the claim took a round trip
	}
	r := &run{l: l, book: book, began: now, ended: now, lag: g.startedAt.Sub(g.start)}
	r.info = ScheduledRun{
		Name: l.name, DueAt: g.due, PreviousDueAt: g.previous, StartedAt: now.wall,
		Manual: g.manual, Attempt: g.attempt, Token: g.token,
	}
	r.ctx, r.cancel = context.WithCancelCause(l.s.base)

	l.mu.Lock()
	if l.over() || l.book != book {
		l.mu.Unlock()
		r.cancel(nil)
		return nil
	}
	l.inFlight, r.def = r, l.def
	if !g.manual {
		l.owedAt = time.Time{}
	}
	if r.def.tooLate(g) {
		r.outcome, r.final, r.reported = Missed, true, true
		r.err = fmt.Errorf("%v late, which is over MaxLateness (%v)", r.lag, r.def.MaxLateness)
		l.mu.Unlock()
		l.pass(Missed, g.due, r.err)
		l.s.emit(r.event(EventMissed))
		return r
	}
	l.sequence++
	r.info.Sequence, r.attempting = l.sequence, true
	l.tally.startedAt = now.wall
	l.mu.Unlock()
	return r
}

// attempt calls the job once, and leaves the outcome in r.
func (l *loop) attempt(r *run) {
	safe.Do(func() error {
		r.book.hold(r)
		l.s.tracer.begin(r)
		ctx := r.spanned()
		if l.s.hears(EventRunStarted) {
			l.s.emit(Event{Kind: EventRunStarted, Schedule: l.name, Run: r.info})
		}
		if r.def.Timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = clocks.WithTimeout(ctx, l.s.opts.Clock, r.def.Timeout, ErrTimedOut)
			defer cancel()
			defer context.AfterFunc(ctx, r.watcher(r.info.Attempt))()
		}
		err := r.def.job(ctx, r.info)
		r.outcome, r.err = judge(ctx, err)
		return nil
	}, func(panicked error) {
		if panicked != nil {
			r.outcome, r.err = Failed, panicked
		}
		r.ended = l.s.now()
		l.freeSlot()
		l.mu.Lock()
		defer l.mu.Unlock()
		if r.attempting, r.stuck = false, false; r.watchdog != nil {
			r.watchdog.Stop()
			r.watchdog = nil
		}
	})
}

// judge gives the outcome of an attempt that returned err.
func judge(ctx context.Context, err error) (Outcome, error) {
	if err == nil {
		return Succeeded, nil
	}
	_ = err.Error() // a nil pointer in an error panics here, where that counts as the job's panic
	cause := context.Cause(ctx)
	if cause == nil {
		return Failed, err
	}
	if !errors.Is(err, cause) {
		err = fmt.Errorf("%w: %w", cause, err)
	}
	switch {
	case errors.Is(cause, ErrTimedOut):
		return TimedOut, err
	case errors.Is(cause, ErrClaimLost):
		return ClaimLost, err
	}
	return Canceled, err
}

// interrupt ends the run's context, from any goroutine.
func (r *run) interrupt(cause error) {
	r.cancel(cause)
	r.l.mu.Lock()
	attempt := r.info.Attempt
	r.l.mu.Unlock()
	r.watcher(attempt)()
	r.l.alarm.Ring() // it may be between attempts
}

// watcher returns what to call when an attempt's context ends: it reports the job if it goes on.
func (r *run) watcher(attempt int) func() {
	l := r.l
	going := func() bool { return r.attempting && r.info.Attempt == attempt }
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !going() || r.watchdog != nil {
			return
		}
		r.watchdog = l.s.opts.Clock.AfterFunc(stuckAfter, func() {
			l.mu.Lock()
			stuck, info := going(), r.info
			r.stuck = r.stuck || stuck
			l.mu.Unlock()
			if stuck {
				l.s.emit(Event{Kind: EventStuck, Schedule: l.name, Run: info})
			}
		})
	}
}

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
		} else if waited := l.takeSlot(r.def); !waited {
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
	wait := policy.Delay(r.info.Attempt)
	if r.final = r.superseded(r.ended, wait); r.final {
		return false
	}
	r.retryAt = r.ended.wall.Add(r.ended.back).Add(wait)
	if !l.over() {
		l.s.tracer.retrying(r)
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

// report records the run's outcome, once.
func (l *loop) report(r *run) {
	if r.reported {
		return
	}
	l.freeSlot()
	l.mu.Lock()
	r.reported = true
	l.tally.add(r.record())
	l.mu.Unlock()
	r.def.series.ran(r)
	l.s.tracer.end(r)
	if kind := r.outcome.event(); l.s.hears(kind) {
		l.s.emit(r.event(kind))
	}
}

// end frees the loop for the next run.
func (l *loop) end(r *run) {
	l.mu.Lock()
	l.inFlight = nil
	removed, book := l.removed.Load(), l.book
	l.mu.Unlock()
	if removed {
		l.s.left(l.name)
	} else if book != r.book { // Exclusive was changed meanwhile
		_, _ = book.amend(l.s.life.Halted(), (*agenda).complete) // at worst, one fixed delay is short
	}
}

func (r *run) record() RunRecord {
	return RunRecord{
		DueAt: r.info.DueAt, StartedAt: r.began.wall, CompletedAt: r.ended.wall,
		Attempt: r.info.Attempt, Manual: r.info.Manual, Outcome: r.outcome, Err: r.err,
	}
}

func (r *run) duration() time.Duration {
	return max(r.ended.wall.Sub(r.began.wall)+r.ended.back-r.began.back, 0)
}

func (r *run) event(kind EventKind) Event {
	return Event{Kind: kind, Schedule: r.info.Name, Run: r.info, Outcome: r.outcome, Err: r.err, Duration: r.duration()}
}
