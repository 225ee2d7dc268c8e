package cronexpr

import (
	"time"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// dayRules says on which days an expression fires: in its months, on any day that one of the other
// members picks. An unrestricted day field picks nothing, which gives the either-day rule.
type dayRules struct {
	months set

	dates           set  // 15
	fromEnd         set  // L is 0, L-3 is 3
	nearestWorkdays set  // 15W
	lastWorkday     bool // LW

	weekdays     uint8    // FRI
	lastWeekdays uint8    // FRIL
	nthWeekdays  [5]uint8 // FRI#2 is at index 1

	// Derived from the above, for speed.
	everyDay       bool
	weekly         bool // the weekday alone decides
	never          bool
	usesLength     bool      // some day depends on the month's length
	byFirstWeekday [7]uint32 // the days that do not, by the weekday of the 1st
}

// addPlainItems completes rules that hold only the L, W and # items, with the bit sets that
// robfig/cron made of the others.
func (r *dayRules) addPlainItems(dates, months, weekdays set) {
	r.months, r.dates, r.weekdays = months&^star, dates&^star, uint8(weekdays&^star)
	if dates&star != 0 {
		r.dates, r.fromEnd, r.nearestWorkdays, r.lastWorkday = 0, 0, 0, false
	}
	if weekdays&star != 0 {
		r.weekdays, r.lastWeekdays, r.nthWeekdays = 0, 0, [5]uint8{}
	}
	if dates&weekdays&star != 0 {
		r.dates = fields[dayOfMonth].all()
	}

	r.everyDay = r.daily() && r.months == fields[month].all()
	r.usesLength = r.fromEnd != 0 || r.nearestWorkdays != 0 || r.lastWorkday || r.lastWeekdays != 0
	r.weekly = r.months == fields[month].all() && r.dates == 0 && !r.usesLength && r.nthWeekdays == [5]uint8{}
	for first := range r.byFirstWeekday {
		days := r.dates
		for week, nth := range r.nthWeekdays {
			days |= weekFrom(r.weekdays|nth, first) << (1 + 7*week)
		}
		r.byFirstWeekday[first] = uint32(days)
	}
	r.never = !r.possible()
}

// daily reports whether the day fields let every day through.
func (r *dayRules) daily() bool {
	return r.dates == fields[dayOfMonth].all() || set(r.weekdays) == fields[dayOfWeek].all()
}

// possible reports whether any day ever matches. Every month begins on every weekday sooner or
// later, and so does a February of either length.
func (r *dayRules) possible() bool {
	for m := range r.months.Values() {
		for first := range 7 {
			if r.days(first, monthLength(2000, m))|r.days(first, monthLength(2001, m)) != 0 {
				return true
			}
		}
	}
	return false
}

// weekFrom returns which of seven days in a row, from 0, fall on weekdays if day 0 falls on first.
func weekFrom(weekdays uint8, first int) set {
	return (set(weekdays) | set(weekdays)<<7) >> first & 0x7f
}

// days returns the matching days of a month, given the weekday of its 1st and its length.
func (r *dayRules) days(first, length int) set {
	days := set(r.byFirstWeekday[first])
	if r.usesLength {
		days |= weekFrom(r.lastWeekdays, (first+length)%7) << (length - 6)
		for back := range (r.fromEnd & wallclock.Range(0, length-1)).Values() {
			days |= 1 << (length - back)
		}
		for date := range (r.nearestWorkdays & wallclock.Range(1, length)).Values() {
			days |= 1 << nearestWorkday(date, first, length)
		}
		if r.lastWorkday {
			days |= 1 << nearestWorkday(length, first, length)
		}
	}
	return days & wallclock.Range(1, length)
}

// nearestWorkday moves a date off the weekend without leaving its month.
func nearestWorkday(date, first, length int) int {
	switch weekday := time.Weekday((first + date - 1) % 7); {
	case weekday == time.Saturday && date == 1:
		return 3
	case weekday == time.Saturday:
		return date - 1
	case weekday == time.Sunday && date == length:
		return date - 2
	case weekday == time.Sunday:
		return date + 1
	}
	return date
}

// daysUntilMatch returns how many days lie between a day, counted from 1970, and the first that
// matches from then on. Some day must match.
func (r *dayRules) daysUntilMatch(day int64) int64 {
	if r.weekly {
		return int64(weekFrom(r.weekdays, weekdayOf(day)).First())
	}
	year, calendarMonth, date := time.Unix(day*wallclock.Day, 0).UTC().Date()
	m := int(calendarMonth)
	starts := monthStarts(year)
	newYear := day - int64(starts[m]+date-1)
	for ; ; date = 1 {
		if r.months.Has(m) {
			first := newYear + int64(starts[m])
			if found := r.days(weekdayOf(first), starts[m+1]-starts[m]).From(date); found != wallclock.None {
				return first + int64(found-1) - day
			}
		}
		m = r.months.From(m + 1)
		if m == wallclock.None {
			newYear += int64(starts[13])
			year++
			m, starts = r.months.First(), monthStarts(year)
		}
	}
}

// weekdayOf takes a day counted from 1970, which began on a Thursday.
func weekdayOf(day int64) int {
	const weeks = 1 << 20 // enough to make any day from the year 0 on positive
	return int(uint64(day+7*weeks+int64(time.Thursday)) % 7)
}

var (
	commonYear = [...]int{1: 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365}
	leapYear   = [...]int{1: 0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335, 366}
)

// monthStarts returns how many days of a year come before each month, and at index 13 the year's length.
func monthStarts(year int) *[14]int {
	if year%4 == 0 && (year%100 != 0 || year%400 == 0) {
		return &leapYear
	}
	return &commonYear
}

func monthLength(year, m int) int {
	starts := monthStarts(year)
	return starts[m+1] - starts[m]
}
