// Command businessdays lists the coming runs of three schedules that keep to the business days of the
// United States.
package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rickar/cal/v2"
	"github.com/rickar/cal/v2/us"

	"github.com/belfry-go/belfry"
)

func main() { list(os.Stdout, time.Now()) }

func triggers() []belfry.Trigger {
	office := cal.NewBusinessCalendar() // Monday to Friday
	office.AddHoliday(us.Holidays...)

	const newYork = "CRON_TZ=America/New_York "
	// Every business day.
	report := belfry.OnWorkdays(belfry.Cron(newYork+"0 7 * * *"), office, belfry.Skip)
	// The first business day of the month.
	invoices := belfry.OnWorkdays(belfry.Cron(newYork+"0 9 1 * *"), office, belfry.Later)
	// The last business day of the month.
	payroll := belfry.OnWorkdays(belfry.Cron(newYork+"0 18 L * *"), office, belfry.Earlier)

	return []belfry.Trigger{report, invoices, payroll}
}

// list writes the next three runs of each schedule.
func list(w io.Writer, now time.Time) {
	for _, trigger := range triggers() {
		fmt.Fprintln(w, belfry.Explain(trigger))
		listed := 0
		for due := range belfry.Occurrences(trigger, now) {
			fmt.Fprintln(w, " ", due.Format("Mon 2 Jan 2006 15:04"))
			listed++
			if listed == 3 {
				break
			}
		}
	}
}
