package belfrytest

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// Deliver sends a signal to a task, and returns when the task has done all that it can without time passing.
func Deliver[T any](tasks *Tasks, signal workload.Signal[T], to workload.TaskID, value T) {
	tasks.t.Helper()
	tasks.check(signal.Send(tasks.ctx, tasks.Scheduler, to, value, workload.SignalOptions{}))
	tasks.Advance(0)
}

// CrashAtEveryStep shows that workflows end the same way wherever their worker dies. It runs a scenario once
// as it is, and then again for a crash just before, and just after, each step or wait is recorded. The test
// fails unless the scenario returns the same each time, by [reflect.DeepEqual]. That value is returned.
//
// Each run has its own fake time and its own [Tasks], so do not call this inside synctest.Test. A crash takes
// the task's lease away and queues it again, at no cost in time or attempts. A step that was not yet
// recorded then runs a second time, as it would in production.
func CrashAtEveryStep[R any](t *testing.T, o workload.Options, scenario func(*testing.T, *Tasks) R) R {
	t.Helper()
	var want R
	synctest.Test(t, func(t *testing.T) { want = scenario(t, NewTasks(t, o)) })
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler) // each crash would be logged
	}
	for point, crashed := int64(1), true; crashed && !t.Failed(); point++ {
		synctest.Test(t, func(t *testing.T) {
			t.Helper()
			tasks := NewTasks(t, o)
			tasks.store.crashes.pointsLeft.Store(point)
			defer func() { // also after t.Fatal
				crashed = tasks.store.crashes.pointsLeft.Load() <= 0
				if t.Failed() {
					t.Logf("belfrytest: that was with a crash %s record number %d", [2]string{"after", "before"}[point%2], (point+1)/2)
				}
			}()
			if got := scenario(t, tasks); !reflect.DeepEqual(got, want) {
				t.Errorf("belfrytest: the scenario returned %+v, and without a crash %+v", got, want)
			}
		})
	}
	return want
}

// crasher makes one crash, at the moment before or after some write to a step log.
type crasher struct {
	pointsLeft atomic.Int64 // until the crash; it never comes if this starts at zero
}

// beforeApply crashes a task if this is the moment. It returns the task to crash once the changes have been
// committed, or "".
func (c *crasher) beforeApply(store *memstore.Store, changes []driver.Change) (afterwards driver.TaskID) {
	for _, change := range changes {
		i := slices.IndexFunc(change.Appends, func(item driver.LogItem) bool { return item.Log == driver.StepLog })
		if i < 0 {
			continue
		}
		switch c.pointsLeft.Add(-2) {
		case -1:
			crash(store, change.Appends[i].Task)
		case 0:
			afterwards = change.Appends[i].Task
		}
	}
	return afterwards
}

// crash queues a task again if it is running, so that all the later writes of its handler are refused.
func crash(store *memstore.Store, id driver.TaskID) {
	if id == "" {
		return
	}
	ctx := context.Background()
	records, now, _ := store.Get(ctx, []driver.TaskID{id}, 0) // memory does not fail
	r := records[0]
	if r.State != driver.Running {
		return
	}
	write := driver.Write{Record: &r, Expect: r.Version, From: r.Phase()}
	r.Version, r.State, r.Reason, r.Attempt = ident.NewVersion(), driver.Queued, driver.Ready, r.Attempt-1
	r.Owner, r.RunAt, r.WakeAt, r.ExpiresAt = "", now, r.Deadline, time.Time{}
	_, _ = store.Apply(ctx, []driver.Change{{Writes: []driver.Write{write}}})
}
