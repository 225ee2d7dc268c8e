package worker

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/workload/driver"
)

// grant is the tasks of one claim.
//
// Most tasks are done long before their lease needs renewing, so at first they share one timer, and the
// array that has their records. Those that outlast that timer get their own of each.
type grant struct {
	sentAt time.Time
	lease  time.Duration

	unfinished atomic.Int32  // attempts
	finished   chan struct{} // closed when the last has ended

	canceledMeantime []driver.TaskID // while the claim was in flight; guarded by the lock of [leases]

	mu    sync.Mutex
	tasks []*Leased // nil in the place of each that has been released
	held  int
	timer clockwork.Timer // nil if the leases do not expire
}

func newGrant(sentAt time.Time, lease time.Duration) *grant {
	return &grant{sentAt: sentAt, lease: lease, finished: make(chan struct{})}
}

// maxSharedTime bounds how long one slow task keeps the records of its whole claim in memory.
const maxSharedTime = 100 * time.Millisecond

// hold takes in the claim's tasks, before any of them can end.
func (g *grant) hold(clock clockwork.Clock, tasks []*Leased) {
	g.unfinished.Store(int32(len(tasks)))
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tasks, g.held = tasks, len(tasks)
	for i, l := range tasks {
		l.index = i
		if g.lease == 0 {
			l.detach()
		}
	}
	if g.lease == 0 || len(tasks) == 0 {
		return
	}
	g.timer = clocks.At(clock, g.sentAt.Add(min(g.lease/3, maxSharedTime)), func() {
		for _, l := range g.appendHeld(nil) {
			l.detach()
		}
	})
}

// appendHeld appends the tasks that have not been released.
func (g *grant) appendHeld(tasks []*Leased) []*Leased {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range g.tasks {
		if l != nil {
			tasks = append(tasks, l)
		}
	}
	return tasks
}

// endAttempt notes that one of the tasks has an outcome.
func (g *grant) endAttempt() {
	if g.unfinished.Add(-1) == 0 {
		close(g.finished)
	}
}

// finishesBy waits until all the tasks have outcomes, and reports false if the given time comes first.
func (g *grant) finishesBy(t time.Time) bool {
	timer := time.NewTimer(time.Until(t))
	defer timer.Stop()
	select {
	case <-g.finished:
		return true
	case <-timer.C:
		return false
	}
}

// release forgets a task, and reports whether it was the last.
func (g *grant) release(l *Leased) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tasks[l.index] = nil
	g.held--
	if g.held == 0 && g.timer != nil {
		g.timer.Stop()
	}
	return g.held == 0
}
