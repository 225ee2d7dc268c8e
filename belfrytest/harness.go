// Package belfrytest runs schedulers in fake time, and checks stores against their contracts.
//
// A [Harness] starts schedulers, records what they do, and moves time for them:
//
//	synctest.Test(t, func(t *testing.T) {
//		h := belfrytest.New(t, nil)
//		h.Start(belfry.Options{}, nightly)
//		h.Advance(72 * time.Hour)
//		if runs := h.Runs("nightly"); len(runs) != 3 {
//			t.Errorf("ran %d times", len(runs))
//		}
//	})
//
// [Tasks] does the like for package workload: see [RunHandler], [Submitted] and [Tasks.RunUntilIdle].
//
// [TestGuard], [TestStore] and [TestStoreTx] are for those who write a back end.
package belfrytest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/safe"
)

// Harness drives any number of schedulers, which share a clock and a memory guard and so form a
// fleet. Its methods are for the test's own goroutine.
type Harness struct {
	t          testing.TB
	clock      clockwork.Clock
	fake       *clockwork.FakeClock // nil inside synctest
	guard      *belfry.MemoryGuard
	schedulers []*belfry.Scheduler
	instances  int
	cursors    map[string]int // how far each NextRun and NextEvent has read

	mu         sync.Mutex
	events     []belfry.Event
	eventAdded chan struct{}
}

// New returns a harness on the given fake clock or, if that is nil, on the clock of the
// testing/synctest bubble in which it is called.
//
// Prefer synctest, where jobs can sleep and block as they like. A fake clock suits jobs that do
// real I/O.
func New(t testing.TB, clock *clockwork.FakeClock) *Harness {
	h := &Harness{t: t, clock: clock, fake: clock, cursors: map[string]int{}, eventAdded: make(chan struct{}, 1)}
	if clock == nil {
		h.clock = clockwork.NewRealClock()
		if err := safe.Call(func() error { synctest.Wait(); return nil }); err != nil {
			t.Helper()
			t.Fatal("belfrytest: without a fake clock, New must be called inside synctest.Test")
		}
	}
	h.guard = belfry.NewMemoryGuard(h.clock)
	return h
}

// Options fills in the clock, guard, instance name and logger where o leaves them unset, and adds
// the harness to OnEvent. It is for code that calls [belfry.New] itself; pass the result of that
// to [Harness.Adopt].
func (h *Harness) Options(o belfry.Options) belfry.Options {
	h.instances++
	if o.Clock == nil {
		o.Clock = h.clock
	}
	if o.Guard == nil {
		o.Guard = h.guard
	}
	if o.Instance == "" {
		o.Instance = fmt.Sprint("instance-", h.instances)
	}
	if o.Logger == nil {
		o.Logger = slog.New(slog.NewTextHandler(h.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	next := o.OnEvent
	o.OnEvent = func(e belfry.Event) {
		h.record(e)
		if next != nil {
			next(e)
		}
	}
	return o
}

// Adopt starts s, unless it has been started, and stops it when the test ends. s must have been
// made with [Harness.Options].
func (h *Harness) Adopt(s *belfry.Scheduler) {
	h.t.Helper()
	h.schedulers = append(h.schedulers, s)
	h.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := s.Stop(ctx); err != nil {
			h.t.Error(err)
		}
	})
	if err := s.Start(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	instance := belfry.Overview(s).Instance
	if !slices.ContainsFunc(h.recorded(), func(e belfry.Event) bool { return e.Instance == instance }) {
		h.t.Fatal("belfrytest: Adopt needs a scheduler that was made with the harness's Options")
	}
	if h.fake == nil {
		synctest.Wait()
	}
}

// Start makes a scheduler with [Harness.Options], and adopts it. Calling it again after a stop is
// a restart.
func (h *Harness) Start(o belfry.Options, defs ...belfry.ScheduleDefinition) *belfry.Scheduler {
	h.t.Helper()
	s, err := belfry.New(h.Options(o), defs...)
	if err != nil {
		h.t.Fatal(err)
	}
	h.Adopt(s)
	return s
}

// StartFleet starts n schedulers with the same definitions.
func (h *Harness) StartFleet(n int, o belfry.Options, defs ...belfry.ScheduleDefinition) []*belfry.Scheduler {
	h.t.Helper()
	fleet := make([]*belfry.Scheduler, n)
	for i := range fleet {
		fleet[i] = h.Start(o, defs...)
	}
	return fleet
}

// Now returns the fake time.
func (h *Harness) Now() time.Time { return h.clock.Now() }

// Run is a run that has ended. Its Attempt is the last one.
type Run struct {
	belfry.ScheduledRun
	Instance string
	Outcome  belfry.Outcome
	Err      error
}

// Runs returns the runs of a schedule that have ended, on all instances, in that order.
func (h *Harness) Runs(name string) []Run {
	var runs []Run
	for _, e := range h.Events() {
		if endsRun(e, name) {
			runs = append(runs, runOf(e))
		}
	}
	return runs
}

// Events returns the events so far, or only those of the given kinds.
func (h *Harness) Events(kinds ...belfry.EventKind) []belfry.Event {
	return slices.DeleteFunc(slices.Clone(h.recorded()), func(e belfry.Event) bool {
		return len(kinds) > 0 && !slices.Contains(kinds, e.Kind)
	})
}

// NextRun returns the first run of a schedule that it has not yet returned, and lets time pass
// until there is one. The test fails if none ends within 400 days, or a million events.
func (h *Harness) NextRun(name string) Run {
	h.t.Helper()
	return runOf(h.next(fmt.Sprintf("run of %q", name), func(e belfry.Event) bool { return endsRun(e, name) }))
}

// NextEvent is [Harness.NextRun] for events of one kind.
func (h *Harness) NextEvent(kind belfry.EventKind) belfry.Event {
	h.t.Helper()
	return h.next(fmt.Sprint(kind, " event"), func(e belfry.Event) bool { return e.Kind == kind })
}

func (h *Harness) next(what string, match func(belfry.Event) bool) belfry.Event {
	h.t.Helper()
	var events []belfry.Event
	found := func() bool {
		for events = h.recorded(); h.cursors[what] < len(events); h.cursors[what]++ {
			if match(events[h.cursors[what]]) {
				return true
			}
		}
		return false
	}
	began, before := h.Now(), len(h.recorded())
	if h.passUntil(began.Add(horizon), func() bool { return found() || len(events)-before > mostEvents }); !found() {
		h.t.Fatalf("belfrytest: no %s in %.0f days and %d events", what, h.Now().Sub(began).Hours()/24, len(events)-before)
	}
	h.cursors[what]++
	return events[h.cursors[what]-1]
}

func (h *Harness) record(e belfry.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, e)
	select {
	case h.eventAdded <- struct{}{}:
	default:
	}
}

// recorded returns the events in a slice that must not be changed.
func (h *Harness) recorded() []belfry.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.events
}

func endsRun(e belfry.Event, name string) bool {
	switch e.Kind {
	case belfry.EventSucceeded, belfry.EventFailed, belfry.EventTimedOut, belfry.EventCanceled, belfry.EventClaimLost:
		return e.Schedule == name
	}
	return false
}

func runOf(e belfry.Event) Run { return Run{e.Run, e.Instance, e.Outcome, e.Err} }
