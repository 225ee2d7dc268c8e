package worker

import (
	"cmp"
	"context"
	"slices"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// directClaim leases the next tasks of ordered partitions in the commit that gives them their turn. An ordered
// task then costs one commit in the place of two.
//
// It passes over the tasks that are ready in the store, so it is only for a queue in which none of those
// waits for a slot of this process. From the commit on, its tasks are like those of any claim.
type directClaim struct {
	claim
	request  driver.Claim // with which to ask again, if the reply is lost
	accepted []queues.Offer
}

// ApplyAndLease implements [queues.Leaser].
func (w *Worker) ApplyAndLease(ctx context.Context, changes []driver.Change, offers []queues.Offer) ([]bool, error) {
	isWorking := w.started.Load() && w.working.Err() == nil
	if len(offers) == 0 || w.InMemory || !isWorking || w.askingAgain.Load() > 0 || !w.Pool.Hold() {
		return w.Client.ApplyAll(ctx, changes)
	}
	defer w.Pool.Release()
	d := &directClaim{claim: claim{Worker: w}}
	d.accept(offers)
	if len(d.accepted) == 0 {
		return w.Client.ApplyAll(ctx, changes)
	}

	// If a drain ended the call at once, the store would grant the leases all the same, and to nobody.
	ctx, cancel := lifecycle.Outlast(ctx)
	defer cancel()
	w.leases.beginClaim(d.grant)
	began := w.Host.Clock.Now()
	applied, err := w.Client.ApplyAll(ctx, changes)
	if err != nil {
		w.askingAgain.Add(1)
		w.Pool.Go(d.askAgainAndStart)
		return nil, err
	}
	d.takeLeases(d.recordsOf(applied))
	d.startStopwatches(w.Host.Clock.Since(began))
	d.start()
	return applied, nil
}

// accept makes the writes of those offers lease their tasks that this process can start.
func (d *directClaim) accept(offers []queues.Offer) {
	terms := d.pace.next()
	d.grant = newGrant(d.Host.Clock.Now(), terms.lease)
	// The lease must not end in the store before it does here, however wrong the estimate of the store's clock.
	latest, isRecent := d.Client.LatestNow(terms.lease / 4)
	if !isRecent || len(offers) > terms.tasks {
		return
	}
	now := driver.Earliest(d.Client.Now(), latest)
	acquire := rules.Command{Verb: rules.Acquire, Owner: d.Host.Instance, Lease: latest.Add(terms.lease).Sub(now)}
	d.request = driver.Claim{Owner: d.Host.Instance, Lease: terms.lease, Version: ident.NewVersion()}

	byQueue := map[string][]queues.Offer{}
	for _, offer := range offers {
		byQueue[offer.Task.Queue] = append(byQueue[offer.Task.Queue], offer)
	}
	for queue, offers := range byQueue {
		part := d.partFor(queue, len(offers))
		if part == nil {
			continue
		}
		d.parts, d.request.Queues = append(d.parts, part), append(d.request.Queues, part.QueueClaim)
		for _, offer := range offers {
			if d.canStart(offer) && rules.Apply(offer.Task, &acquire, now) == nil {
				offer.Task.Version = d.request.Version
				d.accepted = append(d.accepted, offer)
			}
		}
	}
	slices.SortStableFunc(d.accepted, func(a, b queues.Offer) int { return cmp.Compare(b.Task.Priority, a.Task.Priority) })
}

// partFor returns a queue's part, or nil if not all of so many tasks fit. A claim then chooses among them.
func (d *directClaim) partFor(queue string, tasks int) *queueClaim {
	q, isCrowded := d.backlog.snapshot(queue)
	bounds := d.leaseBoundsOf(q)
	if d.Pool.Slots(queue) <= 1 || isCrowded || q.leases+tasks > bounds.total { // one slot is a sequence: see leaseBoundsOf
		return nil
	}
	if d.Pool.SpareCapacity(queue, bounds.waiting) < tasks {
		return nil
	}
	return &queueClaim{QueueClaim: driver.QueueClaim{Queue: queue, Limit: tasks}}
}

// canStart reports whether an offer has all that a claim would bring. A task that has run before may have a
// checkpoint, and one that has a single attempt must not risk waiting for a slot.
func (d *directClaim) canStart(offer queues.Offer) bool {
	r := offer.Task
	return offer.Payload != nil && r.Token == 0 && r.Spec.MaxAttempts != 1 && !r.Spec.AtMostOnce &&
		d.Runs(driver.Source{Kind: r.Kind, Queue: r.Queue})
}

func (d *directClaim) recordsOf(applied []bool) []driver.Record {
	records := make([]driver.Record, 0, len(d.accepted))
	for _, offer := range d.accepted {
		if applied[offer.Change] {
			r := *offer.Task
			r.Payload = offer.Payload
			records = append(records, r)
		}
	}
	return records
}

// askAgainAndStart follows a write that failed, and may have granted its leases all the same.
func (d *directClaim) askAgainAndStart() {
	defer d.askingAgain.Add(-1)
	d.takeLeases(d.askAgain(d.request).Records)
	d.start()
}

// takeLeases makes an attempt for each record, and counts the leases.
func (d *directClaim) takeLeases(records []driver.Record) {
	d.lease(records)
	for _, part := range d.parts {
		d.backlog.addLeases(part.Queue, len(part.tasks))
	}
}
