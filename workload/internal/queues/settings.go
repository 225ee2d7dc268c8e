// Package queues keeps each queue's pause and limits in the store, and holds its partitions to them.
//
// The limits on a whole queue are its [driver.Gate], which the store checks in each claim. The limits on
// partitions are kept by the [Balancer], which lets only as many of a partition's tasks be ready as may
// start. The others are held outside the ready index, where no claim has to scan past them.
package queues

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/laterfields"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Rate is workload.Rate.
type Rate struct {
	Starts int           `json:"starts,omitempty"`
	Per    time.Duration `json:"per,omitempty"`
	Burst  int           `json:"burst,omitempty"`
}

// ForStore returns the rate as a store and the rules take it. The interval is rounded up, so that the
// rate is never passed.
func (r Rate) ForStore() driver.Rate {
	if r.Starts == 0 {
		return driver.Rate{}
	}
	interval := (r.Per-1)/time.Duration(r.Starts) + 1
	if r.Burst > 0 {
		return driver.Rate{Interval: interval, Burst: r.Burst}
	}
	return driver.Rate{Interval: interval, Burst: max(int(min(float64(r.Starts)*float64(100*time.Millisecond)/float64(r.Per), 1e8)), 1)}
}

// Limits is workload.Limits.
type Limits struct {
	Concurrency          int  `json:"concurrency,omitempty"`
	Rate                 Rate `json:"rate,omitzero"`
	PartitionConcurrency int  `json:"partition_concurrency,omitempty"`
	PartitionRate        Rate `json:"partition_rate,omitzero"`
	Ordered              bool `json:"ordered,omitempty"`
}

func (l Limits) forPartitions() rules.PartitionLimits {
	return rules.PartitionLimits{Concurrency: l.PartitionConcurrency, Rate: l.PartitionRate.ForStore(), Ordered: l.Ordered}
}

// mostStartsAtOnce returns how many tasks the limits on the whole queue let one claim take.
func (l Limits) mostStartsAtOnce() int {
	return min(cmp.Or(l.Concurrency, math.MaxInt), cmp.Or(l.Rate.ForStore().Burst, math.MaxInt))
}

// mostStartsInAPartition returns how many of a partition's tasks its limits ever let start together.
func (l Limits) mostStartsInAPartition() int {
	if l.Ordered {
		return 1
	}
	return Limits{Concurrency: l.PartitionConcurrency, Rate: l.PartitionRate}.mostStartsAtOnce()
}

// Settings is what a queue's entry holds. A queue without an entry has the zero Settings.
type Settings struct {
	Paused bool   `json:"paused"`
	Limits Limits `json:"limits"`

	// Rebalancing is set from a change of the partition limits until every partition has been held to the
	// new ones. Nothing is claimed meanwhile, since some ready tasks may no longer be allowed to start.
	// Each such change has a number of its own.
	Rebalancing int64 `json:"rebalancing"`

	entry driver.Entry
}

// rebalanceTakeover is how long a process that changes limits has before another helps it, or goes on in
// its place.
const rebalanceTakeover = 5 * time.Second

func queueKey(name string) driver.EntryKey {
	return driver.EntryKey{Space: driver.QueueSpace, Name: name}
}

// partitionsOf selects the entries of a queue's partitions. Each that has a ready task has one.
func partitionsOf(queue string, limit int) driver.EntryFilter {
	return driver.EntryFilter{Space: driver.PartitionSpace, Prefix: queue + driver.PartitionSeparator, Limit: limit}
}

// queryOf asks for the front of the partition whose entry has the name.
func queryOf(name string, limit int) driver.PartitionQuery {
	queue, partition, _ := strings.Cut(name, driver.PartitionSeparator)
	return driver.PartitionQuery{Queue: queue, Partition: partition, Limit: limit}
}

func decodeSettings(entry driver.Entry) Settings {
	s := Settings{entry: entry}
	_ = json.Unmarshal(entry.Data, &s) // see readSettings
	return s
}

// write returns the change that stores the settings in place of those that were read. It keeps any
// fields that a later release has added, and among the limits too unless those have been set anew.
func (s *Settings) write(now time.Time) driver.Change {
	var members, read laterfields.Members
	_ = json.Unmarshal(s.entry.Data, &read) // there may be none
	known, _ := laterfields.Encode(s, read)
	_ = json.Unmarshal(known, &members)
	if read["limits"] != nil && decodeSettings(s.entry).Limits == s.Limits {
		members["limits"] = read["limits"]
	}

	entry := driver.Entry{EntryKey: s.entry.EntryKey, Version: ident.NewVersion()}
	entry.Data, _ = json.Marshal(members)
	entry.Gate = driver.Gate{Closed: s.Paused || s.Rebalancing != 0, Concurrency: s.Limits.Concurrency, Rate: s.Limits.Rate.ForStore()}
	if s.Rebalancing != 0 {
		entry.WakeAt = now.Add(rebalanceTakeover)
	}
	return driver.Change{Entries: []driver.EntryWrite{{Entry: entry, Expect: s.entry.Version}}}
}

// readSettings returns the settings of each queue, and the store's time. Settings that are damaged read
// as none, but keep their gate, and can be set anew.
func readSettings(ctx context.Context, c *client.Client, names []string) (all []Settings, now time.Time, err error) {
	for part := range slices.Chunk(names, client.BatchSize) {
		keys := make([]driver.EntryKey, len(part))
		for i, name := range part {
			keys[i] = queueKey(name)
		}
		var entries []driver.Entry
		entries, now, err = c.Entries(ctx, keys)
		if err != nil {
			return nil, now, err
		}
		for i, entry := range entries {
			entry.EntryKey = keys[i]
			all = append(all, decodeSettings(entry))
		}
	}
	return all, now, nil
}

// LimitsOf reads a queue's limits.
func LimitsOf(ctx context.Context, c *client.Client, queue string) (Limits, error) {
	settings, _, err := readSettings(ctx, c, []string{queue})
	if err != nil {
		return Limits{}, err
	}
	return settings[0].Limits, nil
}
