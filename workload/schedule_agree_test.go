package workload_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// A scheduleCase is a script that an exclusive schedule and a stored one both follow, in fake time, which
// begins at midnight UTC on Saturday 1 January 2000.
type scheduleCase struct {
	name    string
	trigger string
	options workload.ScheduleOptions // Jitter, MaxLateness, CatchUp, Calendar and Shift
	script  string                   // see scripted.do

	// want has each run's due time, with "m" if it is manual, "+n" if it passed over n others, and "@" and its
	// start if that was later. With jitter, it has no starts.
	want string
}

var scheduleCases = []scheduleCase{
	{name: "cron", trigger: "0 * * * *", script: "wait 150m", want: "01:00 02:00"},
	{name: "rate", trigger: "@rate 40m", script: "takes 10m; wait 90m", want: "00:00 00:40 01:20"},
	{name: "every", trigger: "@every 40m", script: "wait 90m", want: "00:40 01:20"},
	{name: "delay", trigger: "@delay 40m", script: "takes 10m; wait 105m", want: "00:00 00:50 01:40"},
	{name: "once", trigger: "@at 2000-01-01T00:30:00Z", script: "wait 3h; down; up; wait 1h", want: "00:30"},
	{name: "once in the past", trigger: "@at 1999-12-31T23:00:00Z", script: "wait 1h; down; up; wait 1h", want: "Dec31/23:00@00:00"},
	{name: "recurrence", trigger: "DTSTART:20000101T003000Z RRULE:FREQ=HOURLY;INTERVAL=2;COUNT=2", script: "wait 9h; down; up", want: "00:30 02:30"},
	{name: "between", trigger: "0 * * * * @from 2000-01-01T02:00:00Z @until 2000-01-01T04:00:00Z", script: "wait 9h", want: "02:00 03:00"},

	{name: "clocks go forward", trigger: "CRON_TZ=Europe/Paris 30 2 25-27 3 *", script: "skip 2000h; wait 100h", want: "Mar25/02:30 Mar26/03:00 Mar27/02:30"},
	{name: "clocks go back", trigger: "CRON_TZ=Europe/Paris 30 2 28-30 10 *", script: "skip 7200h; wait 100h", want: "Oct28/02:30 Oct29/02:30 Oct30/02:30"},

	{name: "outage", trigger: "0 * * * *", script: "wait 70m; down; wait 3h; up; wait 1h", want: "01:00 04:00+2@04:10 05:00"},
	{name: "outage of a rate", trigger: "@rate 1h", script: "wait 10m; down; wait 2h; up; wait 1h", want: "00:00 02:00+1@02:10 03:00"},
	{name: "outage of a delay", trigger: "@delay 1h", script: "wait 10m; down; wait 3h; up; wait 65m", want: "00:00 01:00@03:10 04:10"},
	{name: "a month's outage", trigger: "*/5 * * * *", script: "wait 1m; down; wait 720h; up; wait 1m", want: "Jan31/00:00+1000@Jan31/00:01"},
	{name: "no overlap", trigger: "0 * * * *", script: "takes 150m; wait 70m; takes 1m; wait 3h", want: "01:00 03:00+1@03:30 04:00"},
	{name: "a failure", trigger: "0 * * * *", script: "fails; wait 130m", want: "01:00 02:00"},

	{name: "too late", trigger: "0 * * * *", options: workload.ScheduleOptions{MaxLateness: 5 * time.Minute},
		script: "wait 1m; down; wait 130m; up; wait 1h", want: "03:00"},
	{name: "late, but not too late", trigger: "0 * * * *", options: workload.ScheduleOptions{MaxLateness: 15 * time.Minute},
		script: "wait 1m; down; wait 130m; up; wait 1h", want: "02:00+1@02:11 03:00"},
	{name: "too late after a long run", trigger: "0 * * * *", options: workload.ScheduleOptions{MaxLateness: 5 * time.Minute},
		script: "takes 80m; wait 70m; takes 1m; wait 2h", want: "01:00 03:00"},
	{name: "jitter", trigger: "0 * * * *", options: workload.ScheduleOptions{Jitter: 20 * time.Minute, MaxLateness: time.Second},
		script: "wait 210m", want: "01:00 02:00 03:00"},
	{name: "jitter and an outage", trigger: "0 * * * *", options: workload.ScheduleOptions{Jitter: 50 * time.Minute},
		script: "wait 1m; down; wait 3h; up; wait 115m", want: "03:00+2 04:00"},

	{name: "pause", trigger: "0 * * * *", script: "wait 70m; pause; wait 2h; resume; wait 1h", want: "01:00 04:00"},
	{name: "pause of a rate", trigger: "@rate 1h", script: "wait 10m; pause; wait 2h; resume; wait 1h", want: "00:00 03:00"},
	{name: "pause of a single time", trigger: "@at 2000-01-01T00:30:00Z", script: "wait 1m; pause; wait 1h; resume; wait 1h", want: "00:30@01:01"},
	{name: "a pause survives edits and restarts", trigger: "0 * * * *", script: "wait 1m; pause; edit 30 * * * *; down; up; wait 2h; resume; wait 1h", want: "02:30"},
	{name: "run now", trigger: "@delay 1h", script: "wait 10m; run; wait 55m", want: "00:00 00:10m 01:00"},
	{name: "requests merge, and wait", trigger: "0 * * * *", script: "takes 10m; wait 61m; pause; run; wait 1m; run; wait 2h", want: "01:00 01:01m@01:10"},

	{name: "edit", trigger: "0 * * * *", script: "wait 100m; edit 30 * * * *; wait 1h", want: "01:00 02:30"},
	{name: "edit to the same", trigger: "@every 1h", script: "wait 50m; edit @every 1h; wait 20m", want: "01:00"},
	{name: "edit keeps what both owe", trigger: "0 * * * *", script: "takes 80m; wait 130m; takes 1m; edit 0 */2 * * *; wait 2h", want: "01:00 02:00@02:20 04:00"},
	{name: "edit drops what only the old owes", trigger: "0 * * * *", script: "takes 80m; wait 130m; takes 1m; edit 30 * * * *; wait 1h", want: "01:00 02:30"},

	{name: "catch up an outage", trigger: "0 * * * *", options: workload.ScheduleOptions{CatchUp: true},
		script: "takes 1m; wait 10m; down; wait 3h; up; wait 1h", want: "01:00@03:10 02:00@03:11 03:00@03:12 04:00"},
	{name: "catch up a pause", trigger: "0 * * * *", options: workload.ScheduleOptions{CatchUp: true},
		script: "fails; wait 10m; pause; wait 2h; resume; wait 1m", want: "01:00@02:10 02:00@02:10"},
	{name: "catch up across an edit", trigger: "0 * * * *", options: workload.ScheduleOptions{CatchUp: true},
		script: "wait 10m; pause; wait 2h; edit 30 * * * *; wait 1h; down; up; resume; wait 1m", want: "01:00@03:10 02:00@03:10 02:30@03:10"},
	{name: "catch up across a change of zone", trigger: "CRON_TZ=America/New_York 0 18 * * *", options: workload.ScheduleOptions{CatchUp: true},
		script: "wait 1m; pause; wait 24h; edit CRON_TZ=Asia/Tokyo 0 18 * * *; resume; wait 10h", want: "18:00@19:01 Jan2/18:00"},
	{name: "catch up within MaxLateness", trigger: "0 * * * *", options: workload.ScheduleOptions{CatchUp: true, MaxLateness: 2 * time.Hour},
		script: "wait 10m; down; wait 5h; up; wait 1m", want: "04:00@05:10 05:00@05:10"},

	{name: "backfill", trigger: "0 * * * *", script: "takes 25m; wait 20m; backfill -3h 0h; wait 2h",
		want: "Dec31/21:00m@00:20 Dec31/22:00m@00:45 01:00@01:10 Dec31/23:00m@01:35 02:00"},
	{name: "backfill of a rate, while paused", trigger: "@rate 1h", script: "wait 20m; pause; backfill -2h 10m; wait 2h",
		want: "00:00 Dec31/22:00m@00:20 Dec31/23:00m@00:20 00:00m@00:20"},
	{name: "backfill repeated, refused and cancelled", trigger: "0 * * * *",
		script: "takes 10m; wait 1m; backfill -5h 0h; wait 1m; backfill -5h 0h; backfill -4h 0h; wait 13m; cancel; wait 30m; backfill 0h 2h",
		want:   "Dec31/19:00m@00:01 refused Dec31/20:00m@00:11 refused"},
	{name: "backfill of a delay", trigger: "@delay 1h", script: "wait 1m; backfill -5h 0h", want: "00:00 refused"},

	{name: "days off are skipped", trigger: "0 9 * * *", options: workload.ScheduleOptions{Calendar: "weekdays"},
		script: "wait 96h", want: "Jan3/09:00 Jan4/09:00"},
	{name: "shifted later", trigger: "0 9 * * SAT,SUN", options: workload.ScheduleOptions{Calendar: "weekdays", Shift: belfry.Later},
		script: "wait 240h", want: "Jan3/09:00 Jan10/09:00"},
	{name: "the last business day, caught up", trigger: "CRON_TZ=Asia/Tokyo 0 18 L 3-4 *",
		options: workload.ScheduleOptions{Calendar: "weekdays", Shift: belfry.Earlier, CatchUp: true},
		script:  "wait 1m; down; wait 3000h; up; wait 1m", want: "Mar31/18:00@May5/09:01 Apr28/18:00@May5/09:01"},
}

