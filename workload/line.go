package workload

import "container/heap"

// line is a priority queue from which any item can leave. Items nearly always arrive in order, so
// those that do wait in a list, at no cost but two pointers, and only the others in a heap.
type line[T any] struct {
	head, tail *link[T]
	rest       links[T]
	len        int
}

// link is an item's place in a line. The item holds it as a field.
type link[T any] struct {
	item       *T // nil while it is outside
	rank       rank
	prev, next *link[T]
	index      int // in the heap, or -1 in the list
}

// rank orders a line: by major, then by minor, lowest first.
type rank struct{ major, minor int64 }

func (a rank) before(b rank) bool {
	return a.major < b.major || a.major == b.major && a.minor < b.minor
}

// turn is the rank of a task among those that are ready.
func turn(priority int, serial int64) rank { return rank{^int64(priority), serial} }

func (l *line[T]) push(item *T, k *link[T], r rank) {
	for last := l.tail; last != nil && r.before(last.rank); last = l.tail {
		l.unlink(last)
		heap.Push(&l.rest, last)
	}
	k.item, k.rank, k.prev, k.index = item, r, l.tail, -1
	if l.tail == nil {
		l.head = k
	} else {
		l.tail.next = k
	}
	l.tail = k
	l.len++
}

// first returns the link of the lowest rank, or nil.
func (l *line[T]) first() *link[T] {
	if len(l.rest) > 0 && (l.head == nil || l.rest[0].rank.before(l.head.rank)) {
		return l.rest[0]
	}
	return l.head
}

// remove does nothing to a link that is outside.
func (l *line[T]) remove(k *link[T]) {
	switch {
	case k.item == nil:
		return
	case k.index < 0:
		l.unlink(k)
	default:
		heap.Remove(&l.rest, k.index)
	}
	k.item = nil
	l.len--
}

func (l *line[T]) unlink(k *link[T]) {
	if k.prev == nil {
		l.head = k.next
	} else {
		k.prev.next = k.next
	}
	if k.next == nil {
		l.tail = k.prev
	} else {
		k.next.prev = k.prev
	}
	k.prev, k.next = nil, nil
}

// links implements heap.Interface.
type links[T any] []*link[T]

func (h *links[T]) Len() int           { return len(*h) }
func (h *links[T]) Less(i, j int) bool { return (*h)[i].rank.before((*h)[j].rank) }

func (h *links[T]) Swap(i, j int) {
	a, b := (*h)[i], (*h)[j]
	(*h)[i], (*h)[j], a.index, b.index = b, a, j, i
}

func (h *links[T]) Push(x any) {
	k := x.(*link[T])
	k.index, *h = len(*h), append(*h, k)
}

func (h *links[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = nil, (*h)[:last]
	return nil
}
