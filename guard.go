package belfry

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// Guard is the store through which a fleet shares its exclusive schedules: named, versioned
// records, and a clock. It knows nothing of leases, tokens or pauses.
//
// Both methods return one record for each name or write, in order. The names in one call are
// distinct, and may number tens of thousands. A Guard is called from several goroutines at once.
// After an error, any of the writes may or may not have been applied.
//
// belfrytest.TestGuard checks an implementation. If it has a String method, the probe shows that.
type Guard interface {
	// Load returns the named records.
	Load(ctx context.Context, names []string) ([]GuardRecord, error)

	// Swap applies each write whose record has the expected version and whose NotBefore has come
	// on the store's clock, and returns every record as it then stands. Each write is atomic, and
	// durable before Swap returns; the batch as a whole need not be atomic.
	Swap(ctx context.Context, writes []GuardWrite) ([]GuardRecord, error)
}

// GuardRecord is what a [Guard] holds under one name.
type GuardRecord struct {
	Version int64  // positive, or 0 if there is no record
	Data    []byte // opaque to the guard

	// Now is the store's time during the call, to the microsecond or better, also when there is no
	// record. After a write that was applied, it is not before the write's NotBefore.
	Now time.Time

	// Err is a failure of this record alone, such as a row that another session has locked.
	Err error
}

// GuardWrite is a conditional write to a [Guard].
type GuardWrite struct {
	Name      string
	Expect    int64 // the version that the record must have; 0 if there must be none
	Version   int64 // the record's new version, which is random; 0 deletes the record
	Data      []byte
	NotBefore time.Time // on the store's clock; zero for no condition
}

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

// String returns "memory".
func (g *MemoryGuard) String() string { return "memory" }

func (g *MemoryGuard) read(name string, now time.Time) GuardRecord {
	r := g.records[name]
	return GuardRecord{Version: r.Version, Data: slices.Clone(r.Data), Now: now}
}

// inProcess tells the probe, through any wrapper that embeds the guard, that it does not
// coordinate processes.
func (g *MemoryGuard) inProcess() {}
