package belfry_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

type calendarFunc func(time.Time) bool

func (f calendarFunc) IsWorkday(t time.Time) bool { return f(t) }

// mondayToFriday has weekends off. The epoch is a Saturday.
var mondayToFriday = calendarFunc(func(t time.Time) bool { return t.Weekday() != time.Saturday && t.Weekday() != time.Sunday })

// sinceLastRun is a user's trigger that takes no notice of when its schedule began.
type sinceLastRun time.Duration

func (sinceLastRun) String() string { return "since the last run" }

func (d sinceLastRun) Next(h belfry.History, _ time.Time) time.Time {
	if h.DueAt.IsZero() {
		return epoch.Add(time.Duration(d))
	}
	return h.DueAt.Add(time.Duration(d))
}

// firstTimes lists up to four occurrences after the epoch, by their day of the month and time.
func firstTimes(trigger belfry.Trigger) string {
	var times []string
	for due := range belfry.Occurrences(trigger, epoch) {
		times = append(times, due.Format("2 15:04"))
		if len(times) == 4 {
			break
		}
	}
	return strings.Join(times, ", ")
}

func january(date int, clock time.Duration) time.Time { return epoch.AddDate(0, 0, date-1).Add(clock) }

func TestBetween(t *testing.T) {
	var none time.Time
	daily, from, until := belfry.Cron("0 9 * * *"), january(3, 9*hour), january(5, 9*hour)
	for _, c := range []struct {
		trigger belfry.Trigger
		want    string
	}{
		{belfry.Between(daily, from, until), "3 09:00, 4 09:00"},
		{belfry.Between(daily, from.Add(1), until.Add(1)), "4 09:00, 5 09:00"},
		{belfry.Between(daily, none, from), "1 09:00, 2 09:00"},
		{belfry.Between(daily, until, none), "5 09:00, 6 09:00, 7 09:00, 8 09:00"},
		{belfry.Between(belfry.Between(daily, from, none), epoch, until), "3 09:00, 4 09:00"},
		{belfry.Between(belfry.TriggerValue{Trigger: daily}, from, until), "3 09:00, 4 09:00"},
		{belfry.Between(belfry.Recurrence("DTSTART:19991230T120000Z RRULE:FREQ=DAILY;INTERVAL=2"), from, until), "3 12:00"},
		{belfry.Between(belfry.FixedRate(20*hour), from, until), "3 09:00, 4 05:00, 5 01:00"},
		{belfry.Between(belfry.FixedDelay(day), from, until), "3 09:00, 4 09:00"},
		{belfry.Between(belfry.Cron("@every 30h"), from, until), "3 09:00, 4 15:00"},
		{belfry.Between(belfry.Cron("@every 60h"), from, until), "3 12:00"},
		{belfry.Between(belfry.Once(from), from, until), "3 09:00"},
		{belfry.Between(belfry.Once(from.Add(-1)), from, until), ""},
		{belfry.Between(belfry.Once(until), from, until), ""},
	} {
		equal(t, c.trigger.String(), firstTimes(c.trigger), c.want)
		again, err := belfry.ParseTrigger(c.trigger.String())
		must(t, err)
		equal(t, "read back, "+c.trigger.String(), firstTimes(again), c.want)
	}
	equal(t, "a user's trigger", firstTimes(belfry.Between(sinceLastRun(20*hour), from, until)), "3 12:00, 4 08:00, 5 04:00")
}

func TestALateRunStaysWithinTheCalendar(t *testing.T) {
	until := january(5, 9*hour)
	sunday := january(9, 23*hour)
	for want, trigger := range map[time.Time]belfry.Trigger{
		january(4, 9*hour):  belfry.Between(belfry.Cron("0 9 * * *"), time.Time{}, until),
		january(5, 8*hour):  belfry.Between(belfry.FixedRate(hour), time.Time{}, until),
		january(3, 12*hour): belfry.Recurrence("DTSTART:20000101T120000Z RRULE:FREQ=DAILY;COUNT=3"),
		january(7, 9*hour):  belfry.OnWorkdays(belfry.Cron("0 9 * * *"), mondayToFriday, belfry.Later),
		january(7, 23*hour): belfry.OnWorkdays(belfry.FixedRate(hour), mondayToFriday, belfry.Skip),
	} {
		equal(t, trigger.String(), trigger.Next(belfry.History{Since: epoch}, sunday).UTC(), want)
	}
}

