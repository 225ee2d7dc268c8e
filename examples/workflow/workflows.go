package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// These are shared by the process that submits and watches, and by the workers.
var (
	importKind = workload.NewKind[int, int]("import", workload.TaskOptions{}) // chunks to rows
	chunkKind  = workload.NewKind[int, int]("chunk", workload.TaskOptions{Queue: "chunks"})
	orderKind  = workload.NewKind[order, string]("order", workload.TaskOptions{})

	approval = workload.NewSignal[bool]("approval")
	progress = workload.NewOutput[string]("progress")
)

const rowsPerChunk = 250

// importFile has child tasks import the chunks, a tenth at a time so that it can report how far it has got.
// Each time it waits for them it gives up its slot, and is later called again from the top.
func importFile(ctx context.Context, t *workload.Task, chunks int) (rows int, err error) {
	numbers := make([]int, chunks)
	for i := range numbers {
		numbers[i] = i
	}
	done := 0
	for part := range slices.Chunk(numbers, chunks/10) {
		replies, err := chunkKind.ScatterGather(ctx, t, "chunks", part, workload.TaskOptions{})
		if err != nil {
			return 0, err
		}
		for _, reply := range replies {
			rows += reply.Value
		}
		done += len(part)
		if err := report(ctx, t, fmt.Sprintf("%d of %d chunks", done, chunks)); err != nil {
			return 0, err
		}
	}
	return rows, nil
}

func importChunk(ctx context.Context, _ *workload.Task, _ int) (rows int, err error) {
	select {
	case <-time.After(50 * time.Millisecond): // the work
		return rowsPerChunk, nil
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

type order struct {
	Item  string
	Cents int
}

// placeOrder charges the card once, however often it is called, and waits up to two days for an approval.
func placeOrder(ctx context.Context, t *workload.Task, o order) (string, error) {
	charge, err := workload.Step(ctx, t, "charge", func(ctx context.Context) (string, error) {
		return "charged by " + *workerName, report(ctx, t, fmt.Sprintf("charged %d cents, and waits for an approval", o.Cents))
	})
	if err != nil {
		return "", err
	}
	approved, _, err := approval.Receive(ctx, t, 48*time.Hour)
	if err != nil {
		return "", err
	}
	action := "refunded"
	if approved {
		action = "shipped"
	}
	return workload.Step(ctx, t, action, func(ctx context.Context) (string, error) {
		return fmt.Sprintf("%s, %s by %s", charge, action, *workerName), report(ctx, t, action+" the "+o.Item)
	})
}

func report(ctx context.Context, t *workload.Task, line string) error {
	return progress.Write(ctx, t, fmt.Sprintf("%-5s  %s", *workerName, line))
}
