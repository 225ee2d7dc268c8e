package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// task is a row in the list of tasks.
type task struct {
	ID        workload.TaskID   `json:"id"`
	Kind      string            `json:"kind"`
	Queue     string            `json:"queue"`
	Key       string            `json:"key,omitzero"`
	Partition string            `json:"partition,omitzero"`
	Parent    workload.TaskID   `json:"parent,omitzero"`
	Priority  int               `json:"priority,omitzero"`
	Metadata  map[string]string `json:"metadata,omitempty"`

	State             workload.State  `json:"state"`
	Reason            workload.Reason `json:"reason,omitzero"`
	HeldBy            []string        `json:"heldBy,omitempty"`
	WaitingForSignals []string        `json:"waitingForSignals,omitempty"`
	WaitingForCalls   []string        `json:"waitingForCalls,omitempty"`
	CancelRequested   bool            `json:"cancelRequested,omitzero"`
	Attempt           int             `json:"attempt"`
	MaxAttempts       int             `json:"maxAttempts"`
	Owner             string          `json:"owner,omitzero"`
	OwnerSilent       bool            `json:"ownerSilent,omitzero"` // it has not renewed the lease when that was due
	Progress          float64         `json:"progress"`
	Message           string          `json:"message,omitzero"`
	Errors            []attemptError  `json:"errors,omitempty"`        // newest first
	EarlierErrors     []attemptError  `json:"earlierErrors,omitempty"` // from before the last Retry
	NeedsNewer        bool            `json:"needsNewerRelease,omitzero"`

	CreatedAt      moment `json:"createdAt"`
	RunAt          moment `json:"runAt,omitzero"`
	WaitingSince   moment `json:"waitingSince,omitzero"`
	WaitingUntil   moment `json:"waitingUntil,omitzero"`
	Deadline       moment `json:"deadline,omitzero"`
	StartedAt      moment `json:"startedAt,omitzero"`
	LeaseExpiresAt moment `json:"leaseExpiresAt,omitzero"`
	FinishedAt     moment `json:"finishedAt,omitzero"`
}

type attemptError struct {
	Attempt int    `json:"attempt"`
	At      moment `json:"at"`
	Message string `json:"message"`
	Cause   string `json:"cause,omitzero"`
}

func (d *dashboard) newTask(r *request, s *workload.Status) task {
	return task{
		ID: s.ID, Kind: s.Kind, Queue: s.Queue, Key: s.Key, Partition: s.Partition, Parent: s.Parent, Priority: s.Priority, Metadata: s.Metadata,
		State: s.State, Reason: s.Reason, HeldBy: s.HeldBy, CancelRequested: s.CancelRequested, Attempt: s.Attempt, MaxAttempts: s.MaxAttempts,
		Owner: s.Owner, OwnerSilent: d.leases.isSilent(s, r.now), Progress: s.Progress, Message: s.Message,
		Errors: r.attemptErrors(s.Errors), EarlierErrors: r.attemptErrors(s.EarlierErrors), NeedsNewer: s.NeedsNewerRelease,
		WaitingForSignals: s.WaitingForSignals, WaitingForCalls: s.WaitingForCalls,
		CreatedAt: r.at(s.CreatedAt), RunAt: r.at(s.RunAt), WaitingSince: r.at(s.WaitingSince), WaitingUntil: r.at(s.WaitingUntil),
		Deadline: r.at(s.Deadline), StartedAt: r.at(s.StartedAt), LeaseExpiresAt: r.at(s.LeaseExpiresAt), FinishedAt: r.at(s.FinishedAt),
	}
}

func (r *request) attemptErrors(oldestFirst []workload.AttemptError) (newestFirst []attemptError) {
	for _, e := range slices.Backward(oldestFirst) {
		newestFirst = append(newestFirst, attemptError{e.Attempt, r.at(e.At), e.Message, e.Cause})
	}
	return newestFirst
}

// shortID returns the half of an ID that differs between one process's tasks.
func shortID(id workload.TaskID) string { return string(id[:min(len(id), 16)]) + "…" }

// Status names the state, or something that says more.
func (t task) Status() string {
	switch {
	case t.OwnerSilent:
		return string(problemOwnerSilent)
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
	if t.NeedsNewer || t.State == workload.Completed {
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

func (d *dashboard) taskDetail(r *request) (any, error) {
	status, err := d.Tasks.Status(r.Context(), workload.TaskID(r.typed("id")))
	if err != nil {
		return nil, err
	}
	t := taskDetail{task: d.newTask(r, &status), Hidden: contentsOff}
	if d.ShowContents {
		// Admit may refuse the contents to someone who can see the rest.
		c, err := d.Tasks.Contents(r.Context(), status.ID)
		t.Payload, t.Checkpoint, t.Result, t.Hidden = c.Payload, c.Checkpoint, c.Result, ""
		if err != nil {
			t.Hidden = err.Error()
		}
	}
	t.workflow, err = d.readWorkflow(r, &status, t.Hidden == "")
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
	const room = 256 << 10
	for _, name := range []string{"payload", "checkpoint", "result"} {
		if data := partsOf(workload.Contents{Payload: t.Payload, Checkpoint: t.Checkpoint, Result: t.Result})[name]; data != nil {
			text := readable(data)
			parts = append(parts, contentsPart{name, clip(text, room), len(text) > room})
		}
	}
	return parts
}

func partsOf(c workload.Contents) map[string]json.RawMessage {
	return map[string]json.RawMessage{"payload": c.Payload, "checkpoint": c.Checkpoint, "result": c.Result}
}

// serveContents gives one part whole, as plain text.
func (d *dashboard) serveContents(w http.ResponseWriter, r *request) error {
	if !d.ShowContents {
		return withStatus(http.StatusForbidden, fmt.Errorf("the contents of tasks are hidden: %s", contentsOff))
	}
	contents, err := d.Tasks.Contents(r.Context(), workload.TaskID(r.typed("id")))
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

func (d *dashboard) addTaskActions() {
	add := func(verb Verb, do actionFunc, params ...string) {
		d.addAction(endpoint{verb: verb, field: "id", params: params, page: "task", do: do})
	}
	add(Cancel, d.cancelTask)
	add(Signal, d.sendSignal, "signal", "value", "key")
	add(Retry, func(ctx context.Context, _ *request, id string) (result, error) {
		return result{Message: "Queued task " + id + " again"}, d.Tasks.Retry(ctx, workload.TaskID(id))
	})
	add(RunTask, func(ctx context.Context, _ *request, id string) (result, error) {
		return result{Message: "Task " + id + " is due now"}, d.Tasks.Reschedule(ctx, workload.TaskID(id), time.Time{})
	})
}

// cancelTask looks at the task afterwards, since Cancel also succeeds on one that has finished.
func (d *dashboard) cancelTask(ctx context.Context, _ *request, id string) (result, error) {
	if err := d.Tasks.Cancel(ctx, workload.TaskID(id)); err != nil {
		return result{}, err
	}
	status, err := d.Tasks.Status(ctx, workload.TaskID(id))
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
