package dashboard

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// queueList is the page of queues.
type queueList struct {
	Page   *paging `json:"page"`
	Queues []queue `json:"queues"`
}

// queue is a row in the list of queues.
type queue struct {
	Name       string        `json:"name"`
	Status     string        `json:"status"`
	Paused     bool          `json:"paused"`
	Ready      int           `json:"ready"`
	Running    int           `json:"running"`
	Scheduled  int           `json:"scheduled"` // or backing off
	Held       int           `json:"held"`
	Suspended  int           `json:"suspended"`
	Completed  int           `json:"completed"` // and still retained
	Failed     int           `json:"failed"`    // or expired, and still retained
	OldestWait time.Duration `json:"-"`
	WaitSecs   float64       `json:"oldestWaitSeconds"`
	Limits     limits        `json:"limits"`

	Chart chart `json:"-"`
}

// behindAfter is how long a task may have been due before its queue is said to be behind.
const behindAfter = time.Minute

func newQueue(st *workload.QueueStats, counts []taskCount) queue {
	q := queue{
		Name: st.Name, Paused: st.Paused, Ready: st.Ready, Running: st.Running, Scheduled: st.Scheduled, Held: st.Held, Suspended: st.Suspended,
		OldestWait: st.OldestWait, WaitSecs: st.OldestWait.Seconds(), Limits: newLimits(st.Limits),
	}
	for _, c := range counts {
		switch c.State {
		case workload.Completed:
			q.Completed += c.Tasks
		case workload.Failed, workload.Expired:
			q.Failed += c.Tasks
		}
	}
	switch {
	case q.Paused:
		q.Status = "paused"
	case q.OldestWait > behindAfter:
		q.Status = "behind"
	case q.Ready+q.Running+q.Held > 0:
		q.Status = "working"
	default:
		q.Status = "idle"
	}
	return q
}

// figure is a number of a queue's tasks, and the address of their list.
type figure struct {
	Label string
	Tasks int
	Link  string
}

// Figures returns those that a row shows.
func (q queue) Figures() []figure {
	link := func(page, more string) string { return page + "?queue=" + url.QueryEscape(q.Name) + more }
	return []figure{
		{"Ready", q.Ready, link("tasks", "&state=queued&reason=ready")},
		{"Held", q.Held, link("tasks", "&state=queued&reason=held")},
		{"Running", q.Running, link("tasks", "&state=running")},
		{"Scheduled", q.Scheduled, link("tasks", "&state=queued&reason=scheduled,backing+off")},
		{"Suspended", q.Suspended, link("tasks", "&state=queued&reason=suspended")},
		{"Failed", q.Failed, link("failures", "")},
	}
}

func (q queue) controls() controls {
	toggle := button{PauseQueue, "Pause", "right", workload.OpPause}
	if q.Paused {
		toggle = button{ResumeQueue, "Resume", "right", workload.OpResume}
	}
	return controls{Field: "name", Target: q.Name, Name: q.Name, Buttons: []button{toggle}, about: workload.Request{Queue: q.Name}}
}

// LimitControls offers to set the limits.
func (q queue) LimitControls() steerable {
	c := q.controls()
	c.Buttons = []button{{Verb: SetLimits, op: workload.OpSetLimits}}
	return c
}

// readQueues returns the queues that the viewer may see.
func (d *dashboard) readQueues(r *request) ([]queue, error) {
	if r.scope.Queue != "" {
		q, err := d.readQueue(r, r.scope.Queue)
		return []queue{q}, err
	}
	stats, err := d.Tasks.Queues(r.Context())
	if err != nil {
		return nil, err
	}
	counts, err := d.Tasks.Counts(r.Context())
	if err != nil && !isRefusal(err) {
		return nil, err
	}
	countsOf := map[string][]taskCount{}
	for _, c := range counts {
		countsOf[c.Queue] = append(countsOf[c.Queue], taskCount(c))
	}
	queues := make([]queue, len(stats))
	for i := range stats {
		queues[i] = newQueue(&stats[i], countsOf[stats[i].Name])
		if err == nil {
			d.samples.add(&queues[i], r.now)
		}
	}
	return queues, nil
}

