// Package storedtrigger turns a trigger into text that any process can read back, for schedules that
// are kept in a database. Its errors name no Go value and quote all input, so they can be shown to
// whoever wrote the trigger.
package storedtrigger

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/triggerinfo"
	"github.com/belfry-go/belfry/internal/triggertext"
	"github.com/belfry-go/belfry/internal/wallclock"
)

// errNoCalendar reports the text of an OnWorkdays trigger that was decoded without a calendar.
var errNoCalendar = errors.New("the trigger keeps to workdays, and no calendar is named")

// Encode returns a trigger's text, or why it cannot be stored. It refuses one that may fire more
// often than once in leastGap, or than once a second. The text of an OnWorkdays trigger has its shift
// but not its calendar, whose name the caller must store beside it.
func Encode(t belfry.Trigger, leastGap time.Duration) (string, error) {
	t = Unwrap(t)
	info := triggerinfo.Of(t)
	switch {
	case info.Err != nil:
		return "", info.Err
	case info.Custom:
		return "", errors.New("only a built-in trigger can be stored, since its text must say all about it")
	case info.Calendars > 1:
		return "", errors.New("a stored trigger can have only one calendar")
	case info.Pattern == nil && info.Period == 0 && !info.Once:
		return "", errors.New("a robfig/cron schedule cannot be stored; give its text as a cron expression")
	}
	if err := checkZone(info); err != nil {
		return "", err
	}
	text := t.String()
	if _, err := DecodeWithoutCalendar(text); err != nil {
		return "", err
	}
	leastGap = max(leastGap, time.Second)
	if gap := leastGapOf(t); gap < leastGap {
		return "", fmt.Errorf("%q can fire %v after the last time, and the least gap allowed is %v", text, gap, leastGap)
	}
	return text, nil
}

// Unwrap takes the trigger out of a TriggerValue, and makes a missing one invalid. A window with no
// ends does both, and nothing else.
func Unwrap(t belfry.Trigger) belfry.Trigger { return belfry.Between(t, time.Time{}, time.Time{}) }

// checkZone refuses a zone that the text does not carry to other hosts.
func checkZone(info triggerinfo.Info) error {
	if info.Zone == nil {
		return nil
	}
	name := wallclock.ZoneOf(info.Zone).Name
	switch {
	case info.Once && info.Calendars > 0 && name != "UTC":
		return errors.New("a single time is stored in UTC, where it may fall on another day; for workdays in a zone, write a recurrence with COUNT=1")
	case !info.Once && (name == "Local" || strings.IndexFunc(name, unicode.IsLower) == 0): // such as the file localtime
		return fmt.Errorf("time zone %q differs from host to host; write a name such as Europe/Paris", name)
	}
	return nil
}

// DecodeWithoutCalendar is [Decode] as if every day were a workday.
func DecodeWithoutCalendar(text string) (belfry.Trigger, error) { return Decode(text, everyDay{}) }

type everyDay struct{}

func (everyDay) IsWorkday(time.Time) bool { return true }

// needsCalendar reports whether text from Encode can be decoded only with a calendar.
func needsCalendar(text string) bool { return strings.Contains(text, " "+triggertext.Workdays+" ") }

// Decode reads text from Encode. The calendar may be nil unless the text needs one.
func Decode(text string, calendar belfry.Calendar) (belfry.Trigger, error) {
	if !needsCalendar(text) {
		return belfry.ParseTrigger(text)
	}
	if err := triggertext.CheckLength(text); err != nil {
		return nil, err
	}
	before, keyword, argument := triggertext.CutLastClause(text)
	if keyword == "" {
		return belfry.ParseTrigger(text) // which refuses it
	}
	t, err := Decode(before, calendar)
	if err != nil {
		return nil, err
	}
	t, err = addClause(t, keyword, argument, calendar)
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w", keyword, argument, err)
	}
	return t, triggerinfo.Of(t).Err
}

func addClause(t belfry.Trigger, keyword, argument string, calendar belfry.Calendar) (belfry.Trigger, error) {
	if keyword != triggertext.Workdays {
		from, until, err := triggertext.ParseBound(keyword, argument)
		return belfry.Between(t, from, until), err
	}
	if calendar == nil {
		return nil, errNoCalendar
	}
	shift, known := parseShift(argument)
	if !known {
		return nil, errors.New("the shift is not skip, earlier or later")
	}
	return belfry.OnWorkdays(t, calendar, shift), nil
}

func parseShift(text string) (shift belfry.Shift, known bool) {
	for _, shift := range []belfry.Shift{belfry.Skip, belfry.Earlier, belfry.Later} {
		if text == shift.String() {
			return shift, true
		}
	}
	return belfry.Skip, false
}

// CutShift takes the text of an OnWorkdays trigger apart, into that of the trigger that it wraps and its
// shift. It returns any other text as it is.
func CutShift(text string) (wrapped string, shift belfry.Shift) {
	before, keyword, argument := triggertext.CutLastClause(text)
	shift, known := parseShift(argument)
	if keyword != triggertext.Workdays || !known {
		return text, belfry.Skip
	}
	return before, shift
}

// CheckFires refuses a trigger that has no occurrence left. It calls the trigger's calendar.
func CheckFires(t belfry.Trigger, now time.Time) error {
	if t.Next(belfry.History{Since: now}, now).IsZero() {
		return fmt.Errorf("%q will never fire: no date to come matches it", t)
	}
	return nil
}

// leastGapOf returns a time that no two occurrences are closer than, or 0 if that is not known. It is
// measured on the wall clock, so a daily trigger's is 24 hours although one day of the year has 23.
func leastGapOf(t belfry.Trigger) time.Duration {
	info := triggerinfo.Of(Unwrap(t))
	switch {
	case info.Once:
		return math.MaxInt64
	case info.Pattern == nil:
		return info.Period
	case info.Shifts:
		return info.Pattern.LeastClockGap()
	}
	return info.Pattern.LeastGap()
}
