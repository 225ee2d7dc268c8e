// Package workdays keeps a trigger's occurrences to the days of a calendar: it drops those that fall
// on days off, or moves them to the same time of day on the workday before or after.
package workdays

import (
	"time"

	"github.com/belfry-go/belfry/internal/wallclock"
)

const (
	// longestShift is the most days by which an occurrence is moved. One that is further from a
	// workday is dropped.
	longestShift = 366
	// mostQuestions ends a search in which no occurrence ever meets a workday.
	mostQuestions = 10_000
)

// Search finds occurrences on workdays. It counts days from 1970 in its zone, and is for one goroutine.
type Search struct {
	Zone      wallclock.Zone
	IsWorkday func(time.Time) bool
	Direction int64 // in which an occurrence on a day off moves: -1, 1, or 0 to drop it

	Source  func(after time.Time) time.Time // the trigger's next occurrence, or the zero time
	Pattern wallclock.Pattern               // the trigger's wall times, if it has such

	questions int // put to IsWorkday in this search
}

// GaveUp reports whether the last call of Next found nothing although the source had not ended.
func (s *Search) GaveUp() bool { return s.questions > mostQuestions }

// Next returns the first occurrence after the given time, or the zero time.
func (s *Search) Next(after time.Time) time.Time {
	s.questions = 0
	for day := s.dayOf(after); !s.GaveUp(); day++ {
		if !s.isWorkday(day) {
			continue
		}
		first, last := s.sourceDays(day)
		var best time.Time
		for source := first; source <= last; source++ {
			if t := s.firstLanding(source, day, after); !t.IsZero() && (best.IsZero() || t.Before(best)) {
				best = t
			}
		}
		if !best.IsZero() {
			s.questions = 0
			return best
		}
		// Nothing more lands on this day, so leap to where the next occurrence could.
		next := s.Source(s.startOf(last + 1).Add(-1))
		if next.IsZero() {
			s.questions = 0
			break
		}
		day = max(day, s.earliestLanding(s.dayOf(next))-1)
	}
	return time.Time{}
}

// sourceDays returns the days whose occurrences land on a workday: itself, and the days off on one side.
func (s *Search) sourceDays(workday int64) (first, last int64) {
	far := workday
	for n := 0; s.Direction != 0 && n < longestShift && !s.isWorkday(far-s.Direction); n++ {
		far -= s.Direction
	}
	return min(far, workday), max(far, workday)
}

// earliestLanding returns a day before which the occurrences of the given day cannot land.
func (s *Search) earliestLanding(day int64) int64 {
	for n := 0; s.Direction < 0 && n < longestShift && !s.isWorkday(day); n++ {
		day--
	}
	return day
}

// firstLanding returns the first of the source day's occurrences that, once moved to the workday,
// comes after the given time.
func (s *Search) firstLanding(source, workday int64, after time.Time) time.Time {
	from, end := s.startOf(source).Add(-1), s.startOf(source+1)
	if s.dayOf(after) == workday {
		// What is earlier in the day than after cannot land later than it.
		from = after
		if source != workday {
			from = s.at(source, s.clockOf(after, workday)).Add(-1)
		}
	}
	for {
		t := s.Source(from)
		if !t.After(from) || !t.Before(end) {
			return time.Time{}
		}
		if source == workday {
			return t
		}
		for _, clock := range s.meantClocks(t, source) {
			if moved := s.at(workday, clock); moved.After(after) {
				return moved
			}
		}
		from = t
	}
}

// meantClocks returns the times of day that an occurrence stands for. That is its own, except when
// the clock has just skipped ahead: a daily 02:30 then comes at 03:00, but must move to 02:30 on the
// workday, or that day would have two runs.
func (s *Search) meantClocks(t time.Time, day int64) []time.Duration {
	var clocks []time.Duration
	if s.Pattern != nil {
		midnight, shown := day*wallclock.Day, s.Zone.Wall(t.Unix())
		skippedFrom := max(s.Zone.Wall(t.Unix()-1)+1, midnight)
		for wall := s.Pattern.NextWall(skippedFrom); skippedFrom < shown && wall <= shown; wall = s.Pattern.NextWall(wall + 1) {
			clocks = append(clocks, time.Duration(wall-midnight)*time.Second)
		}
	}
	if len(clocks) == 0 {
		clocks = append(clocks, s.clockOf(t, day))
	}
	return clocks
}

// isWorkday asks the calendar about noon, which no change of offset moves to another date.
func (s *Search) isWorkday(day int64) bool {
	s.questions++
	noon := s.at(day, 12*time.Hour)
	shownDay, _ := wallclock.Split(s.Zone.Wall(noon.Unix()))
	return shownDay == day && s.IsWorkday(noon) // a zone that crosses the date line skips a whole day
}

// at returns when a day's clock first shows a time, or the end of the gap that skips it.
func (s *Search) at(day int64, clock time.Duration) time.Time {
	wall := day*wallclock.Day + int64(clock/time.Second)
	instant := s.Zone.Instant(wall)
	if s.Zone.Wall(instant) != wall {
		return s.Zone.Time(instant)
	}
	return s.Zone.Time(instant).Add(clock % time.Second)
}

func (s *Search) startOf(day int64) time.Time { return s.at(day, 0) }

// dayOf returns the last day that has begun by t, even if the clock has since gone back over midnight.
func (s *Search) dayOf(t time.Time) int64 {
	day, _ := wallclock.Split(s.Zone.Wall(t.Unix()))
	if !t.Before(s.startOf(day + 1)) {
		return day + 1
	}
	return day
}

// clockOf returns the time of day that the clock shows at t, which lies in the given day.
func (s *Search) clockOf(t time.Time, day int64) time.Duration {
	seconds := s.Zone.Wall(t.Unix()) - day*wallclock.Day
	return max(time.Duration(seconds)*time.Second+time.Duration(t.Nanosecond()), 0)
}
