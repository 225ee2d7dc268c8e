package dashboard

import (
	"cmp"
	"context"
	"hash/crc32"
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// timeline has a lane for each schedule that is due in the next 24 hours.
type timeline struct {
	Day      day         `json:"-"`
	From     moment      `json:"from"`
	To       moment      `json:"to"`
	Totals   hourTotals  `json:"totals"`
	Page     *paging     `json:"page"`
	Lanes    []lane      `json:"schedules"`
	Index    *indexState `json:"storedIndex,omitzero"`
	Warnings []string    `json:"warnings,omitempty"`
}

type lane struct {
	schedule
	marks
}

// Marks lets a template pass on the embedded field.
func (l lane) Marks() marks { return l.marks }

// timelinePage serves the timeline. Either sort of schedule may be missing.
type timelinePage struct {
	schedules *schedulePages
	stored    *storedPages
}

// sampleSize is from how many schedules of each sort the totals are taken: those whose names hash lowest.
const sampleSize = 2000

func (p timelinePage) load(r *request) (any, error) {
	search, err := readNameSearch(r)
	if err != nil {
		return nil, err
	}
	page, err := readPaging(r)
	if err != nil {
		return nil, err
	}
	var own *catalog
	if p.schedules != nil {
		own = newCatalog(p.schedules, r)
	}
	today := day{r.now}
	t := timeline{Day: today, From: r.at(r.now), To: r.at(today.end()), Totals: newHourTotals(r), Page: page, Lanes: []lane{}}

	// Pages go by name. By the next run, frequent schedules would move from page to page as time passes.
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout/2) // the rest is for the other schedules
	defer cancel()
	index, storedErr := p.storedIndex(ctx, r, search)
	if index != nil {
		t.Index = index.state(r)
		t.offerStored(index, search)
	}
	if own != nil {
		t.offerOwn(r, own, search)
	}

	var ownNames, storedNames []string
	for _, key := range page.finish("") {
		if name, isStored := strings.CutSuffix(key, storedMark); isStored {
			storedNames = append(storedNames, name)
		} else {
			ownNames = append(ownNames, name)
		}
	}
	var rows []schedule
	if index != nil {
		var stored []workload.StoredSchedule
		stored, storedErr = index.readEach(ctx, storedNames, nil)
		for i := range stored {
			rows = append(rows, newStored(r, &stored[i], nil))
		}
	}
	if storedErr != nil && !isRefusal(storedErr) {
		r.warn("Stored schedules are left out", storedErr)
	}
	if own != nil {
		rows = append(own.rows(ownNames), rows...)
	}
	t.setLanes(r, rows, search)
	t.Warnings = r.warnings
	return t, nil
}

// storedIndex returns nil if there is none to be had.
func (p timelinePage) storedIndex(ctx context.Context, r *request, search nameSearch) (*storedIndex, error) {
	if p.stored == nil {
		return nil, nil
	}
	index, err := p.stored.index(ctx, r)
	if err == nil && search.typed != "" {
		_, err = index.lookUp(ctx, search.typed)
	}
	if err != nil {
		return nil, err
	}
	return index, nil
}

// hasLane reports whether a schedule is due within the day, or may be once its next run is planned.
func (t *timeline) hasLane(next time.Time, paused, aboutToPlan bool) bool {
	if next.IsZero() {
		return !paused && aboutToPlan
	}
	return !next.After(t.To.Time)
}

// offerOwn adds the scheduler's schedules to the paging and the totals.
func (t *timeline) offerOwn(r *request, own *catalog, search nameSearch) {
	sample := paging{size: sampleSize}
	notStarted := r.overview.Phase == "created"
	for s := range own.matching(search) {
		if t.hasLane(s.NextStart, s.Paused, s.Running || notStarted && own.unhosted[s.Name] == nil) {
			t.Page.offer(position{search.rank(s.Name, 0), s.Name})
			sample.offer(position{int64(crc32.ChecksumIEEE([]byte(s.Name))), s.Name})
		}
	}
	t.Totals.add(sample.Matched, sample.finish(""), func(name string) iter.Seq[time.Time] {
		if report, ok := own.report(name); ok {
			return dueTimes(r, report, time.Minute)
		}
		return slices.Values([]time.Time{})
	})
}

// offerStored is offerOwn for the stored schedules.
func (t *timeline) offerStored(index *storedIndex, search nameSearch) {
	sample := paging{size: sampleSize}
	index.each(search, func(e *indexEntry) {
		if t.hasLane(e.nextDue(), e.paused, e.running) {
			t.Page.offer(position{search.rankFolded(e.name(), e.foldedName, 0), e.key})
			sample.offer(position{int64(e.hash), e.name()})
		}
	})
	t.Totals.add(sample.Matched, sample.finish(""), func(name string) iter.Seq[time.Time] {
		e, ok := index.find(name)
		if !ok {
			return slices.Values([]time.Time{})
		}
		trigger, next := triggerOf(e.trigger.Value()), e.nextDue()
		if !next.IsZero() && next.Before(t.From.Time) { // it has run since the index read it
			next = firstAfter(trigger, t.From.Time)
		}
		return occurrencesFrom(trigger, next, time.Minute)
	})
}

// setLanes puts the soonest first, but all those within an hour go by name, so that they stay where they are.
func (t *timeline) setLanes(r *request, rows []schedule, search nameSearch) {
	for _, row := range rows {
		t.Lanes = append(t.Lanes, lane{row, marksOf(r, &row)})
	}
	soonest := func(l lane) int64 {
		if l.NextStart.IsZero() {
			return search.rank(l.Name, 0)
		}
		return search.rank(l.Name, int64(max(l.NextStart.away, time.Hour)))
	}
	slices.SortStableFunc(t.Lanes, func(a, b lane) int { return cmp.Or(cmp.Compare(soonest(a), soonest(b)), cmp.Compare(a.Name, b.Name)) })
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

func newHourTotals(r *request) (t hourTotals) {
	// Truncate alone would be wrong in a zone that is half an hour off UTC.
	first := r.now.Truncate(time.Minute).Add(-time.Duration(r.now.Minute()) * time.Minute)
	for from := first; from.Before(day{r.now}.end()); from = from.Add(time.Hour) {
		t.Hours = append(t.Hours, hourTotal{From: r.at(from)})
	}
	return t
}

// add counts the runs of a number of schedules, given a sample of them, which may be all. It stops early
// if they have very many runs between them, and scales up what it has counted.
func (t *hourTotals) add(schedules int, sample []string, upcoming func(name string) iter.Seq[time.Time]) {
	const mostRuns = 60_000
	first := t.Hours[0].From
	end := day{first.Add(-first.away)}.end()
	runs, counted := make([]int, len(t.Hours)), 0
	for seen := 0; counted < len(sample) && seen < mostRuns; counted++ {
		for due := range upcoming(sample[counted]) {
			if !due.Before(end) {
				break
			}
			runs[max(due.Sub(first.Time), 0)/time.Hour]++
			seen++
		}
	}
	for i, n := range runs {
		t.Hours[i].Runs += int(math.Round(float64(n) * float64(schedules) / float64(max(counted, 1))))
	}
	t.Schedules += schedules
	t.Counted += counted
}

// Busiest returns the hour with the most runs.
func (t hourTotals) Busiest() hourTotal {
	return slices.MaxFunc(t.Hours, func(a, b hourTotal) int { return cmp.Compare(a.Runs, b.Runs) })
}
