package cronexpr

import (
	"math"
	"time"
)

// The search counts in seconds since 1970. An instant is Unix time; a wall time is an instant plus
// the zone's offset, which is what a clock there shows.
const (
	day = 24 * 60 * 60

	// earliest is the zero time.Time, which means never and so cannot be an occurrence.
	earliest = -62135596800
	// latest is a billion years on, where a year still fits 32 bits.
	latest = 1 << 55

	// reach bounds how far a change of offset is felt. The largest on record moved clocks by a day.
	reach = 3 * day
	// horizon is a whole cycle of the calendar. It ends the search for a time that daylight saving
	// skips every year.
	horizon = 401 * 366 * day
)

// Next returns the first occurrence after the given time, in the expression's zone, or the zero
// time if there is none. A later argument never gives an earlier occurrence.
func (e *Expr) Next(after time.Time) time.Time {
	t := max(after.Unix(), earliest)
	if e.never || t >= latest {
		return time.Time{}
	}
	if e.zone.fixed {
		t = e.nextWall(t+1+e.zone.offset) - e.zone.offset
	} else if t = e.nextInstant(t + 1); t == earliest {
		return time.Time{}
	}
	return time.Unix(t, 0).In(e.zone.loc)
}

// nextInstant returns the first occurrence at or after from, or earliest if there is none. It walks
// the periods in which the zone's offset is constant. It never asks time.Date for a wall time's
// instant, because the answer in a gap or a fold differs from zone to zone.
func (e *Expr) nextInstant(from int64) int64 {
	const unknown = math.MinInt64
	var (
		shown    = int64(unknown) // the clock has shown every wall time before this one
		searched = int64(math.MaxInt64)
		match    int64 // the first matching wall time from searched on
	)
	// Starting early shows whether from lies in a fold.
	for start := from - reach; start < from+horizon; {
		offset, end := e.zone.period(start)
		if end > from {
			begin := max(start, from)
			wall := begin + offset
			inFold := shown > wall
			afterGap := shown < wall && shown != unknown && start >= from
			if inFold && !e.repeats || afterGap && e.catchesUp {
				wall = shown
			}
			if wall < searched || wall > match {
				searched, match = wall, e.nextWall(wall)
			}
			if t := max(match-offset, begin); t < end {
				return t
			}
			// Leap to a distant match, unless a fold could bring back wall times not yet searched.
			if near := match - offset - reach; near > end && end-begin > reach {
				start, shown = near, unknown
				continue
			}
		}
		start, shown = end, max(shown, end+offset)
	}
	return earliest
}

// nextWall returns the first matching wall time at or after t.
func (e *Expr) nextWall(t int64) int64 {
	now := int(uint64(t-(earliest-1000*day)) % day) // shifted so as to be positive
	midnight := t - int64(now)
	clock, ok := e.nextClock(now)
	if !ok {
		midnight += day
	}
	if !e.everyDay {
		if days := e.wait(midnight); days > 0 {
			return midnight + int64(days)*day + int64(e.firstClock(e.hours.first()))
		}
	}
	return midnight + int64(clock)
}

// nextClock returns the first matching time of day at or after now, in seconds since midnight. When
// the day has none left, it returns the next day's first and false.
func (e *Expr) nextClock(now int) (int, bool) {
	h, m, s := int(uint(now)/3600), int(uint(now)/60%60), int(uint(now)%60)
	if e.hours.has(h) {
		if s = e.seconds.from(s); s != none && e.minutes.has(m) {
			return h*3600 + m*60 + s, true
		}
		if m = e.minutes.from(m + 1); m != none {
			return h*3600 + m*60 + e.seconds.first(), true
		}
	}
	if h = e.hours.from(h + 1); h != none {
		return e.firstClock(h), true
	}
	return e.firstClock(e.hours.first()), false
}

// firstClock returns the first matching time of day within hour h.
func (e *Expr) firstClock(h int) int { return h*3600 + e.minutes.first()*60 + e.seconds.first() }