func TestOnWorkdays(t *testing.T) {
	on := func(trigger belfry.Trigger, shift belfry.Shift) belfry.Trigger {
		return belfry.OnWorkdays(trigger, mondayToFriday, shift)
	}
	saturday := january(8, 9*hour)
	notMonday := calendarFunc(func(t time.Time) bool { return t.Weekday() != time.Monday })
	for _, c := range []struct {
		trigger belfry.Trigger
		want    string
	}{
		{on(belfry.Cron("0 9 6-10 * *"), belfry.Skip), "6 09:00, 7 09:00, 10 09:00, 7 09:00"},
		{on(belfry.Cron("0 9 * * *"), belfry.Later), "3 09:00, 4 09:00, 5 09:00, 6 09:00"},
		{on(belfry.Cron("0 9,17 * * SUN"), belfry.Earlier), "7 09:00, 7 17:00, 14 09:00, 14 17:00"},
		{on(belfry.Cron("0 9 * * SUN"), belfry.Skip), ""},
		{on(belfry.Cron("TZ=Pacific/Auckland 0 8 * * MON"), belfry.Skip), "3 08:00, 10 08:00, 17 08:00, 24 08:00"}, // Sunday in UTC
		{on(belfry.Recurrence("DTSTART:20000101T200000Z RRULE:FREQ=HOURLY;INTERVAL=18;COUNT=3"), belfry.Later), "3 08:00, 3 14:00, 3 20:00"},
		{on(belfry.Once(saturday), belfry.Earlier), "7 09:00"},
		{on(belfry.Once(saturday), belfry.Later), "10 09:00"},
		{on(belfry.Once(saturday), belfry.Skip), ""},
		{on(belfry.FixedRate(40*hour), belfry.Skip), "4 08:00, 6 00:00, 7 16:00, 11 00:00"},
		{on(belfry.FixedRate(day), belfry.Later), "3 00:00, 4 00:00, 5 00:00, 6 00:00"},
		{on(belfry.FixedDelay(7*hour), belfry.Skip), "3 01:00, 3 08:00, 3 15:00, 3 22:00"},
		{on(sinceLastRun(4*day), belfry.Later), "5 00:00, 10 00:00, 14 00:00, 18 00:00"},
		{on(belfry.Between(belfry.Cron("0 9 * * SAT"), time.Time{}, january(9, 0)), belfry.Later), "3 09:00, 10 09:00"},
		{belfry.Between(on(belfry.Cron("0 9 * * SAT"), belfry.Later), time.Time{}, january(9, 0)), "3 09:00"},
		{belfry.OnWorkdays(on(belfry.Cron("0 9 * * SAT"), belfry.Later), notMonday, belfry.Later), "4 09:00, 11 09:00, 18 09:00, 25 09:00"},
	} {
		equal(t, c.trigger.String(), firstTimes(c.trigger), c.want)
	}
	missed := on(belfry.Once(saturday), belfry.Later).Next(belfry.History{}, january(20, 0))
	equal(t, "a single time that has passed", missed, january(10, 9*hour))
}

