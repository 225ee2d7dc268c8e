package workload_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestStatusSaysUntilWhenALimitHoldsATask(t *testing.T) {
	rate := Rate{Starts: 1, Per: time.Minute}
	for limits, heldBy := range map[Limits]string{
		{Rate: rate}:          "[Rate]",
		{PartitionRate: rate}: "[PartitionRate]",
		{PartitionRate: rate, PartitionConcurrency: 3}: "[PartitionRate]",
		{PartitionRate: rate, Ordered: true}:           "[PartitionRate]",
	} {
		onFleets(t, 30, limits, func(t *testing.T, f *fleet) {
			ids := f.submit(3, job{}, TaskOptions{Partition: "p"})
			f.pass(time.Second)
			status := must(f.Status(bg, ids[1]))
			equal(t, "held by", fmt.Sprint(status.HeldBy), heldBy)
			equal(t, "until", status.WaitingUntil.Sub(f.epoch), time.Minute)
		})
	}
	onFleets(t, 30, Limits{PartitionConcurrency: 1}, func(t *testing.T, f *fleet) {
		f.first["429"] = belfry.RetryAfter(errBoom, time.Hour)
		f.submit(1, job{Name: "429"}, TaskOptions{Partition: "p"})
		f.submit(1, job{}, TaskOptions{Partition: "p"})
		f.pass(time.Second)
		held := must(f.List(bg, workload.Filter{Reasons: []workload.Reason{workload.Held}})).Tasks
		equal(t, "held by", fmt.Sprint(held[0].HeldBy), "[RetryAfter]")
		equal(t, "until, after a RetryAfter", held[0].WaitingUntil.Sub(f.epoch), time.Hour)
	})
}

func TestAShortageOfWorkersIsNotShownAsALimit(t *testing.T) {
	for _, limits := range []Limits{{PartitionConcurrency: 5}, {PartitionRate: Rate{Starts: 1, Per: time.Hour, Burst: 5}}} {
		for name, newScheduler := range map[string]func(testing.TB, Options) *Scheduler{"no handler": started, "nobody started": unstarted} {
			t.Run(name, func(t *testing.T) {
				onStores(t, func(t *testing.T, o Options) { checkShortage(t, newScheduler(t, o), limits) })
			})
		}
	}
}

// checkShortage submits 35 tasks that the limits would let start, and 3 that they would not.
func checkShortage(t *testing.T, s *Scheduler, limits Limits) {
	ok(t, s.Queue("").SetLimits(bg, limits))
	large := must(double.SubmitMany(bg, s, make([]int, 8), TaskOptions{Partition: "large"}))
	for i := range 10 {
		must(double.SubmitMany(bg, s, make([]int, 3), TaskOptions{Partition: fmt.Sprint(i)}))
	}
	time.Sleep(time.Second)
	equal(t, "the last within the limit", must(s.Status(bg, large[4])).Reason, workload.Ready)
	equal(t, "the first beyond it", must(s.Status(bg, large[5])).Reason, workload.Held)
	stats := must(s.Queue("").Stats(bg))
	equal(t, "ready and held", fmt.Sprint(stats.Ready, stats.Held), "35 3")

	for reason, want := range map[workload.Reason]int{workload.Ready: 35, workload.Held: 3} {
		f := workload.Filter{Reasons: []workload.Reason{reason}, Limit: 10}
		equal(t, "counted", must(s.Count(bg, f)), want)
		listed := 0
		for more := true; more; more = f.Before != "" {
			page := must(s.List(bg, f))
			for _, status := range page.Tasks {
				equal(t, "the reason of a listed task", status.Reason, reason)
			}
			listed, f.Before = listed+len(page.Tasks), page.Next
		}
		equal(t, "listed", listed, want)
	}
	ready := workload.Filter{Reasons: []workload.Reason{workload.Ready}, Partition: "large"}
	equal(t, "counted in one partition", must(s.Count(bg, ready)), 5)
	equal(t, "canceled", must(s.CancelAll(bg, ready)), 5)
}

func TestStatusIsExactAmongManyPartitions(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.MaxTasks = 10_000
		s := started(t, o)
		ok(t, s.Queue("").SetLimits(bg, Limits{PartitionConcurrency: 2}))
		for i := range 400 {
			must(double.SubmitMany(bg, s, make([]int, 3), TaskOptions{Partition: fmt.Sprint(i)}))
		}
		time.Sleep(time.Second)
		for i, status := range must(s.List(bg, workload.Filter{Limit: 999})).Tasks {
			equal(t, "held, as only the third of each partition is", status.Reason == workload.Held, i%3 == 0)
		}
	})
}

func TestOldestWaitIsNotThatOfATaskWhichHasMovedUp(t *testing.T) {
	onFleets(t, 3, Limits{Concurrency: 1}, func(t *testing.T, f *fleet) {
		f.submit(100, job{"plain", time.Hour}, TaskOptions{})
		f.pass(59 * time.Minute)
		f.submit(1, job{"newcomer", time.Hour}, TaskOptions{Partition: "new"})
		f.pass(2 * time.Minute)
		equal(t, "the oldest wait", must(f.Queue("").Stats(bg)).OldestWait, 61*time.Minute)
	})
}
