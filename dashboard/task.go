package dashboard

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// task is a row in the list of tasks.
type task struct{ operate.Task[moment] }

func newTask(r *request, s *workload.Status) task { return task{operate.NewTask(s, r.now, r.at)} }

// shortID returns the half of an ID that differs between one process's tasks.
func shortID(id workload.TaskID) string { return string(id[:min(len(id), 16)]) + "…" }

// Status names the state, or something that says more.
func (t task) Status() string {
	switch {
	case t.OwnerSilent:
		return string(operate.ProblemOwnerSilent)
	case t.State == workload.Queued && t.Reason != 0:
		return t.Reason.String()
	}
	return t.State.String()
}

// Running reports whether the task is under a lease.
func (t task) Running() bool { return t.State == workload.Running }

var holds = map[string]string{
	"Paused": "the queue's pause", "Concurrency": "the queue's concurrency", "Rate": "the queue's rate",
	"PartitionConcurrency": "its partition's concurrency", "PartitionRate": "its partition's rate", "Ordered": "its partition's order",
	"RetryAfter": "a wait that its partition was asked for",
}

// Holds puts HeldBy into words.
func (t task) Holds() (words []string) {
	for _, field := range t.HeldBy {
		if known, ok := holds[field]; ok {
			field = known
		}
		words = append(words, field)
	}
	return words
}

// Took returns how long the last attempt of a finished task ran, or "" if that is not known. The task may have
// ended long after the attempt did, as when it is cancelled during a backoff.
func (t task) Took() string {
	for _, e := range slices.Backward(t.Errors) {
		if e.Attempt != t.Attempt || e.At.Before(t.StartedAt.Time) || t.State == workload.Completed {
			continue
		}
		if e.Cause == "lost" || t.StartedAt.IsZero() || t.Owner == "" && e.At.Equal(t.FinishedAt.Time) && t.State != workload.Failed {
			return "" // the error's time is not that of the handler's return
		}
		return span(e.At.Sub(t.StartedAt.Time))
	}
	if t.Owner == "" || t.StartedAt.IsZero() { // it ended while it was queued
		return ""
	}
	return span(t.FinishedAt.Sub(t.StartedAt.Time))
}

func (t task) controls() controls {
	c := controls{
		Field: "id", Target: string(t.ID), Name: t.Kind + " " + shortID(t.ID),
		about: workload.Request{Task: t.ID, Kind: t.Kind, Queue: t.Queue, Partition: t.Partition, Metadata: t.Metadata},
	}
	if t.NeedsNewerRelease || t.State == workload.Completed {
		return c
	}
	if t.State.Terminal() {
		c.Buttons = []button{{Retry, "Retry", "left", workload.OpRetry}}
		return c
	}
	if t.Reason == workload.Scheduled || t.Reason == workload.BackingOff {
		c.Buttons = []button{{RunTask, "Run now", "left", workload.OpReschedule}}
	}
	c.Buttons = append(c.Buttons, button{Cancel, "Cancel", "right", workload.OpCancel})
	return c
}

// taskDetail is one task's page.
type taskDetail struct {
	task
	workflow
	Payload    json.RawMessage `json:"payload,omitzero"`
	Checkpoint json.RawMessage `json:"checkpoint,omitzero"`
	Result     json.RawMessage `json:"result,omitzero"`
	Hidden     string          `json:"contentsHidden,omitzero"` // why the task's data is not shown
	Warnings   []string        `json:"warnings,omitempty"`
}

func (t taskDetail) heading() string { return t.Kind }

const contentsOff = "this dashboard does not show them"

// taskPage serves one task, and the actions on it.
type taskPage struct {
	tasks        *workload.Scheduler
	showContents bool
}

func (p taskPage) load(r *request) (any, error) {
	status, err := p.tasks.Status(r.Context(), workload.TaskID(r.typed("id")))
	if err != nil {
		return nil, err
	}
	t := taskDetail{task: newTask(r, &status), Hidden: contentsOff}
	if p.showContents {
		// Admit may refuse the contents to someone who can see the rest.
		c, err := p.tasks.Contents(r.Context(), status.ID)
		t.Payload, t.Checkpoint, t.Result, t.Hidden = c.Payload, c.Checkpoint, c.Result, ""
		if err != nil {
			t.Hidden = err.Error()
		}
	}
	t.workflow, err = workflowReader{p.tasks, r, &status, t.Hidden == ""}.read()
	t.Warnings = r.warnings
	return t, err
}

