//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/workload"
)

const (
	soakSampling  = 2 * time.Second
	soakCalm      = time.Minute // between rounds of faults
	soakRetention = 30 * time.Second
)

// soakRole is a worker that reports only its own size, and how much it has done since it last did.
var soakRole = NewRole("soak", func(ctx context.Context, c workerConfig, report func(readings)) error {
	var mu sync.Mutex
	done := readings{}
	go func() {
		for range time.Tick(soakSampling) {
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			files, _ := os.ReadDir("/dev/fd")
			mu.Lock()
			r := done
			done = readings{}
			mu.Unlock()
			r["goroutines"], r["live heap, KiB"], r["open files"] = int64(runtime.NumGoroutine()), int64(memory.HeapAlloc>>10), int64(len(files))
			report(r)
		}
	}()
	return work(ctx, c, func(r workerReport) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case r.Run.What == "start":
			done["schedule runs"]++
		case r.Task.What == "start":
			done["task attempts"]++
		case r.Task.What == wrongResults || slices.Contains(soakWork, r.Task.What):
			done[r.Task.What]++
		}
	})
})

// TestSoak is described in docs/fault-tests.md.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("it runs only with -soak")
	}
	var both sync.WaitGroup
	defer both.Wait()
	both.Go(func() { t.Run(string(SQLite), func(t *testing.T) { soakStore(t, StartStore(t, SQLite), nil) }) })
	both.Go(func() {
		t.Run(string(Postgres), func(t *testing.T) {
			servers := startReplicated(t)
			soakStore(t, &Store{
				Address: Address{Kind: Postgres, Addrs: []string{servers.address.Addr}},
				Servers: []*testserver.Server{servers.primary.Server, servers.standby.Server},
			}, servers)
		})
	})
}

// soakStore also fails over between the servers, unless they are nil.
func soakStore(t *testing.T, store *Store, servers *replicated) {
	client := connect(t, store.Address)
	createLedger(t, client)
	g := newGauges()
	config := workerConfig{
		Lease: 3 * time.Second, Schedules: 8, Bulk: 40, Pace: 4 * time.Second, Slots: 64, Retention: soakRetention,
		Queues: 5000, Padding: 200_000, Everything: true,
	}
	start := func(member int, a Address) *Process {
		config.Store, config.Skew = a, Skews[member]
		config.Life++
		return soakRole.Start(t, config, func(r readings) { g.add(r, member == 0) })
	}
	fleet := StartFleet(t, store, start)
	fleet.SpareFirst = true
	fleet.MoveAway(distantMember, distance, slowLink)

	ctx, cancel := context.WithTimeout(t.Context(), *soak)
	var sampling sync.WaitGroup
	defer sampling.Wait()
	defer cancel()
	sampling.Go(func() {
		for ; ctx.Err() == nil; pause(ctx, soakSampling) {
			if r, err := measureStore(ctx, store, client); err == nil { // or it is down
				g.add(r, true)
			}
		}
	})
	rng, calm, failovers := rand.New(rand.NewPCG(*seed, 0)), min(soakCalm, *soak/5), 0
	for pause(ctx, calm/2); ctx.Err() == nil; pause(ctx, calm) {
		fleet.Torment(rng, config.Lease, func() int { return max(rng.IntN(6)-2, 0) }) // half go to the member that is measured
		if servers != nil {
			servers.promote(t, failoverFaults[failovers%len(failoverFaults)])
			pause(ctx, 2*config.Lease)
			servers.rejoin(t)
			failovers++
			sampling.Go(func() { holdSnapshot(ctx, client, calm/2) })
		}
	}
	fleet.Stop()
	sampling.Wait()
	t.Logf("%s, seed %d, %v\nfaults: %v, failover %d\n%s", store.Kind, *seed, *soak, fleet, failovers, g.verify(t))

	// One more process, which adds nothing, works off what the fleet has left, and then deletes it.
	config.Bulk, config.Schedules = 0, 0
	last := connect(t, store.Address)
	stopSoakSources(t, newTasks(t, workload.Options{Store: last.Tasks}))
	start(1, store.Address)
	Await(t, func() error { return errors.Join(unfinished(t, last.Tasks), leftBehind(t, last.Tasks)) })
	Await(t, func() error { return emptied(t, store, last) })
}

// holdSnapshot keeps a transaction open, as a report does. PostgreSQL keeps every version of a row meanwhile, so
// its files level off at the size that the longest transaction gives them. The other faults leave one open only
// now and then, by chance, and that would look like a leak.
func holdSnapshot(ctx context.Context, client *Client, d time.Duration) {
	_, _ = client.SQL.ExecContext(ctx, "SELECT pg_sleep($1) WHERE pg_current_xact_id() IS NOT NULL", d.Seconds()) // a fault may end it
}

// emptied returns an error if anything is left of the tasks.
func emptied(t *testing.T, store *Store, client *Client) error {
	time.Sleep(soakSampling)
	r, err := measureStore(t.Context(), store, client)
	for name, value := range r {
		table, isRows := strings.CutSuffix(name, ", rows")
		if isRows && value > 0 && !slices.Contains(lastingTables, table) {
			err = errors.Join(err, fmt.Errorf("%s still has %d rows", table, value))
		}
	}
	var entries string
	query := "SELECT coalesce(string_agg(space || ': ' || name, ', '), '') FROM belfry_entries WHERE space NOT IN ('queue', 'upkeep')"
	check(t, client.SQL.QueryRowContext(t.Context(), query).Scan(&entries))
	if entries != "" {
		return fmt.Errorf("these entries are left: %s", entries)
	}
	return err
}

// lastingTables have rows while there is no task. PostgreSQL's changes and totals are tidied by later writes.
var lastingTables = []string{
	"belfry_migrations", "belfry_guard", "belfry_entries", "belfry_task_sequence", "belfry_task_folds", "belfry_task_changes", "belfry_task_totals",
}

// tableSizes selects the name of each table, and its bytes with those of its indexes.
var tableSizes = map[Kind]string{
	Postgres: `SELECT relname, pg_total_relation_size(oid) FROM pg_class WHERE relkind = 'r' AND relname LIKE 'belfry%'`,
	SQLite:   `SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) WHERE tbl_name LIKE 'belfry%' GROUP BY tbl_name`,
}

func measureStore(ctx context.Context, store *Store, client *Client) (readings, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // the server may have vanished
	defer cancel()
	rows, err := client.SQL.QueryContext(ctx, tableSizes[store.Kind])
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	r, counts := readings{}, map[string]string{}
	for rows.Next() {
		var table string
		var bytes int64
		if err := rows.Scan(&table, &bytes); err != nil {
			return nil, err
		}
		r[table+", KiB"], counts[table+", rows"] = bytes>>10, "SELECT count(*) FROM "+table
	}
	if store.Kind == Postgres {
		counts["connections"] = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
	} else if log, err := os.Stat(store.Path + "-wal"); err == nil {
		r["write-ahead log, KiB"] = log.Size() >> 10
	}
	for name, query := range counts {
		var n int64
		if err := client.SQL.QueryRowContext(ctx, query).Scan(&n); err != nil {
			return nil, err
		}
		r[name] = n
	}
	return r, rows.Err()
}
