package belfry

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Overview is [Describe] without the schedules and their problems. It takes constant time.
func Overview(s *Scheduler) Probe {
	p := Probe{
		Time: s.now().wall, Instance: s.opts.Instance, Enabled: !s.opts.Disabled, Phase: s.life.Phase().String(),
		Clock: "real", Guard: "none", Problems: []Problem{},
	}
	if !clocks.IsReal(s.opts.Clock) {
		p.Clock = fmt.Sprintf("%T", s.opts.Clock)
	}
	if f := s.fleet; f != nil {
		p.Guard = fmt.Sprintf("%T", s.opts.Guard)
		if named, ok := s.opts.Guard.(fmt.Stringer); ok {
			p.Guard = fmt.Sprint(named)
		}
		_, inProcess := s.opts.Guard.(interface{ inProcess() })
		p.Coordinated = !inProcess
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.trouble != nil {
			p.Problems = append(p.Problems, Problem{Kind: ProblemGuardFailing, Detail: f.trouble.Error()})
		}
	}
	return p
}

// Summary is as much of a schedule as it takes to search, sort or count very many.
type Summary struct {
	Name, Group string
	Running     bool // here or, if the schedule is exclusive, on any instance
	Paused      bool
	Troubled    bool    // its state has Problems
	LastOutcome Outcome // the fleet's, if the schedule is exclusive

	// NextStart is when the schedule plans its next run, jitter included. It is zero if the schedule
	// is paused or finished, or the scheduler is not running, and may be during a run.
	NextStart time.Time
}

// Summaries yields a summary of each schedule, in no particular order and several times faster
// than [Scheduler.States]. It holds no lock while it yields.
func (s *Scheduler) Summaries() iter.Seq[Summary] {
	return func(yield func(Summary) bool) {
		s.mu.Lock()
		loops := slices.AppendSeq(make([]*loop, 0, len(s.loops)), maps.Values(s.loops))
		s.mu.Unlock()
		now, running := s.now(), s.life.Phase() == lifecycle.Running
		for _, l := range loops {
			if !yield(l.summarize(now, running)) {
				return
			}
		}
	}
}

// summarize reads little, since its time goes on cache misses. It leaves the hard cases, which are
// few at any moment, to snapshot.
func (l *loop) summarize(now instant, running bool) Summary {
	l.mu.Lock()
	sum := Summary{Name: l.name, Group: l.def.Group, Troubled: l.parked != nil, LastOutcome: l.tally.outcome, NextStart: l.owedAt}
	book, hard := l.book, l.inFlight != nil
	l.mu.Unlock()

	switch b := book.(type) {
	case *localLedger:
		b.mu.Lock()
		sum.Paused, hard = b.agenda.paused, hard || b.agenda.DueAt.After(now.wall)
		b.mu.Unlock()
	case *sharedLedger:
		b.mu.Lock()
		v := &b.view
		sum.Paused, hard = v.paused, hard || v.DueAt.After(v.storeAt)
		sum.Running, sum.LastOutcome, sum.Troubled = v.run.nonce != 0, v.last.Outcome, sum.Troubled || b.trouble != nil
		b.mu.Unlock()
	}
	if sum.Paused || !running {
		sum.NextStart = time.Time{}
	}
	if !hard {
		sum.Troubled = sum.Troubled || !sum.NextStart.IsZero() && now.wall.Sub(sum.NextStart) > overdueAfter
		return sum
	}
	var state ScheduleState
	l.snapshot(&state, now)
	sum.Running, sum.Troubled = sum.Running || state.Running, state.Problems != nil
	if sum.NextStart.IsZero() {
		sum.NextStart = state.NextDue
	}
	return sum
}

// Upcoming yields the times at which a schedule will be due if its runs take no time. Unlike
// [Occurrences] it goes on from the schedule's history, and yields nothing while that is paused.
//
// It passes over the times that come less than gap after the one before, at no cost. For a trigger
// of your own, which only the schedule may call, it yields the next time alone.
func (s *Scheduler) Upcoming(name string, gap time.Duration) iter.Seq[time.Time] {
	return func(yield func(time.Time) bool) {
		l, err := s.find(name)
		if err != nil {
			return
		}
		var state ScheduleState
		now := s.now()
		def := l.snapshot(&state, now)
		for due := state.NextDue; !due.IsZero() && yield(due) && !def.foreign; {
			from := later(due.Add(max(gap-1, 0)), now.wall)
			due = def.Trigger.Next(History{Since: from, DueAt: due, CompletedAt: due}, from).Round(0)
		}
	}
}
