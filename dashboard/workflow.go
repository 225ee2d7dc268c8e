package dashboard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/belfry-go/belfry/workload"
)

// workflow is what a task's page shows of its steps, children, log and output. Any task of a kind may have them.
type workflow struct {
	Steps      []step `json:"steps,omitempty"`
	FirstStep  int    `json:"firstStep,omitzero"` // how many come before those
	TotalSteps int    `json:"totalSteps,omitzero"`

	Tasks        []task `json:"children,omitempty"` // the newest
	MoreChildren bool   `json:"moreChildren,omitzero"`

	Log     *excerpt[logLine]    `json:"log,omitzero"`
	Outputs []string             `json:"outputs,omitempty"`
	Output  *excerpt[outputItem] `json:"output,omitzero"` // the one that the request names, or else the first
}

// step is a step or a wait that a workflow has recorded.
type step struct {
	Type       workload.StepType `json:"type"`
	Name       string            `json:"name"`
	Occurrence int               `json:"occurrence,omitzero"`
	Attempt    int               `json:"attempt"`
	Status     string            `json:"status"`
	StartedAt  moment            `json:"startedAt,omitzero"`
	FinishedAt moment            `json:"finishedAt,omitzero"`
	Until      moment            `json:"until,omitzero"`
	Error      string            `json:"error,omitzero"`
	Children   int               `json:"children,omitzero"`
	Result     json.RawMessage   `json:"result,omitzero"`
}

func (r *request) newStep(s *workload.StepStatus, taskHasEnded bool) step {
	out := step{
		Type: s.Type, Name: s.Name, Occurrence: s.Occurrence, Attempt: s.Attempt, Error: s.Error, Children: s.Children, Result: s.Result,
		StartedAt: r.at(s.StartedAt), FinishedAt: r.at(s.FinishedAt), Until: r.at(s.Until),
	}
	switch {
	case s.Retried:
		out.Status = "retried"
	case s.Failed:
		out.Status = "failed"
	case s.TimedOut:
		out.Status = "no_signal"
	case !s.FinishedAt.IsZero():
		out.Status = "completed"
	case taskHasEnded:
		out.Status = "interrupted"
	default:
		out.Status = "waiting"
	}
	return out
}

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

// offsetParam reads where an excerpt begins. It returns -1, for the end, if the parameter is empty.
func (r *request) offsetParam(name string) (int64, error) {
	if r.typed(name) == "" {
		return -1, nil
	}
	n, err := strconv.ParseInt(r.typed(name), 10, 32)
	if err != nil || n < 0 {
		return 0, badParam(name, r.typed(name), "a number from 0 up")
	}
	return n, nil
}

// readWorkflow reads the values of steps, the log and output only if withContents is set.
func (d *dashboard) readWorkflow(r *request, status *workload.Status, withContents bool) (w workflow, err error) {
	if len(status.ID) > 32 { // a closure
		return w, nil
	}
	if err := d.readSteps(r, &w, status, withContents); err != nil {
		return w, err
	}

	const mostChildren = 20
	filter := r.scope.filter()
	filter.Parent, filter.Limit = status.ID, mostChildren
	children, err := d.Tasks.List(r.Context(), filter)
	if err != nil && !isRefusal(err) {
		return w, err
	}
	w.MoreChildren = children.Next != ""
	for i := range children.Tasks {
		w.Tasks = append(w.Tasks, d.newTask(r, &children.Tasks[i]))
	}
	if !withContents {
		return w, nil
	}

	w.Log, err = readExcerpt(d, r, status.ID, workload.TaskLog(), "logFrom", func(item workload.Item[workload.LogLine]) logLine {
		line := &item.Value
		return logLine{item.Offset, item.Attempt, r.at(line.Time), line.Level.String(), line.Message, line.Attrs}
	})
	if err != nil {
		return w, err
	}
	w.Outputs, err = d.Tasks.Outputs(r.Context(), status.ID)
	if err != nil && !isRefusal(err) {
		r.warn("Its outputs could not be read", err)
	}
	name := cmp.Or(r.params.Get("output"), cmp.Or(w.Outputs...))
	if name == "" {
		return w, nil
	}
	w.Output, err = readExcerpt(d, r, status.ID, workload.NewOutput[json.RawMessage](name), "outputFrom",
		func(item workload.Item[json.RawMessage]) outputItem { return outputItem(item) })
	return w, err
}

func (d *dashboard) readSteps(r *request, w *workflow, status *workload.Status, withContents bool) error {
	from, err := r.offsetParam("stepsFrom")
	if err != nil {
		return err
	}
	read := d.Tasks.Steps
	if withContents {
		read = d.Tasks.StepContents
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
		w.Steps = append(w.Steps, r.newStep(&steps[i], status.State.Terminal()))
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
func readExcerpt[V, T any](
	d *dashboard, r *request, id workload.TaskID, output workload.Output[V], param string, convert func(workload.Item[V]) T,
) (*excerpt[T], error) {
	from, err := r.offsetParam(param)
	if err != nil {
		return nil, err
	}
	if from < 0 {
		length, _ := output.Len(r.Context(), d.Tasks, id) // the reading below meets the same error, and reports it
		from = max(length-excerptLength, 0)
	}

	e := &excerpt[T]{Name: output.Name(), From: from, Next: from, Items: []T{}}
	for item, err := range output.ReadStored(r.Context(), d.Tasks, id, from) {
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
	if !t.State.Terminal() && !t.NeedsNewer && t.TotalSteps > 0 {
		c.Buttons = []button{{Verb: Signal, op: workload.OpSignal}}
		c.about.Name = t.LikelySignal()
	}
	return c
}

// LikelySignal returns the name of a signal that the task waits for, or "".
func (t taskDetail) LikelySignal() string { return cmp.Or(t.WaitingForSignals...) }

func (d *dashboard) sendSignal(ctx context.Context, r *request, id string) (result, error) {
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
	err := workload.NewSignal[json.RawMessage](name).Send(ctx, d.Tasks, workload.TaskID(id), value, options)
	return result{Message: fmt.Sprintf("Sent the signal %s to task %s", name, id)}, err
}
