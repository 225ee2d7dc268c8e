package batch

import (
	"runtime"
	"sync"
)

// Queue hands items to a function in batches, and nobody waits for that. A batch is whatever has
// arrived while the lanes were busy. There is no timer, so a lone item waits for nothing, and no
// goroutine while the queue is idle. Set the fields before first use.
type Queue[T any] struct {
	Run   func([]T)
	Size  int // the most items in a batch
	Lanes int // the most batches at once

	// A lane beyond the first starts only when so many items wait. It saves the latency of the first,
	// and makes the batches smaller.
	ExtraLaneAt int

	// If Weight is set, a batch ends with the item that brings its weight to MaxWeight.
	Weight    func(T) int
	MaxWeight int

	mu      sync.Mutex
	waiting []T
	busy    int // lanes
}

// Add queues an item.
func (q *Queue[T]) Add(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, item)
	if q.busy == 0 || q.busy < q.Lanes && len(q.waiting) >= q.ExtraLaneAt {
		q.busy++
		go q.lane()
	}
}

func (q *Queue[T]) lane() {
	for {
		// Goroutines that are ready to run get to add their items first. Without this, a busy process
		// makes many batches of one, and each costs a commit.
		runtime.Gosched()
		items := q.take()
		if items == nil {
			return
		}
		q.Run(items)
	}
}

// take returns the next batch or, if there is none, ends the caller's lane.
func (q *Queue[T]) take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.waiting = nil
		q.busy--
		return nil
	}
	n := min(len(q.waiting), q.Size)
	for i, weight := 0, 0; q.Weight != nil && i < n; i++ {
		weight += q.Weight(q.waiting[i])
		if weight >= q.MaxWeight {
			n = i + 1
		}
	}
	items := q.waiting[:n:n]
	q.waiting = q.waiting[n:]
	if len(q.waiting) == 0 {
		q.waiting = nil // so that the array goes when the batch is done
	}
	return items
}
