package main_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/redisguard"
	"github.com/belfry-go/belfry/workload"
)

type schedulePage struct {
	Schedules []struct {
		Name, Type string
		Paused     bool
	}
	Next string
}

// leapDays is a range with three occurrences of yearly.
var leapDays = []string{"--from", "2012-02-29", "--until", "2024-02-29"}

func TestExclusiveSchedules(t *testing.T) {
	onAllStores(t, func(t *testing.T, f fleet) {
		const name = "nightly report"
		host := f.host(func(_ context.Context, run belfry.ScheduledRun) error {
			if run.Backfill == "" {
				return errors.New(unruly)
			}
			return nil
		}, name)
		state := func() belfry.ScheduleState {
			must(t, host.Refresh(t.Context()))
			state, _ := host.State(name)
			return state
		}

		contains(t, f.ok("schedules"), "nightly report exclusive EU West 0 0 29 2 * waiting", "-02-29 00:00:00 UTC")
		f.fails(`did you mean "nightly report"?`, "schedules", "pause", name, "Nightly Report")
		equal(t, "the pause after a wrong name", state().Paused, false)
		f.ok("schedules", "pause", name+" ")
		equal(t, "the pause", state().Paused, true)
		equal(t, "the pause in JSON", decode[schedulePage](f.shell, "schedules", "resume", name).Schedules[0].Paused, false)
		equal(t, "the pause after resume", state().Paused, false)

		f.ok("schedules", "run", name)
		eventually(t, "the run has failed", func() bool { return state().Fleet.Last.Outcome == belfry.Failed })
		contains(t, f.ok("schedules", "show", name), "State failing", "Last failure failed", `a\x1b[2J`)

		backfill := append([]string{"schedules", "backfill", name}, leapDays...)
		contains(t, f.fails("nothing was changed", backfill...), "for 3 occurrences from 2012-02-29 00:00:00 UTC")
		equal(t, "the backfill without consent", state().Backfill, nil)
		f.ok(append(backfill, "--yes")...)
		eventually(t, "the backfill has ended", func() bool { return state().Backfill == nil })
		contains(t, f.ok("schedules", "runs", name), "2012-02-29", "2020-02-29", "succeeded 1 web-1 backfill", "failed 1 web-1 manual")

		must(t, host.Close()) // so that nobody works off the next backfill
		f.ok(append(backfill, "--yes")...)
		contains(t, f.ok("schedules", "show", name), "backfilling", "0 of 3 done")
		f.ok("schedules", "cancel-backfill", name)
		lacks(t, f.ok("schedules", "show", name), "backfilling")
	})
}

// cutOff is a guard whose writes can be made to fail, which to others looks as if its instance had died.
type cutOff struct {
	belfry.Guard
	down atomic.Bool
}

func (g *cutOff) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	if g.down.Load() {
		return nil, errors.New("cut off")
	}
	return g.Guard.Swap(ctx, writes)
}

func TestClaimOfADeadInstance(t *testing.T) {
	t.Parallel()
	f := sqliteFleet(t)
	guard := &cutOff{Guard: f.guard}
	s, err := belfry.New(belfry.Options{Guard: guard, Logger: quiet, Instance: "web-1"})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	must(t, s.Add(belfry.ScheduleDefinition{
		Name: "report", Trigger: belfry.FixedRate(time.Second), Exclusive: true, Lease: time.Second,
		Job: func(context.Context, belfry.ScheduledRun) error {
			guard.down.Store(true)
			<-t.Context().Done()
			return nil
		},
	}))
	must(t, s.Start(t.Context()))
	eventually(t, "the claim has ended", func() bool { return strings.Contains(f.ok("schedules"), "owner silent") })
	contains(t, f.ok("schedules", "show", "report"), "web-1 stopped renewing its claim")
	guard.down.Store(false)
}

