// Package pqueue is a priority queue from which any item can be removed, and which allocates nothing
// for items that arrive in order.
package pqueue

import "container/heap"

// Queue holds items by rising [Rank]. Items nearly always arrive in order, so those that do wait in
// a linked list, and only the others in a heap.
//
// The zero Queue is empty. It is not safe for concurrent use.
type Queue[T any] struct {
	head, tail *Link[T]
	outOfOrder linkHeap[T]
	length     int
}

// Link is an item's place in a [Queue]. The item has it as a field, one for each queue that it can be
// in at the same time. The zero Link is in no queue.
type Link[T any] struct {
	item       *T // nil while it is in no queue
	rank       Rank
	prev, next *Link[T]
	heapIndex  int // or inList
}

const inList = -1

// Queued reports whether the link is in a queue.
func (l *Link[T]) Queued() bool { return l.item != nil }

// Rank orders a [Queue]: by Major and then by Minor, lowest first. Equal ranks come in any order.
type Rank struct{ Major, Minor int64 }

func (r Rank) before(other Rank) bool {
	return r.Major < other.Major || r.Major == other.Major && r.Minor < other.Minor
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.length }

// Push adds an item, whose link must be in no queue.
func (q *Queue[T]) Push(item *T, link *Link[T], rank Rank) {
	// The items that it overtakes go to the heap, rather than the newcomer. Otherwise one item with a
	// very high rank would stay at the tail, and send all later ones to the heap.
	for q.tail != nil && rank.before(q.tail.rank) {
		overtaken := q.tail
		q.unlink(overtaken)
		heap.Push(&q.outOfOrder, overtaken)
	}
	*link = Link[T]{item: item, rank: rank, prev: q.tail, heapIndex: inList}
	if q.tail == nil {
		q.head = link
	} else {
		q.tail.next = link
	}
	q.tail = link
	q.length++
}

// First returns the item with the lowest rank, or nil if the queue is empty.
func (q *Queue[T]) First() *T {
	first := q.head
	if len(q.outOfOrder) > 0 && (first == nil || q.outOfOrder[0].rank.before(first.rank)) {
		first = q.outOfOrder[0]
	}
	if first == nil {
		return nil
	}
	return first.item
}

// Remove takes out the item of a link. It does nothing if the link is in no queue.
func (q *Queue[T]) Remove(link *Link[T]) {
	if !link.Queued() {
		return
	}
	if link.heapIndex == inList {
		q.unlink(link)
	} else {
		heap.Remove(&q.outOfOrder, link.heapIndex)
	}
	link.item = nil
	q.length--
}

func (q *Queue[T]) unlink(link *Link[T]) {
	if link.prev == nil {
		q.head = link.next
	} else {
		link.prev.next = link.next
	}
	if link.next == nil {
		q.tail = link.prev
	} else {
		link.next.prev = link.prev
	}
	link.prev, link.next = nil, nil
}

// linkHeap implements heap.Interface.
type linkHeap[T any] []*Link[T]

func (h *linkHeap[T]) Len() int           { return len(*h) }
func (h *linkHeap[T]) Less(i, j int) bool { return (*h)[i].rank.before((*h)[j].rank) }

func (h *linkHeap[T]) Swap(i, j int) {
	links := *h
	links[i], links[j] = links[j], links[i]
	links[i].heapIndex = i
	links[j].heapIndex = j
}

func (h *linkHeap[T]) Push(x any) {
	link := x.(*Link[T])
	link.heapIndex = len(*h)
	*h = append(*h, link)
}

func (h *linkHeap[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	*h = (*h)[:last]
	return nil
}
