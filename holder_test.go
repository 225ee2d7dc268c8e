package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry"
)

func replyLost(_ context.Context, _ []belfry.GuardWrite, call func()) error {
	call()
	return errDown
}

func replyAfter(d time.Duration) fault {
	return func(_ context.Context, _ []belfry.GuardWrite, call func()) error {
		call()
		time.Sleep(d)
		return nil
	}
}

// history lists a schedule's runs as instance, due time, attempt and outcome.
func history(h *harness) string {
	var list []string
	for _, r := range h.Runs("a") {
		list = append(list, fmt.Sprintf("%s %v #%d %v", r.Instance, r.DueAt.Sub(epoch), r.Attempt, r.Outcome))
	}
	return fmt.Sprint(list)
}

// startLinked starts an instance with a link of its own.
func startLinked(h *harness, store belfry.Guard, instance string, defs ...def) (*belfry.Scheduler, *link) {
	l := linkTo(store)
	return h.Start(options{Guard: l, Instance: instance, Logger: quiet}, defs...), l
}

func TestTheLeaseIsRenewedEachThirdEvenInADrain(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store, d := belfry.NewMemoryGuard(nil), shared("@rate 1h", takes(605*second))
		s, l := startLinked(h, store, "x", d)
		startLinked(h, store, "y", d)
		swaps := l.swaps.Load()
		must(t, s.Drain(bg))
		equal(t, "renewals and the release", l.swaps.Load()-swaps, 61)
		equal(t, "history", history(h), "[x 0s #1 succeeded]")
	})
}

func TestAHolderGivesUpBeforeAnotherTakesOver(t *testing.T) {
	for name, f := range map[string]fault{"down": down, "hung": hung} {
		for _, recovers := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " recover=", recovers), func(t *testing.T) {
				inFakeTime(t, func(t *testing.T, h *harness) {
					store, d := belfry.NewMemoryGuard(nil), shared("@delay 1m", firstThen(takes(hour), succeed))
					d.Recover = recovers
					_, l := startLinked(h, store, "x", d)
					startLinked(h, store, "y", d)
					h.Advance(15 * second)
					l.set(f)

					wantIs(t, h.NextRun("a").Err, belfry.ErrClaimLost)
					equal(t, "gave up", time.Since(epoch), (10+27)*second)
					e := h.NextEvent(belfry.EventTakenOver)
					equal(t, "taken over, one lease after the renewal was seen", time.Since(epoch), minute)
					wantText(t, e.Err, `"x"`, "stopped renewing")
					h.Advance(90 * second)
					want := "[x 0s #1 claim_lost y 2m0s #1 succeeded]"
					if recovers {
						want = "[x 0s #1 claim_lost y 0s #2 succeeded y 2m0s #1 succeeded]"
					}
					equal(t, "history", history(h), want)
					equal(t, "the token rose", h.Runs("a")[1].Token > h.Runs("a")[0].Token, true)
				})
			})
		}
	}
}

func TestACrashIsReportedThoughTheTakeoversReplyIsLost(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store, d := belfry.NewMemoryGuard(nil), shared("@rate 24h", takes(hour))
		_, x := startLinked(h, store, "x", d)
		_, y := startLinked(h, store, "y", d)
		x.set(down)
		y.onNextSwap(replyLost, nil)
		h.Advance(5 * minute)
		equal(t, "takeovers", count(h, belfry.EventTakenOver), 1)
	})
}

func TestTheHolderCountsFromBeforeItsRequest(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		_, l := startLinked(h, belfry.NewMemoryGuard(nil), "x", shared("* * * * *", takes(hour)))
		l.onNextSwap(replyAfter(4*second), down)
		h.NextRun("a")
		equal(t, "gave up", time.Since(epoch), minute+27*second)
	})
}

func TestAStepForwardOfTheStoresClockTakesNoLiveLease(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		clock := clockOffBy(0)
		h.StartFleet(2, options{Guard: belfry.NewMemoryGuard(clock)}, shared("@rate 1s", firstThen(takes(5*minute), takes(hour))))
		for range 50 {
			h.Advance(7 * second)
			clock.step(hour)
		}
		equal(t, "outcome", h.Runs("a")[0].Outcome, belfry.Succeeded)
		equal(t, "takeovers", count(h, belfry.EventTakenOver), 0)
	})
}

func TestAPauseDoesNotCostTheHolderItsLease(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		fleet := h.StartFleet(2, options{}, shared("@rate 1m", takes(5*minute)))
		must(t, fleet[1].Pause(bg, "a"))
		h.Advance(hour)
		equal(t, "history", history(h), "[instance-1 0s #1 succeeded]")
	})
}

func TestAGrantIsRecognised(t *testing.T) {
	requestLate := func(_ context.Context, _ []belfry.GuardWrite, call func()) error {
		time.AfterFunc(50*ms, call)
		return errDown
	}
	for name, f := range map[string]fault{"reply lost": replyLost, "request late": requestLate, "reply after half the lease": replyAfter(2900 * ms)} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, h *harness) {
				d := shared("@hourly", takes(minute))
				d.Lease = 3 * second
				_, l := startLinked(h, belfry.NewMemoryGuard(nil), "x", d)
				l.onNextSwap(f, nil)
				h.Advance(90 * minute)
				equal(t, "history", history(h), "[x 1h0m0s #1 succeeded]")
				equal(t, "takeovers and skips", count(h, belfry.EventTakenOver)+count(h, belfry.EventSkipped), 0)
			})
		})
	}
}

