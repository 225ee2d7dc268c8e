// Package rrule reads the recurrences of RFC 5545, finds their occurrences, and describes them in
// English. The rules are set out in docs/calendars.md.
//
// A search starts from the time that it is asked about, and never from DTSTART. It has three layers:
// a Recurrence adds and excludes dates and knows the end; its zone turns wall times into instants; and
// a pattern finds the wall times of the RRULE.
package rrule

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/triggertext"
	"github.com/belfry-go/belfry/internal/wallclock"
)

// Recurrence is a parsed recurrence. Goroutines may share it.
type Recurrence struct {
	text    string
	zone    wallclock.Zone
	policy  wallclock.Policy
	pattern *pattern

	first, end int64   // the RRULE's first instant, and one after its last
	added      []int64 // the instants of RDATE, in order
	excluded   []span  // those of EXDATE, in order and apart
}

// span is the instants from start up to, but not including, end.
type span struct{ start, end int64 }

// Parse reads a recurrence. A DTSTART that names no zone is in loc.
func Parse(text string, loc *time.Location) (*Recurrence, error) {
	if err := triggertext.CheckLength(text); err != nil {
		return nil, err
	}
	s, err := parseSource(text)
	if err != nil {
		return nil, err
	}
	zone, err := s.settleZone(loc)
	if err != nil {
		return nil, err
	}
	start := s.start.values[0]
	fast := s.rule.frequency < daily
	r := &Recurrence{
		text:    s.String(),
		zone:    zone,
		policy:  wallclock.Policy{RunSkipped: !fast, RunRepeated: fast},
		pattern: newPattern(s.rule.withDefaults(start.time()), start.wall),
	}
	if err := triggertext.CheckLength(r.text); err != nil { // or it would not parse back
		return nil, fmt.Errorf("written out in full, %w", err)
	}
	r.first = zone.Next(r.pattern, r.policy, zone.Instant(start.wall))
	r.end = r.findEnd(&s.rule)
	r.addDates(s.added, start)
	r.excludeDates(s.excluded)
	return r, nil
}

// settleZone returns the zone of DTSTART, and writes it into the line so that the text holds it.
func (s *source) settleZone(loc *time.Location) (wallclock.Zone, error) {
	start := &s.start.values[0]
	zone := wallclock.ZoneOf(loc)
	if s.start.zone != nil {
		zone = *s.start.zone
	} else if start.form == inUTC {
		zone = wallclock.ZoneOf(time.UTC)
	}
	s.start.zone, start.form = &zone, local
	if zone.Name == "UTC" {
		s.start.zone, start.form = nil, inUTC
	}
	return zone, zone.Check()
}

// findEnd turns UNTIL or COUNT into an instant, so that no search has to count.
func (r *Recurrence) findEnd(written *rule) int64 {
	if written.until.isSet() {
		return written.until.end(&r.zone)
	}
	if written.count == 0 {
		return wallclock.Never
	}
	last := r.first
	var offset, offsetEnd int64 = 0, wallclock.Earliest
	for n := 1; n < written.count && last != wallclock.Never; n++ {
		if last >= offsetEnd {
			offset, offsetEnd = r.zone.Period(last)
		}
		// While the offset holds, there is no need to ask the zone, which takes most of a search's time.
		if wall := r.pattern.NextWall(last + offset + 1); wall != wallclock.Never && wall-offset < offsetEnd {
			last = wall - offset
		} else {
			last = r.zone.Next(r.pattern, r.policy, last+1)
		}
	}
	return min(last+1, wallclock.Never)
}

// addDates takes in RDATE. A date with no time has that of DTSTART.
func (r *Recurrence) addDates(lines []dateLine, start dateTime) {
	_, startClock := wallclock.Split(start.wall)
	for _, line := range lines {
		for _, value := range line.values {
			if value.form == dateOnly {
				value.wall += int64(startClock)
			}
			r.added = append(r.added, value.instant(cmp.Or(line.zone, &r.zone)))
		}
	}
	slices.Sort(r.added)
}

// excludeDates takes in EXDATE. A date with no time excludes the whole day.
func (r *Recurrence) excludeDates(lines []dateLine) {
	var spans []span
	for _, line := range lines {
		zone := cmp.Or(line.zone, &r.zone)
		for _, value := range line.values {
			start := value.instant(zone)
			// A fast rule does not run a skipped time, and what it runs when the gap ends is another.
			if value.form == local && !r.policy.RunSkipped && zone.Wall(start) != value.wall {
				continue
			}
			spans = append(spans, span{start, value.end(zone)})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, s := range spans {
		if last := len(r.excluded) - 1; last >= 0 && s.start <= r.excluded[last].end {
			r.excluded[last].end = max(r.excluded[last].end, s.end)
		} else {
			r.excluded = append(r.excluded, s)
		}
	}
}

// String returns the canonical text, on one line.
func (r *Recurrence) String() string { return r.text }

// Location returns the zone of DTSTART.
func (r *Recurrence) Location() *time.Location { return r.zone.Location }

// Next returns the first occurrence after the given time, in the recurrence's zone, or the zero time
// if there is none.
func (r *Recurrence) Next(after time.Time) time.Time {
	if after.Unix() > (lastDay+2)*wallclock.Day {
		return time.Time{}
	}
	return r.zone.Time(r.next(max(after.Unix(), wallclock.Earliest) + 1))
}

// NextWall returns the RRULE's first wall time at or after the given one, whatever its end and its
// exclusions, or wallclock.Never.
func (r *Recurrence) NextWall(wall int64) int64 { return r.pattern.NextWall(wall) }

// next returns the first occurrence at or after from.
func (r *Recurrence) next(from int64) int64 {
	for {
		t := r.nextOfRule(from)
		if i, _ := slices.BinarySearch(r.added, from); i < len(r.added) {
			t = min(t, r.added[i])
		}
		i, _ := slices.BinarySearchFunc(r.excluded, t, func(s span, t int64) int { return cmp.Compare(s.end-1, t) })
		if i == len(r.excluded) || t < r.excluded[i].start {
			return t
		}
		from = r.excluded[i].end
	}
}

func (r *Recurrence) nextOfRule(from int64) int64 {
	t := r.first
	if from > t && from < r.end {
		t = r.zone.Next(r.pattern, r.policy, from)
	}
	if max(t, from) >= r.end {
		return wallclock.Never
	}
	return t
}
