package closures

import (
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Most closures are submitted, run and completed before anyone asks about them. Those take a shortcut,
// on which their record stays empty: the entry notes only when they were submitted and started, and
// they go straight to a summary. That saves over a fifth of the time for each.
//
// Anything else that concerns such a closure, be it a lookup, its deadline, a stop or an error, first
// replays its past through the rules. From then on it is like any other.

// shortcut is a closure's progress while its record is empty.
type shortcut struct {
	// run is nil while the closure waits on the shortcut, and its attempt while it runs there. Otherwise
	// it is offShortcut. A worker starts the closure by setting this, without the table's lock.
	run atomic.Pointer[run]

	listed bool // the entry is in Table.shortcuts
}

var (
	offShortcut = new(run)

	// completed stands for the record of each closure that completes on the shortcut.
	completed = driver.Record{State: driver.Completed}
)

// allowsShortcut reports whether nothing but a summary is needed of a closure, should it complete.
func (t *Table) allowsShortcut(s *Submission) bool {
	return s.Key == "" && s.RunAt.IsZero() && !s.NeedsRecord && fitsSummary(s.Spec) &&
		!t.config.Telemetry.Reports(driver.Running, &completed)
}

// queueOnShortcutLocked puts a new closure in the pool, and sees that it is replayed by its deadline.
func (t *Table) queueOnShortcutLocked(c *closure) {
	if !c.shortcut.listed {
		c.shortcut.listed = true
		t.shortcuts = append(t.shortcuts, c)
	}
	if deadline := c.submitted.deadline; !deadline.IsZero() && (t.replayAt.IsZero() || deadline.Before(t.replayAt)) {
		t.replayAt = deadline
		t.alarm.Set(deadline)
	}
	c.shortcut.run.Store(nil)
	c.inPool = true
	t.config.Pool.Add(c.submitted.queue, &c.ticket, c, c.submitted.priority, c.ref.Serial)
}

// startOnShortcut returns nil if the closure is not on the shortcut, or is too late.
func (t *Table) startOnShortcut(c *closure, now time.Time) *run {
	s := &c.submitted
	if c.shortcut.run.Load() != nil || driver.Reached(s.deadline, now) {
		return nil
	}
	r := &run{closure: c, ref: c.ref, startedAt: now}
	r.InitClosure(t.config.Host, r, &driver.Record{
		Kind: s.kind, Queue: s.queue, Spec: s.spec, Attempt: 1, Token: 1, CreatedAt: s.at, StartedAt: now, Deadline: s.deadline,
	}, c.values)
	if !c.shortcut.run.CompareAndSwap(nil, r) {
		return nil
	}
	return r
}

// completeOnShortcutLocked reports false if the closure is not on the shortcut, or is too late.
func (t *Table) completeOnShortcutLocked(r *run, now time.Time) bool {
	c := r.closure
	if c.shortcut.run.Load() != r || driver.Reached(c.submitted.deadline, now) {
		return false
	}
	c.shortcut.run.Store(offShortcut)
	c.inPool = false
	t.config.Capacity.Free(1)
	c.body.OnFinishedOrRetried(&completed)
	t.finished.summaries.add(c, r.startedAt, now)
	t.recycleLocked(c)
	t.trimLocked()
	return true
}

// replayLocked takes a closure off the shortcut, if it is on it, and gives it its record.
func (t *Table) replayLocked(c *closure) {
	r := c.shortcut.run.Swap(offShortcut)
	if r == offShortcut {
		return
	}
	t.acceptLocked(c)
	c.Rank = c.ref.Serial
	if r != nil {
		c.inPool = false
		t.acquireLocked(c, r.startedAt)
		c.attempt = &r.Attempt
	}
}

// replayAllLocked comes before any walk through the entries or the timers.
func (t *Table) replayAllLocked() {
	for _, c := range t.shortcuts {
		c.shortcut.listed = false
		t.replayLocked(c)
	}
	t.shortcuts, t.replayAt = t.shortcuts[:0], time.Time{}
}