func TestAStoreSlowerThanHalfTheLeaseIsAFailure(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("* * * * *", succeed)
		d.Lease = second
		s, l := startLinked(h, belfry.NewMemoryGuard(nil), "x", d)
		l.set(replyAfter(600 * ms))
		h.Advance(90 * second)
		wantText(t, stateOf(t, s, "a").LastError, "over half the lease")
		l.set(nil)
		equal(t, "due", h.NextRun("a").DueAt.Sub(epoch), minute)
	})
}

func TestAStopGivesBackAGrantThatItDidNotStart(t *testing.T) {
	for name, f := range map[string]fault{"reply on its way": replyAfter(500 * ms), "reply lost": replyLost} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, h *harness) {
				store, d := belfry.NewMemoryGuard(nil), shared("10 * * * * *", succeed) // between periodic reads, which would show the grant
				s, l := startLinked(h, store, "x", d)
				l.onNextSwap(f, nil)
				h.Advance(10*second + ms)
				must(t, s.Stop(bg))
				startLinked(h, store, "y", d)
				equal(t, "history", history(h), "[y 10s #1 succeeded]")
			})
		})
	}
}

func TestAFailedReleaseIsRetried(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("@delay 5m", takes(second))
		d.Recover = true
		s, l := startLinked(h, belfry.NewMemoryGuard(nil), "x", d)
		l.set(down)
		h.Advance(2 * minute)
		equal(t, "outcome", stateOf(t, s, "a").LastOutcome, belfry.Succeeded)
		wantProblems(t, s, belfry.ProblemGuardFailing)
		l.set(nil)
		h.Advance(4 * minute)
		wantStarts(t, h, "a", "0s 5m1s")
		wantProblems(t, s)
	})
}

func TestRecoveryComesBeforeNewerOccurrencesAndSurvivesAnyNumberOfDeploys(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("@rate 1h", takes(minute))
		d.Recover, d.MaxLateness = true, hour
		for range 6 {
			must(t, h.Start(options{}, d).Stop(bg))
			h.Advance(hour)
		}
		h.Start(options{}, d)
		h.Advance(10 * minute)
		runs := h.Runs("a")
		equal(t, "runs", len(runs), 8)
		for i, run := range runs[:7] {
			equal(t, "due and attempt", fmt.Sprint(run.DueAt.Sub(epoch), run.Attempt), fmt.Sprint("0s ", i+1))
		}
		equal(t, "the next", fmt.Sprint(runs[7].DueAt.Sub(epoch), runs[7].Attempt), "6h0m0s 1")
	})
}

func TestRecoveryFollowsADrainThatStoppedWhatTheJobNeeded(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		refused := func(context.Context, belfry.ScheduledRun) error {
			time.Sleep(second)
			return belfry.ErrStopped
		}
		store, d := belfry.NewMemoryGuard(nil), shared("@rate 24h", firstThen(refused, succeed))
		d.Recover = true
		s, _ := startLinked(h, store, "x", d)
		must(t, s.Drain(bg))
		startLinked(h, store, "y", d)
		h.Advance(hour)
		equal(t, "history", history(h), "[x 0s #1 canceled y 0s #2 succeeded]")
	})
}

func TestRecoveryFollowsRetries(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store, d := belfry.NewMemoryGuard(nil), shared("@rate 24h", firstThen(fail, takes(hour)))
		d.Recover, d.Retry = true, belfry.RetryPolicy{MaxAttempts: 5}
		s, _ := startLinked(h, store, "x", d)
		must(t, s.Drain(bg)) // between attempts
		_, l := startLinked(h, store, "y", d)
		l.set(down)
		startLinked(h, store, "z", d)
		h.Advance(2 * hour)
		equal(t, "history", history(h), "[x 0s #1 failed y 0s #2 claim_lost z 0s #3 succeeded]")
	})
}

func TestRecoveryGivesUpOnAJobThatKillsItsProcess(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store := belfry.NewMemoryGuard(nil)
		for range 6 {
			l := linkTo(store)
			d := shared("@rate 24h", func(ctx context.Context, run belfry.ScheduledRun) error {
				l.set(down)
				return takes(hour)(ctx, run)
			})
			d.Recover = true
			h.Start(options{Guard: l, Logger: quiet}, d)
		}
		h.Advance(20 * minute)
		equal(t, "attempts", count(h, belfry.EventRunStarted), 4)
		equal(t, "abandoned", count(h, belfry.EventRecoveryAbandoned), 1)
	})
}