// The model moves each date and time of day by itself, and then watches the clock for it.
func TestOnWorkdaysAgainstAModel(t *testing.T) {
	changes := []struct{ zone, date string }{
		{"Europe/Paris", "2031-03-30"}, {"Europe/Paris", "2031-10-26"}, {"America/Sao_Paulo", "2017-10-15"},
		{"America/St_Johns", "2006-10-29"}, {"Australia/Lord_Howe", "2031-10-05"}, {"Africa/Cairo", "2024-04-26"},
	}
	for seed := range 200 {
		r := rand.New(rand.NewPCG(uint64(seed), 2))
		change := changes[r.IntN(len(changes))]
		loc, err := time.LoadLocation(change.zone)
		must(t, err)
		middle, err := time.Parse(time.DateOnly, change.date)
		must(t, err)
		off := map[string]bool{}
		for n := -12; n <= 12; n++ {
			off[middle.AddDate(0, 0, n).Format(time.DateOnly)] = r.IntN(2) == 0
		}
		calendar := calendarFunc(func(t time.Time) bool { return !off[t.Format(time.DateOnly)] })
		shift := belfry.Shift(r.IntN(3))
		minutes, hours := r.IntN(4)*15, []int{r.IntN(4), []int{2, 3, 12, 23}[r.IntN(4)]}
		weekdays := []int{int(middle.Weekday()), r.IntN(7), r.IntN(7), r.IntN(7)}
		text := fmt.Sprintf("%d %d,%d * * %d,%d,%d,%d", minutes, hours[0], hours[1], weekdays[0], weekdays[1], weekdays[2], weekdays[3])
		trigger := belfry.OnWorkdays(belfry.CronIn(text, loc), calendar, shift)

		var want []time.Time
		for n := -25; n <= 25; n++ {
			date := middle.AddDate(0, 0, n)
			if !slices.Contains(weekdays, int(date.Weekday())) || shift == belfry.Skip && !calendar(date) {
				continue
			}
			for !calendar(date) {
				date = date.AddDate(0, 0, map[belfry.Shift]int{belfry.Earlier: -1, belfry.Later: 1}[shift])
			}
			for _, h := range hours {
				want = append(want, whenClockReaches(date.Add(time.Duration(h*60+minutes)*minute), loc))
			}
		}
		slices.SortFunc(want, time.Time.Compare)
		for after := middle.Add(-10 * day); after.Before(middle.Add(10 * day)); {
			next := want[slices.IndexFunc(want, after.Before)]
			if got := trigger.Next(belfry.History{Since: after}, after); !got.Equal(next) {
				t.Fatalf("seed %d: %v after %v: got %v, want %v", seed, trigger, after.In(loc), got, next.In(loc))
			}
			after = after.Add(min(next.Sub(after), time.Duration(1+r.IntN(80))*15*minute))
		}
	}
}

// whenClockReaches returns the first time at which the clock in loc shows wall, which is given in UTC,
// or anything later.
func whenClockReaches(wall time.Time, loc *time.Location) time.Time {
	for t := wall.Add(-12 * hour); ; t = t.Add(15 * minute) {
		if _, offset := t.In(loc).Zone(); !t.Add(time.Duration(offset) * second).Before(wall) {
			return t
		}
	}
}

func TestCalendarMistakesAreRefused(t *testing.T) {
	var none time.Time
	daily := belfry.Cron("@daily")
	for want, trigger := range map[string]belfry.Trigger{
		"DTSTART is missing":          belfry.Recurrence("RRULE:FREQ=DAILY"),
		"a line has a name":           belfry.Recurrence("0 9 * * *"),
		`BYMONTHDAY=30" can never`:    belfry.Recurrence("DTSTART:20000101 RRULE:FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30"),
		"trigger is missing":          belfry.Between(nil, epoch, none),
		"must be after from":          belfry.Between(daily, january(2, 0), epoch),
		"years 1 to 9999":             belfry.Between(daily, none, epoch.AddDate(9000, 0, 0)),
		`02:00:00Z" can never fire`:   belfry.Between(daily, january(2, hour), january(2, 2*hour)),
		`hour "24"`:                   belfry.OnWorkdays(belfry.Between(belfry.Cron("0 24 * * *"), epoch, none), mondayToFriday, belfry.Skip),
		"calendar is nil":             belfry.OnWorkdays(daily, nil, belfry.Skip),
		"Shift(3) is not":             belfry.OnWorkdays(daily, mondayToFriday, 3),
		"would move all that follow":  belfry.OnWorkdays(belfry.FixedRate(7*day), mondayToFriday, belfry.Later),
		`"@weekly" can never fire`:    belfry.OnWorkdays(belfry.Cron("@weekly"), mondayToFriday, belfry.Skip),
		`"@daily" can never fire`:     belfry.OnWorkdays(daily, calendarFunc(func(time.Time) bool { return false }), belfry.Later),
		"the calendar panicked: boom": belfry.OnWorkdays(daily, calendarFunc(func(time.Time) bool { panic("boom") }), belfry.Skip),
	} {
		_, err := belfry.New(options{}, def{Name: "a", Trigger: trigger, Job: succeed})
		wantText(t, err, want)
	}
}

