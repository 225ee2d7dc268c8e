package workload_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// Three edits of a document leave one pending task, which has the last version.
func ExampleUnique() {
	ctx, s := context.Background(), running()
	defer s.Close()
	index := workload.NewKind[int, int]("index", workload.TaskOptions{Unique: workload.UntilStarted, Replace: true})

	for version := 1; version <= 3; version++ {
		task, err := index.Submit(ctx, s, version, workload.TaskOptions{Key: "doc-7", RunAt: time.Now().Add(time.Hour)})
		if err != nil {
			panic(err)
		}
		contents, _ := s.Contents(ctx, task.ID())
		fmt.Printf("existed: %v, version: %s\n", task.Existed(), contents.Payload)
	}
	// Output:
	// existed: false, version: 1
	// existed: true, version: 2
	// existed: true, version: 3
}

// A task that polls another system waits without using up its attempts.
func ExampleSnooze() {
	ctx, s := context.Background(), running()
	defer s.Close()
	watch := workload.NewKind[string, int]("watch", workload.TaskOptions{})
	polls := 0
	err := watch.Handle(s, func(_ context.Context, t *workload.Task, _ string) (int, error) {
		polls++
		if polls < 3 {
			return 0, workload.Snooze(time.Millisecond)
		}
		return t.Attempt(), nil
	})
	if err != nil {
		panic(err)
	}

	task, err := watch.Submit(ctx, s, "export-7", workload.TaskOptions{})
	if err != nil {
		panic(err)
	}
	attempt, err := task.Await(ctx)
	fmt.Println("polls:", polls, "attempt:", attempt, err)
	// Output: polls: 3 attempt: 1 <nil>
}

// One customer's failures are retried once the cause has been mended.
func ExampleScheduler_RetryAll() {
	ctx, s := context.Background(), running()
	defer s.Close()
	invoice := workload.NewKind[int, int]("invoice", workload.TaskOptions{})
	err := invoice.Handle(s, func(context.Context, *workload.Task, int) (int, error) {
		return 0, belfry.Permanent(errors.New("no address"))
	})
	if err != nil {
		panic(err)
	}
	for number, customer := range []string{"acme", "globex", "acme"} {
		task, err := invoice.Submit(ctx, s, number, workload.TaskOptions{Partition: customer})
		if err != nil {
			panic(err)
		}
		_, _ = task.Await(ctx) // it fails
	}

	fmt.Println(s.RetryAll(ctx, workload.Filter{State: workload.Failed, Partition: "acme"}))
	// Output: 2 <nil>
}

// A customer's events are delivered in order, although the queue has many slots.
func ExampleQueue_SetLimits() {
	ctx, s := context.Background(), running()
	defer s.Close()
	if err := s.Queue("webhooks").SetLimits(ctx, workload.Limits{Ordered: true}); err != nil {
		panic(err)
	}
	deliver := workload.NewKind[string, struct{}]("deliver", workload.TaskOptions{Queue: "webhooks"})
	err := deliver.Handle(s, func(_ context.Context, _ *workload.Task, event string) (struct{}, error) {
		fmt.Println(event)
		return struct{}{}, nil
	})
	if err != nil {
		panic(err)
	}

	var last *workload.AsyncResult[struct{}]
	for _, event := range []string{"created", "paid", "shipped"} {
		last, err = deliver.Submit(ctx, s, event, workload.TaskOptions{Partition: "acme"})
		if err != nil {
			panic(err)
		}
	}
	if _, err := last.Await(ctx); err != nil {
		panic(err)
	}
	// Output:
	// created
	// paid
	// shipped
}
