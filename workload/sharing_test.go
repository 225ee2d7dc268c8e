package workload_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// slotLog notes what runs in a scheduler's slots.
type slotLog struct {
	mu            sync.Mutex
	running, most int
	tasks         int       // that have started
	lastStart     time.Time // of a task
	longestGap    time.Duration
}

func (l *slotLog) occupy(d time.Duration) {
	l.mu.Lock()
	l.running++
	l.most = max(l.most, l.running)
	l.mu.Unlock()
	time.Sleep(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running--
}

func (l *slotLog) handle(_ context.Context, task *Task, j job) (int, error) {
	l.mu.Lock()
	l.tasks++
	l.longestGap, l.lastStart = max(l.longestGap, time.Since(l.lastStart)), time.Now()
	l.mu.Unlock()
	l.occupy(j.Sleep)
	return task.Attempt(), nil
}

// TestClosuresAndStoredTasksShareTheSlots has a backlog and a stream of closures compete for one queue.
func TestClosuresAndStoredTasksShareTheSlots(t *testing.T) {
	for seed := range 6 * uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { shareSlots(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func shareSlots(t *testing.T, random *rand.Rand) {
	const tasks = 400
	var (
		slots         = oneOf(random, 1, 2, 3, 8)
		latency       = oneOf(random, claimLatency/10, claimLatency, 10*claimLatency)
		taskLength    = oneOf(random, latency/20, latency/2, 3*latency)
		closureLength = oneOf(random, latency/2, 3*latency)
		callers       = oneOf(random, 1, slots, 5*slots)
		limits        = oneOf(random, Limits{}, Limits{Ordered: true}, Limits{PartitionConcurrency: 2}, Limits{Concurrency: 2 * slots})
		partitions    = oneOf(random, 0, 2, 3*slots)
	)
	t.Logf("%d slots, claims of %v, tasks of %v, %d callers with closures of %v, %d partitions, %+v",
		slots, latency, taskLength, callers, closureLength, partitions, limits)
	store := newClaimLog()
	store.latency = latency
	s := started(t, Options{Store: store, MaxConcurrent: slots})
	ok(t, s.Queue("").SetLimits(bg, limits))
	var results []*workload.AsyncResult[int]
	for i, j := range jobsOfAbout(tasks, taskLength) {
		var o TaskOptions
		if partitions > 0 {
			o.Partition = fmt.Sprint(i % partitions)
		}
		results = append(results, must(work.Submit(bg, s, j, o)))
	}
	log := &slotLog{lastStart: time.Now()}
	ok(t, work.Handle(s, log.handle))
	pass(5 * latency)

	// Neither waits longer than it takes to give every caller, and every task that is in hand, a turn.
	patience := 20 * (latency + taskLength + closureLength)
	working, done := context.WithCancel(bg)
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for working.Err() == nil {
				submitted := time.Now()
				waited := must(async(s, TaskOptions{Deadline: -1}, func(context.Context, *Task) (int, error) {
					defer log.occupy(closureLength)
					return int(time.Since(submitted)), nil
				}).Await(bg))
				if time.Duration(waited) > patience {
					t.Errorf("a closure waited %v", time.Duration(waited))
				}
			}
		})
	}
	ctx, cancel := context.WithTimeout(bg, tasks*patience)
	defer cancel()
	for _, r := range results {
		if attempt, err := r.Await(ctx); attempt != 1 {
			t.Errorf("a task ended at attempt %d: %v", attempt, err)
			break
		}
	}
	done()
	calling.Wait()

	log.mu.Lock()
	defer log.mu.Unlock()
	equal(t, "starts of tasks", log.tasks, tasks)
	if log.most > slots || log.longestGap > patience {
		t.Errorf("%d ran at once, and no task started for %v", log.most, log.longestGap)
	}
}
