package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
)

// withUnrun adds to the error of a drain the tasks in memory that it has left, and why. A drain that a
// handler called has only begun, and has left none yet.
func (e *engine) withUnrun(err error) error {
	if e.life.Phase() <= lifecycle.Draining {
		return err
	}
	unrun := map[string]int{}
	for reason, n := range e.closures.Unrun() {
		unrun[whyUnrun(reason)] += n
	}
	for _, count := range e.queuedInPrivate() {
		unrun[e.whyKindIsUnrun(count.Group)] += count.Tasks
	}
	total := 0
	var parts []string
	for _, why := range slices.Sorted(maps.Keys(unrun)) {
		total += unrun[why]
		parts = append(parts, fmt.Sprint(unrun[why], " ", why))
	}
	if total == 0 {
		return err
	}
	return errors.Join(err, fmt.Errorf("workload: the drain left %d accepted tasks in memory unrun: %s", total, strings.Join(parts, ", ")))
}

func whyUnrun(reason driver.Reason) string {
	switch reason {
	case driver.Ready, driver.Held:
		return "still due when it stopped"
	case driver.Scheduled: // also a handler that was handed back, because it awaited a task that could not start
		return "put off until later"
	case driver.BackingOff, driver.Suspended:
		return reason.String()
	default:
		return "out on a caller's lease"
	}
}

func (e *engine) whyKindIsUnrun(g driver.Group) string {
	queue, _, _ := e.private.Entries(context.Background(), []driver.EntryKey{{Space: driver.QueueSpace, Name: g.Queue}}) // memory does not fail
	switch {
	case g.Reason != driver.Ready && g.Reason != driver.Held:
		return whyUnrun(g.Reason)
	case !e.worker.Runs(g.Source):
		return "with no handler or slots here"
	case queue[0].Gate.Closed:
		return "in a paused queue"
	case e.worker.HasWorkedOff():
		return "held behind another task or its RetryAfter"
	default:
		return whyUnrun(g.Reason)
	}
}
