package workload_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

const claimLatency = 2 * time.Millisecond

// claimLog is a store whose claims take a while. It records what each one took.
type claimLog struct {
	workload.Store
	latency        time.Duration
	partitionReads atomic.Int64

	mu     sync.Mutex
	claims []map[string]int // the tasks taken from each queue
}

func newClaimLog() *claimLog {
	return &claimLog{Store: workload.NewMemoryStore(nil), latency: claimLatency}
}

func (s *claimLog) Claim(ctx context.Context, claim driver.Claim) (driver.Claimed, error) {
	time.Sleep(s.latency)
	claimed, err := s.Store.Claim(ctx, claim)
	taken := map[string]int{}
	for _, r := range claimed.Records {
		taken[r.Queue]++
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = append(s.claims, taken)
	return claimed, err
}

func (s *claimLog) Partitions(ctx context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	s.partitionReads.Add(int64(len(queries)))
	return s.Store.Partitions(ctx, queries)
}

// takenFrom returns how many tasks each claim so far has taken from a queue.
func (s *claimLog) takenFrom(queue string) (tasks []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, taken := range s.claims {
		tasks = append(tasks, taken[queue])
	}
	return tasks
}

func TestAQueueWithOneTaskDoesNotWaitForOthersBacklogs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newClaimLog()
		s := started(t, Options{Store: store, MaxConcurrent: 100})
		for i := range 40 {
			must(double.SubmitMany(bg, s, make([]int, 500), TaskOptions{Queue: fmt.Sprint(i)}))
		}
		ok(t, double.Handle(s, doubled))
		pass(4*claimLatency + claimLatency/2)

		before := len(store.takenFrom("new"))
		must(must(double.Submit(bg, s, 1, TaskOptions{Queue: "new"})).Await(bg))
		equal(t, "claims before its own, which were in flight", slices.Index(store.takenFrom("new"), 1)-before, 1)
		pass(time.Second)
		equal(t, "completed", must(s.Count(bg, workload.Filter{State: workload.Completed})), 40*500+1)
	})
}

func TestAnOrderedPartitionIsReadAheadAndStillSeesChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newClaimLog()
		s, operator := started(t, Options{Store: store}), unstarted(t, Options{Store: store})
		ok(t, s.Queue("").SetLimits(bg, Limits{Ordered: true}))
		f := &fleet{Scheduler: s, epoch: time.Now(), running: map[string]int{}, most: map[string]int{}}
		var ids []workload.TaskID
		for i := range 60 {
			ids = append(ids, f.submit(1, job{fmt.Sprint(i), time.Second}, TaskOptions{Partition: "p"})...)
		}
		pass(time.Second)
		readsBefore := store.partitionReads.Load()
		ok(t, work.Handle(s, f.handle))
		equal(t, "starts", len(f.pass(39500*time.Millisecond)), 40)
		if reads := store.partitionReads.Load() - readsBefore; reads > 8 {
			t.Errorf("%d reads for 39 hand-overs", reads)
		}

		ok(t, operator.Cancel(bg, ids[40]))
		ok(t, operator.Reschedule(bg, ids[42], f.epoch.Add(100*time.Second)))
		equal(t, "starts before the one that was put off", len(f.pass(50*time.Second)), 41)
		var order, want []string
		for _, start := range f.pass(time.Minute) {
			order = append(order, start.name)
		}
		for i := range 60 {
			want = append(want, fmt.Sprint(i))
		}
		equal(t, "the order", fmt.Sprint(order), fmt.Sprint(slices.Delete(want, 40, 41)))
		equal(t, "the most at once", f.most["p"], 1)
	})
}

func TestALastAttemptThatWasClaimedAheadGoesBackAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slots = 10
		s := started(t, Options{Store: newClaimLog(), MaxConcurrent: slots})
		must(work.SubmitMany(bg, s, make([]job, 90), TaskOptions{}))
		must(work.SubmitMany(bg, s, slices.Repeat([]job{{Sleep: time.Minute}}, 100), TaskOptions{Delivery: workload.AtMostOnce}))
		f := &fleet{running: map[string]int{}, most: map[string]int{}}
		ok(t, work.Handle(s, f.handle))
		pass(50 * time.Millisecond)
		equal(t, "running", must(s.Queue("").Stats(bg)).Running, slots)
		pass(time.Hour)
		equal(t, "completed", must(s.Count(bg, workload.Filter{State: workload.Completed})), 190)
	})
}

func TestTasksThatAreCanceledTogetherAreNotChargedToTheirPartitionsRate(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		ok(t, s.Queue("").SetLimits(bg, Limits{PartitionRate: Rate{Starts: 5, Per: time.Hour, Burst: 5}}))
		for priority := range 5 { // each outranks the last, so all five become ready
			must(double.Submit(bg, s, 0, TaskOptions{Partition: "p", Priority: priority}))
			pass(time.Second)
		}
		equal(t, "canceled", must(s.CancelAll(bg, workload.Filter{Partition: "p"})), 5)
		pass(time.Second)
		ok(t, double.Handle(s, doubled))
		must(double.SubmitMany(bg, s, make([]int, 5), TaskOptions{Partition: "p"}))
		pass(time.Second)
		equal(t, "completed", must(s.Count(bg, workload.Filter{State: workload.Completed})), 5)
	})
}

// hangingClaims is a store whose claims take so long that closures get their slots.
type hangingClaims struct{ workload.Store }

func (s hangingClaims) Claim(ctx context.Context, claim driver.Claim) (driver.Claimed, error) {
	time.Sleep(1500 * time.Millisecond)
	return s.Store.Claim(ctx, claim)
}

func TestClosuresDoNotKeepASlowStoresTasksOut(t *testing.T) {
	for _, delivery := range []workload.Delivery{workload.AtLeastOnce, workload.AtMostOnce} {
		synctest.Test(t, func(t *testing.T) {
			s := started(t, Options{Store: hangingClaims{workload.NewMemoryStore(nil)}, MaxConcurrent: 1})
			for range 100 {
				async(s, TaskOptions{Deadline: -1}, func(context.Context, *Task) (int, error) {
					time.Sleep(time.Second)
					return 0, nil
				})
			}
			ok(t, double.Handle(s, doubled))
			id := must(double.Submit(bg, s, 1, TaskOptions{Delivery: delivery})).ID()
			pass(10 * time.Second)
			equal(t, "state", must(s.Status(bg, id)).State, workload.Completed)
			ok(t, s.Drain(bg))
		})
	}
}
