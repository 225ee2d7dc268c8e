package schedules

import (
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/upkeep"
)

// position is a place in the order in which rows are due. The zero value is before them all.
type position struct {
	wakeAt time.Time
	name   string
}

func positionOf(e *driver.Entry) position { return position{e.WakeAt, e.Name} }

func (p position) isZero() bool { return p.wakeAt.IsZero() }

// page is what became of one batch of due rows.
type page struct {
	last    position
	more    bool      // rows that are due may follow
	now     time.Time // when it was read
	nextDue time.Time // the earliest time after that at which a row wakes

	written, refused, unreadable int
}

// sweep decides which due rows to read next. It goes through them in passes, so that those which stay due,
// because this process cannot read them or a transaction has locked them, hold up no others.
//
// If whole pages at the front cannot be read, passes begin after those, and they get a slow pass of their
// own. Otherwise every run would wait for a reading of them all.
type sweep struct {
	from, after position  // where passes begin, and how far this one has come
	began       time.Time // when this one did; zero between passes
	again       bool      // another should follow at once
	retryAt     time.Time // of the rows that it has left due

	slowAfter position
	slowAt    time.Time // when the slow pass takes its next page
}

const (
	slowPace = time.Second

	// unreadablePace is for a store that is not polled. A calendar that has panicked may have recovered.
	unreadablePace = time.Minute

	// settleTime is how long after a row's time most writes that wake it then have committed. One that
	// commits later may be left to the slow pass.
	settleTime = 2 * time.Second
)

func (s *sweep) slowPassIsDue(now time.Time) bool { return !s.from.isZero() && !now.Before(s.slowAt) }

// noteSlow takes in a page of the slow pass.
func (s *sweep) noteSlow(p *page) {
	switch {
	case p.written > 0 || p.refused > 0 || !p.more && s.slowAfter.isZero():
		s.from, s.slowAfter = s.slowAfter, position{} // from here on, things have changed
	case !p.more || p.last.wakeAt.After(s.from.wakeAt):
		s.slowAfter = position{}
	default:
		s.slowAfter = p.last
	}
	s.slowAt = p.now.Add(slowPace)
}

// start returns the position after which to read.
func (s *sweep) start() position {
	if s.began.IsZero() {
		s.after = s.from
	}
	return s.after
}

// note takes in the page that follows start, and returns when to read again.
func (s *sweep) note(p *page) (next time.Time) {
	isFirst := s.began.IsZero()
	if isFirst {
		s.began, s.again, s.retryAt = p.now, false, time.Time{}
	}
	if p.more && p.written+p.refused == 0 && s.after == s.from && p.now.Sub(p.last.wakeAt) > settleTime {
		s.from, s.slowAt = p.last, driver.Earliest(s.slowAt, p.now.Add(slowPace))
	}
	s.after = p.last
	if p.refused > 0 {
		s.retryAt = driver.Earliest(s.retryAt, upkeep.Shortly(p.now))
	} else if p.unreadable > 0 {
		s.retryAt = driver.Earliest(s.retryAt, p.now.Add(unreadablePace))
	}

	// The notice of a row that fell due behind a pass under way has been spent on going on with that pass.
	s.again = s.again || p.written > 0 && (p.more || !isFirst)

	if p.more && !p.last.wakeAt.After(s.began) { // a pass that chased new rows might never end
		return upkeep.AtOnce
	}
	s.began = time.Time{}
	if p.more || s.again {
		return upkeep.AtOnce
	}
	next = driver.Earliest(p.nextDue, s.retryAt)
	if !s.from.isZero() {
		next = driver.Earliest(next, s.slowAt)
	}
	return next
}
