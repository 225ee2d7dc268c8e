// Package claim grants each run of an exclusive schedule to one instance of a fleet.
//
// It does not promise that a granted run finishes, nor that a frozen process stops in time.
//
// A guard keeps one [Record] for each schedule. An instance turns its last copy of the record into
// the next by the pure rules in record.go and presence.go, and writes that on condition that nothing
// has changed and that the store's clock has come so far. A loser learns the winner's record from
// the same reply. A [Schedule] is one instance's side of this, and a [Client] batches the calls of
// all its schedules.
package claim

import (
	"errors"
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// maxRecoveries bounds how often a run that ends in a lost claim is granted again, so that a job
// which kills its process does not go through the whole fleet.
const maxRecoveries = 3

// Record is what the guard keeps for one schedule. All its times are on the store's clock. One that
// a [Schedule] or a [Client] hands out must not be changed.
type Record struct {
	plan.Cursor
	Settings // as last registered

	Token   uint64     // the highest granted
	Run     Claim      // in progress or awaiting recovery, if it has a due time
	Last    runlog.Run // the latest that has ended, if it has an outcome
	History History

	removedAt   time.Time // see remove
	forgottenAt time.Time // see bury

	serial       uint64 // counts writes, to tell which of two replies is the newer
	otherTrigger string // of the latest grant, if that is not the registered one, as during a deploy
	adoption     uint64 // the ID of the latest adoption
	unknown      string // the lines of a later release, kept as they are
	unsaved      bool   // decoding has made up for an older release's write, and that is not yet stored
}

// Settings is what the record says of a schedule's definition, for a process that does not host it.
type Settings struct {
	Trigger, Group                    string
	InitialDelay, Jitter, MaxLateness time.Duration
	CatchUp                           bool
}

// Terms is a schedule's definition, as far as the protocol needs it.
type Terms struct {
	Rules         *plan.Rules
	Group         string
	Lease         time.Duration
	Recover       bool // a run that is cut short is granted again
	RecoverAlways bool // and that however often its holders crash
}

func (t *Terms) settings() Settings {
	r := t.Rules
	return Settings{r.Trigger.Text, t.Group, r.InitialDelay, r.Jitter, r.MaxLateness, r.CatchUp}
}

// Claim is an occurrence that has been granted.
type Claim struct {
	plan.Occurrence
	Instance  string
	StartedAt time.Time
	Attempt   int
	Stuck     bool // the job goes on although its context has ended

	nonce     uint64 // identifies the holder; 0 when nobody holds the run
	lease     time.Duration
	renewedAt time.Time
	recover   bool
	crashes   int
}

// Held reports whether an instance has the run.
func (c *Claim) Held() bool { return c.nonce != 0 }

// Expiry returns when the lease ends unless it is renewed.
func (c *Claim) Expiry() time.Time { return c.renewedAt.Add(c.lease) }

// Describe returns the run so far.
func (c *Claim) Describe() runlog.Run {
	return runlog.Run{
		DueAt: c.DueAt, StartedAt: c.StartedAt, Attempt: c.Attempt, Manual: c.Manual,
		Instance: c.Instance, Backfill: c.Backfill, Passed: c.Passed,
	}
}

// holder is an instance that asks for a run.
type holder struct {
	instance string
	nonce    uint64
}

// grant gives a planned run to a holder.
func (r *Record) grant(step *plan.Step, terms *Terms, to holder, now time.Time) {
	if !step.Again {
		r.take(&step.Run, terms.Rules)
	}
	r.Run.Attempt++
	if terms.RecoverAlways {
		r.Run.crashes = 0 // so that no release, old or new, counts up to the limit
	}
	// The time keeps tokens rising even in a store that has lost its data.
	r.Token = max(r.Token+1, tokenAt(now))
	r.Run.Instance, r.Run.nonce = to.instance, to.nonce
	r.Run.lease, r.Run.recover = terms.Lease, terms.Recover
	r.Run.StartedAt, r.Run.renewedAt = now, now
}

func tokenAt(t time.Time) uint64 { return uint64(max(t.UnixMicro(), 0)) }

func (r *Record) take(o *plan.Occurrence, rules *plan.Rules) {
	r.Run = Claim{Occurrence: *o}
	if !o.Manual {
		r.otherTrigger = ""
		if rules.Trigger.Text != r.Trigger {
			r.otherTrigger = rules.Trigger.Text
		}
		if r.CatchUp && !rules.CatchUp { // a deploy that turns CatchUp on has not reached this instance
			r.keepSkipped(r.Trigger, r.Cursor.History, o.DueAt.Add(-1))
		}
	}
	rules.Take(&r.Cursor, o)
}

// giveBack undoes a grant whose job never started. The token stays spent.
func (r *Record) giveBack() {
	run := &r.Run
	switch isFirst := run.Attempt == 1; {
	case isFirst && run.Manual && run.Backfill == "":
		r.RequestedAt = run.DueAt
		r.Run = Claim{}
	case isFirst && !run.Manual && !r.CatchUp && run.DueAt.Equal(r.DueAt) && !run.DueAt.Before(r.Since):
		r.DueAt = run.Previous // a later occurrence may yet replace it
		r.Run = Claim{}
	default: // the cursor could not find it again, so it waits as an unfinished run
		run.Attempt--
		run.nonce = 0
	}
}

// unfinished returns the run that was cut short and is to be granted again now, or nil.
func (r *Record) unfinished() *plan.Occurrence {
	o := &r.Run.Occurrence
	if o.IsZero() || o.Backfill != "" && !r.Backfilling(o) {
		return nil
	}
	// A pause holds it back, unless that would hold back a manual run too.
	if r.Paused && r.RequestedAt.IsZero() && r.Backfill == nil {
		return nil
	}
	return o
}

// affectsRetry reports whether a run that waits between attempts should look again at a record that
// follows the given one: a pause has begun or ended, or the run's backfill has been cancelled.
func (r *Record) affectsRetry(before *Record) bool {
	run := &r.Run.Occurrence
	return r.Run.Held() && (r.Paused != before.Paused || before.Backfilling(run) && !r.Backfilling(run))
}

// Ending says how a run ended.
type Ending struct {
	Outcome  runlog.Outcome
	Err      error
	Attempt  int
	CutShort bool // by a crash, a stop or a lost claim, where the job had not come to its own end
}

// release ends the claim. A run that was cut short stays for recovery if its holder asked for that;
// abandoned reports that it has had too many.
func (r *Record) release(end Ending, now time.Time) (abandoned bool) {
	r.Run.Attempt = max(r.Run.Attempt, end.Attempt)
	r.Last = r.Run.Describe()
	r.Last.CompletedAt, r.Last.Outcome, r.Last.Err = now, end.Outcome, end.Err
	r.History.add(&r.Last)
	r.removedAt = time.Time{} // an instance that has removed the schedule says so afterwards

	if end.Outcome == runlog.ClaimLost {
		r.Run.crashes++
	}
	owed := end.CutShort && r.Run.recover
	if owed && r.Run.crashes <= maxRecoveries {
		r.Run.nonce, r.Run.Stuck = 0, false
		return false
	}
	r.Finish(&r.Run.Occurrence, now)
	r.Run = Claim{}
	return owed
}

var errHolderGone = errors.New("its holder stopped renewing the lease")

// takeOver ends the claim of a holder that has crashed.
func (r *Record) takeOver(now time.Time) (abandoned bool) {
	return r.release(Ending{Outcome: runlog.ClaimLost, Err: errHolderGone, CutShort: true}, now)
}

// ahead reports whether a step back of the store's clock has left times in the future.
func (r *Record) ahead(rules *plan.Rules, now time.Time) bool {
	return rules.Ahead(&r.Cursor, now) || r.Run.Held() && r.Run.renewedAt.After(now)
}

// rewind brings those times back, so that they hold nothing up.
func (r *Record) rewind(rules *plan.Rules, now time.Time) {
	rules.Rewind(&r.Cursor, now)
	r.Run.renewedAt = timeorder.Earlier(r.Run.renewedAt, now)
}
