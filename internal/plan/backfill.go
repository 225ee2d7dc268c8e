package plan

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
)

// MaxBackfill is the most occurrences that one backfill may have.
const MaxBackfill = 100_000

// Backfill is a range of past occurrences that are being run by request.
type Backfill struct {
	ID    string    `json:"id"`
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	Done  int       `json:"done,omitzero"`  // how many runs have ended
	Total int       `json:"total,omitzero"` // 0 for a custom trigger, which cannot be asked in advance

	Rest     Span      `json:"rest"`              // what has not started, under the trigger that it began with
	Previous time.Time `json:"previous,omitzero"` // the latest that has
}

// ErrBackfillPending is belfry.ErrBackfillPending.
var ErrBackfillPending = errors.New("another backfill is pending")

// invalidRange lets a caller tell a refusal from a failure of the store, after which the backfill may
// have been stored.
type invalidRange struct{ error }

func (invalidRange) Is(target error) bool { return target == fs.ErrInvalid }

// Backfill asks for the occurrences from one time up to but not including another, and reports
// whether that changed the cursor. The pending range changes nothing, nor does one with no occurrence.
func (r *Rules) Backfill(c *Cursor, from, until, now time.Time) (changed bool, err error) {
	from, until = from.UTC(), until.UTC()
	if pending := c.Backfill; pending != nil {
		if pending.From.Equal(from) && pending.Until.Equal(until) {
			return false, nil
		}
		return false, fmt.Errorf("%w, from %s until %s: wait for it, or cancel it", ErrBackfillPending, stamp(pending.From), stamp(pending.Until))
	}
	if err := r.checkRange(from, until, now); err != nil {
		return false, invalidRange{err}
	}

	r = r.forAnyGoroutine()
	rest := Span{Trigger: r.Trigger.Text, History: r.historyBefore(c, from), Through: timeorder.Earlier(until.Add(-1), now)}
	total := r.Trigger.count(rest.Since, rest.first(&r.Trigger), rest.Through.Add(1), MaxBackfill+1)
	if total > MaxBackfill {
		return false, invalidRange{fmt.Errorf("the range has over %d occurrences: backfill it in parts", MaxBackfill)}
	}
	if total == 0 && !r.Trigger.Custom {
		return false, nil
	}
	c.Backfill = &Backfill{ID: rand.Text()[:12], From: from, Until: until, Total: total, Rest: rest}
	return true, nil
}

func (r *Rules) checkRange(from, until, now time.Time) error {
	const skew = time.Second // so that the caller's "now" need not be the store's
	switch {
	case r.Trigger.FixedDelay:
		return errors.New("a fixed delay has no times of its own to backfill")
	case from.Unix() < 0:
		return fmt.Errorf("from (%s) is unset, or before 1970", stamp(from))
	case !until.After(from):
		return fmt.Errorf("until (%s) is not after from (%s)", stamp(until), stamp(from))
	case until.Sub(now) >= skew:
		return fmt.Errorf("until (%s) is in the future", stamp(until))
	}
	return nil
}

// historyBefore makes up a history whose first occurrence is the first at or after from.
func (r *Rules) historyBefore(c *Cursor, from time.Time) History {
	h := History{Since: from.Add(-1)}
	if r.Trigger.Once {
		h.DueAt = h.Since // it ignores Since
	}
	if period := r.Trigger.Period; period > 0 {
		// An interval's grid is extended back from where the schedule has it.
		onGrid := c.DueAt
		if onGrid.IsZero() && !c.Began.IsZero() {
			own := r.history(c)
			onGrid = r.Trigger.first(own)
		}
		if onGrid.IsZero() { // it has none yet
			onGrid = from
		}
		pastGrid := (h.Since.Sub(onGrid)%period + period) % period
		h.DueAt = h.Since.Add(-pastGrid)
	}
	return h
}

func (r *Rules) nextOfBackfill(b *Backfill, now time.Time) Occurrence {
	if b == nil {
		return Occurrence{}
	}
	t, _ := r.find(b.Rest.Trigger)
	due := b.Rest.first(&t)
	if due.IsZero() {
		return Occurrence{}
	}
	return Occurrence{DueAt: due, StartAt: now, Previous: b.Previous, Manual: true, Backfill: b.ID}
}

// CancelBackfill drops what is left of the backfill, and reports whether there was one.
func (c *Cursor) CancelBackfill() bool {
	pending := c.Backfill != nil
	c.Backfill = nil
	return pending
}

// Backfilling reports whether o belongs to the backfill that is pending.
func (c *Cursor) Backfilling(o *Occurrence) bool {
	return c.Backfill != nil && c.Backfill.ID == o.Backfill
}

func stamp(t time.Time) string { return t.Format(time.RFC3339) }
