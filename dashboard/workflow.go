package dashboard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// workflow is what a task's page shows of its steps, signals, children, log and output. Any task of a kind
// may have them.
type workflow struct {
	Steps      []step `json:"steps,omitempty"`
	FirstStep  int    `json:"firstStep,omitzero"` // how many come before those
	TotalSteps int    `json:"totalSteps,omitzero"`

	operate.PendingSignals[moment]

	Tasks        []task `json:"children,omitempty"` // the newest
	MoreChildren bool   `json:"moreChildren,omitzero"`

	Log     *excerpt[logLine]    `json:"log,omitzero"`
	Outputs []string             `json:"outputs,omitempty"`
	Output  *excerpt[outputItem] `json:"output,omitzero"` // the one that the request names, or else the first
}

// step is a step or a wait that a workflow has recorded.
type step struct{ operate.Step[moment] }

// Took returns the duration of a step that has finished, or "".
func (s step) Took() string {
	if s.StartedAt.IsZero() || s.FinishedAt.IsZero() {
		return ""
	}
	return span(s.FinishedAt.Sub(s.StartedAt.Time))
}

// excerptLength is how many steps, lines or items a page has.
const excerptLength = 100

// EarlierSteps and LaterSteps return where the page of steps before or after this one begins, or "".
func (w workflow) EarlierSteps() string { return earlier(int64(w.FirstStep)) }
func (w workflow) LaterSteps() string {
	if w.FirstStep+len(w.Steps) >= w.TotalSteps {
		return ""
	}
	return strconv.Itoa(w.FirstStep + len(w.Steps))
}

func earlier(from int64) string {
	if from == 0 {
		return ""
	}
	return strconv.FormatInt(max(from-excerptLength, 0), 10)
}

// readOffset reads where an excerpt begins. It returns -1, for the end, if the parameter is empty.
func readOffset(r *request, name string) (int64, error) {
	if r.typed(name) == "" {
		return -1, nil
	}
	n, err := strconv.ParseInt(r.typed(name), 10, 32)
	if err != nil || n < 0 {
		return 0, badParam(name, r.typed(name), "a number from 0 up")
	}
	return n, nil
}

// workflowReader reads one task's workflow for one request.
type workflowReader struct {
	tasks        *workload.Scheduler
	r            *request
	status       *workload.Status
	withContents bool // the values of steps and signals, the log and output
}

func (wr workflowReader) read() (w workflow, err error) {
	r, status := wr.r, wr.status
	if len(status.ID) > operate.IDLength { // a closure
		return w, nil
	}
	if err := wr.readSteps(&w); err != nil {
		return w, err
	}
	w.PendingSignals, err = operate.ReadPendingSignals(r.Context(), wr.tasks, status.ID, wr.withContents, r.at)
	if err != nil {
		r.warn("Its signals could not be read", err)
	}

	const mostChildren = 20
	filter := r.scope.filter()
	filter.Parent, filter.Limit = status.ID, mostChildren
	children, err := wr.tasks.List(r.Context(), filter)
	if err != nil && !isRefusal(err) {
		return w, err
	}
	w.MoreChildren = children.Next != ""
	for i := range children.Tasks {
		w.Tasks = append(w.Tasks, newTask(r, &children.Tasks[i]))
	}
	if !wr.withContents {
		return w, nil
	}

	w.Log, err = readExcerpt(wr, workload.TaskLog(), "logFrom", func(item workload.Item[workload.LogLine]) logLine {
		line := &item.Value
		return logLine{item.Offset, item.Attempt, r.at(line.Time), line.Level.String(), line.Message, line.Attrs}
	})
	if err != nil {
		return w, err
	}
	w.Outputs, err = wr.tasks.Outputs(r.Context(), status.ID)
	if err != nil && !isRefusal(err) {
		r.warn("Its outputs could not be read", err)
	}
	name := cmp.Or(r.params.Get("output"), cmp.Or(w.Outputs...))
	if name == "" {
		return w, nil
	}
	w.Output, err = readExcerpt(wr, workload.NewOutput[json.RawMessage](name), "outputFrom",
		func(item workload.Item[json.RawMessage]) outputItem { return outputItem(item) })
	return w, err
}

