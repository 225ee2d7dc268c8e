package wallclock

import (
	"fmt"
	"hash/maphash"
	"sync/atomic"
	"time"
)

// Zone is a location, with the name that stands for it in text.
type Zone struct {
	Location *time.Location
	Name     string
	Fixed    bool  // the offset never changes
	Offset   int64 // of a fixed zone, in seconds east of Greenwich

	hash uint64 // of the location's address
}

// ZoneOf names a location so that the name means the same on every host. The name of time.Local
// depends on $TZ, and that of a time.FixedZone is any label, so neither is used.
func ZoneOf(loc *time.Location) Zone {
	t := time.Unix(0, 0).In(loc)
	_, offset := t.Zone()
	start, end := t.ZoneBounds()
	z := Zone{Location: loc, Name: loc.String(), Fixed: start.IsZero() && end.IsZero(), Offset: int64(offset)}
	z.hash = maphash.Comparable(seed, loc)
	switch {
	case loc == time.Local && loc != time.UTC:
		z.Name = "Local"
	case z.Fixed && offset == 0:
		z.Name = "UTC"
	case z.Fixed:
		z.Name = offsetName(offset)
	}
	return z
}

func offsetName(offset int) string {
	if offset < 0 {
		return "-" + ClockText(-offset)
	}
	return "+" + ClockText(offset)
}

// ClockText writes seconds since midnight as 09:30, or as 09:30:15 if it must.
func ClockText(clock int) string {
	h, m, s := split(clock)
	if s == 0 {
		return fmt.Sprintf("%02d:%02d", h, m)
	}
	return fmt.Sprintf("%02d:%02d:%02d", h, m, s)
}

// Check refuses a zone whose name would not parse back.
func (z *Zone) Check() error {
	if z.Fixed && max(z.Offset, -z.Offset) >= Day {
		return fmt.Errorf("time zone %q: a day or more away from UTC", z.Name)
	}
	return nil
}

// English names the zone in a description.
func (z *Zone) English() string {
	switch {
	case z.Name == "Local":
		return "local time"
	case z.Fixed && z.Name != "UTC":
		return "UTC" + z.Name
	}
	return z.Name
}

// Time returns an instant as a time in the zone, and Never as the zero time.
func (z *Zone) Time(instant int64) time.Time {
	if instant == Never {
		return time.Time{}
	}
	return time.Unix(instant, 0).In(z.Location)
}

// period is a zone's offset at the start of a stretch of time, and when that offset ends.
type period struct {
	location    *time.Location
	stretch     int64
	offset, end int64
}

// recentPeriods spares most calls of Period two searches of the zone's table, which are a third of
// the time that it takes to find a cron expression's next occurrence.
var (
	recentPeriods [1024]atomic.Pointer[period]
	seed          = maphash.MakeSeed()
)

// Period returns the zone's offset at an instant, and a later instant up to which it holds.
func (z *Zone) Period(instant int64) (offset, end int64) {
	const stretchBits = 20 // about twelve days
	stretch := instant >> stretchBits
	slot := &recentPeriods[(z.hash+uint64(stretch))%uint64(len(recentPeriods))]
	p := slot.Load()
	if p == nil || p.location != z.Location || p.stretch != stretch {
		p = &period{location: z.Location, stretch: stretch}
		p.offset, p.end = z.lookUpPeriod(stretch << stretchBits)
		slot.Store(p)
	}
	if instant < p.end {
		return p.offset, p.end
	}
	return z.lookUpPeriod(instant)
}

func (z *Zone) lookUpPeriod(instant int64) (offset, end int64) {
	at := z.Time(instant)
	_, seconds := at.Zone()
	_, until := at.ZoneBounds()
	end = until.Unix()
	switch {
	case until.IsZero():
		end = Never
	case end <= instant:
		// Past the zone's table, ZoneBounds ends each year after 365 days, leap years too.
		end = instant - instant%Day + Day
	}
	return int64(seconds), end
}
