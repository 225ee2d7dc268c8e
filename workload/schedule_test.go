package workload_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

type ScheduleOptions = workload.ScheduleOptions

var (
	say      = workload.NewKind[string, int]("say", TaskOptions{})
	onTheDot = belfry.Cron("0 * * * *")
)

// sayings collects the arguments of the tasks of say.
type sayings struct {
	mu   sync.Mutex
	said []string
}

func listenTo(t *testing.T, s *Scheduler) *sayings {
	heard := new(sayings)
	ok(t, say.Handle(s, func(_ context.Context, _ *Task, text string) (int, error) {
		heard.mu.Lock()
		defer heard.mu.Unlock()
		heard.said = append(heard.said, text)
		return 0, nil
	}))
	return heard
}

// after lets time pass, and returns what has been said since the last call.
func (s *sayings) after(d time.Duration) string {
	pass(d)
	s.mu.Lock()
	defer s.mu.Unlock()
	said := strings.Join(s.said, " ")
	s.said = nil
	return said
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func scheduleNamed(s *Scheduler, name string) workload.StoredSchedule {
	synctest.Wait()
	return must(s.Schedules().Get(bg, name))
}

// outcomesOf returns a schedule's history, newest first.
func outcomesOf(s *Scheduler, name string) string {
	synctest.Wait()
	var all []string
	for _, run := range must(s.Schedules().Runs(bg, name, 0)) {
		all = append(all, shortTime(run.DueAt)+" "+run.Outcome.String())
	}
	return strings.Join(all, ", ")
}

func rowOf(store workload.Store, name string) driver.Entry {
	entries, _, err := store.Entries(bg, []driver.EntryKey{{Space: "schedule", Name: name}})
	return must(entries, err)[0]
}

// entriesLeft counts all that the store has of schedules.
func entriesLeft(store workload.Store) (n int) {
	synctest.Wait()
	for _, space := range []string{"schedule", "schedule args", "schedule history", "schedule history page"} {
		n += len(must(store.ListEntries(bg, driver.EntryFilter{Space: space, Limit: 1000})))
	}
	return n
}

// onSharedStore runs a test in fake time, with a store for several schedulers.
func onSharedStore(t *testing.T, test func(*testing.T, workload.Store)) {
	synctest.Test(t, func(t *testing.T) { test(t, workload.NewMemoryStore(nil)) })
}

func TestScheduleCreatesReplacesAndDeletes(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		heard, large := listenTo(t, s), strings.Repeat("x", 1000)
		for _, text := range []string{"small", large, large + "y", "small again"} {
			ok(t, say.Schedule(bg, s, "s", onTheDot, text, ScheduleOptions{}))
			equal(t, "the arguments", string(must(s.Schedules().Args(bg, "s"))), `"`+text+`"`)
			equal(t, "what is said", heard.after(time.Hour), text)
		}
		ok(t, s.Schedules().Delete(bg, "s"))
		equal(t, "what is said after the deletion", heard.after(3*time.Hour), "")

		ss := s.Schedules()
		for _, name := range []string{"s", "", "\x00"} {
			for _, err := range []error{
				ss.Delete(bg, name), ss.Pause(bg, name), ss.Resume(bg, name), ss.RunNow(bg, name), ss.CancelBackfill(bg, name),
				ss.Backfill(bg, name, time.Unix(0, 0), time.Now()), errOf(ss.Get(bg, name)), errOf(ss.Runs(bg, name, 1)), errOf(ss.Args(bg, name)),
			} {
				is(t, err, workload.ErrNotFound, "no stored schedule")
				is(t, err, belfry.ErrNotFound)
			}
		}
	})
}

