package workload

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

// Queue is a queue as the whole fleet sees it. Its pause and its limits are kept in the store, so they
// outlive restarts and bind every process. They do not bind closures, which are never stored.
type Queue struct {
	s    *Scheduler
	name string
}

// Queue returns the named queue, or [DefaultQueue] given "". A queue needs no creating.
func (s *Scheduler) Queue(name string) *Queue { return &Queue{s, cmp.Or(name, DefaultQueue)} }

func (q *Queue) admit(ctx context.Context, op Op) error {
	if err := checkName("a queue's name", q.name); err != nil {
		return invalid(err)
	}
	return q.s.admit(ctx, Request{Op: op, Queue: q.name})
}

// Pause keeps the queue's tasks from starting: it binds every claim that begins after it returns. Running
// tasks finish, submissions go on, and deadlines still pass.
func (q *Queue) Pause(ctx context.Context) error {
	if err := q.admit(ctx, OpPause); err != nil {
		return err
	}
	return q.s.balancer.SetPaused(ctx, q.name, true)
}

// Resume undoes Pause.
func (q *Queue) Resume(ctx context.Context) error {
	if err := q.admit(ctx, OpResume); err != nil {
		return err
	}
	return q.s.balancer.SetPaused(ctx, q.name, false)
}

// SetLimits replaces the queue's limits. They bind every claim that begins after it returns, of the tasks
// that are already waiting too, and of those that are leased by hand. Running tasks finish. With the limits
// that the queue already has it changes nothing, so it can be called at each start.
//
// A change to the limits on partitions visits each partition that has tasks, and nothing in the queue
// starts meanwhile. If ctx ends before that is done, any started scheduler finishes it.
func (q *Queue) SetLimits(ctx context.Context, l Limits) error {
	if err := l.check(); err != nil {
		return invalid(err)
	}
	if err := q.admit(ctx, OpSetLimits); err != nil {
		return err
	}
	return q.s.balancer.SetLimits(ctx, q.name, l.stored())
}

// QueueStats is the figures of one queue: of its tasks in the store, and of this process's closures.
type QueueStats struct {
	Name string

	// How many tasks wait for each [Reason], and how many run. Scheduled includes those that are backing off.
	Ready, Scheduled, Held, Suspended, Running int

	// OldestWait is the longest that a stored task which is due has waited to start. If it keeps growing,
	// the queue is not keeping up.
	OldestWait time.Duration

	Paused bool
	Limits Limits
}

func (st *QueueStats) add(phase driver.Phase, tasks int) {
	switch {
	case phase.State == Running:
		st.Running += tasks
	case phase.Reason == Ready:
		st.Ready += tasks
	case phase.Reason == Scheduled, phase.Reason == BackingOff:
		st.Scheduled += tasks
	case phase.Reason == Held:
		st.Held += tasks
	case phase.Reason == Suspended:
		st.Suspended += tasks
	}
}

// Stats returns the queue's figures. Its cost does not grow with the number of stored tasks.
func (q *Queue) Stats(ctx context.Context) (QueueStats, error) {
	if err := q.admit(ctx, OpStats); err != nil {
		return QueueStats{}, err
	}
	all, err := q.s.queueStats(ctx, q.name, q.s.closures.Counts())
	if err != nil {
		return QueueStats{}, err
	}
	return all[0], nil
}

// Queues returns the figures of every queue that has tasks, finished ones too, or is paused or limited, by name.
func (s *Scheduler) Queues(ctx context.Context) ([]QueueStats, error) {
	if err := s.admit(ctx, Request{Op: OpStats}); err != nil {
		return nil, err
	}
	return s.queueStats(ctx, "", s.closures.Counts())
}

// queueStats returns the figures of one queue or, given "", of all.
func (s *Scheduler) queueStats(ctx context.Context, only string, closures map[driver.Group]int) ([]QueueStats, error) {
	counts, err := s.client.Counts(ctx, only)
	if err != nil {
		return nil, err
	}
	names := []string{only}
	if only == "" {
		names, err = s.queueNames(ctx, counts, closures)
		if err != nil {
			return nil, err
		}
	}
	views, err := queues.Views(ctx, s.client, names, counts)
	if err != nil {
		return nil, err
	}
	if err := queues.SamplePartitions(ctx, s.client, views, counts); err != nil {
		return nil, err
	}
	oldest, now, err := s.client.OldestDue(ctx, names)
	if err != nil {
		return nil, err
	}

	all := make([]QueueStats, len(names))
	byName := make(map[string]*QueueStats, len(names))
	for i, name := range names {
		all[i] = QueueStats{Name: name, Paused: views[name].Paused, Limits: limitsOf(views[name].Limits)}
		if !oldest[i].IsZero() {
			all[i].OldestWait = max(now.Sub(oldest[i]), 0)
		}
		byName[name] = &all[i]
	}
	for _, c := range counts {
		c.Reason = views[c.Queue].Reason(c.Reason)
		byName[c.Queue].add(c.Phase, c.Tasks)
	}
	for i := range all {
		st := &all[i]
		allowed := min(len(views[st.Name].Allowed()), st.Held) // tasks may have come between the two reads
		st.Ready, st.Held = st.Ready+allowed, st.Held-allowed
	}
	for group, tasks := range closures {
		if st := byName[group.Queue]; st != nil {
			st.add(group.Phase, tasks)
		}
	}
	return all, nil
}

func (s *Scheduler) queueNames(ctx context.Context, counts []driver.Count, closures map[driver.Group]int) ([]string, error) {
	names, err := queues.WithSettings(ctx, s.client)
	for _, c := range counts {
		names = append(names, c.Queue)
	}
	for group := range closures {
		names = append(names, group.Queue)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// queueGauges returns nothing for a store that is slow or failing.
func (s *Scheduler) queueGauges(ctx context.Context) []telemetry.QueueGauges {
	all, err := s.queueStats(ctx, "", nil)
	if err != nil {
		return nil
	}
	gauges := []telemetry.QueueGauges{{Name: DefaultQueue}} // so that an idle store has a series
	for _, st := range all {
		gauges = append(gauges, telemetry.QueueGauges{
			Name: st.Name, OldestWait: st.OldestWait, Paused: st.Paused,
			Waiting: map[Reason]int{Ready: st.Ready, Scheduled: st.Scheduled, Held: st.Held, Suspended: st.Suspended},
		})
	}
	return gauges
}
