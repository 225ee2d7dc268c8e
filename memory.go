package belfry

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// MemoryGuard is a [Guard] for the schedulers of one process. It is for tests, and for services
// that run as a single instance and need not remember runs across a restart.
type MemoryGuard struct {
	clock   clockwork.Clock
	mu      sync.Mutex
	records map[string]GuardRecord
}

// NewMemoryGuard returns an empty guard that keeps time by clock, or by the real clock if that is
// nil.
func NewMemoryGuard(clock clockwork.Clock) *MemoryGuard {
	return &MemoryGuard{clock: clocks.OrReal(clock), records: map[string]GuardRecord{}}
}

// Load implements [Guard].
func (g *MemoryGuard) Load(ctx context.Context, names []string) ([]GuardRecord, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.clock.Now().Round(0)
	records := make([]GuardRecord, len(names))
	for i, name := range names {
		records[i] = g.read(name, now)
	}
	return records, nil
}

// Swap implements [Guard].
func (g *MemoryGuard) Swap(ctx context.Context, writes []GuardWrite) ([]GuardRecord, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.clock.Now().Round(0)
	records := make([]GuardRecord, len(writes))
	for i, w := range writes {
		switch {
		case g.records[w.Name].Version != w.Expect || now.Before(w.NotBefore):
		case w.Version == 0:
			delete(g.records, w.Name)
		default:
			g.records[w.Name] = GuardRecord{Version: w.Version, Data: slices.Clone(w.Data)}
		}
		records[i] = g.read(w.Name, now)
	}
	return records, nil
}

// List implements [GuardLister].
func (g *MemoryGuard) List(ctx context.Context) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.records)), nil
}

// String returns "memory".
func (g *MemoryGuard) String() string { return "memory" }

func (g *MemoryGuard) read(name string, now time.Time) GuardRecord {
	r := g.records[name]
	return GuardRecord{Version: r.Version, Data: slices.Clone(r.Data), Now: now}
}

// inProcess tells the probe, through any wrapper that embeds the guard, that it does not
// coordinate processes.
func (g *MemoryGuard) inProcess() {}
