package dashboard

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/operate"
)

// schedule is a row in a list of schedules.
type schedule struct {
	Name        string           `json:"name"`
	Group       string           `json:"group,omitzero"`
	Trigger     string           `json:"trigger"`
	Explanation string           `json:"explanation"`
	Exclusive   bool             `json:"exclusive"`
	Elsewhere   bool             `json:"hostedElsewhere,omitzero"` // only other instances have its job
	Stored      *storedFields    `json:"stored,omitzero"`
	Status      string           `json:"status"`
	Paused      bool             `json:"paused"`
	Ended       bool             `json:"ended,omitzero"`
	NextDue     moment           `json:"nextDue,omitzero"`
	NextStart   moment           `json:"nextStart,omitzero"` // NextDue, put off by jitter
	Current     *run             `json:"current,omitzero"`   // its instance holds the claim
	Last        *run             `json:"last,omitzero"`
	Recent      runs             `json:"recent"`
	Backfill    *backfill        `json:"backfill,omitzero"`
	Problems    []belfry.Problem `json:"problems,omitempty"`

	report *belfry.ScheduleReport
}

type backfill struct {
	From  moment `json:"from"`
	Until moment `json:"until"`
	Done  int    `json:"done"`
	Total int    `json:"total,omitzero"`
}

func newBackfill(r *request, b *belfry.BackfillState) *backfill {
	if b == nil {
		return nil
	}
	return &backfill{r.at(b.From), r.at(b.Until), b.Done, b.Total}
}

// newSchedule takes the fleet's runs of an exclusive schedule, newest first, if they could be read.
func newSchedule(r *request, report *belfry.ScheduleReport, fleetRuns []belfry.RunRecord) schedule {
	def, state := &report.Definition, &report.State
	s := schedule{
		Name: def.Name, Group: def.Group, Trigger: fmt.Sprint(def.Trigger), Explanation: belfry.Explain(def.Trigger),
		Exclusive: def.Exclusive, Elsewhere: def.Exclusive && def.Job == nil, Paused: state.Paused, Ended: state.Ended,
		NextDue: r.at(state.NextDue), NextStart: r.at(state.NextStart), Backfill: newBackfill(r, state.Backfill),
		Problems: operate.ProblemsOfState(state), report: report,
	}
	s.setRuns(historyOf(r, state, fleetRuns))
	if state.Running {
		s.Current = newRun(r, belfry.RunRecord{StartedAt: state.LastStartedAt, Instance: r.overview.Instance})
	}
	if f := state.Fleet; f != nil && !f.LeaseUntil.IsZero() {
		s.Current = newRun(r, f.Current)
	}
	s.Status = s.status()
	return s
}

// setRuns takes a schedule's history, newest first.
func (s *schedule) setRuns(history runs) {
	s.Recent = append(runs{}, history[:min(len(history), stripLength)]...)
	slices.Reverse(s.Recent)
	if len(history) > 0 {
		s.Last = &history[0]
	}
}

func (s *schedule) status() string {
	switch {
	case len(s.Problems) > 0:
		return string(s.Problems[0].Kind)
	case s.Last != nil && s.Last.Outcome.IsFailure():
		return "failing"
	case s.Current != nil && s.Stored != nil: // its task may still be queued
		return "in_progress"
	case s.Current != nil:
		return "running"
	case s.Last != nil && s.Last.Outcome == belfry.Canceled:
		return "interrupted"
	case s.Paused:
		return "paused"
	case s.Ended:
		return "finished"
	case s.Last == nil:
		return "waiting"
	}
	return "healthy"
}

// AlsoPaused reports whether the schedule is paused although its status says something else.
func (s schedule) AlsoPaused() bool { return s.Paused && s.Status != "paused" }

// Link returns the address of the schedule's page.
func (s schedule) Link() string {
	if s.Stored != nil {
		return "stored-schedule?name=" + url.QueryEscape(s.Name)
	}
	return "schedule?name=" + url.QueryEscape(s.Name)
}

// GroupLink returns the address of the list of the schedule's group.
func (s schedule) GroupLink() string {
	if s.Stored != nil {
		return "stored?group=" + url.QueryEscape(s.Group)
	}
	return "schedules?group=" + url.QueryEscape(s.Group)
}

// Fields returns the trigger without its zone, which the explanation names.
func (s schedule) Fields() string {
	zone, fields, _ := strings.Cut(s.Trigger, " ")
	if strings.HasPrefix(zone, "CRON_TZ=") {
		return fields
	}
	return s.Trigger
}

func (s schedule) controls() controls {
	// Resume also gives a trigger that has failed another try.
	parked := slices.ContainsFunc(s.Problems, func(p belfry.Problem) bool { return p.Kind == belfry.ProblemParked })
	toggle := button{Verb: Pause, Label: "Pause", Slot: "right"}
	if s.Paused || parked {
		toggle.Verb, toggle.Label = Resume, "Resume"
	}
	return s.controlsWith(button{Verb: RunNow, Label: "Run now", Slot: "left"}, toggle)
}

// BackfillControls offers to begin a backfill, or to cancel the one that is pending.
func (s schedule) BackfillControls() hasButtons {
	if s.Backfill != nil {
		return s.controlsWith(button{Verb: CancelBackfill, Label: "Cancel the backfill"})
	}
	return s.controlsWith(button{Verb: Backfill, Label: "Backfill"})
}

func (s *schedule) controlsWith(buttons ...button) controls {
	c := controls{Field: "name", Target: s.Name, Name: s.Name, Buttons: buttons}
	if s.Stored != nil {
		c.about = s.storedRequest("")
		for i, b := range buttons {
			buttons[i].Verb, buttons[i].op = storedButtons[b.Verb].Verb, storedButtons[b.Verb].op
		}
	}
	return c
}

// scheduleDetail is one schedule's page.
type scheduleDetail struct {
	schedule
	upcomingRuns
	History     runs                   `json:"history"` // newest first
	LastError   *run                   `json:"lastError,omitzero"`
	LastSuccess *run                   `json:"lastSuccess,omitzero"`
	Report      *belfry.ScheduleReport `json:"report,omitzero"`
	Warnings    []string               `json:"warnings,omitempty"`

	SeenAt moment `json:"-"` // when the guard was last read
	Lease  moment `json:"-"` // when the claim runs out
}

// Definition returns the schedule's settings.
func (s scheduleDetail) Definition() belfry.ScheduleDefinition { return s.report.Definition }

func (s scheduleDetail) heading() string { return s.Name }

func newScheduleDetail(r *request, row schedule, fleetRuns []belfry.RunRecord) scheduleDetail {
	state := &row.report.State
	s := scheduleDetail{schedule: row, History: historyOf(r, state, fleetRuns), Warnings: r.warnings}
	s.upcomingRuns = upcomingRunsOf(r, &s.schedule)
	s.LastError, s.LastSuccess = s.History.lastError(), s.History.lastSuccess()
	if f := state.Fleet; f != nil {
		s.SeenAt, s.Lease = r.at(f.SeenAt), r.at(f.LeaseUntil)
		if s.LastError == nil && f.LastFailure.Outcome != 0 { // older than the history
			s.LastError = newRun(r, f.LastFailure)
		}
		if s.LastSuccess == nil && f.LastSuccess.Outcome != 0 {
			s.LastSuccess = newRun(r, f.LastSuccess)
		}
	}
	return s
}
