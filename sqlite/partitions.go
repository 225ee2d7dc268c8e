package sqlite

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	byPosition = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_position" WHERE state <= 2 AND (reason <> 4 OR priority <> 0)`
	heldTasks  = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_held" WHERE reason = 4`

	inPartition = ` AND partition = ? AND queue = ?`

	// selectOutlines takes the names of the partitions' entries, and gives an outline and an entry for each.
	inNamedPartition = ` AND partition = substr(value, instr(value, char(31)) + 1) AND queue = substr(value, 1, instr(value, char(31)) - 1)`
	selectOutlines   = `SELECT named.key, EXISTS (SELECT 1` + byPosition + inNamedPartition + `),
			(SELECT kind` + heldTasks + inNamedPartition + ` ORDER BY kind LIMIT 1),
			(SELECT kind` + heldTasks + inNamedPartition + ` ORDER BY kind DESC LIMIT 1), ` + entryColumns + `
		FROM json_each(?) named LEFT JOIN "{prefix}entries" ON space = '` + driver.PartitionSpace + `' AND name = value`

	selectNextHeldKind = `SELECT kind` + heldTasks + inPartition + ` AND kind > ? ORDER BY kind LIMIT 1`

	// selectHeld reads the first held tasks of a kind.
	selectHeld = `SELECT ` + recordColumns + heldTasks + inPartition + ` AND kind = ? ORDER BY priority DESC, position LIMIT CAST(? AS INT)`
)

var (
	// selectByPosition reads the ready and running tasks of a partition and, if its last parameter is true,
	// goes on by position with the others that its index has. A running task has reason 0.
	selectByPosition = `SELECT ` + recordColumns + `, iif(reason > 1, ` + smallPayload + `, NULL)` + byPosition + inPartition +
		` AND (reason > 1) <= ? ORDER BY reason > 1, position`

	// selectPlainHeld is selectHeld for the priority that selectByPosition leaves out.
	selectPlainHeld = `SELECT ` + recordColumns + `, ` + smallPayload + heldTasks + inPartition +
		` AND kind = ? AND priority = 0 ORDER BY position LIMIT CAST(? AS INT)`
)

// outline says which indexes have tasks of a partition. Those of all partitions are read at once, which spares
// each most of its queries.
type outline struct {
	hasByPosition       bool
	firstKind, lastKind string // of the held tasks; empty if there are none
}

func (s *taskStore) Partitions(ctx context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	names := make([]string, len(queries))
	for i, q := range queries {
		names[i] = driver.PartitionKey(q.Queue, q.Partition).Name
	}
	partitions, err := fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.Partition, error) {
		partitions, outlines := make([]driver.Partition, len(queries)), make([]outline, len(queries))
		err := tx.each(selectOutlines, []any{listParam(names)}, func(row row) {
			i := row.int()
			outlines[i] = outline{row.bool(), row.string(), row.string()}
			partitions[i].Entry = decodeEntry(row)
			partitions[i].Entry.EntryKey = driver.EntryKey{Space: driver.PartitionSpace, Name: names[i]}
		})
		var found recordReader
		for i := 0; i < len(queries) && err == nil; i++ {
			err = found.readFront(tx, &partitions[i], queries[i], outlines[i])
		}
		return partitions, err
	})
	return partitions, now(), err
}

// readFront adds its tasks to a partition.
func (rr *recordReader) readFront(tx *txn, p *driver.Partition, q driver.PartitionQuery, o outline) (err error) {
	if o.hasByPosition {
		err = tx.while(selectByPosition, []any{q.Partition, q.Queue, q.Ordered}, func(row row) bool {
			r := rr.decode(row)
			if r.Reason > driver.Ready {
				p.Waiting = append(p.Waiting, r)
			} else {
				p.Active = append(p.Active, r)
			}
			return len(p.Waiting) < q.Limit
		})
	}
	if err != nil || o.firstKind == "" {
		return err
	}
	if !q.Ordered {
		return rr.readHeld(tx, p, selectHeld, q, o)
	}
	err = rr.readHeld(tx, p, selectPlainHeld, q, o)
	slices.SortFunc(p.Waiting, func(a, b driver.Record) int { return cmp.Compare(a.Position, b.Position) })
	p.Waiting = p.Waiting[:min(len(p.Waiting), q.Limit)]
	return err
}

// readHeld runs a query for each kind that has held tasks in a partition.
func (rr *recordReader) readHeld(tx *txn, p *driver.Partition, query string, q driver.PartitionQuery, o outline) error {
	for kind := o.firstKind; ; {
		err := tx.each(query, []any{q.Partition, q.Queue, kind, q.Limit}, func(row row) { p.Waiting = append(p.Waiting, rr.decode(row)) })
		if err != nil || kind == o.lastKind {
			return err
		}
		next, err := tx.first(selectNextHeldKind, q.Partition, q.Queue, kind)
		if next == nil || err != nil {
			return err
		}
		kind = next.string()
	}
}
