package belfry_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func TestCadence(t *testing.T) {
	for _, c := range []struct {
		name string
		def  def
		want string // in the first five minutes
	}{
		{"cron", def{Trigger: belfry.Cron("*/2 * * * *"), Job: takes(10 * second)}, "2m0s 4m0s"},
		{"rate", def{Trigger: belfry.FixedRate(2 * minute), Job: takes(10 * second)}, "0s 2m0s 4m0s"},
		{"delay", def{Trigger: belfry.FixedDelay(2 * minute), Job: takes(10 * second)}, "0s 2m10s 4m20s"},
		{"every", def{Trigger: belfry.Cron("@every 2m"), Job: succeed}, "2m0s 4m0s"},
		{"once", def{Trigger: belfry.Once(epoch.Add(minute)), Job: succeed}, "1m0s"},
		{"late once", def{Trigger: belfry.Once(epoch.Add(-hour)), Job: succeed}, "-1h0m0s@0s"},
		{"late rate", def{Trigger: belfry.FixedRate(minute), Job: firstThen(takes(210*second), succeed)}, "0s 3m0s@3m30s 4m0s 5m0s"},
		{"late cron", def{Trigger: belfry.Cron("* * * * *"), Job: firstThen(takes(150*second), succeed)}, "1m0s 3m0s@3m30s 4m0s 5m0s"},
		{"delayed rate", def{Trigger: belfry.FixedRate(2 * minute), Job: succeed, InitialDelay: 70 * second}, "1m10s 3m10s"},
		{"delayed delay", def{Trigger: belfry.FixedDelay(2 * minute), Job: succeed, InitialDelay: 70 * second}, "1m10s 3m10s"},
		{"delayed cron", def{Trigger: belfry.Cron("*/2 * * * *"), Job: succeed, InitialDelay: 130 * second}, "4m0s"},
		{"delayed once", def{Trigger: belfry.Once(epoch), Job: succeed, InitialDelay: minute, MaxLateness: second}, "0s@1m0s"},
		{"too late", def{Trigger: belfry.FixedRate(minute), Job: firstThen(takes(210*second), succeed), MaxLateness: 29 * second}, "0s 4m0s 5m0s"},
		{"just in time", def{Trigger: belfry.FixedRate(3 * minute), Job: firstThen(takes(210*second), succeed), MaxLateness: 30 * second}, "0s 3m0s@3m30s"},
		{"a trigger that counts from now", def{Job: succeed, Trigger: triggerFunc(func(_ belfry.History, now time.Time) time.Time {
			return now.Add(2 * minute)
		})}, "2m0s 4m0s"},
		{"a trigger that would replay", def{Job: firstThen(takes(150*second), succeed), Trigger: triggerFunc(func(h belfry.History, _ time.Time) time.Time {
			if h.DueAt.IsZero() {
				return h.Since.Add(minute)
			}
			return h.DueAt.Add(minute)
		})}, "1m0s 3m0s@3m30s 4m0s 5m0s"},
	} {
		t.Run(c.name, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				d, instances := c.def, 1
				d.Name, d.Exclusive = "a", exclusive
				if exclusive {
					instances = 3
				}
				fleet := h.StartFleet(instances, options{}, d)
				h.Advance(5 * minute)
				wantStarts(t, h, "a", c.want)
				wantProblems(t, fleet[0])
			})
		})
	}
}

func TestRunsSayWhichTheyAre(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(minute), Job: firstThen(takes(150*second), succeed)})
		first, second := h.NextRun("a"), h.NextRun("a")
		equal(t, "first previous", first.PreviousDueAt, time.Time{})
		equal(t, "second previous", second.PreviousDueAt, first.DueAt)
		equal(t, "the rest", fmt.Sprint(second.Name, second.Sequence, second.Attempt, second.Token, second.Manual), "a2 1 0 false")
	})
}

func TestMissedIsReportedOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := def{Name: "a", Trigger: belfry.Cron("@hourly"), Job: succeed, Exclusive: true, MaxLateness: minute}
		must(t, h.Start(options{}, d).Close())
		h.Advance(90 * minute)
		fleet := h.StartFleet(3, options{}, d)
		equal(t, "missed events", count(h, belfry.EventMissed), 1)
		equal(t, "outcome", stateOf(t, fleet[0], "a").LastOutcome, belfry.Missed)
		equal(t, "the fleet's outcome", stateOf(t, fleet[2], "a").Fleet.Last.Outcome, belfry.Missed)
		h.Advance(30 * minute)
		wantStarts(t, h, "a", "2h0m0s")
	})
}

func TestJitter(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		// The jitter is longer than the period, and than MaxLateness.
		h.StartFleet(2, options{},
			def{Name: "a", Trigger: belfry.Cron("* * * * *"), Job: succeed, Jitter: hour, MaxLateness: ms},
			def{Name: "b", Trigger: belfry.Cron("* * * * *"), Job: succeed, Jitter: 10 * second})
		h.Advance(101*minute - 1)
		offsets := map[time.Duration]bool{}
		for name, limit := range map[string]time.Duration{"a": minute, "b": 10 * second} {
			runs := h.Runs(name)
			equal(t, "runs", len(runs), 200)
			for i, run := range runs {
				offset := run.StartedAt.Sub(run.DueAt)
				offsets[offset] = true
				equal(t, "due", run.DueAt.Sub(epoch), time.Duration(i/2+1)*minute)
				equal(t, "start on the other instance", runs[i^1].StartedAt, run.StartedAt)
				equal(t, fmt.Sprint(offset, " is within the limit"), 0 <= offset && offset < limit, true)
			}
		}
		equal(t, "distinct offsets", len(offsets), 200)
	})
}

func TestGroupLimit(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{GroupLimits: map[string]int{"g": 2}})
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			must(t, s.Add(def{Name: name, Group: "g", Trigger: belfry.FixedRate(hour), Job: takes(minute), Exclusive: exclusive}))
			h.Advance(0)
		}
		must(t, s.Add(def{Name: "free", Trigger: belfry.FixedRate(hour), Job: succeed}))
		must(t, s.Pause(bg, "d"))
		h.Advance(10 * minute)
		for name, want := range map[string]string{"a": "0s", "b": "0s", "c": "0s@1m0s", "d": "", "e": "0s@1m0s", "free": "0s"} {
			wantStarts(t, h, name, want)
		}
	})
}

func TestABadTriggerParksOnlyItsSchedule(t *testing.T) {
	for name, c := range map[string]struct {
		next triggerFunc
		runs int
		says string
	}{
		"panic":       {func(belfry.History, time.Time) time.Time { panic("oops") }, 0, "oops"},
		"fixed past":  {func(belfry.History, time.Time) time.Time { return epoch.Add(-hour) }, 1, "the past"},
		"always now":  {func(_ belfry.History, now time.Time) time.Time { return now }, 1, "the past"},
		"moving past": {func(_ belfry.History, now time.Time) time.Time { return now.Add(-hour) }, 1, "the past"},
		"Goexit": {func(h belfry.History, now time.Time) time.Time {
			if now.After(epoch) {
				runtime.Goexit()
			}
			return h.Since.Add(second)
		}, 0, "Goexit"},
	} {
		t.Run(name, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				s := h.Start(options{Logger: quiet},
					def{Name: "a", Trigger: c.next, Job: takes(second), Exclusive: exclusive},
					def{Name: "b", Trigger: belfry.FixedRate(hour), Job: succeed})
				h.Advance(hour)
				equal(t, "runs", len(h.Runs("a")), c.runs)
				equal(t, "parked events", count(h, belfry.EventParked), 1)
				wantProblems(t, s, belfry.ProblemParked)
				wantText(t, belfry.Describe(s), c.says)
				wantStarts(t, h, "b", "0s 1h0m0s")

				must(t, s.RunNow(bg, "a"))
				h.Advance(minute)
				equal(t, "runs after RunNow", len(h.Runs("a")), c.runs+1)
				must(t, s.Update(def{Name: "a", Trigger: belfry.Cron("@hourly"), Job: succeed, Exclusive: exclusive}))
				h.Advance(hour)
				equal(t, "runs after Update", len(h.Runs("a")), c.runs+2)
				wantProblems(t, s)
			})
		})
	}
}

