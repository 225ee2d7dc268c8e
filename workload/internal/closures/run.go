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
	if r, body := c.table.start(c); r != nil {
		r.Call(body)
	}
}

// start begins an attempt, unless the closure has stopped being ready since a worker took it.
func (t *Table) start(c *closure) (*run, Body) {
	now, r := t.nowAfter(c.CreatedAt), new(run)
	t.lock()
	defer t.unlockAndReport()
	t.catchUpLocked(c, now)
	c.inPool = false
	if c.Reason != driver.Ready {
		t.retainIfDoneLocked(c)
		return nil, nil
	}
	_ = t.applyLocked(c, &rules.Command{Verb: rules.Acquire, Owner: t.config.Host.Instance}, now) // it is ready
	r.closure, r.ref, r.startedAt = c, c.ref, now
	r.InitClosure(t.config.Host, r, &c.Record, c.values)
	c.attempt = &r.Attempt
	return r, c.body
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
	for _, c := range t.entries {
		if c.attempt != nil {
			attempts = append(attempts, c.attempt)
		}
	}
	return attempts
}
