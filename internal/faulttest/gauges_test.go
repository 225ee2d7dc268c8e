//go:build unix

package faulttest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

// readings are gauges by name.
type readings map[string]int64

const (
	soakParts = 4

	// soakWarmUp is how long the tables may take to level off. PostgreSQL vacuums them once a minute.
	soakWarmUp = 2 * time.Minute
)

// soakWork is what the fleet must keep doing.
var soakWork = []string{"schedule runs", "task attempts", "limited tasks", "workflows", "runs of stored schedules"}

// gauges keeps the readings of each quarter of the run.
type gauges struct {
	began   time.Time
	mu      sync.Mutex
	samples map[string]*[soakParts][]int64
	done    map[string]*[soakParts]int64 // by the whole fleet
}

func newGauges() *gauges {
	g := &gauges{began: time.Now(), samples: map[string]*[soakParts][]int64{}, done: map[string]*[soakParts]int64{wrongResults: {}}}
	for _, name := range soakWork {
		g.done[name] = new([soakParts]int64)
	}
	return g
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
	g.mu.Lock()
	defer g.mu.Unlock()
	isLongEnough := *soak/soakParts >= soakWarmUp
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, name := range soakWork {
		done := g.done[name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t\n", name, done[0], done[1], done[2], done[3])
		if done[2]+done[3] == 0 || isLongEnough && done[3] <= done[1]/2 {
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
		if isLongEnough && medians[3] > medians[1]*5/4+noise(name) {
			t.Errorf("%s rose from %d to %d", name, medians[1], medians[3])
		}
	}
	table.Flush()
	if wrong := *g.done[wrongResults]; wrong != [soakParts]int64{} {
		t.Errorf("workflows gave wrong results, by quarter: %v", wrong)
	}
	if len(g.samples) < 5 {
		t.Errorf("there are only %d gauges", len(g.samples))
	}
	return text.String()
}

// noise is how much a small gauge moves without any leak: a table grows by several pages at a time, and
// marks come and go.
func noise(name string) int64 {
	switch {
	case strings.HasPrefix(name, "belfry") && strings.HasSuffix(name, "KiB"):
		return 128
	case strings.HasSuffix(name, "rows"):
		return 20
	}
	return 0
}
