package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Those who lease a task by hand make the same claim as the claimer does, so the same limits bind them.

// Terms is who wants a lease, and for how long.
type Terms struct {
	Owner  string
	Length time.Duration
}

// AcquireNext leases the next ready task of a kind, from the given queue or else from any other. It
// returns [rules.ErrNotReady] if there is none.
func (w *Worker) AcquireNext(ctx context.Context, first driver.Source, terms Terms) (*driver.Record, error) {
	if err := w.catchUpIfUnstarted(ctx); err != nil {
		return nil, err
	}
	if r, _, err := w.claimOne(ctx, first, "", terms); r != nil || err != nil {
		return r, err
	}
	notice, err := w.Client.Poll(ctx, []string{first.Kind})
	if err == nil && w.isBehind(notice) {
		err = w.Upkeep.CatchUp(ctx)
		if err == nil {
			notice, err = w.Client.Poll(ctx, []string{first.Kind})
		}
	}
	if err != nil {
		return nil, err
	}
	for _, source := range notice.Ready {
		if r, _, err := w.claimOne(ctx, source, "", terms); r != nil || err != nil {
			return r, err
		}
	}
	return nil, rules.ErrNotReady
}

// isBehind reports whether a poll shows upkeep to be due.
func (w *Worker) isBehind(n driver.Notice) bool {
	wakeAt := n.WakeAt
	for _, at := range n.EntryWakeAt {
		wakeAt = driver.Earliest(wakeAt, at)
	}
	return n.Marked || driver.Reached(wakeAt, w.Client.Now())
}

// Acquire leases a task by its ID, or says why it cannot.
func (w *Worker) Acquire(ctx context.Context, id driver.TaskID, terms Terms) (*driver.Record, error) {
	if err := w.catchUpIfUnstarted(ctx); err != nil {
		return nil, err
	}
	for tries := 0; ; tries++ {
		if err := client.BackOff(ctx, tries); err != nil {
			return nil, err
		}
		r, err := w.makeReady(ctx, id)
		if err != nil {
			return nil, err
		}
		leased, gated, err := w.claimOne(ctx, driver.Source{Kind: r.Kind, Queue: r.Queue}, id, terms)
		switch {
		case leased != nil || err != nil:
			return leased, err
		case gated:
			return nil, fmt.Errorf("%w: queue %q is paused or at one of its limits", rules.ErrNotReady, r.Queue)
		}
	}
}

// makeReady does whatever upkeep stands between a task and a claim, and returns its record.
func (w *Worker) makeReady(ctx context.Context, id driver.TaskID) (*driver.Record, error) {
	reading, err := w.Client.Get(ctx, id)
	r := reading.Record
	if err == nil && rules.IsDue(r, reading.Now) {
		r, err = w.Client.Update(ctx, id, &rules.Command{Verb: rules.Tick})
	}
	if err == nil && r.Reason == driver.Held {
		err = w.Balancer.Prefer(ctx, r)
		if err == nil {
			reading, err = w.Client.Get(ctx, id)
			r = reading.Record
		}
	}
	if err != nil {
		return nil, err
	}
	return r, rules.CheckReady(r)
}

// claimOne returns nil if it gets no task, and then whether the queue's gate was the reason.
func (w *Worker) claimOne(ctx context.Context, from driver.Source, only driver.TaskID, terms Terms) (r *driver.Record, gated bool, err error) {
	if ctx.Err() != nil {
		return nil, false, rules.ContextError(ctx)
	}
	// If the caller gave up midway, the store would grant the lease all the same, and to nobody.
	ctx, cancel := lifecycle.Outlast(ctx)
	defer cancel()
	claim := driver.Claim{
		Queues: []driver.QueueClaim{{Queue: from.Queue, Kinds: []string{from.Kind}, Limit: 1, Only: only}},
		Owner:  terms.Owner, Lease: terms.Length, Version: ident.NewVersion(),
	}
	claimed, err := w.Client.Claim(ctx, claim)
	if client.IsTransient(err) {
		claim.Again = true
		claimed, _ = w.Client.Claim(ctx, claim) // if this finds nothing, the first error stands
	}
	if len(claimed.Records) == 0 {
		return nil, len(claimed.Gated) > 0, err
	}
	r = &claimed.Records[0]
	if r.Partition != "" && !rules.HasTurn(r) {
		_ = w.Balancer.RefillNow(ctx, r) // the lease stands, and its end refills the partition too
	}
	return r, false, nil
}

// catchUpIfUnstarted does the store's upkeep, twice a second at most, for a scheduler that does not do it
// in the background.
func (w *Worker) catchUpIfUnstarted(ctx context.Context) error {
	now, last := w.Host.Clock.Now(), w.caughtUp.Load()
	if w.started.Load() && w.working.Err() == nil || last != nil && now.Sub(*last) < 500*time.Millisecond {
		return nil
	}
	if !w.caughtUp.CompareAndSwap(last, &now) {
		return nil
	}
	return w.Upkeep.CatchUp(ctx)
}
