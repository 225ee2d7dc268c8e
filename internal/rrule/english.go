package rrule

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/english"
	"github.com/belfry-go/belfry/internal/wallclock"
)

// mostListed is how many times of day, or added or excluded dates, are named one by one.
const mostListed = 4

var periodNames = []string{"second", "minute", "hour", "day", "week", "month", "year"}

// English describes the recurrence, as in "at 08:00 every 2 weeks on Thursday, from 7 January 2027,
// 10 times, Europe/Paris".
func (r *Recurrence) English() string {
	rule := &r.pattern.rule
	period := periodNames[rule.frequency]
	phrases := []string{strings.Join(slices.Concat(rule.timesInEnglish(), rule.daysInEnglish()), " ")}
	if len(rule.positions) > 0 {
		phrases = append(phrases, "only "+fromEitherEnd(rule.positions)+" of those in each "+period)
	}
	start := time.Unix(r.pattern.start, 0).UTC()
	if rule.frequency >= daily {
		start = start.Truncate(24 * time.Hour) // the time of day has been said
	}
	phrases = append(phrases, "from "+english.Date(start))
	switch {
	case rule.count == 1:
		phrases = append(phrases, "once")
	case rule.count > 1:
		phrases = append(phrases, fmt.Sprint(rule.count, " times"))
	case rule.until.form == dateOnly:
		phrases = append(phrases, "through "+english.Date(rule.until.time()))
	case rule.until.isSet():
		phrases = append(phrases, "until "+english.Date(r.zone.Time(r.end-1)))
	}
	date := func(instant int64) string { return english.Date(r.zone.Time(instant)) }
	if len(r.added) > 0 {
		phrases = append(phrases, "and also "+listDates(mapped(r.added, date)))
	}
	if len(r.excluded) > 0 {
		phrases = append(phrases, "except "+listDates(mapped(r.excluded, r.spanInEnglish)))
	}
	text := strings.Join(phrases, ", ")
	if r.next(wallclock.Earliest) == wallclock.Never {
		text = "never (" + text + ")"
	}
	return text + ", " + r.zone.English()
}

func (r *Recurrence) spanInEnglish(s span) string {
	first, last := r.zone.Time(s.start), r.zone.Time(s.end-1)
	if first.YearDay() == last.YearDay() {
		return english.Date(first)
	}
	return english.Date(first) + " to " + last.Format("2 January 2006")
}

func listDates(dates []string) string {
	if more := len(dates) - mostListed; more > 1 {
		dates = append(dates[:mostListed], fmt.Sprint(more, " more"))
	}
	return english.List(dates)
}

// timesInEnglish describes the frequency and the times of day.
func (r *rule) timesInEnglish() []string {
	every := english.Every(r.interval, periodNames[r.frequency])
	times := r.timesOfDay()
	if r.frequency >= daily && times.Count() <= mostListed {
		return []string{"at " + english.Clocks(&times), every}
	}
	var within, during []string
	for level, values := range []wallclock.Set{times.Seconds, times.Minutes, times.Hours} {
		given := len([][]int{r.seconds, r.minutes, r.hours}[level]) > 0
		finer := frequency(level) < r.frequency
		switch name := english.Numbered(periodNames[level], values); {
		case finer && (values != 1 || len(within) > 0 || frequency(level) == hourly): // a leading 0 goes without saying
			within = append(within, name)
		case !finer && given:
			during = append(during, name)
		}
	}
	phrases := []string{every}
	if len(within) > 0 {
		phrases = append(phrases, "at "+strings.Join(within, " of "))
	}
	if len(during) > 0 {
		phrases = append(phrases, "during "+strings.Join(during, " of "))
	}
	return phrases
}

// daysInEnglish describes the parts about days, all of which a day must pass.
func (r *rule) daysInEnglish() []string {
	var days []string
	if len(r.weekdays) > 0 {
		days = append(days, r.weekdaysInEnglish())
	}
	if len(r.monthDays) > 0 {
		days = append(days, fromEitherEnd(r.monthDays)+" day of the month")
	}
	if len(r.yearDays) > 0 {
		days = append(days, fromEitherEnd(r.yearDays)+" day of the year")
	}
	var phrases []string
	if len(days) > 0 {
		phrases = append(phrases, "on "+strings.Join(days, " if it is "))
	}
	if len(r.weeks) > 0 {
		phrases = append(phrases, "in "+fromEitherEnd(r.weeks)+" week")
	}
	if len(r.months) > 0 {
		phrases = append(phrases, "in "+english.Months(setOf(r.months, 12)))
	}
	return phrases
}

func (r *rule) weekdaysInEnglish() string {
	var plain wallclock.Set // from Monday as 1 to Sunday as 7
	var numbered []string
	for _, w := range r.weekdays {
		if w.nth == 0 {
			plain |= 1 << ((w.day+6)%7 + 1)
		} else {
			numbered = append(numbered, "the "+ordinal(w.nth)+" "+w.day.String())
		}
	}
	return english.List(append(english.Stretches(plain, func(d int) string { return time.Weekday(d % 7).String() }), numbered...))
}

// fromEitherEnd returns "the 1st, 15th and last".
func fromEitherEnd(sorted []int) string {
	negatives, _ := slices.BinarySearch(sorted, 0)
	return "the " + english.List(mapped(slices.Concat(sorted[negatives:], sorted[:negatives]), ordinal))
}

func ordinal(n int) string {
	switch {
	case n == -1:
		return "last"
	case n < 0:
		return english.Ordinal(-n) + "-to-last"
	}
	return english.Ordinal(n)
}
