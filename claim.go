package belfry

import (
	"errors"
	"time"
)

// maxRecoveries bounds how often a run that ends in a lost claim is granted again, so that a job
// which kills its process does not go through the whole fleet.
const maxRecoveries = 3

// record is what the guard keeps for one schedule. Its methods are the rules of the claim
// protocol, and are pure. All its times are on the store's clock.
type record struct {
	agenda
	serial  uint64 // counts writes, to tell which of two replies is the newer
	trigger string // as last registered
	rival   string // another that has run since, and last: see register
	token   uint64 // the highest granted
	run     claim  // in progress or awaiting recovery, if it has a due time
	last    RunRecord
	unknown string // the lines of a later release, kept as they are
}

// claim is an occurrence that has been granted.
type claim struct {
	occurrence
	holder
	startedAt, renewedAt time.Time
	attempt, crashes     int
}

// holder is the instance that asks for a run, and its terms.
type holder struct {
	nonce    uint64 // 0 when nobody holds the run
	instance string
	lease    time.Duration
	recover  bool
}

func (c *claim) expiry() time.Time { return c.renewedAt.Add(c.lease) }

// register notes the trigger that an instance runs. A new one owes nothing from before since. One
// that has gone on running, because a deploy was rolled back, is not new.
func (r *record) register(trigger string, since time.Time) bool {
	if r.trigger == trigger {
		return false
	}
	if r.rival != trigger {
		r.Since = later(r.Since, since)
	}
	r.trigger, r.rival = trigger, ""
	return true
}

// adopt takes in what a schedule did before it was exclusive, as far as the store's clock has come.
func (r *record) adopt(a *agenda, now time.Time) {
	r.DueAt = later(r.DueAt, earlier(a.DueAt, now))
	r.CompletedAt = later(r.CompletedAt, earlier(a.CompletedAt, now))
	r.requestedAt = later(r.requestedAt, earlier(a.requestedAt, now))
	r.paused = r.paused || a.paused
}

// rewind undoes what a step back of the store's clock would hold up.
func (r *record) rewind(now time.Time, countsElapsed bool) bool {
	moved := r.clamp(now, countsElapsed)
	if r.run.nonce != 0 && r.run.renewedAt.After(now) {
		r.run.renewedAt, moved = now, true
	}
	return moved
}

// grant gives o, which the trigger produced, to h.
func (r *record) grant(o occurrence, trigger string, h holder, now time.Time) {
	if !o.again && !o.manual {
		if r.rival = trigger; trigger == r.trigger {
			r.rival = ""
		}
	}
	if o.again {
		r.run.attempt++
	} else {
		r.take(&o)
		r.run = claim{occurrence: o, attempt: 1}
	}
	// The time keeps tokens rising even in a store that has lost its data.
	r.token = max(r.token+1, uint64(max(now.UnixMicro(), 0)))
	r.run.holder, r.run.startedAt, r.run.renewedAt = h, now, now
}

// giveBack undoes a grant whose job never started. The token stays spent.
func (r *record) giveBack() {
	if r.run.attempt > 1 {
		r.run.attempt--
		r.run.nonce = 0
		return
	}
	r.untake(&r.run.occurrence)
	r.run = claim{}
}

// release ends the claim. A run that was cut short stays for recovery if its holder asked for
// that; gaveUp reports that it has had too many.
func (r *record) release(outcome Outcome, err error, cutShort bool, now time.Time) (gaveUp bool) {
	r.last = r.run.describe()
	r.last.CompletedAt, r.last.Outcome, r.last.Err = now, outcome, err
	r.complete(now)
	if outcome == ClaimLost {
		r.run.crashes++
	}
	owed := cutShort && r.run.recover
	if owed && r.run.crashes <= maxRecoveries {
		r.run.nonce = 0
		return false
	}
	r.run = claim{}
	return owed
}

var errHolderGone = errors.New("its holder stopped renewing the lease")

// takeOver ends the claim of a holder that has crashed.
func (r *record) takeOver(now time.Time) (gaveUp bool) {
	return r.release(ClaimLost, errHolderGone, true, now)
}

// forget drops the history. The token stays, and so does a claim that is held.
func (r *record) forget(now time.Time) {
	r.restart(now)
	if r.last = (RunRecord{}); r.run.nonce == 0 {
		r.run = claim{}
	}
}

// erasable reports whether the record can go without a later grant overlapping its holder or
// getting a lower token.
func (r *record) erasable(now time.Time) bool {
	return (r.run.nonce == 0 || now.After(r.run.expiry())) && r.token < uint64(max(now.UnixMicro(), 0))
}

func (c *claim) describe() RunRecord {
	return RunRecord{DueAt: c.due, StartedAt: c.startedAt, Attempt: c.attempt, Manual: c.manual, Instance: c.instance}
}
