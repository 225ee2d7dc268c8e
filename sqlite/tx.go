package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/belfry-go/belfry/workload/driver"
)

// Tx lets tasks be submitted, checkpointed and completed in the caller's transaction, which must be
// on this file. Pass the result as TaskOptions.Tx, or to Task.CompleteTx, in package workload.
//
// SQLite has one writer, so keep the transaction short: no lease is renewed while it writes.
func (db *DB) Tx(tx *sql.Tx) driver.Tx {
	return taskTx{session{db: db, transactor: callerTx{tx, db.options}}}
}

type taskTx struct{ session }

func (tx taskTx) Store() driver.Store { return tx.db.tasks }

// callerTx is the transactor for a transaction that the application began, and will end.
type callerTx struct {
	tx      *sql.Tx
	options Options
}

// takeWriteLock changes nothing. A transaction that writes first waits for the lock as its connection
// is set to, where one that has read first would fail at once.
const takeWriteLock = `DELETE FROM "{prefix}task_marks" WHERE 0`

func (c callerTx) read(ctx context.Context, fn func(*txn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	tx := &txn{Tx: c.tx, options: c.options, known: new(sync.Map), prepared: map[string]*sql.Stmt{}}
	defer func() {
		for _, stmt := range tx.prepared {
			stmt.Close() // or the transaction would keep them all until it ends
		}
	}()
	err := fn(tx)
	if err != nil && strings.Contains(err.Error(), "no such table") {
		return fmt.Errorf("the Tx is on another file: %w", err)
	}
	return err
}

// write undoes its part after an error, since the caller may still commit.
func (c callerTx) write(ctx context.Context, fn func(*txn) error) error {
	if c.options.ReadOnly { // the caller's connection may well be able to write
		return errors.New("the database was opened with ReadOnly")
	}
	if _, err := c.tx.Exec("SAVEPOINT belfry"); err != nil {
		return err
	}
	err := c.read(ctx, func(tx *txn) error {
		if err := tx.run(takeWriteLock); err != nil {
			return err
		}
		return fn(tx)
	})
	if err != nil {
		_, _ = c.tx.Exec("ROLLBACK TO belfry; RELEASE belfry") // fails if the error ended the transaction
		return err
	}
	_, err = c.tx.Exec("RELEASE belfry")
	return err
}
