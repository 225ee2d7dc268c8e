package cronexpr

import (
	"math"
	"time"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// latest is an instant a billion years on, where a year still fits 32 bits.
const latest = 1 << 55

// Next returns the first occurrence after the given time, in the expression's zone, or the zero
// time if there is none. A later argument never gives an earlier occurrence.
func (e *Expr) Next(after time.Time) time.Time {
	t := max(after.Unix(), wallclock.Earliest)
	if e.never || t >= latest {
		return time.Time{}
	}
	if e.zone.Fixed { // the zone's search would give the same, by way of two more calls
		return time.Unix(e.NextWall(t+1+e.zone.Offset)-e.zone.Offset, 0).In(e.zone.Location)
	}
	return e.zone.Time(e.zone.Next(e, e.policy, t+1))
}

// NextWall returns the first matching wall time at or after the given one, or wallclock.Never.
func (e *Expr) NextWall(wall int64) int64 {
	if e.never {
		return wallclock.Never
	}
	day, clock := wallclock.Split(wall)
	clock, sameDay := e.times.Next(clock)
	if !sameDay {
		day++
	}
	if !e.everyDay {
		if wait := e.daysUntilMatch(day); wait > 0 {
			day, clock = day+wait, e.times.First()
		}
	}
	return day*wallclock.Day + int64(clock)
}

// LeastGap returns the least time on the wall clock from one occurrence to the next.
func (e *Expr) LeastGap() time.Duration {
	if e.never {
		return math.MaxInt64
	}
	// These years have every kind of year after every kind that it can follow.
	const from, until = 100 * 365, 170 * 365 // in days since 1970: about 2070 to 2140
	leastDays := int64(until)
	for day := from + e.daysUntilMatch(from); day < until && leastDays > 1; {
		gap := 1 + e.daysUntilMatch(day+1)
		leastDays = min(leastDays, gap)
		day += gap
	}
	return time.Duration(e.times.LeastGap(leastDays*wallclock.Day)) * time.Second
}

// LeastClockGap returns what LeastGap would if every day matched.
func (e *Expr) LeastClockGap() time.Duration {
	return time.Duration(e.times.LeastGap(wallclock.Day)) * time.Second
}
