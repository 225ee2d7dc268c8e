package belfry_test

import (
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
)

// Every other Thursday stays at 08:00 in Paris when the clocks go forward.
func ExampleRecurrence() {
	trigger := belfry.Recurrence(`
		DTSTART;TZID=Europe/Paris:20300307T080000
		RRULE:FREQ=WEEKLY;INTERVAL=2;COUNT=3`)
	fmt.Println(belfry.Explain(trigger))
	for due := range belfry.Occurrences(trigger, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)) {
		fmt.Println(due)
	}
	// Output:
	// at 08:00 every 2 weeks on Thursday, from 7 March 2030, 3 times, Europe/Paris
	// 2030-03-07 08:00:00 +0100 CET
	// 2030-03-21 08:00:00 +0100 CET
	// 2030-04-04 08:00:00 +0200 CEST
}

func ExampleBetween() {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	trigger := belfry.Between(belfry.Cron("0 9 1 * *"), start, start.AddDate(1, 0, 0))
	fmt.Println(trigger)
	fmt.Println(belfry.Explain(trigger))
	// Output:
	// 0 9 1 * * @from 2030-01-01T00:00:00Z @until 2031-01-01T00:00:00Z
	// at 09:00 on the 1st of every month, UTC, from 1 January 2030, before 1 January 2031
}

// office is a calendar with weekends off.
type office struct{}

func (office) IsWorkday(day time.Time) bool {
	return day.Weekday() != time.Saturday && day.Weekday() != time.Sunday
}

// The last business day of each month. 31 March 2030 is a Sunday.
func ExampleOnWorkdays() {
	trigger := belfry.OnWorkdays(belfry.Cron("0 18 L * *"), office{}, belfry.Earlier)
	fmt.Println(belfry.Explain(trigger))
	for due := range belfry.Occurrences(trigger, time.Date(2030, 3, 1, 0, 0, 0, 0, time.UTC)) {
		fmt.Println(due.Format("Monday 2 January, 15:04"))
		break
	}
	// Output:
	// at 18:00 on the last day of every month, UTC, or on the workday before if that is a day off
	// Friday 29 March, 18:00
}
