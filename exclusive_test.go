package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func shared(trigger string, job belfry.Job) def {
	return def{Name: "a", Trigger: belfry.Cron(trigger), Job: job, Exclusive: true}
}

// dues lists the due times of a schedule's attempts, whatever the clocks of the instances.
func dues(h *harness) string {
	var list []time.Duration
	for _, e := range h.Events(belfry.EventRunStarted) {
		list = append(list, e.Run.DueAt.Sub(epoch))
	}
	return fmt.Sprint(list)
}

func TestAFleetIsOneScheduler(t *testing.T) {
	for _, trigger := range []string{"* * * * *", "@every 1m"} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			var startedAt []time.Duration
			d := shared(trigger, func(context.Context, belfry.ScheduledRun) error {
				startedAt = append(startedAt, time.Since(epoch))
				return nil
			})
			var fleet []*belfry.Scheduler
			for _, skew := range []time.Duration{365 * day, -5 * minute, 0} {
				fleet = append(fleet, h.Start(options{Clock: clockOffBy(skew)}, d))
				h.Advance(17 * second)
			}
			h.Advance(4 * minute)
			equal(t, "due", dues(h), "[1m0s 2m0s 3m0s 4m0s]")
			equal(t, "started", fmt.Sprint(startedAt), dues(h))
			for _, s := range fleet {
				state := stateOf(t, s, "a")
				equal(t, "ran or skipped", state.Count(belfry.Succeeded)+state.Count(belfry.Skipped), 4)
				equal(t, "the fleet's last run", state.Fleet.Last.DueAt.Sub(epoch), 4*minute)
			}
			for i, run := range h.Runs("a") {
				equal(t, "token", run.Token, uint64(epoch.Add(time.Duration(i+1)*minute).UnixMicro()))
			}
		})
	}
}

func TestAnInstancesClockCanStep(t *testing.T) {
	for _, step := range []time.Duration{365 * day, -365 * day} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			clock := clockOffBy(0)
			h.Start(options{Clock: clock, Logger: quiet}, shared("*/2 * * * *", succeed))
			h.Advance(3 * minute)
			clock.step(step)
			h.Advance(3 * minute)
			equal(t, "due", dues(h), "[2m0s 4m0s 6m0s]")
		})
	}
}

func TestHistoryOutlivesDeploys(t *testing.T) {
	for name, c := range map[string]struct {
		trigger string
		delay   time.Duration
		want    string
	}{
		"a long period is not reset":    {"@every 72h", 0, "72h0m0s"},
		"a deploy across 23:30 is late": {"30 23 3 * *", 0, "71h30m0s@72h0m0s"},
		"InitialDelay counts only once": {"@rate 1000h", 50 * hour, "50h0m0s"},
		"Once is once":                  {"@at 2000-01-01T01:00:00Z", 0, "1h0m0s"},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, h *harness) {
				d := shared(c.trigger, succeed)
				d.InitialDelay = c.delay
				for range 4 {
					s := h.Start(options{}, d)
					h.Advance(23 * hour)
					must(t, s.Drain(bg))
					h.Advance(hour)
				}
				wantStarts(t, h, "a", c.want)
			})
		})
	}
}

func TestANewScheduleDoesNotCatchUp(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Advance(90 * minute)
		h.Start(options{Clock: clockOffBy(-day)}, shared("@hourly", succeed))
		h.Advance(hour)
		equal(t, "due", dues(h), "[2h0m0s]")
	})
}

func TestMidDeployBothTriggersFireAndNeitherBackFills(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Start(options{}, shared("0 * * * *", succeed))
		h.Advance(100 * minute)
		h.Start(options{}, shared("30 * * * *", succeed))
		h.Advance(90 * minute)
		wantStarts(t, h, "a", "1h0m0s 2h0m0s 2h30m0s 3h0m0s")
	})
}

func TestAStepBackOfTheStoresClock(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		clock := clockOffBy(0)
		s := h.Start(options{Guard: belfry.NewMemoryGuard(clock)}, shared("*/10 * * * *", succeed),
			def{Name: "rate", Trigger: belfry.FixedRate(10 * minute), Job: succeed, Exclusive: true})
		h.Advance(21 * minute)
		clock.step(-day)
		h.Advance(11 * minute)
		equal(t, "cron runs", len(h.Runs("a")), 2)
		rate := h.Runs("rate")
		equal(t, "rate runs", len(rate), 4)
		equal(t, "the token rose", rate[3].Token > rate[2].Token, true)
		wantProblems(t, s, belfry.ProblemHistoryInFuture)

		must(t, s.Forget(bg, "a"))
		h.Advance(10 * minute)
		equal(t, "cron runs after Forget", len(h.Runs("a")), 3)
		wantProblems(t, s)
	})
}

