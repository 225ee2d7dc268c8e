package memstore

import (
	"iter"
	"slices"
	"sort"
)

// sortedSet is the store's kind of index: a sorted slice, cut into chunks so that adding or removing
// an item moves only a few others. No two items may compare as equal, and an item must not change
// its place in the order while it is in the set.
type sortedSet[T any] struct {
	compare func(a, b *T) int
	chunks  [][]*T // none is empty, unless it is the only one
	size    int
}

const chunkSize = 128

func sortedBy[T any](compare func(a, b *T) int) sortedSet[T] { return sortedSet[T]{compare: compare} }

// first returns the lowest item, or nil.
func (s *sortedSet[T]) first() *T {
	if s.size == 0 {
		return nil
	}
	return s.chunks[0][0]
}

// search returns the place of the first item for which reached is true, or the place after the last
// item. As for sort.Search, reached must be true of all later items too. The set must not be empty.
func (s *sortedSet[T]) search(reached func(*T) bool) (chunk, index int) {
	chunk = sort.Search(len(s.chunks)-1, func(c int) bool { return reached(s.chunks[c][len(s.chunks[c])-1]) })
	items := s.chunks[chunk]
	return chunk, sort.Search(len(items), func(i int) bool { return reached(items[i]) })
}

// placeOf returns where an item is or belongs. It tries the ends first, as items mostly join at the
// back and leave at the front.
func (s *sortedSet[T]) placeOf(item *T) (chunk, index int) {
	if s.size == 0 || s.first() == item {
		return 0, 0
	}
	chunk = len(s.chunks) - 1
	index = len(s.chunks[chunk])
	if s.compare(s.chunks[chunk][index-1], item) < 0 {
		return chunk, index
	}
	return s.search(func(other *T) bool { return s.compare(other, item) >= 0 })
}

func (s *sortedSet[T]) add(item *T) {
	if s.chunks == nil {
		s.chunks = make([][]*T, 1)
	}
	chunk, index := s.placeOf(item)
	if len(s.chunks[chunk]) == chunkSize {
		const half = chunkSize / 2
		full := s.chunks[chunk]
		upper := append(make([]*T, 0, chunkSize), full[half:]...)
		s.chunks[chunk] = slices.Delete(full, half, chunkSize)
		s.chunks = slices.Insert(s.chunks, chunk+1, upper)
		if index > half {
			chunk, index = chunk+1, index-half
		}
	}
	s.chunks[chunk] = slices.Insert(s.chunks[chunk], index, item)
	s.size++
}

// remove takes out an item, which must be in the set.
func (s *sortedSet[T]) remove(item *T) {
	chunk, index := s.placeOf(item)
	items := slices.Delete(s.chunks[chunk], index, index+1)
	s.chunks[chunk] = items
	s.size--

	switch {
	case len(items) == 0 && len(s.chunks) > 1:
		s.chunks = slices.Delete(s.chunks, chunk, chunk+1)
	case chunk > 0 && len(s.chunks[chunk-1])+len(items) <= chunkSize/2:
		// Without merging, a few survivors of a large set would each keep a whole chunk.
		s.chunks[chunk-1] = append(s.chunks[chunk-1], items...)
		s.chunks = slices.Delete(s.chunks, chunk, chunk+1)
	}
}

// set adds the item or removes it, so that one function can do and undo the same indexing.
func (s *sortedSet[T]) set(item *T, present bool) {
	if present {
		s.add(item)
	} else {
		s.remove(item)
	}
}

// all yields the items in rising order. The set must not change meanwhile.
func (s *sortedSet[T]) all(yield func(*T) bool) { s.ascend(0, 0, yield) }

// from yields the items in rising order, from the first for which reached is true.
func (s *sortedSet[T]) from(reached func(*T) bool) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		if s.size > 0 {
			chunk, index := s.search(reached)
			s.ascend(chunk, index, yield)
		}
	}
}

func (s *sortedSet[T]) ascend(chunk, index int, yield func(*T) bool) {
	for ; chunk < len(s.chunks); chunk++ {
		for _, item := range s.chunks[chunk][index:] {
			if !yield(item) {
				return
			}
		}
		index = 0
	}
}

// before yields the items in falling order, from the last for which reached is false.
func (s *sortedSet[T]) before(reached func(*T) bool) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		if s.size == 0 {
			return
		}
		chunk, index := s.search(reached)
		for c := chunk; c >= 0; c-- {
			items := s.chunks[c]
			if c == chunk {
				items = items[:index]
			}
			for _, item := range slices.Backward(items) {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// seek returns the first item for which reached is true, or nil.
func (s *sortedSet[T]) seek(reached func(*T) bool) *T {
	for item := range s.from(reached) {
		return item
	}
	return nil
}

// find returns the item that compares as equal to like, or nil.
func (s *sortedSet[T]) find(like *T) *T {
	found := s.seek(func(item *T) bool { return s.compare(item, like) >= 0 })
	if found == nil || s.compare(found, like) != 0 {
		return nil
	}
	return found
}

// shortlist picks the lowest items from several sorted sources, without reading any further than it must.
type shortlist[T any] struct {
	compare func(a, b *T) int
	limit   int
	items   []*T
	cutoff  *T // once it is set, no higher item can be among the lowest
}

// offer considers an item, and reports whether a higher one may still be wanted.
func (l *shortlist[T]) offer(item *T) bool {
	if l.limit <= 0 || l.cutoff != nil && l.compare(item, l.cutoff) > 0 {
		return false
	}
	l.items = append(l.items, item)
	if len(l.items) == l.limit || len(l.items)/2 == l.limit {
		l.items = l.lowest()
		l.cutoff = l.items[l.limit-1]
	}
	return item != l.cutoff
}

// lowest returns up to limit items, in order.
func (l *shortlist[T]) lowest() []*T {
	slices.SortFunc(l.items, l.compare)
	return l.items[:min(len(l.items), max(l.limit, 0))]
}
