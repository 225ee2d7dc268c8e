package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/reugn/go-quartz/quartz"
	"github.com/robfig/cron/v3"

	"github.com/belfry-go/belfry"
)

func init() {
	suites["cron"] = func() {
		cronNext("UTC")
		cronNext("America/New_York")
		cronParse()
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

func cronNext(zone string) {
	const n = len(cronExpressions)
	var (
		loc      = must(time.LoadLocation(zone))
		ours     [n]belfry.Trigger
		robfigs  [n]cron.Schedule
		quartzes [n]*quartz.CronTrigger
		starts   [1021]time.Time // a prime, so that every expression meets every start
	)
	for i, text := range cronExpressions {
		ours[i] = belfry.CronIn(text, loc)
		robfigs[i] = must(robfigSixFields.Parse("CRON_TZ=" + zone + " " + text))
		quartzes[i] = must(quartz.NewCronTriggerWithLoc(text, loc))
	}
	random, now := rand.New(rand.NewPCG(1, 2)), time.Now().Round(0).In(loc)
	for i := range starts {
		starts[i] = now.Add(time.Duration(random.Int64N(int64(365 * 24 * time.Hour))))
	}

	compare("Next cron time, "+zone+", from times over the coming year", "ns",
		contender{"belfry", 0, perCall(func(i int) {
			t := starts[i%len(starts)]
			ours[i%n].Next(belfry.History{Since: t}, t)
		})},
		contender{"robfig/cron", 6, perCall(func(i int) { robfigs[i%n].Next(starts[i%len(starts)]) })},
		contender{"go-quartz", 3, perCall(func(i int) {
			// Its only error is that it found no time, which still counts as a search.
			_, _ = quartzes[i%n].NextFireTime(starts[i%len(starts)].UnixNano())
		})},
	)
}

// cronParse tells repeated text from new text, because Belfry remembers what it parsed lately.
func cronParse() {
	var zoned, distinct []string
	for _, text := range cronExpressions {
		zoned = append(zoned, "CRON_TZ=America/New_York "+text)
	}
	for i := range 24 * 60 * 60 {
		distinct = append(distinct, fmt.Sprintf("%d %d %d %s", i%60, i/60%60, i/3600, []string{"* * ?", "? * MON-FRI", "1,15 */3 ?"}[i%3]))
	}
	parse := func(job string, texts []string) {
		compare(job, "ns",
			contender{"belfry", 0, perCall(func(i int) { must(belfry.ParseTrigger(texts[i%len(texts)])) })},
			contender{"robfig/cron", 0, perCall(func(i int) { must(robfigSixFields.Parse(texts[i%len(texts)])) })},
		)
	}
	parse("Parse cron, a few expressions over and over", cronExpressions[:])
	parse("Parse cron, the same with a zone prefix", zoned)
	parse("Parse cron, 86,400 different expressions", distinct)
}

// perCall measures the mean nanoseconds and allocations of call, over a fifth of a second.
func perCall(call func(i int)) func() result {
	return func() result {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		calls, start := 0, time.Now()
		for time.Since(start) < 200*time.Millisecond {
			for range 4096 {
				call(calls)
				calls++
			}
		}
		elapsed := time.Since(start)
		runtime.ReadMemStats(&after)
		allocations := float64(after.Mallocs-before.Mallocs) / float64(calls)
		return result{float64(elapsed) / float64(calls), fmt.Sprintf("%.1f allocations", allocations)}
	}
}
