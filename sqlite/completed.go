package sqlite

import "github.com/belfry-go/belfry/workload/driver"

// completion is all that [driver.BriefIfCompleted] asks for. To read that of many tasks in one query takes a
// tenth as long as to read their records.
type completion struct {
	state      driver.State // zero unless the task has completed
	result     []byte
	resultSize int
}

func (c *completion) record(id driver.TaskID) driver.Record {
	return driver.Record{ID: id, State: c.state, Result: c.result, ResultSize: c.resultSize}
}

// readCompleted returns a completion for each ID, or nil if whole records are wanted.
func readCompleted(tx *txn, ids []driver.TaskID, parts driver.Parts) ([]completion, error) {
	if parts&driver.BriefIfCompleted == 0 || len(ids) == 1 {
		return nil, nil
	}
	query := `SELECT wanted.key, ` + resultColumn(parts) + `, length(result)
		FROM json_each(?) wanted CROSS JOIN "{prefix}tasks" t ON t.id = unhex(wanted.value) WHERE t.state = 3`
	completed := make([]completion, len(ids))
	err := tx.each(query, []any{listParam(ids)}, func(row row) {
		i := row.int()
		completed[i] = completion{driver.Completed, row.bytes(), row.int()}
	})
	return completed, err
}
