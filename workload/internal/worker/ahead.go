package worker

import "time"

// This file has the rules for claiming ahead: for leasing tasks before they have a slot. That is done only for a
// quick queue, whose slots would otherwise stand empty for much of each round trip. stopwatch.go finds out
// which queues those are.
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

// claimHistory is what a queue's claims have shown of whether claiming ahead would pay.
type claimHistory struct {
	wasQuick       bool      // the tasks of the last claim that finished
	hadLastAttempt bool      // a crash would have failed a task of the last claim
	hasRate        bool      // a task that went back would have used up a start
	penalty        int       // the tasks that are still to be claimed: see handBackPenalty
	limitedUntil   time.Time // see limitMemory; zero once a claim has found that it has passed
}

func (h *claimHistory) allowsClaimingAhead() bool {
	return h.wasQuick && !h.hadLastAttempt && !h.hasRate && h.penalty == 0
}

func (h *claimHistory) wasLimitedLately() bool { return !h.limitedUntil.IsZero() }

func (h *claimHistory) noteClaim(r claimResult, now time.Time) {
	h.hadLastAttempt = r.hadLastAttempt
	h.hasRate = r.hasRate || h.hasRate && r.wasCutShort
	if r.gated {
		h.limitedUntil = now.Add(limitMemory)
	} else if !now.Before(h.limitedUntil) {
		h.limitedUntil = time.Time{}
	}
}

func (h *claimHistory) noteLeases(tasks int) { h.penalty = max(h.penalty-tasks, 0) }

func (h *claimHistory) noteHandBack(tasks int) { h.penalty += handBackPenalty * tasks }

// leaseBounds are how far a queue may run ahead of its slots and of its store.
type leaseBounds struct {
	waiting int // tasks that are leased before they have a slot
	total   int // tasks that wait, run, or have an outcome that is being written
}

// leaseBoundsOf lets a slot go to the next task while the last one's outcome is being written. Only a queue
// of one slot is a sequence, and waits for the write.
func (w *Worker) leaseBoundsOf(q queueSnapshot) leaseBounds {
	switch slots := w.Pool.Slots(q.queue); {
	case slots == 1:
		return leaseBounds{total: 1}
	case q.mayClaimAhead && !w.Balancer.HasPartitionRate(q.queue):
		return leaseBounds{waiting: (quickRounds - 1) * slots, total: 2 * quickRounds * slots}
	default:
		return leaseBounds{total: 3 * slots}
	}
}
