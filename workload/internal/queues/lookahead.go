package queues

import (
	"sync"

	"github.com/belfry-go/belfry/workload/driver"
)

// lookAhead remembers the next few tasks of ordered partitions, so that most hand-overs need no read. That
// makes them about a third faster.
//
// To plan from memory is as safe as to plan from a read that was slow to arrive. The plan still expects the
// versions of the entry and of the tasks that it writes, and whatever else has changed has left a mark.
type lookAhead struct {
	mu     sync.Mutex
	fronts map[string]*knownFront // by the name of the partition's entry
	bytes  int                    // of all of them
}

// knownFront is a partition as this process's last plan left it.
type knownFront struct {
	entry   driver.Entry
	turn    driver.TaskID   // the one task that is ready or running
	waiting []driver.Record // by position
	depth   int             // how many tasks its read asked for
}

// size is about how many bytes of memory the front holds.
func (f *knownFront) size() int {
	const recordBytes = 600
	bytes := recordBytes
	for i := range f.waiting {
		bytes += recordBytes + len(f.waiting[i].Payload)
	}
	return bytes
}

const (
	maxDepth      = 16
	maxKnownBytes = 12 << 20
)

// take forgets a partition, and returns its front if that is enough to plan the request. If not, it returns
// how many waiting tasks to read. That grows only while the partition's turn stays in this process.
func (la *lookAhead) take(r *request, limits Limits) (front *driver.Partition, depth int) {
	la.mu.Lock()
	defer la.mu.Unlock()
	known := la.fronts[r.name]
	if known == nil {
		return nil, 1
	}
	delete(la.fronts, r.name)
	la.bytes -= known.size()
	switch {
	case !r.isCompletion() || r.change.Writes[0].ID != known.turn:
		return nil, 1
	case !limits.Ordered || limits.PartitionRate.Starts > 0: // a rate needs the store's time
		return nil, 1
	case len(known.waiting) == 0:
		return nil, min(4*known.depth, maxDepth)
	}
	return &driver.Partition{Entry: known.entry, Waiting: known.waiting}, known.depth
}

// keep remembers what is left of an ordered partition's front, if the change that has been applied to it
// gave the turn to the first task that waited.
func (la *lookAhead) keep(r *request, front *driver.Partition, depth int, change *driver.Change) {
	entry := front.Entry
	if len(change.Entries) > 0 {
		entry = change.Entries[0].Entry
	}
	if entry.Data != nil || len(change.Writes) != len(r.change.Writes)+1 || len(front.Waiting) == 0 {
		return
	}
	turn := change.Writes[len(change.Writes)-1]
	if turn.ID != front.Waiting[0].ID || turn.Reason != driver.Ready && turn.State != driver.Running {
		return
	}
	la.mu.Lock()
	defer la.mu.Unlock()
	if la.fronts == nil || la.bytes > maxKnownBytes {
		la.fronts, la.bytes = map[string]*knownFront{}, 0
	}
	la.fronts[r.name] = &knownFront{entry: entry, turn: turn.ID, waiting: front.Waiting[1:], depth: depth}
	la.bytes += la.fronts[r.name].size()
}
