package workload

import (
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// rank orders a heap: by major, then by minor, lowest first.
type rank struct{ major, minor int64 }

func (a rank) before(b rank) bool {
	return a.major < b.major || a.major == b.major && a.minor < b.minor
}

// turn is the rank of a task among those that are ready.
func turn(priority int, serial int64) rank { return rank{^int64(priority), serial} }

// heap is a binary heap from which any item can be removed. Unlike container/heap it compares keys
// in place, without a call or a look at the item, which a closure's budget needs.
type heap[T any] []heapEntry[T]

type heapEntry[T any] struct {
	rank
	item *T
	at   *int // a field of the item, which holds its index plus one, or 0 when it is outside
}

func (h *heap[T]) push(item *T, at *int, r rank) {
	*h = append(*h, heapEntry[T]{})
	h.settle(len(*h)-1, heapEntry[T]{r, item, at})
}

// remove takes out the item whose field is at, if it is in the heap.
func (h *heap[T]) remove(at *int) {
	i, last := *at-1, len(*h)-1
	if i < 0 {
		return
	}
	*at = 0
	moved := (*h)[last]
	(*h)[last] = heapEntry[T]{}
	if *h = (*h)[:last]; i < last {
		h.settle(i, moved)
	}
}

func (h *heap[T]) pop() *T {
	first, item := 1, (*h)[0].item
	*(*h)[0].at = 0
	h.remove(&first)
	return item
}

// settle moves the hole at i up or down to where e belongs, and puts e there.
func (h *heap[T]) settle(i int, e heapEntry[T]) {
	entries := *h
	for {
		next, child := (i-1)/2, 2*i+1
		if i == 0 || !e.before(entries[next].rank) {
			if child+1 < len(entries) && entries[child+1].before(entries[child].rank) {
				child++
			}
			if child >= len(entries) || !entries[child].before(e.rank) {
				break
			}
			next = child
		}
		entries[i] = entries[next]
		*entries[i].at = i + 1
		i = next
	}
	entries[i] = e
	*e.at = i + 1
}

// alarm is a timer that is only ever brought forward. It is guarded by the scheduler's mutex.
type alarm struct {
	clock clockwork.Clock
	ring  func() // must call clear
	at    time.Time
	timer clockwork.Timer
}

// set makes the alarm ring at t, unless it will ring sooner.
func (a *alarm) set(t time.Time) {
	if a.timer == nil || t.Before(a.at) {
		a.clear()
		a.at, a.timer = t, clocks.At(a.clock, t, a.ring)
	}
}

func (a *alarm) clear() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
