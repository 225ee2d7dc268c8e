package dashboard

import (
	"fmt"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
)

// resolution is the width of a mark on the timeline, and so the most that a busy schedule costs.
const resolution = 5 * time.Minute

// timeline has a lane for each schedule that is due in the next 24 hours, soonest first.
type timeline struct {
	Day   day     `json:"-"`
	From  moment  `json:"from"`
	To    moment  `json:"to"`
	Page  *paging `json:"page"`
	Lanes []lane  `json:"schedules"`
}

type lane struct {
	schedule
	Due []moment `json:"due"`
}

func (d *dashboard) timeline(r *request) (any, error) {
	t := timeline{Day: day{r.now}, From: r.at(r.now), To: r.at(day{r.now}.end()), Lanes: []lane{}}
	unplanned := r.overview.Phase == "created"
	page, rows, err := d.survey(r, func(s belfry.Summary) (rank int64, keep bool) {
		if s.NextStart.IsZero() {
			return 0, !s.Paused && (s.Running || unplanned)
		}
		return s.NextStart.UnixMilli(), !s.NextStart.After(t.To.Time)
	})
	t.Page = page
	for _, row := range rows {
		t.Lanes = append(t.Lanes, lane{row, d.dueToday(r, row.Name)})
	}
	return t, err
}

// dueToday returns a schedule's times in the next 24 hours, no two closer than the resolution.
func (d *dashboard) dueToday(r *request, name string) []moment {
	times, end := []moment{}, day{r.now}.end()
	for due := range d.Scheduler.Upcoming(name, resolution) {
		if due.After(end) {
			break
		}
		times = append(times, r.at(due))
	}
	return times
}

// day draws the 24 hours from its start. One unit is a minute.
type day struct{ start time.Time }

func (d day) end() time.Time { return d.start.Add(24 * time.Hour) }

func (d day) x(t time.Time) int { return int(max(t.Sub(d.start), 0) / time.Minute) }

// Marks returns an SVG path with a mark at each time. Marks that nearly touch become a band.
func (d day) Marks(times []moment) string {
	const width, nearly = int(resolution / time.Minute), 3
	var path strings.Builder
	for len(times) > 0 {
		from := d.x(times[0].Time)
		to := from + width
		for times = times[1:]; len(times) > 0 && d.x(times[0].Time) <= to+nearly; times = times[1:] {
			to = d.x(times[0].Time) + width
		}
		fmt.Fprintf(&path, "M%d 3H%dV17H%dZ", from, to, from)
	}
	return path.String()
}

type hour struct {
	X              int
	Percent, Label string
	Minor          bool // a narrow screen leaves it out
}

// Hours returns every third hour of the wall clock, except where a label would not fit.
func (d day) Hours() (hours []hour) {
	const step, margin = 15 * time.Minute, 30 * time.Minute // zones differ by quarters of an hour
	for t := d.start.Add(margin).Truncate(step); t.Before(d.end().Add(-margin)); t = t.Add(step) {
		if h, m, _ := t.Clock(); m == 0 && h%3 == 0 {
			label := t.Format("15:04")
			if h == 0 {
				label = t.Format("Mon 2")
			}
			hours = append(hours, hour{d.x(t), fmt.Sprintf("%.2f%%", float64(d.x(t))/14.4), label, h%6 != 0})
		}
	}
	return hours
}

// Grid returns an SVG path with a line at each of the hours.
func (d day) Grid() string {
	var path strings.Builder
	for _, h := range d.Hours() {
		fmt.Fprintf(&path, "M%d -12V32", h.X)
	}
	return path.String()
}
