package workload_test

import (
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestRunsOwedByAnEarlierCalendarSurviveAProcessWithoutIt(t *testing.T) {
	for _, catchUp := range []bool{true, false} { // or else they are owed by a backfill
		onSharedStore(t, func(t *testing.T, store workload.Store) {
			pass(48 * time.Hour) // to a Monday
			worker, operator := unstarted(t, Options{Store: store, Calendars: calendars}), unstarted(t, Options{Store: store})
			heard, edited := listenTo(t, worker), belfry.Cron("30 12 * * *")
			ok(t, say.Schedule(bg, worker, "s", onTheDot, "x", ScheduleOptions{CatchUp: catchUp, Calendar: "weekdays"}))
			ok(t, worker.Schedules().Pause(bg, "s"))
			pass(5*time.Hour + time.Minute)
			if !catchUp {
				ok(t, worker.Schedules().Backfill(bg, "s", time.Now().Add(-5*time.Hour), time.Now()))
			}
			is(t, say.Schedule(bg, operator, "s", edited, "x", ScheduleOptions{CatchUp: catchUp}), nil, `"weekdays"`)
			ok(t, say.Schedule(bg, worker, "s", edited, "x", ScheduleOptions{CatchUp: catchUp}))
			ok(t, operator.Schedules().Resume(bg, "s"))
			ok(t, worker.Start(bg))
			equal(t, "runs", strings.Count(heard.after(time.Minute), "x"), 5)
		})
	}
}

func TestABackfillWaitsForItsTaskAmongManyThatOverlap(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store})
		ok(t, say.Schedule(bg, s, "s", onTheDot, "", ScheduleOptions{Overlap: true}))
		ok(t, s.Schedules().Backfill(bg, "s", time.Now().Add(-5*time.Hour), time.Now()))
		pass(150*time.Hour + time.Minute)
		equal(t, "tasks", must(s.Count(bg, workload.Filter{})), 151)
	})
}

func TestOnlyAScheduleThatHasNotRunTakesATimeThatHasPassed(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store})
		heard, now := listenTo(t, s), time.Now()
		at := func(days int) error {
			return say.Schedule(bg, s, "s", belfry.Once(now.AddDate(0, 0, days)), "x", ScheduleOptions{})
		}
		ok(t, at(1))
		ok(t, at(-2))
		equal(t, "the run", heard.after(time.Second), "x")
		ok(t, at(-2))
		is(t, at(-3), fs.ErrInvalid, "has passed")
		is(t, at(-1), fs.ErrInvalid, "has passed")
		ok(t, at(1))
		equal(t, "the next run", heard.after(24*time.Hour), "x")
	})
}

func TestWhatGetShowsCanBeStoredAgain(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := unstarted(t, Options{Store: store, Calendars: calendars})
		ok(t, say.Schedule(bg, s, "s", belfry.OnWorkdays(belfry.Cron("0 18 L * *"), weekdays{}, belfry.Earlier), "", ScheduleOptions{Calendar: "weekdays"}))
		shown, version := scheduleNamed(s, "s"), rowOf(store, "s").Version
		ok(t, say.Schedule(bg, s, "s", must(belfry.ParseTrigger(shown.BareTrigger)), "", ScheduleOptions{Calendar: shown.Calendar, Shift: shown.Shift}))
		equal(t, "the row's version", rowOf(store, "s").Version, version)
	})
}

func TestMendingADamagedScheduleKeepsItsPause(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := unstarted(t, Options{Store: store})
		ok(t, say.Schedule(bg, s, "s", onTheDot, "", ScheduleOptions{}))
		ok(t, s.Schedules().Pause(bg, "s"))
		editRow(store, "s", `"queue":"default"`, `"queue":7`)
		ok(t, say.Schedule(bg, s, "s", onTheDot, "", ScheduleOptions{}))
		mended := scheduleNamed(s, "s")
		equal(t, "paused, without a problem", mended.Paused && mended.Problems == nil, true)
	})
}
