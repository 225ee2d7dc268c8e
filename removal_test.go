package belfry_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func recordsIn(t *testing.T, g belfry.Guard) int {
	t.Helper()
	names, err := g.(belfry.GuardLister).List(bg)
	must(t, err)
	return len(names)
}

func TestAOnceThatRemovesAndForgetsItselfRunsOnce(t *testing.T) {
	remove := func(s *belfry.Scheduler) error { return s.Remove("a") }
	forget := func(s *belfry.Scheduler) error { return s.Forget(bg, "a") }
	for _, steps := range [][2]func(*belfry.Scheduler) error{{remove, forget}, {forget, remove}} {
		for _, at := range []time.Time{epoch, epoch.Add(hour)} { // while the others start, and later
			inFakeTime(t, func(t *testing.T, h *harness) {
				for range 3 {
					s := h.Start(options{})
					must(t, s.Add(def{Name: "a", Trigger: belfry.Once(at), Exclusive: true, Job: func(context.Context, belfry.ScheduledRun) error {
						return errors.Join(steps[0](s), steps[1](s))
					}}))
					h.Advance(0)
				}
				h.Advance(26 * hour) // past the tombstone's day
				equal(t, "runs", len(h.Runs("a")), 1)
			})
		}
	}
}

func TestADeployKeepsWhatBothTriggersOwe(t *testing.T) {
	for trigger, want := range map[string]string{
		"0 0 2 * * *": "2 26", "00 02 * * *": "2 26", "0 2,14 * * *": "2 14 26", "0 1,14 * * *": "14 25",
		"CRON_TZ=Europe/Paris 0 3 * * *": "2 26", "DTSTART:19990101T020000Z RRULE:FREQ=DAILY": "2 26",
	} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			s := h.Start(options{}, shared("0 2 * * *", succeed))
			h.Advance(119 * minute)
			must(t, s.Close())
			h.Advance(2 * minute)
			d := shared("", succeed)
			d.Trigger, _ = belfry.ParseTrigger(trigger)
			h.StartFleet(2, options{}, d)
			h.Advance(day)
			equal(t, trigger, hours(h), want)
		})
	}
}

func TestAnUpdateKeepsARunThatWaitsForItsJitter(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		d := def{Name: "a", Trigger: belfry.Cron("0 2 * * *"), Jitter: hour, Job: succeed, Exclusive: exclusive}
		s := h.Start(options{}, d)
		h.Advance(2*hour + second)
		equal(t, "it starts later", stateOf(t, s, "a").NextStart.After(h.Now()), true)
		d.Trigger = belfry.Cron("0 2,14 * * *")
		must(t, s.Update(d))
		h.Advance(14 * hour)
		equal(t, "runs", hours(h), "2 14")
	})
}

func TestNothingIsOwedForTheTimeThatAScheduleWasRemoved(t *testing.T) {
	for _, catchUp := range []bool{false, true} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			d := shared("0 2 * * *", succeed)
			d.CatchUp = catchUp
			s := h.Start(options{})
			must(t, s.Sync("tenants", d))
			h.Advance(12 * hour)
			must(t, errors.Join(s.Sync("tenants"), s.Stop(bg)))
			h.Advance(100 * day)
			s = h.Start(options{})
			must(t, s.Sync("tenants", d))
			h.Advance(day)
			equal(t, "runs", hours(h), "2 2426")
			equal(t, "history", len(runsOf(t, s, 0)), 2)
		})
	}
}

func TestAnInstanceThatStillHostsAScheduleClearsItsRemoval(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("0 2 * * *", succeed)
		fleet := h.StartFleet(2, options{}, d)
		must(t, fleet[0].Remove("a"))
		h.Advance(minute)
		must(t, fleet[1].Stop(bg))
		h.Advance(3 * hour)
		h.Start(options{}, d)
		equal(t, "the run of the outage", hours(h), "2")
	})
}

func TestARemovalIsMarkedOnceTheGuardIsBack(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		d := shared("0 2 * * *", succeed)
		s, l := startLinked(h, belfry.NewMemoryGuard(nil), "x", d)
		l.set(down)
		must(t, s.Remove("a"))
		h.Advance(hour)
		l.set(nil)
		h.Advance(2 * hour)
		must(t, s.Add(d))
		h.Advance(day)
		equal(t, "runs", hours(h), "26")
	})
}

