package belfry

import (
	"fmt"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/belfry-go/belfry/internal/clocks"
)

// Probe is a snapshot of a whole scheduler. It prints as a table, and marshals to JSON.
type Probe struct {
	Time        time.Time `json:"time"`
	Instance    string    `json:"instance"`
	Enabled     bool      `json:"enabled"`
	Phase       string    `json:"phase"`       // created, running, draining, stopping or stopped
	Clock       string    `json:"clock"`       // "real", or the clock's type
	Guard       string    `json:"guard"`       // "none", the guard's String, or its type
	Coordinated bool      `json:"coordinated"` // the guard works across processes

	Schedules []ScheduleReport `json:"schedules"` // by name
	Problems  []Problem        `json:"problems"`  // the scheduler's own, then its schedules'
}

// ScheduleReport is one schedule in a [Probe].
type ScheduleReport struct {
	Definition ScheduleDefinition
	State      ScheduleState

	trigger string
}

// Problem is something that needs a person's attention.
type Problem struct {
	Kind     ProblemKind `json:"kind"`
	Schedule string      `json:"schedule,omitempty"` // "" for the scheduler as a whole
	Detail   string      `json:"detail"`
}

// ProblemKind names a kind of [Problem].
type ProblemKind string

// The kinds of problem.
const (
	ProblemStuck           ProblemKind = "stuck"             // a job ignores the end of its context
	ProblemOverdue         ProblemKind = "overdue"           // a run has been owed for over a minute
	ProblemParked          ProblemKind = "parked"            // the trigger panicked or keeps answering with the past
	ProblemGuardFailing    ProblemKind = "guard_failing"     // the latest call to the guard failed
	ProblemHistoryInFuture ProblemKind = "history_in_future" // the clock stepped back past the last run
)

// Describe takes a snapshot of s. It runs nothing and does no I/O.
func Describe(s *Scheduler) Probe {
	p, loops, now := Overview(s), s.registry.byName(), s.now()
	p.Schedules = make([]ScheduleReport, len(loops))
	for i, l := range loops {
		status := l.status(now)
		p.Schedules[i] = status.report()
		p.Problems = append(p.Problems, p.Schedules[i].State.Problems...)
	}
	return p
}

// Overview is [Describe] without the schedules and their problems. It takes constant time.
func Overview(s *Scheduler) Probe {
	p := Probe{
		Time: s.now().wall, Instance: s.opts.Instance, Enabled: !s.opts.Disabled, Phase: s.life.Phase().String(),
		Clock: "real", Guard: "none", Problems: []Problem{},
	}
	if !clocks.IsReal(s.opts.Clock) {
		p.Clock = fmt.Sprintf("%T", s.opts.Clock)
	}
	if guard := s.guardClient; guard != nil {
		p.Guard = fmt.Sprintf("%T", s.opts.Guard)
		if named, ok := s.opts.Guard.(fmt.Stringer); ok {
			p.Guard = fmt.Sprint(named)
		}
		_, inProcess := s.opts.Guard.(interface{ inProcess() })
		p.Coordinated = !inProcess
		if err := guard.trouble(); err != nil {
			p.Problems = append(p.Problems, Problem{Kind: ProblemGuardFailing, Detail: err.Error()})
		}
	}
	return p
}

// String returns the probe as a table, with its problems below.
func (p Probe) String() string {
	var b strings.Builder
	phase, guard := p.Phase, p.Guard
	if !p.Enabled {
		phase = "disabled"
	}
	if guard != "none" && !p.Coordinated {
		guard += " (does not coordinate processes)"
	}
	fmt.Fprintf(&b, "%s: %s, clock %s, guard %s\n", p.Instance, phase, p.Clock, guard)

	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "SCHEDULE\tTRIGGER\tSCOPE\tSTATE\tNEXT\tLAST\tOK\tFAILED\tSKIPPED")
	for _, r := range p.Schedules {
		s, scope, next, last := &r.State, "local", "-", "-"
		if r.Definition.Exclusive {
			scope = "exclusive"
		}
		if !s.NextDue.IsZero() {
			next = s.NextDue.UTC().Format(time.RFC3339)
		}
		if s.LastOutcome != 0 {
			last = s.LastOutcome.String()
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%d\n", s.Name, oneLine(r.trigger), scope, oneLine(s.activity()), next, last,
			s.Count(Succeeded), s.Count(Failed)+s.Count(TimedOut)+s.Count(ClaimLost), s.Count(Skipped)+s.Count(Missed))
	}
	w.Flush()
	for _, problem := range p.Problems {
		fmt.Fprintf(&b, "! %s\n", problem)
	}
	return b.String()
}

// String returns the problem on one line.
func (p Problem) String() string {
	detail, _, _ := strings.Cut(p.Detail, "\n")
	if p.Schedule == "" {
		return fmt.Sprintf("%s: %s", p.Kind, oneLine(detail))
	}
	return fmt.Sprintf("%s: %s: %s", p.Schedule, p.Kind, oneLine(detail))
}

func (s ScheduleState) activity() string {
	switch {
	case s.Running:
		return "running"
	case s.Fleet != nil && s.Fleet.Current.Instance != "":
		return "held by " + s.Fleet.Current.Instance
	case s.Paused:
		return "paused"
	case s.Ended:
		return "ended"
	}
	return "waiting"
}

// oneLine keeps text from breaking the table, or reaching a terminal as an escape sequence.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
