package queues

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// WillStartAny reports whether a due task of a source that runs here needs nothing to start but the time
// that a rate asks for. One that waits for a pause, a RetryAfter or another task does not count.
func WillStartAny(ctx context.Context, c *client.Client, runs func(driver.Source) bool) (bool, error) {
	counts, err := c.Counts(ctx, "")
	if err != nil {
		return false, err
	}
	var names []string
	running, hasReady := map[string]int{}, map[string]bool{}
	for _, count := range counts {
		if count.State == driver.Running {
			running[count.Queue] += count.Tasks
		} else if (count.Reason == driver.Ready || count.Reason == driver.Held) && runs(count.Source) {
			names = append(names, count.Queue)
			hasReady[count.Queue] = hasReady[count.Queue] || count.Reason == driver.Ready
		}
	}
	slices.Sort(names)
	settings, _, err := readSettings(ctx, c, slices.Compact(names))
	if err != nil {
		return false, err
	}
	for _, s := range settings {
		queue := s.entry.Name
		switch {
		case s.Paused || s.Limits.Concurrency > 0 && running[queue] >= s.Limits.Concurrency:
		case hasReady[queue] || s.Rebalancing != 0: // the partitions are still to be held to their new limits
			return true, nil
		default:
			if found, err := willAdmitAny(ctx, c, s, runs); found || err != nil {
				return found, err
			}
		}
	}
	return false, nil
}

// willAdmitAny is WillStartAny for the tasks that one queue's partitions hold.
func willAdmitAny(ctx context.Context, c *client.Client, s Settings, runs func(driver.Source) bool) (bool, error) {
	filter := partitionsOf(s.entry.Name, 100) // the first will usually do
	for {
		entries, err := c.ListEntries(ctx, filter)
		if err != nil || len(entries) == 0 {
			return false, err
		}
		queries := make([]driver.PartitionQuery, len(entries))
		for i, entry := range entries {
			queries[i] = queryOf(entry.Name, 1)
			queries[i].Ordered = s.Limits.Ordered
		}
		fronts, now, err := c.Partitions(ctx, queries)
		if err != nil {
			return false, err
		}
		for i := range fronts {
			for _, r := range readyButForRate(&fronts[i], s.Limits, now) {
				if runs(driver.Source{Kind: r.Kind, Queue: r.Queue}) {
					return true, nil
				}
			}
		}
		filter.After = entries[len(entries)-1].Name
	}
}

// readyButForRate returns the tasks of a partition that are ready, or would be if its rate were rested.
func readyButForRate(front *driver.Partition, limits Limits, now time.Time) []*driver.Record {
	var state rules.PartitionState
	_ = json.Unmarshal(front.Entry.Data, &state) // there may be none
	tasks := new(request).tasksOf(front)
	rested := rules.Partition{Limits: limits.forPartitions(), State: rules.PartitionState{HeldUntil: state.HeldUntil}, Tasks: tasks}
	admitted := rules.PlanPartition(rested, now).MakeReady
	return append(admitted, slices.DeleteFunc(tasks, func(r *driver.Record) bool { return r.Reason != driver.Ready })...)
}
