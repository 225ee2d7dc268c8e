package workload_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/workload"
)

func ExampleStep() {
	ctx := context.Background()
	w, err := workload.New(workload.Options{})
	if err != nil {
		panic(err)
	}
	defer w.Close()

	order := workload.NewKind[int, string]("order", workload.TaskOptions{})
	approval := workload.NewSignal[bool]("approval")
	news := workload.NewOutput[string]("news")
	handler := func(ctx context.Context, t *workload.Task, cents int) (string, error) {
		charge, err := workload.Step(ctx, t, "charge", func(ctx context.Context) (string, error) {
			return "ch_1", news.Write(ctx, t, fmt.Sprint("charged ", cents))
		})
		if err != nil {
			return "", err
		}
		approved, _, err := approval.Receive(ctx, t, 48*time.Hour)
		return fmt.Sprint(charge, " approved: ", approved), err
	}
	task, err := order.Submit(ctx, w, 4200, workload.TaskOptions{})
	if err := errors.Join(err, order.Handle(w, handler), w.Start(ctx)); err != nil {
		panic(err)
	}

	for item, err := range news.Read(ctx, w, task.ID(), 0) {
		if err := errors.Join(err, approval.Send(ctx, w, task.ID(), true, workload.SignalOptions{})); err != nil {
			panic(err)
		}
		fmt.Println(item.Value)
	}
	fmt.Println(task.Await(ctx))
	// Output:
	// charged 4200
	// ch_1 approved: true <nil>
}

func ExampleKind_FanOut() {
	ctx := context.Background()
	w, err := workload.New(workload.Options{})
	if err != nil {
		panic(err)
	}
	defer w.Close()

	count := workload.NewKind[string, int]("count", workload.TaskOptions{})
	total := workload.NewKind[[]string, int]("total", workload.TaskOptions{})
	err = errors.Join(
		count.Handle(w, func(_ context.Context, _ *workload.Task, word string) (int, error) { return len(word), nil }),
		total.Handle(w, func(ctx context.Context, t *workload.Task, words []string) (letters int, err error) {
			replies, err := count.FanOut(ctx, t, "words", words, workload.TaskOptions{})
			for _, reply := range replies.Successes() {
				letters += reply.Value
			}
			return letters, err
		}),
		w.Start(ctx),
	)
	task, submitErr := total.Submit(ctx, w, []string{"ring", "the", "bell"}, workload.TaskOptions{})
	if err := errors.Join(err, submitErr); err != nil {
		panic(err)
	}
	fmt.Println(task.Await(ctx))
	// Output: 11 <nil>
}
