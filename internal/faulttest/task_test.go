//go:build unix

package faulttest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// TestTasksUnderFaults is described in docs/fault-tests.md.
func TestTasksUnderFaults(t *testing.T) {
	if *long == 0 {
		OnEach(t, []Kind{SQLite, Postgres}, func(t *testing.T, store *Store) {
			config := workerConfig{Lease: time.Second, Schedules: 2, Bulk: 5, Pace: time.Second, Slots: 12, Queues: 5000, Padding: 200_000}
			if store.Kind == SQLite { // under the race detector, more load would cost leases without any fault
				config.Pace, config.Deaf = 3*time.Second, true
			}
			tormentTasks(t, store, config)
		})
		return
	}
	for _, kind := range SQLKinds {
		t.Run(string(kind), func(t *testing.T) {
			tormentTasks(t, StartStore(t, kind), workerConfig{
				Lease: 3 * time.Second, Schedules: 4, Bulk: 2000, Pace: 600 * time.Millisecond, Slots: 256, Queues: 5000, Padding: 1_000_000,
			})
		})
	}
}

const distantMember = 2

const calm = 10 * time.Second // between the rounds of the long form

func createLedger(t *testing.T, client *Client) {
	_, err := client.SQL.ExecContext(t.Context(), "CREATE TABLE ledger (task bigint, step integer)")
	check(t, err)
}

func tormentTasks(t *testing.T, store *Store, config workerConfig) {
	createLedger(t, connect(t, store.Address))
	runs, tasks, began := newHistory(), newTaskHistory(t), time.Now()
	start := func(member int, a Address) *Process {
		config.Store, config.Skew = a, Skews[member]
		config.Life++
		addRun := runs.begin(member)
		return workerRole.Start(t, config, func(r workerReport) {
			if r.Run.What != "" {
				addRun(r.Run)
			} else {
				tasks.add(member, r.Task)
			}
		})
	}
	fleet := StartFleet(t, store, start)
	fleet.MoveAway(distantMember, distance, slowLink)
	Await(t, tasks.working(1))
	rng := rand.New(rand.NewPCG(*seed, 0))
	for round := 0; round == 0 || tasks.count() < *long || tasks.untested() != "" && round < 10; round++ {
		fleet.Torment(rng, config.Lease, func() int { return rng.IntN(len(Skews)) })
		if *long > 0 {
			time.Sleep(calm) // or most members would spend the whole run in calls that hang
			t.Logf("%d tasks after %v", tasks.count(), time.Since(began).Round(time.Second))
		}
	}
	if *long > 0 { // a call into a black hole takes 15 s to give up, which is too long for the short form
		healed, tasksWork, schedulesWork := time.Now(), tasks.working(len(Skews)), runs.working(config.Schedules)
		Await(t, tasksWork)
		Await(t, schedulesWork)
		t.Logf("all working %v after the last fault", time.Since(healed).Round(100*time.Millisecond))
	}
	Await(t, tasks.working(1))
	fleet.Stop()

	// One more process, which adds nothing, works off what the fleet has left.
	config.Bulk, config.Schedules = 0, 0
	client, last := connect(t, store.Address), start(0, store.Address)
	Await(t, func() error { return unfinished(t, client.Tasks) })
	last.Stop()
	took := time.Since(began)

	var fed []occurrence
	eachRecord(t, client.Tasks, func(r *driver.Record) {
		if r.Kind == orderKind.Name() {
			tasks.verifyRecord(r)
			return
		}
		var o occurrence
		check(t, json.Unmarshal(r.Payload, &o))
		if fed = append(fed, o); r.State != workload.Completed {
			tasks.fail("the task of %+v is %v", o, r.State)
		}
	})
	tasks.verifyStories(readLedger(t, client))
	tally, abandoned := runs.verifyRuns(t), runs.verifyLedger(t, fed)
	t.Logf("%s, seed %d: %d tasks acknowledged in %v\nfaults: %v\ntasks: %v\nschedules: %d tasks fed, %d abandoned, runs %+v",
		store.Kind, *seed, tasks.acknowledged, took.Round(time.Second), fleet, tasks.counts, len(fed), abandoned, tally)
	if what := tasks.untested(); what != "" {
		t.Errorf("nothing was %s, so that was not tested", what)
	}
}

// unfinished returns an error if any task is.
func unfinished(t *testing.T, store workload.Store) error {
	counts, err := store.Counts(t.Context(), "")
	for _, c := range counts {
		if !c.State.Terminal() {
			return fmt.Errorf("these tasks do not finish: %+v", c)
		}
	}
	return err
}

// eachRecord reads a store that nobody writes to, and checks its counts on the way.
func eachRecord(t *testing.T, store workload.Store, visit func(*driver.Record)) {
	t.Helper()
	found := map[driver.Group]int{}
	for f := (driver.Filter{Limit: 1000}); ; {
		records, err := store.List(t.Context(), f)
		check(t, err)
		if len(records) == 0 {
			break
		}
		ids := make([]workload.TaskID, len(records))
		for i, r := range records {
			ids[i], f.Before = r.ID, r.ID
			found[r.Group()]++
		}
		records, _, err = store.Get(t.Context(), ids, driver.WithPayload|driver.WithResult)
		check(t, err)
		for i := range records {
			visit(&records[i])
		}
	}
	counts, err := store.Counts(t.Context(), "")
	check(t, err)
	for _, c := range counts {
		found[c.Group] -= c.Tasks
	}
	for group, missing := range found {
		if missing != 0 {
			t.Errorf("the store's count of %+v is off by %d", group, -missing)
		}
	}
}

func readLedger(t *testing.T, client *Client) map[int64][taskSteps + 1]int {
	rows, err := client.SQL.QueryContext(t.Context(), "SELECT task, step FROM ledger")
	check(t, err)
	defer rows.Close()
	ledger := map[int64][taskSteps + 1]int{}
	for rows.Next() {
		var task, step int64
		check(t, rows.Scan(&task, &step))
		steps := ledger[task]
		steps[step]++
		ledger[task] = steps
	}
	check(t, rows.Err())
	return ledger
}
