package sqlite

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	// selectByPosition reads the ready and running tasks of a partition and, if its last parameter is true,
	// goes on with the others by position. A running task has reason 0.
	selectByPosition = `SELECT ` + recordColumns + ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_position"
		WHERE state <= 2 AND partition = ? AND queue = ? AND (reason > 1) <= ? ORDER BY reason > 1, position`

	heldInPartition = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_held" WHERE reason = 4 AND partition = ?1 AND queue = ?2`

	// selectHeldOfNextKind reads the first held tasks of the first kind that sorts after ?3.
	selectHeldOfNextKind = `SELECT ` + recordColumns + heldInPartition +
		` AND kind = (SELECT kind` + heldInPartition + ` AND kind > ?3 ORDER BY kind LIMIT 1) ORDER BY priority DESC, position LIMIT CAST(?4 AS INT)`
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
	if err != nil || q.Ordered {
		return p, err
	}
	for kind := ""; ; {
		before := len(p.Waiting)
		err := tx.each(selectHeldOfNextKind, []any{q.Partition, q.Queue, kind, q.Limit}, func(row row) {
			p.Waiting = append(p.Waiting, rr.decode(row))
		})
		if err != nil || len(p.Waiting) == before {
			return p, err
		}
		kind = p.Waiting[before].Kind
	}
}
