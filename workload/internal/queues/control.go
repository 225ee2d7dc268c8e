package queues

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/upkeep"
)

// SetPaused pauses or resumes a queue.
func (b *Balancer) SetPaused(ctx context.Context, queue string, paused bool) error {
	_, err := b.edit(ctx, queue, func(s *Settings) bool {
		changed := s.Paused != paused
		s.Paused = paused
		return changed
	})
	return err
}

// SetLimits stores a queue's limits, and returns once they bind every later claim.
func (b *Balancer) SetLimits(ctx context.Context, queue string, limits Limits) error {
	settings, err := b.edit(ctx, queue, func(s *Settings) bool {
		if s.Limits.forPartitions() != limits.forPartitions() {
			s.Rebalancing = ident.NewVersion()
		}
		changed := s.Limits != limits
		s.Limits = limits
		return changed
	})
	if err != nil || settings.Rebalancing == 0 {
		return err
	}
	return b.rebalanceQueue(ctx, queue, settings.Rebalancing)
}

// edit changes a queue's settings, if change reports that there is anything to change, and returns them.
func (b *Balancer) edit(ctx context.Context, queue string, change func(*Settings) bool) (Settings, error) {
	defer b.forgetSettings(queue)
	var settings Settings
	err := client.UntilDone(ctx, func() (bool, error) {
		read, now, err := readSettings(ctx, b.client, []string{queue})
		if err != nil {
			return false, err
		}
		settings = read[0]
		if !change(&settings) {
			return true, b.client.Confirm(ctx)
		}
		write := settings.write(now)
		return b.client.Apply(ctx, &write)
	})
	return settings, err
}

// rebalanceQueue holds each of a queue's partitions to its limits, and then opens its gate, unless the
// limits have been changed again meanwhile. A partition without an entry has nothing ready.
func (b *Balancer) rebalanceQueue(ctx context.Context, queue string, change int64) error {
	filter := partitionsOf(queue, client.BatchSize)
	for {
		entries, err := b.client.ListEntries(ctx, filter)
		if err != nil {
			return err
		}
		var all requests
		for _, entry := range entries {
			all.get(entry.Name).mustWrite = true
		}
		if err := b.rebalanceUntilDone(ctx, all); err != nil {
			return err
		}
		if len(entries) < filter.Limit {
			break
		}
		filter.After = entries[len(entries)-1].Name
	}
	_, err := b.edit(ctx, queue, func(s *Settings) bool {
		if s.Rebalancing != change {
			return false
		}
		s.Rebalancing = 0
		return true
	})
	return err
}

// DueQueues is the chore that finishes a change of limits whose process has died, or given up.
type DueQueues struct{ *Balancer }

// NeededAt implements [upkeep.Chore].
func (DueQueues) NeededAt(n *driver.Notice) time.Time { return n.EntryWakeAt[driver.QueueSpace] }

// Do implements [upkeep.Chore].
func (d DueQueues) Do(ctx context.Context) (time.Time, error) {
	due, err := d.client.DueEntries(ctx, driver.DueEntries{Space: driver.QueueSpace, Limit: 1})
	if err != nil || len(due.Items) == 0 {
		return due.Next, err
	}
	settings := decodeSettings(due.Items[0])
	if settings.Rebalancing == 0 {
		return due.Next, nil // it is due for something that a later release knows
	}
	return upkeep.AtOnce, d.rebalanceQueue(ctx, due.Items[0].Name, settings.Rebalancing)
}
