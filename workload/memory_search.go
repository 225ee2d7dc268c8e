package workload

import (
	"context"
	"runtime"
	"slices"
	"time"
)

func (m *memory) Due(ctx context.Context, limit int) (Due, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	due := Due{Now: m.clock.Now()}
	var taken []*row
	for k := m.waking.first(); k != nil && len(taken) < limit; k = m.waking.first() {
		if !k.item.due(due.Now) {
			due.Next = k.item.WakeAt
			break
		}
		taken, due.Records = append(taken, k.item), append(due.Records, k.item.with(0))
		m.waking.remove(k)
	}
	for _, r := range taken {
		m.waking.push(r, &r.inWaking, r.inWaking.rank)
	}
	return due, ctx.Err()
}

// List reads a stretch of rows at a time, so that a search for a rare task holds up no other.
func (m *memory) List(ctx context.Context, f Filter) (records []Record, err error) {
	const stretch = 1024
	for {
		m.mu.Lock()
		i := len(m.byID)
		if f.Before != "" {
			i = m.position(f.Before)
		}
		for stop := max(i-stretch, 0); i > stop && len(records) < f.Limit; i-- {
			r := m.byID[i-1]
			if f.Before = r.ID; f.matches(r.group()) {
				records = append(records, r.with(0))
			}
		}
		m.mu.Unlock()
		if i == 0 || len(records) >= f.Limit || ctx.Err() != nil {
			return records, ctx.Err()
		}
		runtime.Gosched()
	}
}

func (m *memory) Count(ctx context.Context) ([]Count, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return listCounts(m.counts), ctx.Err()
}

func (m *memory) Ready(ctx context.Context, among []Source) ([]Source, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(among), func(s Source) bool { return m.ready[s] == nil }), ctx.Err()
}

func (m *memory) Prune(ctx context.Context, before time.Time, limit int) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	n := 0
	for ; n < limit && m.finished.len > 0 && m.finished.first().item.FinishedAt.Before(before); n++ {
		m.drop(m.finished.first().item)
	}
	return n, nil
}
