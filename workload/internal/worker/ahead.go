package worker

import (
	"slices"
	"time"
)

// This file has the rules for claiming ahead: for leasing tasks before they have a slot. That is done only for a
// quick queue, whose slots would otherwise stand empty for much of each round trip.
const (
	// quickRounds is how many tasks a quick queue may have in hand for each slot.
	quickRounds = 4

	// maxWaitForSlot is how long a task that was claimed ahead may wait for a slot. If the tasks before it are
	// slow after all, another process may be able to start it sooner.
	maxWaitForSlot = 100 * time.Millisecond

	// handBackPenalty is how many tasks a queue must claim for free slots, for each that was claimed ahead in
	// vain. That bounds the wasted writes, however its short and long tasks are mixed.
	handBackPenalty = 20

	// limitMemory is how long a queue counts as limited after a claim has found it paused or at a limit.
	limitMemory = 5 * time.Second
)

// outlook is what a queue's claims have shown of whether claiming ahead would pay.
type outlook struct {
	wasQuick       bool      // the tasks of the last claim that finished
	hadLastAttempt bool      // a crash would have failed a task of the last claim
	penalty        int       // the tasks that are still to be claimed: see handBackPenalty
	limitedUntil   time.Time // see limitMemory; zero once a claim has found that it has passed
}

func (o *outlook) isQuick() bool { return o.wasQuick && !o.hadLastAttempt && o.penalty == 0 }

func (o *outlook) isLimited() bool { return !o.limitedUntil.IsZero() }

func (o *outlook) noteClaim(r claimResult, now time.Time) {
	o.hadLastAttempt = r.hadLastAttempt
	if r.gated {
		o.limitedUntil = now.Add(limitMemory)
	} else if !now.Before(o.limitedUntil) {
		o.limitedUntil = time.Time{}
	}
}

func (o *outlook) noteLeases(tasks int) { o.penalty = max(o.penalty-tasks, 0) }

func (o *outlook) noteHandBack(tasks int) { o.penalty += handBackPenalty * tasks }

// mayWaitForSlots returns how many of a queue's tasks may be leased before they have a slot.
func mayWaitForSlots(slots int, quick bool) int {
	if quick {
		return (quickRounds - 1) * slots
	}
	return 0
}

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

// soonAfter is a wait that is short beside a claim that took so long.
func soonAfter(took time.Duration) time.Duration { return min(took/2, maxWaitForSlot/4) }

// timeAllowed returns how soon the tasks of a claim that took so long must be done, for their queues to be quick.
//
// Where tasks are scarce, those that wait here are kept from other processes, so all must be done before
// another could have claimed them. Where there are plenty, it is enough that a round of the slots takes as
// long as four claims. Longer tasks would gain too little.
func (c *claim) timeAllowed(took time.Duration) time.Duration {
	if slices.ContainsFunc(c.parts, (*queueClaim).tookScarceTasks) {
		return soonAfter(took)
	}
	round := max(min(4*took, maxWaitForSlot/(quickRounds+1)), soonAfter(took))
	if slices.ContainsFunc(c.parts, func(part *queueClaim) bool { return len(part.tasks) > part.freeSlots }) {
		return quickRounds * round
	}
	return round
}

// startAndTime is start, and also finds out whether the tasks are quick beside a claim that took so long.
func (c *claim) startAndTime(took time.Duration) {
	quickBy := c.noteSpeedWhenDone(took)
	soon := time.Now().Add(soonAfter(took))
	c.start()
	c.unreserve()
	if !c.isShortOfRoom() {
		return
	}
	// Without this wait, the next claim would go out for the first slot that fell free.
	finished := c.grant.finishesBy(soon)
	hasTimeLeft := quickBy.After(soon)
	if !finished && !hasTimeLeft {
		c.backlog.noteSpeed(false, c.queuesWithTasks()...)
	}
}

// noteSpeedWhenDone has the last of the tasks tell the backlog whether they were done by the time that it returns.
func (c *claim) noteSpeedWhenDone(took time.Duration) (quickBy time.Time) {
	backlog, queues := c.backlog, c.queuesWithTasks()
	quickBy = time.Now().Add(c.timeAllowed(took))
	c.grant.onFinish = func() { backlog.noteSpeed(time.Now().Before(quickBy), queues...) }
	return quickBy
}

func (c *claim) queuesWithTasks() (queues []string) {
	for _, part := range c.parts {
		if len(part.tasks) > 0 {
			queues = append(queues, part.Queue)
		}
	}
	return queues
}

// isShortOfRoom reports whether a claim that followed this one at once would be a much smaller one.
func (c *claim) isShortOfRoom() bool {
	taken, left := 0, 0
	for _, part := range c.parts {
		if len(part.tasks) >= part.Limit {
			taken, left = taken+len(part.tasks), left+part.room-len(part.tasks)
		}
	}
	return left < taken/2 && c.backlog.listed() <= len(c.parts)
}
