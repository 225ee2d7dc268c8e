package postgres

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload"
)

// Until a vacuum, the index of ready tasks begins with the entries of all those that have been
// claimed. While a queue has a backlog, a claim leaps over them to where the last one ended. Tasks of
// a higher priority are still found at once. One that comes back among the older tasks of the same
// priority waits for the next claim from the start, which comes this often.
const frontLife = 500 * time.Millisecond

// fronts remembers where the claims on each queue have got to.
type fronts struct {
	mu      sync.Mutex
	byQueue map[string]front
}

type front struct {
	kinds    []string
	priority int64
	id       pgtype.UUID // not valid for the start of the queue
	since    time.Time   // of the last claim from the start
}

// take returns where c should begin, and forgets it.
func (fs *fronts) take(c *workload.Claim) front {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byQueue[c.Queue]
	maps.DeleteFunc(fs.byQueue, func(queue string, f front) bool { return queue == c.Queue || time.Since(f.since) > frontLife })
	if time.Since(f.since) > frontLife || !slices.Equal(f.kinds, c.Kinds) {
		return front{}
	}
	return f
}

// advance records that c began at f, and filled its limit with last.
func (fs *fronts) advance(c *workload.Claim, f front, last *record) {
	if !f.id.Valid {
		f.since = time.Now()
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.byQueue == nil {
		fs.byQueue = map[string]front{}
	}
	fs.byQueue[c.Queue] = front{c.Kinds, int64(last.Priority), uuid(last.ID), f.since}
}

// ranges returns the parts of the queue that are left to search, in order: for each, its highest and
// lowest priority and its lowest ID.
func (f front) ranges() (highest, lowest []int64, from []pgtype.UUID) {
	add := func(high, low int64, id pgtype.UUID) {
		highest, lowest, from = append(highest, high), append(lowest, low), append(from, id)
	}
	start := pgtype.UUID{Valid: true}
	if !f.id.Valid {
		add(math.MaxInt64, math.MinInt64, start)
		return highest, lowest, from
	}
	if f.priority < math.MaxInt64 {
		add(math.MaxInt64, f.priority+1, start)
	}
	add(f.priority, f.priority, f.id)
	if f.priority > math.MinInt64 {
		add(f.priority-1, math.MinInt64, start)
	}
	return highest, lowest, from
}