func TestStoredAndExclusiveSchedulesAgree(t *testing.T) {
	for _, c := range scheduleCases {
		t.Run(c.name, func(t *testing.T) {
			equal(t, "the runs", strings.Join(agreeOn(t, c), " "), c.want)
		})
	}
}

func TestStoredAndExclusiveSchedulesAgreeOnRandomScripts(t *testing.T) {
	triggers := []string{"0 * * * *", "*/20 * * * *", "CRON_TZ=Asia/Kathmandu 0 */2 * * *", "@rate 47m", "@every 31m",
		"@at 2000-01-01T03:00:00Z", "DTSTART:20000101T001000Z RRULE:FREQ=HOURLY;COUNT=5", "@delay 53m"}
	for seed := range uint64(25) {
		rng := rand.New(rand.NewPCG(seed, 17))
		c := scheduleCase{options: workload.ScheduleOptions{
			CatchUp: rng.IntN(3) == 0, Jitter: time.Duration(rng.IntN(2)) * 15 * time.Minute, MaxLateness: time.Duration(rng.IntN(3)) * 25 * time.Minute,
		}}
		choices := triggers
		if c.options.CatchUp {
			choices = triggers[:len(triggers)-1]
		}
		c.trigger = choices[rng.IntN(len(choices))]
		for range 12 {
			// The odd milliseconds keep a command from coming at the very moment at which a run starts or ends.
			length := func() time.Duration {
				return time.Duration(1+rng.IntN(90))*time.Minute + time.Duration(1+rng.IntN(999))*time.Millisecond
			}
			commands := []string{
				"pause", "resume", "resume", "run", "cancel", "backfill -2h 0h", "edit " + choices[rng.IntN(len(choices))],
				fmt.Sprint("takes ", length()/2), fmt.Sprintf("down; wait %v; up", 2*length()),
			}
			c.script += fmt.Sprintf("wait %v; %s; ", length(), commands[rng.IntN(len(commands))])
		}
		c.script += "wait 1ms"
		t.Run(fmt.Sprint(seed), func(t *testing.T) { agreeOn(t, c) })
	}
}

