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

// ErrNoCalendar reports the text of an OnWorkdays trigger that was decoded without a calendar.
var ErrNoCalendar = errors.New("the trigger keeps to workdays, and no calendar is named")

// Encode returns a trigger's text, or why it cannot be stored. It refuses one that may fire more
// often than once in leastGap, or than once a second. The text of an OnWorkdays trigger has its shift
// but not its calendar, whose name the caller must store beside it.
func Encode(t belfry.Trigger, leastGap time.Duration) (string, error) {
	t = unwrap(t)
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
	if _, err := Decode(text, everyDay{}); err != nil {
		return "", err
	}
	leastGap = max(leastGap, time.Second)
	if gap := LeastGap(t); gap < leastGap {
		return "", fmt.Errorf("%q can fire %v after the last time, and the least gap allowed is %v", text, gap, leastGap)
	}
	return text, nil
}

// unwrap takes the trigger out of a TriggerValue, and makes a missing one invalid. A window with no
// ends does both, and nothing else.
func unwrap(t belfry.Trigger) belfry.Trigger { return belfry.Between(t, time.Time{}, time.Time{}) }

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

type everyDay struct{}

func (everyDay) IsWorkday(time.Time) bool { return true }

// NeedsCalendar reports whether text from Encode can be decoded only with a calendar.
func NeedsCalendar(text string) bool { return strings.Contains(text, " "+triggertext.Workdays+" ") }

// Decode reads text from Encode. The calendar may be nil unless the text needs one.
func Decode(text string, calendar belfry.Calendar) (belfry.Trigger, error) {
	if !NeedsCalendar(text) {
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
		return nil, ErrNoCalendar
	}
	for _, shift := range []belfry.Shift{belfry.Skip, belfry.Earlier, belfry.Later} {
		if argument == shift.String() {
			return belfry.OnWorkdays(t, calendar, shift), nil
		}
	}
	return nil, errors.New("the shift is not skip, earlier or later")
}

// CheckFires refuses a trigger that has no occurrence left. It calls the trigger's calendar.
func CheckFires(t belfry.Trigger, now time.Time) error {
	if t.Next(belfry.History{Since: now}, now).IsZero() {
		return fmt.Errorf("%q will never fire: no date to come matches it", t)
	}
	return nil
}

// LeastGap returns a time that no two occurrences are closer than, or 0 if that is not known. It is
// measured on the wall clock, so a daily trigger's is 24 hours although one day of the year has 23.
func LeastGap(t belfry.Trigger) time.Duration {
	info := triggerinfo.Of(unwrap(t))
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
