package main

import (
	"context"
	"strconv"

	"github.com/belfry-go/belfry/workload"
)

var (
	stepsKind  = workload.NewKind[int, int]("steps", workload.TaskOptions{})
	parentKind = workload.NewKind[int, int]("parent", workload.TaskOptions{})
	childKind  = workload.NewKind[int, int]("child", workload.TaskOptions{})
	writerKind = workload.NewKind[int, int]("writer", workload.TaskOptions{})
	playerKind = workload.NewKind[player[workload.TaskID], int]("player", workload.TaskOptions{})

	itemOutput = workload.NewOutput[int]("items")
	ballSignal = workload.NewSignal[ball[workload.TaskID]]("ball")
)

type belfryWorkflows struct{ *belfryQueue }

func openBelfryWorkflows(d database) belfryWorkflows {
	w := belfryWorkflows{openBelfry(d, setup{})}
	check(stepsKind.Handle(w.Scheduler, belfrySteps))
	check(parentKind.Handle(w.Scheduler, belfryParent))
	check(childKind.Handle(w.Scheduler, func(_ context.Context, _ *workload.Task, i int) (int, error) { return i, nil }))
	check(writerKind.Handle(w.Scheduler, belfryWriter))
	check(playerKind.Handle(w.Scheduler, w.player))
	check(w.Start(background))
	return w
}

func belfrySteps(ctx context.Context, t *workload.Task, n int) (sum int, _ error) {
	for i := range n {
		value, err := workload.Step(ctx, t, "step", func(context.Context) (int, error) { return i, nil })
		if err != nil {
			return 0, err
		}
		sum += value
	}
	return sum, nil
}

func belfryParent(ctx context.Context, t *workload.Task, n int) (sum int, _ error) {
	args := make([]int, n)
	for i := range args {
		args[i] = i
	}
	replies, err := childKind.FanOut(ctx, t, "children", args, workload.TaskOptions{})
	for _, reply := range replies {
		sum += reply.Value
	}
	return sum, err
}

func belfryWriter(ctx context.Context, t *workload.Task, n int) (int, error) {
	for i := range n {
		err := itemOutput.Write(ctx, t, i)
		if err != nil {
			return 0, err
		}
	}
	return n, nil
}

// player sends in a step and with a key, so that each signal is delivered once, as DBOS's is.
func (w belfryWorkflows) player(ctx context.Context, t *workload.Task, p player[workload.TaskID]) (int, error) {
	send := func(to workload.TaskID, number int) error {
		_, err := workload.Step(ctx, t, "send", func(ctx context.Context) (bool, error) {
			options := workload.SignalOptions{Key: strconv.Itoa(number)}
			return true, ballSignal.Send(ctx, w.Scheduler, to, ball[workload.TaskID]{t.ID(), number}, options)
		})
		return err
	}
	return p.play(send, func() (ball[workload.TaskID], error) {
		b, _, err := ballSignal.Receive(ctx, t, 0)
		return b, err
	})
}

func submitTo[A any](w belfryWorkflows, kind workload.Kind[A, int], args A) *workload.AsyncResult[int] {
	return must(kind.Submit(background, w.Scheduler, args, workload.TaskOptions{}))
}

func (w belfryWorkflows) steps(n int) int { return must(submitTo(w, stepsKind, n).Await(background)) }

func (w belfryWorkflows) children(n int) int {
	return must(submitTo(w, parentKind, n).Await(background))
}

func (w belfryWorkflows) write(n int) func() []int {
	writer := submitTo(w, writerKind, n)
	must(writer.Await(background))
	return func() (items []int) {
		for item, err := range itemOutput.Read(background, w.Scheduler, writer.ID(), 0) {
			items = append(items, must(item.Value, err))
		}
		return items
	}
}

func (w belfryWorkflows) rally(trips int) int {
	receiver := submitTo(w, playerKind, player[workload.TaskID]{Trips: trips})
	server := submitTo(w, playerKind, player[workload.TaskID]{Partner: receiver.ID(), Trips: trips})
	must(receiver.Await(background))
	return must(server.Await(background))
}
