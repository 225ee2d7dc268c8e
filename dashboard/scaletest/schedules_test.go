package scaletest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/dashboard"
)

func BenchmarkSchedules(b *testing.B) {
	for _, scope := range []string{"local", "exclusive"} {
		b.Run(scope, func(b *testing.B) {
			s := manySchedules(b, scope == "exclusive")
			h := open(dashboard.Options{Scheduler: s})
			list := page{"list", "/", "100,00"} // and one more while starts are timed
			timePages(b, h, list,
				page{"search", "/?q=TENANT+99", "tenant:99"},
				page{"timeline", "/timeline", "100,000"},
				page{"one", "/schedule?name=tenant:500", "boom"})
			timeStarts(b, h, list, func(b *testing.B) []time.Duration { return lateness(b, s) })
		})
	}
}

// manySchedules returns 100,000 that have each run once, and of which one in a hundred failed.
func manySchedules(b *testing.B, exclusive bool) *belfry.Scheduler {
	defs := make([]belfry.ScheduleDefinition, 100_000)
	var ran sync.WaitGroup
	ran.Add(len(defs))
	for i := range defs {
		defs[i] = belfry.ScheduleDefinition{
			Name: fmt.Sprint("tenant:", i), Group: "tenants", Trigger: belfry.FixedRate(time.Hour), Exclusive: exclusive,
			Job: func(context.Context, belfry.ScheduledRun) error {
				if ran.Done(); i%100 == 0 {
					return errors.New("boom")
				}
				return nil
			},
		}
	}
	s, err := belfry.New(belfry.Options{Logger: quiet, Guard: belfry.NewMemoryGuard(nil)}, defs...)
	must(b, err)
	must(b, s.Start(b.Context()))
	b.Cleanup(func() { must(b, s.Close()) })
	ran.Wait()
	time.Sleep(2 * time.Second) // for the last runs to be recorded
	return s
}

// lateness adds a schedule that is due every 10 ms, and returns how late each of its runs started.
func lateness(b *testing.B, s *belfry.Scheduler) (times []time.Duration) {
	const period = 10 * time.Millisecond
	late := make(chan time.Duration, 1000)
	var previous time.Time
	must(b, s.Add(belfry.ScheduleDefinition{
		Name: "tick", Trigger: belfry.FixedRate(period),
		Job: func(_ context.Context, run belfry.ScheduledRun) error {
			if !previous.IsZero() { // a run that is over a period late has a later DueAt, which would hide that
				late <- time.Since(previous.Add(period))
			}
			previous = run.DueAt
			return nil
		},
	}))
	for b.Loop() {
		times = append(times, <-late)
	}
	must(b, s.Remove("tick"))
	return times
}
