package workload

import (
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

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

// queueReader reads the figures of queues from the store.
type queueReader struct{ client *client.Client }

// stats returns the figures of one queue or, given "", of all.
func (r queueReader) stats(ctx context.Context, only string, closures map[driver.Group]int) ([]QueueStats, error) {
	counts, err := r.client.Counts(ctx, only)
	if err != nil {
		return nil, err
	}
	names := []string{only}
	if only == "" {
		names, err = r.names(ctx, counts, closures)
		if err != nil {
			return nil, err
		}
	}
	views, err := queues.Views(ctx, r.client, names, counts)
	if err != nil {
		return nil, err
	}
	if err := queues.SamplePartitions(ctx, r.client, views, counts); err != nil {
		return nil, err
	}
	oldest, now, err := r.client.OldestDue(ctx, names)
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

func (r queueReader) names(ctx context.Context, counts []driver.Count, closures map[driver.Group]int) ([]string, error) {
	names, err := queues.WithSettings(ctx, r.client)
	for _, c := range counts {
		names = append(names, c.Queue)
	}
	for group := range closures {
		names = append(names, group.Queue)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// gauges returns nothing for a store that is slow or failing.
func (r queueReader) gauges(ctx context.Context) []telemetry.QueueGauges {
	all, err := r.stats(ctx, "", nil)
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
