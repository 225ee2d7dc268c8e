package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func TestUnknownNames(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{})
		for _, err := range []error{
			s.Remove("x"), s.Pause(bg, "x"), s.Resume(bg, "x"), s.RunNow(bg, "x"),
			s.Update(def{Name: "x", Trigger: belfry.FixedRate(hour), Job: succeed}),
		} {
			wantIs(t, err, belfry.ErrNotFound)
			wantText(t, err, `"x"`)
		}
		_, ok := s.State("x")
		equal(t, "has state", ok, false)
	})
}

func TestAddIsAllOrNothing(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		a, b := def{Name: "a", Trigger: belfry.FixedRate(hour), Job: succeed}, def{Name: "b", Trigger: belfry.FixedRate(hour), Job: succeed}
		s := h.Start(options{}, a)
		wantText(t, s.Add(b, a), `"a": Name: duplicate`)
		h.Advance(minute)
		must(t, s.Add(b))
		h.Advance(hour)
		wantStarts(t, h, "b", "1m0s 1h1m0s")
		must(t, s.Close())
		wantIs(t, s.Add(), belfry.ErrStopped)
	})
}

func TestUpdateWithTheSameTriggerKeepsTheCadence(t *testing.T) {
	for trigger, want := range map[string]string{
		"@rate 1m": "0s 1m0s 2m0s 3m0s", "@delay 1m": "0s 1m20s 2m40s", "* * * * *": "1m0s 2m0s 3m0s", "@every 1m": "1m0s 2m0s 3m0s",
	} {
		for _, scope := range []string{"local", "exclusive", "alternating"} {
			t.Run(trigger+" "+scope, func(t *testing.T) {
				inFakeTime(t, func(t *testing.T, h *harness) {
					d := def{Name: "a", Trigger: belfry.Cron(trigger), Job: takes(20 * second), Exclusive: scope == "exclusive"}
					s := h.Start(options{}, d)
					for range 18 {
						d.Exclusive = d.Exclusive != (scope == "alternating")
						must(t, s.Update(d))
						h.Advance(10 * second)
					}
					wantStarts(t, h, "a", want)
				})
			})
		}
	}
}

func TestUpdateWithANewTriggerDoesNotBackFill(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.Cron("0 9 * * *"), Job: succeed, Exclusive: exclusive})
		h.Advance(3 * hour)
		must(t, s.Update(def{Name: "a", Trigger: belfry.Cron("0 2 * * *"), Job: fail, Exclusive: exclusive}))
		equal(t, "next", stateOf(t, s, "a").NextDue.Sub(epoch), 26*hour)
		run := h.NextRun("a")
		equal(t, "due", run.DueAt.Sub(epoch), 26*hour)
		equal(t, "outcome of the new job", run.Outcome, belfry.Failed)
	})
}

func TestRemovingAndAddingAgainNeverOverlaps(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		d := def{Name: "a", Trigger: belfry.FixedRate(minute), Job: takes(90 * second), Exclusive: exclusive}
		s := h.Start(options{}, d)
		d.Job = succeed
		for range 3 {
			must(t, errors.Join(s.Remove("a"), s.Add(d)))
		}
		h.Advance(2 * minute)
		equal(t, "outcome of the removed run", h.NextRun("a").Outcome, belfry.Succeeded)
		wantStarts(t, h, "a", "0s 1m0s@1m30s 2m0s")
	})
}

func TestStopReachesARemovedRun(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(minute), Job: takes(hour)})
		must(t, errors.Join(s.Remove("a"), s.Stop(bg)))
		equal(t, "outcome", h.Runs("a")[0].Outcome, belfry.Canceled)
	})
}

func TestSync(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		tenant := func(name, trigger string) def {
			return def{Name: name, Trigger: belfry.Cron(trigger), Job: succeed, Exclusive: exclusive}
		}
		s := h.Start(options{Logger: quiet}, tenant("static", "@every 1m"))
		must(t, s.Sync("tenants", tenant("kept", "@every 1m"), tenant("edited", "@every 1m"), tenant("broken", "@every 1m"), tenant("gone", "@every 1m")))
		h.Advance(90 * second)

		kept, foreign := tenant("kept", "@every 60s"), tenant("foreign", "@daily")
		kept.Job, foreign.Group = fail, "others"
		err := s.Sync("tenants", kept, tenant("edited", "*/3 * * * *"), tenant("broken", "61 * * * *"), tenant("new", "@every 1m"),
			tenant("new", "@daily"), tenant("static", "@daily"), foreign)
		wantText(t, err, `"broken": Trigger`, `"new": Name: duplicate`, `"static": Name: duplicate`, `"foreign": Group`)
		h.Advance(90 * second)
		for name, want := range map[string]string{
			"static": "1m0s 2m0s 3m0s", "kept": "1m0s 2m0s 3m0s", "broken": "1m0s 2m0s 3m0s",
			"edited": "1m0s 3m0s", "gone": "1m0s", "new": "2m30s", "foreign": "",
		} {
			wantStarts(t, h, name, want)
		}
		equal(t, "outcome of the new job", stateOf(t, s, "kept").LastOutcome, belfry.Failed)
		equal(t, "updated events", count(h, belfry.EventUpdated), 1)

		must(t, s.Sync("tenants"))
		equal(t, "schedules left", len(s.States()), 1)
		wantText(t, s.Sync(""), "group")
	})
}

