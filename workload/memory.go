package workload

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// NewMemoryStore returns a [Store] in memory, on the given clock or the real one if that is nil.
// It is for tests in which several schedulers share a store, and they treat it as they would a
// database: Options.MaxTasks does not limit it. One scheduler needs no Store to work in memory.
func NewMemoryStore(clock clockwork.Clock) Store { return newMemory(clocks.OrReal(clock)) }

type memory struct {
	clock clockwork.Clock

	// A scheduler's own store has bounds.
	room *room
	keep int // finished records

	mu        sync.Mutex
	rows      map[TaskID]*row
	byID      []*row // rising; pruned rows stay until they are half of it
	keys      map[taskKey]*row
	ready     map[Source]*line[row]
	waking    line[row]
	finished  line[row]
	counts    map[Count]int // keyed with Tasks zero
	listeners map[*func(Notice)]bool
}

type row struct {
	Record                        // zero once pruned
	serial                        int64
	inReady, inWaking, inFinished link[row]
	last                          *Record // if not nil, receives the record when it is pruned
}

type taskKey struct{ kind, key string }

func newMemory(clock clockwork.Clock) *memory {
	return &memory{
		clock: clock, rows: map[TaskID]*row{}, keys: map[taskKey]*row{}, ready: map[Source]*line[row]{},
		counts: map[Count]int{}, listeners: map[*func(Notice)]bool{},
	}
}

func (m *memory) Insert(ctx context.Context, records []Record) ([]TaskID, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ids, _ := m.insert(records, true)
	m.notify(InsertNotice(records))
	return ids, nil
}

// insert leaves out the records whose keys are taken, and also the others unless there is room. It
// returns how many it added.
func (m *memory) insert(records []Record, room bool) (ids []TaskID, added int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ids = make([]TaskID, len(records))
	for i := range records {
		key := taskKey{records[i].Kind, records[i].Key}
		if holder := m.keys[key]; holder != nil {
			ids[i] = holder.ID
			continue
		}
		if !room {
			return nil, 0
		}
		r := &row{Record: records[i], serial: records[i].ID.serial()}
		ids[i], m.rows[r.ID] = r.ID, r
		if r.Key != "" {
			m.keys[key] = r
		}
		at := len(m.byID)
		if at > 0 && m.byID[at-1].ID > r.ID {
			at = m.position(r.ID)
		}
		m.byID = slices.Insert(m.byID, at, r)
		m.index(r)
		added++
	}
	return ids, added
}

func (m *memory) Get(ctx context.Context, ids []TaskID, parts Parts) ([]Record, time.Time, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	records := make([]Record, len(ids))
	for i, id := range ids {
		if r := m.rows[id]; r != nil {
			records[i] = r.with(parts)
		}
	}
	return records, m.clock.Now(), ctx.Err()
}

func (m *memory) Update(ctx context.Context, writes []Write) ([]bool, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	applied, err := m.update(writes)
	if own := m.room != nil; !own && slices.Contains(applied, true) { // a scheduler knows what it writes to its own store
		m.notify(UpdateNotice(writes))
	}
	return applied, err
}

func (m *memory) update(writes []Write) ([]bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	applied := make([]bool, len(writes))
	for i, w := range writes {
		r := m.rows[w.ID]
		if r == nil || r.Version != w.Expect {
			continue
		}
		if m.room != nil {
			if err := m.room.follow(r.State, w.State); err != nil {
				return applied, err
			}
		}
		next := *w.Record
		next.Payload = r.Payload
		if next.Checkpoint == nil {
			next.Checkpoint = r.Checkpoint
		}
		if next.Result == nil {
			next.Result = r.Result
		}
		m.unindex(r)
		r.Record, applied[i] = next, true
		m.index(r)
	}
	for m.keep > 0 && m.finished.len > m.keep {
		m.drop(m.finished.first().item)
	}
	return applied, nil
}

