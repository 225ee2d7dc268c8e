package dashboard

import (
	"context"
	"net/http"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/operate"
)

// scheduleList is the front page.
type scheduleList struct {
	Scheduler instance       `json:"scheduler"`
	Counts    scheduleCounts `json:"counts"`          // of those that match the search
	Stored    *storedCounts  `json:"stored,omitzero"` // which have a list of their own
	Show      string         `json:"-"`
	Page      *paging        `json:"page"`
	Schedules []schedule     `json:"schedules"`
	Warnings  []string       `json:"warnings,omitempty"`
}

// instance is the scheduler as a whole.
type instance struct {
	*belfry.Probe
	Schedules struct{} `json:"schedules,omitzero"` // hides the probe's, which is empty
}

// schedulePages serves the schedules of Options.Scheduler, and the actions on them.
type schedulePages struct {
	scheduler *belfry.Scheduler
	stored    *storedPages // nil without Options.Tasks
	guard     guardView
	history   historyCache
}

func (p *schedulePages) list(r *request) (any, error) {
	query, err := readScheduleQuery(r)
	if err != nil {
		return nil, err
	}
	schedules := newCatalog(p, r)
	for s := range schedules.matching(query.search) {
		if s.Running && !s.Troubled {
			report, ok := schedules.report(s.Name)
			s.Troubled = ok && len(operate.ProblemsOfState(&report.State)) > 0
		}
		state := listStateOf(s)
		query.offer(position{query.search.rank(s.Name, int64(state.rank)), s.Name}, state)
	}
	rows := schedules.rows(query.page.finish(r.heldRow()))
	list := scheduleList{Scheduler: instance{Probe: r.overview}, Counts: query.counts, Show: query.show, Page: query.page, Schedules: rows}
	if p.stored != nil {
		list.Stored = p.stored.count(r, query.search)
	}
	list.Warnings = r.warnings
	return list, nil
}

func (p *schedulePages) detail(r *request) (any, error) {
	report, fleetRuns, err := p.readSchedule(r, r.params.Get("name"))
	if err != nil {
		return nil, err
	}
	s := newScheduleDetail(r, newSchedule(r, report, fleetRuns), fleetRuns)
	s.Report = report
	return s, nil
}

// readSchedule returns a schedule as it is now, and the fleet's runs if it is exclusive. One that this
// instance hosts can be shown even if the guard fails.
func (p *schedulePages) readSchedule(r *request, name string) (*belfry.ScheduleReport, []belfry.RunRecord, error) {
	ctx, cancel := context.WithTimeout(r.Context(), guardPatience)
	defer cancel()
	guardErr := p.scheduler.Refresh(ctx, name)
	report, hosted := hostedReport(p.scheduler, name)
	if !hosted {
		unhosted, err := p.scheduler.ReadExclusive(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		report = &unhosted
	}

	var fleetRuns []belfry.RunRecord
	if guardErr == nil && report.Definition.Exclusive && r.overview.Enabled {
		fleetRuns, guardErr = p.scheduler.Runs(ctx, name, 0)
	}
	if guardErr != nil {
		r.warn(staleFleet, guardErr)
	}
	return report, fleetRuns, nil
}

func (p *schedulePages) endpoints() (all []endpoint) {
	s := p.scheduler
	add := func(verb Verb, do actionFunc, params ...string) {
		all = append(all, endpoint{verb: verb, field: "name", params: params, page: "schedule",
			do: func(ctx context.Context, r *request, name string) (result, error) {
				done, err := do(ctx, r, name)
				if err != nil && !r.overview.Enabled && statusOf(err) == http.StatusInternalServerError {
					err = withStatus(http.StatusConflict, err) // a disabled scheduler runs nothing, and never writes to the guard
				}
				return done, err
			}})
	}
	add(RunNow, callAction(s.RunNow, "Asked for a run of"))
	add(Pause, callAction(s.Pause, "Paused"))
	add(Resume, callAction(s.Resume, "Resumed"))
	add(Backfill, backfillWith(s.Backfill), "from", "until")
	add(CancelBackfill, callAction(s.CancelBackfill, "Canceled the backfill of"))
	return all
}

// backfillWith returns the function of an action that reads a range, and passes it to backfill.
func backfillWith(backfill func(ctx context.Context, name string, from, until time.Time) error) actionFunc {
	return func(ctx context.Context, r *request, name string) (result, error) {
		from, err := r.timeParam("from")
		if err != nil {
			return result{}, err
		}
		until, err := r.timeParam("until")
		if err != nil {
			return result{}, err
		}
		if from.IsZero() || until.IsZero() {
			return result{}, badRequest("a backfill needs both from and until")
		}
		return result{Message: "Asked for a backfill of " + name}, backfill(ctx, name, from, until)
	}
}