func TestStoredSchedules(t *testing.T) {
	onSQLStores(t, func(t *testing.T, f fleet) {
		ctx := t.Context()
		must(t, mail.Schedule(ctx, f.tasks, "digest", yearly, "hello", workload.ScheduleOptions{Group: "acme"}))
		get := func() workload.StoredSchedule {
			stored, err := f.tasks.Schedules().Get(ctx, "digest")
			must(t, err)
			return stored
		}
		f.ok("schedules", "pause", "digest")
		equal(t, "the pause", get().Paused, true)
		contains(t, f.ok("schedules", "--group", "acme"), "digest stored acme 0 0 29 2 * paused")
		f.ok("schedules", "resume", "digest")
		equal(t, "the pause after resume", get().Paused, false)

		f.ok("schedules", "backfill", "digest", "--from", "2000-01-01", "--yes")
		contains(t, f.ok("schedules", "show", "digest"), "State backfilling", "done, from 2000-01-01")
		f.ok("schedules", "cancel-backfill", "digest")
		equal(t, "the canceled backfill", get().Backfill, nil)

		f.ok("schedules", "run", "digest")
		waiting := f.start(append([]string{"schedules", "backfill", "digest", "--yes", "--wait"}, leapDays...)...)
		waiting.await("0 of 3 done")
		equal(t, "the number of tasks before any worker has started", f.count(workload.Filter{}), 0)
		must(t, mail.Handle(f.tasks, func(context.Context, *workload.Task, string) (string, error) { return "", nil }))
		must(t, f.tasks.Start(ctx))
		waiting.await("The backfill has ended")
		eventually(t, "the four runs are recorded", func() bool {
			runs, _ := f.tasks.Schedules().Runs(ctx, "digest", 0)
			return len(runs) == 4
		})
		contains(t, f.ok("schedules", "runs", "digest"), "2016-02-29", "backfill, task ", "manual, task ")
	})
}

func TestBothTypesOfSchedule(t *testing.T) {
	t.Parallel()
	f := sqliteFleet(t)
	f.host(succeed, "a", "both")
	must(t, mail.Schedule(t.Context(), f.tasks, "both", yearly, "", workload.ScheduleOptions{}))
	must(t, mail.Schedule(t.Context(), f.tasks, "workdays", yearly, "", workload.ScheduleOptions{Calendar: "office", Shift: belfry.Later}))

	f.fails("add --exclusive or --stored", "schedules", "pause", "both")
	f.ok("schedules", "pause", "both", "--stored")
	first := decode[schedulePage](f.shell, "schedules", "list", "--limit", "2")
	equal(t, "the first page", fmt.Sprint(first), "{[{a exclusive false} {both exclusive false} {both stored true}] both}")
	contains(t, f.ok("schedules", "--after", first.Next), "workdays stored - 0 0 29 2 * @workdays later waiting")
	equal(t, "the list by prefix", fmt.Sprint(decode[schedulePage](f.shell, "schedules", "list", "b", "--exclusive")), "{[{both exclusive false}] }")
	contains(t, f.ok("__complete", "schedules", "pause", "wor"), "workdays :4")

	f.fails("there is no schedule", "schedules", "show", unruly)
	f.fails("has no occurrence from", "schedules", "backfill", "a", "--from", "2021-01-01", "--until", "2022-01-01", "--yes")
	f.fails("is in the future", "schedules", "backfill", "a", "--from", "1h", "--until", "2999-01-01")
	f.fails("is not before --until", "schedules", "backfill", "a", "--from", "1h", "--until", "2h")
}

func TestRedisCluster(t *testing.T) {
	t.Parallel()
	cluster, err := testserver.StartRedisCluster()
	testserver.Check(t, err)
	t.Cleanup(cluster.Close)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	t.Cleanup(func() { client.Close() })
	f := fleet{shell: newShell(t), guard: redisguard.New(client, redisguard.Options{})}
	f.db = "redis://" + cluster.Addrs()[0]

	names := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	f.host(succeed, names...)
	equal(t, "the number of schedules, given one node", len(decode[schedulePage](f.shell, "schedules").Schedules), len(names))
}