// contentsPart is a task's payload, checkpoint or result, as far as its page has room.
type contentsPart struct {
	Name, Text string
	Cut        bool
}

// Parts returns those that the task has.
func (t taskDetail) Parts() (parts []contentsPart) {
	const maxShown = 256 << 10
	for _, name := range []string{"payload", "checkpoint", "result"} {
		if data := partsOf(workload.Contents{Payload: t.Payload, Checkpoint: t.Checkpoint, Result: t.Result})[name]; data != nil {
			text := readable(data)
			parts = append(parts, contentsPart{name, clip(text, maxShown), len(text) > maxShown})
		}
	}
	return parts
}

func partsOf(c workload.Contents) map[string]json.RawMessage {
	return map[string]json.RawMessage{"payload": c.Payload, "checkpoint": c.Checkpoint, "result": c.Result}
}

// serveContents gives one part whole, as plain text.
func (p taskPage) serveContents(w http.ResponseWriter, r *request) error {
	if !p.showContents {
		return withStatus(http.StatusForbidden, fmt.Errorf("the contents of tasks are hidden: %s", contentsOff))
	}
	contents, err := p.tasks.Contents(r.Context(), workload.TaskID(r.typed("id")))
	if err != nil {
		return err
	}
	data, ok := partsOf(contents)[r.typed("part")]
	if !ok {
		return badParam("part", r.typed("part"), "payload, checkpoint or result")
	}
	reply{"text/plain; charset=utf-8", []byte(readable(data))}.send(w, http.StatusOK)
	return nil
}

func (p taskPage) endpoints() (all []endpoint) {
	add := func(verb Verb, do actionFunc, params ...string) {
		all = append(all, endpoint{verb: verb, field: "id", params: params, page: "task", do: do})
	}
	add(Cancel, p.cancelTask)
	add(Signal, p.sendSignal, "signal", "value", "key")
	add(Retry, func(ctx context.Context, _ *request, id string) (result, error) {
		return result{Message: "Queued task " + id + " again"}, p.tasks.Retry(ctx, workload.TaskID(id))
	})
	add(RunTask, func(ctx context.Context, _ *request, id string) (result, error) {
		return result{Message: "Task " + id + " is due now"}, p.tasks.Reschedule(ctx, workload.TaskID(id), time.Time{})
	})
	return all
}

// cancelTask looks at the task afterwards, since Cancel also succeeds on one that has finished.
func (p taskPage) cancelTask(ctx context.Context, _ *request, id string) (result, error) {
	if err := p.tasks.Cancel(ctx, workload.TaskID(id)); err != nil {
		return result{}, err
	}
	status, err := p.tasks.Status(ctx, workload.TaskID(id))
	switch {
	case err != nil:
		return result{Message: "Task " + id + " will stop, unless it has finished"}, nil
	case status.State == workload.Canceled:
		return result{Message: "Task " + id + " is canceled"}, nil
	case status.State.Terminal():
		return result{Message: fmt.Sprintf("Task %s has already %v, so it was not canceled", id, status.State)}, nil
	}
	return result{Message: "Asked task " + id + " to stop"}, nil
}

func (p taskPage) sendSignal(ctx context.Context, r *request, id string) (result, error) {
	name, value := r.typed("signal"), json.RawMessage(r.typed("value"))
	if name == "" {
		return result{}, badRequest("the form has no signal")
	}
	if !json.Valid(value) {
		return result{}, badParam("value", string(value), `JSON, such as true, 42, "some text" or {"by": "ada"}`)
	}
	options := workload.SignalOptions{Key: r.params.Get("key")}
	if token := r.params.Get("token"); options.Key == "" && token != "" {
		// A page has one token, and may send several different signals.
		options.Key = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %s", token, name, value)))
	}
	err := workload.NewSignal[json.RawMessage](name).Send(ctx, p.tasks, workload.TaskID(id), value, options)
	return result{Message: fmt.Sprintf("Sent the signal %s to task %s", name, id)}, err
}
