package plan

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
)

// Resume ends a pause, and reports whether there was one. Unless the schedule catches up, the runs
// that were to start in the pause are dropped.
func (r *Rules) Resume(c *Cursor, now time.Time) bool {
	if !c.Paused {
		return false
	}
	c.Paused = false
	if r.CatchUp {
		return true
	}
	if !r.Trigger.Custom {
		var next Occurrence
		_ = r.forAnyGoroutine().next(&next, c, now, false, nil)
		if next.StartAt.After(now) {
			return true // it goes on as if there had been no pause
		}
	}
	r.skipTo(c, now)
	return true
}

// Forget restarts the cursor. If the last occurrence is still current, as it is while its job runs,
// a trigger that has no other does not owe it again.
func (r *Rules) Forget(c *Cursor, now time.Time, lastIsCurrent bool) {
	last := c.DueAt
	c.Restart(now)
	if r.Trigger.Once && lastIsCurrent {
		c.DueAt = last
	}
}

// skipTo drops what is due up to now, and keeps an interval on its grid.
func (r *Rules) skipTo(c *Cursor, now time.Time) {
	if r.Trigger.WaitsFirst && c.DueAt.IsZero() && !c.Began.IsZero() {
		// Until its first run, the grid hangs on Since.
		h := r.history(c)
		now = h.Since.Add(max(now.Sub(h.Since), 0) / r.Trigger.Period * r.Trigger.Period)
	}
	c.Since, c.Carried = now, nil
}

// SkipAbsence takes up a schedule that was removed while it had the trigger with the given text, and
// added again later. Nothing is owed for the time between. If r has another trigger, call Edit next.
func (r *Rules) SkipAbsence(c *Cursor, oldTrigger string, removedAt, addedAt time.Time) {
	if !addedAt.After(removedAt) {
		return
	}
	old := *r.forAnyGoroutine()
	old.Trigger, _ = old.find(oldTrigger)
	if !old.Trigger.Custom {
		h := old.history(c)
		if due := old.Trigger.next(h, addedAt); due.After(addedAt) || !due.After(removedAt) {
			return // no occurrence fell in that time
		}
	}
	if r.CatchUp && !old.Trigger.FixedDelay {
		old.keepBacklog(c, old.Trigger.Text, removedAt)
	}
	old.skipTo(c, timeorder.Later(c.Since, addedAt))
}

// Edit notes that r's trigger replaced the one with the given text, at the given time. The new
// trigger owes nothing from before. What both owe is still owed; and if the schedule catches up, so
// is all that the old one did.
func (r *Rules) Edit(c *Cursor, oldTrigger string, at time.Time) {
	r = r.forAnyGoroutine()
	old, found := r.find(oldTrigger)
	switch {
	case c.Began.IsZero() || oldTrigger == "": // it has not run under any trigger
	case r.CatchUp && !old.FixedDelay:
		r.keepBacklog(c, oldTrigger, at)
	case found:
		c.Carried = r.owedByBoth(c, &old, at)
	default:
		c.Carried = nil
	}
	c.Since = timeorder.Later(c.Since, at)
}

// keepBacklog moves to the backlog what a trigger owes up to the given time.
func (r *Rules) keepBacklog(c *Cursor, trigger string, through time.Time) {
	h := r.history(c)
	span := Span{Trigger: trigger, History: h, Through: through}
	t, _ := r.find(trigger)
	if t.Custom || t.Calendars > 0 || !span.first(&t).IsZero() { // the user's code is left for Tidy to ask
		c.Backlog = append(slices.Clip(c.Backlog), span)
	}
}

// owedByBoth returns the latest occurrence up to the given time that the old trigger owes and the
// new one has too, or nil.
func (r *Rules) owedByBoth(c *Cursor, old *Trigger, at time.Time) *Occurrence {
	h := r.history(c)
	var earlierOnes Passed
	if c.hasCarried() {
		earlierOnes = c.Carried.including()
	}

	// Each trigger in turn names its latest occurrence that is not after the other's.
	const maxTurns = 1000
	limit := at
	for range maxTurns {
		ofOld := old.next(h, limit)
		if ofOld.IsZero() || ofOld.After(limit) {
			break
		}
		ofNew := r.Trigger.next(h, ofOld)
		if ofNew.IsZero() || ofNew.After(ofOld) {
			break
		}
		if ofNew.Equal(ofOld) {
			first := old.first(h)
			if n := old.count(h.Since, first, ofOld, MaxPassed); n > 0 {
				earlierOnes = earlierOnes.then(Passed{First: first, Count: n})
			}
			return &Occurrence{DueAt: ofOld, Passed: earlierOnes}
		}
		limit = ofNew
	}

	// One that an earlier edit carried stays, if this trigger has it as well.
	if c.hasCarried() {
		due := c.Carried.DueAt
		if r.Trigger.first(History{Since: due.Add(-1), DueAt: c.DueAt, CompletedAt: c.CompletedAt}).Equal(due) {
			return c.Carried
		}
	}
	return nil
}

// Tidy drops the parts of the backlog that have no occurrence left, and a backfill that has none,
// and reports whether there were any. Call it while no run is in flight. It may panic as Plan may.
func (r *Rules) Tidy(c *Cursor) (changed bool) {
	isSpent := func(s Span) bool {
		t, _ := r.find(s.Trigger)
		return s.first(&t).IsZero()
	}
	if r.CatchUp && slices.ContainsFunc(c.Backlog, isSpent) {
		c.Backlog, changed = slices.DeleteFunc(slices.Clone(c.Backlog), isSpent), true
	}
	if c.Backfill != nil && isSpent(c.Backfill.Rest) {
		c.Backfill, changed = nil, true
	}
	return changed
}
