package cronexpr

import (
	"iter"
	"math/bits"
)

// set holds the values of a field, one bit each.
type set uint64

// none is what set.from returns when it finds no value.
const none = 64

// between returns the values from lo to hi, both included.
func between(lo, hi int) set { return 1<<(hi+1) - 1<<lo }

func (s set) has(v int) bool { return s>>(v&63)&1 != 0 }
func (s set) count() int     { return bits.OnesCount64(uint64(s)) }
func (s set) first() int     { return bits.TrailingZeros64(uint64(s)) }
func (s set) last() int      { return bits.Len64(uint64(s)) - 1 }

// from returns the least value that is v or more, or none.
func (s set) from(v int) int { return (s >> (v & 63) << (v & 63)).first() }

func (s set) values() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0 && yield(rest.first()); {
			rest &= rest - 1
		}
	}
}

// runs yields the first and last value of each unbroken stretch.
func (s set) runs() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for lo := s.first(); lo != none; {
			end := (^s).from(lo)
			if !yield(lo, end-1) {
				return
			}
			lo = s.from(end)
		}
	}
}

// step returns the distance between neighbours if it is always the same, and otherwise 0.
func (s set) step() int {
	if s.count() < 2 {
		return 0
	}
	step := s.from(s.first()+1) - s.first()
	if (s&^(1<<s.last()))<<step != s&(s-1) {
		return 0
	}
	return step
}
