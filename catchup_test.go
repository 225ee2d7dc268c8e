package belfry_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/belfry-go/belfry"
)

// hours lists a schedule's runs by their due hour, with "m" for a manual one and any outcome but success.
func hours(h *harness) string {
	var list []string
	for _, run := range h.Runs("a") {
		text := fmt.Sprintf("%.4g", run.DueAt.Sub(epoch).Hours())
		if run.Manual {
			text = "m" + text
		}
		if run.Outcome != belfry.Succeeded {
			text += ":" + run.Outcome.String()
		}
		list = append(list, text)
	}
	return strings.Join(list, " ")
}

func catchingUp(trigger string, job belfry.Job) def {
	d := shared(trigger, job)
	d.CatchUp, d.Recover = true, true
	return d
}

func TestALateRunReportsWhatItPassesOver(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("*/5 * * * *", takes(minute))
		d.Recover = true
		must(t, h.Start(options{}, d).Close())
		h.Advance(30 * day)
		reader := sdkmetric.NewManualReader()
		s := h.Start(options{Logger: quiet, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}, d)
		wantText(t, scrape(t, reader), "belfry.schedule.skips{reason=passed_over,schedule=a} 1000\n")
		must(t, s.Stop(bg))
		s = h.StartFleet(2, options{}, d)[1]
		h.Advance(7 * minute)

		equal(t, "events", count(h, belfry.EventPassedOver), 1)
		passed := func(n int, first time.Time) string { return fmt.Sprint(n, " from ", first.Sub(epoch)) }
		runs := h.Runs("a")
		for _, run := range runs[:2] { // cut short, and recovered
			equal(t, "told to the job", passed(run.PassedOver, run.FirstPassedOver), "1000 from 5m0s")
		}
		equal(t, "by the next run", runs[2].PassedOver, 0)
		late := runsOf(t, s, 0)[1]
		equal(t, "in the history", passed(late.PassedOver, late.FirstPassedOver), "1000 from 5m0s")
	})
}

func TestATriggerOfYourOwnIsCountedToo(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Start(options{Logger: quiet}, def{Name: "a", Trigger: triggerFunc(belfry.Cron("@hourly").Next), Job: firstThen(takes(3*hour+minute), succeed)})
		h.NextRun("a")
		run := h.NextRun("a")
		equal(t, "passed over", fmt.Sprint(run.PassedOver, run.FirstPassedOver.Sub(epoch)), "2 2h0m0s")
	})
}

func TestCatchUpAfterALongRunAndAPause(t *testing.T) {
	for _, trigger := range []belfry.Trigger{belfry.Cron("@hourly"), belfry.Cron("@every 1h"), triggerFunc(belfry.Cron("@hourly").Next)} {
		bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
			s := h.Start(options{}, def{Name: "a", Trigger: trigger, Job: firstThen(takes(150*minute), succeed), CatchUp: true, Exclusive: exclusive})
			h.Advance(4 * hour)
			must(t, s.Pause(bg, "a"))
			h.Advance(150 * minute)
			equal(t, "before the pause", hours(h), "1 2 3 4")
			must(t, s.Resume(bg, "a"))
			h.Advance(30 * minute)
			equal(t, "runs", hours(h), "1 2 3 4 5 6 7")
			equal(t, "passed over", count(h, belfry.EventPassedOver), 0)
			wantProblems(t, s)
		})
	}
}

func TestCatchUpAfterAnOutageAndAnEdit(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		must(t, h.Start(options{}, catchingUp("0 2 * * *", succeed)).Close())
		h.Advance(3 * day)
		s := h.Start(options{}, catchingUp("0 3 * * *", takes(minute)))
		h.Advance(90 * second)
		must(t, s.Stop(bg))
		h.Advance(2 * day)
		h.StartFleet(3, options{}, catchingUp("0 4 * * *", succeed))
		h.Advance(day)
		equal(t, "runs", hours(h), "2 26:canceled 26 50 75 99 124")
	})
}

func TestAnEditKeepsTheBacklogOfATriggerOfYourOwn(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		d := def{Name: "a", Trigger: triggerFunc(belfry.Cron("@hourly").Next), Job: succeed, CatchUp: true, Exclusive: exclusive}
		s := h.Start(options{}, d)
		must(t, s.Pause(bg, "a"))
		for _, trigger := range []string{"30 * * * *", "15 * * * *"} {
			h.Advance(2 * hour)
			d.Trigger = belfry.Cron(trigger)
			must(t, s.Update(d))
		}
		must(t, s.Resume(bg, "a"))
		h.Advance(hour)
		equal(t, "runs", hours(h), "1 2 2.5 3.5 4.25")
	})
}

