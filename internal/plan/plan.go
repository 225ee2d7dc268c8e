// Package plan holds the rules that decide which run a schedule owes, and when it may start.
//
// The rules are functions of a [Cursor] and a time, and keep nothing between calls. So the same code
// serves a schedule in memory, one in a guard, and one that is a row in a database. A caller goes
// round these steps, and stores the cursor after each one that changes it:
//
//  1. [Rules.Tidy] drops what has been worked off.
//  2. [Rules.Plan] names the next run, and says whether it is ready.
//  3. [Rules.Take] marks it as started. If [Rules.TooLate] says so, it is missed and does not run.
//  4. [Cursor.Finish] notes its end.
//
// Pauses, requests, edits and backfills change the cursor in between.
//
// PlanInto and the functions under it fill in what they could return. That keeps a schedule's
// goroutine within a stack of 4 KB. The collector would shrink a larger one after every run, and
// growing it again made a run cost a quarter more CPU.
package plan

import (
	"cmp"
	"hash/fnv"
	"math/rand/v2"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
)

// Rules is the part of a schedule's definition that decides its times.
type Rules struct {
	Name    string // seeds the jitter
	Trigger Trigger

	InitialDelay, Jitter, MaxLateness time.Duration
	CatchUp                           bool

	// Parse, which may be nil, turns the text of an earlier trigger back into that trigger. A cursor
	// names the triggers of its backlog and its backfill by their text.
	Parse func(text string) (Trigger, bool)

	former       []Trigger // see Inherit
	anyGoroutine bool      // see forAnyGoroutine
}

// Occurrence is a run that a schedule owes. The zero value is none.
type Occurrence struct {
	DueAt    time.Time `json:"due,omitzero"`
	StartAt  time.Time `json:"start,omitzero"`    // DueAt, put off by InitialDelay and Jitter
	Previous time.Time `json:"previous,omitzero"` // the due time before
	Passed   Passed    `json:"passed,omitzero"`
	Backfill string    `json:"backfill,omitzero"` // the ID of the backfill that it belongs to
	Manual   bool      `json:"manual,omitzero"`   // it was asked for, alone or in a backfill

	span int // one more than its place in the backlog, or 0 if it is not from there
}

// Passed describes the earlier occurrences that a late one stands in for.
type Passed struct {
	First time.Time `json:"first,omitzero"`
	Count int       `json:"count,omitzero"` // at most MaxPassed
}

// MaxPassed is where the counting of passed occurrences stops.
const MaxPassed = 1000

// IsZero reports whether there is no occurrence.
func (o *Occurrence) IsZero() bool { return o.DueAt.IsZero() }

func (o *Occurrence) readyAt(now time.Time) bool { return !o.IsZero() && !o.StartAt.After(now) }

// Input is a schedule's position at one moment. Only Cursor and Now are required.
type Input struct {
	Cursor
	Now time.Time

	// The rest is for a schedule whose runs are claimed among instances.

	Unfinished      *Occurrence // was granted before and cut short, and comes before all else
	HeldUntil       time.Time   // another instance has a run, which could be taken over then
	ReadBeforeClaim bool        // another instance is likely to take the next run, so give it a head start
}

// Step is what a schedule does next.
type Step struct {
	Run   Occurrence // zero if there is only waiting to do
	Ready bool       // Run may start now
	Again bool       // Run is Input.Unfinished

	// Unless Run is ready, Wake is when it will be or else when to plan again. Zero means that nothing
	// happens until the cursor changes.
	Wake time.Time

	// Expires is when a later occurrence would replace a Run that is not yet ready. Zero means never.
	Expires time.Time
}

// HoldsAt reports whether planning from the same cursor at the given time would find Run ready.
func (s *Step) HoldsAt(now time.Time) bool {
	// The time is checked even of a run that was ready, since the clock may have been corrected.
	return (s.Again || s.Run.Manual || s.Run.readyAt(now)) && (s.Expires.IsZero() || now.Before(s.Expires))
}

const (
	leastWatch = 100 * time.Millisecond // between the reads of an instance that waits for another's run
	headStart  = 100 * time.Millisecond // see Input.ReadBeforeClaim
)

// Plan decides the next step. Only a custom trigger needs a memo, or can cause an error. A custom
// trigger or a calendar is the user's code, and may panic here.
func (r *Rules) Plan(in *Input, memo *Memo) (step Step, err error) {
	err = r.PlanInto(&step, in, memo)
	return step, err
}

