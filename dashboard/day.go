package dashboard

import (
	"fmt"
	"strings"
	"time"
)

// markWidth is how much of a lane one run covers.
const markWidth = 5 * time.Minute

// day draws the 24 hours from its start. One unit is a minute that has elapsed, whatever the clock does.
type day struct{ start time.Time }

func (d day) end() time.Time { return d.start.Add(24 * time.Hour) }

func (d day) x(t time.Time) int { return int(min(max(t.Sub(d.start), 0), 24*time.Hour) / time.Minute) }

// Path returns an SVG path with a mark for each run. Marks that touch become a band.
func (d day) Path(m marks) string {
	const width = int(markWidth / time.Minute)
	bridge := 0
	if m.thinned {
		bridge = width - 1 // a narrower gap is only where runs were left out
	}
	var path strings.Builder
	for i := 0; i < len(m.Due); {
		from := d.x(m.Due[i].Time)
		to := from
		for ; i < len(m.Due) && d.x(m.Due[i].Time) <= to+bridge; i++ {
			to = d.x(m.Due[i].Time) + width
		}
		fmt.Fprintf(&path, "M%d 3H%dV17H%dZ", from, to, from)
	}
	return path.String()
}

// column is a bar of a chart.
type column struct {
	X, Y, Width, Height int
	Title               string
}

// Columns draws totals in a box that is 40 high.
func (d day) Columns(totals hourTotals) (columns []column) {
	const height, gap = 40, 4
	busiest := totals.Busiest().Runs
	for _, h := range totals.Hours {
		if h.Runs == 0 {
			continue
		}
		left, right := d.x(h.From.Time), d.x(h.From.Add(time.Hour))
		tall := max(height*h.Runs/busiest, 1)
		title := counted(h.Runs, "run") + " in the hour from " + h.From.Format("15:04 MST")
		columns = append(columns, column{left, height - tall, max(right-left-gap, 1), tall, title})
	}
	return columns
}

// hourLabel is a label on the axis.
type hourLabel struct {
	X              int
	Percent, Label string
	Minor          bool // a narrow screen leaves it out
}

// Hours returns every third hour of the wall clock, except where a label would not fit.
func (d day) Hours() (labels []hourLabel) {
	const step, margin = 15 * time.Minute, 30 * time.Minute // zones differ by quarters of an hour
	for t := d.start.Add(margin).Truncate(step); t.Before(d.end().Add(-margin)); t = t.Add(step) {
		hour, minute, _ := t.Clock()
		if minute != 0 || hour%3 != 0 {
			continue
		}
		text := t.Format("15:04")
		if hour == 0 {
			text = t.Format("Mon 2")
		}
		labels = append(labels, hourLabel{d.x(t), fmt.Sprintf("%.2f%%", float64(d.x(t))/14.4), text, hour%6 != 0})
	}
	return labels
}

// Grid returns an SVG path with a line at each of the hours.
func (d day) Grid() string {
	var path strings.Builder
	for _, h := range d.Hours() {
		fmt.Fprintf(&path, "M%d -12V32", h.X)
	}
	return path.String()
}

// ClockChange describes a change of the clock within the day, or returns "".
func (d day) ClockChange() string {
	_, change := d.start.ZoneBounds()
	if change.IsZero() || change.After(d.end()) {
		return ""
	}
	before := change.In(time.FixedZone(d.start.Zone()))
	if before.Hour() == change.Hour() && before.Minute() == change.Minute() {
		return ""
	}
	return fmt.Sprintf("At %s the clock goes to %s.", before.Format("15:04 MST"), change.Format("15:04 MST"))
}