func TestCronFollowsAStepForward(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		clock := clockOffBy(0)
		h.Start(options{Clock: clock}, def{Name: "a", Trigger: belfry.Cron("0 2 * * *"), Job: succeed})
		clock.step(3*day + 3*hour)
		h.Advance(30 * second)
		wantStarts(t, h, "a", "74h0m0s@75h0m25s")
	})
}

func TestAStepBackRepeatsNoCronAndStallsNoInterval(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		clock := clockOffBy(0)
		elapsed := map[string]*[]time.Duration{"rate": {}, "delay": {}}
		note := func(_ context.Context, run belfry.ScheduledRun) error {
			*elapsed[run.Name] = append(*elapsed[run.Name], time.Since(epoch))
			return nil
		}
		s := h.Start(options{Clock: clock},
			def{Name: "cron", Trigger: belfry.Cron("@hourly"), Job: succeed},
			def{Name: "rate", Trigger: belfry.FixedRate(hour), Job: note},
			def{Name: "delay", Trigger: belfry.FixedDelay(hour), Job: note})
		h.Advance(150 * minute)
		must(t, s.Add(def{Name: "new", Trigger: belfry.Cron("0 1 * * *"), Job: succeed}))
		clock.step(-2 * hour)
		h.Advance(minute)
		wantProblems(t, s, belfry.ProblemHistoryInFuture)
		h.Advance(149 * minute)
		wantStarts(t, h, "cron", "1h0m0s 2h0m0s 3h0m0s")
		wantStarts(t, h, "new", "1h0m0s")
		for name, got := range elapsed {
			equal(t, name, fmt.Sprint(*got), "[0s 1h0m0s 2h0m0s 3h0m0s 4h0m0s 5h0m0s]")
		}
		equal(t, "step events", count(h, belfry.EventClockStepped), 1)
	})
}

func TestIdleLoopsStayAsleep(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		var asked atomic.Int32
		h.Start(options{}, def{Name: "a", Job: succeed, Exclusive: exclusive, Jitter: second, Trigger: triggerFunc(func(_ belfry.History, now time.Time) time.Time {
			asked.Add(1)
			return now.Add(30 * day)
		})})
		before := asked.Load()
		h.Advance(day)
		equal(t, "further plans", asked.Load(), before)
	})
}

func TestInACrowdNoJobHoldsUpAnother(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		exits := func(context.Context, belfry.ScheduledRun) error { runtime.Goexit(); return nil }
		kinds := []struct {
			job  belfry.Job
			want string
		}{{succeed, "1m0s 2m0s 3m0s"}, {exits, "1m0s 2m0s 3m0s"}, {takes(90 * second), "1m0s 2m0s@2m30s"}}
		defs := make([]def, 600)
		for i := range defs {
			defs[i] = def{Name: fmt.Sprint(i), Trigger: belfry.Cron("* * * * *"), Job: kinds[i%3].job}
		}
		s := h.Start(options{Logger: quiet}, defs...)
		h.Advance(70 * second)
		for _, d := range defs {
			must(t, s.Update(d)) // wakes each loop while its job runs
		}
		h.Advance(2 * minute)
		must(t, s.Stop(bg))
		for i, d := range defs[:30] {
			wantStarts(t, h, d.Name, kinds[i%3].want)
		}
		equal(t, "outcomes", fmt.Sprint(count(h, belfry.EventSucceeded), count(h, belfry.EventFailed), count(h, belfry.EventCanceled)), "800 600 200")
	})
}

func TestJitterDoesNotStarveAScheduleOfItsSlot(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		h.Start(options{GroupLimits: map[string]int{"g": 1}},
			def{Name: "hog", Group: "g", Trigger: belfry.FixedRate(minute), Job: takes(minute)},
			def{Name: "a", Group: "g", Trigger: belfry.Cron("* * * * *"), Jitter: 30 * second, Job: succeed, Exclusive: exclusive})
		h.Advance(hour)
		if n := len(h.Runs("a")); n < 25 {
			t.Errorf("%d runs", n)
		}
	})
}
