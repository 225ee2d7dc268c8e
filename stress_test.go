package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
)

// A hang shows as a deadlock of the bubble, and a leak as a goroutine that outlives it.
func TestEveryMethodAtOnce(t *testing.T) {
	for seed := range 12 {
		synctest.Test(t, func(t *testing.T) { stress(t, seed) })
	}
}

func stress(t *testing.T, seed int) {
	var s *belfry.Scheduler
	var running [6]atomic.Int32
	var call func(ctx context.Context)
	var runs atomic.Int32

	define := func() def {
		i := rand.IntN(len(running))
		d := def{
			Name: fmt.Sprint(i), Group: []string{"", "g"}[i%2], Exclusive: rand.IntN(2) == 0, Timeout: rand.N(2 * ms),
			Trigger: []belfry.Trigger{belfry.FixedRate(ms), belfry.FixedDelay(ms), belfry.Cron("@every 2ms")}[rand.IntN(3)],
			Retry:   belfry.RetryPolicy{MaxAttempts: 2, Backoff: ms / 10},
			CatchUp: rand.IntN(4) == 0,
		}
		d.Job = func(ctx context.Context, _ belfry.ScheduledRun) error {
			defer running[i].Add(-1)
			if runs.Add(1); running[i].Add(1) > 1 {
				t.Errorf("seed %d: two runs of %d overlap", seed, i)
			}
			time.Sleep(rand.N[time.Duration](3) * ms)
			call(ctx)
			if rand.IntN(10) == 0 {
				runtime.Goexit()
			}
			return []error{nil, errBoom}[rand.IntN(2)]
		}
		return d
	}
	ending := time.Now().Add(150 * ms)
	call = func(ctx context.Context) {
		name := fmt.Sprint(rand.IntN(len(running)))
		calls := []func() error{
			func() error { return s.Start(ctx) },
			func() error { return s.Add(define()) },
			func() error { return s.Add(define()) },
			func() error { return s.Update(define()) },
			func() error { return s.Remove(name) },
			func() error { return s.Sync("g", define(), define()) },
			func() error { return s.Forget(ctx, name) },
			func() error { return errors.Join(s.Pause(ctx, name), s.Resume(ctx, name)) },
			func() error { return s.RunNow(ctx, name) },
			func() error { return s.Backfill(ctx, name, time.Now().Add(-4*ms), time.Now()) },
			func() error {
				_, err := s.Runs(ctx, name, 0)
				return errors.Join(err, s.CancelBackfill(ctx, name), s.Refresh(ctx))
			},
			func() error { s.State(name); s.Definition(name); s.States(); return errors.Join(s.Alive(), s.Ready()) },
			func() error { return errors.New(belfry.Describe(s).String()) },
		}
		if time.Now().After(ending) {
			calls = append(calls, func() error { return s.Stop(ctx) }, func() error { return s.Drain(ctx) }, func() error { return s.Run(ctx) })
		}
		_ = calls[rand.IntN(len(calls))]() // most names are taken, or missing, half of the time
	}

	s, err := belfry.New(options{
		Guard: belfry.NewMemoryGuard(nil), Logger: quiet, GroupLimits: map[string]int{"g": 2},
		OnEvent: func(e belfry.Event) {
			if e.Kind == belfry.EventFailed {
				call(within(t, second))
			}
		},
	})
	must(t, err)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 160 {
				time.Sleep(ms)
				call(within(t, second))
			}
			must(t, s.Close())
		})
	}
	callers.Wait()
	equal(t, "jobs ran", runs.Load() > 20, true)
	equal(t, "phase", belfry.Describe(s).Phase, "stopped")
}

func liveBytes() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

// wantFlat does a tenth of the work, then the rest, and checks that the rest left nothing behind.
func wantFlat(t *testing.T, tenth func()) {
	t.Helper()
	tenth()
	synctest.Wait()
	before := liveBytes()
	for range 9 {
		tenth()
	}
	synctest.Wait()
	if grown := liveBytes() - before; grown > 512<<10 {
		t.Errorf("memory grew by %d KiB", grown>>10)
	}
}

func TestMemoryIsFlatOverAMillionRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := belfry.New(options{Logger: quiet, Guard: belfry.NewMemoryGuard(nil)},
			def{Name: "exclusive", Trigger: belfry.FixedRate(10 * second), Job: fail, Exclusive: true, Timeout: hour})
		must(t, err)
		for i := range 20 {
			must(t, s.Add(def{Name: fmt.Sprint(i), Trigger: belfry.FixedRate(second), Job: succeed}))
		}
		must(t, s.Start(bg))
		defer s.Close()
		wantFlat(t, func() { time.Sleep(5000 * second) })
		equal(t, "runs of each", stateOf(t, s, "0").Count(belfry.Succeeded), 50_001)
	})
}

func TestMemoryIsFlatOverAHundredThousandSchedules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := belfry.New(options{Logger: quiet})
		must(t, err)
		must(t, s.Start(bg))
		defer s.Close()
		triggers, n := []belfry.Trigger{belfry.Cron("@daily"), belfry.FixedRate(hour)}, 0
		wantFlat(t, func() {
			for range 10_000 {
				n++
				name := fmt.Sprint(n)
				must(t, s.Add(def{Name: name, Group: name, Trigger: triggers[n%2], Job: succeed}))
				if n%10 == 1 {
					synctest.Wait()
				}
				must(t, s.Remove(name))
			}
		})
	})
}
