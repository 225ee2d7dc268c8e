package sqlite

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// session is a [driver.Session], on Belfry's own connections or in a caller's transaction.
type session struct {
	db *DB
	transactor
}

// transactor runs functions in a transaction, as [DB.read] and [DB.write] describe.
type transactor interface {
	read(context.Context, func(*txn) error) error
	write(context.Context, func(*txn) error) error
}

// fetch returns what fn finds, when it is run by a method such as [DB.read] or [DB.write].
func fetch[T any](ctx context.Context, db *DB, run func(context.Context, func(*txn) error) error, fn func(*txn) (T, error)) (T, error) {
	var found T
	err := run(ctx, func(tx *txn) (err error) {
		found, err = fn(tx)
		return err
	})
	if err != nil {
		var none T
		return none, db.wrap(err)
	}
	return found, nil
}

// forEach returns what fn gives for each item, up to its first error.
func forEach[In, Out any](tx *txn, items []In, fn func(*txn, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(items))
	for i, item := range items {
		result, err := fn(tx, item)
		if err != nil {
			return nil, err
		}
		results[i] = result
	}
	return results, nil
}

const (
	byID  = ` FROM "{prefix}tasks" WHERE id = ?`
	byKey = ` FROM "{prefix}tasks" WHERE kind = ? AND key = ?`
)

func (s session) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]driver.TaskID, error) {
	return fetch(ctx, s.db, s.write, func(tx *txn) ([]driver.TaskID, error) {
		e := newEditor(tx)
		ids, err := e.insertAll(records)
		if err != nil {
			return nil, err
		}
		if err := e.addMarks(marks); err != nil {
			return nil, err
		}
		return ids, e.finish()
	})
}

func (s session) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	return fetch(ctx, s.db, s.write, func(tx *txn) (applied []bool, err error) {
		e := newEditor(tx)
		applied, err = e.applyAll(changes)
		if err != nil {
			return nil, err
		}
		return applied, e.finish()
	})
}

func (s session) Get(ctx context.Context, ids []driver.TaskID, parts driver.Parts) ([]driver.Record, time.Time, error) {
	query := `SELECT ` + recordColumns + partColumns(parts) + byID
	records, err := fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.Record, error) {
		completed, err := readCompleted(tx, ids, parts)
		if err != nil {
			return nil, err
		}
		found := recordReader{records: make([]driver.Record, 0, len(ids))}
		for i, id := range ids {
			if completed != nil && completed[i].state != 0 {
				found.records = append(found.records, completed[i].record(id))
				continue
			}
			if err := found.readOne(tx, query, idParam(id)); err != nil {
				return nil, err
			}
		}
		return found.records, nil
	})
	return records, now(), err
}

func (s session) Holders(ctx context.Context, keys []driver.Key) ([]driver.Record, error) {
	return fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.Record, error) {
		var found recordReader
		for _, key := range keys {
			if err := found.readOne(tx, `SELECT `+recordColumns+byKey, key.Kind, []byte(key.Key)); err != nil {
				return nil, err
			}
		}
		return found.records, nil
	})
}

func (s session) Entries(ctx context.Context, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	entries, err := fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.Entry, error) {
		return forEach(tx, keys, readEntry)
	})
	return entries, now(), err
}

func (s session) Logs(ctx context.Context, queries []driver.LogQuery) ([]driver.LogPage, error) {
	return fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.LogPage, error) {
		return forEach(tx, queries, readLog)
	})
}