// agreeOn checks that both schedules run the same, show the same after each command, and end with the same
// history. It returns the runs.
func agreeOn(t *testing.T, c scheduleCase) []string {
	var exclusive, stored scripted
	synctest.Test(t, func(t *testing.T) { exclusive.follow(t, c, &exclusiveHost{guard: belfry.NewMemoryGuard(nil)}) })
	synctest.Test(t, func(t *testing.T) { stored.follow(t, c, &storedHost{store: workload.NewMemoryStore(nil)}) })
	for i := range max(len(exclusive.details), len(stored.details)) {
		if want, got := append(exclusive.details, "the end")[i], append(stored.details, "the end")[i]; got != want {
			t.Fatalf("%q %+v\n%s\nafter\n%s\nexclusive: %s\n   stored: %s", c.trigger, c.options, c.script, strings.Join(stored.details[max(i-5, 0):i], "\n"), want, got)
		}
	}
	return stored.runs
}

// scheduleHost is a process that hosts the schedule "s".
type scheduleHost interface {
	start(t *testing.T, job belfry.Job, trigger belfry.Trigger, o workload.ScheduleOptions) scheduleControls
	edit(trigger belfry.Trigger) error
	state() belfry.ScheduleState
	Drain(context.Context) error
}

// scheduleControls is what belfry.Scheduler and workload.Schedules have in common.
type scheduleControls interface {
	Pause(context.Context, string) error
	Resume(context.Context, string) error
	RunNow(context.Context, string) error
	Backfill(ctx context.Context, name string, from, until time.Time) error
	CancelBackfill(context.Context, string) error
	Runs(ctx context.Context, name string, limit int) ([]belfry.RunRecord, error)
}