func TestScheduleWithTheSameValuesWritesNothing(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := unstarted(t, Options{Store: store, Calendars: calendars})
		for _, args := range []string{"small", strings.Repeat("x", 1000)} {
			options := ScheduleOptions{Group: "g", Calendar: "weekdays", Task: TaskOptions{Metadata: map[string]string{"a": "1", "b": "2"}}}
			ok(t, say.Schedule(bg, s, "s", belfry.Cron("CRON_TZ=Asia/Tokyo 0 9 * * *"), args, options))
			version := rowOf(store, "s").Version
			pass(time.Hour)
			ok(t, say.Schedule(bg, s, "s", belfry.Cron("CRON_TZ=Asia/Tokyo 0 9 * * *"), args, options))
			equal(t, "the row's version", rowOf(store, "s").Version, version)
		}
	})
}

func TestAScheduledTaskHasItsOptions(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		kind := workload.NewKind[int, int]("kind", TaskOptions{Queue: "q", Metadata: map[string]string{"of": "kind"}})
		var runs []belfry.ScheduledRun
		ok(t, kind.Handle(s, func(_ context.Context, task *Task, _ int) (int, error) {
			if run, scheduled := task.ScheduledRun(); scheduled {
				runs = append(runs, run)
			}
			return 0, errBoom
		}))
		_, _ = must(kind.Submit(bg, s, 0, TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1}})).Await(bg)
		ok(t, kind.Schedule(bg, s, "s", belfry.Cron("CRON_TZ=Asia/Tokyo 0 * * * *"), 0, ScheduleOptions{Task: TaskOptions{
			Partition: "p", Priority: 3, Metadata: map[string]string{"and": "own"}, Retry: belfry.RetryPolicy{MaxAttempts: 2},
		}}))
		pass(150 * time.Minute)

		task := must(s.List(bg, workload.Filter{})).Tasks[0]
		equal(t, "the task", fmt.Sprint(task.Queue, " ", task.Partition, " ", task.Priority, task.Metadata), "q p 3 map[and:own of:kind]")
		equal(t, "the attempts", len(runs), 4)
		last := runs[3]
		equal(t, "the last", fmt.Sprint(last.DueAt.Hour(), last.DueAt.Location(), last.Sequence, last.Attempt), "11 Asia/Tokyo 2 2")
		record := scheduleNamed(s, "s").LastFailure
		equal(t, "the last failure", fmt.Sprint(record.Outcome, record.Attempt, record.Err), "failed 2 boom")
		equal(t, "its task", workload.TaskID(record.Task), task.ID)
	})
}

type ownTrigger struct{ belfry.Trigger }

func TestScheduleRefusesTriggers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := unstarted(t, Options{MinScheduleGap: time.Minute, Calendars: calendars})
		for _, c := range []struct {
			trigger belfry.Trigger
			options ScheduleOptions
			want    string
		}{
			{nil, ScheduleOptions{}, "trigger"},
			{belfry.TriggerValue{}, ScheduleOptions{}, "trigger"},
			{ownTrigger{onTheDot}, ScheduleOptions{}, "only a built-in trigger"},
			{belfry.Cron("0 25 * * *"), ScheduleOptions{}, "hour"},
			{belfry.Cron("\x1b[2J\n0 * * *"), ScheduleOptions{}, ""},
			{belfry.Cron(strings.Repeat("1,", 1<<20) + "1 * * * *"), ScheduleOptions{}, ""},
			{belfry.Cron("0 0 30 2 *"), ScheduleOptions{}, "never"},
			{belfry.Cron("0 9 * * SUN"), ScheduleOptions{Calendar: "weekdays"}, "never"},
			{belfry.Between(onTheDot, time.Time{}, time.Now().Add(-time.Hour)), ScheduleOptions{}, "never"},
			{belfry.Cron("CRON_TZ=Local 0 9 * * *"), ScheduleOptions{}, "differs from host to host"},
			{belfry.Cron("0,59 0 0 * * *"), ScheduleOptions{}, "the least gap allowed is 1m"},
			{belfry.FixedRate(time.Nanosecond), ScheduleOptions{}, ""},
			{belfry.Recurrence("DTSTART:20300101T000000Z RRULE:FREQ=YEARLY RDATE:20300101T000001Z"), ScheduleOptions{}, "least gap"},
			{belfry.Recurrence("dtstart:20300101T000000Z rrule:freq=daily;count=01001"), ScheduleOptions{}, "COUNT=1001 is over the limit"},
			{belfry.FixedDelay(time.Hour), ScheduleOptions{CatchUp: true}, "use a fixed rate"},
			{belfry.FixedDelay(time.Hour), ScheduleOptions{Overlap: true}, "use a fixed rate"},
		} {
			err := say.Schedule(bg, s, "s", c.trigger, "", c.options)
			is(t, err, fs.ErrInvalid, c.want)
			if text := err.Error(); !errors.As(err, new(*workload.TriggerError)) || len(text) > 300 || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("this is no TriggerError fit to show: %.400q", text)
			}
		}
		equal(t, "schedules", len(must(s.Schedules().List(bg, workload.ScheduleFilter{})).Schedules), 0)
	})
}

func TestScheduleRefusesOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := unstarted(t, Options{MaxPayload: 10, Calendars: calendars})
		for want, o := range map[string]ScheduleOptions{
			"Key":          {Task: TaskOptions{Key: "k"}},
			"RunAt":        {Task: TaskOptions{RunAt: time.Now()}},
			"Backpressure": {Task: TaskOptions{Backpressure: workload.Wait}},
			"Queue":        {Task: TaskOptions{Queue: "\n"}},
			"Group":        {Group: "\xff"},
			"Jitter":       {Jitter: -1},
			"MaxLateness":  {MaxLateness: -1},
			"a calendar":   {Shift: belfry.Later},
			`"lunar"`:      {Calendar: "lunar"},
		} {
			err := say.Schedule(bg, s, "s", onTheDot, "", o)
			is(t, err, fs.ErrInvalid, want)
			equal(t, want+" is a TriggerError", errors.As(err, new(*workload.TriggerError)), false)
		}
		onWeekdays := belfry.OnWorkdays(onTheDot, weekdays{}, belfry.Later)
		is(t, say.Schedule(bg, s, "s", onWeekdays, "", ScheduleOptions{}), nil, "ScheduleOptions.Calendar")
		is(t, say.Schedule(bg, s, "s", onWeekdays, "", ScheduleOptions{Calendar: "weekdays", Shift: belfry.Earlier}), nil, "a shift of its own")
		is(t, say.Schedule(bg, s, "", onTheDot, "", ScheduleOptions{}), fs.ErrInvalid, "name")
		is(t, say.Schedule(bg, s, "s", onTheDot, "far too long", ScheduleOptions{}), workload.ErrTooLarge)
		is(t, s.Schedules().DeleteTx(bg, nil, "s"), fs.ErrInvalid, "needs a Tx")
		is(t, errOf(workload.New(Options{MinScheduleGap: time.Millisecond})), nil, "MinScheduleGap")
		is(t, errOf(workload.New(Options{Calendars: map[string]belfry.Calendar{"none": nil}})), nil, `Calendars["none"]`)

		ok(t, say.Schedule(bg, s, "s", onWeekdays, "", ScheduleOptions{Group: "acme", Calendar: "weekdays"}))
		is(t, say.Schedule(bg, s, "s", onTheDot, "", ScheduleOptions{Group: "globex"}), workload.ErrScheduleNameTaken)
		is(t, double.Schedule(bg, s, "s", onTheDot, 0, ScheduleOptions{Group: "acme"}), workload.ErrScheduleNameTaken)
		ok(t, s.Close())
		is(t, say.Schedule(bg, s, "late", onTheDot, "", ScheduleOptions{}), belfry.ErrStopped)
	})
}

