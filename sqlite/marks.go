package sqlite

import (
	"context"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	insertMark  = `INSERT INTO "{prefix}task_marks" VALUES (?, ?)`
	deleteMarks = `DELETE FROM "{prefix}task_marks" WHERE id IN (SELECT value FROM json_each(?))`
	selectMarks = `SELECT id, data FROM "{prefix}task_marks" WHERE id > ? ORDER BY id LIMIT CAST(? AS INT)`
)

func (e *editor) changeMarks(c *driver.Change) error {
	e.doneMarks = append(e.doneMarks, c.DoneMarks...)
	return e.addMarks(c.Marks)
}

// addMarks takes the IDs from the sequence. SQLite's own would be used again once the table is empty,
// and a process that was slow to delete an old mark would delete a new one.
func (e *editor) addMarks(marks []driver.Mark) error {
	for _, mark := range marks {
		if e.marked[string(mark.Data)] {
			continue // children that end together all leave the same
		}
		if e.marked == nil {
			e.marked = map[string]bool{}
		}
		e.marked[string(mark.Data)] = true
		id, err := e.nextNumber()
		if err != nil {
			return err
		}
		if err := e.tx.run(insertMark, id, bytesParam(mark.Data)); err != nil {
			return err
		}
	}
	return nil
}

func (s *taskStore) Marks(ctx context.Context, after int64, limit int) ([]driver.Mark, error) {
	return fetch(ctx, s.db, s.read, func(tx *txn) (marks []driver.Mark, err error) {
		err = tx.each(selectMarks, []any{after, limit}, func(row row) {
			marks = append(marks, driver.Mark{ID: row.int64(), Data: row.bytes()})
		})
		return marks, err
	})
}
