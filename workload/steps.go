package workload

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// StepType is the sort of call that a [StepStatus] describes.
type StepType string

// The types.
const (
	StepFunc     StepType = "step"     // Step
	StepSleep    StepType = "sleep"    // Task.Sleep
	StepSignal   StepType = "signal"   // Signal.Receive
	StepChildren StepType = "children" // Kind.Call, Kind.FanOut or Kind.ScatterGather
)

// StepStatus is a step or a wait that a workflow has recorded. Its times are on the store's clock.
type StepStatus struct {
	Type       StepType
	Name       string
	Occurrence int // how often the name had come before
	Attempt    int // that last recorded it

	StartedAt  time.Time
	FinishedAt time.Time // zero for a wait that has not ended
	Until      time.Time // the end of a sleep or of a signal's timeout, if there is one

	TimedOut bool   // no signal came
	Failed   bool   // it has a recorded error, or one of its children has
	Error    string // the text of that
	Retried  bool   // a Retry has taken the failure back

	// Children is how many child tasks it started. List them with Filter.Parent: their IDs sort from FirstChild on.
	Children   int
	FirstChild TaskID

	// Result is a step's result or a signal's value. Only [Scheduler.StepContents] sets it.
	Result json.RawMessage
}

// Steps returns the steps and waits that a task has recorded, in order. A step is recorded when it has
// finished, and a wait when it has begun.
func (s *Scheduler) Steps(ctx context.Context, id TaskID) ([]StepStatus, error) {
	return s.steps(ctx, id, OpStatus)
}

// StepContents is [Scheduler.Steps] with the results. It is apart from that as [Scheduler.Contents] is from Status.
func (s *Scheduler) StepContents(ctx context.Context, id TaskID) ([]StepStatus, error) {
	return s.steps(ctx, id, OpContents)
}

func (s *Scheduler) steps(ctx context.Context, id TaskID, op Op) (steps []StepStatus, err error) {
	task, err := s.readWorkflow(ctx, Request{Op: op, Task: id}, nil)
	if errors.Is(err, errIsClosure) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	entries, err := workflow.ReadEntries(ctx, s.client, task.Record)
	for _, e := range workflow.Calls(entries) {
		step := StepStatus{
			Type: StepType(e.Type), Name: e.Name, Occurrence: e.Occurrence, Attempt: e.Attempt,
			StartedAt: e.StartedAt, FinishedAt: finishOf(e, task), Until: e.Until,
			TimedOut: e.TimedOut, Failed: e.Failed, Error: e.Error, Retried: e.Retried, Children: e.Count, FirstChild: e.First,
		}
		if op == OpContents && step.Type != StepChildren && len(e.Value) > 0 {
			step.Result = slices.Clone(e.Value)
		}
		steps = append(steps, step)
	}
	return steps, err
}

func finishOf(e *workflow.Entry, task client.Reading) time.Time {
	now := task.Now
	if task.State.Terminal() {
		now = task.FinishedAt
	}
	switch {
	case e.Open, e.Type == workflow.TypeSleep && now.Before(e.Until.Truncate(time.Microsecond)):
		return time.Time{}
	case e.Type == workflow.TypeSleep:
		return e.Until
	}
	return e.At
}

// PendingSignal is a signal that a task was sent and has not received.
type PendingSignal struct {
	Name   string
	SentAt time.Time       // on the store's clock
	Value  json.RawMessage // only [Scheduler.PendingSignalContents] sets it
}

// PendingSignals yields the signals that a task has not received, by name and then oldest first. Those of a task
// that has finished wait for a Retry. An error ends the sequence.
func (s *Scheduler) PendingSignals(ctx context.Context, id TaskID) iter.Seq2[PendingSignal, error] {
	return s.pendingSignals(ctx, id, OpStatus)
}

// PendingSignalContents is [Scheduler.PendingSignals] with the values. Options.Admit is asked about [OpContents].
func (s *Scheduler) PendingSignalContents(ctx context.Context, id TaskID) iter.Seq2[PendingSignal, error] {
	return s.pendingSignals(ctx, id, OpContents)
}

func (s *Scheduler) pendingSignals(ctx context.Context, id TaskID, op Op) iter.Seq2[PendingSignal, error] {
	return func(yield func(PendingSignal, error) bool) {
		task, err := s.readWorkflow(ctx, Request{Op: op, Task: id}, nil)
		if errors.Is(err, errIsClosure) {
			return
		}
		if err != nil {
			yield(PendingSignal{}, err)
			return
		}
		for pending, err := range workflow.PendingSignals(ctx, s.client, task.Record) {
			signal := PendingSignal{Name: pending.Name, SentAt: pending.SentAt}
			if op == OpContents {
				signal.Value = slices.Clone(pending.Value)
			}
			if !yield(signal, err) {
				return
			}
		}
	}
}
