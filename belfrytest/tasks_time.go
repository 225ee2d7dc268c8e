package belfrytest

import (
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

const (
	// mostWaits is how often RunUntilIdle lets time pass. A task that retries for ever would take far
	// too long to reach the horizon.
	mostWaits = 100_000

	// quietPeriod is how long the tasks that are left must stand still. It outlasts the pauses that a
	// scheduler makes of its own accord, as after losing a race.
	quietPeriod = time.Second
)

// Advance starts the scheduler if need be, lets d of fake time pass, and returns when all that was due
// in it has been done. Advance(0) runs what is due now.
func (tasks *Tasks) Advance(d time.Duration) {
	tasks.t.Helper()
	if !tasks.fakeTime {
		tasks.t.Fatal("belfrytest: to let time pass, call NewTasks inside synctest.Test, without Options.Clock")
	}
	if !tasks.Scheduler.Running() {
		tasks.check(tasks.Scheduler.Start(tasks.t.Context()))
	}
	time.Sleep(d)
	synctest.Wait()
}

// RunUntilIdle starts the scheduler if need be, and lets fake time pass until no task is running or
// waiting for a time: its RunAt, a backoff, a rate limit, a sleep, or the timeout of a wait.
//
// It leaves the tasks that only the test can move on: those that are paused, that have no handler, or
// that wait for a signal without a timeout. The test fails if there is still work after 400 days, or
// 100,000 waits.
func (tasks *Tasks) RunUntilIdle() {
	tasks.t.Helper()
	tasks.Advance(0)
	began := time.Now()
	for waits := 0; ; waits++ {
		synctest.Wait()
		select {
		case <-tasks.activity: // it is all in what is read next
		default:
		}

		task, until := tasks.findUnfinished(began.Add(horizon))
		switch {
		case task == nil:
			return
		case until.IsZero():
			if !tasks.awaitActivity(quietPeriod) {
				return
			}
		case waits >= mostWaits || time.Since(began) >= horizon:
			tasks.t.Fatalf("belfrytest: not idle after %v and %d waits: a task of kind %q is still %v, at attempt %d",
				time.Since(began), waits, task.Kind, task.State, task.Attempt)
		default:
			tasks.awaitActivity(time.Until(until))
		}
	}
}

// awaitActivity lets up to d pass, and reports whether a task may have changed.
func (tasks *Tasks) awaitActivity(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-tasks.activity:
		return true
	case <-timer.C:
		synctest.Wait()
		return len(tasks.activity) > 0
	}
}

// findUnfinished returns a task that time will move on, and until when to wait for it at most. If there
// is none, it returns any other unfinished task and the zero time, or else nil.
func (tasks *Tasks) findUnfinished(end time.Time) (task *workload.Status, until time.Time) {
	tasks.t.Helper()
	filter := workload.Filter{States: []workload.State{workload.Queued, workload.Running}, Limit: 10}
	for {
		page, err := tasks.Scheduler.List(tasks.ctx, filter)
		tasks.check(err)
		for i := range page.Tasks {
			task = &page.Tasks[i]
			if task.State == workload.Running {
				return task, end
			}
			if at := tasks.endOfWait(task); at.After(time.Now()) {
				return task, first(at, end)
			}
		}
		if page.Next == "" {
			return task, time.Time{}
		}
		filter.Before = page.Next
	}
}

// endOfWait returns the time that a queued task waits for. If there is none, that has passed or is zero.
func (tasks *Tasks) endOfWait(task *workload.Status) time.Time {
	tasks.t.Helper()
	if task.RunAt.After(time.Now()) {
		return task.RunAt
	}
	entries, _, err := tasks.store.Entries(tasks.ctx, []driver.EntryKey{
		{Space: driver.QueueSpace, Name: task.Queue}, driver.PartitionKey(task.Queue, task.Partition),
	})
	tasks.check(err)
	queue, partition := entries[0], entries[1]
	if permit := queue.Gate.Rate.Next(queue.PaidUntil); permit.After(time.Now()) {
		return permit
	}
	return partition.WakeAt
}