type weekdays struct{}

func (weekdays) IsWorkday(t time.Time) bool {
	return t.Weekday() != time.Saturday && t.Weekday() != time.Sunday
}

var calendars = map[string]belfry.Calendar{"weekdays": weekdays{}}

type exclusiveHost struct {
	*belfry.Scheduler
	guard      belfry.Guard
	definition belfry.ScheduleDefinition
}

func (h *exclusiveHost) start(t *testing.T, job belfry.Job, trigger belfry.Trigger, o workload.ScheduleOptions) scheduleControls {
	if o.Calendar != "" {
		trigger = belfry.OnWorkdays(trigger, calendars[o.Calendar], o.Shift)
	}
	h.definition = belfry.ScheduleDefinition{
		Name: "s", Trigger: trigger, Job: job, Exclusive: true, Lease: time.Hour, Jitter: o.Jitter, MaxLateness: o.MaxLateness, CatchUp: o.CatchUp,
	}
	s := must(belfry.New(belfry.Options{Guard: h.guard, Instance: "host", Logger: slog.New(slog.DiscardHandler)}, h.definition))
	t.Cleanup(func() { s.Close() })
	ok(t, s.Start(bg))
	h.Scheduler = s
	return s
}

func (h *exclusiveHost) edit(trigger belfry.Trigger) error {
	h.definition.Trigger = trigger
	return h.Update(h.definition)
}

func (h *exclusiveHost) state() belfry.ScheduleState {
	state, _ := h.State("s")
	return state
}

type storedHost struct {
	*Scheduler
	store   workload.Store
	options workload.ScheduleOptions
}

var oneAttempt = workload.NewKind[int, int]("one attempt", TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 1}})

func (h *storedHost) start(t *testing.T, job belfry.Job, trigger belfry.Trigger, o workload.ScheduleOptions) scheduleControls {
	h.Scheduler, h.options = unstarted(t, Options{Store: h.store, Instance: "host", Lease: time.Hour, Calendars: calendars}), o
	ok(t, oneAttempt.Handle(h.Scheduler, func(ctx context.Context, task *Task, _ int) (int, error) {
		run, _ := task.ScheduledRun()
		return 0, job(ctx, run)
	}))
	ok(t, h.edit(trigger))
	ok(t, h.Start(bg))
	return h.Schedules()
}

func (h *storedHost) edit(trigger belfry.Trigger) error {
	return oneAttempt.Schedule(bg, h.Scheduler, "s", trigger, 0, h.options)
}

func (h *storedHost) state() belfry.ScheduleState {
	s := must(h.Schedules().Get(bg, "s"))
	return belfry.ScheduleState{
		Running: s.Running, Paused: s.Paused, Ended: s.Ended, NextDue: s.NextDue, NextStart: s.NextStart, Backfill: s.Backfill,
		Fleet: &belfry.FleetState{Last: s.Last, LastSuccess: s.LastSuccess, LastFailure: s.LastFailure},
	}
}

// scripted follows a case's script on one host.
type scripted struct {
	scheduleCase
	host     scheduleHost
	controls scheduleControls // nil while the host is down
	epoch    time.Time

	mu            sync.Mutex
	takes         time.Duration
	failure       error
	runs, details []string
}

func (s *scripted) follow(t *testing.T, c scheduleCase, host scheduleHost) {
	s.scheduleCase, s.host, s.epoch = c, host, time.Now()
	commands := strings.Split(c.script, "; ")
	firstWait := slices.IndexFunc(commands, func(command string) bool { return strings.HasPrefix(command, "wait") })
	for _, command := range slices.Insert(commands, firstWait, "up") {
		s.do(t, command)
		synctest.Wait()
		if s.controls != nil {
			s.note("", "after %q: %s", command, describeState(host.state()))
		}
	}
	for _, run := range must(s.controls.Runs(bg, "s", 0)) {
		s.note("", "history: %s", describeRecord(run))
	}
	ok(t, host.Drain(bg))
}