func TestMaxLatenessBoundsACatchUp(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := catchingUp("@hourly", succeed)
		d.MaxLateness = 150 * minute
		must(t, h.Start(options{}, d).Close())
		h.Advance(10 * hour)
		h.Start(options{Logger: quiet}, d)
		equal(t, "runs", hours(h), "8 9 10")
		missed := h.Events(belfry.EventMissed)
		equal(t, "missed", fmt.Sprint(len(missed), missed[0].Run.DueAt.Sub(epoch), missed[0].Run.PassedOver), "1 7h0m0s 6")
	})
}

func TestRetriesOfACatchUpAreNotCutShort(t *testing.T) {
	firstFails := func(attempts int) belfry.Job {
		return func(_ context.Context, run belfry.ScheduledRun) error {
			if run.PreviousDueAt.IsZero() && run.Attempt <= attempts {
				return belfry.RetryAfter(errBoom, hour)
			}
			return nil
		}
	}
	for attempts, want := range map[int]string{3: "1:failed 2 3 4 5 6 7 8", -1: "1 2 3 4 5 6 7 8"} {
		bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
			fleet := h.StartFleet(map[bool]int{false: 1, true: 2}[exclusive], options{Logger: quiet}, def{
				Name: "a", Trigger: belfry.Cron("@hourly"), Job: firstFails(4), Retry: belfry.RetryPolicy{MaxAttempts: attempts},
				CatchUp: true, Exclusive: exclusive,
			})
			h.Advance(90 * minute)
			must(t, fleet[len(fleet)-1].Pause(bg, "a"))
			h.Advance(2 * hour)
			equal(t, "attempts up to the pause", count(h, belfry.EventRunStarted), 1)
			must(t, fleet[0].Resume(bg, "a"))
			h.Advance(270 * minute)
			equal(t, "runs", hours(h), want)
		})
	}
}

func TestARunThatMustSucceedIsRecoveredWithoutLimit(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		store := belfry.NewMemoryGuard(nil)
		for range 8 {
			l := linkTo(store)
			d := catchingUp("@rate 24h", func(ctx context.Context, run belfry.ScheduledRun) error {
				if run.Attempt == 8 {
					return nil
				}
				l.set(down)
				return takes(hour)(ctx, run)
			})
			d.Retry.MaxAttempts = -1
			h.Start(options{Guard: l, Logger: quiet}, d)
		}
		h.Advance(20 * minute)
		equal(t, "successes", count(h, belfry.EventSucceeded), 1)
		equal(t, "abandoned", count(h, belfry.EventRecoveryAbandoned), 0)
	})
}

func TestAFixedDelayRefusesCatchUpAndBackfill(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := def{Name: "a", Trigger: belfry.FixedDelay(hour), Job: succeed}
		s := h.Start(options{}, d)
		wantText(t, s.Backfill(bg, "a", epoch.Add(-day), epoch), "fixed delay")
		d.CatchUp = true
		wantText(t, s.Update(d), "CatchUp: a fixed delay")
	})
}

var backlog = flag.Int("backlog", 5000, "how many occurrences an exclusive schedule catches up on in TestMemoryIsFlatOverACatchUp")

func TestMemoryIsFlatOverACatchUp(t *testing.T) {
	for exclusive, n := range map[bool]int{false: 100_000, true: *backlog} {
		synctest.Test(t, func(t *testing.T) {
			next, tenths := epoch.Add(second), make(chan struct{})
			job := func(_ context.Context, run belfry.ScheduledRun) error {
				if !run.DueAt.Equal(next) {
					t.Errorf("got %v, want %v", run.DueAt, next)
				}
				next = next.Add(second)
				if int(run.Sequence)%(n/10) == 0 {
					tenths <- struct{}{}
					time.Sleep(ms) // while memory is measured
				}
				return nil
			}
			s, err := belfry.New(options{Logger: quiet, Guard: belfry.NewMemoryGuard(nil)},
				def{Name: "a", Trigger: belfry.Cron("* * * * * *"), Job: job, CatchUp: true, Exclusive: exclusive})
			must(t, err)
			must(t, errors.Join(s.Start(bg), s.Pause(bg, "a")))
			defer s.Close()
			time.Sleep(time.Duration(n) * second)
			must(t, s.Resume(bg, "a"))
			wantFlat(t, func() { <-tenths })
		})
	}
}

