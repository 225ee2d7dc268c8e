package sqlite

import (
	"database/sql"
	"sync"
)

// txn is a transaction that prepares each query once, when it is first needed, and fills in the
// prefix of its tables.
//
// Two things cost more than a short query itself, and the frequent queries do without them. One is a
// bare parameter after LIMIT, with which SQLite plans the query again at every use: hence the casts.
// The other is a temporary table, which IN, RETURNING and most sorting need.
type txn struct {
	*sql.Tx
	options  Options
	known    *sync.Map // the statements of its pool
	prepared map[string]*sql.Stmt
}

func (tx *txn) prepare(query string) (*sql.Stmt, error) {
	if stmt := tx.prepared[query]; stmt != nil {
		return stmt, nil
	}
	if known, ok := tx.known.Load(query); ok {
		stmt := tx.Stmt(known.(*sql.Stmt))
		tx.prepared[query] = stmt
		return stmt, nil
	}
	stmt, err := tx.Prepare(tx.options.expand(query))
	if err != nil {
		return nil, err
	}
	tx.prepared[query] = stmt
	return stmt, nil
}

func (tx *txn) result(query string, args ...any) (sql.Result, error) {
	stmt, err := tx.prepare(query)
	if err != nil {
		return nil, err
	}
	return stmt.Exec(args...)
}

// exec returns the number of rows that the query changed.
func (tx *txn) exec(query string, args ...any) (int64, error) {
	result, err := tx.result(query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// run is exec for a caller that needs no count.
func (tx *txn) run(query string, args ...any) error {
	_, err := tx.result(query, args...)
	return err
}

func (tx *txn) query(query string, args ...any) (*sql.Rows, error) {
	stmt, err := tx.prepare(query)
	if err != nil {
		return nil, err
	}
	return stmt.Query(args...)
}

// each calls visit with each row of a query. visit must not use the transaction.
func (tx *txn) each(query string, args []any, visit func(row)) error {
	return tx.while(query, args, always(visit))
}

// while is each for a visit that may return false to stop.
func (tx *txn) while(query string, args []any, visit func(row) bool) error {
	rows, err := tx.query(query, args...)
	if err != nil {
		return err
	}
	return scanRows(rows, visit)
}

// first returns the first row of a query, or nil if it has none.
func (tx *txn) first(query string, args ...any) (row, error) {
	var found row
	err := tx.while(query, args, func(r row) bool {
		found = r
		return false
	})
	return found, err
}

// number returns the one value of a query, or 0 if it has no row.
func (tx *txn) number(query string, args ...any) (int64, error) {
	found, err := tx.first(query, args...)
	return found.int64(), err
}
