package belfry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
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

	// The plan, on the ledger's clock.
	occurrence
	revision int64
	expires  time.Time
	wake     time.Time // on the scheduler's clock; zero if the run was due when planned

	began, ended instant
	lag          time.Duration // from when it could first start
	err          error         // of the latest attempt, as is outcome
	outcome      Outcome
	final        bool // no attempt follows
	cutShort     bool // but one would have, had a stop or a lost claim allowed it

	// Written under the loop's mutex once the run has begun.
	attempting bool
	stuck      bool
	reported   bool
	info       ScheduledRun
	watchdog   clockwork.Timer

	errand  sync.WaitGroup // for a first attempt on another goroutine
	retryAt time.Time      // on a clock that never steps back; zero unless a retry is decided
}

// prepare does all that can be done for a run before its time.
func (l *loop) prepare(def *definition, book ledger, st *standing, p *plan) *run {
	zone := def.zone(p.next.due)
	r := &run{
		l: l, def: def, book: book, occurrence: p.run, revision: st.revision, expires: p.expires, wake: st.local(p.wake),
		info: ScheduledRun{Name: l.name, DueAt: p.run.due.In(zone), Manual: p.run.manual, Attempt: 1},
	}
	if !p.run.previous.IsZero() {
		r.info.PreviousDueAt = p.run.previous.In(zone)
	}
	r.ctx, r.cancel = context.WithCancelCause(l.s.base)
	return r
}

// holds reports whether a ledger that is at the given revision and time would plan r again.
func (r *run) holds(revision int64, now time.Time) bool {
	return revision == r.revision && (r.wake.IsZero() || !now.Before(r.start)) && (r.expires.IsZero() || now.Before(r.expires))
}

// begin makes a claimed run the loop's own, unless that is no longer allowed.
func (l *loop) begin(r *run) bool {
	l.mu.Lock()
	if l.over() || l.book != r.book {
		l.mu.Unlock()
		return false
	}
	l.inFlight, r.def, r.info.StartedAt = r, l.def, r.began.wall
	if !r.manual {
		l.owedAt = time.Time{}
	}
	// What was asked for by hand is never too late, nor is what was begun and must be finished.
	if r.def.MaxLateness > 0 && r.lag > r.def.MaxLateness && !r.manual && r.info.Attempt == 1 {
		r.outcome, r.ended, r.final, r.reported = Missed, r.began, true, true
		l.mu.Unlock()
		l.miss(r)
		return true
	}
	l.sequence++
	r.info.Sequence, r.attempting = l.sequence, true
	l.mu.Unlock()
	return true
}

func (l *loop) miss(r *run) {
	r.err = fmt.Errorf("%v late, which is over MaxLateness (%v)", r.lag, r.def.MaxLateness)
	l.pass(Missed, r.due, r.err)
	r.emit(EventMissed)
}

// attempt calls the job once, and leaves the outcome in r.
func (l *loop) attempt(r *run) {
	safe.Do(r.call, func(panicked error) {
		if panicked != nil {
			r.outcome, r.err = Failed, panicked
		}
		r.ended = l.s.now()
		l.freeSlot()
		l.s.tracer.attempted(r)
		l.mu.Lock()
		defer l.mu.Unlock()
		if r.attempting, r.stuck = false, false; r.watchdog != nil {
			r.watchdog.Stop()
			r.watchdog = nil
		}
	})
}

// call is the part of an attempt that user code can cut short.
func (r *run) call() error {
	s := r.l.s
	r.book.hold(r)
	if s.tracer != nil {
		s.tracer.begin(r)
	}
	if s.hears(EventRunStarted) {
		r.emit(EventRunStarted)
	}
	ctx := r.spanned()
	if r.def.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = clocks.WithTimeout(ctx, s.opts.Clock, r.def.Timeout, ErrTimedOut)
		defer cancel()
		defer context.AfterFunc(ctx, r.watcher(r.info.Attempt))()
	}
	r.outcome, r.err = judge(ctx, r.def.job(ctx, r.info))
	if r.outcome == Failed && s.life.CutShort(r.err) {
		r.outcome = Canceled
	}
	return nil
}

// judge gives the outcome of an attempt that returned err.
func judge(ctx context.Context, err error) (Outcome, error) {
	if err == nil {
		return Succeeded, nil
	}
	safe.Probe(err)
	cause := context.Cause(ctx)
	if cause == nil {
		return Failed, err
	}
	err = lifecycle.Because(cause, err)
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
		r.emit(kind)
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

func (r *run) emit(kind EventKind) {
	e := Event{Kind: kind, Schedule: r.info.Name, Run: r.info}
	if kind != EventRunStarted {
		e.Outcome, e.Err, e.Duration = r.outcome, r.err, r.duration()
	}
	r.l.s.emit(e)
}