func TestAdmitSeesSchedules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked []string
		var refusal error
		s := unstarted(t, Options{Admit: func(_ context.Context, r workload.Request) error {
			asked = append(asked, fmt.Sprintf("%s %s/%s/%s/%s", r.Op, r.Schedule, r.Group, r.Kind, r.Metadata["user"]))
			return refusal
		}})
		by := func(user string) ScheduleOptions {
			return ScheduleOptions{Group: "g", Task: TaskOptions{Metadata: map[string]string{"user": user}}}
		}
		ok(t, say.Schedule(bg, s, "s", onTheDot, "", by("ann")))
		ok(t, say.Schedule(bg, s, "s", onTheDot, "", by("bob")))
		refusal = errBoom
		ss := s.Schedules()
		for _, err := range []error{
			say.Schedule(bg, s, "s", onTheDot, "", by("eve")), ss.Delete(bg, "s"), ss.Pause(bg, "s"), ss.Resume(bg, "s"), ss.RunNow(bg, "s"),
			ss.Backfill(bg, "s", time.Unix(0, 0), time.Now()), ss.CancelBackfill(bg, "s"), errOf(ss.Get(bg, "s")), errOf(ss.Runs(bg, "s", 0)),
			errOf(ss.Args(bg, "s")), errOf(ss.List(bg, workload.ScheduleFilter{Group: "g"})), errOf(ss.Get(bg, "none")), ss.Delete(bg, "none"),
		} {
			is(t, err, errBoom)
		}
		equal(t, "what was asked", strings.ReplaceAll(strings.Join(asked, ", "), " s/g/say/bob", "*"),
			"schedule s/g/say/ann, schedule*, schedule s/g/say/ann, schedule s/g/say/eve, delete-schedule*, pause-schedule*, resume-schedule*, "+
				"run-schedule*, backfill*, backfill*, read-schedule*, read-schedule*, contents*, list-schedules /g//, "+
				"read-schedule none///, delete-schedule none///")
	})
}

func TestListSchedules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := unstarted(t, Options{})
		for _, name := range []string{"b2", "a1", "b1", "a2", "a3"} {
			ok(t, say.Schedule(bg, s, name, onTheDot, "", ScheduleOptions{Group: name[1:]}))
		}
		pages := func(f workload.ScheduleFilter) (text string) {
			for more := true; more; more = f.After != "" {
				page := must(s.Schedules().List(bg, f))
				for _, schedule := range page.Schedules {
					text += schedule.Name
				}
				text, f.After = text+".", page.Next
			}
			return text
		}
		equal(t, "all", pages(workload.ScheduleFilter{Limit: 2}), "a1a2.a3b1.b2.")
		equal(t, "a group", pages(workload.ScheduleFilter{Group: "2", Limit: 2}), "a2b2.")
		equal(t, "a prefix", pages(workload.ScheduleFilter{Prefix: "a", After: "a1"}), "a2a3.")
		for _, f := range []workload.ScheduleFilter{{Limit: -1}, {Limit: 1001}, {Prefix: "\x00"}, {Group: "\xff"}, {After: "\x00"}} {
			is(t, errOf(s.Schedules().List(bg, f)), fs.ErrInvalid, "ScheduleFilter")
		}
	})
}

func TestTheHistoryOutlivesTheTasks(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store, Retention: time.Minute, FailedRetention: time.Minute})
		ok(t, oneAttempt.Handle(s, func(_ context.Context, task *Task, _ int) (int, error) {
			if run, _ := task.ScheduledRun(); run.Sequence == 1 {
				return 0, errors.New(strings.Repeat("é", 5000))
			}
			return 0, nil
		}))
		ok(t, oneAttempt.Schedule(bg, s, "s", onTheDot, 0, ScheduleOptions{}))
		pass(30 * time.Minute)
		for hours := 1; hours <= 125; hours++ {
			pass(time.Hour)
			runs := must(s.Schedules().Runs(bg, "s", 0))
			equal(t, "runs", len(runs), min(hours, 100))
			equal(t, "the oldest's age", time.Since(runs[len(runs)-1].DueAt), time.Duration(len(runs)-1)*time.Hour+30*time.Minute)
		}
		equal(t, "runs, with a limit", len(must(s.Schedules().Runs(bg, "s", 17))), 17)
		equal(t, "tasks", must(s.Count(bg, workload.Filter{})), 0)
		equal(t, "the last failure's error", scheduleNamed(s, "s").LastFailure.Err.Error(), strings.Repeat("é", 512))
		equal(t, "entries", entriesLeft(store), 12)
		ok(t, s.Schedules().Delete(bg, "s"))
		equal(t, "entries after the deletion", entriesLeft(store), 0)
	})
}

