package workload_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload"
)

// A task that was claimed ahead and handed back must be as if nobody had claimed it.

const handBackSlots = 10

// slowingQueue has quick tasks and then slow ones, so that the next to be submitted is claimed ahead in vain.
type slowingQueue struct {
	*fleet
	t     *testing.T
	store *claimLog
}

func newSlowingQueue(t *testing.T) slowingQueue {
	store := newClaimLog()
	s := started(t, Options{Store: store, MaxConcurrent: handBackSlots})
	must(work.SubmitMany(bg, s, make([]job, handBackSlots), TaskOptions{}))
	must(work.SubmitMany(bg, s, slices.Repeat([]job{{Sleep: time.Minute}}, handBackSlots), TaskOptions{}))
	return slowingQueue{&fleet{Scheduler: s, epoch: time.Now(), running: map[string]int{}, most: map[string]int{}}, t, store}
}

// claimAhead returns while the one task that the test has submitted waits for a slot, if it does.
func (q slowingQueue) claimAhead() {
	q.t.Helper()
	ok(q.t, work.Handle(q.Scheduler, q.handle))
	pass(10 * claimLatency)
	equal(q.t, "tasks of the second claim", q.store.takenFrom(workload.DefaultQueue)[1], handBackSlots+1)
}

func (q slowingQueue) claimAndHandBack() {
	q.t.Helper()
	q.claimAhead()
	pass(time.Second)
	equal(q.t, "running", must(q.Queue("").Stats(bg)).Running, handBackSlots)
}

// namesRun returns those of the jobs that have one, once all have run.
func (q slowingQueue) namesRun() string {
	var names []string
	for _, start := range q.pass(time.Hour) {
		if start.name != "" {
			names = append(names, start.name)
		}
	}
	return strings.Join(names, " ")
}

func TestATaskThatWasHandedBackCanBeReplaced(t *testing.T) {
	for _, unique := range []workload.Unique{workload.UnlessFailed, workload.UntilStarted, workload.UntilFinished} {
		t.Run(fmt.Sprint(unique), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q, o := newSlowingQueue(t), TaskOptions{Key: "doc", Unique: unique, Replace: true}
				first := must(work.Submit(bg, q.Scheduler, job{Name: "old"}, o))
				q.claimAndHandBack()
				equal(t, "StartedAt", must(q.Status(bg, first.ID())).StartedAt, time.Time{})
				equal(t, "the holder", must(work.Submit(bg, q.Scheduler, job{Name: "new"}, o)).ID(), first.ID())
				equal(t, "run", q.namesRun(), "new")
			})
		})
	}
}

func TestATaskIsHandedBackThoughItsKeyHasPassedToAnother(t *testing.T) {
	for _, staysOpen := range []bool{false, true} {
		t.Run(fmt.Sprint("in a transaction that stays open: ", staysOpen), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q, o := newSlowingQueue(t), TaskOptions{Key: "doc", Unique: workload.UntilStarted}
				first := must(work.Submit(bg, q.Scheduler, job{Name: "first"}, o))
				q.claimAhead()

				rival, tx := unstarted(t, Options{Store: q.store.Store}), q.store.Store.(*memstore.Store).Begin()
				o.RunAt = time.Now().Add(10 * time.Minute)
				if staysOpen {
					o.Tx = tx
				}
				second := must(work.Submit(bg, rival, job{Name: "second"}, o))
				pass(time.Second)
				equal(t, "the first", must(q.Status(bg, first.ID())).State, workload.Queued)
				ok(t, tx.Commit())

				equal(t, "the holder", must(work.Find(bg, q.Scheduler, "doc")).ID(), second.ID())
				equal(t, "run", q.namesRun(), "first second")
				equal(t, "attempts", must(q.Status(bg, first.ID())).Attempt, 1)
			})
		})
	}
}

