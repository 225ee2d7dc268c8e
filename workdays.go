package belfry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/internal/triggerinfo"
	"github.com/belfry-go/belfry/internal/triggertext"
	"github.com/belfry-go/belfry/internal/wallclock"
	"github.com/belfry-go/belfry/internal/workdays"
)

// Calendar tells workdays from days off. The BusinessCalendar of github.com/rickar/cal/v2 is one.
type Calendar interface {
	// IsWorkday is given noon of the day in question, in the trigger's zone. It is called often and
	// from several goroutines, so it should answer from memory.
	IsWorkday(time.Time) bool
}

// Shift says what [OnWorkdays] does with an occurrence that falls on a day off.
type Shift int

// The shifts. An occurrence that is moved keeps its time of day.
const (
	Skip    Shift = iota // drop it
	Earlier              // move it to the workday before
	Later                // move it to the workday after
)

// String returns "skip", "earlier" or "later".
func (s Shift) String() string {
	if s < Skip || s > Later {
		return fmt.Sprintf("Shift(%d)", int(s))
	}
	return [...]string{"skip", "earlier", "later"}[s]
}

// OnWorkdays keeps t to the workdays of c. Days are those of t's zone, or of UTC for a fixed rate or
// delay. Occurrences that shift onto one instant are one. The last business day of each month is
//
//	OnWorkdays(Cron("0 18 L * *"), calendar, Earlier)
//
// The trigger's text cannot hold the calendar, so [ParseTrigger] does not read it back.
func OnWorkdays(t Trigger, c Calendar, otherwise Shift) Trigger {
	t = wrappable(t)
	w := &workdayTrigger{t, c, otherwise}
	switch info := triggerinfo.Of(t); {
	case info.Err != nil:
		return t
	case c == nil:
		return invalid{w.String(), errors.New("the calendar is nil")}
	case otherwise < Skip || otherwise > Later:
		return invalid{w.String(), fmt.Errorf("%v is not Skip, Earlier or Later", otherwise)}
	case info.Period > 0 && otherwise != Skip && 24*time.Hour%info.Period != 0:
		return invalid{w.String(), fmt.Errorf("%q counts from its last run, so moving one run would move all that follow; "+
			"skip days off, or write a recurrence such as RRULE:FREQ=WEEKLY", t)}
	}
	return w
}

// workdayTrigger is the trigger that OnWorkdays returns.
type workdayTrigger struct {
	inner    Trigger
	calendar Calendar
	shift    Shift
}

func (w *workdayTrigger) Next(h History, now time.Time) time.Time {
	search, after := w.search(h, now)
	due := search.Next(after)
	if info := triggerinfo.Of(w.inner); info.FixedDelay || info.Custom {
		return due // a delay owes only one run, and the scheduler finds the latest of a user's trigger
	}
	return latestPassed(search, due, now)
}

// search returns a search of the inner trigger's occurrences, and the time after which they are owed.
func (w *workdayTrigger) search(h History, now time.Time) (*workdays.Search, time.Time) {
	info := triggerinfo.Of(w.inner)
	h.Since = h.since(now)
	after := h.owedAfter(now)
	first := w.inner.Next(h, after)
	search := &workdays.Search{
		Zone:      wallclock.ZoneOf(cmp.Or(info.Zone, time.UTC)),
		IsWorkday: w.calendar.IsWorkday,
		Direction: [...]int64{Skip: 0, Earlier: -1, Later: 1}[w.shift],
		Source:    w.following,
		Pattern:   info.Pattern,
	}
	switch {
	case info.Period > 0:
		search.Direction = 0 // a shift by whole days would land on an occurrence that is there already
		search.Source = func(t time.Time) time.Time {
			if first.IsZero() || t.Before(first) {
				return first
			}
			return w.following(interval{rate, info.Period}.floor(first, t))
		}
		if !first.IsZero() {
			after = first.Add(-1)
		}
	case info.Once && !first.IsZero():
		after = timeorder.Later(h.DueAt, first.AddDate(-2, 0, 0)) // it is owed even if it has passed
	case info.Custom && !first.IsZero():
		// Its first answer may depend on the history, and is all that tells its zone.
		search.Zone = wallclock.ZoneOf(first.Location())
		after = timeorder.Earlier(after, first.Add(-1))
		search.Source = func(t time.Time) time.Time {
			if !t.Before(after) && t.Before(first) {
				return first
			}
			return w.following(t)
		}
	}
	return search, after
}

// following returns the inner trigger's next occurrence, had it just run at t.
func (w *workdayTrigger) following(t time.Time) time.Time {
	return w.inner.Next(History{Since: t, DueAt: t, CompletedAt: t}, t)
}

func (w *workdayTrigger) String() string {
	return w.inner.String() + " " + triggertext.Workdays + " " + w.shift.String()
}

func (w *workdayTrigger) Info() triggerinfo.Info {
	info := triggerinfo.Of(w.inner)
	info.Calendars++
	info.Shifts = info.Shifts || w.shift != Skip
	return info
}

func (w *workdayTrigger) check(now time.Time) (err error) {
	if err := validateTrigger(w.inner, now); err != nil || w.Info().Custom {
		return err
	}
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the calendar panicked: %v", value)
		}
	}()
	search, after := w.search(History{Since: now}, now)
	if search.Next(after).IsZero() && search.GaveUp() {
		return fmt.Errorf("%q can never fire: none of its days is a workday", w.inner)
	}
	return nil
}

func (w *workdayTrigger) english() string {
	return Explain(w.inner) + [...]string{
		Skip:    ", on workdays only",
		Earlier: ", or on the workday before if that is a day off",
		Later:   ", or on the workday after if that is a day off",
	}[w.shift]
}
