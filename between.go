package belfry

import (
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/english"
	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/internal/triggerinfo"
	"github.com/belfry-go/belfry/internal/triggertext"
)

// Between keeps the occurrences of t from one time up to, but not including, another. Either may be
// zero, for no bound. A fixed rate or delay that would have started sooner has its first run at from.
//
// After until the schedule has ended, and stays in the scheduler until it is removed.
func Between(t Trigger, from, until time.Time) Trigger {
	t = wrappable(t)
	if triggerinfo.Of(t).Err != nil || from.IsZero() && until.IsZero() {
		return t
	}
	w := window{t, from.Round(0), until.Round(0)}
	if inner, ok := t.(window); ok { // keep what both allow
		w.inner, w.from = inner.inner, timeorder.Later(w.from, inner.from)
		if w.until.IsZero() || !inner.until.IsZero() && inner.until.Before(w.until) {
			w.until = inner.until
		}
	}
	for _, bound := range []time.Time{from, until} {
		if !bound.IsZero() && triggertext.CheckInstant(bound) != nil {
			return invalid{w.String(), errors.New("from and until must lie in the years 1 to 9999")}
		}
	}
	if !w.until.IsZero() && !w.until.After(w.from) {
		return invalid{w.String(), fmt.Errorf("until (%s) must be after from (%s)",
			triggertext.FormatInstant(w.until), triggertext.FormatInstant(w.from))}
	}
	return w
}

// window is the trigger that Between returns.
type window struct {
	inner       Trigger
	from, until time.Time
}

func (w window) Next(h History, now time.Time) time.Time {
	h.Since = h.since(now)
	if !w.until.IsZero() {
		now = timeorder.Earlier(now, w.until.Add(-1)) // so that a late run is the last occurrence within the window
	}
	var due time.Time
	if info := w.Info(); info.Period > 0 {
		due = w.nextOfInterval(info, h, now)
	} else {
		due = w.nextFromStart(h, now)
	}
	if !w.until.IsZero() && !due.Before(w.until) {
		return time.Time{}
	}
	return due
}

// nextOfInterval starts an interval afresh at from, if it would be due before then.
func (w window) nextOfInterval(info triggerinfo.Info, h History, now time.Time) time.Time {
	if first := w.inner.Next(h, h.owedAfter(now)); !first.IsZero() && first.Before(w.from) {
		h = History{Since: w.from}
		if info.WaitsFirst {
			h.Since = w.from.Add(-info.Period)
		}
	}
	return w.inner.Next(h, now)
}

// nextFromStart returns the inner trigger's next occurrence that is not before from.
func (w window) nextFromStart(h History, now time.Time) time.Time {
	if w.from.IsZero() {
		return w.inner.Next(h, now)
	}
	edge := w.from.Add(-1)
	h.Since, now = timeorder.Later(h.Since, edge), timeorder.Later(now, edge)
	// Once and a user's own trigger need not heed Since, so their earlier occurrences are passed over.
	const mostPassed = 10_000
	for range mostPassed {
		due := w.inner.Next(h, now)
		if due.IsZero() || due.After(edge) {
			return due
		}
		h.DueAt, h.CompletedAt = due, due
	}
	if due := w.inner.Next(History{Since: edge, DueAt: edge, CompletedAt: edge}, now); due.After(edge) {
		return due
	}
	return time.Time{}
}

func (w window) String() string {
	text := w.inner.String()
	if !w.from.IsZero() {
		text += " " + triggertext.From + " " + triggertext.FormatInstant(w.from)
	}
	if !w.until.IsZero() {
		text += " " + triggertext.Until + " " + triggertext.FormatInstant(w.until)
	}
	return text
}

func (w window) Info() triggerinfo.Info { return triggerinfo.Of(w.inner) }

func (w window) check(now time.Time) error {
	if err := validateTrigger(w.inner, now); err != nil {
		return err
	}
	if info := w.Info(); info.Custom || info.Calendars > 0 {
		return nil // their answers may change
	}
	return checkFires(w, time.Time{}.Add(1)) // from the beginning of time, since a window that has passed is no mistake
}

func (w window) english() string {
	date := func(t time.Time) string { return english.Date(t.UTC()) + " UTC" }
	if info := w.Info(); info.Pattern != nil { // whose description has named its zone
		date = func(t time.Time) string { return english.Date(t.In(info.Zone)) }
	}
	text := Explain(w.inner)
	if !w.from.IsZero() {
		text += ", from " + date(w.from)
	}
	if !w.until.IsZero() {
		text += ", before " + date(w.until)
	}
	return text
}