func TestSteeringActsOnTheFleet(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("* * * * *", succeed)
		worker := h.Start(options{}, d)
		remote, err := belfry.New(h.Options(options{}), d) // never started
		must(t, err)

		h.Advance(59 * second)
		must(t, remote.Pause(bg, "a"))
		h.Advance(2 * minute)
		equal(t, "paused", stateOf(t, worker, "a").Paused, true)
		must(t, worker.Close())
		h.Start(options{}, d)
		h.Advance(11 * second)
		must(t, remote.RunNow(bg, "a"))
		h.Advance(2 * minute)
		must(t, remote.Resume(bg, "a"))
		h.Advance(minute)
		wantStarts(t, h, "a", "3m10s@3m29s 6m0s")
	})
}

func TestAnInstanceWithoutRoomLeavesWorkToOthers(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("* * * * *", succeed)
		d.Group = "g"
		limits := map[string]int{"g": 1}
		h.Start(options{GroupLimits: limits}, d, def{Name: "hog", Group: "g", Trigger: belfry.FixedRate(day), Job: takes(hour)})
		h.Start(options{GroupLimits: limits, Instance: "free"}, d)
		for range 5 {
			run := h.NextRun("a")
			equal(t, "where and when", fmt.Sprint(run.Instance, run.StartedAt.Sub(run.DueAt)), "free0s")
		}
	})
}

func TestCallsAreBatched(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		guard := linkTo(belfry.NewMemoryGuard(nil))
		guard.set(func(_ context.Context, _ []belfry.GuardWrite, call func()) error {
			time.Sleep(ms)
			call()
			return nil
		})
		defs := make([]def, 500)
		for i := range defs {
			defs[i] = def{Name: fmt.Sprint(i), Trigger: belfry.Cron("@hourly"), Job: succeed, Exclusive: true}
		}
		h.Start(options{Guard: guard}, defs...)
		h.Advance(second)
		loads, swaps := guard.loads.Load(), guard.swaps.Load()
		h.Advance(10 * minute)
		equal(t, "idle reads", guard.loads.Load()-loads, 20)
		equal(t, "idle writes", guard.swaps.Load()-swaps, 0)

		h.Advance(50 * minute)
		equal(t, "runs", count(h, belfry.EventSucceeded), 500)
		if n := guard.swaps.Load() - swaps; n > 20 {
			t.Errorf("500 claims and releases took %d calls", n)
		}
	})
}

func TestALoserSleepsWhileTheLeaseIsLive(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store := belfry.NewMemoryGuard(nil)
		d, loser := shared("@rate 24h", takes(hour)), linkTo(store)
		h.Start(options{Guard: store}, d)
		s := h.Start(options{Guard: loser}, d)
		h.Advance(10 * minute)
		equal(t, "outcome", stateOf(t, s, "a").LastOutcome, belfry.Skipped)
		equal(t, "holder", stateOf(t, s, "a").Fleet.Current.Instance, "instance-1")
		equal(t, "writes", loser.swaps.Load(), 0)
		if n := loser.loads.Load(); n > 42 { // a read for each lease, and the periodic one
			t.Errorf("%d reads in twenty leases", n)
		}
	})
}

func TestAVanishedRecordIsMadeAgain(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store := belfry.NewMemoryGuard(nil)
		h.StartFleet(2, options{Guard: store, Logger: quiet}, shared("* * * * *", takes(20*second)))
		for _, wait := range []time.Duration{65 * second, 114 * second} { // mid-run, and just before one
			h.Advance(wait)
			overwrite(t, store, "a", nil)
		}
		h.Advance(90 * second)
		wantStarts(t, h, "a", "1m0s 2m0s 3m0s 4m0s")
		runs := h.Runs("a")
		for i, run := range runs {
			equal(t, "outcome", run.Outcome, belfry.Succeeded)
			equal(t, "the token rose", i == 0 || run.Token > runs[i-1].Token, true)
		}
		equal(t, "warned", count(h, belfry.EventRecordVanished) >= 2, true)
	})
}