func TestAFailingGuardNeverLetsTheJobRun(t *testing.T) {
	for name, f := range map[string]fault{
		"fails":  down,
		"hangs":  hung,
		"panics": func(context.Context, []belfry.GuardWrite, func()) error { panic("oops") },
		"ignores its context": func(context.Context, []belfry.GuardWrite, func()) error {
			time.Sleep(minute)
			return errDown
		},
		"is read-only": func(_ context.Context, writes []belfry.GuardWrite, call func()) error {
			if writes != nil {
				return errDown
			}
			call()
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, h *harness) {
				s, l := startLinked(h, belfry.NewMemoryGuard(nil), "x", shared("*/5 * * * *", succeed),
					def{Name: "local", Trigger: belfry.FixedRate(5 * minute), Job: succeed})
				l.set(f)
				h.Advance(12 * minute)
				equal(t, "outcome", stateOf(t, s, "a").LastOutcome, belfry.GuardFailed)
				wantProblems(t, s, belfry.ProblemGuardFailing, belfry.ProblemOverdue)
				must(t, errors.Join(s.Alive(), s.Ready()))
				wantStarts(t, h, "a", "")
				wantStarts(t, h, "local", "0s 5m0s 10m0s")
				if n := stateOf(t, s, "a").Count(belfry.GuardFailed); n < 40 || n > 125 { // seven minutes, at up to five seconds each
					t.Errorf("%d tries", n)
				}
				if n := count(h, belfry.EventGuardFailed); n > 2 { // the schedule's, and the periodic read's
					t.Errorf("%d warnings", n)
				}

				l.set(nil)
				h.Advance(10 * second)
				equal(t, "history", history(h), "[x 10m0s #1 succeeded]")
				h.Advance(2 * minute)
				wantProblems(t, s)
			})
		})
	}
}

func TestStartAndStopAreNotHeldUpByTheStore(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store, d := belfry.NewMemoryGuard(nil), shared("@rate 1m", takes(hour))
		running, l := startLinked(h, store, "x", d)
		l.set(hung)
		must(t, h.Start(options{Guard: l}, d).Stop(bg))
		equal(t, "time taken", time.Since(epoch), 0)
		must(t, running.Stop(bg))
		equal(t, "time taken with a release to try", time.Since(epoch), second)
	})
}

func TestDueTimesKeepTheirZoneThroughTheRecord(t *testing.T) {
	midnight := belfry.Cron("CRON_TZ=Europe/Paris 0 0 * * *")
	robfig, err := cron.ParseStandard(midnight.String())
	must(t, err)
	for _, trigger := range []belfry.Trigger{midnight, belfry.FromSchedule(robfig), triggerFunc(midnight.Next)} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			d := def{Name: "a", Trigger: trigger, Job: takes(minute), Exclusive: true, Recover: true}
			s := h.Start(options{Logger: quiet}, d)
			h.Advance(day + 23*hour + second)
			must(t, s.Stop(bg))
			s = h.Start(options{Logger: quiet}, d)
			h.Advance(hour)
			must(t, s.RunNow(bg, "a"))
			h.Advance(hour)
			var got []string
			for _, run := range h.Runs("a")[1:] {
				got = append(got, run.PreviousDueAt.Format("2 15h")+" to "+run.DueAt.Format("2 15h"))
			}
			equal(t, "cut short, recovered and manual", strings.Join(got, ", "), "2 00h to 3 00h, 2 00h to 3 00h, 3 00h to 3 01h")
		})
	}
}

func TestAFailedClaimIsNoProblemOnceAnotherHasRun(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		g, d := belfry.NewMemoryGuard(nil), shared("0 2 * * *", succeed)
		s, l := startLinked(h, g, "x", d)
		startLinked(h, g, "y", d)
		h.Advance(2*hour - second)
		l.set(down)
		h.Advance(31*second - ms) // the periodic read is the first to get through
		l.set(nil)
		h.Advance(minute)
		wantProblems(t, s)
	})
}

func TestAHungGuardLeavesAGroupsSlotsToLocalSchedules(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		defs := []def{{Name: "local", Group: "g", Trigger: belfry.FixedRate(10 * second), Job: succeed}}
		for i := range 20 {
			defs = append(defs, def{Name: fmt.Sprint(i), Group: "g", Trigger: belfry.Cron("* * * * *"), Job: succeed, Exclusive: true})
		}
		l := linkTo(belfry.NewMemoryGuard(nil))
		h.Start(options{Guard: l, Logger: quiet, GroupLimits: map[string]int{"g": 2}}, defs...)
		l.set(hung)
		h.Advance(3 * minute) // in which each has tried one claim
		before := len(h.Runs("local"))
		h.Advance(10 * minute)
		equal(t, "runs", len(h.Runs("local"))-before, 60)
		l.set(nil)
	})
}

func TestARecoveryDoesNotRepeatTheNumberOfAnAttempt(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store, d := belfry.NewMemoryGuard(nil), shared("@rate 24h", firstThen(fail, takes(minute)))
		d.Recover, d.Retry = true, belfry.RetryPolicy{MaxAttempts: 5}
		_, l := startLinked(h, store, "x", d)
		l.set(down) // before the first retry
		startLinked(h, store, "y", d)
		h.Advance(hour)
		equal(t, "history", history(h), "[x 0s #1 failed y 0s #2 succeeded]")
	})
}
