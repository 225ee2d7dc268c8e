package main

import (
	"math/rand/v2"
	"time"

	"github.com/reugn/go-quartz/quartz"
	"github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry"
)

// cronRows are the searches for a trigger's next time.
func cronRows() []row {
	inZone := func(name, job, zone string) row {
		return row{name: name, job: job, unit: nanoseconds, contenders: []contender{
			ours(nextCronTime(zone, belfryCron)),
			peer("robfig", 10, nextCronTime(zone, robfigCron)),
			peer("go-quartz", 6, nextCronTime(zone, quartzCron)),
		}}
	}
	recurrence := func(name, job string, years int) row {
		return row{name: name, job: job, unit: nanoseconds, bound: 2000, contenders: []contender{ours(nextRecurrence(years))}}
	}
	return []row{
		inZone("cron-utc", "Next cron time, UTC", "UTC"),
		inZone("cron-zone", "Next cron time, New York", "America/New_York"),
		recurrence("recurrence", "Next time of the slowest of six recurrences, in its first year", 0),
		recurrence("recurrence-far", "Next time of the slowest of six recurrences, after 100 years", 100),
	}
}

// cronExpressions mean the same to all three libraries.
var cronExpressions = [...]string{
	"* * * * * ?",
	"*/10 * * * * ?",
	"0 * * * * ?",
	"0 */5 * * * ?",
	"0 0 * * * ?",
	"0 15,45 * * * ?",
	"0 0 */6 * * ?",
	"0 0 0 * * ?",
	"0 30 4 * * ?",
	"0 0 9 ? * MON-FRI",
	"0 */15 9-17 ? * MON-FRI",
	"0 0 3 ? * SUN",
	"0 0 0 1 * ?",
	"0 30 6 1,15 * ?",
	"0 0 8 1 JAN,APR,JUL,OCT ?",
	"0 0 0 1 1 ?",
}

var robfigSixFields = cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow)

// nextFunc returns a trigger's first time after the given one.
type nextFunc func(time.Time) time.Time

func nextOf(trigger belfry.Trigger) nextFunc {
	return func(t time.Time) time.Time { return trigger.Next(belfry.History{Since: t}, t) }
}

func belfryCron(text string, zone *time.Location) nextFunc { return nextOf(belfry.CronIn(text, zone)) }

func robfigCron(text string, zone *time.Location) nextFunc {
	return must(robfigSixFields.Parse("CRON_TZ=" + zone.String() + " " + text)).Next
}

func quartzCron(text string, zone *time.Location) nextFunc {
	trigger := must(quartz.NewCronTriggerWithLoc(text, zone))
	return func(t time.Time) time.Time {
		// Its only error is that it found no time, which happens around a change of the clocks.
		next, _ := trigger.NextFireTime(t.UnixNano())
		return time.Unix(0, next)
	}
}

func nextCronTime(zoneName string, parse func(string, *time.Location) nextFunc) func(site) result {
	return func(site) result {
		zone := must(time.LoadLocation(zoneName))
		summer := time.Date(2030, time.June, 5, 11, 7, 13, 0, zone)
		var triggers []nextFunc
		for _, text := range cronExpressions {
			next := parse(text, zone)
			expect("the next time of "+text, next(summer).Unix(), robfigCron(text, zone)(summer).Unix())
			triggers = append(triggers, next)
		}
		return result{Value: timeSearches(window()/4, triggers, timesInYear(time.Now().In(zone)))}
	}
}

// nextRecurrence measures searches that begin some years after the recurrences' start.
func nextRecurrence(years int) func(site) result {
	rules := []string{
		"FREQ=HOURLY;INTERVAL=5",
		"FREQ=DAILY;INTERVAL=3",
		"FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH",
		"FREQ=MONTHLY;BYDAY=-1FR",
		"FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1",
		"FREQ=YEARLY;BYMONTH=11;BYDAY=4TH",
	}
	return func(site) result {
		starts := timesInYear(time.Date(2030+years, time.January, 4, 0, 0, 0, 0, time.UTC))
		var slowest result
		for _, rule := range rules {
			next := nextOf(belfry.Recurrence("DTSTART;TZID=America/New_York:20300103T090000 RRULE:" + rule))
			for _, start := range starts {
				wait := next(start).Sub(start)
				expect(rule+" comes again within 54 weeks", wait > 0 && wait < 54*7*24*time.Hour, true)
			}
			took := timeSearches(window()/10, []nextFunc{next}, starts)
			if took > slowest.Value {
				slowest = result{took, rule}
			}
		}
		return slowest
	}
}

// timesInYear returns random times in the year that begins at from. Their number is a prime, so that
// every trigger meets every one.
func timesInYear(from time.Time) []time.Time {
	random := rand.New(rand.NewPCG(1, 2))
	times := make([]time.Time, 1021)
	for i := range times {
		times[i] = from.Round(0).Add(time.Duration(random.Int64N(int64(365 * 24 * time.Hour))))
	}
	return times
}

// timeSearches returns the mean nanoseconds of a search.
func timeSearches(length time.Duration, triggers []nextFunc, starts []time.Time) float64 {
	trigger := 0
	calls, took := callFor(length, 1, 0, func(int) {
		for _, start := range starts {
			triggers[trigger](start)
			trigger++
			if trigger == len(triggers) {
				trigger = 0
			}
		}
	})
	return float64(took) / float64(calls*len(starts))
}
