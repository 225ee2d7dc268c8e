package queues

import (
	"context"
	"slices"
	"time"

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
	limit string // on the whole queue, that keeps tasks from starting now

	wantToRun int // the queue's tasks that are running or due
}

// The names of what can hold a task. They are fields of workload.Limits, but for the first.
const (
	byPause                = "Paused"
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
	switch {
	case s.Limits.Concurrency > 0 && running >= s.Limits.Concurrency:
		v.limit = byConcurrency
	// At a high rate a few starts are allowed at nearly every moment, so having used half the burst counts.
	case rate.Interval > 0 && rate.Allows(s.entry.PaidUntil, now) <= rate.Burst/2:
		v.limit = byRate
	}
	return v
}

// Reason returns why a task waits, given its stored reason, and the names of what holds it if anything does.
func (v *View) Reason(stored driver.Reason) (reason driver.Reason, heldBy []string) {
	if stored != driver.Ready && stored != driver.Held {
		return stored, nil
	}
	if stored == driver.Held {
		heldBy = v.partitionLimits()
	}
	if v.limit != "" {
		heldBy = append(heldBy, v.limit)
	}
	reason = driver.Ready
	if len(heldBy) > 0 {
		reason = driver.Held
	}
	if v.Paused {
		heldBy = append(heldBy, byPause)
	}
	return reason, heldBy
}

func (v *View) partitionLimits() (names []string) {
	if v.Limits.Ordered {
		names = append(names, byOrder)
	} else if limit := v.Limits.PartitionConcurrency; limit > 0 && v.wantToRun > limit {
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
