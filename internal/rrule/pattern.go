package rrule

import (
	"slices"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// mostLeaps ends the search of a rule whose parts keep missing each other, as FREQ=DAILY;INTERVAL=7
// does with a BYDAY that is not DTSTART's. That many weeks outlast the calendar's cycle of 400 years.
const mostLeaps = 25_000

// pattern is the wall times of an RRULE, without its end.
//
// A rule cuts time into periods, such as months for FREQ=MONTHLY, and uses one in every INTERVAL of
// them, counting from the one that holds DTSTART. A search leaps in turn to the next period in use and
// to the next day that the BY parts allow, until the two agree.
type pattern struct {
	rule  rule // with its defaults
	start int64
	days  *daySet
	times timeSet // within a day or, if that is shorter, a period
	grid  *grid   // the periods of a rule that is daily or faster; nil for a slower one

	firstPeriod int64 // of a slower rule
}

func newPattern(r rule, start int64) *pattern {
	p := &pattern{rule: r, start: start}
	p.times = timeSet{Times: r.timesOfDay(), positions: r.positions}
	if r.frequency > daily {
		startDay, _ := wallclock.Split(start)
		p.firstPeriod = p.rule.periodOf(startDay)
		p.days = &daySet{rule: &p.rule, times: &p.times}
		return p
	}
	// A part as coarse as the period picks among the periods, and a finer one gives times within each.
	starts := r.timesOfDay()
	const onlyZero = wallclock.Set(1)
	for level, values := range [][2]*wallclock.Set{
		{&starts.Seconds, &p.times.Seconds}, {&starts.Minutes, &p.times.Minutes}, {&starts.Hours, &p.times.Hours},
	} {
		if frequency(level) < r.frequency {
			*values[0] = onlyZero
		} else {
			*values[1] = onlyZero
		}
	}
	p.grid = newGrid(r.frequency, r.interval, start, &starts)
	p.days = &daySet{rule: &p.rule}
	return p
}

// timesOfDay returns every time that BYHOUR, BYMINUTE and BYSECOND allow.
func (r *rule) timesOfDay() wallclock.Times {
	return wallclock.Times{Hours: setOf(r.hours, 23), Minutes: setOf(r.minutes, 59), Seconds: setOf(r.seconds, 59)}
}

// setOf returns values as a set or, if there are none, all from 0 to most.
func setOf(values []int, most int) wallclock.Set {
	if len(values) == 0 {
		return wallclock.Range(0, most)
	}
	var set wallclock.Set
	for _, v := range values {
		set |= 1 << v
	}
	return set
}

// NextWall returns the first wall time at or after the given one, or wallclock.Never.
func (p *pattern) NextWall(wall int64) int64 {
	wall = max(wall, p.start)
	if p.grid != nil {
		return p.nextOnGrid(wall)
	}
	return p.nextByDay(wall)
}

// nextByDay searches a rule whose periods are weeks, months or years.
func (p *pattern) nextByDay(wall int64) int64 {
	interval := int64(p.rule.interval)
	day, clock := wallclock.Split(wall)
	for range mostLeaps {
		allowed, place := p.days.next(day)
		if allowed > lastDay {
			break
		}
		if allowed != day {
			day, clock = allowed, 0
		}
		period := p.rule.periodOf(day)
		if past := (period - p.firstPeriod) % interval; past != 0 {
			day, clock = p.rule.firstDayOf(period-past+interval), 0
			continue
		}
		if next, ok := p.times.next(clock, place); ok {
			return day*wallclock.Day + int64(next)
		}
		day, clock = day+1, 0
	}
	return wallclock.Never
}

// nextOnGrid searches a rule whose periods are days or shorter.
func (p *pattern) nextOnGrid(wall int64) int64 {
	for range mostLeaps {
		begin := p.grid.next(wall)
		day, _ := wallclock.Split(begin)
		allowed, _ := p.days.next(day)
		if allowed > lastDay {
			break
		}
		if allowed != day {
			wall = allowed * wallclock.Day
			continue
		}
		if next, ok := p.times.next(int(max(wall-begin, 0)), alone); ok {
			return begin + int64(next)
		}
		wall = begin + p.grid.length
	}
	return wallclock.Never
}

// timeSet is the times that a rule has on each of its days, of which BYSETPOS may keep only some.
type timeSet struct {
	wallclock.Times
	positions []int
}

// place is where a day stands among the days of its period that the BY parts allow.
type place struct{ before, total uint16 }

// alone is the place of the only day in a period.
var alone = place{total: 1}

// next returns the first time at or after clock on a day with the given place, if there is one.
func (s *timeSet) next(clock int, day place) (next int, ok bool) {
	if len(s.positions) == 0 {
		return s.Next(clock)
	}
	// The period's times are numbered from 0, day after day.
	perDay := s.Count()
	dayStart, total := int(day.before)*perDay, int(day.total)*perDay
	from := dayStart + s.CountBefore(clock)

	kept := total
	if i, _ := slices.BinarySearch(s.positions, from+1); i < len(s.positions) {
		kept = s.positions[i] - 1
	}
	if i, _ := slices.BinarySearch(s.positions, from-total); i < len(s.positions) && s.positions[i] < 0 {
		kept = min(kept, total+s.positions[i])
	}
	if kept >= dayStart+perDay {
		return 0, false
	}
	return s.Nth(kept - dayStart), true
}
