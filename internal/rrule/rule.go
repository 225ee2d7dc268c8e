package rrule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// maxCount limits COUNT, since the last occurrence is found by counting up to it.
	maxCount    = 100_000
	maxInterval = 999_999_999
)

type frequency int

const (
	secondly frequency = iota
	minutely
	hourly
	daily
	weekly
	monthly
	yearly
)

var (
	frequencyNames = []string{"SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"}
	weekdayNames   = []string{"SU", "MO", "TU", "WE", "TH", "FR", "SA"}
)

func (f frequency) String() string { return frequencyNames[f] }

// rule is the value of an RRULE line. Its lists are sorted, and empty for a part that is left out.
// A negative number counts from the end.
type rule struct {
	frequency frequency
	interval  int
	count     int // 0 for no limit
	until     dateTime
	weekStart time.Weekday

	months, weeks, yearDays, monthDays []int
	weekdays                           []weekday
	hours, minutes, seconds            []int
	positions                          []int // BYSETPOS
}

// weekday is an item of BYDAY, such as FR or -1FR.
type weekday struct {
	nth int // within the month or the year; 0 for every one
	day time.Weekday
}

func (w weekday) String() string {
	if w.nth == 0 {
		return weekdayNames[w.day]
	}
	return strconv.Itoa(w.nth) + weekdayNames[w.day]
}

// compareWeekdays orders days from Monday on.
func compareWeekdays(a, b weekday) int {
	return cmp.Or(cmp.Compare(a.nth, b.nth), cmp.Compare((a.day+6)%7, (b.day+6)%7))
}

// numberList is a rule part whose value is a list of numbers. If least is negative, 0 is not one.
type numberList struct {
	name        string
	values      *[]int
	least, most int
}

// numberLists returns them in the order in which they are written.
func (r *rule) numberLists() []numberList {
	return []numberList{
		{"BYMONTH", &r.months, 1, 12},
		{"BYWEEKNO", &r.weeks, -53, 53},
		{"BYYEARDAY", &r.yearDays, -366, 366},
		{"BYMONTHDAY", &r.monthDays, -31, 31},
		{"BYHOUR", &r.hours, 0, 23},
		{"BYMINUTE", &r.minutes, 0, 59},
		{"BYSECOND", &r.seconds, 0, 59},
		{"BYSETPOS", &r.positions, -366, 366},
	}
}

func parseRule(text string) (rule, error) {
	r := rule{interval: 1, weekStart: time.Monday}
	var seen []string
	for part := range strings.SplitSeq(strings.ToUpper(text), ";") {
		if part == "" {
			continue // many programs end a rule with a semicolon
		}
		name, value, _ := strings.Cut(part, "=")
		err := r.setPart(name, value)
		if err == nil && slices.Contains(seen, name) {
			err = errors.New("the part is given twice; a list has commas")
		}
		if err != nil {
			return rule{}, fmt.Errorf("%q: %w", part, err)
		}
		seen = append(seen, name)
	}
	if !slices.Contains(seen, "FREQ") {
		return rule{}, errors.New("FREQ is missing; begin with a frequency, as in FREQ=WEEKLY")
	}
	return r, r.checkCombination()
}

func (r *rule) setPart(name, value string) (err error) {
	switch name {
	case "FREQ":
		r.frequency = frequency(slices.Index(frequencyNames, value))
		if r.frequency < 0 {
			return fmt.Errorf("the frequency must be one of %s; INTERVAL multiplies it", strings.Join(frequencyNames, ", "))
		}
	case "INTERVAL":
		r.interval, err = parseNumber(value, 1, maxInterval)
	case "COUNT":
		r.count, err = parseNumber(value, 1, maxCount)
		if err != nil {
			return fmt.Errorf("%w; past that limit, end the rule with UNTIL", err)
		}
	case "UNTIL":
		r.until, err = parseDateTime(value)
	case "WKST":
		r.weekStart, err = parseWeekdayName(value)
	case "BYDAY":
		r.weekdays, err = parseList(value, parseWeekday, compareWeekdays)
	default:
		return r.setNumberList(name, value)
	}
	return err
}

func (r *rule) setNumberList(name, value string) (err error) {
	known := []string{"FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY"}
	for _, list := range r.numberLists() {
		if list.name == name {
			parse := func(item string) (int, error) { return parseNumber(item, list.least, list.most) }
			*list.values, err = parseList(value, parse, cmp.Compare)
			return err
		}
		known = append(known, list.name)
	}
	return fmt.Errorf("unknown part; RFC 5545 has %s", strings.Join(known, ", "))
}

