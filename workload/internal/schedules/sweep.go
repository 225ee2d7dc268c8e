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
	last      position
	more      bool      // rows that are due follow
	following string    // the name of the first of those
	now       time.Time // when it was read
	nextDue   time.Time // the earliest time after that at which a row wakes

	written, refused, unreadable int
}

// sweep decides which due rows to read next. Some rows stay due, because this process cannot read them or a
// transaction has locked them. So it reads in passes, each page after the last, and those hold up no others.
//
// If whole pages at the front cannot be read, every pass would have to read them all first. Passes then skip
// those pages, which are checked again one a second.
type sweep struct {
	passStart position  // after the pages that are skipped
	readTo    position  // the last row that this pass has read
	passBegan time.Time // zero between passes

	needsAnotherPass bool
	retryAt          time.Time // when to try again the rows that this pass has left due

	recheckedTo position  // the last of the skipped rows that has been checked again
	recheckAt   time.Time // when to check the next page of them
}

const (
	recheckInterval = time.Second

	// unreadableRetry is for a store that is not polled. A calendar that has panicked may have recovered.
	unreadableRetry = time.Minute

	// settleTime is how long after a row's time most writes that wake it then have committed. One that
	// commits later may be skipped until it is checked again.
	settleTime = 2 * time.Second
)

func (s *sweep) recheckIsDue(now time.Time) bool {
	return !s.passStart.isZero() && !now.Before(s.recheckAt)
}

// noteRecheck takes in a page of the skipped rows.
func (s *sweep) noteRecheck(p *page) {
	switch {
	case p.written > 0 || p.refused > 0 || !p.more && s.recheckedTo.isZero():
		s.passStart, s.recheckedTo = s.recheckedTo, position{} // the rows from here on are no longer worth skipping
	case !p.more || p.last.wakeAt.After(s.passStart.wakeAt):
		s.recheckedTo = position{}
	default:
		s.recheckedTo = p.last
	}
	s.recheckAt = p.now.Add(recheckInterval)
}

func (s *sweep) isInPass() bool { return !s.passBegan.IsZero() }

// start returns the position after which to read.
func (s *sweep) start() position {
	if !s.isInPass() {
		s.readTo = s.passStart
	}
	return s.readTo
}

// note takes in the page that follows start, and returns when to read again.
func (s *sweep) note(p *page) (next time.Time) {
	isFirst := !s.isInPass()
	if isFirst {
		s.passBegan, s.needsAnotherPass, s.retryAt = p.now, false, time.Time{}
	}
	if p.more && p.written+p.refused == 0 && s.readTo == s.passStart && p.now.Sub(p.last.wakeAt) > settleTime {
		s.passStart, s.recheckAt = p.last, driver.Earliest(s.recheckAt, p.now.Add(recheckInterval))
	}
	s.readTo = p.last
	if p.refused > 0 {
		s.retryAt = driver.Earliest(s.retryAt, upkeep.Shortly(p.now))
	} else if p.unreadable > 0 {
		s.retryAt = driver.Earliest(s.retryAt, p.now.Add(unreadableRetry))
	}

	// A row may have fallen due before readTo meanwhile. Its notice only made this pass go on.
	s.needsAnotherPass = s.needsAnotherPass || p.written > 0 && (p.more || !isFirst)

	if p.more && !p.last.wakeAt.After(s.passBegan) { // a pass that chased new rows might never end
		return upkeep.AtOnce
	}
	s.passBegan = time.Time{}
	if p.more || s.needsAnotherPass {
		return upkeep.AtOnce
	}
	next = driver.Earliest(p.nextDue, s.retryAt)
	if !s.passStart.isZero() {
		next = driver.Earliest(next, s.recheckAt)
	}
	return next
}
