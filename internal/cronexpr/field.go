package cronexpr

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// set holds the values of a field.
type set = wallclock.Set

// The fields, in the order of a six-field expression.
const (
	second = iota
	minute
	hour
	dayOfMonth
	month
	dayOfWeek
)

// field describes one position of an expression.
type field struct {
	index    int
	name     string
	min, max int
	names    []string // of the values from min on
}

var fields = [...]field{
	{second, "second", 0, 59, nil},
	{minute, "minute", 0, 59, nil},
	{hour, "hour", 0, 23, nil},
	{dayOfMonth, "day of month", 1, 31, nil},
	{month, "month", 1, 12, strings.Fields("January February March April May June July August September October November December")},
	{dayOfWeek, "day of week", 0, 6, strings.Fields("Sunday Monday Tuesday Wednesday Thursday Friday Saturday")},
}

func (f *field) size() int { return f.max - f.min + 1 }
func (f *field) all() set  { return wallclock.Range(f.min, f.max) }

// maxWritten is the highest number that may be written: Sunday is also 7.
func (f *field) maxWritten() int {
	if f.index == dayOfWeek {
		return 7
	}
	return f.max
}

// read checks each item of a field. Those with L, W or # go into days. The others are appended to
// spec in the form that robfig/cron takes, each followed by a comma.
func (f *field) read(spec []byte, text string, days *dayRules) ([]byte, error) {
	for item := range strings.SplitSeq(text, ",") {
		if item == "" {
			return nil, fmt.Errorf("%s %q: a comma needs a value on each side", f.name, text)
		}
		upper := strings.ToUpper(item)
		relative, err := f.readMonthRelative(upper, days)
		if !relative {
			spec, err = f.readRange(spec, upper)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", f.name, item, err)
		}
	}
	return spec, nil
}

// readMonthRelative reads an item that depends on the month's shape, and reports whether it is one.
func (f *field) readMonthRelative(item string, days *dayRules) (bool, error) {
	switch f.index {
	case dayOfMonth:
		if item == "L" {
			days.fromEnd |= 1
			return true, nil
		}
		if item == "LW" {
			days.lastWorkday = true
			return true, nil
		}
		if text, ok := strings.CutPrefix(item, "L-"); ok {
			n, ok := number(text)
			if !ok || n < 1 || n > 30 {
				return true, errors.New("L- takes a number of days from 1 to 30")
			}
			days.fromEnd |= 1 << n
			return true, nil
		}
		if text, ok := strings.CutSuffix(item, "W"); ok {
			if _, ok := number(text); !ok {
				return true, errors.New("W follows a single day, as in 15W")
			}
			n, err := f.value(text)
			days.nearestWorkdays |= 1 << n
			return true, err
		}
	case dayOfWeek:
		if text, nth, ok := strings.Cut(item, "#"); ok {
			n, ok := number(nth)
			if !ok || n < 1 || n > 5 {
				return true, errors.New("# takes a week from 1 to 5, as in FRI#2; the last Friday is FRIL")
			}
			d, err := f.value(text)
			days.nthWeekdays[n-1] |= 1 << (d % 7)
			return true, err
		}
		if item == "L" {
			return true, errors.New("L follows a day here, as in FRIL for the month's last Friday; for the week's last day write SAT")
		}
		if text, ok := strings.CutSuffix(item, "L"); ok {
			d, err := f.value(text)
			days.lastWeekdays |= 1 << (d % 7)
			return true, err
		}
	}
	return false, nil
}

// readRange reads *, a value or a range, with or without a step.
func (f *field) readRange(spec []byte, item string) ([]byte, error) {
	if item == "H" || strings.HasPrefix(item, "H/") || strings.HasPrefix(item, "H(") {
		return nil, f.jenkinsHash(item)
	}
	body, stepText, stepped := strings.Cut(item, "/")
	step := 1
	if stepped {
		step, _ = number(stepText)
		switch {
		case step == 0:
			return nil, fmt.Errorf("the step after / must be a number from 1 to %d", f.size())
		case body == "":
			return nil, fmt.Errorf("a step needs a start: write *%s", item)
		case step > f.size():
			return nil, &stepError{field: f, start: body, step: step}
		}
	}
	if body == "*" || body == "?" && (f.index == dayOfMonth || f.index == dayOfWeek) {
		return appendStep(append(spec, '*'), step), nil
	}

	loText, hiText, ranged := strings.Cut(body, "-")
	if ranged && (loText == "" || hiText == "") {
		return nil, errors.New("a range needs a value on each side of -")
	}
	lo, err := f.value(loText)
	if err != nil {
		return nil, err
	}
	hi := lo
	if ranged {
		hi, err = f.value(hiText)
		if err != nil {
			return nil, err
		}
	}
	if lo > f.max { // Sunday as 7 starts a week, like Sunday as 0
		lo, hi = 0, hi%7
	}
	if stepped && !ranged {
		hi = f.maxWritten()
	}
	if hi < lo {
		hi += f.size()
	}

	// robfig/cron has no ranges that wrap, so what lies past the field's end becomes a second range.
	spec = appendRange(spec, lo, min(hi, f.max), step)
	if beyond := lo + ((f.max-lo)/step+1)*step; beyond <= hi {
		spec = appendRange(spec, beyond-f.size(), hi-f.size(), step)
	}
	return spec, nil
}

func appendRange(spec []byte, lo, hi, step int) []byte {
	spec = strconv.AppendInt(spec, int64(lo), 10)
	if lo == hi {
		return append(spec, ',')
	}
	return appendStep(strconv.AppendInt(append(spec, '-'), int64(hi), 10), step)
}

func appendStep(spec []byte, step int) []byte {
	if step > 1 {
		spec = strconv.AppendInt(append(spec, '/'), int64(step), 10)
	}
	return append(spec, ',')
}

// value reads a number or a name. With an error it returns 0.
func (f *field) value(text string) (int, error) {
	if n, ok := number(text); ok {
		if n < f.min || n > f.maxWritten() {
			return 0, f.outOfRange(text, n)
		}
		return n, nil
	}
	for i, name := range f.names {
		if strings.EqualFold(text, name[:3]) || strings.EqualFold(text, name) {
			return f.min + i, nil
		}
	}
	return 0, f.notAValue(text)
}

// huge is where number stops counting; it is out of range everywhere.
const huge = 1_000_000

// number reads decimal digits. Unlike strconv.Atoi it takes no sign, and cannot overflow.
func number(text string) (n int, ok bool) {
	for _, c := range []byte(text) {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = min(n*10+int(c-'0'), huge)
	}
	return n, text != ""
}
