package workflow

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// awaited is all that the waits of a run are waiting for.
type awaited struct {
	driver.Suspension
	until time.Time

	// begun has the entries of new waits. They are stored with the suspension, which saves a commit.
	begun []*Entry

	goroutines []string // that have been given ErrSuspended by a wait
	shutOut    bool     // the suspension has turned away a call by any other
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
	if c.earlier != nil && (!c.isBusy || c.earlier.Failed || r.isPast(c.earlier.Until)) {
		return c.earlier.err()
	}
	if err := c.checkContext(ctx); err != nil {
		return err
	}
	if c.earlier != nil {
		return c.suspend(nil, wakers{until: c.earlier.Until})
	}
	e := c.entry()
	e.Until = c.startedAt.Add(max(d, 0))
	if d <= 0 { // it is recorded all the same, or a replay that came with a longer d would wait
		return r.record(e)
	}
	return c.suspend(e, wakers{until: e.Until})
}

// isPast allows for a store that keeps the time at which it wakes a task only to the microsecond.
func (r *Run) isPast(t time.Time) bool { return driver.Reached(t.Truncate(time.Microsecond), r.now()) }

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
	a.goroutines = append(a.goroutines, goroutineID())
	c.decidedLocked()
	if c.holdsBack {
		c.awaitQuietLocked()
	}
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
		for r.undecidedWaits > 0 {
			r.changed.Wait()
		}
		r.mu.Unlock()
		runtime.Gosched()
		r.mu.Lock()
		if r.undecidedWaits == 0 {
			return
		}
	}
}

// A suspension turns away the new calls of all goroutines, since any of them may be compensating by mistake. But
// one that was only doing its own work must not be left waiting for another's signal, which may depend on
// that very work. So the task is then queued again at once, and in that call its waits hold back until the
// other goroutines have been quiet for this long.
const quietPeriod = 100 * time.Millisecond

func (r *Run) refuseAfterSuspensionLocked() error {
	if !r.closed && !slices.Contains(r.awaited.goroutines, goroutineID()) {
		r.awaited.shutOut = true
	}
	return rules.ErrSuspended
}

// runsAgainLocked reports whether a suspended task should be queued at once. That is not done twice in a row
// unless something has been recorded between.
func (r *Run) runsAgainLocked() bool {
	return r.awaited.shutOut && (!r.journal.endsInShutOut || len(r.awaited.begun) > 0)
}

func (r *Run) awaitQuietLocked() {
	for seen := -1; seen != r.callsBegun && !r.suspended && r.stepsCtx.Err() == nil; {
		for r.steps > 0 {
			r.changed.Wait()
		}
		seen = r.callsBegun
		r.mu.Unlock()
		_ = clocks.Sleep(r.stepsCtx, clockwork.NewRealClock(), quietPeriod) // the loop sees that it has ended
		r.mu.Lock()
	}
}

// entriesOfSuspensionLocked returns the entries to store with the attempt's outcome.
func (r *Run) entriesOfSuspensionLocked() (items []driver.LogItem) {
	runsAgain := r.runsAgainLocked()
	for _, e := range r.awaited.begun {
		items = append(items, r.itemLocked(e))
	}
	// One goroutine may have written output while another went back to a wait that was already recorded.
	if r.suspended && r.failure == nil && (runsAgain || r.hasUnrecordedOutputLocked()) {
		items = append(items, r.itemLocked(&Entry{Type: typeNote, ShutOut: runsAgain}))
	}
	return items
}

func (r *Run) hasUnrecordedOutputLocked() bool {
	return !maps.Equal(r.writesLocked(), r.journal.writes) || len(r.newlySettledLocked()) > 0
}