func TestBackfill(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.Cron("@hourly"), Job: takes(25 * minute), Exclusive: exclusive, MaxLateness: hour})
		from, until := epoch.Add(-5*hour), epoch.Add(-hour)
		must(t, s.Backfill(bg, "a", from, until))
		h.Advance(55 * minute)
		must(t, s.Backfill(bg, "a", from.In(time.FixedZone("east", 3600)), until))
		wantIs(t, s.Backfill(bg, "a", from, epoch), belfry.ErrBackfillPending)
		progress := *stateOf(t, s, "a").Backfill
		equal(t, "progress", progress, belfry.BackfillState{ID: h.Runs("a")[0].Backfill, From: from, Until: until, Done: 2, Total: 4})
		h.Advance(2 * hour)
		equal(t, "runs", hours(h), "m-5 m-4 m-3 1 m-2 2")
		equal(t, "a regular run's backfill", h.Runs("a")[3].Backfill, "")
		equal(t, "afterwards", stateOf(t, s, "a").Backfill, nil)
		equal(t, "events", count(h, belfry.EventBackfillRequested), 1)

		must(t, errors.Join(s.Pause(bg, "a"), s.Backfill(bg, "a", from, until)))
		h.Advance(30 * minute)
		must(t, s.CancelBackfill(bg, "a"))
		h.Advance(day)
		equal(t, "again, and cancelled", hours(h), "m-5 m-4 m-3 1 m-2 2 m-5 m-4")
		equal(t, "it has a new ID", h.Runs("a")[6].Backfill != progress.ID, true)

		wantText(t, s.Backfill(bg, "a", epoch, h.Now().Add(minute)), `"a"`, "in the future")
		wantText(t, s.Backfill(bg, "a", time.Time{}, epoch), "unset")
		wantText(t, s.Backfill(bg, "a", epoch, from), "not after")
		wantText(t, s.Backfill(bg, "a", epoch.AddDate(-20, 0, 0), epoch), "over 100000 occurrences")
		wantIs(t, s.Backfill(bg, "a", epoch, epoch), fs.ErrInvalid)
		wantIs(t, s.Backfill(bg, "b", from, until), belfry.ErrNotFound)
	})
}

func TestABackfillOutlivesRestarts(t *testing.T) {
	for _, trigger := range []belfry.Trigger{belfry.Cron("@daily"), triggerFunc(belfry.Cron("@daily").Next)} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			d := def{Name: "a", Trigger: trigger, Job: takes(minute), Exclusive: true, Recover: true}
			s := h.Start(options{}, d)
			must(t, s.Backfill(bg, "a", epoch.Add(-3*day), epoch))
			for range 3 {
				h.Advance(90 * second)
				must(t, s.Stop(bg))
				s = h.Start(options{}, d)
			}
			equal(t, "runs", hours(h), "m-72 m-48:canceled m-48 m-24:canceled m-24")
			for _, run := range runsOf(t, s, 0) {
				equal(t, "ID", run.Backfill, h.Runs("a")[0].Backfill)
			}
			equal(t, "afterwards", stateOf(t, s, "a").Backfill, nil)
		})
	}
}

func TestCancellingABackfillEndsItsRetries(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{Logger: quiet}, def{
			Name: "a", Trigger: belfry.Cron("@daily"), Job: fail, Retry: belfry.RetryPolicy{MaxAttempts: -1}, CatchUp: true, Exclusive: exclusive,
		})
		must(t, s.Backfill(bg, "a", epoch.Add(-3*day), epoch))
		h.Advance(hour)
		must(t, s.CancelBackfill(bg, "a"))
		h.Advance(second)
		equal(t, "runs", hours(h), "m-72:failed")
	})
}

func TestABackfillBeforeStart(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s, err := belfry.New(h.Options(options{}), def{Name: "a", Trigger: belfry.FixedRate(hour), Job: succeed, Exclusive: exclusive})
		must(t, err)
		must(t, s.Backfill(bg, "a", epoch.Add(-2*hour), epoch))
		h.Adopt(s)
		equal(t, "runs", hours(h), "m-2 0 m-1")
		equal(t, "the first", h.Runs("a")[0].DueAt.Sub(epoch), -2*hour)
	})
}

// runAsFirstRelease changes a record as the first release does when it runs an occurrence: it sets
// the lines that it knows, and keeps the others.
func runAsFirstRelease(t *testing.T, g belfry.Guard, due time.Time) {
	at, now := due.Format(time.RFC3339), time.Now().UTC().Format(time.RFC3339)
	set := map[string]string{
		"due": at, "completed": now, "last.due": at, "last.started": now, "last.completed": now,
		"last.attempt": "1", "last.outcome": "1", "last.instance": `"old"`,
	}
	var body []byte
	for line := range strings.Lines(string(stored(t, g, "a").Data)) {
		if key, _, _ := strings.Cut(line, " "); set[key] == "" && key != "crc" {
			body = append(body, line...)
		}
	}
	for key, value := range set {
		body = fmt.Appendln(body, key, value)
	}
	overwrite(t, g, "a", fmt.Appendf(nil, "%scrc %x\n", body, crc32.ChecksumIEEE(body)))
}