func TestDroppedRecordsGoInTime(t *testing.T) {
	for name, c := range map[string]struct {
		forget, lists bool
		kept          time.Duration
	}{
		"forgotten": {true, true, day}, "forgotten, on a guard that cannot list": {true, false, day}, "removed": {false, true, 30 * day},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, h *harness) {
				store := belfry.NewMemoryGuard(nil)
				o := options{Guard: store}
				if !c.lists {
					o.Guard = linkTo(store)
				}
				fleet := h.StartFleet(2, o, shared("*/20 * * * * *", succeed))
				h.Advance(10 * minute)
				equal(t, "it has pages", recordsIn(t, store) > 1, true)
				must(t, fleet[0].Remove("a"))
				if c.forget {
					must(t, fleet[0].Forget(bg, "a"))
				}
				h.Advance(minute) // in which the other goes on running it
				must(t, errors.Join(fleet[1].Remove("a"), fleet[1].Stop(bg)))
				equal(t, "runs", len(h.Runs("a")), 33)
				equal(t, "warnings", count(h, belfry.EventRecordVanished), 0)
				if c.lists { // another process does the deleting
					must(t, fleet[0].Stop(bg))
					h.Advance(c.kept - 3*hour)
					h.Start(o)
				} else {
					h.Advance(c.kept - 3*hour)
				}
				h.Advance(2 * hour)
				equal(t, "kept so far", stored(t, store, "a").Version != 0, true)
				h.Advance(3 * hour)
				equal(t, "records left", recordsIn(t, store), 0)
			})
		})
	}
}

func TestAnInstanceThatKeepsAForgottenScheduleRevivesIt(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		fleet := h.StartFleet(2, options{}, shared("@every 40h", succeed))
		must(t, errors.Join(fleet[0].Remove("a"), fleet[0].Forget(bg, "a")))
		h.Advance(41 * hour)
		equal(t, "runs", hours(h), "40")
		equal(t, "warnings", count(h, belfry.EventRecordVanished), 0)
	})
}

func TestRequestsRunOnceHoweverExclusiveIsTurned(t *testing.T) {
	for _, between := range []time.Duration{0, second, 10 * minute} {
		bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
			d := def{Name: "a", Trigger: belfry.FixedRate(day), Job: takes(minute), Exclusive: exclusive}
			s := h.Start(options{}, d)
			must(t, errors.Join(s.RunNow(bg, "a"), s.Backfill(bg, "a", epoch.Add(-2*day), epoch)))
			for range 4 {
				d.Exclusive = !d.Exclusive
				must(t, s.Update(d))
				if between > 0 {
					h.Advance(between)
				}
			}
			h.Advance(hour)
			equal(t, "runs", hours(h), "0 m0 m-48 m-24")
		})
	}
}

func TestAnUpdateIsStoredThoughTheSchedulerStopsBeforeItPlansAgain(t *testing.T) {
	for _, job := range []belfry.Job{takes(30 * minute), succeed} { // during a run, and between runs
		inFakeTime(t, func(t *testing.T, h *harness) {
			s, d := h.Start(options{}, shared("@rate 24h", job)), shared("15 */2 * * *", succeed)
			must(t, errors.Join(s.Update(d), s.Drain(bg)))
			h.Advance(hour)
			h.Start(options{}, d)
			equal(t, "runs", hours(h), "0 0.25")
		})
	}
}

func TestAnIntervalDoesNotKeepTheZoneOfTheTriggerBefore(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.Cron("CRON_TZ=Asia/Kathmandu @hourly"), Job: succeed})
		h.NextRun("a")
		must(t, s.Update(def{Name: "a", Trigger: belfry.FixedRate(hour), Job: succeed}))
		equal(t, "zone", h.NextRun("a").DueAt.Location(), h.Now().Location())
	})
}

func TestAScheduleThatReturnsWithAnotherTriggerOwesOnlyWhatItLeft(t *testing.T) {
	for _, trigger := range []string{"0 12 * * *", "0 */2 * * *"} {
		namedInFakeTime(t, trigger, func(t *testing.T, h *harness) {
			d := shared("0 * * * *", succeed)
			d.CatchUp = true
			s := h.Start(options{}, d)
			must(t, s.Pause(bg, "a"))
			h.Advance(150 * minute)
			must(t, s.Remove("a"))
			h.Advance(8 * hour)
			d.Trigger = belfry.Cron(trigger)
			must(t, errors.Join(s.Add(d), s.Resume(bg, "a")))
			h.Advance(2 * hour)
			equal(t, "runs", hours(h), "1 2 12")
		})
	}
}

func TestTheRecordOfAScheduleThatIsNoLongerExclusiveGoes(t *testing.T) {
	local := def{Name: "a", Trigger: belfry.Cron("@monthly"), Job: succeed}
	for name, change := range map[string]func(*belfry.Scheduler) error{
		"updated":     func(s *belfry.Scheduler) error { return s.Update(local) },
		"added again": func(s *belfry.Scheduler) error { return errors.Join(s.Remove("a"), s.Add(local)) },
	} {
		namedInFakeTime(t, name, func(t *testing.T, h *harness) {
			clock := clockOffBy(0)
			guard := belfry.NewMemoryGuard(clock)
			s := h.Start(options{Guard: guard}, shared("@rate 8760h", takes(minute)))
			must(t, change(s)) // during the run
			h.Advance(hour)
			clock.step(31 * day)
			h.Advance(2 * hour)
			equal(t, "records", recordsIn(t, guard), 0)
		})
	}
}
