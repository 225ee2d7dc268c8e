package dashboard

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// taskList is the page of tasks.
type taskList struct {
	Counts []taskCount     `json:"counts"`
	Tasks  []task          `json:"tasks"`
	Next   workload.TaskID `json:"next,omitzero"` // the before parameter of the next page

	Filter workload.Filter `json:"-"`
}

type taskCount struct {
	Queue string         `json:"queue"`
	Kind  string         `json:"kind"`
	State workload.State `json:"state"`
	Tasks int            `json:"tasks"`
}

var taskID = regexp.MustCompile(`^[0-9a-f]{32}(c[0-9]+)?$`)

func (r *request) taskFilter() (f workload.Filter, err error) {
	f = workload.Filter{Kind: r.query.Get("kind"), Queue: r.query.Get("queue"), Before: workload.TaskID(r.param("before"))}
	if f.State.UnmarshalText([]byte(r.param("state"))) != nil {
		return f, badParam("state", r.param("state"), "queued, running, completed, failed, canceled or expired")
	}
	if f.Before != "" && !taskID.MatchString(string(f.Before)) {
		return f, badParam("before", string(f.Before), "the next of an earlier page")
	}
	f.Limit, err = r.pageSize()
	return f, err
}

func (d *dashboard) tasks(r *request) (any, error) {
	filter, err := r.taskFilter()
	if err != nil {
		return nil, err
	}
	counts, err := d.Tasks.Counts(r.Context())
	if err != nil {
		return nil, err
	}
	page, err := d.Tasks.List(r.Context(), filter)
	if err != nil {
		return nil, err
	}
	list := taskList{Counts: []taskCount{}, Tasks: []task{}, Next: page.Next, Filter: filter}
	for _, c := range counts {
		list.Counts = append(list.Counts, taskCount{c.Queue, c.Kind, c.State, c.Tasks})
	}
	for i := range page.Tasks {
		list.Tasks = append(list.Tasks, r.task(&page.Tasks[i]))
	}
	return list, nil
}

// States returns the columns of the table of counts.
func (taskList) States() []workload.State {
	return []workload.State{workload.Queued, workload.Running, workload.Completed, workload.Failed, workload.Canceled, workload.Expired}
}

// queueTable is the counts by queue and state, of the chosen kind if there is one.
type queueTable struct {
	Rows []queueRow
	More int // queues that are left out
}

type queueRow struct {
	Queue string
	Tasks map[workload.State]int
}

// mostNames bounds the queues and kinds on a page, since programs can name them after their data.
const mostNames = 100

// Queues relies on the counts being sorted by queue.
func (l taskList) Queues() queueTable {
	var rows []queueRow
	for _, c := range l.Counts {
		if l.Filter.Kind != "" && c.Kind != l.Filter.Kind {
			continue
		}
		if len(rows) == 0 || rows[len(rows)-1].Queue != c.Queue {
			rows = append(rows, queueRow{c.Queue, map[workload.State]int{}})
		}
		rows[len(rows)-1].Tasks[c.State] += c.Tasks
	}
	return queueTable{rows[:min(len(rows), mostNames)], max(len(rows)-mostNames, 0)}
}

// QueueNames and KindNames return the choices of a filter.
func (l taskList) QueueNames() []string {
	return l.names(l.Filter.Queue, func(c taskCount) string { return c.Queue })
}

func (l taskList) KindNames() []string {
	return l.names(l.Filter.Kind, func(c taskCount) string { return c.Kind })
}

func (l taskList) names(chosen string, name func(taskCount) string) []string {
	set := map[string]bool{chosen: true}
	for _, c := range l.Counts {
		if len(set) <= mostNames {
			set[name(c)] = true
		}
	}
	delete(set, "")
	return slices.Sorted(maps.Keys(set))
}

// task is a row in the list of tasks.
type task struct {
	ID              workload.TaskID   `json:"id"`
	Kind            string            `json:"kind"`
	Queue           string            `json:"queue"`
	Key             string            `json:"key,omitzero"`
	Priority        int               `json:"priority,omitzero"`
	Metadata        map[string]string `json:"metadata,omitempty"`
	State           workload.State    `json:"state"`
	CancelRequested bool              `json:"cancelRequested,omitzero"`
	Attempt         int               `json:"attempt"`
	MaxAttempts     int               `json:"maxAttempts"`
	Owner           string            `json:"owner,omitzero"`
	Progress        float64           `json:"progress"`
	Message         string            `json:"message,omitzero"`
	Errors          []attemptError    `json:"errors,omitempty"` // newest first
	CreatedAt       moment            `json:"createdAt"`
	RunAt           moment            `json:"runAt,omitzero"`
	Deadline        moment            `json:"deadline,omitzero"`
	StartedAt       moment            `json:"startedAt,omitzero"`
	FinishedAt      moment            `json:"finishedAt,omitzero"`
}

type attemptError struct {
	Attempt int    `json:"attempt"`
	At      moment `json:"at"`
	Message string `json:"message"`
	Cause   string `json:"cause,omitzero"`
}

func (r *request) task(s *workload.Status) task {
	t := task{
		ID: s.ID, Kind: s.Kind, Queue: s.Queue, Key: s.Key, Priority: s.Priority, Metadata: s.Metadata,
		State: s.State, CancelRequested: s.CancelRequested, Attempt: s.Attempt, MaxAttempts: s.MaxAttempts, Owner: s.Owner,
		Progress: s.Progress, Message: s.Message,
		CreatedAt: r.at(s.CreatedAt), RunAt: r.at(s.RunAt), Deadline: r.at(s.Deadline), StartedAt: r.at(s.StartedAt), FinishedAt: r.at(s.FinishedAt),
	}
	for _, e := range slices.Backward(s.Errors) {
		t.Errors = append(t.Errors, attemptError{e.Attempt, r.at(e.At), e.Message, e.Cause})
	}
	return t
}

// ShortID returns the half of the ID that differs between one process's tasks.
func (t task) ShortID() workload.TaskID { return t.ID[:min(len(t.ID), 16)] }

// Delayed reports whether the task waits for a time, rather than for a worker.
func (t task) Delayed() bool { return t.State == workload.Queued && t.RunAt.away > 0 }

// Retryable reports whether Retry applies.
func (t task) Retryable() bool { return t.State.Terminal() && t.State != workload.Completed }

// Took returns how long the last attempt ran, or has run.
func (t task) Took() time.Duration { return t.FinishedAt.away - t.StartedAt.away }

// taskDetail is one task's page.
type taskDetail struct {
	task
	Payload    json.RawMessage `json:"payload,omitzero"`
	Checkpoint json.RawMessage `json:"checkpoint,omitzero"`
	Result     json.RawMessage `json:"result,omitzero"`
	Hidden     string          `json:"contentsHidden,omitzero"` // why those three are not shown
}

func (d *dashboard) taskDetail(r *request) (any, error) {
	status, err := d.Tasks.Status(r.Context(), workload.TaskID(r.param("id")))
	if err != nil {
		return nil, err
	}
	t := taskDetail{task: r.task(&status), Hidden: "this dashboard does not show them"}
	if !d.ShowContents {
		return t, nil
	}
	// Admit may refuse the contents to someone who can see the rest.
	if c, err := d.Tasks.Contents(r.Context(), status.ID); err != nil {
		t.Hidden = err.Error()
	} else {
		t.Payload, t.Checkpoint, t.Result, t.Hidden = c.Payload, c.Checkpoint, c.Result, ""
	}
	return t, nil
}
