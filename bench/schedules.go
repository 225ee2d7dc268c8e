package main

import (
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"
)

// scheduleRows are the schedules of one process.
func scheduleRows() []row {
	return []row{
		{name: "burst", job: "10,000 schedules due at once, p99", unit: milliseconds, contenders: []contender{
			ours(burst(newBelfry, 10_000, 1)), peer("robfig", 3, burst(newRobfig, 10_000, 1)),
		}},
		{name: "cpu", job: "CPU for each run, of 10,000 staggered schedules", unit: microseconds, contenders: []contender{
			ours(staggered(newBelfry)), peer("gocron", 2, staggered(newGocron)),
		}},
		{name: "churn", job: "Add and remove 100,000 schedules", unit: milliseconds, contenders: []contender{
			ours(churn(newBelfry, 100_000)), peer("netresearch", 1, churn(newNetresearch, 100_000)),
		}},
		// robfig and gocron take time quadratic in the number of schedules, so they get a smaller row.
		{name: "churn-5000", job: "Add and remove 5,000 schedules", unit: milliseconds, contenders: []contender{
			ours(churn(newBelfry, 5000)), peer("robfig", 1, churn(newRobfig, 5000)), peer("gocron", 1, churn(newGocron, 5000)),
		}},
		{name: "memory", job: "Memory for an idle schedule, of 100,000", unit: kilobytes, bound: 7, contenders: []contender{
			ours(idleMemory(newBelfry)), peer("robfig", 0, idleMemory(newRobfig)),
		}},
	}
}

// burst has schedules fire together every few seconds, and measures three ticks after the first.
// A run counts as late from the latest tick, which flatters a library that falls a whole one behind.
func burst(open openScheduler, size, seconds int) func(site) result {
	const ticks = 3
	return func(site) result {
		n, period := scaled(size), time.Duration(seconds)*time.Second
		starts := make([]int64, n*(ticks+4))
		var runs atomic.Int64
		record := func() {
			now, i := time.Now().UnixNano(), int(runs.Add(1))-1
			if i < len(starts) {
				starts[i] = now
			}
		}
		s := open(n)
		for i := range n {
			s.cron(strconv.Itoa(i), fmt.Sprintf("*/%d * * * * *", seconds), record)
		}
		s.start()
		from := time.Now().Truncate(period).Add(2 * period)
		until := from.Add(ticks * period)
		time.Sleep(time.Until(until) - period/4)
		s.stop()

		var lateness []time.Duration
		for _, at := range starts {
			if at >= from.UnixNano() && at < until.UnixNano() {
				lateness = append(lateness, time.Duration(at)%period)
			}
		}
		expect("runs", len(lateness), n*ticks)
		return result{Value: percentile(lateness, 99)}
	}
}

// staggered spreads the schedules evenly over their period of a second, and measures their second
// and third runs.
func staggered(open openScheduler) func(site) result {
	return func(site) result {
		n := scaled(10_000)
		var runs atomic.Int64
		s := open(n)
		first := time.Now().Add(500 * time.Millisecond)
		for i := range n {
			offset := time.Duration(i) * time.Second / time.Duration(n)
			s.every(strconv.Itoa(i), time.Second, first.Add(offset), func() { runs.Add(1) })
		}
		s.start()
		defer s.stop()
		time.Sleep(time.Until(first) + time.Second)
		restartProfile()
		cpuBefore, runsBefore := cpuTime(), runs.Load()
		time.Sleep(2 * time.Second)
		cpu, ran := cpuTime()-cpuBefore, float64(runs.Load()-runsBefore)
		expect("nine runs in ten were on time", ran >= 0.9*2*float64(n), true)
		return result{Value: cpu.Seconds() * 1e6 / ran}
	}
}

// yearlySpec returns one of 86,400 cron expressions, none of which is due for months.
func yearlySpec(i int) string {
	month := (time.Now().Month()+5)%12 + 1
	return fmt.Sprintf("%d %d %d 1 %d *", i/1440%60, i/24%60, i%24, month)
}

func yearlySchedules(n int) (names, specs []string) {
	for i := range n {
		names, specs = append(names, strconv.Itoa(i)), append(specs, yearlySpec(i))
	}
	return names, specs
}

// churn includes the stop, so that no library leaves work for after the clock is read.
func churn(open openScheduler, size int) func(site) result {
	return func(site) result {
		n := scaled(size)
		names, specs := yearlySchedules(n)
		removers := make([]func(), n)
		s := open(n)
		s.start()
		began := time.Now()
		for i := range n {
			removers[i] = s.cron(names[i], specs[i], func() {})
		}
		for _, remove := range removers {
			remove()
		}
		expect("schedules left", s.count(), 0)
		s.stop()
		return result{Value: inMilliseconds(time.Since(began))}
	}
}

func idleMemory(open openScheduler) func(site) result {
	return func(site) result {
		n := scaled(100_000)
		names, specs := yearlySchedules(n)
		before := liveBytes()
		s := open(n)
		for i := range n {
			s.cron(names[i], specs[i], func() {})
		}
		s.start()
		defer s.stop()
		time.Sleep(window() / 2) // for each to plan its first run
		grown := liveBytes() - before
		runtime.KeepAlive(names)
		runtime.KeepAlive(specs)
		expect("schedules", s.count(), n)
		return result{Value: grown / float64(n) / 1e3}
	}
}
