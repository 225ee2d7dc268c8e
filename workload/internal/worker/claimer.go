package worker

import (
	"cmp"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
)

// claimer takes tasks from the store for the free slots. It makes one claim at a time, for all the queues
// that have tasks, so neither the calls nor the bytes in flight grow with the number of queues.
type claimer struct{ *Worker }

func (c *claimer) run() {
	defer c.Pool.EndReservations()
	defer c.backlog.stopAlarms()
	for c.saver.awaitCapacity(c.working, c.pace.next().tasks) {
		terms := c.pace.next()
		if queues := c.backlog.take(terms.tasks); len(queues) > 0 {
			next := claim{Worker: c.Worker, parts: c.plan(queues, terms.tasks)}
			next.run(terms)
			continue
		}
		select {
		case <-c.backlog.hasWork:
		case <-c.working.Done():
		}
	}
}

// plan shares so many tasks among the queues that have free slots.
//
// Each queue adds to the cost of a claim. So one that keeps filling its limit gets a larger
// part each time, and those that no longer fit wait for the next claim. Queues without a known backlog go
// first, so that one task in a quiet queue does not wait for a thousand busy ones.
func (c *claimer) plan(queues []queueSnapshot, tasks int) (parts []*queueClaim) {
	share := max(tasks/len(queues), 1)
	slices.SortStableFunc(queues, func(a, b queueSnapshot) int { return cmp.Compare(min(a.lastClaimSize, 1), min(b.lastClaimSize, 1)) })
	for i, q := range queues {
		if tasks == 0 {
			c.backlog.putBack(queues[i:])
			break
		}
		part := c.reserve(q)
		if part == nil {
			continue
		}
		part.Limit = min(part.Limit, max(share, 4*q.lastClaimSize), tasks)
		tasks -= part.Limit
		parts = append(parts, part)
	}
	return parts
}

// reserve returns the most that a claim may take from a queue, or nil if that is nothing.
func (c *claimer) reserve(q queueSnapshot) *queueClaim {
	bounds := c.leaseBoundsOf(q)
	leasesLeft := bounds.total - q.leases
	if leasesLeft <= 0 {
		return nil // the end of a lease lists the queue again
	}
	capacity, freeSlots := c.Pool.Reserve(q.queue, bounds.waiting)
	if capacity == 0 {
		return nil // and so does the pool, when a slot is free
	}
	return &queueClaim{
		QueueClaim: driver.QueueClaim{Queue: q.queue, Kinds: q.kinds, Limit: min(capacity, leasesLeft)},
		capacity:   capacity, freeSlots: freeSlots, limitedLately: q.limitedLately,
	}
}
