package cronexpr

import (
	"fmt"
	"strconv"
	"strings"
)

// English describes the expression, as in "at 02:00 every weekday, Europe/Paris". It works from the
// values that match rather than from the text, so a slip shows as what it does.
func (e *Expr) English() string {
	text, listed := e.timesInEnglish()
	if days := e.daysInEnglish(listed); days != "" {
		text += " " + days
	}
	if e.never {
		text = "never (" + text + ")"
	}
	switch name := e.zone.name; {
	case name == "Local":
		return text + ", local time"
	case e.zone.fixed && name != "UTC":
		return text + ", UTC" + name
	default:
		return text + ", " + name
	}
}

// timesInEnglish describes the times of day, and reports whether it lists them one by one.
func (e *Expr) timesInEnglish() (text string, listed bool) {
	perHour := e.minutes.count() * e.seconds.count()
	allDay := e.hours == fields[hour].all()
	if step := e.hours.step(); perHour == 1 && step > 0 && e.hours.count() > 3 {
		if fields[hour].pace(e.hours) > 0 && e.firstClock(0) == 0 {
			return every(step, "hour"), false
		}
		if !allDay {
			return every(step, "hour") + " " + e.window(e.hours.first(), e.hours.last()), false
		}
	}
	if !allDay && (perHour == 1 || perHour*e.hours.count() <= 4) {
		var times []string
		for h := range e.hours.values() {
			for m := range e.minutes.values() {
				for s := range e.seconds.values() {
					times = append(times, clockText(h, m, s))
				}
			}
		}
		return "at " + list(times), true
	}

	text, steady := e.hourInEnglish()
	var windows []string
	for lo, hi := range e.hours.runs() {
		windows = append(windows, e.window(lo, hi))
	}
	switch {
	case steady && allDay:
		return text, false
	case steady && len(windows) <= 3:
		return text + " " + list(windows), false
	case steady:
		return text + " during " + numbered("hour", e.hours), false
	case allDay:
		return text + " of every hour", false
	}
	return text + " of " + numbered("hour", e.hours), false
}

// hourInEnglish describes the times within an hour, and reports whether they keep one pace through it.
func (e *Expr) hourInEnglish() (text string, steady bool) {
	everyMinute := e.minutes == fields[minute].all()
	switch seconds, minutes := fields[second].pace(e.seconds), fields[minute].pace(e.minutes); {
	case e.seconds == 1 && minutes > 0:
		return every(minutes, "minute"), true
	case e.seconds == 1:
		return "at " + numbered("minute", e.minutes), false
	case seconds > 0 && everyMinute:
		return every(seconds, "second"), true
	case seconds > 0:
		return every(seconds, "second") + " during " + numbered("minute", e.minutes), false
	case everyMinute:
		return "at " + numbered("second", e.seconds) + " of every minute", true
	}
	return "at " + numbered("second", e.seconds) + " of " + numbered("minute", e.minutes), false
}

// pace returns n if values are 0 and every nth after it, round the clock. It returns 0 otherwise,
// as for */7, which starts again after 56.
func (f *field) pace(values set) int {
	if step := values.step(); values.has(0) && step*values.count() == f.size() {
		return step
	}
	return 0
}

// window names the first and last occurrence from hour lo to hour hi.
func (e *Expr) window(lo, hi int) string {
	return "from " + clockText(lo, e.minutes.first(), e.seconds.first()) + " to " + clockText(hi, e.minutes.last(), e.seconds.last())
}

// daysInEnglish describes the days. After listed times it says "every Monday", and after a pace, which
// has its own "every", it says "on Mondays".
func (c *calendar) daysInEnglish(listed bool) string {
	in, of := "", " of every month"
	if c.months != fields[month].all() {
		months := list(stretches(c.months, func(m int) string { return fields[month].names[m-1] }))
		in, of = " in "+months, " of "+months
	}
	if c.daily() {
		if listed {
			return "every day" + in
		}
		return strings.TrimPrefix(in, " ")
	}
	var parts []string
	if days := c.monthDaysInEnglish(); len(days) > 0 {
		parts = append(parts, "on the "+list(days)+of)
	}
	if c.weekdays != 0 {
		parts = append(parts, weekdaysInEnglish(set(c.weekdays), listed)+in)
	}
	return strings.Join(parts, " and also ")
}

// monthDaysInEnglish names the days that are picked by their place in the month.
func (c *calendar) monthDaysInEnglish() []string {
	days := stretches(c.dates, ordinal)
	add := func(day string) {
		if len(days) > 0 {
			day = "the " + day
		}
		days = append(days, day)
	}
	for date := range c.nearest.values() {
		add("weekday nearest the " + ordinal(date))
	}
	for back := range c.fromEnd.values() {
		if back == 0 {
			add("last day")
		} else {
			add(ordinal(back+1) + "-to-last day")
		}
	}
	if c.lastWorkday {
		add("last weekday")
	}
	for week, weekdays := range append(c.nth[:], c.last) {
		for d := range set(weekdays).values() {
			add([...]string{"first", "second", "third", "fourth", "fifth", "last"}[week] + " " + fields[dayOfWeek].names[d])
		}
	}
	return days
}

func weekdaysInEnglish(weekdays set, listed bool) string {
	lead, plural := "on ", "s"
	if listed {
		lead, plural = "every ", ""
	}
	if weekdays == between(1, 5) {
		return lead + "weekday" + plural
	}
	if weekdays.has(6) { // carry the days from Sunday on past Saturday, to keep a weekend whole
		opening := weekdays &^ (weekdays + 1)
		weekdays ^= opening | opening<<7
	}
	return lead + list(stretches(weekdays, func(d int) string { return fields[dayOfWeek].names[d%7] + plural }))
}

// stretches names each value, or the ends of three or more in a row.
func stretches(values set, name func(int) string) []string {
	var names []string
	for lo, hi := range values.runs() {
		switch hi - lo {
		case 0:
			names = append(names, name(lo))
		case 1:
			names = append(names, name(lo), name(hi))
		default:
			names = append(names, name(lo)+" to "+name(hi))
		}
	}
	return names
}

// numbered returns "minute 5" or "minutes 5, 10 and 20 to 30".
func numbered(unit string, values set) string {
	if values.count() > 1 {
		unit += "s"
	}
	return unit + " " + list(stretches(values, strconv.Itoa))
}

func every(n int, unit string) string {
	if n == 1 {
		return "every " + unit
	}
	return fmt.Sprintf("every %d %ss", n, unit)
}

func list(items []string) string {
	last := len(items) - 1
	if last == 0 {
		return items[0]
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

func ordinal(n int) string {
	if n/10 == 1 || n%10 > 3 {
		return strconv.Itoa(n) + "th"
	}
	return strconv.Itoa(n) + [...]string{"th", "st", "nd", "rd"}[n%10]
}

// clockText leaves out seconds that are zero.
func clockText(h, m, s int) string {
	if s == 0 {
		return fmt.Sprintf("%02d:%02d", h, m)
	}
	return fmt.Sprintf("%02d:%02d:%02d", h, m, s)
}
