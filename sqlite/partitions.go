package sqlite

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

var (
	// selectByPosition reads the ready and running tasks of a partition and, if its last parameter is true,
	// goes on by position with the others that its index has. A running task has reason 0.
	selectByPosition = `SELECT ` + recordColumns + `, iif(reason > 1, ` + smallPayload + `, NULL) FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_position"
		WHERE state <= 2 AND (reason <> 4 OR priority <> 0) AND partition = ? AND queue = ? AND (reason > 1) <= ? ORDER BY reason > 1, position`

	heldInPartition = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_held" WHERE reason = 4 AND partition = ? AND queue = ?`

	selectNextHeldKind = `SELECT kind` + heldInPartition + ` AND kind > ? ORDER BY kind LIMIT 1`

	// These read the first held tasks of a kind: of any priority, and of the one that selectByPosition leaves out.
	selectHeld      = `SELECT ` + recordColumns + heldInPartition + ` AND kind = ? ORDER BY priority DESC, position LIMIT CAST(? AS INT)`
	selectPlainHeld = `SELECT ` + recordColumns + `, ` + smallPayload + heldInPartition + ` AND kind = ? AND priority = 0 ORDER BY position LIMIT CAST(? AS INT)`
)

func (s *taskStore) Partitions(ctx context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	partitions, err := fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.Partition, error) {
		var found recordReader
		return forEach(tx, queries, found.readPartition)
	})
	return partitions, now(), err
}

func (rr *recordReader) readPartition(tx *txn, q driver.PartitionQuery) (p driver.Partition, err error) {
	p.Entry, err = readEntry(tx, driver.PartitionKey(q.Queue, q.Partition))
	if err != nil {
		return p, err
	}
	err = tx.while(selectByPosition, []any{q.Partition, q.Queue, q.Ordered}, func(row row) bool {
		r := rr.decode(row)
		if r.Reason > driver.Ready {
			p.Waiting = append(p.Waiting, r)
		} else {
			p.Active = append(p.Active, r)
		}
		return len(p.Waiting) < q.Limit
	})
	if err != nil {
		return p, err
	}
	if !q.Ordered {
		p.Waiting, err = rr.appendHeld(p.Waiting, tx, selectHeld, q)
		return p, err
	}
	p.Waiting, err = rr.appendHeld(p.Waiting, tx, selectPlainHeld, q)
	slices.SortFunc(p.Waiting, func(a, b driver.Record) int { return cmp.Compare(a.Position, b.Position) })
	p.Waiting = p.Waiting[:min(len(p.Waiting), q.Limit)]
	return p, err
}

// appendHeld runs a query for each kind that has held tasks in a partition.
func (rr *recordReader) appendHeld(held []driver.Record, tx *txn, query string, q driver.PartitionQuery) ([]driver.Record, error) {
	for kind := ""; ; {
		next, err := tx.first(selectNextHeldKind, q.Partition, q.Queue, kind)
		if next == nil || err != nil {
			return held, err
		}
		kind = next.string()
		err = tx.each(query, []any{q.Partition, q.Queue, kind, q.Limit}, func(row row) { held = append(held, rr.decode(row)) })
		if err != nil {
			return held, err
		}
	}
}
