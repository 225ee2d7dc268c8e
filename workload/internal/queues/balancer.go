package queues

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/mark"
	"github.com/belfry-go/belfry/workload/internal/upkeep"
)

// Balancer keeps the right tasks of each partition ready. It reads the front of a partition, asks
// rules.PlanPartition, and writes the answer together with a new version of the partition's entry, so
// that of two processes which plan at once only one succeeds.
//
// It looks at a partition when a mark says that one of its tasks has changed, when a claim has taken
// some, when an attempt ends, and when the time in its entry comes. It is safe for concurrent use.
type Balancer struct {
	Turns  Turns
	Leaser Leaser // set it before first use
	client *client.Client

	planning planning
	ahead    lookAhead

	mu       sync.Mutex
	settings map[string]Settings // each write checks that these are still current
	refills  map[string]int      // how many tasks each partition should have ready, by its entry's name
}

// NewBalancer returns a balancer, whose chores and marks the caller adds to the upkeep.
func NewBalancer(c *client.Client) *Balancer {
	return &Balancer{Turns: Turns{client: c}, client: c, settings: map[string]Settings{}}
}

// HandleMarks is the [upkeep.MarkHandler] for partitions.
func (b *Balancer) HandleMarks(ctx context.Context, marks []mark.Mark) (done int, err error) {
	var all requests
	for _, m := range marks {
		r := all.get(m.Subject)
		r.change.DoneMarks = append(r.change.DoneMarks, m.ID)
		r.holdUntil(m.HeldUntil())
		if at := m.WithdrawnAt(); !at.IsZero() {
			r.withdrawn = append(r.withdrawn, at)
		}
		// Once the mark is gone, a plan that was made before its task could be seen must not succeed.
		r.mustWrite, r.mayBeDone = true, m.FromNotice
	}
	err = b.rebalance(ctx, all)
	for _, r := range all.list {
		if r.applied {
			done += len(r.change.DoneMarks)
		}
	}
	return done, err
}

// HandOver applies changes that each end an attempt at a task with a partition, and reports which. Where
// it can, it passes the task's place on in the same commit. Otherwise the change's mark does so later.
//
// wants has, for each change, the share of its partition in the claim that brought the task.
func (b *Balancer) HandOver(ctx context.Context, changes []driver.Change, wants []int) ([]bool, error) {
	var all requests
	requestOf := make([]*request, len(changes))
	for i, change := range changes {
		task := change.Writes[0]
		r := all.get(driver.PartitionKey(task.Queue, task.Partition).Name)
		change.Marks = slices.DeleteFunc(slices.Clone(change.Marks), func(stored driver.Mark) bool {
			m := mark.Decode(stored)
			if m.Topic == mark.Partition {
				r.holdUntil(m.HeldUntil())
			}
			return m.Topic == mark.Partition
		})
		client.Merge(&r.change, change)
		r.want, r.mustWrite = max(r.want, min(len(r.change.Writes), wants[i])), true
		requestOf[i] = r
	}
	if err := b.rebalanceUnlessBusy(ctx, all); err != nil { // an outcome must not wait behind a chore
		return nil, err
	}

	applied := make([]bool, len(changes))
	var refused []driver.Change
	var places []int
	for i, r := range requestOf {
		applied[i] = r.applied
		if !r.applied {
			refused, places = append(refused, changes[i]), append(places, i)
		}
	}
	withMarks, err := b.client.ApplyAll(ctx, refused)
	for i, ok := range withMarks {
		applied[places[i]] = ok
	}
	return applied, err
}

// Prefer admits a held task that someone is about to lease by its ID, if its partition's limits allow.
func (b *Balancer) Prefer(ctx context.Context, task *driver.Record) error {
	var all requests
	all.get(driver.PartitionKey(task.Queue, task.Partition).Name).prefer = task
	return b.rebalance(ctx, all)
}

// Refill asks for so many of a partition's tasks to be ready, now that a claim has taken some. It is a
// hint, which does not wait: if this process dies, the end of the claim's leases leaves a mark.
func (b *Balancer) Refill(task *driver.Record, want int) {
	b.addRefill(driver.PartitionKey(task.Queue, task.Partition).Name, want)
}

