package belfry

import "time"

// agenda is what decides a schedule's next run, wherever it is kept. Its methods are pure.
type agenda struct {
	History
	began       time.Time // InitialDelay counts from here
	requestedAt time.Time // of a pending RunNow
	paused      bool
	lastManual  bool // the latest run came from RunNow
}

// amendment changes an agenda, and reports whether there was anything to change.
type amendment func(a *agenda, now time.Time) bool

func (a *agenda) pause(time.Time) bool {
	was := a.paused
	a.paused = true
	return !was
}

// resume drops the runs that were to start during the pause. A trigger that had none goes on as if
// there had been no pause.
func (d *definition) resume(a *agenda, now time.Time) bool {
	if !a.paused {
		return false
	}
	if a.paused = false; !d.foreign {
		if next, _ := d.next(&standing{agenda: *a, now: now}, time.Time{}); next.start.After(now) {
			return true
		}
	}
	if t, ok := d.Trigger.(interval); ok && t.kind == every && a.DueAt.IsZero() && !a.began.IsZero() {
		now = t.floor(later(a.Since, a.began.Add(d.InitialDelay)), now) // until its first run, the grid hangs on Since
	}
	a.Since = now
	return true
}

func (a *agenda) request(now time.Time) bool {
	if !a.requestedAt.IsZero() {
		return false
	}
	a.requestedAt = now
	return true
}

// restart drops the history.
func (a *agenda) restart(now time.Time) bool {
	a.History, a.began = History{Since: now}, now
	return true
}

// take marks o as started, so that it is never owed again.
func (a *agenda) take(o *occurrence) {
	if a.lastManual = o.manual; o.manual {
		a.requestedAt = time.Time{}
	} else {
		a.DueAt = o.due
	}
}

// untake undoes take, for a run that never started.
func (a *agenda) untake(o *occurrence) {
	switch {
	case o.manual:
		a.requestedAt = o.due
	case a.DueAt.Equal(o.due):
		a.DueAt = o.previous
	}
}

// complete stamps the end of the run in progress. A manual run does not move the cadence.
func (a *agenda) complete(now time.Time) bool {
	if a.lastManual || a.DueAt.IsZero() {
		return false
	}
	a.CompletedAt = now
	return true
}

// shift moves the history onto a clock that differs by d.
func (a *agenda) shift(d time.Duration) {
	for _, t := range [...]*time.Time{&a.began, &a.Since, &a.DueAt, &a.CompletedAt} {
		if !t.IsZero() {
			*t = t.Add(d)
		}
	}
}

// clamp brings back to now what a step of the clock has left in the future, and reports whether
// there was any. Unless the trigger counts elapsed time, the last occurrence stays where it is, so
// that it is not repeated.
func (a *agenda) clamp(now time.Time, countsElapsed bool) (moved bool) {
	for _, t := range [...]*time.Time{&a.began, &a.Since, &a.CompletedAt, &a.DueAt} {
		if t.After(now) && (countsElapsed || t != &a.DueAt) {
			*t, moved = now, true
		}
	}
	return moved
}
