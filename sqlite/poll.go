package sqlite

import (
	"context"
	"math"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	selectAnyMark   = `SELECT 1 FROM "{prefix}task_marks" LIMIT 1`
	selectNextSpace = `SELECT space, wake_at FROM "{prefix}entries"` + entriesByWake + `space > ? ORDER BY space, wake_at LIMIT 1`
)

var (
	firstReady = `SELECT n FROM ` + tasksByRank + ` WHERE reason = 1 AND ` + knownFormat
	bySource   = ` ORDER BY queue, kind, in_id_order LIMIT 1`

	// selectReadySources goes from the first ready task of one source to that of the next, so an idle
	// queue costs nothing and a long one a single seek. No task has in_id_order 2, so the comparison
	// passes over the whole source. With the plus signs, SQLite uses the index for all three columns.
	selectReadySources = `WITH RECURSIVE firsts (first) AS (
			SELECT (` + firstReady + bySource + `)
			UNION ALL
			SELECT (` + firstReady + ` AND (queue, kind, in_id_order) > (+t.queue, +t.kind, 2)` + bySource + `)
			FROM firsts CROSS JOIN "{prefix}tasks" t ON t.n = first)
		SELECT kind, queue FROM firsts CROSS JOIN "{prefix}tasks" ON n = first
		WHERE kind IN (SELECT value FROM json_each(?))
		AND NOT EXISTS (SELECT 1 FROM "{prefix}entries" WHERE space = '` + driver.QueueSpace + `' AND name = queue AND closed)`
)

func (s *taskStore) Poll(ctx context.Context, kinds []string) (driver.Notice, time.Time, error) {
	notice, err := fetch(ctx, s.db, s.read, func(tx *txn) (driver.Notice, error) { return poll(tx, kinds) })
	return notice, now(), err
}

func poll(tx *txn, kinds []string) (n driver.Notice, err error) {
	if len(kinds) > 0 {
		err = tx.each(selectReadySources, []any{listParam(kinds)}, func(row row) {
			n.Ready = append(n.Ready, driver.Source{Kind: row.string(), Queue: row.string()})
		})
		if err != nil {
			return n, err
		}
	}
	wake, err := tx.first(selectNextWake, int64(math.MinInt64))
	if err != nil {
		return n, err
	}
	n.WakeAt = wake.time()
	n.EntryWakeAt, err = earliestEntryWakes(tx)
	if err != nil {
		return n, err
	}
	mark, err := tx.first(selectAnyMark)
	n.Marked = mark != nil
	return n, err
}

// earliestEntryWakes returns nil if no entry has a WakeAt.
func earliestEntryWakes(tx *txn) (bySpace map[string]time.Time, err error) {
	for space := ""; ; {
		found, err := tx.first(selectNextSpace, space)
		if err != nil || found == nil {
			return bySpace, err
		}
		if bySpace == nil {
			bySpace = map[string]time.Time{}
		}
		space = found.string()
		bySpace[space] = found.time()
	}
}
