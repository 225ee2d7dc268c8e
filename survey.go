package belfry

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
)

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
		s.survey(loops, func(g *glance) bool { return yield(g.Summary) })
	}
}

// glance is a Summary, with what the gauges need besides.
type glance struct {
	Summary
	series                              *series
	runningHere, stuck, overdue, parked bool
	succeededAt                         time.Time // the latest that is known, on any instance
}

// survey glances at each loop, until visit returns false. The glance is reused.
func (s *Scheduler) survey(loops []*loop, visit func(*glance) bool) {
	now, running := s.now(), s.life.Phase() == lifecycle.Running
	var g glance
	for _, l := range byAddress(loops) {
		if l.glance(&g, now, running); !visit(&g) {
			return
		}
	}
}

// byAddress returns the loops roughly as they lie in memory, in which order a survey of very many
// takes about half as long as in a map's. It is a counting sort, with about a loop to a bucket.
func byAddress(loops []*loop) []*loop {
	const bucketBytes = 512
	ends, sorted := make([]int32, 4*len(loops)), make([]*loop, len(loops))
	bucket := func(l *loop) uintptr { return reflect.ValueOf(l).Pointer() / bucketBytes % uintptr(len(ends)) }
	for _, l := range loops {
		ends[bucket(l)]++
	}
	for i := 1; i < len(ends); i++ {
		ends[i] += ends[i-1]
	}
	for _, l := range loops {
		end := &ends[bucket(l)]
		*end--
		sorted[*end] = l
	}
	return sorted
}

// glance reads little, since its time goes on cache misses. It leaves the hard cases, which are
// few at any moment, to snapshot.
func (l *loop) glance(g *glance, now instant, running bool) {
	l.mu.Lock()
	*g = glance{
		Summary: Summary{Name: l.name, Group: l.def.Group, LastOutcome: l.tally.outcome, NextStart: l.owedAt},
		series:  l.def.series, parked: l.parked != nil, succeededAt: l.tally.succeededAt,
	}
	book, hard := l.book, l.inFlight != nil
	l.mu.Unlock()

	switch b := book.(type) {
	case *localLedger:
		b.mu.Lock()
		g.Paused, hard = b.agenda.paused, hard || b.agenda.DueAt.After(now.wall)
		b.mu.Unlock()
	case *sharedLedger:
		b.mu.Lock()
		v := &b.view
		g.Paused, hard = v.paused, hard || v.DueAt.After(v.storeAt)
		g.Running, g.LastOutcome, g.Troubled = v.run.nonce != 0, v.last.Outcome, b.trouble != nil
		if v.last.Outcome == Succeeded {
			g.succeededAt = later(g.succeededAt, v.last.CompletedAt)
		}
		b.mu.Unlock()
	}
	if g.Paused || !running {
		g.NextStart = time.Time{}
	}
	if !hard {
		g.overdue = overdue(g.NextStart, now)
		g.Troubled = g.Troubled || g.parked || g.overdue
		return
	}
	var state ScheduleState
	l.snapshot(&state, now)
	g.runningHere, g.Running, g.Troubled = state.Running, g.Running || state.Running, state.Problems != nil
	for _, p := range state.Problems {
		g.stuck, g.overdue = g.stuck || p.Kind == ProblemStuck, g.overdue || p.Kind == ProblemOverdue
	}
	if g.NextStart.IsZero() {
		g.NextStart = state.NextDue
	}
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
		trigger := def.Trigger
		if t, ok := trigger.(interval); ok { // a delay after runs that take no time is a rate
			trigger = interval{rate, t.length}
		}
		for due := state.NextDue; !due.IsZero() && yield(due) && !def.foreign; {
			from := later(due.Add(max(gap-1, 0)), now.wall)
			due = trigger.Next(History{Since: from, DueAt: due, CompletedAt: due}, from).Round(0)
		}
	}
}
