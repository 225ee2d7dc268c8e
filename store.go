package belfry

import (
	"context"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/claim"
	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/prefetch"
)

// cursorStore keeps one schedule's cursor: in memory, or in the guard if the schedule is exclusive.
// The loop is the same over both.
type cursorStore interface {
	// These do no I/O, and are safe from any goroutine.

	open(now instant) // begins the schedule, unless it has begun
	redefine(def *definition, edited bool, now instant)
	read(now instant) position
	nextRenewal() time.Time // of a lease that is being kept, or zero
	prefetch() (junk byte)  // for a burst

	// When Exclusive is changed, one store hands the cursor over and a new one inherits it.
	handOver(now instant) plan.Cursor
	inherit(c plan.Cursor, now instant)

	// These carry out the scheduler's methods, and are safe from any goroutine.

	amend(ctx context.Context, how amendment) (changed bool, err error)
	forget(ctx context.Context, running bool) error
	sharedSchedule() *claim.Schedule // nil if there is no record to read

	// The rest is for the loop's goroutine.

	// refresh makes read fit to act on, or says when to try again.
	refresh() (retryAt time.Time, ok bool)
	// tidy stores a cursor that has been tidied, unless the store has moved on from that version.
	tidy(version int64, c plan.Cursor)
	// prepare does what it can for a claim ahead of its time.
	prepare()
	// claim takes r's occurrence, unless its plan is out of date. The run is then either given back,
	// or noted before each attempt and released after the last.
	claim(r *run, now instant) bool
	giveBack()
	noteProgress(r *run) (stored bool) // is also called, from any goroutine, when the job is found stuck
	release(r *run)

	// close ends the loop's use of the store. It is followed by markRemoved if the schedule has been
	// removed, and by withdrawTo if it goes on without the guard.
	close()
	markRemoved(at instant)
	withdrawTo(successor cursorStore)
}

// amendment changes a cursor, and reports whether there was anything to change.
type amendment func(c *plan.Cursor, now time.Time) (changed bool, err error)

// position is where a schedule stands, on the clock of its store. In memory, the only part of the
// status that is set is the version.
type position struct {
	plan.Input
	claim.Status
}

// local puts t, if it is set, on the scheduler's clock.
func (p *position) local(t time.Time) time.Time {
	if t.IsZero() || p.Skew == 0 {
		return t
	}
	return t.Add(-p.Skew)
}

// localStore has the cursor of a schedule that is not exclusive.
type localStore struct {
	s *Scheduler

	mu      sync.Mutex
	rules   *plan.Rules
	cursor  plan.Cursor
	version int64         // changes whenever a plan may have become wrong
	back    time.Duration // the clock's steps back that the cursor has followed
}

// followClockLocked is called before the cursor is used.
func (m *localStore) followClockLocked(now instant) {
	step := now.back - m.back
	if step <= 0 {
		return
	}
	m.back = now.back
	m.version++
	if m.rules.Trigger.Period > 0 {
		m.cursor.Shift(-step) // an interval keeps its pace
	}
	m.rules.Rewind(&m.cursor, now.wall)
}

// change calls fn with the lock held, and puts all earlier plans out of date.
func (m *localStore) change(now instant, fn func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClockLocked(now)
	m.version++
	fn()
}

func (m *localStore) open(now instant) {
	m.change(now, func() {
		if m.cursor.Began.IsZero() {
			m.cursor.Began, m.cursor.Since = now.wall, now.wall
		}
	})
}

func (m *localStore) redefine(def *definition, edited bool, now instant) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClockLocked(now)
	old := m.rules.Trigger.Text
	m.rules = &def.rules
	if edited {
		m.version++
	}
	if m.rules.Trigger.Text != old {
		m.rules.Edit(&m.cursor, old, now.wall)
		m.cursor.DueAt = inZone(m.cursor.DueAt, now.wall.Location()) // or an interval would keep the old zone
	}
	if !def.CatchUp {
		m.cursor.Backlog = nil
	}
}

func (m *localStore) read(now instant) (at position) {
	m.mu.Lock()
	m.followClockLocked(now)
	at.Cursor, at.Now, at.Version = m.cursor, now.wall, m.version
	m.mu.Unlock()
	return at
}

func (m *localStore) handOver(now instant) (c plan.Cursor) {
	m.change(now, func() { c = m.cursor })
	return c
}

func (m *localStore) inherit(c plan.Cursor, now instant) {
	m.change(now, func() {
		m.cursor = c
		m.rules.Rewind(&m.cursor, now.wall) // the guard's clock may be ahead
	})
}

func (m *localStore) amend(_ context.Context, how amendment) (changed bool, err error) {
	now := m.s.now()
	m.change(now, func() { changed, err = how(&m.cursor, now.wall) })
	return changed, err
}

func (m *localStore) forget(_ context.Context, running bool) error {
	now := m.s.now()
	m.change(now, func() {
		if m.cursor.Began.IsZero() {
			m.cursor.CancelBackfill()
		} else {
			m.rules.Forget(&m.cursor, now.wall, running)
		}
	})
	return nil
}

func (m *localStore) tidy(version int64, c plan.Cursor) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.version == version {
		m.cursor = c
	}
}

func (m *localStore) claim(r *run, now instant) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.followClockLocked(now)
	if m.version != r.version || !r.step.HoldsAt(now.wall) {
		return false
	}
	m.version++
	m.rules.Take(&m.cursor, &r.step.Run)
	r.granted(claim.Grant{Attempt: 1, At: now.wall}, now)
	return true
}

func (m *localStore) release(r *run) {
	m.change(r.ended, func() { m.cursor.Finish(&r.step.Run, r.ended.wall) })
}

func (m *localStore) prefetch() byte { return prefetch.Value(m) }

// The rest has nothing to do in memory. A run is given back only by a loop that is over, and the
// cursor ends with that.

func (m *localStore) refresh() (time.Time, bool)      { return time.Time{}, true }
func (m *localStore) nextRenewal() time.Time          { return time.Time{} }
func (m *localStore) sharedSchedule() *claim.Schedule { return nil }
func (m *localStore) prepare()                        {}
func (m *localStore) giveBack()                       {}
func (m *localStore) noteProgress(*run) bool          { return true }
func (m *localStore) close()                          {}
func (m *localStore) markRemoved(instant)             {}
func (m *localStore) withdrawTo(cursorStore)          {}
