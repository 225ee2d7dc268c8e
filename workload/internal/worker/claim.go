package worker

import (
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

// claim is one call to the store for tasks, from its sending until they are in the pool.
type claim struct {
	*Worker
	parts []*queueClaim
	grant *grant

	gaveUpSlots atomic.Bool
}

func (c *claim) run(terms allowance) {
	if len(c.parts) == 0 {
		return
	}
	c.grant = newGrant(c.Host.Clock.Now(), terms.lease)
	c.leases.beginClaim(c.grant)
	claimed, took := c.fetch(terms)
	c.lease(claimed.Records)
	c.settle(claimed)
	if c.InMemory || took == 0 { // a claim on a store in memory is quicker than any task
		c.start()
		c.unreserve()
	} else {
		c.startAndTime(took)
	}
}

// startAndTime is start, and also finds out whether the tasks are quick beside the time that their claim took.
func (c *claim) startAndTime(took time.Duration) {
	c.startStopwatches(took)
	waitUntil := time.Now().Add(halfAClaim(took))
	c.start()
	c.unreserve()
	// Without this wait, the next claim would go out for the first slot that fell free.
	if c.isShortOfCapacity() && !c.grant.finishesBy(waitUntil) {
		for _, part := range c.parts {
			part.stopwatch.reportIfLate()
		}
	}
}

func (c *claim) startStopwatches(took time.Duration) {
	for _, part := range c.parts {
		if len(part.tasks) > 0 {
			part.stopwatch = startStopwatch(c.backlog, part, took)
		}
	}
}

// isShortOfCapacity reports whether a claim that followed this one at once would be a much smaller one.
func (c *claim) isShortOfCapacity() bool {
	taken, left := 0, 0
	for _, part := range c.parts {
		if len(part.tasks) >= part.Limit {
			taken, left = taken+len(part.tasks), left+part.capacity-len(part.tasks)
		}
	}
	return left < taken/2 && c.backlog.listed() <= len(c.parts)
}

// fetch asks the store, and returns how long that took, or zero if it failed at first.
func (c *claim) fetch(terms allowance) (driver.Claimed, time.Duration) {
	request := driver.Claim{Owner: c.Host.Instance, Lease: terms.lease, MaxBytes: terms.bytes, Version: ident.NewVersion()}
	for _, part := range c.parts {
		request.Queues = append(request.Queues, part.QueueClaim)
	}
	hanging := time.AfterFunc(time.Second, c.giveUpSlots)
	claimed, err := c.send(request)
	hanging.Stop()
	if err != nil {
		c.giveUpSlots()
		return c.askAgain(request), 0
	}
	took := c.Host.Clock.Since(c.grant.sentAt)
	c.pace.observeClaim(took, claimed.Truncated)
	return claimed, took
}

// giveUpSlots is for a claim that hangs or fails. A closure needs no store, so it may have the slots meanwhile.
func (c *claim) giveUpSlots() {
	c.gaveUpSlots.Store(true)
	c.unreserve()
}

func (c *claim) unreserve() {
	for _, part := range c.parts {
		c.Pool.EndReservation(part.Queue)
	}
}

// send outlasts a drain, and a stop by a moment, so that the tasks of the reply can be handed back.
func (c *claim) send(request driver.Claim) (driver.Claimed, error) {
	ctx, cancel := lifecycle.Outlast(c.notStopped)
	defer cancel()
	claimed, err := c.Client.Claim(ctx, request)
	c.Telemetry.StoreCall(ctx, err)
	return claimed, err
}

// askAgain follows a claim that failed. The store may have granted it and only the reply been lost,
// so it asks for that claim again until the store answers.
func (c *claim) askAgain(request driver.Claim) driver.Claimed {
	request.Again = true
	for failures := 1; ; failures++ {
		c.grant.sentAt = c.Host.Clock.Now()
		claimed, err := c.send(request)
		claimed.Truncated = true // so that every queue is tried again
		if len(claimed.Records) > 0 {
			return claimed
		}
		// Even if this has an answer, the claim itself failed, and may again.
		if c.backOff(c.working, failures) != nil || err == nil {
			return claimed
		}
	}
}

// lease makes an attempt for each record that a claim brought.
func (c *claim) lease(records []driver.Record) {
	byQueue := make(map[string]*queueClaim, len(c.parts))
	for _, part := range c.parts {
		byQueue[part.Queue] = part
	}
	handlers := *c.handlers.Load()
	tasks := make([]*Leased, len(records))
	for i := range records {
		tasks[i] = newLeased(c.Worker, &records[i], handlers[records[i].Kind], c.grant)
		part := byQueue[records[i].Queue]
		part.tasks = append(part.tasks, tasks[i])
	}
	c.grant.hold(c.Host.Clock, tasks)
}

// settle tells the backlog and the partitions how a claim went.
func (c *claim) settle(claimed driver.Claimed) {
	gated := make(map[string]time.Time, len(claimed.Gated))
	for _, g := range claimed.Gated {
		gated[g.Queue] = g.Until
	}
	refills := false
	// The queues that gave nothing go first, so that large payloads in the others cannot starve them.
	for _, gaveTasks := range []bool{false, true} {
		for _, part := range c.parts {
			if gaveTasks != (len(part.tasks) > 0) {
				continue
			}
			until, isGated := gated[part.Queue]
			hasMore := len(part.tasks) >= part.Limit || claimed.Truncated
			c.backlog.settle(part.Queue, claimResult{
				leases: len(part.tasks), hasMore: hasMore, hadLastAttempt: slices.ContainsFunc(part.tasks, hasNoAttemptToSpare),
				hasRate: claimed.HasRate[part.Queue], wasCutShort: claimed.Truncated, gated: isGated, reopenAt: c.Client.LocalTime(until),
			})
			refills = part.refillPartitions(c.Balancer, isGated) || refills
			if hasMore || isGated {
				refills = part.passTurn(c.Balancer) || refills
			}
		}
	}
	if refills {
		c.Upkeep.Notice(driver.Notice{}) // which wakes the chores that do them, and that give turns
	}
}

// start hands a claim's tasks to the pool, but for those that should not run here and now.
func (c *claim) start() {
	mayCrash := c.leases.endClaim(c.grant)
	for _, part := range c.parts {
		c.startPart(part, mayCrash)
	}
	if c.working.Err() != nil { // stopping began just now, and may have missed them
		handBackWaiting(c.grant.appendHeld(nil))
	}
}

// startPart counts the free slots afresh, since closures and other claims may have taken some during the call.
func (c *claim) startPart(part *queueClaim, mayCrash int) {
	if len(part.tasks) == 0 {
		return
	}
	kept := 0 // tasks that wait for a slot however long that takes
	if c.gaveUpSlots.Load() {
		kept = min(part.freeSlots, 1) // or closures could keep a slow store's tasks out for ever
	}
	freeSlots := max(c.Pool.FreeSlots(part.Queue), kept)
	runnable := make([]*Leased, 0, len(part.tasks))
	for _, l := range part.tasks {
		switch {
		case c.working.Err() != nil:
			l.Decline(0)
		case len(runnable) >= freeSlots && hasNoAttemptToSpare(l):
			c.backlog.noteHandBack(part.Queue, 1)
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
	placed := max(pool.AddLeased(c.Pool, part.Queue, runnable), kept)
	if len(runnable) > placed {
		ahead := runnable[placed:]
		backlog, queue := c.backlog, part.Queue // so that the timer does not keep the whole claim alive
		time.AfterFunc(maxWaitForSlot, func() { backlog.noteHandBack(queue, handBackWaiting(ahead)) })
	}
}

// hasNoAttemptToSpare reports whether a crash would fail a task. Such a task should not be claimed before
// it has a slot, or it might fail without having run.
func hasNoAttemptToSpare(l *Leased) bool { return rules.IsLastAttempt(l.Record(), 0) }

// handBackWaiting returns how many of the tasks were still waiting for a slot.
func handBackWaiting(tasks []*Leased) (handedBack int) {
	for _, l := range tasks {
		if l.handBackIfWaiting() {
			handedBack++
		}
	}
	return handedBack
}
