package sqlite

import (
	"context"
	"math"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	dueAt = `max(created_at, coalesce(run_at, created_at))`

	firstRanked = `SELECT priority, ` + dueAt + ` FROM ` + tasksByRank + ` WHERE `
	ofPriority  = ` AND queue = ? AND kind = ? AND priority <= ? ORDER BY priority DESC, rank, id LIMIT 1`

	// The tasks of partitions may have moved up, ahead of older ones.
	firstUnmoved = `SELECT ` + dueAt + ` FROM ` + tasksByRank + ` WHERE reason = 1 AND in_id_order = 0 AND queue = front.queue AND kind = front.kind
		AND priority = front.priority AND (partition IS NULL OR rank >= 1000 * ` + dueAt + `) ORDER BY rank, id LIMIT 1`

	// Each query below finds the first task of the highest priority that is at most the given one.
	selectFirstReady = `SELECT priority, min(due_at, coalesce((` + firstUnmoved + `), due_at)) FROM (
		SELECT queue, kind, priority, ` + dueAt + ` AS due_at FROM ` + tasksByRank + ` WHERE reason = 1 AND in_id_order = 0` + ofPriority + `) front`
	selectFirstInOrder = firstRanked + `reason = 1 AND in_id_order = 1` + ofPriority
	selectFirstHeld    = firstRanked + `reason = 4 AND in_id_order = 0` + ofPriority
	selectFirstOverdue = `SELECT level.priority, (
			SELECT ` + dueAt + timersByQueue + ` AND queue = ?1 AND priority = level.priority AND wake_at <= ?2
			AND reason IN (2, 3) AND run_at <= ?2 ORDER BY wake_at LIMIT 1)
		FROM (SELECT priority` + timersByQueue + ` AND queue = ?1 AND priority <= ?3 ORDER BY priority DESC LIMIT 1) level`
)

var firstRankedQueries = map[driver.Reason][]string{
	driver.Ready: {selectFirstReady, selectFirstInOrder},
	driver.Held:  {selectFirstHeld},
}

func (s *taskStore) OldestDue(ctx context.Context, queues []string) ([]time.Time, time.Time, error) {
	at := now()
	oldest, err := fetch(ctx, s.db, s.read, func(tx *txn) ([]time.Time, error) {
		return forEach(tx, queues, func(tx *txn, queue string) (time.Time, error) { return oldestDue(tx, queue, at) })
	})
	return oldest, now(), err
}

func oldestDue(tx *txn, queue string, now time.Time) (time.Time, error) {
	counts, err := readCounts(tx, queue)
	if err != nil {
		return time.Time{}, err
	}
	oldest, err := earliestOfPriorities(tx, selectFirstOverdue, queue, timeParam(now))
	if err != nil {
		return time.Time{}, err
	}
	for _, c := range counts {
		for _, query := range firstRankedQueries[c.Reason] {
			earliest, err := earliestOfPriorities(tx, query, queue, c.Kind)
			if err != nil {
				return time.Time{}, err
			}
			oldest = driver.Earliest(oldest, earliest)
		}
	}
	return oldest, nil
}

// earliestOfPriorities steps down through the priorities, with a query that gives a priority and a
// time, and whose last parameter is the highest priority to give. It returns the earliest of the times.
func earliestOfPriorities(tx *txn, query string, args ...any) (earliest time.Time, err error) {
	args = append(args, int64(math.MaxInt64))
	for {
		found, err := tx.first(query, args...)
		if err != nil || found == nil {
			return earliest, err
		}
		priority := found.int64()
		earliest = driver.Earliest(earliest, found.time())
		if priority == math.MinInt64 {
			return earliest, nil
		}
		args[len(args)-1] = priority - 1
	}
}