// readQueue leaves out the finished tasks for a viewer who may see only some of them.
func (d *dashboard) readQueue(r *request, name string) (queue, error) {
	stats, err := d.Tasks.Queue(name).Stats(r.Context())
	if err != nil {
		return queue{}, err
	}
	counts, err := d.countByState(r.Context(), workload.Filter{Queue: stats.Name})
	if err != nil && !isRefusal(err) {
		return queue{}, err
	}
	q := newQueue(&stats, counts)
	if err == nil {
		d.samples.add(&q, r.now)
	}
	return q, nil
}

func (d *dashboard) queueList(r *request) (any, error) {
	search, err := r.nameSearch()
	if err != nil {
		return nil, err
	}
	page, err := r.paging()
	if err != nil {
		return nil, err
	}
	queues, err := d.readQueues(r)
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
			q.Chart = chart{r.at(r.now), d.samples.of(name)}
			list.Queues = append(list.Queues, q)
		}
	}
	return list, nil
}

// queueDetail is one queue's page.
type queueDetail struct {
	queue
	Samples    []sample        `json:"samples"`
	Partitions []partitionLoad `json:"busiestPartitions"`
	Sampled    int             `json:"partitionsSampledFrom"` // the number of unfinished tasks, the newest
}

func (q queueDetail) heading() string { return q.Name }

// Unfinished returns how many tasks the sample of partitions was taken from.
func (q queueDetail) Unfinished() int {
	return q.Ready + q.Running + q.Scheduled + q.Held + q.Suspended
}

type partitionLoad struct {
	Partition string `json:"partition"`
	Waiting   int    `json:"waiting"`
	Running   int    `json:"running"`
}

func (d *dashboard) queueDetail(r *request) (any, error) {
	q, err := d.readQueue(r, r.params.Get("name"))
	if err != nil {
		return nil, err
	}
	finished, err := d.listIfAllowed(r.Context(), workload.Filter{Queue: q.Name}, 500, workload.Completed, workload.Failed, workload.Expired)
	if err != nil {
		return nil, err
	}
	d.samples.addOutcomes(q.Name, finished)
	q.Chart = chart{r.at(r.now), d.samples.of(q.Name)}

	detail := queueDetail{queue: q, Samples: q.Chart.Samples, Partitions: []partitionLoad{}}
	inScope, ok := narrow(workload.Filter{Queue: q.Name}, r.scope.filter())
	if !ok {
		return detail, nil
	}
	unfinished, err := d.listIfAllowed(r.Context(), inScope, 1000, workload.Queued, workload.Running)
	detail.Partitions, detail.Sampled = busiestPartitions(unfinished), len(unfinished)
	return detail, err
}

// listIfAllowed returns the newest tasks in the given states, or none if Admit refuses.
func (d *dashboard) listIfAllowed(ctx context.Context, f workload.Filter, limit int, states ...workload.State) ([]workload.Status, error) {
	f.Limit, f.States = limit, states
	page, err := d.Tasks.List(ctx, f)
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

func (d *dashboard) addQueueActions() {
	add := func(verb Verb, do work, params ...string) {
		d.addAction(endpoint{verb: verb, field: "name", params: params, page: "queue", do: do})
	}
	add(PauseQueue, simply(func(ctx context.Context, name string) error { return d.Tasks.Queue(name).Pause(ctx) }, "Paused the queue"))
	add(ResumeQueue, simply(func(ctx context.Context, name string) error { return d.Tasks.Queue(name).Resume(ctx) }, "Resumed the queue"))
	add(SetLimits, func(ctx context.Context, r *request, name string) (result, error) {
		l, err := r.limits()
		if err != nil {
			return result{}, err
		}
		return result{Message: "Set the limits of the queue " + name}, d.Tasks.Queue(name).SetLimits(ctx, l)
	}, limitParams...)
}