func TestARunsOutcomeIsItsTasks(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store})
		ok(t, oneAttempt.Handle(s, func(ctx context.Context, task *Task, _ int) (int, error) { return untilDone(ctx, task) }))
		once := belfry.Once(time.Now())
		ok(t, oneAttempt.Schedule(bg, s, "timeout", once, 0, ScheduleOptions{Task: TaskOptions{Timeout: time.Second}}))
		ok(t, say.Schedule(bg, s, "deadline", once, "", ScheduleOptions{Task: TaskOptions{Deadline: time.Second}}))
		ok(t, say.Schedule(bg, s, "cancel", once, "", ScheduleOptions{}))
		ok(t, say.Schedule(bg, s, "crash", once, "", ScheduleOptions{Task: TaskOptions{Delivery: workload.AtMostOnce}}))
		ok(t, s.Cancel(bg, scheduleNamed(s, "cancel").Tasks[0]))
		must(s.AcquireLease(bg, scheduleNamed(s, "crash").Tasks[0], "gone", time.Minute))
		pass(time.Hour)
		for name, want := range map[string]string{"timeout": "timed_out", "deadline": "timed_out", "cancel": "canceled", "crash": "claim_lost"} {
			equal(t, name, outcomesOf(s, name), "00:00 "+want)
			equal(t, name+" has ended", scheduleNamed(s, name).Ended, true)
		}
	})
}

func TestAScheduleWaitsForATaskThatIsRetriedByHand(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		ok(t, say.Schedule(bg, s, "s", onTheDot, "", ScheduleOptions{}))
		pass(time.Hour)
		first := scheduleNamed(s, "s").Tasks
		ok(t, s.Cancel(bg, first[0]))
		ok(t, s.Retry(bg, first[0]))
		pass(90 * time.Minute)
		equal(t, "it waits for the first task alone", slices.Equal(scheduleNamed(s, "s").Tasks, first), true)
		listenTo(t, s)
		equal(t, "the history", outcomesOf(s, "s"), "02:00 succeeded, 01:00 succeeded, 01:00 canceled")
	})
}

func TestAnEndIsRecordedAlthoughItsTaskHasBeenDeleted(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		worker, operator := started(t, Options{Store: store}), unstarted(t, Options{Store: store})
		ok(t, say.Schedule(bg, operator, "s", belfry.FixedDelay(time.Hour), "", ScheduleOptions{}))
		task := scheduleNamed(operator, "s").Tasks[0]
		ok(t, worker.Close())
		ok(t, operator.Cancel(bg, task))
		equal(t, "deleted", must(operator.DeleteAll(bg, workload.Filter{Kind: "say"})), 1)

		listenTo(t, started(t, Options{Store: store}))
		pass(time.Hour)
		equal(t, "the history", outcomesOf(operator, "s"), "01:00 succeeded, 00:00 canceled")
	})
}

func TestAScheduleGoesOnIfItsTaskVanishes(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store})
		ok(t, say.Schedule(bg, s, "s", belfry.FixedRate(time.Hour), "again", ScheduleOptions{}))
		synctest.Wait()
		task := must(store.List(bg, driver.Filter{Limit: 1}))[0]
		must(store.Apply(bg, []driver.Change{{Deletes: []driver.Delete{{ID: task.ID, Expect: task.Version}}}}))
		equal(t, "what is said", listenTo(t, s).after(time.Hour), "again")
	})
}

