package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/alarm"
)

// backlog knows which queues may have tasks for this process, and whose turn it is to be claimed from.
// It also counts each queue's leases, since a queue that holds many gets no more.
type backlog struct {
	clock   clockwork.Clock
	hasWork alarm.Signal // to the claimer
	changed alarm.Signal // to awaitIdle

	mu      sync.Mutex
	queues  map[string]*queueBacklog // those that may have tasks, or that have leases
	toClaim []*queueBacklog          // to be claimed from, in turn
}

type queueBacklog struct {
	name   string
	kinds  []string // that may have ready tasks; empty if the queue has none. Replaced, never modified.
	leases int      // whose outcomes have not been recorded

	lastClaimSize int // tasks in its last claim, if that left more

	isListed  bool
	isCrowded bool         // it has ready tasks, and no claim has found room for them all since
	gated     bool         // the last claim found it paused or at a limit
	reopen    *alarm.Alarm // for when its rate allows more; or nil
	history   claimHistory
}

// queueSnapshot is what the claimer needs to know of a queue.
type queueSnapshot struct {
	queue         string
	kinds         []string
	leases        int
	lastClaimSize int
	limitedLately bool
	mayClaimAhead bool
}

func (q *queueBacklog) snapshot() queueSnapshot {
	return queueSnapshot{
		queue: q.name, kinds: q.kinds, leases: q.leases, lastClaimSize: q.lastClaimSize,
		limitedLately: q.history.wasLimitedLately(), mayClaimAhead: q.history.allowsClaimingAhead(),
	}
}

func (q *queueBacklog) addLeases(n int) {
	q.leases += n
	q.history.noteLeases(n)
}

func newBacklog(clock clockwork.Clock) *backlog {
	return &backlog{clock: clock, hasWork: alarm.NewSignal(), changed: alarm.NewSignal(), queues: map[string]*queueBacklog{}}
}

// add notes that a source has tasks.
func (b *backlog) add(s driver.Source) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queueLocked(s.Queue)
	if !slices.Contains(q.kinds, s.Kind) {
		q.kinds, q.isCrowded = append(slices.Clip(q.kinds), s.Kind), true
	}
	b.enqueueLocked(q)
}

func (b *backlog) queueLocked(name string) *queueBacklog {
	if b.queues[name] == nil {
		b.queues[name] = &queueBacklog{name: name}
	}
	return b.queues[name]
}

// snapshot returns what is known of a queue, and whether it has ready tasks that wait for this process.
func (b *backlog) snapshot(queue string) (_ queueSnapshot, isCrowded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[queue]
	if q == nil {
		return queueSnapshot{queue: queue}, false
	}
	return q.snapshot(), q.isCrowded
}

// addLeases counts leases that no claim has brought.
func (b *backlog) addLeases(queue string, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n > 0 {
		b.queueLocked(queue).addLeases(n)
	}
}

// reopen lists a queue that has tasks for the next claim, now that a slot or a place under its limit is free.
func (b *backlog) reopen(queue string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q := b.queues[queue]; q != nil {
		b.enqueueLocked(q)
	}
}

func (b *backlog) enqueueLocked(q *queueBacklog) {
	if len(q.kinds) > 0 && !q.isListed {
		q.isListed, q.gated = true, false
		b.toClaim = append(b.toClaim, q)
		b.hasWork.Send()
	}
}

// take returns up to n queues that are listed for a claim. One that the claimer then has no slot for is not
// listed again until it is reopened.
func (b *backlog) take(n int) []queueSnapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	snapshots := make([]queueSnapshot, min(n, len(b.toClaim)))
	for i := range snapshots {
		q := b.toClaim[i]
		q.isListed = false
		snapshots[i] = q.snapshot()
	}
	b.toClaim = slices.Delete(b.toClaim, 0, len(snapshots))
	return snapshots
}

// listed returns how many queues are listed for a claim.
func (b *backlog) listed() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.toClaim)
}

// putBack returns queues that were taken, and not claimed from, to the head of the list.
func (b *backlog) putBack(snapshots []queueSnapshot) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var first []*queueBacklog
	for _, snapshot := range snapshots {
		q := b.queues[snapshot.queue]
		if !q.isListed {
			q.isListed = true
			first = append(first, q)
		}
	}
	b.toClaim = slices.Insert(b.toClaim, 0, first...)
}

// claimResult is how a claim went for one queue.
type claimResult struct {
	leases         int
	hasMore        bool
	hadLastAttempt bool
	hasRate        bool
	wasCutShort    bool // by its bytes or by a failure, so it may not have seen the rate
	gated          bool
	reopenAt       time.Time // if it is gated by its rate
}

// settle records how a claim went, before any of its tasks can end.
func (b *backlog) settle(queue string, r claimResult) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[queue]
	q.addLeases(r.leases)
	q.history.noteClaim(r, b.clock.Now())
	q.isCrowded, q.lastClaimSize = r.hasMore, 0
	if r.hasMore {
		q.lastClaimSize = r.leases
	}
	switch {
	case q.isListed: // a notice came during the claim
	case r.gated:
		q.gated = true
	case r.hasMore:
		b.enqueueLocked(q)
	default:
		q.kinds = nil
	}
	if !r.reopenAt.IsZero() {
		if q.reopen == nil {
			q.reopen = alarm.New(b.clock, func() { b.reopen(queue) })
		}
		q.reopen.Set(r.reopenAt)
	}
	b.dropIfIdleLocked(q)
}

// noteSpeed records whether the tasks that a claim took from a queue were quick.
func (b *backlog) noteSpeed(queue string, quick bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q := b.queues[queue]; q != nil {
		q.history.wasQuick = quick
	}
}

// noteHandBack records that so many tasks were claimed ahead in vain.
func (b *backlog) noteHandBack(queue string, tasks int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q := b.queues[queue]; q != nil {
		q.history.noteHandBack(tasks)
	}
}

// release notes that one of a queue's leases has ended.
func (b *backlog) release(queue string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[queue]
	q.leases--
	b.enqueueLocked(q)
	b.dropIfIdleLocked(q)
}

func (b *backlog) dropIfIdleLocked(q *queueBacklog) {
	if q.leases > 0 {
		return
	}
	b.changed.Send()
	if len(q.kinds) == 0 {
		delete(b.queues, q.name)
		if q.reopen != nil {
			q.reopen.Stop()
		}
	}
}

// awaitIdle waits until no task is leased, and no queue has one that its limits would let start now.
func (b *backlog) awaitIdle(ctx context.Context) error {
	for !b.isIdle() {
		select {
		case <-b.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (b *backlog) isIdle() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, q := range b.queues {
		if q.leases > 0 || !q.gated {
			return false
		}
	}
	return true
}

// stopAlarms is for when no more claims will come.
func (b *backlog) stopAlarms() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, q := range b.queues {
		if q.reopen != nil {
			q.reopen.Stop()
		}
	}
}