func (wr workflowReader) readSteps(w *workflow) error {
	r, status := wr.r, wr.status
	from, err := readOffset(r, "stepsFrom")
	if err != nil {
		return err
	}
	read := wr.tasks.Steps
	if wr.withContents {
		read = wr.tasks.StepContents
	}
	steps, err := read(r.Context(), status.ID)
	if err != nil {
		r.warn("Its steps could not be read", err)
	}
	w.TotalSteps, w.FirstStep = len(steps), min(int(from), len(steps))
	if from < 0 {
		w.FirstStep = max(len(steps)-excerptLength, 0)
	}
	for i := w.FirstStep; i < len(steps) && len(w.Steps) < excerptLength; i++ {
		w.Steps = append(w.Steps, step{operate.NewStep(&steps[i], status.State, r.at)})
	}
	return nil
}

type logLine struct {
	Offset  int64           `json:"offset"`
	Attempt int             `json:"attempt"`
	Time    moment          `json:"time"`
	Level   string          `json:"level"`
	Message string          `json:"message"`
	Attrs   json.RawMessage `json:"attrs,omitzero"`
}

// Tone returns the colour of the line's level.
func (l logLine) Tone() string {
	switch {
	case strings.HasPrefix(l.Level, "ERROR"):
		return "bad"
	case strings.HasPrefix(l.Level, "WARN"):
		return "warn"
	}
	return "dim"
}

type outputItem struct {
	Offset  int64           `json:"offset"`
	Attempt int             `json:"attempt"`
	Value   json.RawMessage `json:"value"`
}

// excerpt is a part of a log or an output.
type excerpt[T any] struct {
	Name  string `json:"name"`
	From  int64  `json:"from"`
	Next  int64  `json:"next"` // from where to read on
	More  bool   `json:"more,omitzero"`
	Items []T    `json:"items"`
}

// Earlier returns where the excerpt before this one begins, or "".
func (e *excerpt[T]) Earlier() string { return earlier(e.From) }

// readExcerpt reads from the offset in the named parameter, or else the last items. It returns nil if Admit
// refuses this output.
func readExcerpt[V, T any](wr workflowReader, output workload.Output[V], param string, convert func(workload.Item[V]) T) (*excerpt[T], error) {
	r, id := wr.r, wr.status.ID
	from, err := readOffset(r, param)
	if err != nil {
		return nil, err
	}
	if from < 0 {
		length, _ := output.Len(r.Context(), wr.tasks, id) // the reading below meets the same error, and reports it
		from = max(length-excerptLength, 0)
	}

	e := &excerpt[T]{Name: output.Name(), From: from, Next: from, Items: []T{}}
	for item, err := range output.ReadStored(r.Context(), wr.tasks, id, from) {
		if isRefusal(err) {
			return nil, nil
		}
		if err != nil {
			r.warn(fmt.Sprintf("The output %.64q could not be read", output.Name()), err)
			break
		}
		if len(e.Items) == excerptLength {
			e.More = true
			break
		}
		e.Items, e.Next = append(e.Items, convert(item)), item.Offset+1
	}
	return e, nil
}

// SignalControls offers to send a signal to a workflow that has not ended.
func (t taskDetail) SignalControls() hasButtons {
	c := t.controls()
	c.Buttons = nil
	if !t.State.Terminal() && !t.NeedsNewerRelease && t.TotalSteps > 0 {
		c.Buttons = []button{{Verb: Signal, op: workload.OpSignal}}
		c.about.Name = t.LikelySignal()
	}
	return c
}

// LikelySignal returns the name of a signal that the task waits for, or "".
func (t taskDetail) LikelySignal() string { return cmp.Or(t.WaitingForSignals...) }
