package storedtrigger

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry"
)

var now = time.Date(2031, 1, 4, 0, 0, 0, 0, time.UTC) // a Saturday

type notSunday struct{}

func (notSunday) IsWorkday(t time.Time) bool { return t.Weekday() != time.Sunday }

type custom struct{}

func (custom) Next(belfry.History, time.Time) time.Time { return time.Time{} }
func (custom) String() string                           { return "@daily" }

func TestRoundTrip(t *testing.T) {
	sundays := belfry.Cron("TZ=Asia/Tokyo 0 7 * * SUN")
	for _, trigger := range []belfry.Trigger{
		sundays,
		&belfry.TriggerValue{Trigger: belfry.FixedDelay(time.Second)},
		belfry.Once(now.Add(time.Hour).Local()),
		belfry.Recurrence("DTSTART;TZID=Europe/Paris:20310109T080000\nRRULE:FREQ=WEEKLY;INTERVAL=2"),
		belfry.OnWorkdays(belfry.Between(sundays, now, now.AddDate(0, 1, 0)), notSunday{}, belfry.Earlier),
		belfry.Between(belfry.OnWorkdays(sundays, notSunday{}, belfry.Later), now.AddDate(0, 0, 3), now.AddDate(0, 1, 0)),
	} {
		text, err := Encode(trigger, 0)
		if err != nil {
			t.Fatalf("%v: %v", trigger, err)
		}
		again, err := Decode(text, notSunday{})
		if err != nil {
			t.Fatalf("%v: %v", text, err)
		}
		h := belfry.History{Since: now}
		if again.String() != text || !again.Next(h, now).Equal(trigger.Next(h, now)) || CheckFires(again, now) != nil {
			t.Errorf("%q came back as %q, next due at %v", text, again, again.Next(h, now))
		}
		if _, err := Decode(text, nil); errors.Is(err, ErrNoCalendar) != NeedsCalendar(text) {
			t.Errorf("%q without a calendar: %v", text, err)
		}
	}
}

func TestEncodeRefuses(t *testing.T) {
	robfig, err := cron.ParseStandard("TZ=UTC 0 9 * * *")
	if err != nil {
		t.Fatal(err)
	}
	onWorkdays := func(t belfry.Trigger) belfry.Trigger { return belfry.OnWorkdays(t, notSunday{}, belfry.Later) }
	for _, c := range []struct {
		trigger  belfry.Trigger
		leastGap time.Duration
		want     string
	}{
		{nil, 0, "missing"},
		{belfry.TriggerValue{}, 0, "missing"},
		{belfry.Cron("0 24 * * *"), 0, `hour "24"`},
		{belfry.CronIn("@daily", nil), 0, "location is nil"},
		{custom{}, 0, "built-in"},
		{belfry.Between(custom{}, now, time.Time{}), 0, "built-in"},
		{belfry.FromSchedule(robfig), 0, "robfig"},
		{belfry.Cron("TZ=Local @daily"), 0, "host to host"},
		{onWorkdays(onWorkdays(belfry.Cron("@daily"))), 0, "one calendar"},
		{onWorkdays(belfry.Once(now.In(time.FixedZone("", 3600)))), 0, "COUNT=1"},
		{belfry.Between(belfry.Cron(strings.Repeat("5,", 500)+"5 * * * *"), now, time.Time{}), 0, "1 KiB"},
		{belfry.FixedRate(999 * time.Millisecond), 0, "least gap allowed is 1s"},
		{belfry.Cron("0,59 9,10 1 1 *"), 2 * time.Minute, "can fire 1m0s after"},
		{onWorkdays(belfry.Recurrence("DTSTART:20310104T000000Z RRULE:FREQ=MINUTELY;INTERVAL=1441")), time.Hour, "can fire 1m0s after"},
	} {
		if _, err := Encode(c.trigger, c.leastGap); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60v: error %v lacks %q", c.trigger, err, c.want)
		}
	}
	if _, err := Encode(belfry.Cron("TZ=Europe/Paris @daily"), 24*time.Hour); err != nil {
		t.Errorf("a daily trigger, with a least gap of a day: %v", err)
	}
}

func TestDecodeRefusesDamagedText(t *testing.T) {
	for _, text := range []string{"@daily @workdays sooner", " @workdays later", "@daily @workdays later @x", "@daily @workdays skip @from noon"} {
		if trigger, err := Decode(text, notSunday{}); err == nil {
			t.Errorf("%q: got %v", text, trigger)
		}
	}
}

func TestCheckFires(t *testing.T) {
	for _, trigger := range []belfry.Trigger{belfry.Cron("0 0 30 2 *"), belfry.Between(belfry.Cron("@daily"), time.Time{}, now)} {
		if err := CheckFires(trigger, now); err == nil || !strings.Contains(err.Error(), "never fire") {
			t.Errorf("%v: %v", trigger, err)
		}
	}
}
