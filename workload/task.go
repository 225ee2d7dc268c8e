package workload

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"unicode/utf8"

	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/worker"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// Task is one attempt at a task, as its handler sees it. Its methods are safe for concurrent use.
// When the attempt has lost its lease or ended, those that write return [ErrStaleLease], and the
// handler should return.
type Task struct {
	s       *Scheduler
	attempt *attempt.Attempt
	code    code
}

// code is a task's own function, with its types hidden.
type code interface {
	handle(ctx context.Context, t *Task) error
}

// leased returns nil if the task is a closure.
func (t *Task) leased() *worker.Leased {
	l, _ := t.attempt.Owner.(*worker.Leased)
	return l
}

// ID returns the task's ID.
func (t *Task) ID() TaskID { return t.attempt.ID() }

// Kind returns the name of the task's kind, or of its closure.
func (t *Task) Kind() string { return t.attempt.Kind }

// Queue returns the name of the task's queue.
func (t *Task) Queue() string { return t.attempt.Queue }

// Partition returns the task's partition, or "" if it has none.
func (t *Task) Partition() string { return t.attempt.Partition }

// Attempt counts from 1. An attempt that a stop hands back, or that snoozes, is not counted.
func (t *Task) Attempt() int { return t.attempt.Number }

// Token returns the attempt's fencing token, which is higher than that of any earlier attempt at
// this task. Pass it with writes to other systems, so that they can refuse a stale worker.
func (t *Task) Token() uint64 { return t.attempt.Token }

// Metadata returns a copy of the task's metadata.
func (t *Task) Metadata() map[string]string { return maps.Clone(t.attempt.Spec.Metadata) }

// ReportProgress records a fraction from 0 to 1 and a message, for [Status] to show. Like
// [Task.Checkpoint], it is a write to the store and works after ctx has ended. If the store is slow,
// it returns nil after a quarter of a second, and the latest report is written when that can be done.
func (t *Task) ReportProgress(_ context.Context, fraction float64, message string) error {
	if err := t.s.checkProgress(fraction, message); err != nil {
		return err
	}
	command := t.attempt.Command(rules.Report)
	command.Fraction, command.Message = fraction, message
	return t.attempt.Owner.Write(&command)
}

func (s *Scheduler) checkProgress(fraction float64, message string) error {
	if !(fraction >= 0 && fraction <= 1) { // as NaN is not
		return fmt.Errorf("workload: progress is %v, outside 0 to 1", fraction)
	}
	if err := s.opts.metadataLimit().Check("the progress message", len(message)); err != nil {
		return err
	}
	if !utf8.ValidString(message) {
		return fmt.Errorf("workload: the progress message %.80q is not valid UTF-8", message)
	}
	return nil
}

// Checkpoint stores state as JSON, for a later attempt to resume from. It does not commit the
// handler's own writes: see [Task.CheckpointTx].
//
// It works after ctx has ended, so that a handler can save its place when it is told to stop. If
// the store is failing, it keeps trying until the lease runs out.
func (t *Task) Checkpoint(_ context.Context, state any) (err error) {
	command := t.attempt.Command(rules.Checkpoint)
	command.Data, err = t.s.opts.encodeCheckpoint(state)
	if err != nil {
		return err
	}
	if t.leased() != nil {
		if err := cmp.Or(t.run().BeforeCheckpoint(), t.run().Flush()); err != nil {
			return err
		}
	}
	if err := t.attempt.Owner.Write(&command); err != nil {
		return err
	}
	t.attempt.Checkpoint.Store(&command.Data)
	return nil
}

// LastCheckpoint decodes the latest checkpoint, of this attempt or an earlier one, and reports
// whether there is one.
func (t *Task) LastCheckpoint(into any) (found bool, err error) {
	data := t.attempt.Checkpoint.Load()
	if data == nil {
		return false, nil
	}
	return true, codec.Decode("the checkpoint", *data, into)
}

// CheckpointTx is [Task.Checkpoint] in the handler's own transaction, so that the checkpoint and the
// work that it describes commit together or not at all. After an error, roll back.
//
// The task's row stays locked until the transaction ends, and its lease cannot be renewed meanwhile,
// so make this the last step. PostgreSQL ends a transaction that then idles past the lease.
// [Task.LastCheckpoint] shows the state from the next attempt on.
func (t *Task) CheckpointTx(ctx context.Context, tx Tx, state any) error {
	data, err := t.s.opts.encodeCheckpoint(state)
	if err != nil {
		return err
	}
	return t.writeIn(ctx, tx, rules.Checkpoint, data)
}

// CompleteTx completes the task with the given result in the handler's own transaction, as its last
// step. If that commits, the work is done exactly once, and what the handler returns is ignored. If
// it does not, the attempt fails, whatever the handler returns.
func (t *Task) CompleteTx(ctx context.Context, tx Tx, result any) error {
	data, err := t.s.opts.encodeResult(result)
	if err != nil {
		return err
	}
	return t.writeIn(ctx, tx, rules.Complete, data)
}

func (t *Task) writeIn(ctx context.Context, tx Tx, verb rules.Verb, data []byte) (err error) {
	if err := t.checkTx(tx); err != nil {
		return err
	}
	if verb == rules.Checkpoint {
		if err := t.run().BeforeCheckpoint(); err != nil {
			return err
		}
	}
	command := t.attempt.Command(verb)
	command.Data = data
	if run := workflow.Existing(t.leased()); run != nil {
		command.Appends, err = run.Unstored()
		if err := cmp.Or(run.Verdict(nil), err); err != nil { // a suspended workflow must not complete
			return err
		}
	}
	return t.leased().WriteIn(ctx, tx, &command)
}

func (t *Task) checkTx(tx Tx) error {
	if t.leased() == nil || tx == nil {
		return fmt.Errorf("workload: task %q needs to be of a Kind, and to be given a Tx", t.Kind())
	}
	return t.s.client.CheckTx(tx)
}
