package cronexpr

import (
	"time"

	"github.com/robfig/cron/v3"
)

// calendar says on which days an expression fires: in its months, on any day that one of the other
// members picks. An unrestricted day field picks nothing, which gives the either-day rule.
type calendar struct {
	months set

	dates       set  // 15
	fromEnd     set  // L is 0, L-3 is 3
	nearest     set  // 15W
	lastWorkday bool // LW

	weekdays uint8    // FRI
	last     uint8    // FRIL
	nth      [5]uint8 // FRI#2 is in nth[1]

	// Derived from the above, for speed.
	everyDay bool
	never    bool
	shaped   bool      // some day depends on the month's length
	byFirst  [7]uint32 // the days that do not, by the weekday of the 1st
}

// settle completes a calendar that holds the L, W and # items with the other items' bit sets.
func (c *calendar) settle(s *cron.SpecSchedule) {
	c.months, c.dates, c.weekdays = set(s.Month&^star), set(s.Dom&^star), uint8(s.Dow&^star)
	if s.Dom&star != 0 {
		c.dates, c.fromEnd, c.nearest, c.lastWorkday = 0, 0, 0, false
	}
	if s.Dow&star != 0 {
		c.weekdays, c.last, c.nth = 0, 0, [5]uint8{}
	}
	if s.Dom&s.Dow&star != 0 {
		c.dates = fields[dayOfMonth].all()
	}

	c.everyDay = c.daily() && c.months == fields[month].all()
	c.shaped = c.fromEnd != 0 || c.nearest != 0 || c.lastWorkday || c.last != 0
	for first := range c.byFirst {
		days := c.dates
		for week, nth := range c.nth {
			days |= weekFrom(c.weekdays|nth, first) << (1 + 7*week)
		}
		c.byFirst[first] = uint32(days)
	}
	c.never = !c.possible()
}

// daily reports whether the day fields let every day through.
func (c *calendar) daily() bool {
	return c.dates == fields[dayOfMonth].all() || set(c.weekdays) == fields[dayOfWeek].all()
}

// possible reports whether any day ever matches. Every month begins on every weekday sooner or
// later, and so does a February of either length.
func (c *calendar) possible() bool {
	for m := range c.months.values() {
		for first := range 7 {
			if c.days(first, monthLength(2000, m))|c.days(first, monthLength(2001, m)) != 0 {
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
func (c *calendar) days(first, length int) set {
	days := set(c.byFirst[first])
	if c.shaped {
		days |= weekFrom(c.last, (first+length)%7) << (length - 6)
		for back := range (c.fromEnd & between(0, length-1)).values() {
			days |= 1 << (length - back)
		}
		for date := range (c.nearest & between(1, length)).values() {
			days |= 1 << nearestWorkday(date, first, length)
		}
		if c.lastWorkday {
			days |= 1 << nearestWorkday(length, first, length)
		}
	}
	return days & between(1, length)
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

// wait returns how many days lie between the wall-clock time t and the first matching day from then
// on. The calendar must be possible.
func (c *calendar) wait(t int64) int {
	utc := time.Unix(t, 0).UTC()
	year, calendarMonth, date := utc.Date()
	m, first := int(calendarMonth), (int(utc.Weekday())+36-date)%7
	for passed := -date; ; date = 1 {
		length := monthLength(year, m)
		if c.months.has(m) {
			if found := c.days(first, length).from(date); found != none {
				return passed + found
			}
		}
		passed += length
		if first += length - 28; first >= 7 {
			first -= 7
		}
		if m++; m > 12 {
			year, m = year+1, 1
		}
	}
}

var monthLengths = [...]uint8{1: 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

func monthLength(year, m int) int {
	if m == 2 && year%4 == 0 && (year%100 != 0 || year%400 == 0) {
		return 29
	}
	return int(monthLengths[m])
}
