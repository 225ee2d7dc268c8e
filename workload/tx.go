package workload

import (
	"context"
	"errors"
	"fmt"
)

var errNotCommitted = errors.New("the handler called CompleteTx, but its transaction did not commit")

// CheckpointTx is [Task.Checkpoint] in the handler's own transaction, so that the checkpoint and the
// work that it describes commit together or not at all. After an error, roll back.
//
// The task's row stays locked until the transaction ends, and its lease cannot be renewed meanwhile,
// so make this the last step. PostgreSQL ends a transaction that then idles past the lease.
// [Task.LastCheckpoint] shows the state from the next attempt on.
func (t *Task) CheckpointTx(ctx context.Context, tx Tx, state any) error {
	e, err := t.s.checkpointEvent(state)
	if err != nil {
		return err
	}
	return t.applyIn(ctx, tx, &e)
}

// CompleteTx completes the task with the given result in the handler's own transaction, as its last
// step. If that commits, the work is done exactly once, and what the handler returns is ignored. If
// it does not, the attempt fails, whatever the handler returns.
func (t *Task) CompleteTx(ctx context.Context, tx Tx, result any) error {
	e, err := t.s.completeEvent(result)
	if err != nil {
		return err
	}
	return t.applyIn(ctx, tx, &e)
}

func (t *Task) applyIn(ctx context.Context, tx Tx, e *event) error {
	if t.stored == nil || tx == nil {
		return fmt.Errorf("workload: task %q needs to be of a Kind, and to be given a Tx", t.kind)
	}
	if err := t.s.checkTx(tx); err != nil {
		return err
	}
	e.owner, e.token = t.s.opts.Instance, t.token
	for tries := 0; pause(ctx, tries) == nil; tries++ {
		records, now, err := tx.Get(ctx, []TaskID{t.ID()}, 0)
		if err != nil {
			return blameStore(ctx, err)
		}
		w, err := propose(&records[0], e, now)
		if err != nil {
			return err
		}
		if applied, err := only(tx.Update(ctx, []Write{w})); applied || err != nil {
			if applied && e.verb == complete {
				t.stored.completedInTx.Store(true)
			}
			return blameStore(ctx, err)
		}
	}
	return ended(ctx)
}

func (s *Scheduler) checkTx(tx Tx) error {
	if tx != nil && tx.Store() != s.store.Store {
		return errors.New("workload: the Tx does not come from the database that gave Options.Store")
	}
	return nil
}
