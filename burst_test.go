package belfry_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
)

// A burst can start a run before the schedule's own goroutine has had its first turn. With one
// processor that is the usual order.
func TestARunThatABurstStartsJustAfterStartIsRecorded(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for range 10 {
		var s *belfry.Scheduler
		var started, succeeded atomic.Int64
		defs := make([]def, 300)
		for i := range defs {
			defs[i] = def{Name: fmt.Sprint(i), Trigger: belfry.Cron("* * * * * *"), Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
				started.Add(1)
				return s.Drain(ctx)
			}}
		}
		clock := clockwork.NewFakeClockAt(epoch)
		s, err := belfry.New(options{Clock: clock, Logger: quiet, OnEvent: func(e belfry.Event) {
			if e.Outcome == belfry.Succeeded {
				succeeded.Add(1)
			}
		}}, defs...)
		must(t, err)
		must(t, s.Start(bg))
		clock.Advance(second)
		for started.Load() == 0 {
			runtime.Gosched()
		}
		must(t, s.Drain(bg))
		equal(t, "runs that were reported", succeeded.Load(), started.Load())
	}
}