func TestATriggerThatHasEndedIsNoMistake(t *testing.T) {
	ended := belfry.Recurrence("DTSTART:19990101T090000Z RRULE:FREQ=DAILY;COUNT=3")
	for _, trigger := range []belfry.Trigger{
		ended, belfry.Between(belfry.Cron("@daily"), time.Time{}, epoch), belfry.OnWorkdays(ended, mondayToFriday, belfry.Later),
	} {
		_, err := belfry.New(options{}, def{Name: "a", Trigger: trigger, Job: succeed})
		must(t, err)
	}
}

func TestCalendarsOnAScheduler(t *testing.T) {
	rule := belfry.Recurrence("DTSTART;TZID=Asia/Tokyo:20000101T100000 RRULE:FREQ=DAILY;COUNT=3")
	triggers := map[string]belfry.Trigger{ // by the days on which they run
		"1 2 3": rule,
		"2":     belfry.Between(rule, january(2, 0), january(3, 0)),
		"3":     belfry.OnWorkdays(rule, mondayToFriday, belfry.Later),
	}
	for _, catchUp := range []bool{false, true} {
		bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
			s := h.Start(options{})
			for days, trigger := range triggers {
				must(t, s.Add(def{Name: days, Trigger: trigger, Job: succeed, Exclusive: exclusive, CatchUp: catchUp}))
				if catchUp {
					must(t, s.Pause(bg, days))
				}
			}
			time.Sleep(3 * day)
			for days := range triggers {
				must(t, s.Resume(bg, days))
				time.Sleep(minute)
				equal(t, "days", runDays(h, days), days)
				equal(t, "ended", stateOf(t, s, days).Ended, true)
				for _, run := range h.Runs(days) {
					equal(t, "the time in the trigger's zone", run.DueAt.Hour(), 10)
				}
			}
		})
	}
}

// The trigger's text stays the same, since it does not hold the calendar.
func TestAnEditTakesInANewHoliday(t *testing.T) {
	update := func(s *belfry.Scheduler, d def) error { return s.Update(d) }
	sync := func(s *belfry.Scheduler, d def) error { return s.Sync(d.Group, d) }
	for _, edit := range []func(*belfry.Scheduler, def) error{update, sync} {
		bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
			closedOn := func(date int) def {
				calendar := calendarFunc(func(t time.Time) bool { return t.Day() != date })
				trigger := belfry.OnWorkdays(belfry.Cron("0 9 * * *"), calendar, belfry.Skip)
				return def{Name: "a", Group: "g", Trigger: trigger, Job: succeed, Exclusive: exclusive}
			}
			s := h.Start(options{}, closedOn(2))
			time.Sleep(hour)
			must(t, edit(s, closedOn(1)))
			time.Sleep(2 * day)
			equal(t, "days", runDays(h, "a"), "2")
		})
	}
}

// runDays lists the days of the month on which a schedule's runs were due.
func runDays(h *harness, name string) string {
	var days []string
	for _, run := range h.Runs(name) {
		days = append(days, run.DueAt.Format("2"))
	}
	return strings.Join(days, " ")
}
