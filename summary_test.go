package belfry_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
)

func TestOverviewIsDescribeWithoutSchedules(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		guard := linkTo(belfry.NewMemoryGuard(nil))
		s := h.Start(options{Guard: guard, Logger: quiet}, def{Name: "a", Trigger: belfry.FixedRate(minute), Job: succeed, Exclusive: true})
		guard.set(down)
		h.Advance(2 * minute)
		want := belfry.Describe(s)
		want.Schedules = nil
		want.Problems = slices.DeleteFunc(want.Problems, func(p belfry.Problem) bool { return p.Schedule != "" })
		equal(t, "the scheduler's own problems", len(want.Problems), 1)
		equal(t, "overview", belfry.Overview(s).String(), want.String())
	})
}

// Summaries takes a short cut, which must lead to the same place as State.
func TestSummariesAgreeWithStates(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		guard, clock := linkTo(belfry.NewMemoryGuard(nil)), clockOffBy(0)
		defs := []def{
			{Name: "idle", Trigger: belfry.Cron("@daily"), Job: succeed},
			{Name: "frequent", Trigger: belfry.Cron("* * * * *"), Job: takes(20 * second)},
			{Name: "failing", Trigger: belfry.FixedDelay(minute), Job: fail},
			{Name: "paused", Trigger: belfry.FixedRate(minute), Job: succeed},
			{Name: "finished", Trigger: belfry.Once(epoch), Job: succeed},
			{Name: "stuck", Trigger: belfry.FixedRate(hour), Job: ignores(5 * minute), Timeout: second},
			{Name: "slow", Trigger: belfry.FixedRate(minute), Job: takes(4 * minute), Group: "narrow"},
			{Name: "crowded", Trigger: belfry.FixedRate(minute), Job: takes(4 * minute), Group: "narrow"},
			{Name: "parked", Trigger: triggerFunc(func(belfry.History, time.Time) time.Time { panic("no") }), Job: succeed},
		}
		for i := range defs {
			defs[i].Exclusive = exclusive
		}
		o := options{Guard: guard, Clock: clock, Logger: quiet, GroupLimits: map[string]int{"narrow": 1}}
		fleet := h.StartFleet(2, o, defs...)
		must(t, fleet[0].Pause(bg, "paused"))

		problems := map[belfry.ProblemKind]bool{}
		for step := range 100 {
			switch step {
			case 40:
				guard.set(down)
			case 55:
				guard.set(nil)
			case 70:
				clock.step(-5 * minute)
			case 95:
				must(t, fleet[1].Stop(within(t, hour)))
			}
			h.Advance(7 * second)
			for _, s := range fleet {
				// A snapshot may be the first to see the clock's step. That wakes the schedules, which must
				// not move on between the two that are compared.
				s.States()
				synctest.Wait()
				summaries := slices.Collect(s.Summaries())
				equal(t, "summaries", len(summaries), len(defs))
				for _, got := range summaries {
					state := stateOf(t, s, got.Name)
					d, _ := s.Definition(got.Name)
					want := belfry.Summary{
						Name: d.Name, Group: d.Group, Running: state.Running, Paused: state.Paused,
						Troubled: len(state.Problems) > 0, LastOutcome: state.LastOutcome, NextStart: got.NextStart,
					}
					if f := state.Fleet; f != nil {
						want.Running, want.LastOutcome = state.Running || f.Current.Instance != "", f.Last.Outcome
					}
					equal(t, fmt.Sprint("step ", step), got, want)
					if step < 40 && !got.Troubled && d.Group == "" && !got.Running && !got.NextStart.Equal(state.NextDue) {
						t.Errorf("step %d: %s starts at %v, but is due at %v", step, d.Name, got.NextStart, state.NextDue)
					}
					for _, p := range state.Problems {
						problems[p.Kind] = true
					}
				}
			}
		}
		equal(t, fmt.Sprint("kinds of problem met, ", problems), len(problems), 4)
		for range fleet[0].Summaries() {
			break
		}
	})
}

func TestUpcoming(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		hourly := triggerFunc(func(_ belfry.History, now time.Time) time.Time { return now.Truncate(hour).Add(hour) })
		tests := []struct {
			trigger belfry.Trigger
			gap     time.Duration
			want    string
		}{
			{belfry.Cron("0 * * * *"), 0, "[1h0m0s 2h0m0s 3h0m0s]"},
			{belfry.Cron("0 * * * *"), -hour, "[1h0m0s 2h0m0s 3h0m0s]"},
			{belfry.Cron("* * * * *"), hour, "[11m0s 1h11m0s 2h11m0s]"},
			{belfry.FixedRate(7 * minute), 0, "[14m0s 21m0s 28m0s]"},
			{belfry.FixedRate(7 * minute), 10 * minute, "[14m0s 28m0s 42m0s]"},
			{belfry.FixedDelay(7 * minute), 0, "[14m0s 21m0s 28m0s]"},
			{belfry.FixedDelay(7 * minute), 10 * minute, "[14m0s 28m0s 42m0s]"},
			{belfry.Once(epoch.Add(day)), 0, "[24h0m0s]"},
			{belfry.Once(epoch), 0, "[]"},
			{hourly, 0, "[1h0m0s]"},
		}
		s := h.Start(options{})
		for i, test := range tests {
			must(t, s.Add(def{Name: fmt.Sprint(i), Trigger: test.trigger, Job: succeed, Exclusive: exclusive}))
		}
		h.Advance(10 * minute)
		firstThree := func(name string, gap time.Duration) string {
			var times []time.Duration
			for due := range s.Upcoming(name, gap) {
				times = append(times, due.Sub(epoch))
				if len(times) == 3 {
					break
				}
			}
			return fmt.Sprint(times)
		}
		for i, test := range tests {
			equal(t, fmt.Sprint(test.trigger, " with a gap of ", test.gap), firstThree(fmt.Sprint(i), test.gap), test.want)
		}
		must(t, s.Pause(bg, "0"))
		equal(t, "paused", firstThree("0", 0), "[]")
		equal(t, "unknown", firstThree("unknown", 0), "[]")
	})
}
