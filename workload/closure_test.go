package workload_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// Closures that nobody asks about take a shortcut past the rules, unless there is an Admit.
func TestClosuresEndTheSameWithAndWithoutTheShortcut(t *testing.T) {
	admitAll := func(context.Context, workload.Request) error { return nil }
	for seed := range uint64(150) {
		got := playClosures(t, seed, Options{MaxConcurrent: 1, MaxRetained: 8})
		want := playClosures(t, seed, Options{MaxConcurrent: 1, MaxRetained: 8, Admit: admitAll})
		if got != want {
			t.Fatalf("seed %d: with the shortcut:\n%s\nwithout:\n%s", seed, got, want)
		}
	}
}

// playClosures does random things to closures, and returns all that it saw.
func playClosures(t *testing.T, seed uint64, o Options) string {
	var seen strings.Builder
	synctest.Test(t, func(t *testing.T) {
		r, s := rand.New(rand.NewPCG(seed, 1)), started(t, o)
		seconds := func() time.Duration { return time.Duration(r.IntN(4))*time.Second + time.Duration(r.IntN(1e9)) }
		kinds := map[workload.TaskID]string{}
		describe := func(st workload.Status) {
			equal(t, "the kind", st.Kind, kinds[st.ID])
			fmt.Fprintln(&seen, st.Kind, st.Priority, st.State, st.Attempt, len(st.Errors), st.CreatedAt.UnixNano(), st.StartedAt.UnixNano(), st.FinishedAt.UnixNano())
		}
		var results []*workload.AsyncResult[int]
		for n := range 40 {
			switch action := r.IntN(16); {
			case action < 8 || n == 0:
				options := TaskOptions{Priority: r.IntN(2), Deadline: seconds() * time.Duration(r.IntN(3)-1)}
				fn := sleeper(n, seconds()/2, r.IntN(4) > 0, r.IntN(5) == 0)
				kind := fmt.Sprint("kind", r.IntN(2))
				result := must(workload.SubmitAsync(bg, s, kind, fn, options))
				results, kinds[result.ID()] = append(results, result), kind
			case action < 12:
				time.Sleep(seconds())
			case action == 12:
				fmt.Fprintln(&seen, results[r.IntN(len(results))].Cancel(bg) == nil)
			case action == 13:
				status, _ := s.Status(bg, results[r.IntN(len(results))].ID())
				describe(status)
			case action == 14:
				fmt.Fprintln(&seen, must(s.Count(bg, workload.Filter{State: workload.Queued})))
			default:
				fmt.Fprintln(&seen, s.Retry(bg, results[r.IntN(len(results))].ID()) == nil)
			}
			synctest.Wait()
		}
		if r.IntN(2) == 0 {
			for _, status := range must(s.List(bg, workload.Filter{})).Tasks {
				describe(status)
			}
		}
		stop := []func(context.Context) error{s.Drain, s.Stop}[r.IntN(2)]
		fmt.Fprintln(&seen, stop(bg) == nil)
		for _, result := range results {
			value, err := result.Await(bg)
			fmt.Fprintln(&seen, value, err)
		}
	})
	return seen.String()
}

func sleeper(result int, length time.Duration, heedsContext, fails bool) func(context.Context, *Task) (int, error) {
	return func(ctx context.Context, _ *Task) (int, error) {
		if !heedsContext {
			ctx = bg
		}
		select {
		case <-time.After(length):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
		if fails {
			return 0, errBoom
		}
		return result, nil
	}
}

func TestAClosureThatIsCancelledAsItStartsRunsAtMostOnce(t *testing.T) {
	s := started(t, Options{})
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for n := range 1000 {
				var runs atomic.Int32
				result := async(s, TaskOptions{Deadline: -1}, func(context.Context, *Task) (int, error) { return int(runs.Add(1)), nil })
				if n%2 == 0 {
					equal(t, "Cancel's error", result.Cancel(bg), nil)
				}
				value, err := result.Await(bg)
				state := must(s.Status(bg, result.ID())).State
				completed := err == nil && value == 1 && state == workload.Completed
				cancelled := errors.Is(err, workload.ErrCanceled) && runs.Load() == 0 && state == workload.Canceled
				if !completed && !cancelled {
					t.Errorf("it ran %d times, gave %d, %v, and is %v", runs.Load(), value, err, state)
				}
			}
		})
	}
	callers.Wait()
}
