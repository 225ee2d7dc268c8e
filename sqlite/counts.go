package sqlite

import (
	"context"

	"github.com/belfry-go/belfry/workload/driver"
)

// The counts change in the same transaction as the tasks: by countChanges for inserts and updates, and
// by the schema's triggers for deletes.
const (
	addToStateCount  = `INSERT INTO "{prefix}task_counts" VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks`
	addToReasonCount = `INSERT INTO "{prefix}task_reason_counts" VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET tasks = tasks + excluded.tasks`

	deleteEmptyStateCounts  = `DELETE FROM "{prefix}task_counts" WHERE tasks = 0`
	deleteEmptyReasonCounts = `DELETE FROM "{prefix}task_reason_counts" WHERE tasks = 0`

	selectCounts = `SELECT kind, queue, state, reason, tasks FROM "{prefix}task_groups" WHERE tasks <> 0`
)

// countChanges is what a call adds to the count of each group.
type countChanges map[driver.Group]int

// move counts a record that has come to its phase from another.
func (c countChanges) move(r *driver.Record, from driver.Phase) {
	to := r.Group()
	if to.Phase != from {
		c[driver.Group{Source: to.Source, Phase: from}]--
		c[to]++
	}
}

func (c countChanges) store(tx *txn) error {
	for g, n := range c {
		if n == 0 {
			continue
		}
		if err := tx.run(addToStateCount, g.Queue, g.Kind, int64(g.State), int64(n)); err != nil {
			return err
		}
		if g.Reason <= driver.Ready {
			continue
		}
		if err := tx.run(addToReasonCount, g.Queue, g.Kind, int64(g.Reason), int64(n)); err != nil {
			return err
		}
	}
	return nil
}

func (s *taskStore) Counts(ctx context.Context, queue string) ([]driver.Count, error) {
	return fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.Count, error) { return readCounts(tx, queue) })
}

// readCounts returns the counts of one queue or, given "", of all.
func readCounts(tx *txn, queue string) (counts []driver.Count, err error) {
	query, args := selectCounts, []any{}
	if queue != "" {
		query, args = selectCounts+` AND queue = ?`, []any{queue}
	}
	err = tx.each(query, args, func(row row) {
		var c driver.Count
		c.Kind, c.Queue = row.string(), row.string()
		c.State, c.Reason, c.Tasks = driver.State(row.int()), driver.Reason(row.int()), row.int()
		counts = append(counts, c)
	})
	return counts, err
}
