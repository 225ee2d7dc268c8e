package queues

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/mark"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// partitionView is what holds the tasks of one partition.
type partitionView struct {
	isSlowed        bool          // by a task's RetryAfter
	places, permits int           // how many starts its concurrency allows, and its rate
	next            driver.TaskID // of an ordered partition in which no task has the turn
	until           time.Time
}

// narrow returns those of the limits on partitions that hold the task.
func (p *partitionView) narrow(limits []string, r *driver.Record) []string {
	if p.isSlowed {
		return []string{byRetryAfter}
	}
	binding := slices.DeleteFunc(slices.Clone(limits), func(name string) bool {
		return name == byOrder && r.ID == p.next ||
			name == byPartitionConcurrency && p.places > p.permits ||
			name == byPartitionRate && p.permits > p.places
	})
	if len(binding) == 0 { // the partition has changed since the task was read
		return limits
	}
	return binding
}

const (
	tasksPerRead = 20_000 // of those that wait, in all the partitions of one call

	// These keep a queue's figures quick.
	tasksPerSample      = 125
	partitionsPerSample = 25
	queuesPerSample     = 20
)

// ReadPartitions makes the views exact for the records, by reading the fronts of their partitions.
func ReadPartitions(ctx context.Context, c *client.Client, views map[string]*View, records []driver.Record) error {
	names := map[string]bool{}
	for i := range records {
		r := &records[i]
		v := views[r.Queue]
		if r.Reason == driver.Held && v != nil && v.Limits.forPartitions().Any() && v.partitions[r.Partition] == nil {
			names[driver.PartitionKey(r.Queue, r.Partition).Name] = true
		}
	}
	return readFronts(ctx, c, views, slices.Collect(maps.Keys(names)))
}

// SamplePartitions looks in the queues for tasks that their partitions' limits would let start. A partition
// has only as many ready tasks as the workers have asked for, so where workers are short, there are such tasks.
//
// It reads a bounded number of partitions. So that lists agree with counts, the views then keep to what it
// has found.
func SamplePartitions(ctx context.Context, c *client.Client, views map[string]*View, counts []driver.Count) error {
	hasHeld, hasReady := map[string]bool{}, map[string]bool{}
	for _, count := range counts {
		v := views[count.Queue]
		if count.Reason == driver.Held && !v.isSampled && v.limit == "" && v.Limits.forPartitions().Any() {
			hasHeld[count.Queue] = true
		}
		if count.Reason == driver.Ready {
			hasReady[count.Queue] = true
		}
	}
	if len(hasHeld) == 0 {
		return nil
	}
	marks, err := c.FirstMarks(ctx, partitionsPerSample)
	if err != nil {
		return err
	}
	queues := slices.Sorted(maps.Keys(hasHeld))
	for _, queue := range queues[:min(len(queues), queuesPerSample)] {
		if err := views[queue].samplePartitions(ctx, c, marks, hasReady[queue]); err != nil {
			return err
		}
	}
	for _, queue := range queues {
		views[queue].isSampled = true
	}
	return nil
}

func (v *View) samplePartitions(ctx context.Context, c *client.Client, marks []driver.Mark, hasReady bool) error {
	queue, atOnce := v.entry.Name, v.Limits.mostStartsInAPartition()
	filter := partitionsOf(queue, min(max(tasksPerSample/atOnce, 1), partitionsPerSample))
	names := map[string]bool{}
	// A partition that has been planned, and has room for more, has a ready task. If the queue has too few
	// tasks to reach a limit, it is the other way round: the sample looks for those that a RetryAfter holds.
	if hasReady && atOnce > 1 || len(v.partitionLimits()) == 0 {
		entries, err := c.ListEntries(ctx, filter)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			names[entry.Name] = true
		}
	}
	for _, stored := range marks { // of those that nobody has planned yet
		m := mark.Decode(stored)
		if m.Topic == mark.Partition && strings.HasPrefix(m.Subject, filter.Prefix) && len(names) < filter.Limit {
			names[m.Subject] = true
		}
	}
	return readFronts(ctx, c, map[string]*View{queue: v}, slices.Collect(maps.Keys(names)))
}

// readFronts adds the named partitions to their views.
func readFronts(ctx context.Context, c *client.Client, views map[string]*View, names []string) error {
	if len(names) == 0 {
		return nil
	}
	queries := make([]driver.PartitionQuery, len(names))
	for i, name := range names {
		q := queryOf(name, min(tasksPerRead/len(names), client.BatchSize))
		limits := views[q.Queue].Limits
		q.Ordered, q.Limit = limits.Ordered, min(q.Limit, limits.mostStartsInAPartition())
		queries[i] = q
	}
	fronts, now, err := c.Partitions(ctx, queries)
	for i := range fronts {
		views[queries[i].Queue].addPartition(queries[i].Partition, &fronts[i], now)
	}
	return err
}

// addPartition asks the rules what the partition would admit if there were workers for every task.
func (v *View) addPartition(name string, front *driver.Partition, now time.Time) {
	limits := v.Limits.forPartitions()
	input := rules.Partition{Limits: limits, Tasks: new(request).tasksOf(front), Want: math.MaxInt}
	_ = json.Unmarshal(front.Entry.Data, &input.State) // there may be none
	plan := rules.PlanPartition(input, now)
	if !v.isSampled {
		v.hasSlowed = v.hasSlowed || !plan.State.HeldUntil.IsZero()
		for _, task := range plan.MakeReady {
			v.allowed[task.ID] = task
		}
	}

	p := &partitionView{
		isSlowed: !plan.State.HeldUntil.IsZero(), until: plan.State.HeldUntil,
		places: cmp.Or(limits.Concurrency, math.MaxInt), permits: limits.Rate.Allows(plan.State.PaidUntil, now),
	}
	if limits.Ordered {
		p.places = 1
		if len(front.Active) == 0 && len(front.Waiting) > 0 {
			p.next = front.Waiting[0].ID
		}
	}
	for i := range front.Active {
		if front.Active[i].State == driver.Running {
			p.places = max(p.places-1, 0)
		}
	}
	if p.permits == 0 {
		p.until = timeorder.Later(p.until, limits.Rate.Next(plan.State.PaidUntil))
	}
	v.partitions[name] = p
}
