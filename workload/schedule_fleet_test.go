package workload_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// distantStore is a store as one process sees it. It counts that process's work on schedules.
type distantStore struct {
	workload.Store
	latency       time.Duration // of each write
	beforeEntries func()
	read, refused atomic.Int64
}

func (s *distantStore) DueEntries(ctx context.Context, q driver.DueEntries) (driver.Due[driver.Entry], error) {
	due, err := s.Store.DueEntries(ctx, q)
	s.read.Add(int64(len(due.Items)))
	return due, err
}

func (s *distantStore) Entries(ctx context.Context, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	if s.beforeEntries != nil && keys[0].Space == "schedule" {
		s.beforeEntries()
	}
	return s.Store.Entries(ctx, keys)
}

func (s *distantStore) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	time.Sleep(s.latency)
	applied, err := s.Store.Apply(ctx, changes)
	for i, done := range applied {
		if !done && len(changes[i].Entries) > 0 {
			s.refused.Add(1)
		}
	}
	return applied, err
}

// editRow changes a schedule's row as another release, or damage, might.
func editRow(store workload.Store, name, old, replacement string) {
	entry := rowOf(store, name)
	write := driver.EntryWrite{Entry: entry, Expect: entry.Version}
	write.Version, write.Data = entry.Version/2+1, bytes.Replace(entry.Data, []byte(old), []byte(replacement), 1)
	must(store.Apply(bg, []driver.Change{{Entries: []driver.EntryWrite{write}}}))
}

func TestNoTaskComesFromAReplacedDefinition(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		operator := unstarted(t, Options{Store: store})
		heard := listenTo(t, started(t, Options{Store: &distantStore{Store: store, latency: 2 * time.Second}}))
		ok(t, say.Schedule(bg, operator, "replaced", onTheDot, "old", ScheduleOptions{}))
		ok(t, say.Schedule(bg, operator, "deleted", onTheDot, "deleted", ScheduleOptions{}))
		pass(time.Hour + time.Second) // the worker has read both, and its write is on the way
		ok(t, say.Schedule(bg, operator, "replaced", onTheDot, "new", ScheduleOptions{}))
		ok(t, operator.Schedules().Delete(bg, "deleted"))
		equal(t, "what is said", heard.after(time.Minute), "new")
	})
}

func TestARunIsRecordedOnceByAProcessThatStalls(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store})
		ok(t, say.Schedule(bg, s, "s", belfry.Once(time.Now()), "", ScheduleOptions{}))
		task := scheduleNamed(s, "s").Tasks[0]
		ok(t, s.Close())
		ok(t, s.Cancel(bg, task))

		started(t, Options{Store: &distantStore{Store: store, beforeEntries: func() { time.Sleep(5 * time.Second) }}})
		pass(time.Second) // it has read the mark, but not the schedule
		started(t, Options{Store: store})
		pass(time.Minute)
		equal(t, "the history", outcomesOf(s, "s"), "00:00 canceled")
	})
}

func TestProcessesThatLoseABatchStandBack(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		const count = 5000
		s := unstarted(t, Options{Store: store})
		for i := range count {
			ok(t, double.Schedule(bg, s, fmt.Sprint(i), belfry.Once(time.Now().Add(time.Second)), 0, ScheduleOptions{}))
		}
		distant := &distantStore{Store: store, latency: 20 * time.Millisecond}
		for range 3 {
			started(t, Options{Store: distant})
		}
		pass(2 * time.Second)
		equal(t, "tasks", must(s.Count(bg, workload.Filter{})), count)
		// Without standing back, two of the three would lose each batch.
		if refused := distant.refused.Load(); refused > count/2 {
			t.Errorf("%d changes were refused for %d tasks", refused, count)
		}
	})
}

