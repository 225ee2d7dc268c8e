package main

import (
	"context"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
)

// dbosWorkflows starts each workflow directly, which is faster than through a queue.
type dbosWorkflows struct{ dbosRuntime }

func openDBOSWorkflows(at site) dbosWorkflows {
	w := dbosWorkflows{openDBOSAt(at)}
	for _, workflow := range []dbos.Workflow[int, int]{dbosSteps, dbosParent, dbosChild, dbosWriter} {
		dbos.RegisterWorkflow(w.Context, workflow)
	}
	dbos.RegisterWorkflow(w.Context, dbosPlayer)
	w.launch()
	return w
}

func dbosSteps(ctx dbos.Context, n int) (sum int, _ error) {
	for i := range n {
		sum += must(dbos.RunAsStep(ctx, func(context.Context) (int, error) { return i, nil }, dbos.WithStepName("step")))
	}
	return sum, nil
}

func dbosParent(ctx dbos.Context, n int) (sum int, _ error) {
	children := make([]dbos.WorkflowHandle[int], n)
	for i := range children {
		children[i] = must(dbos.RunWorkflow(ctx, dbosChild, i))
	}
	for _, child := range children {
		sum += must(child.GetResult())
	}
	return sum, nil
}

func dbosChild(_ dbos.Context, i int) (int, error) { return i, nil }

// dbosWriter writes inside a step, where DBOS is fastest and, like Belfry, repeats items after a crash.
func dbosWriter(ctx dbos.Context, n int) (int, error) {
	return dbos.RunAsStep(ctx, func(ctx context.Context) (int, error) {
		for i := range n {
			check(dbos.WriteStream(ctx.(dbos.Context), "items", i))
		}
		return n, nil
	})
}

func dbosPlayer(ctx dbos.Context, p player[string]) (int, error) {
	self := must(dbos.GetWorkflowID(ctx))
	return p.play(
		func(to string, number int) error { return dbos.Send(ctx, to, ball[string]{self, number}, "ball") },
		func() (ball[string], error) { return dbos.Recv[ball[string]](ctx, "ball", time.Minute) },
	)
}

func (w dbosWorkflows) steps(n int) int {
	return must(must(dbos.RunWorkflow(w.Context, dbosSteps, n)).GetResult())
}

func (w dbosWorkflows) children(n int) int {
	return must(must(dbos.RunWorkflow(w.Context, dbosParent, n)).GetResult())
}

func (w dbosWorkflows) write(n int) func() []int {
	writer := must(dbos.RunWorkflow(w.Context, dbosWriter, n))
	must(writer.GetResult())
	return func() []int {
		items, _, err := dbos.ReadStream[int](w.Context, writer.GetWorkflowID(), "items")
		return must(items, err)
	}
}

func (w dbosWorkflows) rally(trips int) int {
	receiver := must(dbos.RunWorkflow(w.Context, dbosPlayer, player[string]{Trips: trips}))
	server := must(dbos.RunWorkflow(w.Context, dbosPlayer, player[string]{Partner: receiver.GetWorkflowID(), Trips: trips}))
	must(receiver.GetResult())
	return must(server.GetResult())
}
