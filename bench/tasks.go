package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry/workload"
)

func init() {
	suites["closures"] = closures
	suites["tasks"] = func() {
		kinds()
		streams()
		fanOuts()
	}
	suites["taskmemory"] = taskMemory
}

var doubling = workload.NewKind[int, int]("double", workload.TaskOptions{})

func startTasks() *workload.Scheduler {
	s := must(workload.New(workload.Options{}))
	check(doubling.Handle(s, func(_ context.Context, _ *workload.Task, n int) (int, error) { return 2 * n, nil }))
	check(s.Start(background))
	return s
}

// amongCallers divides n calls of do among some callers, and returns the wall time for each in ns.
func amongCallers(n, callers int, do func(i int)) result {
	var wg sync.WaitGroup
	start := time.Now()
	for range callers {
		wg.Go(func() {
			for i := range n / callers {
				do(i)
			}
		})
	}
	wg.Wait()
	return result{value: float64(time.Since(start)) / float64(n/callers*callers)}
}

func mustEqual(got, want int) {
	if got != want {
		panic(fmt.Sprintf("got %d, want %d", got, want))
	}
}

func submitAndAwait(s *workload.Scheduler, i int, look bool) {
	r := must(workload.SubmitAsync(background, s, "double", func(ctx context.Context, _ *workload.Task) (int, error) {
		if look {
			return 2 * i, unlessDone(ctx)
		}
		return 2 * i, nil
	}, workload.TaskOptions{}))
	mustEqual(must(r.Await(background)), 2*i)
}

func unlessDone(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	default:
		return nil
	}
}

func closures() {
	const n = 500_000
	for _, c := range []struct {
		job     string
		callers int
		look    bool
		target  float64
	}{
		{"64 callers", 64, false, 2},
		{"one caller", 1, false, 0},
		{"1,000 callers", 1000, false, 0},
		{"64 callers, and the task selects on its 5 s deadline", 64, true, 0},
	} {
		compare("Submit and await a closure, "+c.job, "ns",
			contender{"belfry", 0, func() result {
				s := startTasks()
				defer s.Close()
				return amongCallers(n, c.callers, func(i int) { submitAndAwait(s, i, c.look) })
			}},
			contender{"pond", c.target, func() result {
				pool := pond.NewResultPool[int](64)
				defer pool.StopAndWait()
				return amongCallers(n, c.callers, func(i int) {
					mustEqual(must(pool.SubmitErr(func() (int, error) {
						if c.look {
							ctx, cancel := context.WithTimeout(background, 5*time.Second)
							defer cancel()
							return 2 * i, unlessDone(ctx)
						}
						return 2 * i, nil
					}).Wait()), 2*i)
				})
			}},
		)
	}
}

func kinds() {
	compare("Submit and await a kind in memory, 64 callers", "ns",
		contender{"belfry", 0, func() result {
			s := startTasks()
			defer s.Close()
			return amongCallers(200_000, 64, func(i int) {
				mustEqual(must(must(doubling.Submit(background, s, i, workload.TaskOptions{})).Await(background)), 2*i)
			})
		}},
	)
}

func streams() {
	const n = 5_000_000
	perItem := func(consume func() int) func() result {
		return func() result {
			return result{value: amongCallers(1, 1, func(int) { mustEqual(consume(), n) }).value / n}
		}
	}
	compare("Stream an item through a buffer of 64", "ns",
		contender{"belfry", 0, perItem(func() (items int) {
			s := startTasks()
			defer s.Close()
			for _, err := range workload.Stream(background, s, "count", func(_ context.Context, emit func(int) error) (err error) {
				for i := 0; i < n && err == nil; i++ {
					err = emit(i)
				}
				return err
			}, workload.TaskOptions{}) {
				check(err)
				items++
			}
			return items
		})},
		contender{"bare channel", 0, perItem(func() (items int) {
			c := make(chan int, 64)
			go func() {
				defer close(c)
				for i := range n {
					c <- i
				}
			}()
			for range c {
				items++
			}
			return items
		})},
	)
}

func fanOuts() {
	invoke := func(ctx context.Context, n int) (int, error) { return n + 1, ctx.Err() }
	for _, width := range []int{3, 1000} {
		candidates, n := make([]int, width), 300_000/width
		compare(fmt.Sprintf("Fan out to %d candidates under a deadline", width), "ns",
			contender{"belfry", 0, func() result {
				s := startTasks()
				defer s.Close()
				return amongCallers(n, 1, func(int) {
					mustEqual(must(workload.ScatterGather(background, s, workload.ScatterGatherRequest[int]{Candidates: candidates}, invoke))[width-1].Value, 1)
				})
			}},
			contender{"errgroup", 0, func() result {
				return amongCallers(n, 1, func(int) {
					ctx, cancel := context.WithTimeout(background, 5*time.Second)
					defer cancel()
					g, ctx := errgroup.WithContext(ctx)
					values := make([]int, width)
					for i, c := range candidates {
						g.Go(func() (err error) {
							values[i], err = invoke(ctx, c)
							return err
						})
					}
					check(g.Wait())
					mustEqual(values[width-1], 1)
				})
			}},
		)
	}
}

// taskMemory shows that the heap stops growing once the retained tasks have reached their limit.
func taskMemory() {
	before := liveBytes() // earlier suites leave some
	s := startTasks()
	defer s.Close()
	fmt.Println("\nLive memory, one task in ten being of a kind")
	done := 0
	for _, total := range []int{100_000, 1_000_000, 10_000_000} {
		amongCallers(total-done, 50, func(i int) {
			if i%10 == 0 {
				must(must(doubling.Submit(background, s, i, workload.TaskOptions{})).Await(background))
			} else {
				submitAndAwait(s, i, false)
			}
		})
		done = total
		fmt.Printf("  after %10d tasks %8.2f MB, %d goroutines\n", total, (liveBytes()-before)/1e6, runtime.NumGoroutine())
	}
}
