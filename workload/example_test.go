package workload_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func ExampleSubmitAsync() {
	ctx := context.Background()
	s, err := workload.New(workload.Options{})
	if err != nil {
		panic(err)
	}
	defer s.Close()
	if err := s.Start(ctx); err != nil {
		panic(err)
	}

	answer, err := workload.SubmitAsync(ctx, s, "answer", func(context.Context, *workload.Task) (int, error) {
		return 6 * 7, nil
	}, workload.TaskOptions{})
	if err != nil {
		panic(err) // such as workload.ErrOverloaded
	}
	fmt.Println(answer.Await(ctx))
	// Output: 42 <nil>
}

// running returns a started scheduler that logs nothing.
func running() *workload.Scheduler {
	s, err := workload.New(workload.Options{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		err = s.Start(context.Background())
	}
	if err != nil {
		panic(err)
	}
	return s
}

// A task that fails halfway resumes from its last checkpoint.
func ExampleKind() {
	ctx, s := context.Background(), running()
	defer s.Close()

	export := workload.NewKind[[]string, int]("export", workload.TaskOptions{
		Retry: belfry.RetryPolicy{Backoff: time.Millisecond},
	})
	err := export.Handle(s, func(ctx context.Context, t *workload.Task, tables []string) (int, error) {
		var done int
		if _, err := t.LastCheckpoint(&done); err != nil {
			return 0, err
		}
		for _, table := range tables[done:] {
			if table == "orders" && t.Attempt() == 1 {
				return 0, errors.New("connection reset")
			}
			fmt.Printf("attempt %d exports %s\n", t.Attempt(), table)
			done++
			if err := errors.Join(t.Checkpoint(ctx, done), t.ReportProgress(ctx, float64(done)/float64(len(tables)), table)); err != nil {
				return 0, err
			}
		}
		return done, nil
	})
	if err != nil {
		panic(err)
	}

	task, err := export.Submit(ctx, s, []string{"users", "orders", "items"}, workload.TaskOptions{})
	if err != nil {
		panic(err)
	}
	fmt.Println(task.Await(ctx))
	status, _ := s.Status(ctx, task.ID())
	fmt.Println(status.State, status.Progress, status.Message, "after", status.Errors[0].Message)
	// Output:
	// attempt 1 exports users
	// attempt 2 exports orders
	// attempt 2 exports items
	// 3 <nil>
	// completed 1 items after connection reset
}

// A worker that owns a task itself is fenced out once its lease has ended.
func ExampleKind_Acquire() {
	ctx, s := context.Background(), running()
	defer s.Close()
	shout := workload.NewKind[string, string]("shout", workload.TaskOptions{})
	task, err := shout.Submit(ctx, s, "hello", workload.TaskOptions{})
	if err != nil {
		panic(err)
	}

	first, _ := shout.Acquire(ctx, s, "worker-1", time.Minute)
	_ = s.ReleaseLease(ctx, first.Lease)
	second, _ := shout.Acquire(ctx, s, "worker-2", time.Minute)

	fmt.Println(s.Complete(ctx, first.Lease, "too late"))
	fmt.Println(s.Complete(ctx, second.Lease, strings.ToUpper(second.Args)))
	fmt.Println(task.Await(ctx))
	// Output:
	// workload: stale lease
	// <nil>
	// HELLO <nil>
}

func ExampleStream() {
	ctx, s := context.Background(), running()
	defer s.Close()

	squares := workload.Stream(ctx, s, "squares", func(_ context.Context, emit func(int) error) error {
		for n := 1; ; n++ {
			if err := emit(n * n); err != nil {
				return err // the consumer has left
			}
		}
	}, workload.TaskOptions{})

	for square, err := range squares {
		if err != nil || square > 10 {
			break
		}
		fmt.Println(square)
	}
	// Output:
	// 1
	// 4
	// 9
}

// A search over shards makes do with those that answer.
func ExampleScatterGather() {
	ctx, s := context.Background(), running()
	defer s.Close()
	index := map[string][]string{"eu": {"bell", "belfry"}, "us": {"bellow"}}

	replies, err := workload.ScatterGather(ctx, s, workload.ScatterGatherRequest[string]{
		Candidates: []string{"eu", "asia", "us"}, AllowPartial: true,
	}, func(_ context.Context, shard string) ([]string, error) {
		if index[shard] == nil {
			return nil, errors.New("unreachable")
		}
		return index[shard], nil
	})
	if err != nil {
		panic(err) // no shard answered
	}
	for _, r := range replies.Successes() {
		fmt.Println(r.Candidate, r.Value)
	}
	for _, r := range replies.Failures() {
		fmt.Println(r.Candidate, r.Err)
	}
	// Output:
	// eu [bell belfry]
	// us [bellow]
	// asia unreachable
}
