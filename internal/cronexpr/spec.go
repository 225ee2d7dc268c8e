package cronexpr

import (
	"cmp"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// SpecText writes a robfig/cron schedule as six fields of this dialect, after its zone.
//
// One schedule has no equal here, and robfig/cron's parser never makes it: a day field that is marked
// unrestricted yet lacks days, beside another that lacks days. It is written as if unmarked.
func SpecText(s *cron.SpecSchedule) string {
	z := wallclock.ZoneOf(cmp.Or(s.Location, time.UTC))
	sets := setsOf(s)
	for i := range sets {
		sets[i] &= fields[i].all()
	}
	if (s.Dom|s.Dow)&star == 0 { // a day matches either field, but here * would yield to the other
		switch dates, weekdays := fields[dayOfMonth].all(), fields[dayOfWeek].all(); {
		case sets[dayOfMonth] == dates || sets[dayOfWeek] == weekdays:
			sets[dayOfMonth], sets[dayOfWeek] = dates, weekdays
		case sets[dayOfMonth] == 0:
			sets[dayOfMonth] = dates
		case sets[dayOfWeek] == 0:
			sets[dayOfWeek] = weekdays
		}
	}
	var text []byte
	for i, values := range sets {
		if values == 0 {
			return zonePrefix(&z) + "0 0 0 30 2 *" // never
		}
		text = fields[i].appendSet(text, values)
		text[len(text)-1] = ' '
	}
	return zonePrefix(&z) + string(text[:len(text)-1])
}

// appendSet writes values as items, each followed by a comma.
func (f *field) appendSet(text []byte, values set) []byte {
	if step := values.Step(); step > 0 && values.Count() > 2 {
		if values.First() == f.min && values.Last()+step > f.max {
			return appendStep(append(text, '*'), step)
		}
		return appendRange(text, values.First(), values.Last(), step)
	}
	for lo, hi := range values.Runs() {
		text = appendRange(text, lo, hi, 1)
	}
	return text
}
