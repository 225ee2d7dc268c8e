package plan

import (
	"iter"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
)

// Outlook is what can be said of a schedule's coming runs. Its times are zero if there is no run to
// come, or if that cannot be known yet.
type Outlook struct {
	DueAt, StartAt time.Time // of the next regular run
	OwedSince      time.Time // when the first occurrence that has had no run could start
	Ended          bool      // the trigger has had its last occurrence
}

// Outlook looks ahead, pause or no pause. It is safe from any goroutine: for a custom trigger it
// goes by the memo, which may be nil.
func (r *Rules) Outlook(c *Cursor, now time.Time, running bool, memo *Memo) Outlook {
	if r.Trigger.Custom {
		if memo == nil || !memo.asked || memo.history != c.History {
			return Outlook{}
		}
		outlook := Outlook{DueAt: memo.due, StartAt: memo.startAt, OwedSince: memo.startAt, Ended: memo.due.IsZero()}
		if !memo.first.IsZero() && memo.first.Before(memo.due) {
			outlook.OwedSince = memo.first
		}
		return outlook
	}
	if r.Trigger.FixedDelay && running && !c.LastManual {
		return Outlook{} // it depends on when the run ends
	}

	r = r.forAnyGoroutine()
	var next Occurrence
	_ = r.next(&next, c, now, false, nil)
	outlook := Outlook{DueAt: next.DueAt, StartAt: next.StartAt, OwedSince: next.StartAt, Ended: next.IsZero()}
	if !r.CatchUp && !next.IsZero() && !next.DueAt.After(now) {
		if first := r.firstOwed(c, nil); first.Before(next.DueAt) {
			var owed Occurrence
			r.setTimes(&owed, &r.Trigger, &c.History, first, time.Time{})
			outlook.OwedSince = owed.StartAt
		}
	}
	return outlook
}

// Upcoming yields next, and then the times at which the schedule will be due after now if its runs
// take no time. It passes over those that come less than gap after the one before. It is safe from
// any goroutine, and so yields only next for a custom trigger.
func (r *Rules) Upcoming(next, now time.Time, gap time.Duration) iter.Seq[time.Time] {
	t := r.forAnyGoroutine().Trigger
	return func(yield func(time.Time) bool) {
		for due := next; !due.IsZero() && yield(due); {
			from := timeorder.Later(due.Add(max(gap-1, 0)), now)
			if t.FixedDelay { // after runs that take no time, it is a rate
				from = due.Add(from.Sub(due) / t.Period * t.Period)
			}
			due = t.next(History{Since: from, DueAt: due, CompletedAt: due}, from)
		}
	}
}
