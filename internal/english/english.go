// Package english has the phrases from which triggers are described.
package english

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// List returns "a, b and c". There must be at least one item.
func List(items []string) string {
	last := len(items) - 1
	if last == 0 {
		return items[0]
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// Ordinal returns "1st", "12th" or "23rd".
func Ordinal(n int) string {
	if n/10%10 == 1 || n%10 > 3 {
		return strconv.Itoa(n) + "th"
	}
	return strconv.Itoa(n) + [...]string{"th", "st", "nd", "rd"}[n%10]
}

// Every returns "every hour" or "every 3 hours".
func Every(n int, unit string) string {
	if n == 1 {
		return "every " + unit
	}
	return fmt.Sprintf("every %d %ss", n, unit)
}

// Stretches names each value, or the ends of three or more in a row.
func Stretches(values wallclock.Set, name func(int) string) []string {
	var names []string
	for lo, hi := range values.Runs() {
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

// Numbered returns "minute 5" or "minutes 5, 10 and 20 to 30".
func Numbered(unit string, values wallclock.Set) string {
	if values.Count() > 1 {
		unit += "s"
	}
	return unit + " " + List(Stretches(values, strconv.Itoa))
}

// Months returns "March" or "January and June to August".
func Months(months wallclock.Set) string {
	return List(Stretches(months, func(m int) string { return time.Month(m).String() }))
}

// Clocks returns "09:00 and 17:30".
func Clocks(times *wallclock.Times) string {
	names := make([]string, times.Count())
	for i := range names {
		names[i] = wallclock.ClockText(times.Nth(i))
	}
	return List(names)
}

// Date returns "2 January 2030", after the time of day unless that is midnight.
func Date(t time.Time) string {
	date := t.Format("2 January 2006")
	h, m, s := t.Clock()
	if clock := h*3600 + m*60 + s; clock != 0 {
		return wallclock.ClockText(clock) + " on " + date
	}
	return date
}
