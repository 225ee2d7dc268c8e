package belfry_test

import (
	"encoding/json"
	"flag"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/robfig/cron/v3"
	"pgregory.net/rapid"

	"github.com/belfry-go/belfry"
)

func TestNext(t *testing.T) {
	const none = time.Duration(-1)
	at := func(d time.Duration) time.Time {
		if d == none {
			return time.Time{}
		}
		return epoch.Add(d)
	}
	for _, c := range []struct {
		name, trigger                    string
		since, due, completed, now, want time.Duration
	}{
		{"rate runs at once", "@rate 1m", 0, none, none, 0, 0},
		{"rate counts from the due time", "@rate 1m", 0, minute, 90 * second, 90 * second, 2 * minute},
		{"late rate stays on its grid", "@rate 1m", 0, 0, 0, 365*day + 5*second, 365 * day},
		{"resumed rate stays on its grid", "@rate 1m", 330 * second, 0, 0, 330 * second, 6 * minute},
		{"every waits one period", "@every 1m", 0, none, none, 0, minute},
		{"late every", "@every 1m", 0, none, none, 150 * second, 2 * minute},
		{"delay runs at once", "@delay 1m", 0, none, none, 0, 0},
		{"delay counts from completion", "@delay 1m", 0, 0, 10 * second, 10 * second, 70 * second},
		{"late delay", "@delay 1m", 0, 0, 10 * second, hour, 70 * second},
		{"resumed delay owes nothing", "@delay 1m", hour, 0, 0, hour, hour + minute},
		{"a short pause does not move a delay", "@delay 1m", second, 0, 0, second, minute},
		{"cron is strictly after its beginning", "0 * * * *", 0, none, none, 0, hour},
		{"late cron", "* * * * * *", 0, none, none, 365*day + 500*ms, 365 * day},
		{"edited cron owes nothing", "0 * * * *", 150 * minute, 0, 0, 150 * minute, 3 * hour},
		{"cron never repeats", "0 * * * *", 0, 5 * hour, 5 * hour, hour, 6 * hour},
		{"once", "@at 2000-01-01T01:00:00Z", 0, none, none, 0, hour},
		{"late once", "@at 2000-01-01T01:00:00Z", day, none, none, day, hour},
		{"once is once", "@at 2000-01-01T01:00:00Z", 0, hour, hour, hour, none},
	} {
		trigger, err := belfry.ParseTrigger(c.trigger)
		must(t, err)
		got := trigger.Next(belfry.History{Since: at(c.since), DueAt: at(c.due), CompletedAt: at(c.completed)}, at(c.now))
		equal(t, c.name, got.UTC(), at(c.want))
	}
}

