package closures

import (
	"context"
	"errors"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// run is one attempt at a closure, and that attempt's [attempt.Owner].
type run struct {
	attempt.Attempt
	closure   *closure
	ref       taskid.Ref // which the entry has only until it is reused
	startedAt time.Time
}

// Run is called by the pool, in a slot.
func (c *closure) Run() {
	t, body := c.table, c.body
	now := t.nowAfter(c.submitted.at)
	r := t.startOnShortcut(c, now)
	if r == nil {
		r = t.start(c, now)
	}
	if r != nil {
		r.Call(body)
	}
}

// start begins an attempt, unless the closure has stopped being ready since a worker took it.
func (t *Table) start(c *closure, now time.Time) *run {
	r := &run{closure: c, ref: c.ref, startedAt: now}
	t.lock()
	defer t.unlockAndReport()
	t.replayLocked(c)
	t.catchUpLocked(c, now)
	c.inPool = false
	if c.Reason != driver.Ready {
		t.retainIfDoneLocked(c)
		return nil
	}
	t.acquireLocked(c, now)
	r.InitClosure(t.config.Host, r, &c.Record, c.values)
	c.attempt = &r.Attempt
	return r
}

func (t *Table) acquireLocked(c *closure, now time.Time) {
	_ = t.applyLocked(c, &rules.Command{Verb: rules.Acquire, Owner: t.config.Host.Instance}, now) // it is ready
}

func (r *run) TaskID() driver.TaskID { return r.closure.table.config.IDs.Closure(r.ref) }

func (r *run) Write(command *rules.Command) error {
	_, err := r.closure.table.Update(context.Background(), r.TaskID(), command)
	if errors.Is(err, rules.ErrNotFound) {
		return rules.ErrStaleLease
	}
	return err
}

func (r *run) End(outcome rules.Command) {
	c, t := r.closure, r.closure.table
	now := t.nowAfter(r.startedAt)
	t.lock()
	defer t.unlockAndReport()
	if outcome.Verb == rules.Complete && t.completeOnShortcutLocked(r, now) {
		return
	}
	t.replayLocked(c)
	c.attempt = nil
	if outcome.Verb != rules.Complete && r.Abandoned() {
		c.abandoned = true
	}
	if t.applyLocked(c, &outcome, now) != nil { // it expired while its handler still ran
		t.retainIfDoneLocked(c)
	}
}

// Attempts returns the attempts that have not ended.
func (t *Table) Attempts() (attempts []*attempt.Attempt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replayAllLocked()
	for _, c := range t.entries {
		if c.attempt != nil {
			attempts = append(attempts, c.attempt)
		}
	}
	return attempts
}
