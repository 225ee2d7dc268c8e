package plan

import (
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
)

// History is what a trigger knows of its schedule's past. It converts to belfry.History.
type History struct {
	Since       time.Time `json:"since,omitzero"` // nothing earlier is owed
	DueAt       time.Time `json:"due,omitzero"`   // of the last occurrence
	CompletedAt time.Time `json:"completed,omitzero"`
}

// Cursor is all that the rules remember of a schedule. It survives JSON. A copy is independent of
// its original, because what the pointers and slices lead to is replaced and never changed.
type Cursor struct {
	History
	Began       time.Time `json:"began,omitzero"`     // InitialDelay counts from here
	RequestedAt time.Time `json:"requested,omitzero"` // of a pending RunNow
	Paused      bool      `json:"paused,omitzero"`
	LastManual  bool      `json:"manual,omitzero"` // the latest run was a manual one

	// Carried is an occurrence from before the trigger was edited, which both triggers have.
	Carried *Occurrence `json:"carried,omitempty"`
	// Backlog is what a schedule that catches up still owes from before its History, oldest first.
	Backlog  []Span    `json:"backlog,omitempty"`
	Backfill *Backfill `json:"backfill,omitempty"`
}

// Span is the occurrences of a trigger that follow a history, up to and including a time.
type Span struct {
	Trigger string `json:"trigger"`
	History
	Through time.Time `json:"through"`
}

func (s *Span) advance(due time.Time) { s.DueAt, s.CompletedAt = due, due }

// Restart begins the schedule anew. A pause and a pending request stay.
func (c *Cursor) Restart(now time.Time) {
	*c = Cursor{History: History{Since: now}, Began: now, RequestedAt: c.RequestedAt, Paused: c.Paused, LastManual: c.LastManual}
}

// Pause holds back regular runs, and reports whether that is a change.
func (c *Cursor) Pause() bool {
	wasPaused := c.Paused
	c.Paused = true
	return !wasPaused
}

// Request asks for one manual run, and reports whether none was pending.
func (c *Cursor) Request(now time.Time) bool {
	if !c.RequestedAt.IsZero() {
		return false
	}
	c.RequestedAt = now
	return true
}

// Finish notes the end of a run. A manual one does not move the cadence.
func (c *Cursor) Finish(o *Occurrence, now time.Time) {
	if c.Backfilling(o) {
		backfill := *c.Backfill
		backfill.Done++
		c.Backfill = &backfill
	}
	if !o.Manual && !c.DueAt.IsZero() {
		c.CompletedAt = now
	}
}

// Shift moves the history onto a clock that differs by d.
func (c *Cursor) Shift(d time.Duration) {
	for _, t := range [...]*time.Time{&c.Began, &c.Since, &c.DueAt, &c.CompletedAt} {
		if !t.IsZero() {
			*t = t.Add(d)
		}
	}
}

// Ahead reports whether a step back of the clock has left part of the history in the future, which
// Rewind would bring back.
func (r *Rules) Ahead(c *Cursor, now time.Time) bool {
	return c.Began.After(now) || c.Since.After(now) || c.CompletedAt.After(now) || r.Trigger.Period > 0 && c.DueAt.After(now)
}

// Rewind brings back to now what lies in the future. Unless the trigger counts elapsed time, the
// last occurrence stays where it is, so that it is not repeated.
func (r *Rules) Rewind(c *Cursor, now time.Time) {
	c.Began, c.Since, c.CompletedAt = timeorder.Earlier(c.Began, now), timeorder.Earlier(c.Since, now), timeorder.Earlier(c.CompletedAt, now)
	if r.Trigger.Period > 0 {
		c.DueAt = timeorder.Earlier(c.DueAt, now)
	}
}
