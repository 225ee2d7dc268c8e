package workflow

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// awaited is all that the waits of a run are waiting for.
type awaited struct {
	driver.Suspension
	until time.Time

	// begun has the entries of new waits. They are stored with the suspension, which saves a commit.
	begun []*Entry
}

// wakers is what can end one wait. A zero field does not apply.
type wakers struct {
	until    time.Time
	signal   string
	children driver.Children
}

// Sleep returns nil once d has passed since the call was first made.
func (r *Run) Sleep(ctx context.Context, name string, d time.Duration) error {
	c, err := r.begin(ctx, TypeSleep, name)
	if err != nil {
		return err
	}
	defer c.end()
	if c.earlier != nil && r.hasCome(c.earlier.Until) {
		return nil
	}
	if err := c.checkContext(ctx); err != nil {
		return err
	}
	if c.earlier != nil {
		return c.suspend(nil, wakers{until: c.earlier.Until})
	}
	e := c.entry()
	e.Until = c.startedAt.Add(max(d, 0))
	if d <= 0 { // a replay may work out another duration
		return r.record(e)
	}
	return c.suspend(e, wakers{until: e.Until})
}

// hasCome allows for a store that keeps the time at which it wakes a task only to the microsecond.
func (r *Run) hasCome(t time.Time) bool { return driver.Reached(t.Truncate(time.Microsecond), r.now()) }

// suspend suspends the task until a wait is over, and returns the error for the handler. begun is the entry
// that records the start of the wait, or nil if that is stored.
func (c *call) suspend(begun *Entry, w wakers) error {
	if begun != nil && c.hasRunningStep() { // the suspension may be a long time coming
		if err := c.record(begun); err != nil {
			return err
		}
		begun = nil
	}

	c.mu.Lock()
	a := &c.awaited
	a.until = driver.Earliest(a.until, w.until)
	if w.signal != "" && !slices.Contains(a.Signals, w.signal) {
		a.Signals = append(a.Signals, w.signal)
	}
	if w.children.Count > 0 {
		a.Calls = append(a.Calls, w.children)
	}
	if begun != nil {
		a.begun = append(a.begun, begun)
	}
	c.decidedLocked()
	c.letOthersBeginLocked()
	c.suspended = true
	c.mu.Unlock()

	c.lease.Halt()
	return rules.ErrSuspended
}

// letOthersBeginLocked gives the handler's other goroutines a turn before a suspension shuts them out.
// Without it, two calls that were started side by side would often run one after the other.
func (r *Run) letOthersBeginLocked() {
	for !r.suspended {
		for r.deciding > 0 {
			r.changed.Wait()
		}
		r.mu.Unlock()
		runtime.Gosched()
		r.mu.Lock()
		if r.deciding == 0 {
			return
		}
	}
}

// entriesOfSuspensionLocked returns the entries to store with the attempt's outcome.
func (r *Run) entriesOfSuspensionLocked() (items []driver.LogItem) {
	for _, e := range r.awaited.begun {
		items = append(items, r.itemLocked(e))
	}
	// One goroutine may have written output while another went back to a wait that was already recorded.
	if r.suspended && r.failure == nil && !maps.Equal(r.writesLocked(), r.journal.writes) {
		items = append(items, r.itemLocked(&Entry{Type: typeWrites}))
	}
	return items
}
