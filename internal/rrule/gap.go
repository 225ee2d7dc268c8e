package rrule

import (
	"time"

	"github.com/belfry-go/belfry/internal/wallclock"
)

// longestGap is as far as gaps are measured, in days.
const longestGap = 365

// LeastGap returns a time that no two occurrences are closer than, on the wall clock. It may be less
// than the real least gap, since it overlooks exclusions and the end, BYSETPOS within a day, and the
// INTERVAL of a rule that is weekly or slower.
func (r *Recurrence) LeastGap() time.Duration {
	p := r.pattern
	all := p.rule.timesOfDay()
	gap := all.LeastGap(p.days.leastGap() * wallclock.Day)
	if p.grid != nil {
		gap = max(gap, p.times.LeastGap(min(p.grid.step, longestGap*wallclock.Day)))
	}
	for _, added := range r.added {
		gap = min(gap, r.next(added+1)-added)
		for before := r.next(added - gap + 1); before < added; before = r.next(before + 1) {
			gap = added - before
		}
	}
	return time.Duration(gap) * time.Second
}

// LeastClockGap returns a time that no two occurrences' times of day are closer than, unless they are
// the same.
func (r *Recurrence) LeastClockGap() time.Duration {
	p := r.pattern
	all := p.rule.timesOfDay()
	gap := all.LeastGap(wallclock.Day)
	if p.grid != nil {
		gap = max(gap, p.times.LeastGap(gcd(p.grid.step, wallclock.Day)))
	}
	var clocks []int
	for _, added := range r.added {
		_, clock := wallclock.Split(r.zone.Wall(added))
		clocks = append(clocks, clock)
	}
	for _, clock := range clocks {
		// The rule's times on either side of this one, round the clock, and its own if it has it.
		n, count := all.CountBefore(clock), all.Count()
		others := append([]int{all.Nth((n + count - 1) % count), all.Nth(n % count), all.Nth((n + 1) % count)}, clocks...)
		for _, other := range others {
			if apart := int64(max(other-clock, clock-other)); apart != 0 {
				gap = min(gap, apart, wallclock.Day-apart)
			}
		}
	}
	return time.Duration(gap) * time.Second
}

// leastGap returns the least number of days from one allowed day to the next, up to longestGap.
func (s *daySet) leastGap() int64 {
	least := int64(longestGap)
	day, _ := s.next(newYear(2070))
	for day < newYear(2140) && least > 1 { // every kind of year comes in these
		next, _ := s.next(day + 1)
		least, day = min(least, next-day), next
	}
	return least
}
