package cronexpr

import (
	"strings"

	"github.com/belfry-go/belfry/internal/english"
	"github.com/belfry-go/belfry/internal/wallclock"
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
	return text + ", " + e.zone.English()
}

// timesInEnglish describes the times of day, and reports whether it lists them one by one.
func (e *Expr) timesInEnglish() (text string, listed bool) {
	perHour := e.times.Minutes.Count() * e.times.Seconds.Count()
	allDay := e.times.Hours == fields[hour].all()
	if step := e.times.Hours.Step(); perHour == 1 && step > 0 && e.times.Hours.Count() > 3 {
		if fields[hour].pace(e.times.Hours) > 0 && e.times.First() == 0 {
			return english.Every(step, "hour"), false
		}
		if !allDay {
			return english.Every(step, "hour") + " " + e.window(e.times.Hours.First(), e.times.Hours.Last()), false
		}
	}
	if !allDay && (perHour == 1 || perHour*e.times.Hours.Count() <= 4) {
		return "at " + english.Clocks(&e.times), true
	}

	text, steady := e.hourInEnglish()
	var windows []string
	for lo, hi := range e.times.Hours.Runs() {
		windows = append(windows, e.window(lo, hi))
	}
	switch {
	case steady && allDay:
		return text, false
	case steady && len(windows) <= 3:
		return text + " " + english.List(windows), false
	case steady:
		return text + " during " + english.Numbered("hour", e.times.Hours), false
	case allDay:
		return text + " of every hour", false
	}
	return text + " of " + english.Numbered("hour", e.times.Hours), false
}

// hourInEnglish describes the times within an hour, and reports whether they keep one pace through it.
func (e *Expr) hourInEnglish() (text string, steady bool) {
	everyMinute := e.times.Minutes == fields[minute].all()
	switch seconds, minutes := fields[second].pace(e.times.Seconds), fields[minute].pace(e.times.Minutes); {
	case e.times.Seconds == 1 && minutes > 0:
		return english.Every(minutes, "minute"), true
	case e.times.Seconds == 1:
		return "at " + english.Numbered("minute", e.times.Minutes), false
	case seconds > 0 && everyMinute:
		return english.Every(seconds, "second"), true
	case seconds > 0:
		return english.Every(seconds, "second") + " during " + english.Numbered("minute", e.times.Minutes), false
	case everyMinute:
		return "at " + english.Numbered("second", e.times.Seconds) + " of every minute", true
	}
	return "at " + english.Numbered("second", e.times.Seconds) + " of " + english.Numbered("minute", e.times.Minutes), false
}

// pace returns n if values are 0 and every nth after it, round the clock. It returns 0 otherwise,
// as for */7, which starts again after 56.
func (f *field) pace(values set) int {
	if step := values.Step(); values.Has(0) && step*values.Count() == f.size() {
		return step
	}
	return 0
}

// window names the first and last occurrence from hour lo to hour hi.
func (e *Expr) window(lo, hi int) string {
	within := e.times
	within.Hours = wallclock.Range(lo, hi)
	return "from " + wallclock.ClockText(within.First()) + " to " + wallclock.ClockText(within.Last())
}

// daysInEnglish describes the days. After listed times it says "every Monday", and after a pace, which
// has its own "every", it says "on Mondays".
func (r *dayRules) daysInEnglish(listed bool) string {
	in, of := "", " of every month"
	if r.months != fields[month].all() {
		months := english.Months(r.months)
		in, of = " in "+months, " of "+months
	}
	if r.daily() {
		if listed {
			return "every day" + in
		}
		return strings.TrimPrefix(in, " ")
	}
	var parts []string
	if days := r.monthDaysInEnglish(); len(days) > 0 {
		parts = append(parts, "on the "+english.List(days)+of)
	}
	if r.weekdays != 0 {
		parts = append(parts, weekdaysInEnglish(set(r.weekdays), listed)+in)
	}
	return strings.Join(parts, " and also ")
}

// monthDaysInEnglish names the days that are picked by their place in the month.
func (r *dayRules) monthDaysInEnglish() []string {
	days := english.Stretches(r.dates, english.Ordinal)
	add := func(day string) {
		if len(days) > 0 {
			day = "the " + day
		}
		days = append(days, day)
	}
	for date := range r.nearestWorkdays.Values() {
		add("weekday nearest the " + english.Ordinal(date))
	}
	for back := range r.fromEnd.Values() {
		if back == 0 {
			add("last day")
		} else {
			add(english.Ordinal(back+1) + "-to-last day")
		}
	}
	if r.lastWorkday {
		add("last weekday")
	}
	for week, weekdays := range append(r.nthWeekdays[:], r.lastWeekdays) {
		for d := range set(weekdays).Values() {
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
	if weekdays == wallclock.Range(1, 5) {
		return lead + "weekday" + plural
	}
	if weekdays.Has(6) { // carry the days from Sunday on past Saturday, to keep a weekend whole
		opening := weekdays &^ (weekdays + 1)
		weekdays ^= opening | opening<<7
	}
	return lead + english.List(english.Stretches(weekdays, func(d int) string { return fields[dayOfWeek].names[d%7] + plural }))
}
