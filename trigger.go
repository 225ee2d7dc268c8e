package belfry

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/internal/timetext"
	"github.com/belfry-go/belfry/internal/triggerinfo"
	"github.com/belfry-go/belfry/internal/triggertext"
)

// Trigger says when a schedule is due. One that panics, or keeps answering with the past, parks
// its schedule until the next Update or Resume.
type Trigger interface {
	// Next returns when the run after h is due, or the zero time for never. When several are
	// already due at now, it returns the latest of them.
	Next(h History, now time.Time) time.Time

	// String identifies the trigger: a different text means that the schedule was edited. The text
	// of a built-in trigger, other than [OnWorkdays], parses back with [ParseTrigger].
	String() string
}

// History is what a [Trigger] knows of its schedule's past.
type History struct {
	Since              time.Time // when the schedule began, was edited or resumed: nothing earlier is owed
	DueAt, CompletedAt time.Time // of the last occurrence; zero before the first
}

// since is Since or, for a history that has not begun, now.
func (h *History) since(now time.Time) time.Time {
	if h.Since.IsZero() && h.DueAt.IsZero() {
		return now
	}
	return h.Since
}

// owedAfter returns the time after which occurrences have yet to run.
func (h *History) owedAfter(now time.Time) time.Time { return timeorder.Later(h.since(now), h.DueAt) }

// builtin is a trigger of this package.
type builtin interface {
	Trigger
	Info() triggerinfo.Info
	check(now time.Time) error // reports what makes the trigger unfit for a schedule
	english() string
}

// validateTrigger reports why a schedule cannot use t. A user's own trigger always passes, and so
// does one that has had its last occurrence, or a program could not restart after that.
func validateTrigger(t Trigger, now time.Time) error {
	if b, ok := t.(builtin); ok {
		return b.check(now)
	}
	if !triggerinfo.Of(t).Custom { // a cron expression that robfig/cron parsed
		return checkFires(t, now)
	}
	return nil
}

// FixedRate runs at once, then counts each period from the previous due time. It stays on that
// grid however late a run is.
func FixedRate(period time.Duration) Trigger { return newInterval(rate, period) }

// FixedDelay runs at once, then counts the delay from the previous completion.
func FixedDelay(delay time.Duration) Trigger { return newInterval(afterRun, delay) }

// interval is a trigger that counts elapsed time, rather than following the wall clock.
type interval struct {
	kind   string
	length time.Duration
}

// The kinds of interval, as they are written.
const (
	rate     = "@rate"
	every    = "@every" // a rate whose first run is one period away
	afterRun = "@delay"
)

func newInterval(kind string, length time.Duration) Trigger {
	t := interval{kind, length}
	if length <= 0 {
		return invalid{t.String(), fmt.Errorf("the interval must be positive, not %v", length)}
	}
	return t
}

func (t interval) Next(h History, now time.Time) time.Time {
	since := h.since(now)
	var due time.Time
	switch {
	case h.DueAt.IsZero() && t.kind == every:
		due = since.Add(t.length)
	case h.DueAt.IsZero():
		due = since
	case t.kind == afterRun:
		due = timeorder.Later(h.DueAt, h.CompletedAt).Add(t.length)
		if !due.After(since) { // it came during a pause, and is not owed
			due = since.Add(t.length)
		}
	default:
		due = t.floor(h.DueAt, since).Add(t.length)
	}
	if t.kind == afterRun {
		return due
	}
	return t.floor(due, now)
}

// floor returns the last point that is not after limit on the grid that begins at origin.
func (t interval) floor(origin, limit time.Time) time.Time {
	return origin.Add(max(limit.Sub(origin), 0) / t.length * t.length)
}

func (t interval) String() string { return t.kind + " " + timetext.FormatDuration(t.length) }

func (t interval) Info() triggerinfo.Info {
	return triggerinfo.Info{Period: t.length, FixedDelay: t.kind == afterRun, WaitsFirst: t.kind == every}
}

func (interval) check(time.Time) error { return nil }

func (t interval) english() string {
	switch length := timetext.FormatDuration(t.length); t.kind {
	case every:
		return "every " + length
	case afterRun:
		return "at once, then " + length + " after each run ends"
	default:
		return "at once, then every " + length
	}
}

// Once runs one time, at the given instant or, if that has passed, at once. Only an exclusive
// schedule remembers across a restart that it has run.
func Once(at time.Time) Trigger {
	t := once{at.Round(0)}
	if err := triggertext.CheckInstant(at); err != nil {
		return invalid{t.String(), err}
	}
	return t
}

type once struct{ at time.Time }

func (t once) Next(h History, _ time.Time) time.Time {
	if t.at.After(h.DueAt) {
		return t.at
	}
	return time.Time{}
}

func (t once) String() string { return "@at " + triggertext.FormatInstant(t.at) }

func (t once) Info() triggerinfo.Info { return triggerinfo.Info{Zone: t.at.Location(), Once: true} }

func (once) check(time.Time) error { return nil }

func (t once) english() string {
	return "once, at " + t.at.UTC().Format("15:04:05 on 2 January 2006, MST")
}

// invalid carries the error of a constructor to New or Add.
type invalid struct {
	text string
	err  error
}

func (invalid) Next(History, time.Time) time.Time { return time.Time{} }
func (t invalid) String() string                  { return t.text }
func (t invalid) Info() triggerinfo.Info          { return triggerinfo.Info{Err: t.err} }
func (t invalid) check(time.Time) error           { return t.err }
func (t invalid) english() string                 { return "never: " + t.err.Error() }

// wrappable prepares a trigger for another to wrap.
func wrappable(t Trigger) Trigger {
	t = unwrapTrigger(t)
	if t == nil {
		return invalid{err: errors.New("the trigger is missing")}
	}
	return t
}

// Occurrences yields the due times that lie strictly after the given time, for a schedule that
// begins then and whose runs take no time.
func Occurrences(t Trigger, after time.Time) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		h := History{Since: after.Round(0)}
		for {
			due := t.Next(h, timeorder.Later(h.Since, h.DueAt))
			if !due.After(h.DueAt) {
				return
			}
			if due.After(after) && !yield(due) { // a fixed rate's first run is at after itself
				return
			}
			h.DueAt, h.CompletedAt = due, due
		}
	}
}

// Explain puts a trigger into plain English, such as "at 02:00 every weekday, Europe/Paris". For
// a trigger of your own it returns its String.
func Explain(t Trigger) string {
	if b, ok := unwrapTrigger(t).(builtin); ok {
		return b.english()
	}
	return t.String()
}
