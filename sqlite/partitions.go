package sqlite

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	// A running task has reason 0.
	byPosition = `SELECT ` + recordColumns + ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_position"
		WHERE state <= 2 AND partition = ? AND queue = ? AND reason IN `
	selectActive     = byPosition + `(0, 1)`
	selectNextInLine = byPosition + `(2, 3, 4, 5) ORDER BY position LIMIT ?`

	heldInPartition = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_held" WHERE reason = 4 AND partition = ?1 AND queue = ?2`

	// selectHeldOfNextKind reads the first held tasks of the first kind that sorts after ?3.
	selectHeldOfNextKind = `SELECT ` + recordColumns + heldInPartition +
		` AND kind = (SELECT kind` + heldInPartition + ` AND kind > ?3 ORDER BY kind LIMIT 1) ORDER BY priority DESC, position LIMIT ?4`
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
	if err := rr.read(tx, selectActive, q.Partition, q.Queue); err != nil {
		return p, err
	}
	p.Active = rr.take()
	if q.Ordered {
		err = rr.read(tx, selectNextInLine, q.Partition, q.Queue, q.Limit)
	} else {
		err = rr.readHeld(tx, q)
	}
	p.Waiting = rr.take()
	return p, err
}

func (rr *recordReader) readHeld(tx *txn, q driver.PartitionQuery) error {
	for kind := ""; ; {
		before := len(rr.records)
		err := rr.read(tx, selectHeldOfNextKind, q.Partition, q.Queue, kind, q.Limit)
		if err != nil || len(rr.records) == before {
			return err
		}
		kind = rr.records[before].Kind
	}
}
