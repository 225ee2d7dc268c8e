package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload"
)

// Tx lets tasks be submitted, checkpointed and completed in the caller's transaction, which must be
// on this database. See [workload.TaskOptions] and [workload.Task.CompleteTx].
func (db *DB) Tx(tx pgx.Tx) workload.Tx {
	return db.newTx(func(ctx context.Context, st statement) error {
		rows, err := tx.Query(ctx, st.sql, st.args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return eachRow(rows, st.each)
	})
}

// SQLTx is [DB.Tx] for a transaction of database/sql, with any PostgreSQL driver.
func (db *DB) SQLTx(tx *sql.Tx) workload.Tx {
	return db.newTx(func(ctx context.Context, st statement) error {
		rows, err := tx.QueryContext(ctx, st.sql, st.args...) //nolint:rowserrcheck // eachRow does
		if err != nil {
			return err
		}
		defer rows.Close()
		return eachRow(rows, st.each)
	})
}

type taskTx struct {
	records
	run func(context.Context, statement) error
}

func (db *DB) newTx(run func(context.Context, statement) error) *taskTx {
	tx := &taskTx{run: run}
	tx.records = records{db: db, session: tx}
	return tx
}

func (tx *taskTx) Store() workload.Store { return tx.db.tasks }

func (tx *taskTx) read(ctx context.Context, statements ...statement) error {
	for _, st := range statements {
		args, err := asText(st.args)
		if err == nil {
			err = tx.run(ctx, statement{sql: tx.db.expand(st.sql), args: args, each: st.each})
		}
		if err != nil {
			return wrap(err)
		}
	}
	return nil
}

// write leaves the caller's settings alone, so it waits for a key as any of the caller's inserts would.
func (tx *taskTx) write(ctx context.Context, n *workload.Notice, statements ...statement) error {
	return tx.read(ctx, append(statements, tx.db.announce("", *n))...)
}

// A worker that vanishes before its commit would keep the task's row locked long after its lease.
const limitIdling = `SELECT set_config('idle_in_transaction_session_timeout', least(
		nullif(extract(epoch FROM current_setting('idle_in_transaction_session_timeout')::interval), 0) * 1000,
		greatest(extract(epoch FROM expires_at - clock_timestamp()) * 1000, 1000), 2147483647)::int8::text, true)
	FROM {schema}.belfry_tasks WHERE id = ANY ($1::uuid[])`

func (tx *taskTx) Update(ctx context.Context, writes []write) (applied []bool, err error) {
	ids := column(writes, func(w *write) pgtype.UUID { return uuid(w.ID) })
	if err = tx.read(ctx, statement{sql: limitIdling, args: []any{ids}}); err == nil {
		applied, err = tx.records.Update(ctx, writes)
	}
	if sqlState(err) == serializationFailure {
		err = fmt.Errorf("%w (a renewal or a progress report came after the transaction's snapshot: "+
			"use READ COMMITTED, or a Lease over three times as long as the handler)", err)
	}
	return applied, err
}

var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// asText spells out the arrays, which not every driver, or every mode of pgx, could send otherwise.
func asText(args []any) ([]any, error) {
	types := typeMaps.Get().(*pgtype.Map)
	defer typeMaps.Put(types)
	texts := make([]any, len(args))
	for i, arg := range args {
		text, err := types.Encode(0, pgtype.TextFormatCode, arg, nil)
		if err != nil {
			return nil, err
		}
		texts[i] = string(text)
	}
	return texts, nil
}
