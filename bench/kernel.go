//go:build unix

package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/belfry-go/belfry"
)

func init() {
	suites["burst"] = func() {
		compare("10,000 schedules due at once: p99 start lateness", "ms",
			contender{"belfry", 0, burst(newBelfry, 10_000, 1, 5)},
			contender{"robfig", 2, burst(newRobfig, 10_000, 1, 5)},
			contender{"netresearch", 0, burst(newNetresearch, 10_000, 1, 5)},
			contender{"gocron", 10, burst(newGocron, 10_000, 1, 5)})
	}
	suites["burst-large"] = func() {
		compare("100,000 schedules due at once: p99 start lateness", "ms",
			contender{"belfry", 0, burst(newBelfry, 100_000, 2, 3)},
			contender{"robfig", 1, burst(newRobfig, 100_000, 2, 3)},
			contender{"netresearch", 1, burst(newNetresearch, 100_000, 2, 3)},
			contender{"gocron", 1, burst(newGocron, 100_000, 2, 3)})
	}
	suites["cpu"] = func() {
		compare("10,000 staggered schedules: CPU per run", "µs",
			contender{"belfry", 0, staggered(newBelfry, 10_000)},
			contender{"robfig", 0, staggered(newRobfig, 10_000)},
			contender{"netresearch", 0, staggered(newNetresearch, 10_000)},
			contender{"gocron", 2, staggered(newGocron, 10_000)})
	}
	suites["churn"] = func() {
		// robfig and gocron take time quadratic in the number of schedules, so they get only the small size.
		compare("Add, then remove, 5,000 schedules while running", "ms",
			contender{"belfry", 0, churn(newBelfry, 5_000, 24)},
			contender{"robfig", 0, churn(newRobfig, 5_000, 24)},
			contender{"netresearch", 0, churn(newNetresearch, 5_000, 24)},
			contender{"gocron", 0, churn(newGocron, 5_000, 24)})
		for _, specs := range []int{24, 86_400} {
			compare(fmt.Sprintf("Add, then remove, 100,000 schedules while running, with %d different expressions", specs), "ms",
				contender{"belfry", 0, churn(newBelfry, 100_000, specs)},
				contender{"netresearch", 2, churn(newNetresearch, 100_000, specs)})
		}
	}
	suites["memory"] = func() {
		compare("Memory per idle schedule, of 100,000 (target: at most 5 KB)", "KB",
			contender{"belfry", 0, idleMemory(newBelfry)},
			contender{"belfry, after 20 runs", 0, memoryAfterRuns},
			contender{"robfig", 0, idleMemory(newRobfig)},
			contender{"netresearch", 0, idleMemory(newNetresearch)},
			contender{"gocron", 0, idleMemory(newGocron)})
	}
}

// burst has n schedules fire together every few seconds, and measures some ticks after the first.
// A run counts as late from the latest tick, which flatters a library that falls a whole one behind.
func burst(open func(int) scheduler, n, seconds, ticks int) func() result {
	return func() result {
		period := time.Duration(seconds) * time.Second
		starts := make([]int64, n*(ticks+4))
		var next atomic.Int64
		s := open(n)
		for i := range n {
			s.cron(strconv.Itoa(i), fmt.Sprintf("*/%d * * * * *", seconds), func() {
				if now, i := time.Now().UnixNano(), next.Add(1)-1; int(i) < len(starts) {
					starts[i] = now
				}
			})
		}
		s.start()
		from := time.Now().Truncate(period).Add(2 * period)
		until := from.Add(time.Duration(ticks) * period)
		time.Sleep(time.Until(until) - period/10)
		s.stop()

		var late []time.Duration
		for _, at := range starts {
			if at >= from.UnixNano() && at < until.UnixNano() {
				late = append(late, time.Duration(at)%period)
			}
		}
		r := result{value: p99(late)}
		if len(late) < n*ticks {
			r.note = fmt.Sprintf("dropped %.1f%% of runs", 100-100*float64(len(late))/float64(n*ticks))
		}
		return r
	}
}

// staggered spreads n schedules evenly over their period of a second.
func staggered(open func(int) scheduler, n int) func() result {
	return func() result {
		var runs atomic.Int64
		s := open(n)
		first := time.Now().Add(time.Second)
		for i := range n {
			s.every(strconv.Itoa(i), time.Second, first.Add(time.Duration(i)*time.Second/time.Duration(n)), func() { runs.Add(1) })
		}
		s.start()
		defer s.stop()
		time.Sleep(time.Until(first) + time.Second)
		cpu, before := cpuTime(), runs.Load()
		time.Sleep(3 * time.Second)
		return result{value: (cpuTime() - cpu).Seconds() * 1e6 / float64(runs.Load()-before)}
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// yearly returns n names, and for each an expression that is not due for months.
func yearly(n, different int) (names, specs []string) {
	month := (time.Now().Month()+5)%12 + 1
	for i := range n {
		at := i % different
		names = append(names, strconv.Itoa(i))
		specs = append(specs, fmt.Sprintf("%d %d %d 1 %d *", at/1440, at/24%60, at%24, month))
	}
	return names, specs
}

// churn includes the stop, so that no library leaves work for after the clock is read.
func churn(open func(int) scheduler, n, different int) func() result {
	return func() result {
		names, specs := yearly(n, different)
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
		s.stop()
		return result{value: time.Since(began).Seconds() * 1e3}
	}
}

func idleMemory(open func(int) scheduler) func() result {
	const n = 100_000
	return func() result {
		names, specs := yearly(n, 86_400)
		before := liveBytes()
		s := open(n)
		for i := range n {
			s.cron(names[i], specs[i], func() {})
		}
		s.start()
		defer s.stop()
		time.Sleep(500 * time.Millisecond)
		grown := liveBytes() - before
		runtime.KeepAlive(names)
		runtime.KeepAlive(specs)
		return result{value: grown / float64(n) / 1e3}
	}
}

// memoryAfterRuns counts what runs leave behind: a full list of recent ones, and a grown stack.
func memoryAfterRuns() result {
	const n = 100_000
	names, specs := yearly(n, 86_400)
	before := liveBytes()
	var pending sync.WaitGroup
	s := must(belfry.New(belfry.Options{Logger: quiet}))
	job := func(ctx context.Context, run belfry.ScheduledRun) error {
		if _ = fmt.Sprint(run); run.Sequence < 20 { // as deep a call as a job's first line of logging
			return s.RunNow(ctx, run.Name)
		}
		pending.Done()
		return nil
	}
	pending.Add(n)
	for i := range n {
		check(s.Add(belfry.ScheduleDefinition{Name: names[i], Trigger: belfry.Cron(specs[i]), Job: job}))
		check(s.RunNow(context.Background(), names[i]))
	}
	check(s.Start(context.Background()))
	defer s.Close()
	pending.Wait()
	time.Sleep(500 * time.Millisecond)
	grown := liveBytes() - before
	runtime.KeepAlive(names)
	runtime.KeepAlive(specs)
	return result{value: grown / n / 1e3}
}

func liveBytes() float64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}
