package worker

import (
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// queueClaim is one queue's part of a claim.
type queueClaim struct {
	driver.QueueClaim
	capacity      int  // how many tasks this process could take
	freeSlots     int  // and start at once, when the claim was planned
	limitedLately bool // a recent claim has found the queue at a limit
	tasks         []*Leased
	stopwatch     *stopwatch // or nil
}

func hasPartition(l *Leased) bool { return l.Record().Partition != "" }

// tookScarceTasks reports whether the claim may have left no tasks that other processes can start.
func (part *queueClaim) tookScarceTasks() bool {
	return len(part.tasks) < part.Limit || part.limitedLately || slices.ContainsFunc(part.tasks, hasPartition)
}

// refillPartitions asks each partition that a claim drew on to make its next tasks ready, and reports whether
// there was one. They share the slots that the claim has left empty, so one that is alone gets them all.
func (part *queueClaim) refillPartitions(balancer *queues.Balancer, isGated bool) bool {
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
		balancer.Refill(r, share)
	}
	return true
}

// passTurn gives a busy queue's partitions their turn if a claim brought only tasks without one, and reports
// whether that calls for a chore.
func (part *queueClaim) passTurn(balancer *queues.Balancer) bool {
	if len(part.tasks) == 0 || slices.ContainsFunc(part.tasks, hasPartition) {
		return false
	}
	return balancer.Turns.Pass(len(part.tasks), part.tasks[len(part.tasks)-1].Record())
}
