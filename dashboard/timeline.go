package dashboard

import (
	"cmp"
	"context"
	"hash/crc32"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// timeline has a lane for each schedule that is due in the next 24 hours.
type timeline struct {
	Day        day        `json:"-"`
	From       moment     `json:"from"`
	To         moment     `json:"to"`
	Totals     hourTotals `json:"totals"`
	Page       *paging    `json:"page"`
	Lanes      []lane     `json:"schedules"`
	MoreStored bool       `json:"moreStored,omitzero"` // only the first stored schedules by name are included
	Warnings   []string   `json:"warnings,omitempty"`
}

type lane struct {
	schedule
	marks
}

// Marks lets a template pass on the embedded field.
func (l lane) Marks() marks { return l.marks }

func (d *dashboard) timeline(r *request) (any, error) {
	search, err := r.nameSearch()
	if err != nil {
		return nil, err
	}
	page, err := r.paging()
	if err != nil {
		return nil, err
	}
	schedules := d.newCatalog(r)
	today := day{r.now}
	t := timeline{Day: today, From: r.at(r.now), To: r.at(today.end()), Totals: r.newHourTotals(), Page: page, Lanes: []lane{}}

	// Pages go by name. By the next run, frequent schedules would move from page to page as time passes.
	// If there are many, the totals are taken from a sample: those whose names hash lowest.
	sample := paging{size: 2000}
	notStarted := r.overview.Phase == "created"
	offer := func(s belfry.Summary, key string, hosted bool) {
		unplanned := s.NextStart.IsZero() && !s.Paused && (s.Running || hosted && notStarted)
		if unplanned || !s.NextStart.IsZero() && !s.NextStart.After(today.end()) {
			page.offer(position{search.rank(s.Name, 0), key})
			sample.offer(position{int64(crc32.ChecksumIEEE([]byte(key))), key})
		}
	}
	for s := range schedules.matching(search) {
		offer(s, s.Name, schedules.unhosted[s.Name] == nil)
	}
	stored, more := d.storedOnTimeline(r, search)
	for key, s := range stored {
		offer(summarizeStored(s), key, false)
	}
	t.MoreStored = more

	t.Totals.count(sample.Matched, sample.finish(""), func(key string) iter.Seq[time.Time] {
		if stored[key] != nil {
			return d.upcoming(reportOfStored(stored[key]), time.Minute)
		}
		if report, ok := schedules.report(key); ok {
			return d.upcoming(report, time.Minute)
		}
		return slices.Values([]time.Time{})
	})
	keys := page.finish("")
	rows := schedules.rows(slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return stored[key] != nil }))
	for _, key := range keys {
		if stored[key] != nil {
			rows = append(rows, r.newStored(stored[key], nil))
		}
	}
	for _, row := range rows {
		t.Lanes = append(t.Lanes, lane{row, d.marksOf(r, &row)})
	}

	// Within a page the soonest come first, but all those within an hour stay where they are.
	soonest := func(l lane) int64 {
		if l.NextStart.IsZero() {
			return search.rank(l.Name, 0)
		}
		return search.rank(l.Name, int64(max(l.NextStart.away, time.Hour)))
	}
	slices.SortStableFunc(t.Lanes, func(a, b lane) int { return cmp.Compare(soonest(a), soonest(b)) })
	t.Warnings = r.warnings
	return t, nil
}

// storedOnTimeline returns the stored schedules that match, by their names with storedMark, and whether
// there are more than it could read.
func (d *dashboard) storedOnTimeline(r *request, search nameSearch) (matching map[string]*workload.StoredSchedule, more bool) {
	if d.Tasks == nil {
		return nil, false
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout/2) // the rest is for the other schedules
	defer cancel()
	found, _, err := d.findStored(ctx, r, search)
	if err != nil && !isRefusal(err) {
		r.warn("Stored schedules are left out", err)
	}
	matching = map[string]*workload.StoredSchedule{}
	for i := range found.Schedules {
		if s := &found.Schedules[i]; search.matches(s.Name, s.Group) {
			matching[s.Name+storedMark] = s
		}
	}
	return matching, found.Next != ""
}

// marks is a schedule's runs in the next 24 hours.
type marks struct {
	Due  []moment `json:"due"`
	Note string   `json:"note,omitzero"` // why Due does not have them all

	thinned bool
}

func (d *dashboard) marksOf(r *request, s *schedule) marks {
	const most = int(24 * time.Hour / markWidth)
	today := day{r.now}
	m := marks{Due: []moment{}}
	known := 0
	for due := range d.upcoming(s.report, 0) {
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
	for due := range d.upcoming(s.report, time.Minute) {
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

func (d *dashboard) upcomingRunsOf(r *request, s *schedule) upcomingRuns {
	o := upcomingRuns{Upcoming: []moment{}, Day: day{r.now}, Marks: d.marksOf(r, s)}
	for due := range d.upcoming(s.report, 0) {
		o.Upcoming = append(o.Upcoming, r.at(due))
		if len(o.Upcoming) == 10 {
			break
		}
	}
	return o
}

// hourTotals counts the runs that are due in each hour of the clock. A schedule counts once a minute
// at most.
type hourTotals struct {
	Hours     []hourTotal `json:"hours"`
	Schedules int         `json:"schedules"`
	Counted   int         `json:"counted"` // if fewer than Schedules, the hours are estimated from these
}

type hourTotal struct {
	From moment `json:"from"`
	Runs int    `json:"runs"`
}

func (r *request) newHourTotals() (t hourTotals) {
	// Truncate alone would be wrong in a zone that is half an hour off UTC.
	first := r.now.Truncate(time.Minute).Add(-time.Duration(r.now.Minute()) * time.Minute)
	for from := first; from.Before(day{r.now}.end()); from = from.Add(time.Hour) {
		t.Hours = append(t.Hours, hourTotal{From: r.at(from)})
	}
	return t
}

// count adds up the runs of a number of schedules, given a sample of them, which may be all. It stops early
// if they have very many runs between them, and scales up what it has counted.
func (t *hourTotals) count(schedules int, sample []string, upcoming func(name string) iter.Seq[time.Time]) {
	const mostRuns = 60_000
	first := t.Hours[0].From
	end := day{first.Add(-first.away)}.end()
	t.Schedules = schedules
	for seen := 0; t.Counted < len(sample) && seen < mostRuns; t.Counted++ {
		for due := range upcoming(sample[t.Counted]) {
			if !due.Before(end) {
				break
			}
			t.Hours[max(due.Sub(first.Time), 0)/time.Hour].Runs++
			seen++
		}
	}
	for i, h := range t.Hours {
		t.Hours[i].Runs = int(math.Round(float64(h.Runs) * float64(schedules) / float64(max(t.Counted, 1))))
	}
}

// Busiest returns the hour with the most runs.
func (t hourTotals) Busiest() hourTotal {
	return slices.MaxFunc(t.Hours, func(a, b hourTotal) int { return cmp.Compare(a.Runs, b.Runs) })
}
