// Package triggerinfo tells the planning rules what they need to know of a trigger, so that none of
// them tests its concrete type.
package triggerinfo

import "time"

// Info describes a trigger. One that wraps another has the Info of what it wraps.
type Info struct {
	// Err is why the trigger could not be made, such as a mistake in its text. It then never fires.
	Err error

	// Custom marks a trigger that is, or wraps, a user's own. Only its schedule may call it. Any other
	// is a function of its arguments, and can be asked at any time.
	Custom bool

	// Zone is the one in which the trigger gives due times. It is nil for an interval, which has none,
	// and may be for a custom trigger.
	Zone *time.Location

	// Period is set for an interval: a trigger that counts elapsed time, and not the wall clock's.
	Period time.Duration
	// FixedDelay marks an interval that is counted from the end of each run.
	FixedDelay bool
	// WaitsFirst marks an interval whose first run is one period away, as with "@every".
	WaitsFirst bool

	// Once marks a single occurrence, which is owed even if it passed before the schedule began.
	Once bool

	// Pattern is set for a cron expression or a recurrence.
	Pattern Pattern

	// Calendars counts the calendars of workdays that the trigger consults. They are a user's code,
	// and may panic.
	Calendars int
	// Shifts reports whether a calendar moves occurrences to other days.
	Shifts bool
}

// Pattern is a set of wall-clock times. Its gaps are lower bounds, measured on that clock, so that
// a daily job's is 24 hours even where one day of the year has 23.
type Pattern interface {
	// NextWall returns the first match at or after a wall time, as package wallclock counts them.
	NextWall(wall int64) int64
	// LeastGap bounds the time from one occurrence to the next.
	LeastGap() time.Duration
	// LeastClockGap bounds it for occurrences that have been moved to other days.
	LeastClockGap() time.Duration
}

// Of describes a trigger. A belfry.TriggerValue must be unwrapped first.
func Of(trigger any) Info {
	if t, ok := trigger.(interface{ Info() Info }); ok {
		return t.Info()
	}
	return Info{Custom: true}
}
