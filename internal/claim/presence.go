package claim

import (
	"time"

	"github.com/belfry-go/belfry/internal/plan"
	"github.com/belfry-go/belfry/internal/runlog"
	"github.com/belfry-go/belfry/internal/timeorder"
)

// This file has the rules for a schedule's coming and going. No instance knows which others host a
// schedule, so one that drops it only leaves a mark, and those that go on take the mark away.

const (
	keepRemoved   = 30 * 24 * time.Hour
	keepForgotten = 24 * time.Hour

	// followWithin is how long other instances may take to follow one that has forgotten a schedule.
	// One that still hosts it after that means to keep it.
	followWithin = time.Hour
)

// registration is what an instance brings to the record, once for each start or edit.
type registration struct {
	terms    *Terms
	editedAt time.Time
	addedAt  time.Time // zero unless this is the instance's first registration
	adoption *adoption
}

// adoption is what a schedule did before it was made exclusive.
type adoption struct {
	id      uint64 // so that it is applied once, even if the write's reply is lost
	trigger string
	cursor  plan.Cursor
}

// register applies a registration, and reports whether the record has changed. Applying it again
// changes nothing.
func (r *Record) register(reg registration, now time.Time) (changed bool) {
	rules := reg.terms.Rules
	if !reg.addedAt.IsZero() {
		changed = r.begin(rules, reg.addedAt)
		if reg.adoption != nil && reg.adoption.id != r.adoption {
			r.adopt(reg.adoption, now)
			changed = true
		}
		if !r.removedAt.IsZero() {
			rules.SkipAbsence(&r.Cursor, r.triggerBefore(rules.Trigger.Text), r.removedAt, reg.addedAt)
			r.removedAt, changed = time.Time{}, true
		}
	}

	settings := reg.terms.settings()
	if settings == r.Settings {
		return changed
	}
	if old := r.triggerBefore(settings.Trigger); old != settings.Trigger {
		rules.Edit(&r.Cursor, old, reg.editedAt)
	}
	if settings.Trigger != r.Trigger {
		r.otherTrigger = ""
	}
	if !settings.CatchUp {
		r.Backlog = nil
	}
	r.Settings = settings
	return true
}

// triggerBefore returns the trigger that the given one replaces. One that has gone on running, because
// a deploy was rolled back, replaces only itself.
func (r *Record) triggerBefore(trigger string) string {
	if trigger == r.otherTrigger {
		return trigger
	}
	return r.Trigger
}

// begin starts the schedule anew if it has never begun or has been buried, and reports whether it did.
func (r *Record) begin(rules *plan.Rules, now time.Time) bool {
	if !r.Began.IsZero() && r.forgottenAt.IsZero() {
		return false
	}
	// An instance that is a moment late must not repeat the one occurrence that another has just run
	// and forgotten.
	rules.Forget(&r.Cursor, now, r.Trigger == rules.Trigger.Text)
	if !r.forgottenAt.IsZero() {
		r.dropRuns()
		r.Paused, r.Settings = false, Settings{}
	}
	r.removedAt, r.forgottenAt = time.Time{}, time.Time{}
	return true
}

// adopt takes in a cursor from before the schedule was exclusive, as far as the store's clock has come.
func (r *Record) adopt(a *adoption, now time.Time) {
	c := &a.cursor
	if r.Trigger == "" || !r.removedAt.IsZero() { // no other instance has a say
		r.Began, r.Since = timeorder.Earlier(c.Began, now), timeorder.Earlier(c.Since, now)
		r.Trigger, r.Paused, r.Carried, r.Backlog = a.trigger, c.Paused, c.Carried, c.Backlog
	}
	r.DueAt = timeorder.Later(r.DueAt, timeorder.Earlier(c.DueAt, now))
	r.CompletedAt = timeorder.Later(r.CompletedAt, timeorder.Earlier(c.CompletedAt, now))
	r.RequestedAt = timeorder.Later(r.RequestedAt, timeorder.Earlier(c.RequestedAt, now))
	r.Paused = r.Paused || c.Paused
	if r.Backfill == nil {
		r.Backfill = c.Backfill
	}
	r.adoption, r.removedAt = a.id, time.Time{}
}

// hasMarkToClear reports whether the record has a mark that an instance which hosts it should clear.
func (r *Record) hasMarkToClear(now time.Time) bool {
	if !r.forgottenAt.IsZero() {
		return now.Sub(r.forgottenAt) > followWithin
	}
	return !r.removedAt.IsZero()
}

// Dropped reports whether the schedule has been removed or forgotten, and nobody has been seen to
// host it since.
func (r *Record) Dropped() bool { return !r.removedAt.IsZero() || !r.forgottenAt.IsZero() }

// remove notes that an instance has dropped the schedule. Unless another still hosts it, nothing is
// owed from then on, and the record goes after keepRemoved.
func (r *Record) remove(at time.Time) {
	r.removedAt = timeorder.Later(timeorder.Later(r.removedAt, at), r.lastGrant())
}

func (r *Record) lastGrant() time.Time { return timeorder.Later(r.Run.StartedAt, r.Last.StartedAt) }

// forget drops the history of a schedule that goes on. The token stays, and so does a held claim.
func (r *Record) forget(rules *plan.Rules, now time.Time) {
	rules.Forget(&r.Cursor, now, r.Run.Held())
	r.dropRuns()
}

// bury turns the record of a schedule that is gone for good into a tombstone, which goes after
// keepForgotten. Were it deleted at once, instances that have yet to drop the schedule would make it
// again. For their sake it keeps the cursor's place, so that they repeat no run.
func (r *Record) bury(now time.Time) {
	r.dropRuns()
	r.RequestedAt, r.Carried, r.Backlog, r.Backfill = time.Time{}, nil, nil, nil
	r.forgottenAt = now
}

func (r *Record) dropRuns() {
	r.Last, r.History = runlog.Run{}, History{}
	if !r.Run.Held() {
		r.Run = Claim{}
	}
}

// expired reports whether the record may be deleted. A later grant must then neither overlap its
// holder nor get a lower token.
func (r *Record) expired(now time.Time) bool {
	isOlder := func(t time.Time, keep time.Duration) bool { return !t.IsZero() && now.Sub(t) >= keep }
	if !isOlder(r.forgottenAt, keepForgotten) && !isOlder(r.removedAt, keepRemoved) {
		return false
	}
	return (!r.Run.Held() || now.After(r.Run.Expiry())) && r.Token < tokenAt(now)
}
