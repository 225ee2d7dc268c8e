package memstore

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Due implements [driver.Store].
func (s *Store) Due(ctx context.Context, limit int) (driver.Due[driver.Record], error) {
	if err := s.lock(ctx); err != nil {
		return driver.Due[driver.Record]{}, err
	}
	defer s.mu.Unlock()
	now := s.now()

	rows, more := earliestDue(&s.records.waking, limit, now)
	if more {
		rows, _ = earliestDue(&s.records.wakingRunning, limit, now)
		rows = append(rows, s.records.shareDue(limit-len(rows), now)...)
	}
	due := driver.Due[driver.Record]{Items: withoutParts(rows), Now: now}
	if next := s.records.waking.seek(func(r *row) bool { return r.WakeAt.After(now) }); next != nil {
		due.Next = next.WakeAt
	}
	return due, nil
}

// earliestDue returns up to limit due rows of a set that is ordered by WakeAt, and whether more are due.
func earliestDue(waking *sortedSet[row], limit int, now time.Time) (rows []*row, more bool) {
	for r := range waking.all {
		if r.WakeAt.After(now) {
			break
		}
		if len(rows) >= limit {
			return rows, true
		}
		rows = append(rows, r)
	}
	return rows, false
}

// shareDue returns up to limit due rows that are not Running, taking one from each queue in turn.
// The queues come in the random order of their map, so each gets a turn even if they outnumber limit.
func (t *recordTable) shareDue(limit int, now time.Time) []*row {
	var rows []*row
	take := func(r *row) {
		if r != nil && len(rows) < limit {
			rows = append(rows, r)
		}
	}
	for _, q := range t.queues {
		if len(rows) >= limit {
			break
		}
		take(q.dueFrom(q.waking.first(), now))
	}
	// Each row that was taken brings the next of its queue to the end of the list.
	for i := 0; i < len(rows) && len(rows) < limit; i++ {
		last, q := rows[i], rows[i].source.queue
		take(q.dueFrom(q.waking.seek(func(r *row) bool { return byPriorityAndWakeAt(r, last) > 0 }), now))
	}
	return rows
}

// dueFrom returns the first due row of q.waking that is not before start, or nil. If a row is not due,
// neither is the rest of its priority.
func (q *queue) dueFrom(start *row, now time.Time) *row {
	for start != nil && start.WakeAt.After(now) {
		priority := start.Priority
		start = q.waking.seek(func(r *row) bool { return r.Priority < priority })
	}
	return start
}

// Poll implements [driver.Store].
func (s *Store) Poll(ctx context.Context, kinds []string) (driver.Notice, time.Time, error) {
	if err := s.lock(ctx); err != nil {
		return driver.Notice{}, time.Time{}, err
	}
	defer s.mu.Unlock()

	notice := driver.Notice{Marked: s.marks.size > 0, EntryWakeAt: s.entries.earliestWakeAt()}
	if first := s.records.waking.first(); first != nil {
		notice.WakeAt = first.WakeAt
	}
	wanted := make(map[string]bool, len(kinds))
	for _, kind := range kinds {
		wanted[kind] = true
	}
	for name, q := range s.records.queues {
		if s.entries.get(driver.EntryKey{Space: driver.QueueSpace, Name: name}).Gate.Closed {
			continue
		}
		for kind, source := range q.sources {
			if wanted[kind] && source.ready.size > 0 {
				notice.Ready = append(notice.Ready, source.Source)
			}
		}
	}
	return notice, s.now(), nil
}

// OldestDue implements [driver.Store].
func (s *Store) OldestDue(ctx context.Context, queues []string) ([]time.Time, time.Time, error) {
	if err := s.lock(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer s.mu.Unlock()
	now := s.now()
	oldest := make([]time.Time, len(queues))
	for i, name := range queues {
		if q := s.records.queues[name]; q != nil {
			oldest[i] = q.oldestDue(now)
		}
	}
	return oldest, now, nil
}

func (q *queue) oldestDue(now time.Time) time.Time {
	var oldest time.Time
	consider := func(r *row) { oldest = driver.Earliest(oldest, r.DueAt()) }
	for _, source := range q.sources {
		firstOfEachPriority(&source.ready, func(first *row) {
			consider(first)
			for r := range source.ready.from(func(r *row) bool { return r.Priority <= first.Priority }) {
				mayHaveMovedUp := r.Partition != "" && r.Rank < r.DueAt().UnixNano()
				if !mayHaveMovedUp {
					consider(r)
					break
				}
			}
		})
		firstOfEachPriority(&source.held, consider)
		if first := source.delayed.first(); first != nil && driver.Reached(first.RunAt, now) {
			consider(first)
		}
	}
	return oldest
}

// firstOfEachPriority visits the first row of each priority, in a set that is ordered by falling priority.
func firstOfEachPriority(rows *sortedSet[row], visit func(*row)) {
	for first := rows.first(); first != nil; {
		visit(first)
		priority := first.Priority
		first = rows.seek(func(r *row) bool { return r.Priority < priority })
	}
}
