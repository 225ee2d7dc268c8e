// Package wallclock relates the times that a clock on the wall shows to instants, across daylight
// saving and every other change of a zone's offset.
//
// It counts in seconds since 1970. An instant is Unix time, and a wall time is an instant plus the
// zone's offset. When the offset grows, the clock skips some wall times: that is a gap. When it
// shrinks, the clock shows some twice: that is a fold.
package wallclock

import "math"

const (
	// Day is the length of a day on the wall clock.
	Day = 24 * 60 * 60

	// Earliest is the zero time.Time, which means never and so cannot be an occurrence.
	Earliest = -62135596800
	// Never is what a search returns when it finds nothing. It is later than every time, and leaves
	// room to add an offset.
	Never = math.MaxInt64 / 4

	// reach bounds how far a change of offset is felt. The largest on record moved clocks by a day.
	reach = 3 * Day
	// mostPeriods ends the search for a time that daylight saving skips every year. It is enough for
	// a whole cycle of the calendar, which is 400 years.
	mostPeriods = 2000
)

// Split divides a wall time into days since 1970 and seconds since midnight.
func Split(wall int64) (day int64, clock int) {
	const bias = 1 << 20 // days that make any time from the year 0 on positive, so that division rounds down
	biased := uint64(wall + bias*Day)
	return int64(biased/Day) - bias, int(biased % Day)
}

// Pattern is a set of wall times.
type Pattern interface {
	// NextWall returns the first of them at or after wall, or Never.
	NextWall(wall int64) int64
}

// Policy says what becomes of the wall times in gaps and folds.
type Policy struct {
	RunSkipped  bool // a time in a gap occurs when the gap ends; otherwise not at all
	RunRepeated bool // a time in a fold occurs in both passes; otherwise in the first
}

// Next returns the first instant at or after from at which the pattern occurs, or Never.
//
// It walks the periods in which the offset is constant. It never asks time.Date for a wall time's
// instant, because the answer in a gap or a fold differs from zone to zone.
func (z *Zone) Next(pattern Pattern, policy Policy, from int64) int64 {
	if z.Fixed {
		if match := pattern.NextWall(from + z.Offset); match != Never {
			return match - z.Offset
		}
		return Never
	}
	const unknown = math.MinInt64
	var (
		shown    = int64(unknown) // the clock has shown every wall time before this one
		searched = int64(math.MaxInt64)
		match    int64 // the first matching wall time from searched on
	)
	start := from - reach // starting early shows whether from lies in a fold
	for range mostPeriods {
		offset, end := z.Period(start)
		if end > from {
			begin := max(start, from)
			wall := begin + offset
			inFold := shown > wall
			afterGap := shown < wall && shown != unknown && start >= from
			if inFold && !policy.RunRepeated || afterGap && policy.RunSkipped {
				wall = shown
			}
			if wall < searched || wall > match {
				searched, match = wall, pattern.NextWall(wall)
			}
			if t := max(match-offset, begin); t < end && match != Never {
				return t
			}
			// Leap to a distant match, unless a fold could bring back wall times not yet searched.
			if near := match - offset - reach; near > end && end-begin > reach || end == Never {
				if match == Never {
					return Never
				}
				start, shown = near, unknown
				continue
			}
		}
		start, shown = end, max(shown, end+offset)
	}
	return Never
}

// Instant returns when the clock first shows wall or, if it skips that time, when the gap ends.
func (z *Zone) Instant(wall int64) int64 {
	for start := wall - reach; ; {
		offset, end := z.Period(start)
		if wall-offset < end {
			return max(wall-offset, start)
		}
		start = end
	}
}

// Wall returns what the clock shows at an instant.
func (z *Zone) Wall(instant int64) int64 {
	_, offset := z.Time(instant).Zone()
	return instant + int64(offset)
}
