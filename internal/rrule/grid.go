package rrule

import (
	"math/bits"
	"slices"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// grid is the periods in use of a rule that is daily or faster. They all have one length.
type grid struct {
	origin int64 // the wall time at which the first begins
	length int64
	step   int64 // from the beginning of one to that of the next

	// After cycle steps a period begins at the same time of day again. wanted holds the steps of one
	// cycle whose times the rule allows, and is nil if it allows them all.
	cycle  int
	wanted *bitset
}

// newGrid lays a grid through start, on which a period may begin only at one of the given times.
func newGrid(f frequency, interval int, start int64, allowed *wallclock.Times) *grid {
	length := [...]int64{secondly: 1, minutely: 60, hourly: 3600, daily: wallclock.Day}[f]
	_, clock := wallclock.Split(start)
	g := &grid{origin: start - int64(clock)%length, length: length, step: length * int64(interval)}
	if int64(allowed.Count()) == wallclock.Day/length {
		return g
	}
	g.cycle = int(wallclock.Day / gcd(g.step, wallclock.Day))
	_, clock = wallclock.Split(g.origin)
	advance := int(g.step % wallclock.Day)
	g.wanted = newBitset(g.cycle, func(n int) bool {
		return allowed.Has(int((int64(clock) + int64(n)*int64(advance)) % wallclock.Day))
	})
	return g
}

// next returns the beginning of the first allowed period that ends after wall, or wallclock.Never.
// wall must not lie before the origin.
func (g *grid) next(wall int64) int64 {
	n := (wall - g.origin + g.step - g.length) / g.step
	if g.wanted != nil {
		within := int(n % int64(g.cycle))
		found, ok := g.wanted.from(within)
		if !ok {
			found, ok = g.wanted.from(0)
			found += g.cycle
		}
		if !ok {
			return wallclock.Never
		}
		n += int64(found - within)
	}
	// Both factors can be large, and a time past the last year is as good as none.
	if n > (lastDay*2*wallclock.Day-g.origin)/g.step {
		return wallclock.Never
	}
	return g.origin + n*g.step
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// bitset is a set of small numbers that finds the next of them in constant time.
type bitset struct {
	words     []uint64
	following []uint16 // for each word, the next that is not zero, or len(words)
}

// newBitset returns the numbers below size for which has is true.
func newBitset(size int, has func(int) bool) *bitset {
	b := &bitset{words: make([]uint64, size/64+1), following: make([]uint16, size/64+1)}
	for n := range size {
		if has(n) {
			b.words[n/64] |= 1 << (n % 64)
		}
	}
	next := len(b.words)
	for i, word := range slices.Backward(b.words) {
		b.following[i] = uint16(next)
		if word != 0 {
			next = i
		}
	}
	return b
}

// from returns the least member that is n or more, if there is one. n must not exceed the size.
func (b *bitset) from(n int) (member int, ok bool) {
	if rest := b.words[n/64] >> (n % 64); rest != 0 {
		return n + bits.TrailingZeros64(rest), true
	}
	i := int(b.following[n/64])
	if i == len(b.words) {
		return 0, false
	}
	return i*64 + bits.TrailingZeros64(b.words[i]), true
}
