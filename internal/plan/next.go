package plan

import (
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
)

// next returns the regular occurrence that is owed, or the first to come. If a run is in flight, it
// is taken to end now.
func (r *Rules) next(c *Cursor, now time.Time, running bool, memo *Memo) (o Occurrence, err error) {
	h, earliest := r.history(c)
	if running && !c.LastManual {
		h.CompletedAt = now
	}
	if r.Trigger.Custom && (!memo.asked || memo.history != c.History) {
		*memo = Memo{history: c.History}
	}
	if r.CatchUp {
		o, err = r.oldest(c, h, earliest, now)
	} else {
		o, err = r.latest(c, h, earliest, now, memo)
	}
	if r.Trigger.Custom && err == nil {
		memo.asked, memo.due, memo.startAt = true, o.DueAt, o.StartAt
	}
	return o, err
}

// history returns what the trigger is told, and when the initial delay ends if that still matters.
func (r *Rules) history(c *Cursor) (h History, earliest time.Time) {
	h = c.History
	if h.DueAt.IsZero() && r.InitialDelay > 0 {
		earliest = c.Began.Add(r.InitialDelay)
		h.Since = timeorder.Later(h.Since, earliest)
	}
	return h, earliest
}

// latest is the default rule: of the occurrences that have passed, only the last is owed.
func (r *Rules) latest(c *Cursor, h History, earliest, now time.Time, memo *Memo) (Occurrence, error) {
	var due time.Time
	var err error
	if r.Trigger.Custom {
		due, err = r.Trigger.askCustom(h, now, memo)
	} else {
		due = r.Trigger.next(h, now)
	}
	hasPassed := !due.IsZero() && !due.After(now)
	if !hasPassed && c.hasCarried() {
		return r.carried(c), err
	}
	if due.IsZero() {
		return Occurrence{}, err
	}

	// A run that stands in for earlier ones is late already. If it waited out its jitter, one that
	// gets its turn at the wrong moments would never start.
	o := r.occurrence(&r.Trigger, &h, due, earliest)
	if hasPassed && o.StartAt.After(now) && r.firstOwed(c, memo).Before(due) {
		o.StartAt = now
	}
	return o, nil
}

// oldest is the rule of CatchUp: every occurrence is owed, in order.
func (r *Rules) oldest(c *Cursor, h History, earliest, now time.Time) (Occurrence, error) {
	if c.hasCarried() {
		return r.carried(c), nil
	}
	for i := range c.Backlog {
		span := &c.Backlog[i]
		t, _ := r.find(span.Trigger)
		if due := span.first(&t); !due.IsZero() {
			o := r.withinLateness(&t, &span.History, r.occurrence(&t, &span.History, due, earliest), span.Through, now)
			o.span = i + 1
			return o, nil
		}
	}
	due := r.Trigger.first(h)
	if due.IsZero() {
		return Occurrence{}, nil
	}
	if !due.After(h.DueAt) {
		return Occurrence{}, ErrPast
	}
	return r.withinLateness(&r.Trigger, &h, r.occurrence(&r.Trigger, &h, due, earliest), now, now), nil
}

// withinLateness bounds how far back a catch-up goes. If o is too late, it returns the last
// occurrence up to through that is too, so that they are all missed in one step.
func (r *Rules) withinLateness(t *Trigger, h *History, o Occurrence, through, now time.Time) Occurrence {
	if !r.TooLate(&o, now) {
		return o
	}
	limit := timeorder.Earlier(through, now.Add(-r.MaxLateness-1))
	due := t.next(*h, limit)
	if !due.After(o.DueAt) || due.After(limit) {
		return o
	}
	last := r.occurrence(t, h, due, time.Time{})
	last.Passed = Passed{First: o.DueAt, Count: t.count(h.Since, o.DueAt, due, MaxPassed)}
	return last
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

func (r *Rules) carried(c *Cursor) Occurrence {
	o := r.occurrence(&r.Trigger, &c.History, c.Carried.DueAt, time.Time{})
	o.Passed = c.Carried.Passed
	if o.Passed.Count > 0 {
		o.StartAt = timeorder.Earlier(o.StartAt, c.Since) // it is late already, as in latest
	}
	return o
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
	h, _ := r.history(c)
	return r.Trigger.first(h)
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