func TestAScheduleOvertakesABacklogOfOthers(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		const count = 2500
		s := unstarted(t, Options{Store: &distantStore{Store: store, latency: 400 * time.Millisecond}})
		operator, due := unstarted(t, Options{Store: store}), time.Now().Add(time.Second)
		for i := range count {
			ok(t, double.Schedule(bg, operator, fmt.Sprint(i), belfry.Once(due), 0, ScheduleOptions{}))
		}
		ok(t, say.Schedule(bg, operator, "later", belfry.Once(due.Add(500*time.Millisecond)), "x", ScheduleOptions{}))
		ok(t, s.Start(bg))
		pass(3 * time.Second)
		equal(t, "tasks of the later one", must(s.Count(bg, workload.Filter{Kind: say.Name()})), 1)
		equal(t, "some of the backlog is left", must(s.Count(bg, workload.Filter{Kind: "double"})) < count, true)
		pass(30 * time.Second)
		equal(t, "tasks in the end", must(s.Count(bg, workload.Filter{})), count+1)
	})
}

func TestUnreadableSchedulesHoldUpNoOther(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		const count = 2000
		var log logs
		knowing, distant := unstarted(t, Options{Store: store, Calendars: calendars}), &distantStore{Store: store}
		for i := range count {
			ok(t, double.Schedule(bg, knowing, fmt.Sprint(i), belfry.Cron("0 0 3 1 *"), 0, ScheduleOptions{Calendar: "weekdays"}))
		}
		pass(48*time.Hour - time.Second)
		s := started(t, Options{Store: distant, Logger: log.logger()})
		ok(t, say.Schedule(bg, s, "readable", belfry.Cron("* * * * * *"), "x", ScheduleOptions{}))
		heard := listenTo(t, s)
		equal(t, "runs", strings.Count(heard.after(10*time.Second), "x"), 10)

		distant.read.Store(0)
		equal(t, "later runs", strings.Count(heard.after(30*time.Second), "x"), 30)
		if read := distant.read.Load(); read > 30*count/4 {
			t.Errorf("%d rows were read in 30 s, as if each run waited for all the unreadable ones", read)
		}
		equal(t, "warnings", strings.Count(log.String(), "cannot be read here"), 1)
		problem := scheduleNamed(s, "7").Problems[0]
		equal(t, "the problem", problem.String(), `7: unreadable: the calendar "weekdays" is not in this process's Options.Calendars`)
		equal(t, "their tasks", must(s.Count(bg, workload.Filter{Kind: "double"})), 0)

		ok(t, knowing.Start(bg))
		pass(time.Second)
		equal(t, "their tasks, once a process can read them", must(s.Count(bg, workload.Filter{Kind: "double"})), count)
		pass(20 * time.Second)
		distant.read.Store(0)
		ok(t, s.Schedules().Delete(bg, "readable"))
		pass(20 * time.Second)
		equal(t, "rows read when none is due", distant.read.Load(), 0)
	})
}

func TestControlsNeedNeitherKindNorCalendar(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		worker, operator := unstarted(t, Options{Store: store, Calendars: calendars}), unstarted(t, Options{Store: store})
		listenTo(t, worker)
		ss := operator.Schedules()
		ok(t, say.Schedule(bg, worker, "s", belfry.Cron("0 9 * * *"), "", ScheduleOptions{Calendar: "weekdays"}))
		equal(t, "the next run", shortTime(scheduleNamed(operator, "s").NextDue), "Jan3/09:00")

		ok(t, ss.Pause(bg, "s"))
		pass(3 * 24 * time.Hour)
		ok(t, ss.Resume(bg, "s"))
		equal(t, "paused", scheduleNamed(operator, "s").Paused, false)
		lastWeekend := time.Date(1999, time.December, 24, 0, 0, 0, 0, time.UTC)
		is(t, ss.Backfill(bg, "s", lastWeekend, time.Now().Add(time.Hour)), nil, "in the future")
		ok(t, ss.Backfill(bg, "s", lastWeekend, lastWeekend.AddDate(0, 0, 4)))
		is(t, ss.Backfill(bg, "s", lastWeekend, lastWeekend.AddDate(0, 0, 5)), belfry.ErrBackfillPending)
		asked, counted := scheduleNamed(operator, "s").Backfill, scheduleNamed(worker, "s").Backfill
		equal(t, "the backfill", fmt.Sprint(asked.Total, counted.Total, asked.ID == counted.ID), "0 2 true")
		ok(t, ss.RunNow(bg, "s"))

		pass(10 * time.Hour) // and the run of that morning is owed, since the pause had ended
		ok(t, worker.Start(bg))
		equal(t, "the history", outcomesOf(operator, "s"), "Dec27/09:00 succeeded, Dec24/09:00 succeeded, Jan4/09:00 succeeded, Jan4/00:00 succeeded")
		equal(t, "the next run", shortTime(scheduleNamed(operator, "s").NextDue), "Jan5/09:00")
		ok(t, ss.Delete(bg, "s"))
	})
}

