package upgradetest_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

var launched = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func TestSchedulesGoOn(t *testing.T) {
	guards := map[string]func(*testing.T) belfry.Guard{
		"sqlite":   func(t *testing.T) belfry.Guard { return openSQLite(t).guard },
		"postgres": func(t *testing.T) belfry.Guard { return openPostgres(t).guard },
		"redis":    openRedis,
	}
	for name, open := range guards {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkSchedules(t, open(t))
		})
	}
}

// checkSchedules hosts the old release's schedules. Each has one occurrence, which is long past.
func checkSchedules(t *testing.T, guard belfry.Guard) {
	ctx := patience(t)
	var mu sync.Mutex
	var runs []string
	var schedules []belfry.ScheduleDefinition
	for _, name := range []string{"succeeded é", "failed", "paused", "requested", "stopped", "crashed"} {
		schedules = append(schedules, belfry.ScheduleDefinition{
			Name: name, Trigger: belfry.Once(launched), Exclusive: true, Recover: true,
			Job: func(_ context.Context, run belfry.ScheduledRun) error {
				mu.Lock()
				defer mu.Unlock()
				if run.Manual {
					runs = append(runs, run.Name+" by request")
				} else {
					runs = append(runs, fmt.Sprint(run.Name, ", attempt ", run.Attempt, " of ", run.DueAt.UTC().Format(time.DateTime)))
				}
				return nil
			},
		})
	}
	s := closing(t, must(belfry.New(belfry.Options{Guard: guard, Instance: "new", Logger: quiet}, schedules...)))
	ok(s.Start(ctx))

	await := func(name, what string, holds func(belfry.ScheduleState) bool) belfry.ScheduleState {
		for ctx.Err() == nil {
			if state, _ := s.State(name); state.Fleet != nil && holds(state) {
				return state
			}
			time.Sleep(time.Millisecond)
		}
		t.Fatalf("%q never %s", name, what)
		return belfry.ScheduleState{}
	}
	for _, name := range []string{"requested", "stopped", "crashed"} {
		await(name, "ran", func(s belfry.ScheduleState) bool { return s.Fleet.Last.Instance == "new" })
	}
	await("paused", "showed its pause", func(s belfry.ScheduleState) bool { return s.Paused })
	for name, want := range map[string][]any{
		"succeeded é": {launched, "old", belfry.Succeeded, "<nil>"},
		"failed":      {launched, "old", belfry.Failed, "no such file"},
	} {
		last := await(name, "showed its last run", func(s belfry.ScheduleState) bool { return s.Fleet.Last.Attempt > 0 }).Fleet.Last
		equal(t, name, []any{last.DueAt.UTC(), last.Instance, last.Outcome, fmt.Sprint(last.Err)}, want)
	}
	ok(s.Drain(ctx))
	slices.Sort(runs)
	equal(t, "runs", runs, []string{
		"crashed, attempt 2 of 2026-01-02 03:04:05", "requested by request", "stopped, attempt 2 of 2026-01-02 03:04:05",
	})
}