// parseList reads items with commas between them, and returns them in order, each once.
func parseList[T comparable](text string, parse func(string) (T, error), compare func(a, b T) int) ([]T, error) {
	var items []T
	for itemText := range strings.SplitSeq(text, ",") {
		item, err := parse(itemText)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	slices.SortFunc(items, compare)
	return slices.Compact(items), nil
}

func parseNumber(text string, least, most int) (int, error) {
	n, err := strconv.Atoi(text)
	inRange := err == nil && n >= least && n <= most
	switch {
	case least < 0 && (!inRange || n == 0):
		return 0, fmt.Errorf("%q is not a number from 1 to %d or, counting from the end, from -1 to %d", text, most, least)
	case !inRange:
		return 0, fmt.Errorf("%q is not a number from %d to %d", text, least, most)
	}
	return n, nil
}

func parseWeekday(text string) (w weekday, err error) {
	name := strings.TrimLeft(text, "+-0123456789")
	w.day, err = parseWeekdayName(name)
	if nth := strings.TrimSuffix(text, name); nth != "" && err == nil {
		w.nth, err = parseNumber(nth, -53, 53)
	}
	return w, err
}

// parseWeekdayName reads MO, and also MON or MONDAY.
func parseWeekdayName(text string) (time.Weekday, error) {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if len(text) >= 2 && strings.HasPrefix(strings.ToUpper(day.String()), text) {
			return day, nil
		}
	}
	return 0, fmt.Errorf("%q is not a day of the week: write MO, TU, WE, TH, FR, SA or SU", text)
}

// checkCombination refuses the parts that RFC 5545 does not allow together. Programs that accept
// them disagree on what they mean.
func (r *rule) checkCombination() error {
	numbered := slices.ContainsFunc(r.weekdays, func(w weekday) bool { return w.nth != 0 })
	switch {
	case r.count > 0 && r.until.isSet():
		return errors.New("COUNT and UNTIL both end the rule; keep one of them")
	case len(r.weeks) > 0 && r.frequency != yearly:
		return fmt.Errorf("BYWEEKNO needs FREQ=YEARLY, not %v", r.frequency)
	case len(r.yearDays) > 0 && r.frequency >= daily && r.frequency != yearly:
		return fmt.Errorf("BYYEARDAY cannot go with FREQ=%v; use YEARLY", r.frequency)
	case len(r.monthDays) > 0 && r.frequency == weekly:
		return errors.New("BYMONTHDAY cannot go with FREQ=WEEKLY; use MONTHLY")
	case numbered && r.frequency < monthly:
		return fmt.Errorf("a BYDAY with a number, such as 2FR, needs FREQ=MONTHLY or YEARLY, not %v", r.frequency)
	case numbered && len(r.weeks) > 0:
		return errors.New("a BYDAY with a number, such as 2FR, cannot go with BYWEEKNO")
	case len(r.positions) > 0 && len(r.weekdays) == 0 &&
		len(slices.Concat(r.months, r.weeks, r.yearDays, r.monthDays, r.hours, r.minutes, r.seconds)) == 0:
		return errors.New("BYSETPOS picks from the times of another BY part, and there is none")
	}
	return nil
}

// String writes the parts in a fixed order, without those that say what is so by default.
func (r *rule) String() string {
	parts := []string{"FREQ=" + r.frequency.String()}
	if r.interval != 1 {
		parts = append(parts, "INTERVAL="+strconv.Itoa(r.interval))
	}
	if len(r.weekdays) > 0 {
		parts = append(parts, "BYDAY="+strings.Join(mapped(r.weekdays, weekday.String), ","))
	}
	for _, list := range r.numberLists() {
		if len(*list.values) > 0 {
			parts = append(parts, list.name+"="+strings.Join(mapped(*list.values, strconv.Itoa), ","))
		}
	}
	if r.weekStart != time.Monday {
		parts = append(parts, "WKST="+weekdayNames[r.weekStart])
	}
	if r.count > 0 {
		parts = append(parts, "COUNT="+strconv.Itoa(r.count))
	}
	if r.until.isSet() {
		parts = append(parts, "UNTIL="+r.until.String())
	}
	return strings.Join(parts, ";")
}

// withDefaults returns the rule with what it leaves unsaid taken from DTSTART: a monthly rule with no
// day falls on DTSTART's day of the month, and so on.
func (r *rule) withDefaults(start time.Time) rule {
	full := *r
	if len(r.weeks)+len(r.yearDays)+len(r.monthDays)+len(r.weekdays) == 0 {
		if r.frequency == weekly {
			full.weekdays = []weekday{{day: start.Weekday()}}
		}
		if r.frequency >= monthly {
			full.monthDays = []int{start.Day()}
		}
		if r.frequency == yearly && len(r.months) == 0 {
			full.months = []int{int(start.Month())}
		}
	}
	if r.frequency > hourly && len(r.hours) == 0 {
		full.hours = []int{start.Hour()}
	}
	if r.frequency > minutely && len(r.minutes) == 0 {
		full.minutes = []int{start.Minute()}
	}
	if r.frequency > secondly && len(r.seconds) == 0 {
		full.seconds = []int{start.Second()}
	}
	return full
}

func mapped[T any](items []T, text func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return texts
}