func TestABusyKeyKeepsNoOtherTaskFromTakingItsOwnBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newSlowingQueue(t)
		keyed := func(key string, tx workload.Tx) TaskOptions {
			return TaskOptions{Key: key, Unique: workload.UntilStarted, Tx: tx}
		}
		for _, key := range []string{"a", "b", "busy", "c"} {
			must(work.Submit(bg, q.Scheduler, job{}, keyed(key, nil)))
		}
		ok(t, work.Handle(q.Scheduler, q.handle))
		pass(10 * claimLatency)
		tx := q.store.Store.(*memstore.Store).Begin()
		must(work.Submit(bg, unstarted(t, Options{Store: q.store.Store}), job{}, keyed("busy", tx)))
		pass(time.Second)
		for _, key := range []string{"a", "b", "c"} {
			equal(t, "still held: "+key, must(work.Submit(bg, q.Scheduler, job{}, keyed(key, nil))).Existed(), true)
		}
		ok(t, tx.Rollback())
		pass(time.Hour)
	})
}

func TestATaskThatWasHandedBackHasBeenWaitingAllAlong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newSlowingQueue(t)
		must(work.Submit(bg, q.Scheduler, job{}, TaskOptions{}))
		pass(time.Hour)
		q.claimAndHandBack()
		equal(t, "the oldest wait", must(q.Queue("").Stats(bg)).OldestWait.Round(time.Minute), time.Hour)
		pass(time.Hour)
	})
}

func TestAFailedClaimDoesNotHideARate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newClaimLog()
		link := &flaky{Store: store.Store}
		store.Store = link
		s := started(t, Options{Store: store, MaxConcurrent: handBackSlots})
		ok(t, s.Queue("").SetLimits(bg, Limits{Rate: workload.Rate{Starts: 100, Per: time.Hour, Burst: 100}}))
		must(work.SubmitMany(bg, s, make([]job, 100), TaskOptions{}))
		ok(t, work.Handle(s, sleepingJobs()))
		pass(claimLatency * 5 / 2)
		link.lostClaims.Store(1)
		pass(time.Minute)
		equal(t, "the largest claim", slices.Max(store.takenFrom(workload.DefaultQueue)), handBackSlots)
	})
}

func TestAnAtMostOnceTaskThatWasHandedBackFreesItsKeyWhenItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, o := newSlowingQueue(t), TaskOptions{Key: "charge", Delivery: workload.AtMostOnce, Deadline: 30 * time.Second}
		first := must(work.Submit(bg, q.Scheduler, job{Name: "first"}, o))
		q.claimAndHandBack()
		pass(2 * time.Minute)
		_, err := first.Await(bg)
		equal(t, "the error", err.Error(), `workload: task "work" expired before it started`)
		must(work.Submit(bg, q.Scheduler, job{Name: "second"}, o))
		equal(t, "run", q.namesRun(), "second")
	})
}

func TestTheDeadlineOfATaskThatWasHandedBackMovesWithItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newSlowingQueue(t)
		task := must(work.Submit(bg, q.Scheduler, job{Name: "put-off"}, TaskOptions{Deadline: 5 * time.Minute}))
		q.claimAndHandBack()
		ok(t, q.Reschedule(bg, task.ID(), time.Now().Add(10*time.Minute)))
		equal(t, "run", q.namesRun(), "put-off")
	})
}

func TestNoneOfARateIsSpentOnTasksThatAreHandedBack(t *testing.T) {
	const tasks = 100
	rate := workload.Rate{Starts: tasks, Per: time.Hour, Burst: tasks}
	for name, limits := range map[string]Limits{"of a queue": {Rate: rate}, "of a partition": {PartitionRate: rate}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, o := started(t, Options{Store: newClaimLog(), MaxConcurrent: handBackSlots}), TaskOptions{Partition: "p"}
				ok(t, s.Queue("").SetLimits(bg, limits))
				must(work.SubmitMany(bg, s, make([]job, tasks/2), o))
				must(work.SubmitMany(bg, s, slices.Repeat([]job{{Sleep: time.Second}}, tasks/2), o))
				ok(t, work.Handle(s, sleepingJobs()))
				pass(10 * time.Second)
				equal(t, "completed", must(s.Count(bg, workload.Filter{State: workload.Completed})), tasks)
			})
		})
	}
}
