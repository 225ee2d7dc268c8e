package dashboard

import (
	"context"
	"iter"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
)

// catalog is the schedules that one request can see: the scheduler's own, and the exclusive ones that
// only other instances host.
type catalog struct {
	pages    *schedulePages
	r        *request
	unhosted map[string]*belfry.ScheduleReport
	fresh    bool // the guard has just been read
	guardErr error
}

const staleFleet = "What other instances have done may be missing or out of date"

func newCatalog(pages *schedulePages, r *request) *catalog {
	c := &catalog{pages: pages, r: r, fresh: true}
	if r.overview.Guard == "none" || !r.overview.Enabled {
		return c
	}
	c.unhosted, c.fresh, c.guardErr = pages.guard.read(r.Context(), pages.scheduler)
	if c.guardErr != nil {
		r.warn(staleFleet, c.guardErr)
	}
	r.begin() // again, since the reading may have ended an outage, and has taken time
	return c
}

// summaries yields each schedule, in no order.
func (c *catalog) summaries(yield func(belfry.Summary) bool) {
	visited := 0
	for s := range c.pages.scheduler.Summaries() {
		visited++
		// This loop does not block, so Go would let it keep its core for 10 ms at a time. Where no other
		// core is free, a job that comes due would start that much later. So the loop gives way by itself.
		if visited%256 == 0 {
			runtime.Gosched()
		}
		if !yield(s) {
			return
		}
	}
	for name, report := range c.unhosted {
		if _, addedSince := c.pages.scheduler.Definition(name); addedSince {
			continue
		}
		state := &report.State
		if !yield(belfry.Summary{
			Name: name, Group: report.Definition.Group, Running: !state.Fleet.LeaseUntil.IsZero(), Paused: state.Paused,
			Troubled: len(state.Problems) > 0, LastOutcome: state.Fleet.Last.Outcome, NextStart: state.NextStart,
		}) {
			return
		}
	}
}

// matching yields the schedules that are in the request's group and match a search.
func (c *catalog) matching(search nameSearch) iter.Seq[belfry.Summary] {
	inGroup := c.groupFilter(c.r.params.Get("group"))
	return func(yield func(belfry.Summary) bool) {
		for s := range c.summaries {
			if inGroup(s.Group) && search.matches(s.Name, s.Group) && !yield(s) {
				return
			}
		}
	}
}

// groupFilter selects one group alone. Only if none has that very name does it overlook case, accents
// and spaces, as the name must then have been typed.
func (c *catalog) groupFilter(wanted string) func(group string) bool {
	if wanted == "" {
		return func(string) bool { return true }
	}
	for s := range c.summaries {
		if s.Group == wanted {
			return func(group string) bool { return group == wanted }
		}
	}
	folded := fold(strings.TrimSpace(wanted))
	return func(group string) bool { return fold(strings.TrimSpace(group)) == folded }
}

// report returns a schedule, unless it has been removed.
func (c *catalog) report(name string) (*belfry.ScheduleReport, bool) {
	if report, ok := hostedReport(c.pages.scheduler, name); ok {
		return report, true
	}
	report, ok := c.unhosted[name]
	return report, ok
}

func hostedReport(s *belfry.Scheduler, name string) (*belfry.ScheduleReport, bool) {
	def, defined := s.Definition(name)
	state, found := s.State(name)
	return &belfry.ScheduleReport{Definition: def, State: state}, defined && found
}

// rows returns the named schedules as they are now, with the fleet's recent runs.
func (c *catalog) rows(names []string) []schedule {
	ctx, cancel := context.WithTimeout(c.r.Context(), guardPatience)
	defer cancel()
	if !c.fresh && c.guardErr == nil && len(names) > 0 {
		c.guardErr = c.pages.scheduler.Refresh(ctx, names...)
	}

	reports, histories := make([]*belfry.ScheduleReport, len(names)), make([][]belfry.RunRecord, len(names))
	var reads errgroup.Group // the guard's client makes one batch of reads that come together
	reads.SetLimit(50)
	for i, name := range names {
		report, ok := c.report(name)
		if !ok {
			continue
		}
		reports[i] = report
		if report.State.Fleet != nil && c.guardErr == nil {
			reads.Go(func() (err error) {
				reports[i], histories[i], err = c.readExclusive(ctx, report)
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		c.guardErr = err
	}
	if c.guardErr != nil {
		c.r.warn(staleFleet, c.guardErr)
	}

	rows := make([]schedule, 0, len(names))
	for i, report := range reports {
		if report != nil {
			rows = append(rows, newSchedule(c.r, report, histories[i]))
		}
	}
	return rows
}

// readExclusive returns a schedule's latest report, and its recent runs.
func (c *catalog) readExclusive(ctx context.Context, report *belfry.ScheduleReport) (*belfry.ScheduleReport, []belfry.RunRecord, error) {
	name := report.Definition.Name
	if !c.fresh && report.Definition.Job == nil {
		if latest, err := c.pages.scheduler.ReadExclusive(ctx, name); err == nil { // otherwise the next reading of all will tell
			report = &latest
		}
	}
	last := report.State.Fleet.Last
	if last.Outcome == 0 {
		return report, nil, nil
	}
	history, err := c.pages.history.recent(ctx, c.pages.scheduler.Runs, name, last.CompletedAt)
	return report, history, err
}