func TestALateRunIsTheLatestOccurrence(t *testing.T) {
	robfig, err := cron.ParseStandard("CRON_TZ=Europe/Paris 7,50 */5 * * 1-4")
	must(t, err)
	triggers := []belfry.Trigger{
		belfry.Cron("CRON_TZ=America/New_York 30 1,2 * * *"), belfry.Cron("*/7 3-5 * * MON"), belfry.Cron("0 0 L * *"),
		belfry.Cron("@every 97m"), belfry.FromSchedule(robfig),
	}
	rapid.Check(t, func(t *rapid.T) {
		trigger := rapid.SampledFrom(triggers).Draw(t, "trigger")
		since := epoch.Add(time.Duration(rapid.Int64Range(0, int64(900*day)).Draw(t, "since")))
		now := since.Add(time.Duration(rapid.Int64Range(0, 70*86400).Draw(t, "late")) * second)
		var want time.Time
		for due := range belfry.Occurrences(trigger, since) {
			if !want.IsZero() && due.After(now) {
				break
			}
			want = due
		}
		if got := trigger.Next(belfry.History{Since: since}, now); !got.Equal(want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestOccurrences(t *testing.T) {
	for trigger, want := range map[belfry.Trigger]string{
		belfry.FixedRate(hour):        "01:00 02:00 03:00",
		belfry.FixedDelay(hour):       "01:00 02:00 03:00",
		belfry.Cron("0 */6 * * *"):    "06:00 12:00 18:00",
		belfry.Once(epoch.Add(hour)):  "01:00",
		belfry.Once(epoch.Add(-hour)): "",
		belfry.Cron("0 0 30 2 *"):     "",
		belfry.FixedRate(0):           "",
	} {
		var got []string
		for at := range belfry.Occurrences(trigger, epoch) {
			got = append(got, at.Format("15:04"))
			if len(got) == 3 {
				break
			}
		}
		equal(t, trigger.String(), strings.Join(got, " "), want)
	}
}

func TestParseTriggerTakesTextAsTyped(t *testing.T) {
	for text, want := range map[string]string{
		"@every 90s":                               "@every 1m30s",
		" @EVERY\t1H 30m \r\n":                     "@every 1h30m",
		"@every 90 s":                              "@every 1m30s",
		"TZ=Asia/Tokyo @every 36h":                 "@every 36h",
		"TZ=UTC @every 24h":                        "@every 24h",
		"TZ=Asia/Tokyo @delay 1d":                  "@delay 24h",
		"@every 1.5d":                              "@every 36h",
		"@every 2w3d":                              "@every 408h",
		"@every 1 hour and 30 mins":                "@every 1h30m",
		"@every 1 Day, 2 hours":                    "@every 26h",
		`@every "5m"`:                              "@every 5m",
		"@every hour":                              "@every 1h",
		"@rate two weeks":                          "@rate 336h",
		"@every P1DT1H0.5S":                        "@every 25h0m0.5s",
		"@every p2w":                               "@every 336h",
		"@at 2030-01-02 9:04 +0100":                "@at 2030-01-02T08:04:00Z",
		"@at 2030-01-02T15:04:05 UTC":              "@at 2030-01-02T15:04:05Z",
		"\ufeff“@every\u00a05min”":                 "@every 5m",
		"'5 4 * * Tues, Thurs' #2x a week":         "5 4 * * TUE,THU",
		"# reports\n5\u20094 * * 1\u20145 # 04:05": "5 4 * * 1-5",
		"`5 4 * * FRI#2 # it's payday`":            "5 4 * * FRI#2",
		"TZ='Asia/Tokyo' \"5 4 * * *\"":            "CRON_TZ=Asia/Tokyo 5 4 * * *",
		"TZ=-0330 5 4 * * *":                       "CRON_TZ=-03:30 5 4 * * *",
		"@daily @UNTIL 2031-01-01 00:00+01 @from 2030-01-01T00:00Z": "@daily @from 2030-01-01T00:00:00Z @until 2030-12-31T23:00:00Z",
		"@Rate 250ms":                      "@rate 250ms",
		"@delay 10m":                       "@delay 10m",
		"@at 2030-01-02T15:04:05.5+01:00":  "@at 2030-01-02T14:04:05.5Z",
		"@AT  2030-01-02 15:04:05z":        "@at 2030-01-02T15:04:05Z",
		"CRON_TZ=Europe/Paris  0\t2 * * *": "CRON_TZ=Europe/Paris 0 2 * * *",
	} {
		trigger, err := belfry.ParseTrigger(text)
		must(t, err)
		equal(t, text, trigger.String(), want)
	}
}

func TestParseTriggerNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"@every":                      "needs a duration",
		"@every 5":                    "write a duration",
		"@every 1,5h":                 "write a duration",
		"@every 1h30":                 "write a duration",
		"@every 3 moons":              `"moons" is not a unit`,
		"@every 1 month":              "differ in length",
		"@every P1M":                  "differ in length",
		"@every 99999w":               "292 years",
		"@every 15000w 15000w":        "292 years",
		"TZ=Asia/Tokyo @every 24h":    `"DTSTART;TZID=Asia/Tokyo:YYYYMMDDThhmmss RRULE:FREQ=DAILY"`,
		"TZ=Europe/Paris @rate 336h":  "RRULE:FREQ=WEEKLY;INTERVAL=2",
		"@at 2030-02-30T15:04:05Z":    "no such date",
		"5 4 * * * #2":                "#2",
		`"5 4 * * *'`:                 "minute",
		"@until 2030-01-01T00:00:00Z": "follows a trigger",
		"@daily @from 2030-01-01":     "with its offset",
		"@daily @from 2030-01-01T00:00Z @until 2030-01-01T00:00Z": "must be after",
		"@daily @workdays later":                                  "needs a calendar",
		"TZ=UTC DTSTART:20300101T000000 RRULE:FREQ=DAILY":         "DTSTART;TZID=UTC",
		"@every 1 5m":                   `not "1 5m"`,
		"@rate 0s":                      "must be positive",
		"@delay -1s":                    "must be positive",
		"@at tomorrow":                  "RFC 3339",
		"@at 2030-01-02T15:04:05":       "with its offset",
		"TZ=Mars/Olympus @every 1s":     "Mars/Olympus",
		"0 24 * * *":                    "hour",
		strings.Repeat("1,", 1<<20):     "1 KiB",
		"@at 0001-01-01T00:00:00+00:00": "must be set",
	} {
		_, err := belfry.ParseTrigger(text)
		wantText(t, err, want)
	}
}

func FuzzParseTrigger(f *testing.F) {
	for _, seed := range []string{
		"@every 1h 2m", "@delay 1.5s", "@rate P1DT2H", "@at 2030-01-02T15:04:05+01:00", "TZ=UTC", "TZ=Asia/Tokyo 0 0 LW * 5#2",
		`"@daily" # note`, "*/90,1 * * * Tues, Thurs PST", "@every 2 days @from 2000-01-05T00:00Z @until 2001-01-01T00:00Z",
		"DTSTART;TZID=Europe/Paris:19990328T023000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=SU,TH;WKST=SU;COUNT=99\nEXDATE;VALUE=DATE:20000102",
		"DTSTART:19991231T120000Z RRULE:FREQ=YEARLY;BYWEEKNO=1,-1;BYDAY=MO;BYHOUR=1,2;BYSETPOS=2,-1 RDATE;TZID=+05:30:20000103T000000/PT1H",
		"DTSTART;TZID=Pacific/Apia:20000101T000001 RRULE:FREQ=SECONDLY;INTERVAL=7;BYMINUTE=3;BYYEARDAY=-366,60;UNTIL=20300101",
		"dtstart:20000131\nrrule:freq=monthly;bymonthday=-1,13;byday=-1fr,2mo;bymonth=2,3;bysecond=5",
	} {
		f.Add(seed, int64(0))
	}
	f.Fuzz(func(t *testing.T, text string, seconds int64) {
		trigger, err := belfry.ParseTrigger(text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), unicode.IsControl) || !utf8.ValidString(err.Error()) {
				t.Fatalf("the error is not fit to show: %q", err)
			}
			return
		}
		again, err := belfry.ParseTrigger(trigger.String())
		must(t, err)
		equal(t, "text", again.String(), trigger.String())
		equal(t, "explanation", belfry.Explain(again), belfry.Explain(trigger))

		since := time.Unix(epoch.Unix()+seconds%(1<<35), 0)
		h := belfry.History{Since: since}
		equal(t, "late", again.Next(h, since.Add(day)).UTC(), trigger.Next(h, since.Add(day)).UTC())
		last, count := since, 0
		for due := range belfry.Occurrences(trigger, since) {
			if !due.After(last) {
				t.Fatalf("%v follows %v", due, last)
			}
			last, count = due, count+1
			if count == 3 {
				break
			}
		}
	})
}

