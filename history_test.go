package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func runsOf(t *testing.T, s *belfry.Scheduler, limit int) []belfry.RunRecord {
	t.Helper()
	runs, err := s.Runs(bg, "a", limit)
	must(t, err)
	return runs
}

// bystander returns a scheduler on the harness's guard that hosts nothing, and is not started.
func bystander(t *testing.T, h *harness, guard belfry.Guard) *belfry.Scheduler {
	t.Helper()
	s, err := belfry.New(h.Options(options{Guard: guard}))
	must(t, err)
	return s
}

func TestTheFleetKeepsItsLastHundredRuns(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		guard := linkTo(belfry.NewMemoryGuard(nil)) // which cannot list
		d := shared("* * * * *", func(_ context.Context, run belfry.ScheduledRun) error {
			time.Sleep(second)
			if run.DueAt.Sub(epoch) == 3*minute {
				return errors.New("no\tdisk\n" + strings.Repeat("x", 5000))
			}
			return nil
		})
		reader := bystander(t, h, guard)
		h.Advance(10 * second)
		for total := 1; total <= 260; total++ {
			s := h.Start(options{Guard: guard, Logger: quiet, Instance: fmt.Sprint("web ", total)}, d)
			h.Advance(minute)
			must(t, s.Close())

			runs := runsOf(t, reader, 1000)
			equal(t, "runs", len(runs), min(total, 100))
			for i, r := range runs {
				due := epoch.Add(time.Duration(total-i) * minute)
				want := belfry.RunRecord{DueAt: due, StartedAt: due, CompletedAt: due.Add(second), Attempt: 1, Outcome: belfry.Succeeded, Instance: fmt.Sprint("web ", total-i)}
				if total-i == 3 {
					wantText(t, r.Err, "no\tdisk\nxxx")
					want.Outcome, want.Err = belfry.Failed, r.Err
				}
				equal(t, "run", r, want)
			}
		}
		equal(t, "with a limit", len(runsOf(t, reader, 30)), 30)
		if size := len(stored(t, guard, "a").Data); size > 2500 { // of which the last failure is a KiB
			t.Errorf("the record has grown to %d bytes", size)
		}

		s := h.Start(options{Guard: guard}, d)
		fleet := stateOf(t, s, "a").Fleet
		equal(t, "last failure and success", fmt.Sprint(fleet.LastFailure.DueAt.Sub(epoch), fleet.LastSuccess.DueAt.Sub(epoch)), "3m0s 4h20m0s")
		must(t, s.Forget(bg, "a"))
		equal(t, "after Forget", len(runsOf(t, s, 0)), 0)
		equal(t, "records after Forget", recordsIn(t, guard.Guard), 1)
	})
}

func TestHistoryWaitsInTheRecordWhilePagesFail(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s, l := startLinked(h, belfry.NewMemoryGuard(nil), "x", shared("* * * * *", succeed))
		l.set(func(_ context.Context, writes []belfry.GuardWrite, call func()) error {
			if len(writes) > 0 && writes[0].Name != "a" {
				return errDown
			}
			call()
			return nil
		})
		for _, wait := range []time.Duration{150 * minute, 10 * minute} {
			h.Advance(wait)
			runs := runsOf(t, s, 0)
			equal(t, "runs, and the time that they span", fmt.Sprint(len(runs), runs[0].DueAt.Sub(runs[99].DueAt)), "100 1h39m0s")
			wantProblems(t, s)
			l.set(nil)
		}
	})
}

func TestALocalScheduleHasItsOwnRuns(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(minute), Job: succeed})
		h.Advance(hour)
		equal(t, "kept", len(runsOf(t, s, 0)), 10)
		runs := runsOf(t, s, 2)
		equal(t, "the last two", fmt.Sprint(len(runs), runs[0].DueAt.Sub(epoch), " ", runs[1].Instance), "2 1h0m0s instance-1")
		must(t, errors.Join(s.Pause(bg, "a"), s.Forget(bg, "a")))
		equal(t, "after Forget", len(runsOf(t, s, 0)), 0)
		_, err := s.Runs(bg, "b", 1)
		wantIs(t, err, belfry.ErrNotFound)
	})
}

