package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// Output is a named stream of items T, which a task writes and any process can read, live or afterwards. The
// items are stored as JSON, for as long as the task. Declare one in a variable that workers and readers share.
type Output[T any] struct {
	name  string
	isLog bool
}

// Item is an item of an [Output].
type Item[T any] struct {
	Offset int64 // counts from 0, with no gaps

	// Attempt numbers the attempt that wrote the item. An item that is written again has a higher number than
	// before, also after a stop, a snooze or a Retry. So this can be higher than the task's own count.
	// The exception is a write outside steps that was made while another goroutine was in a step.
	Attempt int

	Value T
}

// NewOutput declares an output. Its name follows the rules of [NewKind].
func NewOutput[T any](name string) Output[T] { return Output[T]{name: name} }

// LogLine is a line that a task has logged with [Task.Logger].
type LogLine struct {
	Time    time.Time       `json:"time"`
	Level   slog.Level      `json:"level"`
	Message string          `json:"msg"`
	Attrs   json.RawMessage `json:"attrs,omitempty"` // a JSON object, or nil
}

// TaskLog returns the output that holds each task's own log. It is apart from any that [NewOutput] declares,
// and only [Task.Logger] writes to it.
func TaskLog() Output[LogLine] { return Output[LogLine]{name: workflow.TaskLog, isLog: true} }

// Name returns the output's name.
func (o Output[T]) Name() string { return o.name }

// Write adds an item to the task's output. It may return before the item is stored, and blocks when it is too
// far ahead. The item is stored before any later step, checkpoint, suspension or outcome. Once ctx has
// ended, Write returns its error.
//
// A replay skips as many writes, outside steps, as had been made at the last recorded step or wait. It repeats
// the rest, and those of a step that runs again, with a higher [Item.Attempt].
func (o Output[T]) Write(ctx context.Context, t *Task, item T) error {
	run, err := t.workflow("an output's name", o.name)
	if err != nil {
		return err
	}
	if o.isLog {
		return belfry.Permanent(errors.New("workload: write to a task's log with Task.Logger"))
	}
	data, err := codec.Encode("the output's item", &item, codec.Limit{Option: "MaxStreamItem", Bytes: t.s.opts.MaxStreamItem})
	if err != nil {
		return belfry.Permanent(err)
	}
	return run.Write(ctx, o.name, data)
}

// Read yields a task's items from an offset on, as they are stored, until the task ends. If it did not
// complete, the sequence then ends with the error that [AsyncResult.Await] would return. Any other error, such as
// ctx's, ends it too.
func (o Output[T]) Read(ctx context.Context, s *Scheduler, id TaskID, from int64) iter.Seq2[Item[T], error] {
	return o.read(ctx, s, id, from, func(r *workflow.Reader) error { return r.Follow(ctx, s.waits) })
}

// ReadStored is [Output.Read] for the items that are stored now. It does not wait for more, and does not yield
// the task's error.
func (o Output[T]) ReadStored(ctx context.Context, s *Scheduler, id TaskID, from int64) iter.Seq2[Item[T], error] {
	return o.read(ctx, s, id, from, func(r *workflow.Reader) error { return r.ReadStored(ctx) })
}

// Len returns how many items a task has stored, which is the offset of its next.
func (o Output[T]) Len(ctx context.Context, s *Scheduler, id TaskID) (int64, error) {
	reader, err := o.newReader(ctx, s, id, 0)
	if err != nil {
		return 0, err
	}
	tail, err := workflow.ReadTail(ctx, s.client, reader.Task, reader.Log)
	return tail.Items, err
}

// Outputs returns the names of the outputs in which a task has stored items, sorted. Its log is not among them.
func (s *Scheduler) Outputs(ctx context.Context, id TaskID) ([]string, error) {
	task, err := s.readWorkflow(ctx, Request{Op: OpContents, Task: id}, nil)
	if errors.Is(err, errIsClosure) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return workflow.OutputNames(ctx, s.client, task.ID)
}

func (o Output[T]) read(ctx context.Context, s *Scheduler, id TaskID, from int64, read func(*workflow.Reader) error) iter.Seq2[Item[T], error] {
	return func(yield func(Item[T], error) bool) {
		reader, err := o.newReader(ctx, s, id, from)
		if err == nil {
			reader.Yield = func(offset int64, attempt int, data []byte) bool {
				item := Item[T]{Offset: offset, Attempt: attempt}
				what := func() string { return fmt.Sprintf("item %d of output %q", offset, o.name) }
				if err := decodeAfresh(what, data, &item.Value); err != nil {
					yield(Item[T]{}, err)
					return false
				}
				return yield(item, nil)
			}
			err = read(reader)
		}
		if err != nil {
			yield(Item[T]{}, err)
		}
	}
}

func (o Output[T]) newReader(ctx context.Context, s *Scheduler, id TaskID, from int64) (*workflow.Reader, error) {
	if err := checkName("an output's name", o.name); err != nil {
		return nil, invalid(err)
	}
	if from < 0 {
		return nil, invalid(fmt.Errorf("workload: the offset to read from is negative (%d): the first item's is 0", from))
	}
	task, err := s.readWorkflow(ctx, Request{Op: OpContents, Task: id, Name: o.name}, nil)
	if err != nil {
		return nil, err
	}
	reader := &workflow.Reader{Client: s.client, Task: task.ID, Log: workflow.OutputLog(o.name), Next: from}
	if o.isLog {
		reader.Log = workflow.TaskLog
	}
	return reader, nil
}