func TestCronZones(t *testing.T) {
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	must(t, err)
	next := func(trigger belfry.Trigger) time.Duration {
		return trigger.Next(belfry.History{}, epoch.In(tokyo)).Sub(epoch)
	}
	equal(t, "UTC by default", next(belfry.Cron("0 12 * * *")), 12*hour)
	equal(t, "CronIn", next(belfry.CronIn("0 12 * * *", tokyo)), 3*hour)
	equal(t, "the prefix wins", next(belfry.CronIn("TZ=UTC 0 12 * * *", tokyo)), 12*hour)

	equal(t, "a period in robfig's default zone", next(belfry.CronIn("@every 24h", time.Local)), day)
	_, err = belfry.New(options{}, def{Name: "daily", Trigger: belfry.CronIn("@every 24h", tokyo), Job: succeed})
	wantText(t, err, "would be ignored")

	zoned, err := cron.ParseStandard("CRON_TZ=Asia/Tokyo 0 12 * * *")
	must(t, err)
	equal(t, "robfig's own zone", next(belfry.FromSchedule(zoned)), 3*hour)
	parsed, err := belfry.ParseTrigger(belfry.FromSchedule(zoned).String())
	must(t, err)
	equal(t, "its text", next(parsed), 3*hour)
	plain, err := cron.ParseStandard("0 12 * * *")
	must(t, err)
	equal(t, "robfig's default zone", next(belfry.FromSchedule(plain)), plain.Next(epoch.Local()).Sub(epoch))
	equal(t, "robfig's Every", belfry.FromSchedule(cron.Every(hour)).String(), "@every 1h")
}

func TestTriggerValue(t *testing.T) {
	var config struct{ Nightly belfry.TriggerValue }
	must(t, json.Unmarshal([]byte(`{"Nightly": ""}`), &config))
	equal(t, "unset", config.Nightly, belfry.TriggerValue{})
	must(t, json.Unmarshal([]byte(`{"Nightly": "0  2 * * *"}`), &config))
	data, err := json.Marshal(config)
	must(t, err)
	equal(t, "JSON", string(data), `{"Nightly":"0 2 * * *"}`)
	wantText(t, json.Unmarshal([]byte(`{"Nightly": "0 24 * * *"}`), &config), "hour")

	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.Var(&config.Nightly, "when", "")
	must(t, flags.Parse([]string{"-when", "@delay 5m"}))
	equal(t, "explanation", belfry.Explain(config.Nightly), "at once, then 5m after each run ends")

	_, err = belfry.New(options{}, def{Name: "unset", Trigger: belfry.TriggerValue{}, Job: succeed})
	wantText(t, err, "Trigger: is missing")
}