func (s *scripted) do(t *testing.T, command string) {
	verb, argument, _ := strings.Cut(command, " ")
	switch verb {
	case "wait", "skip": // the schedule begins just before the first wait
		time.Sleep(must(time.ParseDuration(argument)))
	case "takes", "fails": // the runs that start from now on
		s.mu.Lock()
		defer s.mu.Unlock()
		if verb == "fails" {
			s.failure = errBoom
		} else {
			s.takes = must(time.ParseDuration(argument))
		}
	case "down":
		ok(t, s.host.Drain(bg))
		s.controls = nil
	case "up":
		s.controls = s.host.start(t, s.job, must(belfry.ParseTrigger(s.trigger)), s.options)
	case "edit":
		trigger := must(belfry.ParseTrigger(argument))
		if !trigger.Next(belfry.History{Since: time.Now()}, time.Now()).Before(time.Now()) { // or a stored schedule refuses it
			s.trigger = argument
			ok(t, s.host.edit(trigger))
		}
	case "pause":
		ok(t, s.controls.Pause(bg, "s"))
	case "resume":
		ok(t, s.controls.Resume(bg, "s"))
	case "run":
		ok(t, s.controls.RunNow(bg, "s"))
	case "cancel":
		ok(t, s.controls.CancelBackfill(bg, "s"))
	case "backfill": // counted from the start of the script
		from, until, _ := strings.Cut(argument, " ")
		err := s.controls.Backfill(bg, "s", s.epoch.Add(must(time.ParseDuration(from))), s.epoch.Add(must(time.ParseDuration(until))))
		if err != nil {
			s.note("refused", "refused")
		}
	default:
		t.Fatalf("there is no command %q", verb)
	}
}

func (s *scripted) note(run, format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if run != "" {
		s.runs = append(s.runs, run)
	}
	s.details = append(s.details, fmt.Sprintf(format, args...))
}

func (s *scripted) job(_ context.Context, run belfry.ScheduledRun) error {
	short := shortTime(run.DueAt)
	if run.Manual {
		short += "m"
	}
	if run.PassedOver > 0 {
		short += fmt.Sprint("+", run.PassedOver)
	}
	if !time.Now().Equal(run.DueAt) && s.options.Jitter == 0 {
		short += "@" + shortTime(time.Now().In(run.DueAt.Location()))
	}
	zoned := zoned
	if strings.Contains(s.script, "edit @") { // an interval has no zone, so only its instants count
		zoned = exact
	}
	s.note(short, "run of %q: due %s, started %s, previous %s, first passed %s, %d passed, manual %v, backfill %v, attempt %d",
		run.Name, zoned(run.DueAt), exact(run.StartedAt), zoned(run.PreviousDueAt), zoned(run.FirstPassedOver), run.PassedOver,
		run.Manual, run.Backfill != "", run.Attempt)

	s.mu.Lock()
	takes, failure := s.takes, s.failure
	s.mu.Unlock()
	time.Sleep(takes)
	return failure
}

func shortTime(t time.Time) string { return strings.TrimPrefix(t.Format("Jan2/15:04"), "Jan1/") }
func zoned(t time.Time) string     { return t.Format(time.RFC3339Nano) }
func exact(t time.Time) string     { return zoned(t.UTC()) }

func describeState(s belfry.ScheduleState) string {
	text := fmt.Sprintf("running %v, paused %v, ended %v, next %s at %s", s.Running, s.Paused, s.Ended, exact(s.NextDue), exact(s.NextStart))
	if b := s.Backfill; b != nil {
		text += fmt.Sprintf(", backfilled %d of %d", b.Done, b.Total)
	}
	return fmt.Sprintf("%s, last %s, success %s, failure %s", text, exact(s.Fleet.Last.DueAt), exact(s.Fleet.LastSuccess.DueAt), exact(s.Fleet.LastFailure.DueAt))
}

func describeRecord(r belfry.RunRecord) string {
	return fmt.Sprintf("due %s, from %s to %s on %q, attempt %d, %v (%v), manual %v, backfill %v, %d passed from %s", exact(r.DueAt),
		exact(r.StartedAt), exact(r.CompletedAt), r.Instance, r.Attempt, r.Outcome, r.Err, r.Manual, r.Backfill != "", r.PassedOver, exact(r.FirstPassedOver))
}
