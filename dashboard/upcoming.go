package dashboard

import (
	"iter"
	"time"

	"github.com/belfry-go/belfry"
)

// dueTimes yields the times at which a schedule will be due, and may pass over those that come less
// than gap after the one before.
func dueTimes(r *request, report *belfry.ScheduleReport, gap time.Duration) iter.Seq[time.Time] {
	if report.Definition.Job != nil {
		return r.options.Scheduler.Upcoming(report.Definition.Name, gap)
	}
	return occurrencesFrom(report.Definition.Trigger, report.State.NextDue, gap)
}

// occurrencesFrom is dueTimes for a schedule of which only the trigger and the next time are known.
func occurrencesFrom(trigger belfry.Trigger, next time.Time, gap time.Duration) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		for due := next; !due.IsZero() && yield(due) && trigger != nil; {
			earliest := due.Add(gap)
			due = firstAfter(trigger, due)
			if !due.IsZero() && due.Before(earliest) {
				due = firstAfter(trigger, earliest.Add(-time.Nanosecond))
			}
		}
	}
}

// firstAfter returns a trigger's next occurrence, or the zero time.
func firstAfter(trigger belfry.Trigger, after time.Time) time.Time {
	for due := range belfry.Occurrences(trigger, after) {
		return due
	}
	return time.Time{}
}

// marks is a schedule's runs in the next 24 hours.
type marks struct {
	Due  []moment `json:"due"`
	Note string   `json:"note,omitzero"` // why Due does not have them all

	thinned bool
}

func marksOf(r *request, s *schedule) marks {
	const most = int(24 * time.Hour / markWidth)
	today := day{r.now}
	m := marks{Due: []moment{}}
	known := 0
	for due := range dueTimes(r, s.report, 0) {
		known++
		if due.After(today.end()) || len(m.Due) > most {
			break
		}
		m.Due = append(m.Due, r.at(due))
	}
	if known == 1 && s.Explanation == s.Trigger { // Explain has no words for a trigger that is not built in
		m.Note = "Only the next run of a custom trigger is known"
		if s.Stored != nil {
			m.Note = "Only its next run is known here"
		}
	}
	if len(m.Due) <= most {
		return m
	}

	m = marks{Note: "Too many runs to mark each", thinned: true}
	lastSlot := time.Duration(-1)
	for due := range dueTimes(r, s.report, time.Minute) {
		if !due.Before(today.end()) {
			break
		}
		if slot := max(due.Sub(today.start), 0) / markWidth; slot != lastSlot {
			m.Due, lastSlot = append(m.Due, r.at(due)), slot
		}
	}
	return m
}

// upcomingRuns is the part of a schedule's page that looks ahead.
type upcomingRuns struct {
	Upcoming []moment `json:"upcoming"` // the next ten
	Day      day      `json:"-"`
	Marks    marks    `json:"-"`
}

func upcomingRunsOf(r *request, s *schedule) upcomingRuns {
	o := upcomingRuns{Upcoming: []moment{}, Day: day{r.now}, Marks: marksOf(r, s)}
	for due := range dueTimes(r, s.report, 0) {
		o.Upcoming = append(o.Upcoming, r.at(due))
		if len(o.Upcoming) == 10 {
			break
		}
	}
	return o
}
