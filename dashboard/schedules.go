package dashboard

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belfry-go/belfry"
)

// scheduleList is the front page.
type scheduleList struct {
	Scheduler instance `json:"scheduler"`
	Counts    struct {
		All       int `json:"all"`
		Attention int `json:"attention"`
		Running   int `json:"running"`
		Paused    int `json:"paused"`
	} `json:"counts"` // of those that match the search
	Show      string     `json:"-"`
	Page      *paging    `json:"page"`
	Schedules []schedule `json:"schedules"`
}

// instance is the scheduler as a whole.
type instance struct {
	*belfry.Probe
	Schedules struct{} `json:"schedules,omitzero"` // hides the probe's, which is empty
}

func (d *dashboard) schedules(r *request) (any, error) {
	list := scheduleList{Scheduler: instance{Probe: r.overview}, Show: strings.ToLower(r.param("show"))}
	counts := &list.Counts
	shown, ok := map[string]*int{
		"": &counts.All, "attention": &counts.Attention, "running": &counts.Running, "paused": &counts.Paused,
	}[list.Show]
	if !ok {
		return nil, badParam("show", list.Show, "attention, running or paused")
	}
	var err error
	list.Page, list.Schedules, err = d.survey(r, func(s belfry.Summary) (rank int64, keep bool) {
		count := func(n *int, applies bool) {
			if applies {
				*n++
				keep = keep || n == shown
			}
		}
		count(&counts.All, true)
		count(&counts.Attention, s.Troubled || s.LastOutcome.IsFailure())
		count(&counts.Running, s.Running)
		count(&counts.Paused, s.Paused)
		switch { // running is no rank, or rows would jump about
		case s.Troubled:
			return 0, keep
		case s.LastOutcome.IsFailure():
			return 1, keep
		}
		return 2, keep
	})
	return list, err
}

// schedule is a row in a list of schedules.
type schedule struct {
	Name        string           `json:"name"`
	Group       string           `json:"group,omitzero"`
	Trigger     string           `json:"trigger"`
	Explanation string           `json:"explanation"`
	Exclusive   bool             `json:"exclusive"`
	Status      string           `json:"status"`
	Paused      bool             `json:"paused"`
	NextDue     moment           `json:"nextDue,omitzero"`
	Current     *run             `json:"current,omitzero"` // its instance holds the claim
	Last        *run             `json:"last,omitzero"`
	Recent      runs             `json:"recent"`
	Problems    []belfry.Problem `json:"problems,omitempty"`
}

func (r *request) schedule(report *belfry.ScheduleReport) schedule {
	def, state := &report.Definition, &report.State
	s := schedule{
		Name: def.Name, Group: def.Group, Trigger: fmt.Sprint(def.Trigger), Explanation: belfry.Explain(def.Trigger),
		Exclusive: def.Exclusive, Paused: state.Paused, NextDue: r.at(state.NextDue), Problems: state.Problems,
	}
	s.Recent, s.Last, s.Current = r.history(state)
	switch {
	case len(s.Problems) > 0:
		s.Status = string(s.Problems[0].Kind)
	case s.Last != nil && s.Last.Outcome.IsFailure():
		s.Status = "failing"
	case s.Current != nil:
		s.Status = "running"
	case s.Paused:
		s.Status = "paused"
	case s.Last == nil:
		s.Status = "waiting"
	case s.NextDue.IsZero() && r.overview.Phase == "running":
		s.Status = "finished"
	default:
		s.Status = "healthy"
	}
	return s
}

// Fields returns the trigger without its zone, which the explanation names.
func (s schedule) Fields() string {
	if zone, fields, _ := strings.Cut(s.Trigger, " "); strings.HasPrefix(zone, "CRON_TZ=") {
		return fields
	}
	return s.Trigger
}

// Parked reports whether the trigger has failed, which Resume gives another try.
func (s schedule) Parked() bool {
	return slices.ContainsFunc(s.Problems, func(p belfry.Problem) bool { return p.Kind == belfry.ProblemParked })
}

// scheduleDetail is one schedule's page.
type scheduleDetail struct {
	schedule
	Upcoming  []moment              `json:"upcoming"`
	LastError *run                  `json:"lastError,omitzero"` // the latest of the recent runs to have one
	Report    belfry.ScheduleReport `json:"report"`

	Day    day            `json:"-"`
	Due    []moment       `json:"-"` // in the day
	SeenAt moment         `json:"-"` // when the guard was last read
	Lease  moment         `json:"-"` // when the claim runs out
	Counts []outcomeCount `json:"-"`
}

type outcomeCount struct {
	Outcome belfry.Outcome
	Runs    uint64
}

func (d *dashboard) scheduleDetail(r *request) (any, error) {
	name := r.query.Get("name")
	report, ok := d.report(name)
	if !ok {
		return nil, fmt.Errorf("%w: %.200q", belfry.ErrNotFound, name)
	}
	s := scheduleDetail{schedule: r.schedule(&report), Report: report, Upcoming: []moment{}, Day: day{r.now}, Due: d.dueToday(r, name)}
	for due := range d.Scheduler.Upcoming(name, 0) {
		if s.Upcoming = append(s.Upcoming, r.at(due)); len(s.Upcoming) == 10 {
			break
		}
	}
	for i := range s.Recent {
		if s.Recent[i].Error != "" {
			s.LastError = &s.Recent[i]
		}
	}
	if f := report.State.Fleet; f != nil {
		s.SeenAt, s.Lease = r.at(f.SeenAt), r.at(f.LeaseUntil)
	}
	for o := belfry.Succeeded; o <= belfry.Missed; o++ {
		if n := report.State.Count(o); n > 0 {
			s.Counts = append(s.Counts, outcomeCount{o, n})
		}
	}
	return s, nil
}
