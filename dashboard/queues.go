package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/belfry-go/belfry/internal/operate"
	"github.com/belfry-go/belfry/workload"
)

// queueList is the page of queues.
type queueList struct {
	Page   *paging `json:"page"`
	Queues []queue `json:"queues"`
}

// queue is a row in the list of queues.
type queue struct {
	operate.Queue
	*finishedCounts // nil for a viewer who may not count the queue's tasks

	Chart chart `json:"-"`
}

// finishedCounts is of the tasks that are still retained.
type finishedCounts struct {
	Completed int `json:"completed"`
	Failed    int `json:"failed"` // or expired

	retained int // in any state
}

func newQueue(st *workload.QueueStats, counts []taskCount, counted bool) queue {
	q := queue{Queue: operate.NewQueue(st)}
	if counted {
		q.finishedCounts = &finishedCounts{}
	}
	for _, c := range counts {
		q.retained += c.Tasks
		switch c.State {
		case workload.Completed:
			q.Completed += c.Tasks
		case workload.Failed, workload.Expired:
			q.Failed += c.Tasks
		}
	}
	return q
}

// figure is a number of a queue's tasks, and the address of their list.
type figure struct {
	Label string
	Tasks int
	Link  string // "" if the viewer may not know the number
}

// Figures returns those that a row shows.
func (q queue) Figures() []figure {
	link := func(page, more string) string { return page + "?queue=" + url.QueryEscape(q.Name) + more }
	failed := figure{Label: "Failed"}
	if q.finishedCounts != nil {
		failed.Tasks, failed.Link = q.Failed, link("failures", "")
	}
	return []figure{
		{"Ready", q.Ready, link("tasks", "&state=queued&reason=ready")},
		{"Held", q.Held, link("tasks", "&state=queued&reason=held")},
		{"Running", q.Running, link("tasks", "&state=running")},
		{"Scheduled", q.Scheduled, link("tasks", "&state=queued&reason=scheduled,backing+off")},
		{"Suspended", q.Suspended, link("tasks", "&state=queued&reason=suspended")},
		failed,
	}
}

func (q queue) controls() controls {
	toggle := button{PauseQueue, "Pause", "right", workload.OpPause}
	if q.Paused {
		toggle = button{ResumeQueue, "Resume", "right", workload.OpResume}
	}
	// The name is on the page, so it is no slip of a script, and the queue may have emptied since.
	return controls{Field: "name", Target: q.Name, Name: q.Name, Buttons: []button{toggle}, NewQueue: true, about: workload.Request{Queue: q.Name}}
}

// LimitControls offers to set the limits.
func (q queue) LimitControls() hasButtons {
	c := q.controls()
	c.Buttons = []button{{Verb: SetLimits, op: workload.OpSetLimits}}
	return c
}

// queuePages serves the queues, and the actions on them.
type queuePages struct {
	tasks   *workload.Scheduler
	samples queueSamples
}

// readQueues returns the queues that the viewer may see.
func (p *queuePages) readQueues(r *request) ([]queue, error) {
	if r.scope.Queue != "" {
		q, err := p.readQueue(r, r.scope.Queue)
		return []queue{q}, err
	}
	stats, err := p.tasks.Queues(r.Context())
	if err != nil {
		return nil, err
	}
	counts, err := p.tasks.Counts(r.Context())
	if err != nil && !isRefusal(err) {
		return nil, err
	}
	countsOf := map[string][]taskCount{}
	for _, c := range counts {
		countsOf[c.Queue] = append(countsOf[c.Queue], taskCount(c))
	}
	queues := make([]queue, len(stats))
	for i := range stats {
		queues[i] = newQueue(&stats[i], countsOf[stats[i].Name], err == nil)
		if err == nil {
			p.samples.add(&queues[i], r.now)
		}
	}
	return queues, nil
}

// readQueue leaves out the finished tasks for a viewer who may see only some of them.
func (p *queuePages) readQueue(r *request, name string) (queue, error) {
	stats, err := p.tasks.Queue(name).Stats(r.Context())
	if err != nil {
		return queue{}, err
	}
	counts, err := countByState(r.Context(), p.tasks, workload.Filter{Queue: stats.Name})
	if err != nil && !isRefusal(err) {
		return queue{}, err
	}
	q := newQueue(&stats, counts, err == nil)
	if err == nil {
		p.samples.add(&q, r.now)
	}
	return q, nil
}

func (p *queuePages) list(r *request) (any, error) {
	search, err := readNameSearch(r)
	if err != nil {
		return nil, err
	}
	page, err := readPaging(r)
	if err != nil {
		return nil, err
	}
	queues, err := p.readQueues(r)
	if err != nil {
		return nil, err
	}

	byName := make(map[string]queue, len(queues))
	for _, q := range queues {
		byName[q.Name] = q
		rank := int64(rankFine)
		if q.Status == "paused" || q.Status == "behind" {
			rank = rankTroubled
		}
		if search.matches(q.Name, "") {
			page.offer(position{search.rank(q.Name, rank), q.Name})
		}
	}
	list := queueList{Page: page, Queues: []queue{}}
	for _, name := range page.finish(r.heldRow()) {
		if q, ok := byName[name]; ok {
			q.Chart = p.chartOf(r, &q)
			list.Queues = append(list.Queues, q)
		}
	}
	return list, nil
}

// chartOf has no samples for a viewer who may not count the queue's tasks, since all viewers share them.
func (p *queuePages) chartOf(r *request, q *queue) chart {
	if q.finishedCounts == nil {
		return chart{Now: r.at(r.now)}
	}
	return chart{r.at(r.now), p.samples.of(q.Name)}
}