func (m *memory) Claim(ctx context.Context, c Claim) ([]Record, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.clock.Now()
	var claimed []Record
	if c.Again {
		for _, r := range m.byID {
			if r.State == Running && r.Version == c.Version {
				r.extend(c.Lease, now)
				claimed = append(claimed, r.with(WithPayload|WithCheckpoint))
			}
		}
		return claimed, nil
	}
	var due []*row
	for r := m.first(c); r != nil && len(claimed) < c.Limit; r = m.first(c) {
		m.unindex(r)
		if r.due(now) {
			due = append(due, r)
			continue
		}
		r.State, r.Ready, r.Owner, r.Version, r.StartedAt = Running, false, c.Owner, c.Version, now
		r.Attempt++
		r.Token++
		r.extend(c.Lease, now)
		r.WakeAt = earliest(r.WakeAt, r.ExpiresAt)
		m.index(r)
		claimed = append(claimed, r.with(WithPayload|WithCheckpoint))
	}
	for _, r := range due {
		m.index(r)
	}
	return claimed, nil
}

func (m *memory) Listen(notify func(Notice)) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.listeners[&notify] = true
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.listeners, &notify)
	}
}

func (m *memory) notify(n Notice) {
	m.mu.Lock()
	listeners := slices.Collect(maps.Keys(m.listeners))
	m.mu.Unlock()
	for _, notify := range listeners {
		(*notify)(n)
	}
}

// first returns the ready row that c should take next.
func (m *memory) first(c Claim) *row {
	var best link[row]
	for _, kind := range c.Kinds {
		if l := m.ready[Source{kind, c.Queue}]; l != nil && (best.item == nil || l.first().rank.before(best.rank)) {
			best = *l.first()
		}
	}
	return best.item
}

// position returns how many rows have a lower ID.
func (m *memory) position(id TaskID) int {
	i, _ := slices.BinarySearchFunc(m.byID, id, func(r *row, id TaskID) int { return cmp.Compare(r.ID, id) })
	return i
}

func (m *memory) index(r *row) {
	m.counts[r.group()]++
	if r.Ready {
		source := Source{r.Kind, r.Queue}
		if m.ready[source] == nil {
			m.ready[source] = new(line[row])
		}
		m.ready[source].push(r, &r.inReady, turn(r.Priority, r.serial))
	}
	if !r.WakeAt.IsZero() {
		m.waking.push(r, &r.inWaking, rank{r.WakeAt.Unix(), int64(r.WakeAt.Nanosecond())})
	}
	if !r.FinishedAt.IsZero() {
		m.finished.push(r, &r.inFinished, rank{r.FinishedAt.UnixMicro(), r.serial})
	}
}

func (m *memory) unindex(r *row) {
	if m.counts[r.group()]--; m.counts[r.group()] == 0 {
		delete(m.counts, r.group())
	}
	if r.Ready {
		source := Source{r.Kind, r.Queue}
		if m.ready[source].remove(&r.inReady); m.ready[source].len == 0 {
			delete(m.ready, source)
		}
	}
	m.waking.remove(&r.inWaking)
	m.finished.remove(&r.inFinished)
}

func (m *memory) drop(r *row) {
	m.unindex(r)
	delete(m.rows, r.ID)
	delete(m.keys, taskKey{r.Kind, r.Key})
	if r.last != nil {
		*r.last = r.with(WithResult)
	}
	*r = row{Record: Record{ID: r.ID}}
	if len(m.byID) > 2*len(m.rows) {
		m.byID = slices.DeleteFunc(m.byID, func(r *row) bool { return r.State == 0 })
	}
}

// pin returns a record that is filled in when the task is pruned, so that a handle's result does
// not depend on how many other tasks finish before it is awaited.
func (m *memory) pin(id TaskID) *Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.rows[id]
	if r == nil {
		return nil
	}
	if r.last == nil {
		r.last = new(Record)
	}
	return r.last
}
