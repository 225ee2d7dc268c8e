package claim

import (
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// stored is a record as it is written. The first release shares the guard during a deploy, and keeps
// the lines that it does not know while it changes the rest. So those lines say what they refer to,
// and reconcile compares that with the rest.
type stored struct {
	*Record
	runDetail  *plan.Occurrence // the run, if it has more than the first release's fields can say
	stuckToken uint64           // the grant whose job is stuck

	// Where the cursor of a schedule that catches up stood after the last write that knew of that.
	seenTrigger string
	seen        plan.History

	success, failure string // of the history, unless it is the newest run
}

// fields lists the format, for both directions. Keys are for ever, and new ones go at the end.
func (s *stored) fields(c *codec) {
	number(c, "serial", &s.serial)
	c.text("trigger", &s.Trigger)
	c.text("rival", &s.otherTrigger)
	c.time("began", &s.Began)
	c.time("since", &s.Since)
	c.time("due", &s.DueAt)
	c.time("completed", &s.CompletedAt)
	c.time("requested", &s.RequestedAt)
	c.flag("paused", &s.Paused)
	c.flag("manual", &s.LastManual)
	number(c, "token", &s.Token)

	c.time("run.due", &s.Run.DueAt)
	c.time("run.earliest", &s.Run.StartAt)
	c.time("run.previous", &s.Run.Previous)
	c.time("run.started", &s.Run.StartedAt)
	c.time("run.renewed", &s.Run.renewedAt)
	c.flag("run.manual", &s.Run.Manual)
	c.flag("run.recover", &s.Run.recover)
	number(c, "run.attempt", &s.Run.Attempt)
	number(c, "run.crashes", &s.Run.crashes)
	number(c, "run.nonce", &s.Run.nonce)
	number(c, "run.lease", &s.Run.lease)
	c.text("run.instance", &s.Run.Instance)

	c.time("last.due", &s.Last.DueAt)
	c.time("last.started", &s.Last.StartedAt)
	c.time("last.completed", &s.Last.CompletedAt)
	c.flag("last.manual", &s.Last.Manual)
	number(c, "last.attempt", &s.Last.Attempt)
	number(c, "last.outcome", &s.Last.Outcome)
	c.text("last.instance", &s.Last.Instance)
	c.error("last.error", &s.Last.Err)

	// The first release does not know the rest.
	c.text("group", &s.Group)
	number(c, "delay", &s.InitialDelay)
	number(c, "jitter", &s.Jitter)
	number(c, "lateness", &s.MaxLateness)
	c.flag("catchup", &s.CatchUp)
	c.text("catchup.trigger", &s.seenTrigger)
	c.time("catchup.since", &s.seen.Since)
	c.time("catchup.due", &s.seen.DueAt)
	object(c, "backlog", &s.Backlog, len(s.Backlog) > 0)
	object(c, "carried", &s.Carried, s.Carried != nil)
	object(c, "backfill", &s.Backfill, s.Backfill != nil)
	c.time("removed", &s.removedAt)
	c.time("forgotten", &s.forgottenAt)
	number(c, "adopted", &s.adoption)
	object(c, "run.detail", &s.runDetail, s.runDetail != nil)
	number(c, "run.stuck", &s.stuckToken)
	number(c, "history.id", &s.History.id)
	number(c, "history.count", &s.History.count)
	c.line("history.recent", &s.History.recent)
	c.line("history.success", &s.success)
	c.line("history.failure", &s.failure)
}

func (r *Record) toStored() stored {
	s := stored{Record: r}
	if r.Run.Backfill != "" || r.Run.Passed.Count > 0 {
		s.runDetail = &plan.Occurrence{DueAt: r.Run.DueAt.UTC(), Manual: r.Run.Manual, Passed: r.Run.Passed, Backfill: r.Run.Backfill}
	}
	if r.Run.Stuck {
		s.stuckToken = r.Token
	}
	if r.CatchUp {
		s.seenTrigger, s.seen = r.Trigger, r.Cursor.History
	}
	newest := r.History.newest()
	if r.History.success != newest {
		s.success = r.History.success
	}
	if r.History.failure != newest {
		s.failure = r.History.failure
	}
	return s
}

// reconcile completes a record that has been read, and makes up for what an older release has done.
func (s *stored) reconcile() {
	if d := s.runDetail; d != nil && d.DueAt.Equal(s.Run.DueAt) && d.Manual == s.Run.Manual {
		s.Run.Passed, s.Run.Backfill = d.Passed, d.Backfill
	}
	s.Run.Stuck = s.Run.Held() && s.stuckToken != 0 && s.stuckToken == s.Token
	s.History.success, s.History.failure = s.success, s.failure
	s.History.reconcile(&s.Last)

	// An older release does not clear the marks of a schedule that it goes on running.
	if s.lastGrant().After(s.removedAt) {
		s.removedAt = time.Time{}
	}
	if s.lastGrant().Sub(s.forgottenAt) > followWithin {
		s.forgottenAt = time.Time{}
	}
	if s.CatchUp {
		s.recoverBacklog()
	}
}

// recoverBacklog keeps the occurrences that an older release has moved the cursor past, by a late
// run, an edit or a Resume. The record shows only the last few that such a release did run. It takes
// any others as skipped, since running one again is the lesser harm.
func (s *stored) recoverBacklog() {
	if s.Began.After(s.seen.Since) { // it has forgotten the schedule
		s.Backlog = nil
		return
	}
	granted := []time.Time{s.DueAt, s.Run.Previous}
	if !s.Last.Manual {
		granted = append(granted, s.Last.DueAt)
	}
	slices.SortFunc(granted, time.Time.Compare)

	trigger, h := s.seenTrigger, s.seen
	passSince := func() {
		if s.Since.After(h.Since) {
			s.keepSkipped(trigger, h, s.Since)
			trigger, h.Since, s.unsaved = s.Trigger, s.Since, true
		}
	}
	for _, due := range granted {
		if !due.After(h.DueAt) || due.After(s.DueAt) {
			continue
		}
		if due.After(s.Since) {
			passSince()
		}
		s.keepSkipped(trigger, h, due.Add(-1))
		h.DueAt, h.CompletedAt, s.unsaved = due, due, true
	}
	passSince()
}

// keepSkipped adds to the backlog the occurrences after h, up to and including a time.
func (r *Record) keepSkipped(trigger string, h plan.History, through time.Time) {
	if h.DueAt.IsZero() {
		h.Since = timeorder.Later(h.Since, r.Began.Add(r.InitialDelay))
	}
	if through.After(h.DueAt) && !through.Before(h.Since) {
		r.Backlog = append(slices.Clip(r.Backlog), plan.Span{Trigger: trigger, History: h, Through: through})
	}
}
