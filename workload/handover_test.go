package workload_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// orderedFleet returns one worker with an ordered queue, on a store that is not known to be in memory.
func orderedFleet(t *testing.T, store workload.Store, slots int) *fleet {
	s := started(t, Options{Store: store, MaxConcurrent: slots})
	ok(t, s.Queue("").SetLimits(bg, Limits{Ordered: true}))
	f := &fleet{Scheduler: s, epoch: time.Now(), running: map[string]int{}, most: map[string]int{}}
	ok(t, work.Handle(s, f.handle))
	return f
}

func TestAnOrderedTaskIsLeasedInTheCommitThatGivesItTheTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newClaimLog()
		f := orderedFleet(t, store, 4)
		ids := f.submit(20, job{"a", time.Second}, TaskOptions{Partition: "a"})
		equal(t, "starts", len(f.pass(time.Minute)), 20)
		equal(t, "claims", len(store.takenFrom(workload.DefaultQueue)), 0)
		equal(t, "the most at once", f.most["a"], 1)
		last := must(f.Status(bg, ids[19]))
		equal(t, "the last one's state", last.State, workload.Completed)
		equal(t, "its attempt", last.Attempt, 1)
	})
}

func TestOrderedPartitionsThatHaveEverySlotLetANewcomerIn(t *testing.T) {
	for _, partition := range []string{"", "new"} {
		synctest.Test(t, func(t *testing.T) {
			f := orderedFleet(t, newClaimLog(), 3)
			for i := range 3 {
				f.submit(100, job{"old", time.Second}, TaskOptions{Partition: fmt.Sprint(i)})
			}
			before := len(f.pass(5500 * time.Millisecond))
			f.submit(1, job{"new", time.Second}, TaskOptions{Partition: partition})
			since := f.pass(10 * time.Second)[before:]
			if place := slices.IndexFunc(since, func(s start) bool { return s.name == "new" }); place < 0 || place > 3 {
				t.Errorf("the newcomer in partition %q came at place %d", partition, place)
			}
			equal(t, "the most at once", f.most["all"], 3)
		})
	}
}

func TestAPauseStopsAnOrderedPartitionBetweenTwoTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newClaimLog()
		f, operator := orderedFleet(t, store, 4), unstarted(t, Options{Store: store})
		f.submit(20, job{"a", time.Second}, TaskOptions{Partition: "a"})
		equal(t, "starts", len(f.pass(7500*time.Millisecond)), 8)
		ok(t, operator.Queue("").Pause(bg))
		equal(t, "starts while paused", len(f.pass(time.Minute)), 8)
		ok(t, operator.Queue("").Resume(bg))
		equal(t, "starts after that", len(f.pass(time.Minute)), 20)
	})
}

func leasesATask(c driver.Change) bool {
	return slices.ContainsFunc(c.Writes, func(w driver.Write) bool { return w.From.State == workload.Queued && w.State == workload.Running })
}

// losesLeases is a store that loses the replies to the writes which lease a task.
type losesLeases struct {
	workload.Store
	lost atomic.Int64
}

func (s *losesLeases) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	applied, err := s.Store.Apply(ctx, changes)
	if slices.ContainsFunc(changes, leasesATask) {
		s.lost.Add(1)
		return nil, errDown
	}
	return applied, err
}

func TestAHandOverWhoseReplyIsLostCostsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &losesLeases{Store: workload.NewMemoryStore(nil)}
		f := orderedFleet(t, store, 4)
		ids := f.submit(5, job{"a", time.Second}, TaskOptions{Partition: "a"})
		equal(t, "starts, well within one lease", len(f.pass(10*time.Second)), 5)
		equal(t, "lost replies", store.lost.Load(), 5)
		for _, id := range ids {
			status := must(f.Status(bg, id))
			equal(t, "state", status.State, workload.Completed)
			equal(t, "attempt", status.Attempt, 1)
		}
	})
}

// slowToLease is a store whose leasing writes go on for a while after their caller has given up, as a server's do.
type slowToLease struct{ workload.Store }

func (s slowToLease) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if slices.ContainsFunc(changes, leasesATask) {
		time.Sleep(200 * time.Millisecond)
	}
	return s.Store.Apply(context.WithoutCancel(ctx), changes)
}

func TestADrainDuringAHandOverLeavesNoTaskLeased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := slowToLease{workload.NewMemoryStore(nil)}
		f, operator := orderedFleet(t, store, 4), unstarted(t, Options{Store: store})
		pass(time.Second)
		id := f.submit(1, job{}, TaskOptions{Partition: "a"})[0]
		pass(100 * time.Millisecond)
		ok(t, f.Drain(bg))
		pass(time.Second)
		status := must(operator.Status(bg, id))
		equal(t, "state", status.State, workload.Queued)
		equal(t, "attempt", status.Attempt, 0)
	})
}

func TestAHandOverAndAClaimDoNotKeepTheSameSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := orderedFleet(t, slowToLease{workload.NewMemoryStore(nil)}, 2)
		pass(time.Second)
		f.submit(1, job{"ordered", time.Hour}, TaskOptions{Partition: "a"})
		pass(100 * time.Millisecond)
		f.submit(2, job{"plain", time.Hour}, TaskOptions{})
		pass(time.Minute)
		equal(t, "leased", must(f.Queue("").Stats(bg)).Running, 2)
	})
}
