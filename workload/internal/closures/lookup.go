package closures

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// Get returns a copy of a closure's record, or [rules.ErrNotFound].
func (t *Table) Get(ctx context.Context, id driver.TaskID) (*driver.Record, error) {
	return t.Update(ctx, id, &rules.Command{Verb: rules.Tick})
}

// Update applies a command to a closure. It returns a copy of the record, which is of no interest if
// the command completed it. A command that has nothing to change succeeds.
func (t *Table) Update(ctx context.Context, id driver.TaskID, command *rules.Command) (*driver.Record, error) {
	if ctx.Err() != nil {
		return nil, rules.ContextError(ctx)
	}
	t.mu.Lock()
	defer t.unlockAndReport()
	now := t.now()
	c := t.findLocked(id, now)
	if c == nil {
		return nil, rules.NotFound(id)
	}
	var err error
	if command.Verb == rules.Retry {
		err = t.prepareRetryLocked(c)
	}
	if err == nil {
		err = t.applyLocked(c, command, now)
	}
	if errors.Is(err, rules.ErrNoChange) {
		err = nil
	}
	r := c.Record
	return &r, err
}

// findLocked returns the closure with that ID, up to date, or nil.
func (t *Table) findLocked(id driver.TaskID, now time.Time) *closure {
	t.dropExpiredLocked(now)
	ref, ok := taskid.RefOf(id)
	if !ok || ref.Index >= len(t.entries) || t.config.IDs.Closure(ref) != id {
		return nil
	}
	if c := t.entries[ref.Index]; c.ref == ref && ref.Serial != 0 {
		t.replayLocked(c)
		c.ID = id
		t.catchUpLocked(c, now)
		if c.State != 0 {
			return c
		}
	}
	for s := range t.finished.summaries.newestFirst {
		if s.ref == ref {
			return &closure{Record: t.expand(s)}
		}
	}
	return nil
}

// prepareRetryLocked returns why a closure that the rules would retry cannot be, or else takes room for it.
func (t *Table) prepareRetryLocked(c *closure) error {
	if !c.State.Terminal() || c.State == driver.Completed {
		return nil // the rules refuse it
	}
	switch holder := t.keys[driver.Key{Kind: c.Kind, Key: c.Key}]; {
	case t.halted:
		return belfry.ErrStopped
	case c.audience == Consumer:
		return fmt.Errorf("%w: it is a stream, whose consumer has left", rules.ErrNotRetryable)
	case c.attempt != nil:
		return fmt.Errorf("%w: its handler has not returned", rules.ErrNotRetryable)
	case c.retained.forgotten:
		return fmt.Errorf("%w: only the latest closures that did not complete keep their functions: see Options.MaxRetainedBytes", rules.ErrNotRetryable)
	case holder != nil && holder != c:
		return rules.KeyPassedOn(t.idLocked(holder))
	case !t.config.Capacity.TryTake(1):
		return t.config.Capacity.Full()
	}
	t.finished.remove(c)
	return nil
}

// Delete drops a finished closure, and reports whether there was one.
func (t *Table) Delete(ctx context.Context, id driver.TaskID) (bool, error) {
	if ctx.Err() != nil {
		return false, rules.ContextError(ctx)
	}
	t.mu.Lock()
	defer t.unlockAndReport()
	switch c := t.findLocked(id, t.now()); {
	case c == nil:
		return false, nil
	case c.table == nil: // it was made from a summary
		ref, _ := taskid.RefOf(id)
		t.finished.summaries.remove(ref)
	case c.retained.list != nil:
		t.dropLocked(c)
	default:
		return false, nil
	}
	return true, nil
}

// Counts returns how many closures there are in each group.
func (t *Table) Counts() map[driver.Group]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropExpiredLocked(t.now())
	t.replayAllLocked()
	counts := map[driver.Group]int{}
	for _, c := range t.entries {
		if c.State != 0 {
			counts[c.Group()]++
		}
	}
	for s := range t.finished.summaries.newestFirst {
		counts[t.finished.summaries.groupOf(s)]++
	}
	return counts
}

// List returns the closures that match f, newest first: up to f.Limit of them, or all if that is 0.
func (t *Table) List(f driver.Filter) []driver.Record {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropExpiredLocked(t.now())
	t.replayAllLocked()
	var records []driver.Record
	var oldest int64 // the serial below which no closure can be among the newest
	trim := func() {
		slices.SortFunc(records, func(a, b driver.Record) int { return cmp.Compare(b.ID, a.ID) })
		if f.Limit > 0 && len(records) >= f.Limit {
			records, oldest = records[:f.Limit], taskid.Serial(records[f.Limit-1].ID)
		}
	}
	for r := range t.recordsLocked(func(ref taskid.Ref, g driver.Group) bool { return ref.Serial > oldest && f.MatchesGroup(g) }) {
		if !f.Matches(&r) {
			continue
		}
		records = append(records, r)
		if len(records) == 2*f.Limit {
			trim()
		}
	}
	trim()
	return records
}

// recordsLocked yields the records of the closures that are wanted, which spares spelling out the rest.
func (t *Table) recordsLocked(wanted func(taskid.Ref, driver.Group) bool) iter.Seq[driver.Record] {
	return func(yield func(driver.Record) bool) {
		for s := range t.finished.summaries.newestFirst {
			if wanted(s.ref, t.finished.summaries.groupOf(s)) && !yield(t.expand(s)) {
				return
			}
		}
		for _, c := range slices.Backward(t.entries) {
			if c.State == 0 || !wanted(c.ref, c.Group()) {
				continue
			}
			t.idLocked(c)
			if !yield(c.Record) {
				return
			}
		}
	}
}
