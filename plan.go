package belfry

import (
	"cmp"
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"time"
)

// occurrence is a run that a schedule owes.
type occurrence struct {
	due      time.Time // zero for none
	start    time.Time // due, put off by InitialDelay and Jitter
	previous time.Time // the due time before
	manual   bool
	again    bool // it has been granted before, and is still to be finished
}

func (o occurrence) ready(now time.Time) bool { return !o.due.IsZero() && !o.start.After(now) }

// standing is a schedule's position at one moment, on the clock of its ledger.
type standing struct {
	agenda
	now      time.Time
	skew     time.Duration // that clock less the scheduler's
	revision int64         // a claim fails if the ledger has moved on from this

	// Only exclusive schedules have these.
	unfinished occurrence // a granted run that comes before all else
	hangBack   bool       // another instance is likely to take the next occurrence, among many
	heldUntil  time.Time  // when another instance's claim could be taken over
}

// local puts t, if it is set, on the scheduler's clock.
func (st *standing) local(t time.Time) time.Time {
	if t.IsZero() || st.skew == 0 {
		return t
	}
	return t.Add(-st.skew)
}

// plan is what a schedule does next.
type plan struct {
	run     occurrence // the one to start, if it has a due time
	now     bool       // and at once; otherwise at wake
	wake    time.Time  // when to look again; zero for when something changes
	expires time.Time  // when a later occurrence would replace run; zero if it need not be checked
	next    occurrence // the trigger's next, whether or not it is the one to start
}

const (
	leastWatch = 100 * time.Millisecond // between the reads of an instance that waits for another's run
	headStart  = 100 * time.Millisecond // that an instance which hangs back gives the others
)

// plan decides what to do from st. promised is a foreign trigger's earlier answer for the same
// history, or zero.
func (d *definition) plan(st *standing, promised time.Time) (p plan, err error) {
	if !st.paused {
		p.next, err = d.next(st, promised)
	}
	switch {
	case !st.heldUntil.IsZero():
		p.wake = st.heldUntil
		coming := p.next.start
		if p.next.ready(st.now) {
			coming = d.following(st.Since, p.next.due, st.now)
		}
		if !coming.IsZero() {
			p.wake = earlier(p.wake, later(coming, st.now.Add(leastWatch)))
		}
	case st.unfinished.again:
		p.run, p.now = st.unfinished, true
	case !st.requestedAt.IsZero() && (!st.lastManual || !p.next.ready(st.now)): // neither kind starves the other
		p.run, p.now = occurrence{due: st.requestedAt, start: st.requestedAt, previous: st.DueAt, manual: true}, true
	case p.next.ready(st.now):
		p.run, p.now = p.next, true
	case d.foreign || st.hangBack || p.next.due.IsZero():
		p.wake = p.next.start
	default:
		p.run, p.wake, p.expires = p.next, p.next.start, d.following(st.Since, p.next.due, p.next.due)
	}
	if st.hangBack && p.wake.After(st.now) {
		p.wake = p.wake.Add(min(headStart, p.wake.Sub(st.now)/10, cmp.Or(d.MaxLateness/2, headStart)))
	}
	return p, err
}

// next returns the occurrence that the trigger owes, with the time at which it may start.
func (d *definition) next(st *standing, promised time.Time) (occurrence, error) {
	h := st.History
	var earliest time.Time
	if h.DueAt.IsZero() && d.InitialDelay > 0 {
		earliest = st.began.Add(d.InitialDelay)
		h.Since = later(h.Since, earliest)
	}
	if !st.heldUntil.IsZero() && !st.lastManual {
		h.CompletedAt = st.now // at the soonest
	}

	var due time.Time
	var err error
	if d.foreign {
		due, err = d.askForeign(h, st.now, promised)
	} else {
		due = d.Trigger.Next(h, st.now)
	}
	if due.IsZero() {
		return occurrence{}, err
	}
	o := occurrence{due: due, start: later(due, earliest).Add(d.offset(h.Since, due)), previous: h.DueAt}
	// A run that stands in for earlier ones is late already. If it waited out its jitter, one that
	// gets its slot at the wrong moments would never start.
	if o.start.After(st.now) && !due.After(st.now) && !d.foreign && d.Trigger.Next(h, later(h.Since, h.DueAt)).Before(due) {
		o.start = st.now
	}
	return o, nil
}

// offset returns how long Jitter puts an occurrence off.
func (d *definition) offset(since, due time.Time) time.Duration {
	if d.Jitter == 0 {
		return 0
	}
	return jitter(d.Name, due, d.Jitter, d.following(since, due, due))
}

// following returns the occurrence after due, had that one's run ended at now.
func (d *definition) following(since, due, now time.Time) time.Time {
	return d.Trigger.Next(History{Since: since, DueAt: due, CompletedAt: now}, now).Round(0)
}

var errPast = errors.New("the trigger keeps answering with the past")

// askForeign holds a user's trigger to the contract. It asks once for each history, since an
// answer such as "five seconds from now" would otherwise recede for ever, and it skips to the
// latest occurrence that has passed if the trigger has not.
func (d *definition) askForeign(h History, now, promised time.Time) (time.Time, error) {
	due := promised
	if due.IsZero() {
		if due = d.Trigger.Next(h, now).Round(0); due.IsZero() {
			return due, nil
		} else if !due.After(h.DueAt) {
			return time.Time{}, errPast
		}
	}
	const mostSkips = 1 << 20
	for range mostSkips {
		if due.After(now) {
			return due, nil
		}
		switch next := d.following(h.Since, due, now); {
		case next.IsZero() || next.After(now):
			return due, nil
		case next.After(due):
			due = next
		case h.DueAt.IsZero() || !promised.IsZero(): // the first such answer gets its run
			return due, nil
		default:
			return time.Time{}, errPast
		}
	}
	return time.Time{}, errPast
}

// jitter returns an offset below limit that depends only on the name and the due time. It leaves a
// tenth of the gap to the following occurrence, so that a timer that is a little late loses no run.
func jitter(name string, due time.Time, limit time.Duration, following time.Time) time.Duration {
	if gap := following.Sub(due); gap > 0 {
		limit = min(limit, gap-gap/10)
	}
	h := fnv.New64a()
	h.Write([]byte(name))
	return time.Duration(rand.NewPCG(h.Sum64(), uint64(due.UnixNano())).Uint64() % uint64(limit))
}
