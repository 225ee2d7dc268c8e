package main

import (
	"context"
	"time"

	"github.com/alitto/pond/v2"

	"github.com/belfry-go/belfry/workload"
)

// closureRows are the tasks in memory, beside a pool of as many goroutines as Belfry has slots.
func closureRows() []row {
	beside := func(name, job string, target float64, c closures) row {
		return row{name: name, job: job, unit: nanoseconds, contenders: []contender{ours(c.onBelfry), peer("pond", target, c.onPond)}}
	}
	return []row{
		beside("closures", "Submit and await a closure, 64 callers", 2, closures{callers: 64, atOnce: 1}),
		beside("closures-500", "Submit 500 closures, and then await them", 2, closures{callers: 1, atOnce: 500}),
		beside("closures-deadline", "Submit and await a closure that selects on its deadline, 64 callers", 1,
			closures{callers: 64, atOnce: 1, selects: true}),
	}
}

// closures measures the time for each closure that doubles a number.
type closures struct {
	callers int
	atOnce  int  // how many each caller submits before it awaits them
	selects bool // whether the closure looks at a context that ends in five seconds
}

func (c closures) onBelfry(site) result {
	s := must(workload.New(workload.Options{}))
	check(s.Start(background))
	defer s.Close()
	submit := func(n int) *workload.AsyncResult[int] {
		return must(workload.SubmitAsync(background, s, "double", func(ctx context.Context, _ *workload.Task) (int, error) {
			if c.selects {
				return 2 * n, unlessDone(ctx)
			}
			return 2 * n, nil
		}, workload.TaskOptions{}))
	}
	return timeClosures(c, submit, func(r *workload.AsyncResult[int]) (int, error) { return r.Await(background) })
}

func (c closures) onPond(site) result {
	pool := pond.NewResultPool[int](defaultSlots)
	defer pool.StopAndWait()
	submit := func(n int) pond.ResultTask[int] {
		return pool.SubmitErr(func() (int, error) {
			if c.selects {
				ctx, cancel := context.WithTimeout(background, 5*time.Second)
				defer cancel()
				return 2 * n, unlessDone(ctx)
			}
			return 2 * n, nil
		})
	}
	return timeClosures(c, submit, pond.ResultTask[int].Wait)
}

func timeClosures[Handle any](c closures, submit func(int) Handle, await func(Handle) (int, error)) result {
	const perCall = 500 // so that the callers seldom touch the counter that they share
	calls := callRate(c.callers, func(int) {
		handles := make([]Handle, c.atOnce)
		for first := 0; first < perCall; first += c.atOnce {
			for i := range handles {
				handles[i] = submit(first + i)
			}
			for i, h := range handles {
				expect("the result", must(await(h)), 2*(first+i))
			}
		}
	})
	return result{Value: 1e9 / (calls * perCall)}
}

func unlessDone(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	default:
		return nil
	}
}