func TestAnUnreadableRecordStopsOnlyItsSchedule(t *testing.T) {
	for data, says := range map[string]string{"garbage": "corrupt", "belfry 1\ntoken 5\ncrc 0\n": "checksum", "belfry 2\n": "upgrade Belfry"} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			store := belfry.NewMemoryGuard(nil)
			s := h.Start(options{Guard: store, Logger: quiet}, shared("* * * * *", succeed),
				def{Name: "b", Trigger: belfry.Cron("* * * * *"), Job: succeed, Exclusive: true})
			overwrite(t, store, "a", []byte(data))
			h.Advance(2 * minute)
			wantStarts(t, h, "a", "")
			wantStarts(t, h, "b", "1m0s 2m0s")
			wantText(t, stateOf(t, s, "a").LastError, says)
			wantText(t, s.Pause(bg, "a"), says)
			equal(t, "the record", string(stored(t, store, "a").Data), data)

			if err := s.Forget(bg, "a"); says == "upgrade Belfry" {
				wantText(t, err, says)
				return
			}
			h.Advance(minute)
			wantStarts(t, h, "a", "3m0s")
			wantProblems(t, s)
		})
	}
}

func TestInACrowdLosersHangBackButMissNothing(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		defs := make([]def, 200)
		for i := range defs {
			defs[i] = def{Name: fmt.Sprint(i), Trigger: belfry.Cron("* * * * *"), Job: succeed, Exclusive: true}
		}
		store := belfry.NewMemoryGuard(nil)
		winner, _ := startLinked(h, store, "winner", defs...)
		_, loser := startLinked(h, store, "loser", defs...)
		var written atomic.Int64
		loser.set(func(_ context.Context, writes []belfry.GuardWrite, call func()) error {
			written.Add(int64(len(writes)))
			time.Sleep(ms)
			call()
			return nil
		})
		h.Advance(61 * second)
		written.Store(0)
		h.Advance(minute)
		equal(t, "the loser's writes are few", written.Load() <= 64, true)

		must(t, winner.Close())
		h.Advance(2 * minute)
		equal(t, "runs", count(h, belfry.EventSucceeded), 800)
		for _, e := range h.Events(belfry.EventSucceeded) {
			limit := map[time.Duration]time.Duration{3 * minute: 110 * ms, 4 * minute: 10 * ms}[e.Run.DueAt.Sub(epoch)]
			equal(t, "it started in time", e.Run.StartedAt.Sub(e.Run.DueAt) <= limit, true)
		}
	})
}

func TestARolledBackTriggerDoesNotMakeALaterDeployAnEdit(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{}, shared("0 2 * * *", succeed))
		canary := h.Start(options{}, shared("0 3 * * *", succeed))
		must(t, canary.Stop(bg))
		h.Advance(day + hour)
		must(t, s.Stop(bg))
		h.Advance(2 * hour)
		h.Start(options{}, shared("0 2 * * *", succeed))
		wantStarts(t, h, "a", "2h0m0s 26h0m0s@27h0m0s")
	})
}

func TestAScheduleForgottenDuringItsRunComesBackAsNew(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("0 2 * * *", takes(minute))
		s := h.Start(options{}, d)
		h.Advance(2*hour + second)
		must(t, errors.Join(s.Remove("a"), s.Forget(bg, "a")))
		h.Advance(day + hour)
		must(t, s.Add(d))
		h.Advance(day)
		wantStarts(t, h, "a", "2h0m0s 50h0m0s")
	})
}

func TestTheOldTriggersLastRunDoesNotMakeTheNewOneAnEditAgain(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		old := h.Start(options{}, shared("* * * * *", succeed))
		s := h.Start(options{}, shared("0 2 * * *", succeed))
		h.Advance(2 * minute)
		must(t, errors.Join(old.Stop(bg), s.Stop(bg)))
		h.Advance(2 * hour)
		h.Start(options{}, shared("0 2 * * *", succeed))
		wantStarts(t, h, "a", "1m0s 2m0s 2h0m0s@2h2m0s")
	})
}

func TestResumeReachesAPauseThatIsBeingCarriedToTheRecord(t *testing.T) {
	for _, job := range []belfry.Job{takes(minute), succeed} { // the loop is busy, or races with Resume
		inFakeTime(t, func(t *testing.T, h *harness) {
			d := def{Name: "a", Trigger: belfry.FixedRate(hour), Job: job}
			s := h.Start(options{}, d)
			d.Exclusive = true
			must(t, errors.Join(s.Pause(bg, "a"), s.Update(d), s.Resume(bg, "a")))
			h.Advance(hour)
			wantStarts(t, h, "a", "0s 1h0m0s")
		})
	}
}