func TestTheFirstReleaseLosesNoneOfTheBacklog(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		o, d := options{Guard: belfry.NewMemoryGuard(nil)}, catchingUp("@hourly", succeed)
		s := h.Start(o, d)
		h.Advance(hour)
		must(t, s.Close())
		h.Advance(210 * minute)
		runAsFirstRelease(t, o.Guard, epoch.Add(4*hour))
		h.Advance(hour)
		s = h.Start(o, d)
		equal(t, "runs", hours(h), "1 2 3 5")

		var history []string
		for _, r := range runsOf(t, s, 0) {
			history = append(history, fmt.Sprint(r.DueAt.Hour(), " ", r.Instance))
		}
		equal(t, "history", strings.Join(history, ", "), "5 instance-2, 3 instance-2, 2 instance-2, 4 old, 1 instance-1")
	})
}

func TestACancelFromAnotherInstanceEndsTheWaitForARetry(t *testing.T) {
	retry := belfry.RetryPolicy{MaxAttempts: 2, Backoff: hour}
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{Logger: quiet}, def{Name: "a", Trigger: belfry.Cron("@daily"), Job: fail, Retry: retry, Exclusive: true})
		admin := h.Start(options{})
		must(t, s.Backfill(bg, "a", epoch.Add(-3*day), epoch))
		h.Advance(minute + second)
		must(t, admin.CancelBackfill(bg, "a"))
		h.Advance(30 * second)
		equal(t, "running after CancelBackfill", stateOf(t, s, "a").Running, false)
	})
}

func TestAPauseFromAnotherInstanceEndsTheWaitForARetry(t *testing.T) {
	retry := belfry.RetryPolicy{MaxAttempts: 2, Backoff: hour}
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{Logger: quiet}, def{Name: "a", Trigger: belfry.FixedRate(day), Job: fail, Retry: retry, Exclusive: true})
		admin := h.Start(options{})
		h.Advance(minute + second)
		must(t, admin.Pause(bg, "a"))
		h.Advance(30 * second)
		equal(t, "running after Pause", stateOf(t, s, "a").Running, false)
	})
}

func TestABackfillOfAnIntervalOnWorkdaysFromAProcessThatDoesNotHostIt(t *testing.T) {
	everyDay := calendarFunc(func(time.Time) bool { return true })
	inFakeTime(t, func(t *testing.T, h *harness) {
		h.Start(options{},
			def{Name: "a", Trigger: belfry.OnWorkdays(belfry.FixedRate(hour), everyDay, belfry.Skip), Job: succeed, Exclusive: true},
			def{Name: "b", Trigger: belfry.OnWorkdays(belfry.FixedDelay(hour), everyDay, belfry.Skip), Job: succeed, Exclusive: true})
		admin := h.Start(options{})
		must(t, admin.Backfill(bg, "a", epoch.Add(-150*minute), epoch))
		wantText(t, admin.Backfill(bg, "b", epoch.Add(-150*minute), epoch), "a fixed delay")
		h.Advance(minute)
		wantStarts(t, h, "a", "0s -2h0m0s@30s -1h0m0s@30s")
	})
}

func TestRunsFromBeforeAnEditKeepTheirZone(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		d := def{Name: "a", Trigger: belfry.Cron("CRON_TZ=Asia/Tokyo 0 0 * * *"), Job: takes(hour), CatchUp: true, Exclusive: exclusive}
		s := h.Start(options{}, d)
		must(t, s.Pause(bg, "a"))
		h.Advance(day)
		must(t, s.Backfill(bg, "a", epoch.Add(-2*day), epoch))
		h.Advance(minute)
		d.Trigger = belfry.Cron("CRON_TZ=America/New_York 0 0 * * *")
		must(t, s.Update(d))
		must(t, s.Resume(bg, "a"))
		h.Advance(8 * hour)
		var got []string
		for _, run := range h.Runs("a") {
			got = append(got, run.DueAt.Format("Jan 2 15h MST"))
		}
		equal(t, "due times", strings.Join(got, ", "), "Dec 31 00h JST, Jan 2 00h JST, Jan 1 00h JST, Jan 2 00h EST")
	})
}

func TestARecoveredRunFromBeforeAnEditKeepsItsZone(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("CRON_TZ=Asia/Tokyo 0 0 * * *", takes(hour))
		d.CatchUp, d.Recover = true, true
		must(t, h.Start(options{}, d).Stop(bg))
		h.Advance(day)
		d.Trigger = belfry.Cron("CRON_TZ=America/New_York 0 0 * * *")
		must(t, h.Start(options{}, d).Stop(bg)) // during the run
		h.Start(options{}, d)
		h.Advance(2 * hour)
		last := h.Runs("a")[1]
		equal(t, "attempt", last.Attempt, 2)
		equal(t, "due time", last.DueAt.Format("Jan 2 15h MST"), "Jan 2 00h JST")
	})
}
