//go:build unix

package faulttest

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
)

type countingGuard struct {
	belfry.Guard
	loads, swaps atomic.Int64
}

func (g *countingGuard) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	g.loads.Add(1)
	return g.Guard.Load(ctx, names)
}

func (g *countingGuard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	g.swaps.Add(1)
	return g.Guard.Swap(ctx, writes)
}

// The suite fleet-idle in bench counts the same for 20,000 schedules on real stores.
func TestIdleSchedulesCostOneReadEveryHalfMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := &countingGuard{Guard: belfry.NewMemoryGuard(nil)}
		defs := make([]belfry.ScheduleDefinition, 2000)
		for i := range defs {
			defs[i] = belfry.ScheduleDefinition{
				Name: fmt.Sprint(i), Trigger: belfry.Cron("@daily"), Exclusive: true,
				Job: func(context.Context, belfry.ScheduledRun) error { return nil },
			}
		}
		s, err := belfry.New(belfry.Options{Guard: guard, Logger: silent}, defs...)
		check(t, err)
		defer s.Close()
		check(t, s.Start(t.Context()))
		time.Sleep(time.Second)
		loads, swaps := guard.loads.Load(), guard.swaps.Load()
		time.Sleep(5 * time.Minute)
		if loads, swaps = guard.loads.Load()-loads, guard.swaps.Load()-swaps; loads != 10 || swaps != 0 {
			t.Errorf("five idle minutes took %d loads and %d swaps, want 10 and 0", loads, swaps)
		}
	})
}
