package dashboard

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// taskList is the page of tasks.
type taskList struct {
	Counts   []taskCount       `json:"counts"` // of all that the viewer may see, whatever the filter
	Tasks    []task            `json:"tasks"`
	Next     workload.TaskID   `json:"next,omitzero"`       // the before parameter of the next page
	Meanings []operate.Meaning `json:"matchedBy,omitempty"` // of the search

	Filter workload.Filter `json:"-"`
	params url.Values
}

type taskCount struct {
	Queue string         `json:"queue"`
	Kind  string         `json:"kind"`
	State workload.State `json:"state"`
	Tasks int            `json:"tasks"`
}

var allStates = []workload.State{workload.Queued, workload.Running, workload.Completed, workload.Failed, workload.Canceled, workload.Expired}

// taskListPage serves the list of tasks.
type taskListPage struct{ tasks *workload.Scheduler }

func (p taskListPage) load(r *request) (any, error) {
	filter, err := readTaskFilter(r)
	if err != nil {
		return nil, err
	}
	before, ok := operate.ParseWholeID(r.typed("before"))
	if r.typed("before") != "" && !ok {
		return nil, badParam("before", r.typed("before"), "the next of an earlier page")
	}
	filter.Before = before
	filter.Limit, err = r.pageSize()
	if err != nil {
		return nil, err
	}

	list := taskList{Tasks: []task{}, Filter: filter, params: r.params}
	var page workload.Page
	if text := r.typed("q"); text != "" {
		page, list.Meanings, err = operate.Search(r.Context(), p.tasks, filter, text)
	} else {
		page, err = p.tasks.List(r.Context(), filter)
	}
	if isRefusal(err) {
		return nil, listRefusedError{err}
	}
	if err != nil {
		return nil, err
	}
	list.Next = page.Next
	list.Counts, err = p.countTasks(r, filter)
	if err != nil {
		return nil, err
	}
	for _, status := range p.withHeldTask(r, page.Tasks) {
		list.Tasks = append(list.Tasks, newTask(r, &status))
	}
	return list, nil
}

func (p taskListPage) withHeldTask(r *request, listed []workload.Status) []workload.Status {
	held := workload.TaskID(r.heldRow())
	if held == "" || slices.ContainsFunc(listed, func(s workload.Status) bool { return s.ID == held }) {
		return listed
	}
	status, err := p.tasks.Status(r.Context(), held)
	if err != nil {
		return listed // the script marks the row as gone
	}
	return append(listed, status)
}

// countTasks counts all tasks if the viewer may see them all. Otherwise it counts those in their scope or,
// failing that, in the part that they have asked for and been shown.
func (p taskListPage) countTasks(r *request, shown workload.Filter) ([]taskCount, error) {
	if r.scope.limitsTasks() {
		return countByState(r.Context(), p.tasks, r.scope.filter())
	}
	all, err := p.tasks.Counts(r.Context())
	if isRefusal(err) {
		return countByState(r.Context(), p.tasks, workload.Filter{Kind: shown.Kind, Queue: shown.Queue, Partition: shown.Partition, Metadata: shown.Metadata})
	}
	counts := make([]taskCount, len(all))
	for i, c := range all {
		counts[i] = taskCount(c)
	}
	return counts, err
}

func countByState(ctx context.Context, tasks *workload.Scheduler, f workload.Filter) ([]taskCount, error) {
	counts := []taskCount{}
	for _, f.State = range allStates {
		n, err := tasks.Count(ctx, f)
		if err != nil {
			return nil, err
		}
		if n > 0 {
			counts = append(counts, taskCount{f.Queue, f.Kind, f.State, n})
		}
	}
	return counts, nil
}

// stateTab is a link to the tasks in one state, or with the zero State to all.
type stateTab struct {
	State   workload.State
	Tasks   int
	Counted bool
}

// Tabs has no numbers if the filter is finer than the counts, since they would not be those of the list.
func (l taskList) Tabs() []stateTab {
	finer := nonEmpty(l.params, []string{"q", "key", "partition", "metadata", "parent", "since", "until"})
	counted := len(finer) == 0
	byState := map[workload.State]int{}
	for _, c := range l.Counts {
		if (l.Filter.Queue == "" || l.Filter.Queue == c.Queue) && (l.Filter.Kind == "" || l.Filter.Kind == c.Kind) {
			byState[c.State] += c.Tasks
			byState[0] += c.Tasks
		} else if c.Queue == "" && l.Filter.Queue != "" || c.Kind == "" && l.Filter.Kind != "" {
			counted = false // it is of several queues or kinds together
		}
	}
	tabs := []stateTab{{0, byState[0], counted}}
	for _, state := range allStates {
		tabs = append(tabs, stateTab{state, byState[state], counted})
	}
	return tabs
}

// ChosenReason returns the reasons in the filter, as a parameter.
func (l taskList) ChosenReason() string {
	var names []string
	for _, reason := range l.Filter.Reasons {
		names = append(names, reason.String())
	}
	return strings.Join(names, ",")
}

// Reasons returns the choices of that filter.
func (l taskList) Reasons() []string {
	choices := []string{"ready", "scheduled", "backing off", "held", "suspended"}
	if len(l.Filter.Reasons) > 1 {
		choices = append(choices, l.ChosenReason())
	}
	return choices
}

// QueueNames returns the choices of that filter.
func (l taskList) QueueNames() []string {
	return l.names(l.Filter.Queue, func(c taskCount) string { return c.Queue })
}

// KindNames returns the choices of that filter.
func (l taskList) KindNames() []string {
	return l.names(l.Filter.Kind, func(c taskCount) string { return c.Kind })
}

func (l taskList) names(chosen string, nameOf func(taskCount) string) []string {
	const most = 1000 // programs can name queues and kinds after their data
	set := map[string]bool{chosen: true}
	for _, c := range l.Counts {
		if len(set) <= most {
			set[nameOf(c)] = true
		}
	}
	delete(set, "")
	return slices.Sorted(maps.Keys(set))
}