func TestEveryReplicaSeesAStuckRunAndItsOutcome(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("@rate 24h", func(context.Context, belfry.ScheduledRun) error {
			time.Sleep(12 * second)
			return errBoom
		})
		d.Timeout = second
		other := h.StartFleet(2, options{Logger: quiet}, d)[1]
		h.Advance(7 * second)
		must(t, other.Refresh(bg, "a", "unknown"))
		wantProblems(t, other, belfry.ProblemStuck)
		report, err := bystander(t, h, nil).ReadExclusive(bg, "a")
		must(t, err)
		equal(t, "stuck", report.State.Fleet.Stuck, true)

		h.Advance(6 * second)
		must(t, other.Refresh(bg))
		wantProblems(t, other)
		equal(t, "outcome", stateOf(t, other, "a").Fleet.Last.Outcome, belfry.TimedOut)
	})
}

func TestTheGuardIsNoLongerFailingOnceItAnswersAStuckHolder(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store, d := belfry.NewMemoryGuard(nil), shared("@rate 24h", ignores(10*minute))
		s, l := startLinked(h, store, "x", d)
		startLinked(h, store, "y", d)
		l.set(down)
		h.Advance(2 * minute)
		l.set(nil)
		h.Advance(30 * second)
		wantProblems(t, s, belfry.ProblemStuck)
		h.Advance(10 * minute)
	})
}

func TestAProcessThatHostsNothingSteersTheFleet(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store, d := belfry.NewMemoryGuard(nil), catchingUp("@hourly", succeed)
		d.Group = "g"
		host := h.Start(options{Guard: store}, d, def{Name: "local", Trigger: belfry.Cron("@daily"), Job: succeed},
			def{Name: "own", Trigger: triggerFunc(belfry.Cron("@daily").Next), Job: succeed, Exclusive: true},
			def{Name: "over", Trigger: belfry.Once(epoch), Job: succeed, Exclusive: true},
			def{Name: "removed", Trigger: belfry.Cron("@daily"), Job: succeed, Exclusive: true})
		must(t, host.Remove("removed"))
		overwrite(t, store, "broken", []byte("garbage"))
		h.Advance(minute)

		admin := bystander(t, h, store)
		reports, err := admin.ListExclusive(bg)
		must(t, err)
		var list []string
		for _, r := range reports {
			d, s := r.Definition, r.State
			list = append(list, fmt.Sprintf("%s %q %s %v %v %v %d", d.Name, d.Group, d.Trigger, d.CatchUp, s.NextDue.Format("15h"), s.Ended, len(s.Problems)))
		}
		equal(t, "list", strings.Join(list, "\n"), `a "g" @hourly true 01h false 0
broken ""  false 00h false 1
over "" @at 2000-01-01T00:00:00Z false 00h true 0
own "" custom false 00h false 0`)

		must(t, errors.Join(admin.Pause(bg, "a"), admin.RunNow(bg, "a"), admin.Backfill(bg, "a", epoch.Add(-2*hour), epoch)))
		h.Advance(2 * hour)
		equal(t, "in the pause", hours(h), "m0.01667 m-2 m-1")
		must(t, admin.Resume(bg, "a"))
		h.Advance(minute)
		equal(t, "after it", hours(h), "m0.01667 m-2 m-1 1 2")

		for _, name := range []string{"local", "removed", "\x01"} {
			wantIs(t, admin.RunNow(bg, name), belfry.ErrNotFound)
		}
		_, err = bystander(t, h, linkTo(store)).ListExclusive(bg)
		wantIs(t, err, errors.ErrUnsupported)
	})
}

func TestAScheduleShowsAsEndedAfterItsLastRun(t *testing.T) {
	twice := belfry.Between(belfry.Cron("@hourly"), time.Time{}, epoch.Add(150*minute))
	for _, trigger := range []belfry.Trigger{twice, triggerFunc(twice.Next), belfry.Once(epoch.Add(2 * hour))} {
		bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
			s := h.Start(options{}, def{Name: "a", Trigger: trigger, Job: takes(10 * minute), Exclusive: exclusive})
			for _, want := range []bool{false, false, true} { // between runs, in the last, and after it
				h.Advance(62 * minute)
				equal(t, "ended", stateOf(t, s, "a").Ended, want)
			}
			wantText(t, belfry.Describe(s), "ended")
		})
	}
}

func TestEachScheduleHasALabelledGoroutine(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Start(options{}, def{Name: "asleep", Trigger: belfry.Cron("@yearly"), Job: succeed})
		var profile strings.Builder
		must(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
		wantText(t, profile.String(), `"belfry.schedule":"asleep"`)
	})
}
