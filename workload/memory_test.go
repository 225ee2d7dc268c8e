package workload_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"

	"github.com/belfry-go/belfry/workload"
)

// The benchmark "taskmemory" does the like over ten million tasks.
func TestMemoryIsFlat(t *testing.T) {
	s := started(t, Options{MaxRetained: 100})
	ok(t, double.Handle(s, doubled))
	serial := 0
	heapAfter := func(rounds int) int {
		for range rounds {
			serial++
			o := TaskOptions{Key: fmt.Sprint(serial), Queue: fmt.Sprint(serial), Deadline: -1}
			must(must(double.Submit(bg, s, 1, o)).Await(bg))
			must(async(s, o, one).Await(bg))
			must(async(s, TaskOptions{Deadline: -1}, one).Await(bg))
		}
		// Each of these submits the next, under its own context. The last one measures.
		heap := make(chan int)
		var link func(context.Context, *Task) error
		link = func(ctx context.Context, _ *Task) error {
			if rounds--; rounds > 0 {
				return errOf(workload.SubmitOneWay(ctx, s, "link", link, TaskOptions{Deadline: -1}))
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			heap <- int(stats.HeapAlloc)
			return ctx.Err()
		}
		ok(t, link(bg, nil))
		return <-heap
	}
	if before, after := heapAfter(500), heapAfter(8000); after-before > 200_000 {
		t.Errorf("the heap grew from %d to %d bytes", before, after)
	}
}
