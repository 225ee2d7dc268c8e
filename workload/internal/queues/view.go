package queues

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/timeorder"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
)

// View is a queue as it is shown to users.
//
// The reason that a store keeps is mechanical: a task is Held whenever it waits outside the ready index,
// and Ready even though its queue's gate is shut. Users want to know whether a limit holds a task or a
// worker is missing, which the view works out.
type View struct {
	Settings
	limit string    // on the whole queue, that keeps tasks from starting now
	until time.Time // when that next allows a start, if it is known

	wantToRun int // the queue's tasks that are running or due

	// What has been read of the queue's partitions. Any other's Held tasks count as held by its limits.
	partitions map[string]*partitionView
	allowed    map[driver.TaskID]*driver.Record // the Held tasks that those limits would let start
	hasSlowed  bool                             // a RetryAfter holds one of them
	isSampled  bool                             // see SamplePartitions
}

// The names of what can hold a task. They are fields of workload.Limits, but for the first two.
const (
	byPause                = "Paused"
	byRetryAfter           = "RetryAfter"
	byConcurrency          = "Concurrency"
	byRate                 = "Rate"
	byOrder                = "Ordered"
	byPartitionConcurrency = "PartitionConcurrency"
	byPartitionRate        = "PartitionRate"
)

// Views returns the view of each queue, by its name. counts are those of at least these queues, or nil if
// the caller has not read them.
func Views(ctx context.Context, c *client.Client, names []string, counts []driver.Count) (map[string]*View, error) {
	settings, now, err := readSettings(ctx, c, names)
	if err != nil {
		return nil, err
	}
	if counts == nil && slices.ContainsFunc(settings, func(s Settings) bool { return s.Limits.Concurrency > 0 || s.Limits.PartitionConcurrency > 0 }) {
		only := ""
		if len(names) == 1 {
			only = names[0]
		}
		counts, err = c.Counts(ctx, only)
		if err != nil {
			return nil, err
		}
	}
	running, due := map[string]int{}, map[string]int{}
	for _, count := range counts {
		if count.State == driver.Running {
			running[count.Queue] += count.Tasks
		} else if count.Reason == driver.Ready || count.Reason == driver.Held {
			due[count.Queue] += count.Tasks
		}
	}
	views := make(map[string]*View, len(names))
	for i, name := range names {
		views[name] = newView(settings[i], running[name], due[name], now)
	}
	return views, nil
}

func newView(s Settings, running, due int, now time.Time) *View {
	v, rate := &View{Settings: s, wantToRun: running + due}, s.entry.Gate.Rate
	v.partitions, v.allowed = map[string]*partitionView{}, map[driver.TaskID]*driver.Record{}
	switch {
	case s.Limits.Concurrency > 0 && running >= s.Limits.Concurrency:
		v.limit = byConcurrency
	// At a high rate a few starts are allowed at nearly every moment, so having used half the burst counts.
	case rate.Interval > 0 && rate.Allows(s.entry.PaidUntil, now) <= rate.Burst/2:
		v.limit = byRate
		if rate.Allows(s.entry.PaidUntil, now) == 0 {
			v.until = rate.Next(s.entry.PaidUntil)
		}
	}
	return v
}

// Wait is why a task waits.
type Wait struct {
	Reason driver.Reason
	HeldBy []string
	Until  time.Time // before which the limits let it not start, if that is known
}

// Reason returns why the tasks with a stored reason wait, but for those that are [View.Allowed].
func (v *View) Reason(stored driver.Reason) driver.Reason {
	return v.WaitOf(&driver.Record{Reason: stored}).Reason
}

// WaitOf returns why one of the queue's tasks waits.
func (v *View) WaitOf(r *driver.Record) Wait {
	if r.Reason != driver.Ready && r.Reason != driver.Held {
		return Wait{Reason: r.Reason}
	}
	w := Wait{Reason: driver.Ready}
	if r.Reason == driver.Held && v.allowed[r.ID] == nil {
		w.HeldBy = v.partitionLimits()
		if p := v.partitions[r.Partition]; p != nil && len(w.HeldBy) > 0 {
			w.HeldBy, w.Until = p.narrow(w.HeldBy, r), p.until
		}
	}
	if v.limit != "" {
		w.HeldBy, w.Until = append(w.HeldBy, v.limit), timeorder.Later(w.Until, v.until)
	}
	if len(w.HeldBy) > 0 {
		w.Reason = driver.Held
	}
	if v.Paused {
		w.HeldBy = append(w.HeldBy, byPause)
	}
	return w
}

// Allowed returns the tasks that are stored as Held and shown as Ready, although Reason says Held.
func (v *View) Allowed() []*driver.Record {
	if v.limit != "" || v.Reason(driver.Held) != driver.Held {
		return nil
	}
	return slices.Collect(maps.Values(v.allowed))
}

// partitionLimits returns those that may hold one of the queue's tasks.
func (v *View) partitionLimits() (names []string) {
	if v.Limits.Ordered {
		names = append(names, byOrder)
	} else if limit := v.Limits.PartitionConcurrency; limit > 0 && (v.wantToRun > limit || v.hasSlowed) {
		names = append(names, byPartitionConcurrency)
	}
	if v.Limits.PartitionRate.Starts > 0 {
		names = append(names, byPartitionRate)
	}
	return names
}

// WithSettings returns the names of the queues that are paused or have limits.
func WithSettings(ctx context.Context, c *client.Client) (names []string, err error) {
	filter := driver.EntryFilter{Space: driver.QueueSpace, Limit: client.BatchSize}
	for {
		entries, err := c.ListEntries(ctx, filter)
		for _, entry := range entries {
			if s := decodeSettings(entry); s.Paused || s.Limits != (Limits{}) {
				names = append(names, entry.Name)
			}
		}
		if err != nil || len(entries) < filter.Limit {
			return names, err
		}
		filter.After = entries[len(entries)-1].Name
	}
}
