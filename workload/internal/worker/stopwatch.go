package worker

import (
	"sync/atomic"
	"time"
)

// stopwatch times the tasks that one claim took from one queue, and tells the backlog whether they were quick.
// It goes by real time, as the claim's round trip does. A nil one times nothing.
type stopwatch struct {
	backlog    *backlog
	queue      string
	deadline   time.Time
	unfinished atomic.Int32
}

// startStopwatch times a queue's tasks of a claim, none of which may have started. took is how long the claim took.
func startStopwatch(b *backlog, part *queueClaim, took time.Duration) *stopwatch {
	s := &stopwatch{backlog: b, queue: part.Queue, deadline: time.Now().Add(timeAllowed(part, took))}
	s.unfinished.Store(int32(len(part.tasks)))
	for _, l := range part.tasks {
		l.stopwatch = s
	}
	return s
}

// endAttempt notes that one of the tasks has an outcome.
func (s *stopwatch) endAttempt() {
	if s != nil && s.unfinished.Add(-1) == 0 {
		s.backlog.noteSpeed(s.queue, time.Now().Before(s.deadline))
	}
}

// reportIfLate spares the next claim the wait for the last of some tasks that are already known to be slow.
func (s *stopwatch) reportIfLate() {
	if s != nil && s.unfinished.Load() > 0 && !time.Now().Before(s.deadline) {
		s.backlog.noteSpeed(s.queue, false)
	}
}

const (
	// A round is one task in each slot. One that outlasts so many claims would gain little by claiming ahead.
	maxClaimsInRound = 4

	// maxRound lets all the rounds that are in hand start within maxWaitForSlot, with one to spare.
	maxRound = maxWaitForSlot / (quickRounds + 1)
)

// halfAClaim is a wait that is short beside the time that a claim took.
func halfAClaim(took time.Duration) time.Duration { return min(took/2, maxWaitForSlot/quickRounds) }

// timeAllowed returns how soon the tasks must be done to count as quick, given the time that their claim took.
//
// Where tasks are scarce, those that wait here are kept from other processes, so all must be done before
// another could have claimed them. Where there are plenty, it is enough that each round is short.
func timeAllowed(part *queueClaim, took time.Duration) time.Duration {
	if part.tookScarceTasks() {
		return halfAClaim(took)
	}
	round := min(maxClaimsInRound*took, maxRound)
	round = max(round, halfAClaim(took)) // which is the longer if the store is very far
	if len(part.tasks) > part.freeSlots {
		return quickRounds * round
	}
	return round
}