func (b *Balancer) addRefill(name string, want int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refills == nil {
		b.refills = map[string]int{}
	}
	b.refills[name] = max(b.refills[name], want)
}

// RefillNow is Refill of one task, for a scheduler that may not be doing its chores.
func (b *Balancer) RefillNow(ctx context.Context, task *driver.Record) error {
	b.Refill(task, 1)
	return b.rebalance(ctx, requests{})
}

// takeRefills adds the refills that wait to a batch that is about to be planned.
func (b *Balancer) takeRefills(all *requests) {
	b.mu.Lock()
	refills := b.refills
	b.refills = nil
	b.mu.Unlock()
	for name, want := range refills {
		r := all.get(name)
		r.want, r.isRefill = max(r.want, want), true
	}
}

// keepRefills keeps the refills of a batch that were not written, for the next.
func (b *Balancer) keepRefills(all requests) {
	for _, r := range all.list {
		if r.isRefill && !r.applied {
			b.addRefill(r.name, r.want)
		}
	}
}

func (b *Balancer) hasRefills() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.refills) > 0
}

// Refills is the chore that does the refills which no other batch has taken along.
type Refills struct{ *Balancer }

// NeededAt implements [upkeep.Chore]. Any notice will do, and a claim sends one after its refills.
func (r Refills) NeededAt(*driver.Notice) time.Time {
	if r.hasRefills() {
		return upkeep.AtOnce
	}
	return time.Time{}
}

// Do implements [upkeep.Chore].
func (r Refills) Do(ctx context.Context) (next time.Time, err error) {
	err = r.rebalance(ctx, requests{})
	if r.hasRefills() {
		next = upkeep.Shortly(r.client.Now())
	}
	return next, err
}

// DuePartitions is the chore that looks at the partitions whose rate or RetryAfter has let time pass.
type DuePartitions struct{ *Balancer }

// NeededAt implements [upkeep.Chore].
func (DuePartitions) NeededAt(n *driver.Notice) time.Time {
	return n.EntryWakeAt[driver.PartitionSpace]
}

// Do implements [upkeep.Chore].
func (d DuePartitions) Do(ctx context.Context) (time.Time, error) {
	due, err := d.client.DueEntries(ctx, driver.DueEntries{Space: driver.PartitionSpace, Limit: client.BatchSize})
	if err != nil || len(due.Items) == 0 {
		return due.Next, err
	}
	var all requests
	for _, entry := range due.Items {
		all.get(entry.Name).mustWrite = true
	}
	err = d.rebalance(ctx, all)
	applied := make([]bool, len(due.Items))
	for i := range applied {
		applied[i] = all.list[i].applied
	}
	return upkeep.NextBatch(due, applied), err
}

// maxCachedSettings bounds the cache, since queues may be named after data.
const maxCachedSettings = 10_000

// settingsOf returns the settings of the requests' queues, as this process last read them.
func (b *Balancer) settingsOf(ctx context.Context, list []*request) (map[string]Settings, error) {
	found := map[string]Settings{}
	var missing []string
	b.mu.Lock()
	for _, r := range list {
		if _, seen := found[r.queue]; seen {
			continue
		}
		settings, cached := b.settings[r.queue]
		found[r.queue] = settings
		if !cached {
			missing = append(missing, r.queue)
		}
	}
	b.mu.Unlock()

	read, _, err := readSettings(ctx, b.client, missing)
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.settings) > maxCachedSettings {
		clear(b.settings)
	}
	for i, settings := range read {
		found[missing[i]], b.settings[missing[i]] = settings, settings
	}
	return found, err
}

// HasPartitionRate reports whether a queue had one when this process last balanced a partition of it.
func (b *Balancer) HasPartitionRate(queue string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.settings[queue].Limits.PartitionRate.Starts > 0
}

func (b *Balancer) forgetSettings(queue string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.settings, queue)
}
