package wallclock

// Times is a set of times of day: every combination of its hours, minutes and seconds, none of which
// may be empty. Its methods count a time of day in seconds since midnight.
type Times struct{ Hours, Minutes, Seconds Set }

// Count returns the number of times.
func (t *Times) Count() int { return t.Hours.Count() * t.Minutes.Count() * t.Seconds.Count() }

// Has reports whether clock is one of the times.
func (t *Times) Has(clock int) bool {
	h, m, s := split(clock)
	return t.Hours.Has(h) && t.Minutes.Has(m) && t.Seconds.Has(s)
}

// First returns the day's first time.
func (t *Times) First() int { return t.firstInHour(t.Hours.First()) }

// Last returns the day's last time.
func (t *Times) Last() int { return t.Hours.Last()*3600 + t.Minutes.Last()*60 + t.Seconds.Last() }

func (t *Times) firstInHour(h int) int { return h*3600 + t.Minutes.First()*60 + t.Seconds.First() }

// Next returns the first time at or after clock. When the day has none left, it returns the next
// day's first and false.
func (t *Times) Next(clock int) (next int, sameDay bool) {
	h, m, s := split(clock)
	if t.Hours.Has(h) {
		if second := t.Seconds.From(s); second != None && t.Minutes.Has(m) {
			return h*3600 + m*60 + second, true
		}
		if minute := t.Minutes.From(m + 1); minute != None {
			return h*3600 + minute*60 + t.Seconds.First(), true
		}
	}
	if hour := t.Hours.From(h + 1); hour != None {
		return t.firstInHour(hour), true
	}
	return t.First(), false
}

// CountBefore returns the number of times that are earlier than clock.
func (t *Times) CountBefore(clock int) int {
	h, m, s := split(clock)
	perMinute := t.Seconds.Count()
	count := t.Hours.CountBelow(h) * t.Minutes.Count() * perMinute
	if t.Hours.Has(h) {
		count += t.Minutes.CountBelow(m) * perMinute
		if t.Minutes.Has(m) {
			count += t.Seconds.CountBelow(s)
		}
	}
	return count
}

// Nth returns the time that has n others before it.
func (t *Times) Nth(n int) int {
	minutes, seconds := t.Minutes.Count(), t.Seconds.Count()
	return t.Hours.Nth(n/seconds/minutes)*3600 + t.Minutes.Nth(n/seconds%minutes)*60 + t.Seconds.Nth(n%seconds)
}

// LeastGap returns the least number of seconds from one time to the next, if the times start again
// after cycle seconds at the soonest.
func (t *Times) LeastGap(cycle int64) int64 {
	least := cycle - int64(t.Last()-t.First())
	span, unit := 0, 1 // span is the distance from the first time to the last within one unit
	for _, values := range []Set{t.Seconds, t.Minutes, t.Hours} {
		for v := range values.Values() {
			if next := values.From(v + 1); next != None {
				least = min(least, int64((next-v)*unit-span))
			}
		}
		span += (values.Last() - values.First()) * unit
		unit *= 60
	}
	return least
}

// split divides as unsigned numbers, which takes fewer instructions.
func split(clock int) (hour, minute, second int) {
	return int(uint(clock) / 3600), int(uint(clock) / 60 % 60), int(uint(clock) % 60)
}
