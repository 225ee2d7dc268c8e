package wallclock

import (
	"iter"
	"math/bits"
)

// Set holds numbers from 0 to 63, such as the minutes of an hour, one bit each.
type Set uint64

// None is what First and From return when they find no value.
const None = 64

// Range returns the values from lo to hi, both included.
func Range(lo, hi int) Set { return 1<<(hi+1) - 1<<lo }

// Has reports whether v is in the set.
func (s Set) Has(v int) bool { return s>>(v&63)&1 != 0 }

// Count returns the number of values.
func (s Set) Count() int { return bits.OnesCount64(uint64(s)) }

// First returns the least value, or None.
func (s Set) First() int { return bits.TrailingZeros64(uint64(s)) }

// Last returns the greatest value, or -1.
func (s Set) Last() int { return bits.Len64(uint64(s)) - 1 }

// From returns the least value that is v or more, or None. v must be below 64.
func (s Set) From(v int) int { return (s >> (v & 63) << (v & 63)).First() }

// CountBelow returns the number of values that are less than v.
func (s Set) CountBelow(v int) int { return (s & (1<<v - 1)).Count() }

// Nth returns the value that has n others below it.
func (s Set) Nth(n int) int {
	for range n {
		s &= s - 1 // drops the least value
	}
	return s.First()
}

// Values yields the values in order.
func (s Set) Values() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0 && yield(rest.First()); {
			rest &= rest - 1
		}
	}
}

// Runs yields the first and last value of each unbroken stretch.
func (s Set) Runs() iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for lo := s.First(); lo != None; {
			end := (^s).From(lo)
			if !yield(lo, end-1) {
				return
			}
			lo = s.From(end)
		}
	}
}

// Step returns the distance between neighbours if it is always the same, and otherwise 0.
func (s Set) Step() int {
	if s.Count() < 2 {
		return 0
	}
	step := s.From(s.First()+1) - s.First()
	allButLast, allButFirst := s&^(1<<s.Last()), s&(s-1)
	if allButLast<<step != allButFirst {
		return 0
	}
	return step
}
