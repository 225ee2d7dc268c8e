package dashboard

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry"
)

// scheduleList is the front page.
type scheduleList struct {
	Scheduler instance       `json:"scheduler"`
	Counts    scheduleCounts `json:"counts"` // of those that match the search
	Show      string         `json:"-"`
	Page      *paging        `json:"page"`
	Schedules []schedule     `json:"schedules"`
	Warnings  []string       `json:"warnings,omitempty"`
}

type scheduleCounts struct {
	All       int `json:"all"`
	Attention int `json:"attention"`
	Running   int `json:"running"`
	Paused    int `json:"paused"`
}

// instance is the scheduler as a whole.
type instance struct {
	*belfry.Probe
	Schedules struct{} `json:"schedules,omitzero"` // hides the probe's, which is empty
}

// The ranks of schedules in the list. To be running is none, or rows would jump about.
const (
	rankTroubled = iota
	rankFailing
	rankFine
)

// scheduleQuery is what a request asks of a list of schedules, and gathers the answer.
type scheduleQuery struct {
	show   string
	search nameSearch
	page   *paging
	counts scheduleCounts
}

func (r *request) scheduleQuery() (q *scheduleQuery, err error) {
	q = &scheduleQuery{show: strings.ToLower(r.typed("show"))}
	if !slices.Contains([]string{"", "attention", "running", "paused"}, q.show) {
		return nil, badParam("show", q.show, "attention, running or paused")
	}
	q.search, err = r.nameSearch()
	if err != nil {
		return nil, err
	}
	q.page, err = r.paging()
	return q, err
}

// offer counts a schedule that matches the search, and lists it if it is of the sort to show.
func (q *scheduleQuery) offer(s belfry.Summary, rank int64) {
	count := func(n *int, sort string, applies bool) {
		if !applies {
			return
		}
		*n++
		if q.show == sort {
			q.page.offer(position{q.search.rank(s.Name, rank), s.Name})
		}
	}
	count(&q.counts.All, "", true)
	count(&q.counts.Attention, "attention", rank < rankFine)
	count(&q.counts.Running, "running", s.Running)
	count(&q.counts.Paused, "paused", s.Paused)
}

func rankOf(s belfry.Summary) int64 {
	switch {
	case s.Troubled:
		return rankTroubled
	case s.LastOutcome.IsFailure(), s.LastOutcome == belfry.Canceled && !s.Running:
		return rankFailing
	}
	return rankFine
}

func (d *dashboard) scheduleList(r *request) (any, error) {
	query, err := r.scheduleQuery()
	if err != nil {
		return nil, err
	}
	schedules := d.newCatalog(r)
	for s := range schedules.matching(query.search) {
		if s.Running && !s.Troubled {
			report, ok := schedules.report(s.Name)
			s.Troubled = ok && leaseHasEnded(report.State.Fleet)
		}
		query.offer(s, rankOf(s))
	}
	rows := schedules.rows(query.page.finish(r.heldRow()))
	return scheduleList{instance{Probe: r.overview}, query.counts, query.show, query.page, rows, r.warnings}, nil
}

func (d *dashboard) addScheduleActions() {
	s := d.Scheduler
	add := func(verb Verb, do actionFunc, params ...string) {
		d.addAction(endpoint{verb: verb, field: "name", params: params, page: "schedule",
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