func TestResumeDoesNotMakeUpForAPause(t *testing.T) {
	for trigger, want := range map[string]string{"@rate 1m": "0s 1m0s 11m0s", "@delay 1m": "0s 1m0s 11m30s", "* * * * *": "1m0s 11m0s"} {
		t.Run(trigger, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				s := h.Start(options{}, def{Name: "a", Trigger: belfry.Cron(trigger), Job: succeed, Exclusive: exclusive})
				h.Advance(30 * second)
				must(t, s.Resume(bg, "a")) // not paused, so nothing moves
				h.Advance(minute)
				must(t, errors.Join(s.Pause(bg, "a"), s.Pause(bg, "a")))
				state := stateOf(t, s, "a")
				equal(t, "paused, with nothing due", state.Paused && state.NextDue.IsZero(), true)
				h.Advance(9 * minute)
				must(t, s.Resume(bg, "a"))
				h.Advance(minute)
				wantStarts(t, h, "a", want)
				equal(t, "events", fmt.Sprint(count(h, belfry.EventPaused), count(h, belfry.EventResumed)), "1 1")
			})
		})
	}
}

func TestRunNow(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.FixedDelay(minute), Job: takes(10 * second), Exclusive: exclusive, MaxLateness: second})
		for range 3 {
			h.Advance(second)
			must(t, s.RunNow(bg, "a"))
		}
		h.Advance(97 * second)
		must(t, errors.Join(s.Pause(bg, "a"), s.RunNow(bg, "a")))
		h.Advance(hour)
		wantStarts(t, h, "a", "0s 1s@10s 1m10s 1m40s")
		for i, run := range h.Runs("a") {
			equal(t, "manual", run.Manual, i%2 == 1)
		}
	})
}

func TestRequestsAndOccurrencesTakeTurns(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{})
		must(t, s.Add(def{Name: "a", Trigger: belfry.FixedRate(second), Exclusive: exclusive, Job: func(ctx context.Context, run belfry.ScheduledRun) error {
			return errors.Join(s.RunNow(ctx, "a"), takes(minute)(ctx, run))
		}}))
		for i := range 6 {
			equal(t, "manual", h.NextRun("a").Manual, i%2 == 1)
		}
	})
}

func TestSteeringBeforeStart(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s, err := belfry.New(h.Options(options{}), def{Name: "a", Trigger: belfry.Cron("* * * * *"), Job: succeed, Exclusive: exclusive})
		must(t, err)
		equal(t, "next", stateOf(t, s, "a").NextDue.Sub(epoch), minute)
		must(t, errors.Join(s.Pause(bg, "a"), s.RunNow(bg, "a")))
		h.Advance(10 * second)
		h.Adopt(s)
		h.Advance(hour)
		wantStarts(t, h, "a", "0s@10s")
	})
}

func TestForgetBeginsAgain(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(hour), Job: succeed, Exclusive: exclusive, InitialDelay: minute})
		h.Advance(10 * minute)
		must(t, s.Forget(bg, "a"))
		h.Advance(hour)
		wantStarts(t, h, "a", "1m0s 11m0s")
		runs := h.Runs("a")
		equal(t, "has a previous run", !runs[1].PreviousDueAt.IsZero(), false)
		equal(t, "the token rose", runs[1].Token > runs[0].Token, exclusive)
	})
}

func TestAPauseLosesNoRunThatStartsAfterIt(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{},
			def{Name: "first", Trigger: belfry.Cron("@every 3h"), Job: succeed, Exclusive: exclusive},
			def{Name: "jittered", Trigger: belfry.Cron("0 2 * * *"), Jitter: hour, Job: succeed, Exclusive: exclusive})
		h.Advance(2*hour + second)
		must(t, errors.Join(s.Pause(bg, "first"), s.Pause(bg, "jittered")))
		h.Advance(second)
		equal(t, "runs before the pause", count(h, belfry.EventRunStarted), 0)
		must(t, errors.Join(s.Resume(bg, "first"), s.Resume(bg, "jittered")))
		equal(t, "jittered", h.NextRun("jittered").DueAt.Sub(epoch), 2*hour)
		equal(t, "first", h.NextRun("first").DueAt.Sub(epoch), 3*hour)
	})
}

func TestAPauseAcrossTheFirstRunKeepsTheGrid(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.Cron("@every 1h"), Job: succeed, Exclusive: exclusive})
		must(t, s.Pause(bg, "a"))
		h.Advance(80 * minute)
		must(t, s.Resume(bg, "a"))
		h.Advance(hour)
		wantStarts(t, h, "a", "2h0m0s")
	})
}

// aligned is a robfig/cron schedule with no String.
type aligned struct{ period time.Duration }

func (a aligned) Next(t time.Time) time.Time { return t.Truncate(a.period).Add(a.period) }

func TestSyncFollowsAScheduleThatHasNoString(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{})
		for _, period := range []time.Duration{day, hour, hour, hour} {
			must(t, s.Sync("g", def{Name: "a", Trigger: belfry.FromSchedule(aligned{period}), Job: succeed}))
			h.Advance(70 * minute)
		}
		wantStarts(t, h, "a", "2h0m0s 3h0m0s 4h0m0s")
	})
}
