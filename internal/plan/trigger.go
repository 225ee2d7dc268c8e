package plan

import (
	"errors"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/internal/triggerinfo"
)

// Trigger is a belfry.Trigger as the rules see it. One with only a Text and Custom set stands for a
// trigger that this process does not have, and never fires.
type Trigger struct {
	Text string
	triggerinfo.Info
	ask func(History, time.Time) time.Time
}

// historyType is satisfied by belfry.History, which this package cannot import.
type historyType interface {
	~struct{ Since, DueAt, CompletedAt time.Time }
}

// NewTrigger adapts a belfry.Trigger. A belfry.TriggerValue must be unwrapped first.
func NewTrigger[H historyType](t interface {
	Next(H, time.Time) time.Time
	String() string
}) Trigger {
	return Trigger{
		Text: t.String(),
		Info: triggerinfo.Of(t),
		ask:  func(h History, now time.Time) time.Time { return t.Next(H(h), now) },
	}
}

// next returns the latest occurrence after h that has passed at now, or else the first to come.
func (t *Trigger) next(h History, now time.Time) time.Time {
	if t.ask == nil {
		return time.Time{}
	}
	return t.ask(h, now).Round(0)
}

// first returns the earliest occurrence after h, however long ago that was.
func (t *Trigger) first(h History) time.Time { return t.next(h, timeorder.Later(h.Since, h.DueAt)) }

// following returns the occurrence after due, had that one's run taken no time.
func (t *Trigger) following(since, due time.Time) time.Time {
	return t.next(History{Since: since, DueAt: due, CompletedAt: due}, due)
}

// count returns how many occurrences lie from first up to but not including end, and stops at limit.
func (t *Trigger) count(since, first, end time.Time, limit int) int {
	n := 0
	for due := first; n < limit && !due.IsZero() && due.Before(end); {
		n++
		next := t.following(since, due)
		if !next.After(due) {
			break
		}
		due = next
	}
	return n
}

// forAnyGoroutine returns a trigger that is safe to call from outside the schedule's own goroutine.
// A custom trigger never fires there, and neither does one whose calendar panics.
func (t Trigger) forAnyGoroutine() Trigger {
	if t.Custom {
		t.ask = nil
	} else if t.Calendars > 0 {
		ask := t.ask
		t.ask = func(h History, now time.Time) time.Time {
			defer func() { _ = recover() }() // the schedule meets the same panic, and reports it
			return ask(h, now)
		}
	}
	return t
}

// forAnyGoroutine returns rules that call every trigger through [Trigger.forAnyGoroutine].
func (r *Rules) forAnyGoroutine() *Rules {
	if !r.RunsUserCode() {
		return r
	}
	safe := *r
	safe.Trigger, safe.anyGoroutine = r.Trigger.forAnyGoroutine(), true
	return &safe
}

// RunsUserCode reports whether planning may call a custom trigger or a calendar.
func (r *Rules) RunsUserCode() bool {
	isUsers := func(t Trigger) bool { return t.Custom || t.Calendars > 0 }
	return isUsers(r.Trigger) || slices.ContainsFunc(r.former, isUsers)
}

// Parked returns rules under which only requests run, for a schedule whose trigger has failed.
func (r *Rules) Parked() *Rules {
	return &Rules{Name: r.Name, Trigger: Trigger{Text: r.Trigger.Text, Info: triggerinfo.Info{Custom: true}}}
}

// Inherit keeps the triggers of the rules that r replaces, as far as the cursor may need them, since
// not every trigger can be parsed back from its text.
func (r *Rules) Inherit(old *Rules, c *Cursor) {
	if r.Trigger.Text == old.Trigger.Text {
		r.former = old.former
		return
	}
	r.former = []Trigger{old.Trigger}
	for _, t := range old.former {
		names := func(s Span) bool { return s.Trigger == t.Text }
		if t.Text != old.Trigger.Text && (slices.ContainsFunc(c.Backlog, names) || c.Backfill != nil && names(c.Backfill.Rest)) {
			r.former = append(r.former, t)
		}
	}
}

// find returns the trigger that has the given text. If there is no telling, it returns the present
// one, whose times are the best guess.
func (r *Rules) find(text string) (t Trigger, found bool) {
	if text == r.Trigger.Text {
		return r.Trigger, true
	}
	if i := slices.IndexFunc(r.former, func(t Trigger) bool { return t.Text == text }); i >= 0 {
		t, found = r.former[i], true
	} else if r.Parse != nil {
		t, found = r.Parse(text)
	}
	if !found {
		return r.Trigger, false
	}
	if r.anyGoroutine {
		t = t.forAnyGoroutine()
	}
	return t, true
}

// TriggerOf returns the trigger that a planned or unfinished occurrence comes from. For one of the
// backlog or the backfill, that may be a trigger which has since been replaced.
func (r *Rules) TriggerOf(c *Cursor, o *Occurrence) *Trigger {
	text := r.Trigger.Text
	if c.Backfilling(o) {
		text = c.Backfill.Rest.Trigger
	} else if i := slices.IndexFunc(c.Backlog, func(s Span) bool { return !o.DueAt.After(s.Through) }); i >= 0 && !o.Manual {
		text = c.Backlog[i].Trigger
	}
	if text == r.Trigger.Text {
		return &r.Trigger
	}
	former, _ := r.find(text)
	return &former
}

// Memo keeps a custom trigger's answer for one history. Without it, an answer such as "five seconds
// from now" would recede each time that it was asked for.
type Memo struct {
	history History
	asked   bool
	first   time.Time // the earliest occurrence that is owed
	due     time.Time
	startAt time.Time
}

// Zone returns the one in which the trigger last answered, or nil.
func (m *Memo) Zone() *time.Location {
	if m == nil || m.due.IsZero() {
		return nil
	}
	return m.due.Location()
}

// ErrPast is the fault of a custom trigger that does not move forward.
var ErrPast = errors.New("the trigger keeps answering with the past")

// askCustom holds a user's trigger to the contract. It asks once for each history, and it skips to
// the latest occurrence that has passed if the trigger has not.
func (t *Trigger) askCustom(h History, now time.Time, memo *Memo) (time.Time, error) {
	due, remembered := memo.due, !memo.due.IsZero()
	if !remembered {
		due = t.next(h, now)
		if due.IsZero() {
			return due, nil
		}
		if !due.After(h.DueAt) {
			return time.Time{}, ErrPast
		}
		memo.first = due
		if due.Before(now) {
			if first := t.first(h); first.After(h.DueAt) && first.Before(due) {
				memo.first = first
			}
		}
	}

	const maxSkips = 1 << 20
	for range maxSkips {
		if due.After(now) {
			return due, nil
		}
		next := t.next(History{Since: h.Since, DueAt: due, CompletedAt: now}, now)
		switch {
		case next.IsZero() || next.After(now):
			return due, nil
		case next.After(due):
			due = next
		case h.DueAt.IsZero() || remembered: // the first such answer gets its run
			return due, nil
		default:
			return time.Time{}, ErrPast
		}
	}
	return time.Time{}, ErrPast
}
