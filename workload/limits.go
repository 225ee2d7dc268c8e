package workload

import (
	"cmp"
	"fmt"
	"time"

	"github.com/belfry-go/belfry/workload/internal/queues"
)

// Limits bounds how a queue's tasks start, in the whole fleet. Zero fields are no limit. The limits on
// partitions bind only the tasks that have a TaskOptions.Partition.
//
// A place under a limit is held by a lease, so a worker that crashes frees it when the lease ends.
type Limits struct {
	Concurrency int  // running at once
	Rate        Rate // of starts, retries included

	// The same two, for each partition. If the queue has any limit on partitions, a task that fails with
	// [belfry.RetryAfter] holds its whole partition for that long.
	PartitionConcurrency int
	PartitionRate        Rate

	// Ordered runs each partition's tasks one at a time, in the order submitted, whatever their priorities.
	// A task that is scheduled, backing off, snoozed or suspended keeps its turn.
	Ordered bool
}

// Rate allows Starts in each Per. In any span of time, starts number at most Burst plus the rate's share
// of that span.
type Rate struct {
	Starts int
	Per    time.Duration
	Burst  int // a tenth of a second's worth by default, and at least 1
}

func (l Limits) stored() queues.Limits {
	return queues.Limits{
		Concurrency: l.Concurrency, Rate: queues.Rate(l.Rate),
		PartitionConcurrency: l.PartitionConcurrency, PartitionRate: queues.Rate(l.PartitionRate), Ordered: l.Ordered,
	}
}

func limitsOf(l queues.Limits) Limits {
	return Limits{l.Concurrency, Rate(l.Rate), l.PartitionConcurrency, Rate(l.PartitionRate), l.Ordered}
}

// maxLimit keeps a limit within what every store and platform can count.
const maxLimit = 1_000_000_000

func (l Limits) check() error {
	switch {
	case l.Concurrency < 0 || l.Concurrency > maxLimit:
		return fmt.Errorf("workload: Limits.Concurrency is %d: give 1 to %d, or 0 for no limit", l.Concurrency, maxLimit)
	case l.PartitionConcurrency < 0 || l.PartitionConcurrency > maxLimit:
		return fmt.Errorf("workload: Limits.PartitionConcurrency is %d: give 1 to %d, or 0 for no limit", l.PartitionConcurrency, maxLimit)
	case l.Ordered && l.PartitionConcurrency > 1:
		return fmt.Errorf("workload: Limits.PartitionConcurrency of %d contradicts Ordered, which runs one task at a time", l.PartitionConcurrency)
	}
	return cmp.Or(l.Rate.check("Limits.Rate"), l.PartitionRate.check("Limits.PartitionRate"))
}

func (r Rate) check(field string) error {
	const longestBurst = 100 * 365 * 24 * time.Hour
	switch {
	case r == Rate{}:
		return nil
	case r.Starts < 1 || r.Per <= 0:
		return fmt.Errorf("workload: %s has Starts %d and Per %v: give both, above zero, or leave the whole Rate zero for no limit", field, r.Starts, r.Per)
	case r.Burst < 0 || r.Burst > maxLimit:
		return fmt.Errorf("workload: %s.Burst is %d: give 1 to %d, or 0 for the default", field, r.Burst, maxLimit)
	case r.Per/time.Duration(r.Starts) < time.Microsecond:
		return fmt.Errorf("workload: %s is over a million starts a second, which is no limit: leave it zero", field)
	}
	if stored := queues.Rate(r).ForStore(); stored.Interval > longestBurst/time.Duration(stored.Burst) {
		return fmt.Errorf("workload: %s would take over a hundred years to allow its Burst again", field)
	}
	return nil
}