func TestAScheduleThatIsMadeAgainWaitsButHasItsOwnHistory(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := started(t, Options{Store: store})
		for _, name := range []string{"again", "gone"} {
			ok(t, say.Schedule(bg, s, name, belfry.FixedRate(time.Hour), "old", ScheduleOptions{}))
			pass(5 * time.Minute)
			ok(t, s.Schedules().Delete(bg, name))
		}
		ok(t, say.Schedule(bg, s, "again", belfry.FixedRate(time.Hour), "new", ScheduleOptions{}))
		pass(5 * time.Minute)
		equal(t, "tasks", must(s.Count(bg, workload.Filter{})), 2)
		equal(t, "what is said", listenTo(t, s).after(0), "old old new")
		equal(t, "the history", outcomesOf(s, "again"), "00:10 succeeded")
		ok(t, s.Schedules().Delete(bg, "again"))
		equal(t, "entries", entriesLeft(store), 0)
	})
}

func TestOverlap(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		o.MaxTasks = 1 // which a schedule's tasks do not count against
		s := started(t, o)
		ok(t, say.Schedule(bg, s, "s", onTheDot, "x", ScheduleOptions{Overlap: true, CatchUp: true}))
		pass(150 * time.Hour)
		equal(t, "tasks made on time", must(s.Count(bg, workload.Filter{})), 150)
		equal(t, "those that the schedule names", len(scheduleNamed(s, "s").Tasks), 100)
		equal(t, "runs", strings.Count(listenTo(t, s).after(time.Second), "x"), 150)
		equal(t, "running", scheduleNamed(s, "s").Running, false)
		equal(t, "the history", len(must(s.Schedules().Runs(bg, "s", 0))), 100)
	})
}

func TestOverlapDoesNotFloodTheQueue(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		s := unstarted(t, Options{Store: store})
		ok(t, say.Schedule(bg, s, "behind", belfry.Cron("* * * * *"), "x", ScheduleOptions{Overlap: true, CatchUp: true}))
		ok(t, double.Schedule(bg, s, "backfill", belfry.Cron("@daily"), 0, ScheduleOptions{Overlap: true}))
		ok(t, s.Schedules().Backfill(bg, "backfill", time.Now().AddDate(-1, 0, 0), time.Now()))
		pass(5 * time.Hour)
		ok(t, s.Start(bg))
		pass(10 * time.Minute)
		equal(t, "tasks of the one that is behind", must(s.Count(bg, workload.Filter{Kind: "say"})), 100)
		equal(t, "tasks of the backfill", must(s.Count(bg, workload.Filter{Kind: "double"})), 1)
		equal(t, "its problem", scheduleNamed(s, "behind").Problems[0].Kind, belfry.ProblemOverdue)
		equal(t, "runs, once there is a worker", strings.Count(listenTo(t, s).after(30*time.Second), "x"), 310)
	})
}

func TestEditsCannotGrowABacklogWithoutEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := unstarted(t, Options{})
		edit := func(minute int) error {
			pass(2 * time.Hour)
			return say.Schedule(bg, s, "s", belfry.Cron(fmt.Sprint(minute, " * * * *")), "", ScheduleOptions{CatchUp: true})
		}
		for minute := range 51 {
			ok(t, edit(minute))
		}
		is(t, edit(51), fs.ErrInvalid, "yet to catch up on 50 earlier triggers")
	})
}

func TestADrainFiresNothing(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		ok(t, double.Handle(s, func(context.Context, *Task, int) (int, error) {
			time.Sleep(time.Minute)
			return 0, nil
		}))
		ok(t, double.Schedule(bg, s, "s", belfry.FixedRate(10*time.Second), 0, ScheduleOptions{Overlap: true, CatchUp: true}))
		pass(15 * time.Second)
		ok(t, s.Drain(bg))
		equal(t, "tasks", must(s.Count(bg, workload.Filter{})), 2)
	})
}
