package workload

import (
	"context"
	"fmt"
	"sync"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// submit stores tasks of a kind. A Store takes them also after this scheduler has stopped, since other
// processes will run them. Its own memory takes only as many as it has room for.
func (e *engine) submit(ctx context.Context, s client.Submission, backpressure Backpressure) (ids []TaskID, err error) {
	if err := e.client.CheckTx(s.Tx); err != nil || len(s.Records) == 0 {
		return nil, err
	}
	if e.private == nil {
		return e.client.Submit(ctx, s)
	}
	for len(s.Records) > 0 && err == nil {
		var accepted []TaskID
		accepted, err = e.submitWhatFits(ctx, s, backpressure)
		ids, s = append(ids, accepted...), s.Slice(len(accepted), len(s.Records))
	}
	return ids, err
}

// submitWhatFits stores all of a submission or, if it had to wait, as much as there is room for. To wait
// for room for it all would keep what is free from everyone else, and might never end.
func (e *engine) submitWhatFits(ctx context.Context, s client.Submission, backpressure Backpressure) ([]TaskID, error) {
	if e.takesNoMore() {
		return nil, belfry.ErrStopped
	}
	taken := len(s.Records)
	if !e.capacity.TryTake(taken) {
		held, err := e.client.KeysHeld(ctx, s) // those need no room
		if err != nil {
			return nil, err
		}
		taken -= held
		if !e.capacity.TryTake(taken) {
			if err := e.awaitCapacity(ctx, s.Records[0].Kind, s.Records[0].Queue, taken, backpressure); err != nil {
				return nil, err
			}
			for taken = 1; taken < len(s.Records) && e.capacity.TryTake(1); {
				taken++
			}
			s = s.Slice(0, taken)
		}
	}
	ids, err := e.client.Submit(ctx, s)
	for i, id := range ids {
		if id == s.Records[i].ID {
			taken--
		}
	}
	if taken != 0 {
		e.capacity.Free(taken)
	}
	return ids, err
}

// awaitCapacity takes room for one task after there was none for n, if the submission wants to wait.
func (e *engine) awaitCapacity(ctx context.Context, kind, queue string, n int, backpressure Backpressure) error {
	if backpressure != Wait {
		e.telemetry.Rejected(kind, queue, n)
		return e.capacity.Full()
	}
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.life.Halted(), func() { cancel(belfry.ErrStopped) })()
	if e.host.Of(ctx) != nil {
		var checking sync.WaitGroup
		defer checking.Wait()
		defer cancel(nil)
		checking.Go(func() { cancel(e.waits.CheckCapacityWait(waiting)) })
	}
	err := e.capacity.Take(waiting)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("workload: waiting for room within Options.MaxTasks: %w", rules.ContextError(ctx))
	}
	return err
}
