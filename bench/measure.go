package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// This file has the tools that measurements of every kind use.

var (
	background = context.Background()
	quiet      = slog.New(slog.DiscardHandler)
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// expect fails the measurement unless the work came out right.
func expect[T comparable](what string, got, want T) {
	if got != want {
		panic(fmt.Sprintf("%s: got %v, want %v", what, got, want))
	}
}

// scaled applies -scale to a size.
func scaled(n int) int { return max(int(float64(n)**scale), 2) }

// window is how long a rate is measured.
func window() time.Duration {
	return max(time.Duration(float64(time.Second)**scale), 50*time.Millisecond)
}

// warmUp is how long a client works before its window, to open connections and prepare statements.
func warmUp() time.Duration { return window() / 4 }

// callFor has some callers call do again and again for about the given time, each at least once. The
// calls are numbered from first. It returns how many there were, and how long until the last returned.
func callFor(length time.Duration, callers, first int, do func(n int)) (calls int, took time.Duration) {
	var begun atomic.Int64
	var over atomic.Bool
	var running sync.WaitGroup
	began := time.Now()
	time.AfterFunc(length, func() { over.Store(true) })
	for range callers {
		running.Go(func() {
			for more := true; more; more = !over.Load() {
				do(first + int(begun.Add(1)) - 1)
			}
		})
	}
	running.Wait()
	return int(begun.Load()), time.Since(began)
}

// callRate returns how often a second some callers get through do, once they have warmed up.
func callRate(callers int, do func(n int)) float64 {
	warm, _ := callFor(warmUp(), callers, 0, do)
	restartProfile()
	calls, took := callFor(window(), callers, warm, do)
	return float64(calls) / took.Seconds()
}

// callEach divides the calls of do, for 0 to n-1, among some callers.
func callEach(n, callers int, do func(i int)) {
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := caller; i < n; i += callers {
				do(i)
			}
		})
	}
	running.Wait()
}

// waitUntil polls. It needs no limit, since the parent process ends a measurement that hangs.
func waitUntil(done func() bool) {
	for !done() {
		time.Sleep(3 * time.Millisecond)
	}
}

func timeOf(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func rate(n int, took time.Duration) result { return result{Value: float64(n) / took.Seconds()} }

func inMilliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

// percentile returns a percentile of the samples in milliseconds.
func percentile(samples []time.Duration, p int) float64 {
	slices.Sort(samples)
	return inMilliseconds(samples[len(samples)*p/100])
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// liveBytes returns the memory that this process holds in its heap and its stacks.
func liveBytes() float64 {
	runtime.GC()
	runtime.GC() // the first only moves what is in a sync.Pool to its victim cache
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// watchHeap returns a function, to be called once, that gives the most bytes that a collection has found
// live meanwhile.
func watchHeap() (peak func() uint64) {
	result := make(chan uint64)
	go func() {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		var most uint64
		for {
			metrics.Read(live)
			most = max(most, live[0].Value.Uint64())
			select {
			case result <- most:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	return func() uint64 { return <-result }
}
