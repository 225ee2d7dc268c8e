package scaletest

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/dashboard"
	"github.com/belfry-go/belfry/sqlite"
	"github.com/belfry-go/belfry/workload"
)

func BenchmarkTasks(b *testing.B) {
	for _, store := range []string{"memory", "sqlite"} {
		b.Run(store, func(b *testing.B) {
			o := workload.Options{Logger: quiet, MaxTasks: 2_000_000, MaxRetained: 2_000_000}
			if store == "sqlite" {
				db, err := sqlite.Open(b.Context(), filepath.Join(b.TempDir(), "tasks.db"), sqlite.Options{})
				must(b, err)
				b.Cleanup(func() { must(b, db.Close()) })
				o.Store = db.Tasks()
			}
			w, oldest := manyTasks(b, o)
			h := open(dashboard.Options{Tasks: w})
			rare := page{"rare-state", "/tasks?state=failed", "boom"}
			timePages(b, h, page{"list", "/tasks", "900,000"}, rare,
				page{"no-match", "/tasks?state=failed&queue=backlog", "No tasks match"},
				page{"one", "/task?id=" + string(oldest), "boom"})
			waits := waiter(b, w)
			timeStarts(b, h, rare, waits)
		})
	}
}

// manyTasks returns a million tasks: the oldest ten have failed, the next 99,990 have completed, and
// the rest wait in a queue that nobody works on.
func manyTasks(b *testing.B, o workload.Options) (w *workload.Scheduler, oldest workload.TaskID) {
	w, err := workload.New(o)
	must(b, err)
	b.Cleanup(func() { must(b, w.Close()) })
	work, backlog := workload.NewKind[bool, int]("work", workload.TaskOptions{}), workload.NewKind[bool, int]("export", workload.TaskOptions{Queue: "backlog"})
	var ran sync.WaitGroup
	ran.Add(100_000)
	must(b, work.Handle(w, func(_ context.Context, _ *workload.Task, fail bool) (int, error) {
		if ran.Done(); fail {
			return 0, belfry.Permanent(errors.New("boom"))
		}
		return 1, nil
	}))
	must(b, w.Start(b.Context()))
	for batch := range 100 {
		kind, args := backlog, make([]bool, 10_000)
		if batch < 10 {
			kind = work
		}
		for i := 0; batch == 0 && i < 10; i++ {
			args[i] = true
		}
		ids, err := kind.SubmitMany(b.Context(), w, args, workload.TaskOptions{})
		if must(b, err); batch == 0 {
			oldest = ids[0]
		}
	}
	ran.Wait()
	time.Sleep(time.Second) // for the last results to be stored
	return w, oldest
}

// waiter returns a function that submits a task every 10 ms, and returns how long each took to start.
func waiter(b *testing.B, w *workload.Scheduler) func(*testing.B) []time.Duration {
	tick, started := workload.NewKind[int, int]("tick", workload.TaskOptions{}), make(chan time.Time, 1)
	must(b, tick.Handle(w, func(context.Context, *workload.Task, int) (int, error) {
		started <- time.Now()
		return 0, nil
	}))
	return func(b *testing.B) (times []time.Duration) {
		for b.Loop() {
			due := time.Now().Add(10 * time.Millisecond)
			time.Sleep(time.Until(due))
			_, err := tick.Submit(b.Context(), w, 0, workload.TaskOptions{})
			must(b, err)
			times = append(times, (<-started).Sub(due))
		}
		return times
	}
}
