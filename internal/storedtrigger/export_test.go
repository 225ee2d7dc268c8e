package storedtrigger

// These are for the tests of package storedtrigger_test.
var (
	ErrNoCalendar = errNoCalendar
	NeedsCalendar = needsCalendar
	LeastGap      = leastGapOf
)
