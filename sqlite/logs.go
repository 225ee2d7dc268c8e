package sqlite

import (
	"github.com/belfry-go/belfry/workload/driver"
)

const (
	insertLogItem  = `INSERT OR IGNORE INTO "{prefix}task_logs" (task, log, item, attempt, at, data) VALUES (?, ?, ?, ?, ?, ?)`
	deleteLogItem  = `DELETE FROM "{prefix}task_logs" WHERE task = ? AND log = ? AND item = ?`
	deleteTaskLogs = `DELETE FROM "{prefix}task_logs" WHERE task = ?`

	fromLogItem       = ` FROM "{prefix}task_logs" WHERE task = ? AND log = ? AND item >= ?`
	countLogItems     = `SELECT count(*)` + fromLogItem
	selectLogForward  = `SELECT item, attempt, at, data` + fromLogItem + ` ORDER BY item`
	selectLogBackward = selectLogForward + ` DESC`
)

func (e *editor) changeLogs(c *driver.Change) error {
	for _, key := range c.Removes {
		if err := e.removeLogItems(key); err != nil {
			return err
		}
	}
	for i := range c.Appends {
		if err := e.appendLogItem(&c.Appends[i]); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) removeLogItems(key driver.LogKey) error {
	if key.Log == "" {
		return e.tx.run(deleteTaskLogs, idParam(key.Task))
	}
	return e.tx.run(deleteLogItem, idParam(key.Task), key.Log, key.Index)
}

func (e *editor) appendLogItem(item *driver.LogItem) (err error) {
	index := item.Index
	if index == driver.NextIndex {
		index, err = e.nextNumber()
		if err != nil {
			return err
		}
	}
	return e.tx.run(insertLogItem, idParam(item.Task), item.Log, index, int64(item.Attempt), timeParam(item.At), bytesParam(item.Data))
}

func readLog(tx *txn, q driver.LogQuery) (page driver.LogPage, err error) {
	if q.Count {
		count, err := tx.number(countLogItems, idParam(q.Task), q.Log, q.From)
		if err != nil {
			return page, err
		}
		page.Count = int(count)
	}
	if q.Limit <= 0 {
		return page, nil
	}
	query := selectLogForward
	if q.Backward {
		query = selectLogBackward
	}
	size := 0
	err = tx.while(query, []any{idParam(q.Task), q.Log, q.From}, func(row row) bool {
		item := driver.LogItem{LogKey: driver.LogKey{Task: q.Task, Log: q.Log}}
		item.Index, item.Attempt, item.At, item.Data = row.int64(), row.int(), row.time(), row.bytes()
		page.Items = append(page.Items, item)
		size += len(item.Data)
		return len(page.Items) < q.Limit && (q.MaxBytes == 0 || size < q.MaxBytes)
	})
	return page, err
}