// switchedCalendar is weekdays until it is told otherwise.
type switchedCalendar struct{ panics, alwaysOpen atomic.Bool }

func (c *switchedCalendar) IsWorkday(t time.Time) bool {
	if c.panics.Load() {
		panic("no holidays are loaded")
	}
	return c.alwaysOpen.Load() || weekdays{}.IsWorkday(t)
}

func TestACalendarThatPanicsOrChanges(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		calendar := new(switchedCalendar)
		s := started(t, Options{Store: store, Calendars: map[string]belfry.Calendar{"c": calendar}})
		heard := listenTo(t, s)
		schedule := func() error {
			return say.Schedule(bg, s, "s", belfry.Cron("0 9 * * *"), "calendar", ScheduleOptions{Calendar: "c"})
		}
		ok(t, schedule())
		calendar.alwaysOpen.Store(true)
		ok(t, schedule())
		equal(t, "on a Saturday that has become a workday", heard.after(10*time.Hour), "calendar")

		calendar.panics.Store(true)
		ok(t, say.Schedule(bg, s, "other", belfry.Cron("0 9 * * *"), "other", ScheduleOptions{}))
		equal(t, "while it panics", heard.after(23*time.Hour), "other")
		equal(t, "the problem", scheduleNamed(s, "s").Problems[0].Detail, "panic: no holidays are loaded")
		calendar.panics.Store(false)
		equal(t, "afterwards", heard.after(time.Minute), "calendar")
	})
}

func TestRowsOfALaterRelease(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store})
		heard := listenTo(t, s)
		for _, name := range []string{"added", "newer", "damaged"} {
			ok(t, say.Schedule(bg, s, name, onTheDot, name, ScheduleOptions{}))
		}
		editRow(store, "added", `"definition":{`, `"later":[1],"definition":{"within":2,`)
		editRow(store, "newer", `{`, `{"format":1,`)
		editRow(store, "damaged", `{`, `{{`)
		equal(t, "what is said", heard.after(time.Hour), "added")
		ok(t, s.Schedules().Pause(bg, "added"))
		if row := string(rowOf(store, "added").Data); !strings.Contains(row, `"later":[1]`) || !strings.Contains(row, `"within":2`) {
			t.Errorf("a later release's fields are lost from %s", row)
		}

		for _, schedule := range must(s.Schedules().List(bg, workload.ScheduleFilter{After: "added"})).Schedules {
			equal(t, "the problem of "+schedule.Name, schedule.Problems[0].Kind, workload.ProblemUnreadable)
		}
		is(t, s.Schedules().Pause(bg, "newer"), workload.ErrNewerRelease)
		is(t, s.Schedules().Delete(bg, "newer"), workload.ErrNewerRelease)
		is(t, say.Schedule(bg, s, "newer", onTheDot, "", ScheduleOptions{}), workload.ErrNewerRelease)
		is(t, s.Schedules().Pause(bg, "damaged"), nil, "store it again or delete it")
		ok(t, say.Schedule(bg, s, "damaged", onTheDot, "mended", ScheduleOptions{}))
		equal(t, "what is said", heard.after(time.Hour), "mended")
	})
}

func TestALoneProcessNeverStandsBackFromABacklog(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		const count, apart = 3000, 10 * time.Microsecond
		s, due := unstarted(t, Options{Store: store}), time.Now().Add(time.Second)
		for i := range count {
			ok(t, double.Schedule(bg, s, fmt.Sprint(i), belfry.Once(due.Add(time.Duration(i)*apart)), 0, ScheduleOptions{}))
		}
		started(t, Options{Store: &distantStore{Store: store, latency: 30 * time.Millisecond}})
		pass(2 * time.Second)
		equal(t, "tasks", must(s.Count(bg, workload.Filter{})), count)
	})
}
