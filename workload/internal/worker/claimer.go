package worker

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/pool"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// claimer takes tasks from the store for the free slots. It makes one claim at a time, for all the queues
// that have tasks, so neither the calls nor the bytes in flight grow with the number of queues.
type claimer struct {
	*Worker
	total atomic.Int64 // of the tasks claimed
}

// queueClaim is one queue's part of a claim.
type queueClaim struct {
	driver.QueueClaim
	room      int // how many tasks this process could take
	freeSlots int // and start at once
	tasks     []*Leased
}

func (c *claimer) run() {
	defer c.Pool.EndReservations()
	defer c.backlog.stopAlarms()
	for c.saver.awaitCapacity(c.working, c.pace.next().tasks) {
		terms := c.pace.next()
		if queues := c.backlog.take(terms.tasks); len(queues) > 0 {
			c.claim(c.plan(queues, terms.tasks), terms)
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
// Each queue costs a claim about as much as ten tasks do. So one that keeps filling its limit gets a larger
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
	slots := c.Pool.Slots(q.queue)
	leasesLeft := maxLeases(slots, q.quick) - q.leases
	if leasesLeft <= 0 {
		return nil // the end of a lease lists the queue again
	}
	mayWait := 0
	if q.quick {
		mayWait = (quickRounds - 1) * slots
	}
	room := c.Pool.Reserve(q.queue, mayWait)
	if room == 0 {
		return nil // and so does the pool, when a slot is free
	}
	return &queueClaim{
		QueueClaim: driver.QueueClaim{Queue: q.queue, Kinds: q.kinds, Limit: min(room, leasesLeft)},
		room:       room, freeSlots: max(room-mayWait, 0),
	}
}

// quickRounds is how many tasks a queue may have in hand for each slot, while they are quicker than a claim.
// Its slots would otherwise stand empty for most of each round trip, and it would work off half as many.
const quickRounds = 4

// maxLeases bounds how far a queue runs ahead of its store. A slot goes to the next task
// while the last one's outcome is being written, but a queue of one slot is a sequence, and waits for the write.
func maxLeases(slots int, quick bool) int {
	switch {
	case slots == 1:
		return 1
	case quick:
		return 2 * quickRounds * slots
	}
	return 3 * slots
}

func (c *claimer) claim(parts []*queueClaim, terms allowance) {
	if len(parts) == 0 {
		return
	}
	claim := driver.Claim{Owner: c.Host.Instance, Lease: terms.lease, MaxBytes: terms.bytes, Version: ident.NewVersion()}
	for _, part := range parts {
		claim.Queues = append(claim.Queues, part.QueueClaim)
	}
	g := &grant{sentAt: c.Host.Clock.Now(), lease: terms.lease, finished: make(chan struct{})}
	c.leases.beginClaim()
	// A closure needs no store, so it may have the slots that are kept for a claim which hangs or fails.
	unreserve := func() {
		for _, part := range parts {
			pool.AddLeased(c.Pool, part.Queue, []*Leased{})
		}
	}
	hanging := time.AfterFunc(time.Second, unreserve)
	claimed, err := c.send(claim)
	hanging.Stop()
	took := c.Host.Clock.Since(g.sentAt)
	if err == nil {
		c.pace.observeClaim(took, claimed.Truncated)
	} else {
		unreserve()
		claimed, g.sentAt = c.recoverClaim(claim)
	}

	c.lease(claimed.Records, parts, g)
	c.settle(parts, claimed)
	if c.InMemory || took == 0 || err != nil { // a claim on a store in memory is quicker than any task
		c.start(parts, g)
		return
	}
	quickBy := time.Now().Add(min(took/2, maxWaitForSlot/4))
	queues := queuesWithTasks(parts)
	g.onFinish = func() { c.backlog.noteSpeed(time.Now().Before(quickBy), queues...) }
	c.start(parts, g)
	// The next claim would otherwise go out for the first slot that fell free.
	if c.isShortOfRoom(parts) && !g.finishesBy(quickBy) {
		c.backlog.noteSpeed(false, queues...)
	}
}

// send outlasts a drain, and a stop by a moment, so that the tasks of the reply can be handed back.
func (c *claimer) send(claim driver.Claim) (driver.Claimed, error) {
	ctx, cancel := lifecycle.Outlast(c.notStopped)
	defer cancel()
	claimed, err := c.Client.Claim(ctx, claim)
	c.Telemetry.StoreCall(ctx, err)
	return claimed, err
}

// recoverClaim follows a claim that failed. The store may have granted it and only the reply been lost,
// so it asks for that claim again until the store answers. It returns when it last asked.
func (c *claimer) recoverClaim(claim driver.Claim) (claimed driver.Claimed, sentAt time.Time) {
	claim.Again = true
	for failures := 1; ; failures++ {
		sentAt = c.Host.Clock.Now()
		claimed, err := c.send(claim)
		claimed.Truncated = true // so that every queue is tried again
		if len(claimed.Records) > 0 {
			return claimed, sentAt
		}
		// Even if this has an answer, the claim itself failed, and may again.
		if c.backOff(c.working, failures) != nil || err == nil {
			return claimed, sentAt
		}
	}
}

// lease makes an attempt for each record that a claim brought.
func (c *claimer) lease(records []driver.Record, parts []*queueClaim, g *grant) {
	byQueue := make(map[string]*queueClaim, len(parts))
	for _, part := range parts {
		byQueue[part.Queue] = part
	}
	handlers := *c.handlers.Load()
	tasks := make([]*Leased, len(records))
	for i := range records {
		tasks[i] = newLeased(c.Worker, &records[i], handlers[records[i].Kind], g)
		part := byQueue[records[i].Queue]
		part.tasks = append(part.tasks, tasks[i])
	}
	c.total.Add(int64(len(tasks)))
	g.hold(c.Host.Clock, tasks)
}

// settle tells the backlog and the partitions how a claim went.
func (c *claimer) settle(parts []*queueClaim, claimed driver.Claimed) {
	gated := make(map[string]time.Time, len(claimed.Gated))
	for _, g := range claimed.Gated {
		gated[g.Queue] = g.Until
	}
	refills := false
	// The queues that gave nothing go first, so that large payloads in the others cannot starve them.
	for _, gaveTasks := range []bool{false, true} {
		for _, part := range parts {
			if gaveTasks != (len(part.tasks) > 0) {
				continue
			}
			until, isGated := gated[part.Queue]
			hasMore := len(part.tasks) >= part.Limit || claimed.Truncated
			c.backlog.settle(part.Queue, claimResult{
				leases: len(part.tasks), hasMore: hasMore,
				hadLastAttempt: slices.ContainsFunc(part.tasks, hasNoAttemptToSpare), gated: isGated, reopenAt: c.Client.LocalTime(until),
			})
			refills = c.refillPartitions(part, isGated) || refills
			if hasMore || isGated {
				refills = c.passTurn(part) || refills
			}
		}
	}
	if refills {
		c.Upkeep.Notice(driver.Notice{}) // which wakes the chores that do them, and that give turns
	}
}

// passTurn gives a busy queue's partitions their turn if a claim brought only tasks without one, and reports
// whether that calls for a chore.
func (c *claimer) passTurn(part *queueClaim) bool {
	hasPartition := func(l *Leased) bool { return l.Record().Partition != "" }
	if len(part.tasks) == 0 || slices.ContainsFunc(part.tasks, hasPartition) {
		return false
	}
	return c.Balancer.Turns.Pass(len(part.tasks), part.tasks[len(part.tasks)-1].Record())
}

// hasNoAttemptToSpare reports whether a crash would fail a task. Such a task should not be claimed before
// it has a slot, or it might fail without having run.
func hasNoAttemptToSpare(l *Leased) bool { return rules.IsLastAttempt(l.Record(), 0) }

// refillPartitions asks each partition that a claim drew on to make its next tasks ready, and reports whether
// there was one. They share the slots that the claim has left empty, so one that is alone gets them all.
func (c *claimer) refillPartitions(part *queueClaim, isGated bool) bool {
	var firsts map[string]*driver.Record
	for _, l := range part.tasks {
		if r := l.Record(); r.Partition != "" && !rules.HasTurn(r) && firsts[r.Partition] == nil {
			if firsts == nil {
				firsts = map[string]*driver.Record{}
			}
			firsts[r.Partition] = r
		}
	}
	if len(firsts) == 0 {
		return false
	}
	demand := part.freeSlots - len(part.tasks)
	switch {
	case isGated: // more ready tasks could not start, and would only stand before a newcomer's
		demand = len(part.tasks)
	case part.Limit > part.freeSlots: // the queue's tasks are quick, so the next claim will want as many again
		demand = part.Limit
	}
	share := max((demand+len(firsts)-1)/len(firsts), 1)
	for _, l := range part.tasks {
		l.partitionShare = share
	}
	for _, r := range firsts {
		c.Balancer.Refill(r, share)
	}
	return true
}

// maxWaitForSlot is how long a task that was claimed ahead may wait for a slot. If the tasks before it are
// slow after all, another process may be able to start it sooner.
const maxWaitForSlot = 100 * time.Millisecond

// start hands a claim's tasks to the pool, but for those that should not run here and now.
func (c *claimer) start(parts []*queueClaim, g *grant) {
	mayCrash := c.leases.endClaim(g)
	for _, part := range parts {
		runnable := make([]*Leased, 0, len(part.tasks))
		for _, l := range part.tasks {
			switch {
			case c.working.Err() != nil, len(runnable) >= part.freeSlots && hasNoAttemptToSpare(l):
				l.Decline(0)
			// A task that kills its worker takes its neighbours with it. They are claimed together again, and
			// killed again, until all are out of attempts. So a process runs only one that may be such a
			// task, and hands the others back for a random while.
			case l.mayCrashWorker && mayCrash > 1:
				l.Decline(time.Millisecond + rand.N(c.Lease/3+1))
			default:
				runnable = append(runnable, l)
			}
		}
		pool.AddLeased(c.Pool, part.Queue, runnable)
		if len(runnable) > part.freeSlots {
			ahead := runnable[part.freeSlots:]
			time.AfterFunc(maxWaitForSlot, func() {
				if handBackWaiting(ahead) {
					c.backlog.noteSpeed(false, part.Queue)
				}
			})
		}
	}
	if c.working.Err() != nil { // stopping began just now, and may have missed them
		handBackWaiting(g.appendHeld(nil))
	}
}

// handBackWaiting reports whether any of the tasks was still waiting for a slot.
func handBackWaiting(tasks []*Leased) (found bool) {
	for _, l := range tasks {
		found = l.handBackIfWaiting() || found
	}
	return found
}

func queuesWithTasks(parts []*queueClaim) (queues []string) {
	for _, part := range parts {
		if len(part.tasks) > 0 {
			queues = append(queues, part.Queue)
		}
	}
	return queues
}

// isShortOfRoom reports whether a claim that followed this one at once would be a much smaller one.
func (c *claimer) isShortOfRoom(parts []*queueClaim) bool {
	taken, left := 0, 0
	for _, part := range parts {
		if len(part.tasks) >= part.Limit {
			taken, left = taken+len(part.tasks), left+part.room-len(part.tasks)
		}
	}
	return left < taken/2 && c.backlog.listed() <= len(parts)
}
