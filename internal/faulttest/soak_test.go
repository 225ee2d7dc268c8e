//go:build unix

package faulttest

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	soakSampling  = 2 * time.Second
	soakCalm      = time.Minute // between rounds of faults
	soakRetention = 30 * time.Second
)

// readings are gauges by name.
type readings map[string]int64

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
		switch "start" {
		case r.Run.What:
			done["runs"]++
		case r.Task.What:
			done["attempts"]++
		}
	})
})

// TestSoak is described in docs/fault-tests.md.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("it runs only with -soak")
	}
	store := StartStore(t, Postgres)
	createLedger(t, connect(t, store.Address))
	g := &gauges{began: time.Now(), samples: map[string]*[soakParts][]int64{}, done: map[string]*[soakParts]int64{"runs": {}, "attempts": {}}}
	config := workerConfig{Lease: time.Second, Schedules: 8, Bulk: 40, Pace: 4 * time.Second, Slots: 64, Retention: soakRetention}
	fleet := StartFleet(t, store, func(member int, a Address) *Process {
		config.Store, config.Skew = a, Skews[member]
		config.Life++
		return soakRole.Start(t, config, func(r readings) { g.add(r, member == 0) })
	})
	fleet.SpareFirst = true

	ctx, cancel := context.WithTimeout(t.Context(), *soak)
	var sampling sync.WaitGroup
	defer sampling.Wait()
	defer cancel()
	pool := connect(t, store.Address).Pool
	sampling.Go(func() {
		for ; ctx.Err() == nil; pause(ctx, soakSampling) {
			rows, _ := pool.Query(ctx, databaseGauges)
			r := readings{}
			var name string
			var value int64
			if _, err := pgx.ForEachRow(rows, []any{&name, &value}, func() error { r[name] = value; return nil }); err == nil { // or it is down
				g.add(r, true)
			}
		}
	})
	rng := rand.New(rand.NewPCG(*seed, 0))
	for ctx.Err() == nil {
		fleet.Torment(rng, config.Lease, func() int { return rng.IntN(2) }) // half go to the member that is measured
		pause(ctx, soakCalm)
	}
	fleet.Stop()
	sampling.Wait()
	t.Logf("seed %d, %v\nfaults: %v\n%s", *seed, *soak, fleet, g.verify(t))
}

const databaseGauges = `
	SELECT relname || ', KiB', pg_total_relation_size(oid) / 1024 FROM pg_class WHERE relkind = 'r' AND relname LIKE 'belfry%'
	UNION ALL
	SELECT 'tasks retained', sum(tasks)::bigint FROM belfry_task_counts
	UNION ALL
	SELECT 'connections', count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'`

const soakParts = 4

// gauges keeps the readings of each quarter of the run.
type gauges struct {
	began   time.Time
	mu      sync.Mutex
	samples map[string]*[soakParts][]int64
	done    map[string]*[soakParts]int64 // by the whole fleet
}

func (g *gauges) add(r readings, measured bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	part := min(time.Since(g.began)*soakParts / *soak, soakParts-1)
	for name, value := range r {
		if done := g.done[name]; done != nil {
			done[part] += value
		} else if measured {
			if g.samples[name] == nil {
				g.samples[name] = new([soakParts][]int64)
			}
			g.samples[name][part] = append(g.samples[name][part], value)
		}
	}
}

// verify compares the last quarter with the second, as the first is the warm-up. It returns a table
// of each quarter's median and peak.
func (g *gauges) verify(t *testing.T) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, name := range slices.Sorted(maps.Keys(g.done)) {
		done := g.done[name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t\n", name, done[0], done[1], done[2], done[3])
		if done[3] <= done[1]/2 {
			t.Errorf("the %s fell from %d to %d", name, done[1], done[3])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(g.samples)) {
		var medians [soakParts]int64
		fmt.Fprint(table, name, "\t")
		for i, values := range g.samples[name] {
			if len(values) == 0 {
				t.Fatalf("quarter %d has no reading of %s", i+1, name)
			}
			slices.Sort(values)
			medians[i] = values[len(values)/2]
			fmt.Fprintf(table, "%d (%d)\t", medians[i], values[len(values)-1])
		}
		fmt.Fprintln(table)
		if medians[3] > medians[1]*5/4 {
			t.Errorf("%s rose from %d to %d", name, medians[1], medians[3])
		}
	}
	table.Flush()
	if len(g.samples) < 5 {
		t.Errorf("there are only %d gauges", len(g.samples))
	}
	return text.String()
}
