package plan

import (
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
)

// next sets o to the regular occurrence that is owed, or the first to come. If a run is in flight, it
// is taken to end now.
func (r *Rules) next(o *Occurrence, c *Cursor, now time.Time, running bool, memo *Memo) (err error) {
	h := c.History
	earliest := r.delayFirstRun(&h, c)
	if running && !c.LastManual {
		h.CompletedAt = now
	}
	if r.Trigger.Custom && (!memo.asked || memo.history != c.History) {
		*memo = Memo{history: c.History}
	}
	if r.CatchUp {
		err = r.oldest(o, c, &h, earliest, now)
	} else {
		err = r.latest(o, c, &h, earliest, now, memo)
	}
	if r.Trigger.Custom && err == nil {
		memo.asked, memo.due, memo.startAt = true, o.DueAt, o.StartAt
	}
	return err
}

// history returns what the trigger is told.
func (r *Rules) history(c *Cursor) History {
	h := c.History
	r.delayFirstRun(&h, c)
	return h
}

// delayFirstRun applies the initial delay to h, and returns when it ends, if it still matters.
func (r *Rules) delayFirstRun(h *History, c *Cursor) (earliest time.Time) {
	if h.DueAt.IsZero() && r.InitialDelay > 0 {
		earliest = c.Began.Add(r.InitialDelay)
		h.Since = timeorder.Later(h.Since, earliest)
	}
	return earliest
}

// latest is the default rule: of the occurrences that have passed, only the last is owed.
func (r *Rules) latest(o *Occurrence, c *Cursor, h *History, earliest, now time.Time, memo *Memo) (err error) {
	var due time.Time
	if r.Trigger.Custom {
		due, err = r.Trigger.askCustom(*h, now, memo)
	} else {
		due = r.Trigger.next(*h, now)
	}
	hasPassed := !due.IsZero() && !due.After(now)
	if !hasPassed && c.hasCarried() {
		r.carried(o, c)
		return err
	}
	if due.IsZero() {
		return err
	}

	// A run that stands in for earlier ones is late already. If it waited out its jitter, one that
	// gets its turn at the wrong moments would never start.
	r.setTimes(o, &r.Trigger, h, due, earliest)
	if hasPassed && o.StartAt.After(now) && r.firstOwed(c, memo).Before(due) {
		o.StartAt = now
	}
	return nil
}

// oldest is the rule of CatchUp: every occurrence is owed, in order.
func (r *Rules) oldest(o *Occurrence, c *Cursor, h *History, earliest, now time.Time) error {
	if c.hasCarried() {
		r.carried(o, c)
		return nil
	}
	for i := range c.Backlog {
		span := &c.Backlog[i]
		t, _ := r.find(span.Trigger)
		if due := span.first(&t); !due.IsZero() {
			r.setTimes(o, &t, &span.History, due, earliest)
			r.boundByLateness(o, &t, &span.History, span.Through, now)
			o.span = i + 1
			return nil
		}
	}
	due := r.Trigger.first(*h)
	if due.IsZero() {
		return nil
	}
	if !due.After(h.DueAt) {
		return ErrPast
	}
	r.setTimes(o, &r.Trigger, h, due, earliest)
	r.boundByLateness(o, &r.Trigger, h, now, now)
	return nil
}

// boundByLateness bounds how far back a catch-up goes. If o is too late, it becomes the last
// occurrence up to through that is too, so that they are all missed in one step.
func (r *Rules) boundByLateness(o *Occurrence, t *Trigger, h *History, through, now time.Time) {
	if !r.TooLate(o, now) {
		return
	}
	limit := timeorder.Earlier(through, now.Add(-r.MaxLateness-1))
	due := t.next(*h, limit)
	if due.After(o.DueAt) && !due.After(limit) {
		o.Passed = Passed{First: o.DueAt, Count: t.count(h.Since, o.DueAt, due, MaxPassed)}
		r.setTimes(o, t, h, due, time.Time{})
	}
}

// first returns the span's next occurrence, or the zero time if it has none left.
func (s *Span) first(t *Trigger) time.Time {
	due := t.first(s.History)
	if !due.After(s.DueAt) || due.After(s.Through) {
		return time.Time{}
	}
	return due
}

// hasCarried checks the times because a release that does not know of Carried may have moved on.
func (c *Cursor) hasCarried() bool {
	return c.Carried != nil && c.Carried.DueAt.After(c.DueAt) && !c.Carried.DueAt.Before(c.Began)
}

func (r *Rules) carried(o *Occurrence, c *Cursor) {
	r.setTimes(o, &r.Trigger, &c.History, c.Carried.DueAt, time.Time{})
	o.Passed = c.Carried.Passed
	if o.Passed.Count > 0 {
		o.StartAt = timeorder.Earlier(o.StartAt, c.Since) // it is late already, as in latest
	}
}

// firstOwed returns the earliest due time that has had no run.
func (r *Rules) firstOwed(c *Cursor, memo *Memo) time.Time {
	if c.hasCarried() {
		return c.Carried.DueAt
	}
	return r.firstSinceEdit(c, memo)
}

func (r *Rules) firstSinceEdit(c *Cursor, memo *Memo) time.Time {
	if r.Trigger.Custom {
		return memo.first
	}
	return r.Trigger.first(r.history(c))
}

// countPassed fills in the occurrences that a late run stands in for.
func (r *Rules) countPassed(c *Cursor, o *Occurrence, memo *Memo) {
	if r.CatchUp || c.hasCarried() && !c.Carried.DueAt.Before(o.DueAt) {
		return // it has been counted
	}
	first := r.firstSinceEdit(c, memo)
	if n := r.Trigger.count(c.Since, first, o.DueAt, MaxPassed); n > 0 {
		o.Passed = Passed{First: first, Count: n}
	}
	if c.hasCarried() {
		o.Passed = c.Carried.including().then(o.Passed)
	}
}

// including describes the occurrence together with those that it stands in for.
func (o *Occurrence) including() Passed { return o.Passed.then(Passed{First: o.DueAt, Count: 1}) }

// then joins p and the later occurrences q.
func (p Passed) then(q Passed) Passed {
	if p.Count == 0 {
		return q
	}
	return Passed{First: p.First, Count: min(p.Count+q.Count, MaxPassed)}
}
