//go:build unix

package faulttest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// TestRatesAndTurns is described in docs/fault-tests.md.
func TestRatesAndTurns(t *testing.T) {
	OnEach(t, []Kind{SQLite, Postgres}, func(t *testing.T, store *Store) {
		for _, perSecond := range sized([]int{50}, []int{1, 5, 50, 1000}) {
			rate := workload.Rate{Starts: perSecond, Per: time.Second}
			for _, partition := range []string{"", "partition"} {
				t.Run(fmt.Sprint("Rate", perSecond, partition), func(t *testing.T) { deliverRate(t, store.Another(t), rate, sized(1, 8), partition) })
			}
		}
		if *long > 0 {
			for _, partition := range []string{"", "partition"} {
				t.Run("OneAMinute"+partition, func(t *testing.T) {
					deliverRate(t, store.Another(t), workload.Rate{Starts: 1, Per: time.Minute}, 2, partition)
				})
			}
		}
		t.Run("Newcomer", func(t *testing.T) { newcomerBehindBacklog(t, store.Another(t)) })
		t.Run("NewcomerBehindPlainTasks", func(t *testing.T) { newcomerBehindPlainTasks(t, store.Another(t)) })
	})
}

// deliverRate has two workers work off a backlog under the rate of the queue, or of a partition, for so
// many of the rate's periods.
func deliverRate(t *testing.T, a Address, rate workload.Rate, periods int, partition string) {
	perSecond := float64(rate.Starts) / rate.Per.Seconds()
	limits, burst := workload.Limits{Rate: rate}, max(int(perSecond/10), 1)
	if partition != "" {
		limits = workload.Limits{PartitionRate: rate}
	}
	client := connect(t, a)
	tasks, submitter := burst+rate.Starts*periods, newTasks(t, workload.Options{Store: client.Tasks})
	check(t, submitter.Queue("").SetLimits(t.Context(), limits))
	must(goodKind.SubmitMany(t.Context(), submitter, make([]int, tasks), workload.TaskOptions{Partition: partition}))
	for _, store := range []workload.Store{client.Tasks, connect(t, a).Tasks} {
		s := newTasks(t, workload.Options{Store: store})
		check(t, goodKind.Handle(s, echo))
		check(t, s.Start(t.Context()))
	}
	time.Sleep(time.Duration(periods) * rate.Per) // it cannot end sooner, and the wait below has a limit
	awaitCompleted(t, submitter, tasks)

	var starts []time.Time
	eachRecord(t, client.Tasks, func(r *driver.Record) { starts = append(starts, r.StartedAt) })
	span := slices.MaxFunc(starts, time.Time.Compare).Sub(slices.MinFunc(starts, time.Time.Compare))
	percent := 100 * float64(tasks-burst) / span.Seconds() / perSecond
	t.Logf("%s: %.1f%% of the rate", t.Name(), percent)
	if percent > 100.1 || percent < 95 && *long > 0 { // only the long form can count on the CPU
		t.Error("that is too far from the rate")
	}
}

// newcomerBehindBacklog lets handlers return one at a time, and counts those that start before a newcomer.
func newcomerBehindBacklog(t *testing.T, a Address) {
	const slots, partitions, batch = 4, 3, 1000
	s, ctx := newTasks(t, workload.Options{Store: connect(t, a).Tasks, MaxConcurrent: slots}), t.Context()
	for i := range sized(partitions, 300) {
		must(goodKind.SubmitMany(ctx, s, make([]int, batch), workload.TaskOptions{Partition: fmt.Sprint(i % partitions)}))
	}
	starts, finish := make(chan string, slots), make(chan struct{})
	check(t, goodKind.Handle(s, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
		starts <- task.Partition()
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return 0, nil
	}))
	check(t, s.Start(ctx))
	next := func() string {
		finish <- struct{}{}
		return <-starts
	}
	for range slots {
		<-starts
	}
	for range 50 {
		next()
	}

	newcomer := must(goodKind.Submit(ctx, s, 0, workload.TaskOptions{Partition: "new"}))
	Await(t, func() error {
		if status := must(s.Status(ctx, newcomer.ID())); status.Reason == workload.Held {
			return fmt.Errorf("the newcomer is not admitted: %+v", status)
		}
		return nil
	})
	ahead := 0
	for ; next() != "new"; ahead++ {
		if ahead > 2*slots*(partitions+1) { // each partition may have two rounds of the slots ready, and the worker as many claimed
			t.Fatal("the newcomer has waited for more than one turn")
		}
	}
	t.Logf("%s: %d tasks started before the newcomer", a.Kind, ahead)
}

// newcomerBehindPlainTasks has a partition's tasks finish behind a backlog that would take ten minutes.
func newcomerBehindPlainTasks(t *testing.T, a Address) {
	s, ctx := newTasks(t, workload.Options{Store: connect(t, a).Tasks, MaxConcurrent: 1}), t.Context()
	must(goodKind.SubmitMany(ctx, s, make([]int, 1200), workload.TaskOptions{}))
	must(goodKind.SubmitMany(ctx, s, make([]int, 2), workload.TaskOptions{Partition: "new"}))
	check(t, goodKind.Handle(s, func(ctx context.Context, task *workload.Task, _ int) (int, error) {
		if task.Partition() == "" {
			select {
			case <-time.After(500 * time.Millisecond):
			case <-ctx.Done():
			}
		}
		return 0, nil
	}))
	check(t, s.Start(ctx))
	Await(t, func() error {
		if n := must(s.Count(ctx, workload.Filter{Partition: "new", State: workload.Completed})); n < 2 {
			return fmt.Errorf("%d of the newcomer's tasks have completed", n)
		}
		return nil
	})
}
