package rrule

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// Days are counted from 1 January 1970, which was a Thursday.
const (
	firstYear = 2       // so that no zone's times reach back to the zero time.Time
	lastDay   = 2932896 // 31 December 9999, the last that RFC 5545 can write
)

func dateOf(day int64) time.Time { return time.Unix(day*wallclock.Day, 0).UTC() }

// newYear returns 1 January of a year from 1 on.
func newYear(year int) int64 {
	const yearOne = -719162
	past := int64(year) - 1
	return yearOne + 365*past + past/4 - past/100 + past/400
}

func isLeap(year int) bool { return year%4 == 0 && (year%100 != 0 || year%400 == 0) }

// weekZero is a Sunday before the year 1, from which weeks are numbered.
const weekZero = 3 - 7*110_000

// weekOf numbers the weeks, which begin on WKST.
func (r *rule) weekOf(day int64) int64 { return (day - weekZero - int64(r.weekStart)) / 7 }

// periodOf numbers the periods of a rule that is weekly or slower.
func (r *rule) periodOf(day int64) int64 {
	switch r.frequency {
	case weekly:
		return r.weekOf(day)
	case monthly:
		year, month, _ := dateOf(day).Date()
		return int64(year)*12 + int64(month) - 1
	}
	return int64(dateOf(day).Year())
}

// firstDayOf is the inverse of periodOf.
func (r *rule) firstDayOf(period int64) int64 {
	switch r.frequency {
	case weekly:
		return weekZero + int64(r.weekStart) + 7*period
	case monthly:
		return time.Date(int(period/12), time.Month(period%12+1), 1, 0, 0, 0, 0, time.UTC).Unix() / wallclock.Day
	}
	return newYear(int(period))
}

// allows reports whether a day passes every BY part that is about days.
func (r *rule) allows(day int64) bool {
	date := dateOf(day)
	year, month, monthDay := date.Date()
	if len(r.months) > 0 && !slices.Contains(r.months, int(month)) {
		return false
	}
	inMonth := position{monthDay, time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()}
	inYear := position{date.YearDay(), int(newYear(year+1) - newYear(year))}
	if !inMonth.isAmong(r.monthDays) || !inYear.isAmong(r.yearDays) {
		return false
	}
	if len(r.weeks) > 0 && !r.weekInYear(day).isAmong(r.weeks) {
		return false
	}
	counted := inMonth // where the number in 2FR counts
	if r.frequency == yearly && len(r.months) == 0 {
		counted = inYear
	}
	fromStart, fromEnd := (counted.n+6)/7, -1-(counted.of-counted.n)/7
	today := date.Weekday()
	return len(r.weekdays) == 0 || slices.ContainsFunc(r.weekdays, func(w weekday) bool {
		return w.day == today && (w.nth == 0 || w.nth == fromStart || w.nth == fromEnd)
	})
}

// position is the nth of so many, counting from 1.
type position struct{ n, of int }

// isAmong reports whether a BY part names the position from either end, or is left out.
func (p position) isAmong(part []int) bool {
	_, fromStart := slices.BinarySearch(part, p.n)
	_, fromEnd := slices.BinarySearch(part, p.n-p.of-1)
	return len(part) == 0 || fromStart || fromEnd
}

// weekInYear returns the position of a day's week. A week belongs to the year that has most of its
// days, so the first is the one with 4 January.
func (r *rule) weekInYear(day int64) position {
	week := r.weekOf(day)
	year := dateOf(weekZero + int64(r.weekStart) + 7*week + 3).Year()
	first, nextFirst := r.weekOf(newYear(year)+3), r.weekOf(newYear(year+1)+3)
	return position{int(week-first) + 1, int(nextFirst - first)}
}

// daySet finds the days that a rule allows, whatever its INTERVAL.
//
// Two years have the same days if they begin on the same weekday, and they and their neighbours have
// the same lengths. That makes 28 kinds of year, each of which is worked out when first needed.
type daySet struct {
	rule  *rule
	times *timeSet // if set, a day is left out when BYSETPOS keeps none of its times
	years [28]atomic.Pointer[yearDays]
}

// yearDays holds the days of one kind of year, counted from 0.
type yearDays struct {
	allowed *bitset
	places  []place // of each day; nil unless BYSETPOS needs them
}

// next returns the first allowed day from the given one on, or one after lastDay.
func (s *daySet) next(day int64) (int64, place) {
	if day > lastDay {
		return day, alone
	}
	for year := dateOf(day).Year(); ; year++ {
		first := newYear(year)
		if first > lastDay {
			return first, alone
		}
		days := s.year(year, first)
		n, ok := days.allowed.from(int(max(day-first, 0)))
		if ok && days.places != nil {
			return first + int64(n), days.places[n]
		}
		if ok {
			return first + int64(n), alone
		}
	}
}

// year returns the days of a year, which begins on the day first.
func (s *daySet) year(year int, first int64) *yearDays {
	kind := int((first-weekZero)%7) * 4
	for i, neighbour := range [...]int{year - 1, year, year + 1} {
		if isLeap(neighbour) {
			kind += i + 1
		}
	}
	days := s.years[kind].Load()
	if days == nil { // goroutines that race here compute the same thing
		days = s.workOut(first, newYear(year+1))
		s.years[kind].Store(days)
	}
	return days
}

// workOut examines each day from first up to end.
func (s *daySet) workOut(first, end int64) *yearDays {
	length := int(end - first)
	if s.times == nil || len(s.times.positions) == 0 {
		return &yearDays{allowed: newBitset(length, func(n int) bool { return s.rule.allows(first + int64(n)) })}
	}
	places := make([]place, length)
	for period := s.rule.periodOf(first); s.rule.firstDayOf(period) < end; period++ {
		var days []int64 // a week may reach into the next year or the last
		for day, next := s.rule.firstDayOf(period), s.rule.firstDayOf(period+1); day < next; day++ {
			if s.rule.allows(day) {
				days = append(days, day)
			}
		}
		for i, day := range days {
			if day >= first && day < end {
				places[day-first] = place{uint16(i), uint16(len(days))}
			}
		}
	}
	return &yearDays{places: places, allowed: newBitset(length, func(n int) bool {
		if places[n].total == 0 {
			return false
		}
		_, hasTime := s.times.next(0, places[n])
		return hasTime
	})}
}
