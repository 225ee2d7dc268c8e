package closures

import "slices"

// ring is a queue, oldest first, that grows when it is full.
type ring[T any] struct {
	items      []T
	first, len int
}

func (r *ring[T]) at(i int) *T {
	i += r.first
	if i >= len(r.items) {
		i -= len(r.items)
	}
	return &r.items[i]
}

func (r *ring[T]) push(item T) {
	if r.len == len(r.items) {
		r.items = slices.Concat(r.items[r.first:], r.items[:r.first], make([]T, r.len/4+16))
		r.first = 0
	}
	*r.at(r.len) = item
	r.len++
}

// dropOldest leaves the item in its place, until a newer one takes that.
func (r *ring[T]) dropOldest() {
	r.first++
	if r.first == len(r.items) {
		r.first = 0
	}
	r.len--
}
