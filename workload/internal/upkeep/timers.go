package upkeep

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Timers is the chore that applies the passing of time to tasks: RunAt, backoff, deadlines, expired
// leases, and the end of a parent's retention.
type Timers struct{ Client *client.Client }

// NeededAt implements [Chore].
func (Timers) NeededAt(n *driver.Notice) time.Time { return n.WakeAt }

// Do implements [Chore].
func (t Timers) Do(ctx context.Context) (time.Time, error) {
	due, err := t.Client.Due(ctx, client.BatchSize)
	if err != nil {
		return time.Time{}, err
	}
	// They join their queues in this order.
	slices.SortFunc(due.Items, func(a, b driver.Record) int {
		return cmp.Or(a.WakeAt.Compare(b.WakeAt), cmp.Compare(a.ID, b.ID))
	})
	ticks, err := t.Client.Ticks(ctx, due.Items)
	if err != nil {
		return time.Time{}, err
	}
	changes := make([]driver.Change, 0, len(due.Items))
	for i := range due.Items {
		if r := &due.Items[i]; r.State.Terminal() {
			changes = append(changes, rules.Delete(r))
		} else if change, err := t.Client.Propose(r, &ticks[i], due.Now); err == nil {
			changes = append(changes, change)
		}
	}
	applied, err := t.Client.ApplyAll(ctx, changes)
	return NextBatch(due, applied), err
}

// NextBatch returns when to read again, after writing to a batch of things that were due.
func NextBatch[T any](due driver.Due[T], applied []bool) time.Time {
	switch {
	case len(due.Items) >= client.BatchSize && slices.Contains(applied, true):
		return AtOnce
	case slices.Contains(applied, false):
		return driver.Earliest(due.Next, Shortly(due.Now))
	}
	return due.Next
}