// queueDetail is one queue's page.
type queueDetail struct {
	queue
	Samples    []sample        `json:"samples,omitzero"`
	Partitions []partitionLoad `json:"busiestPartitions"`
	Sampled    int             `json:"partitionsSampledFrom"` // the number of unfinished tasks, the newest
}

func (q queueDetail) heading() string { return q.Name }

// Unfinished returns how many tasks the sample of partitions was taken from.
func (q queueDetail) Unfinished() int {
	return q.Ready + q.Running + q.Scheduled + q.Held + q.Suspended
}

// Unused reports whether the store has nothing of the queue, as when its name is mistyped.
func (q queueDetail) Unused() bool {
	return q.Unfinished() == 0 && !q.Paused && q.Limits == operate.Limits{} && q.finishedCounts != nil && q.retained == 0
}

type partitionLoad struct {
	Partition string `json:"partition"`
	Waiting   int    `json:"waiting"`
	Running   int    `json:"running"`
}

func (p *queuePages) detail(r *request) (any, error) {
	q, err := p.readQueue(r, r.params.Get("name"))
	if err != nil {
		return nil, err
	}
	finished, err := p.listIfAllowed(r.Context(), workload.Filter{Queue: q.Name}, 500, workload.Completed, workload.Failed, workload.Expired)
	if err != nil {
		return nil, err
	}
	if q.finishedCounts != nil {
		p.samples.addOutcomes(q.Name, finished)
	}
	q.Chart = p.chartOf(r, &q)

	detail := queueDetail{queue: q, Samples: q.Chart.Samples, Partitions: []partitionLoad{}}
	inScope, ok := operate.Narrow(workload.Filter{Queue: q.Name}, r.scope.filter())
	if !ok {
		return detail, nil
	}
	unfinished, err := p.listIfAllowed(r.Context(), inScope, 1000, workload.Queued, workload.Running)
	detail.Partitions, detail.Sampled = busiestPartitions(unfinished), len(unfinished)
	return detail, err
}

// listIfAllowed returns the newest tasks in the given states, or none if Admit refuses.
func (p *queuePages) listIfAllowed(ctx context.Context, f workload.Filter, limit int, states ...workload.State) ([]workload.Status, error) {
	f.Limit, f.States = limit, states
	page, err := p.tasks.List(ctx, f)
	if isRefusal(err) {
		return nil, nil
	}
	return page.Tasks, err
}

func busiestPartitions(unfinished []workload.Status) []partitionLoad {
	loads := map[string]partitionLoad{}
	for i := range unfinished {
		s := &unfinished[i]
		load := loads[s.Partition]
		load.Partition = s.Partition
		if s.State == workload.Running {
			load.Running++
		} else {
			load.Waiting++
		}
		loads[s.Partition] = load
	}
	delete(loads, "")
	busiest := slices.AppendSeq([]partitionLoad{}, maps.Values(loads))
	slices.SortFunc(busiest, func(a, b partitionLoad) int {
		return cmp.Or(cmp.Compare(b.Waiting+b.Running, a.Waiting+a.Running), cmp.Compare(a.Partition, b.Partition))
	})
	return busiest[:min(len(busiest), 10)]
}

// checkQueueExists refuses a queue with no tasks and no settings, unless the request says that it is new.
// A queue needs no creating, so a mistyped name would be paused while the real queue ran on.
func (p *queuePages) checkQueueExists(ctx context.Context, r *request, name string) error {
	isNew, err := strconv.ParseBool(cmp.Or(r.typed("new"), "0"))
	if err != nil {
		return badParam("new", r.typed("new"), "1 or 0")
	}
	if isNew {
		return nil
	}
	stats, err := p.tasks.Queue(name).Stats(ctx)
	if stats.Paused || stats.Limits != (workload.Limits{}) {
		return nil
	}
	var page workload.Page
	if err == nil {
		page, err = p.tasks.List(ctx, workload.Filter{Queue: name, Limit: 1})
	}
	if isRefusal(err) {
		return nil // Admit may allow the change to someone who may not look
	}
	if err != nil || len(page.Tasks) > 0 {
		return err
	}
	return withStatus(http.StatusNotFound, fmt.Errorf("the queue %q has no tasks, limits or pause: check its name, or add new=1 if it is new", name))
}

func (p *queuePages) endpoints() (all []endpoint) {
	add := func(verb Verb, do actionFunc, params ...string) {
		checked := func(ctx context.Context, r *request, name string) (result, error) {
			if err := p.checkQueueExists(ctx, r, name); err != nil {
				return result{}, err
			}
			return do(ctx, r, name)
		}
		all = append(all, endpoint{verb: verb, field: "name", trim: true, params: append([]string{"new"}, params...), page: "queue", do: checked})
	}
	add(PauseQueue, callAction(func(ctx context.Context, name string) error { return p.tasks.Queue(name).Pause(ctx) }, "Paused the queue"))
	add(ResumeQueue, callAction(func(ctx context.Context, name string) error { return p.tasks.Queue(name).Resume(ctx) }, "Resumed the queue"))
	add(SetLimits, func(ctx context.Context, r *request, name string) (result, error) {
		l, err := readLimits(r)
		if err != nil {
			return result{}, err
		}
		return result{Message: "Set the limits of the queue " + name}, p.tasks.Queue(name).SetLimits(ctx, l)
	}, limitParams...)
	return all
}
