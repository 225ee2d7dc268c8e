package belfry

import (
	"context"
	"sync"
	"time"
)

// ledger keeps one schedule's agenda: in memory, or in the guard if it is exclusive. The loop is
// the same over both.
type ledger interface {
	// open begins the schedule, and retrigger notes that its trigger was edited. Neither does I/O.
	open(def *definition, now instant)
	retrigger(def *definition, now instant)

	// read returns what is known, without I/O.
	read(now instant) standing

	// amend and forget carry out the scheduler's methods.
	amend(ctx context.Context, how amendment) (changed bool, err error)
	forget(ctx context.Context) error

	// The rest is for the loop's goroutine alone.

	// refresh makes read fit to act on, or says when to try again.
	refresh(def *definition) (retryAt time.Time, ok bool)
	// claim takes r's occurrence, unless the plan behind it is out of date. The run is then either
	// given back, or held before each attempt and released after the last.
	claim(r *run, now instant) bool
	giveBack(r *run)
	hold(r *run)
	release(r *run)
	// close ends the loop's use of the ledger.
	close()
}

// localLedger is the ledger of a schedule that is not exclusive.
type localLedger struct {
	s *Scheduler

	mu       sync.Mutex
	agenda   agenda
	revision int64
	back     time.Duration // the clock's steps back that the agenda has seen
	follows  bool          // the history moves with those steps
}

// catchUp is called with the lock held, before the agenda is used.
func (b *localLedger) catchUp(now instant) {
	if step := now.back - b.back; step > 0 {
		b.back = now.back
		b.revision++
		if b.follows {
			b.agenda.shift(-step)
		}
		b.agenda.clamp(now.wall, b.follows)
	}
}

func (b *localLedger) change(now instant, how amendment) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.catchUp(now)
	b.revision++
	return how(&b.agenda, now.wall)
}

func (b *localLedger) open(def *definition, now instant) {
	b.change(now, func(a *agenda, now time.Time) bool {
		b.follows = def.countsElapsed()
		return a.began.IsZero() && a.restart(now)
	})
}

func (b *localLedger) retrigger(def *definition, now instant) {
	b.change(now, func(a *agenda, now time.Time) bool {
		b.follows, a.Since = def.countsElapsed(), now
		return true
	})
}

func (b *localLedger) read(now instant) standing {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.catchUp(now)
	return standing{agenda: b.agenda, now: now.wall, revision: b.revision}
}

func (b *localLedger) amend(_ context.Context, how amendment) (bool, error) {
	return b.change(b.s.now(), how), nil
}

func (b *localLedger) forget(context.Context) error {
	b.change(b.s.now(), func(a *agenda, now time.Time) bool { return !a.began.IsZero() && a.restart(now) })
	return nil
}

func (b *localLedger) refresh(*definition) (time.Time, bool) { return time.Time{}, true }

func (b *localLedger) claim(r *run, now instant) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.catchUp(now); !r.holds(b.revision, now.wall) {
		return false
	}
	b.agenda.take(&r.occurrence)
	r.began, r.lag = now, now.wall.Sub(r.start)
	return true
}

func (b *localLedger) giveBack(r *run) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.agenda.untake(&r.occurrence)
}

func (b *localLedger) hold(*run) {}

func (b *localLedger) release(r *run) { b.change(r.ended, (*agenda).complete) }

func (b *localLedger) close() {}