// PlanInto is Plan for a caller whose stack is to stay small. The step must be zero.
func (r *Rules) PlanInto(step *Step, in *Input, memo *Memo) (err error) {
	next := &step.Run
	if !in.Paused {
		err = r.next(next, &in.Cursor, in.Now, !in.HeldUntil.IsZero(), memo)
	}
	if !in.HeldUntil.IsZero() {
		step.Wake = r.nextLook(in, next)
		r.onlyWait(step, in)
		return err
	}
	if in.Unfinished != nil {
		step.Run, step.Ready, step.Again = *in.Unfinished, true, true
		return err
	}

	// Manual and regular runs take turns, so that neither kind starves the other.
	regularIsReady := next.readyAt(in.Now)
	switch {
	case (!regularIsReady || !in.LastManual) && r.preferManual(next, &in.Cursor, in.Now):
		step.Ready = true
	case regularIsReady:
		r.countPassed(&in.Cursor, next, memo)
		step.Ready = true
	case next.IsZero() || r.Trigger.Custom || in.ReadBeforeClaim:
		step.Wake = next.StartAt
		r.onlyWait(step, in)
	case r.CatchUp:
		step.Wake = next.StartAt
	default:
		step.Wake, step.Expires = next.StartAt, r.Trigger.following(in.Since, next.DueAt)
	}
	return err
}

// preferManual replaces o with the pending request, or else the backfill's next occurrence, and reports
// whether there is either.
func (r *Rules) preferManual(o *Occurrence, c *Cursor, now time.Time) bool {
	if !c.RequestedAt.IsZero() {
		*o = Occurrence{DueAt: c.RequestedAt, StartAt: c.RequestedAt, Previous: c.DueAt, Manual: true}
		return true
	}
	manual := r.nextOfBackfill(c.Backfill, now)
	if !manual.IsZero() {
		*o = manual
	}
	return !manual.IsZero()
}

// nextLook returns when an instance that waits for another's run should read the record again: at
// the next occurrence that is still to come, or when the claim could be taken over.
func (r *Rules) nextLook(in *Input, next *Occurrence) time.Time {
	coming := next.StartAt
	if next.readyAt(in.Now) {
		coming = r.Trigger.next(History{Since: in.Now, DueAt: next.DueAt, CompletedAt: in.Now}, in.Now)
	}
	if !coming.After(in.Now) {
		return in.HeldUntil
	}
	return timeorder.Earlier(in.HeldUntil, timeorder.Later(coming, in.Now.Add(leastWatch)))
}

// onlyWait leaves a step without a run, and has it wake later if another instance is to have a head start.
func (r *Rules) onlyWait(step *Step, in *Input) {
	step.Run = Occurrence{}
	if in.ReadBeforeClaim && step.Wake.After(in.Now) {
		step.Wake = step.Wake.Add(min(headStart, step.Wake.Sub(in.Now)/10, cmp.Or(r.MaxLateness/2, headStart)))
	}
}

// Take marks a planned occurrence as started, so that it is never owed again. The cursor must be
// the one that it was planned from.
func (r *Rules) Take(c *Cursor, o *Occurrence) {
	c.LastManual = o.Manual
	switch {
	case o.Backfill != "":
		backfill := *c.Backfill
		backfill.Rest.advance(o.DueAt)
		backfill.Previous = o.DueAt
		c.Backfill = &backfill
	case o.Manual:
		c.RequestedAt = time.Time{}
	case o.span > 0:
		c.Backlog = append([]Span(nil), c.Backlog[o.span-1:]...)
		c.Backlog[0].advance(o.DueAt)
		c.DueAt = timeorder.Later(c.DueAt, o.DueAt)
	default:
		c.DueAt, c.Carried = o.DueAt, nil
	}
}

// TooLate reports whether an occurrence that would first start now is missed. What was asked for by
// hand never is.
func (r *Rules) TooLate(o *Occurrence, now time.Time) bool {
	return r.MaxLateness > 0 && !o.Manual && now.Sub(o.StartAt) > r.MaxLateness
}

// DueBy reports whether another occurrence would be due at the given time, if the run in flight
// went on until then.
func (r *Rules) DueBy(c Cursor, at time.Time) (bool, error) {
	var next Occurrence
	err := r.next(&next, &c, at, true, new(Memo))
	return !next.IsZero() && !next.DueAt.After(at), err
}

// setTimes gives o its due time, and a start that is put off by the initial delay, which ends at
// earliest, and by the jitter.
func (r *Rules) setTimes(o *Occurrence, t *Trigger, h *History, due, earliest time.Time) {
	o.DueAt, o.StartAt, o.Previous = due, timeorder.Later(due, earliest), h.DueAt
	if r.Jitter > 0 {
		o.StartAt = o.StartAt.Add(jitter(r.Name, due, r.Jitter, t.following(h.Since, due)))
	}
}

// jitter returns an offset below limit that depends only on the name and the due time. It leaves a
// tenth of the gap to the following occurrence, so that a timer that is a little late loses no run.
func jitter(name string, due time.Time, limit time.Duration, following time.Time) time.Duration {
	if gap := following.Sub(due); gap > 0 {
		limit = min(limit, gap-gap/10)
	}
	h := fnv.New64a()
	h.Write([]byte(name))
	return time.Duration(rand.NewPCG(h.Sum64(), uint64(due.UnixNano())).Uint64() % uint64(limit))
}
