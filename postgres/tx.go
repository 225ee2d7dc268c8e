package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// Tx lets tasks be submitted, checkpointed and completed in the caller's transaction, which must be
// on this database. Pass the result as TaskOptions.Tx, or to Task.CompleteTx, in package workload.
func (db *DB) Tx(tx pgx.Tx) driver.Tx { return newTaskTx(db.tasks, pgxTx{tx}) }

// SQLTx is [DB.Tx] for a transaction of database/sql, with any PostgreSQL driver.
func (db *DB) SQLTx(tx *sql.Tx) driver.Tx { return newTaskTx(db.tasks, sqlTx{tx}) }

// taskTx is the store as a caller's transaction reaches it. It waits for locks as any of the caller's
// statements would. Two values for the same transaction are equal.
type taskTx struct {
	reader
	txSession
}

type txSession struct {
	store  *taskStore
	caller callerTx
}

func newTaskTx(s *taskStore, caller callerTx) taskTx {
	session := txSession{s, caller}
	return taskTx{reader{session}, session}
}

func (tx txSession) Store() driver.Store { return tx.store }

func (tx txSession) read(ctx context.Context, statements ...statement) error {
	_, err := tx.withSettings(ctx, statements...)
	return err
}

// run runs the statements as they are.
func (tx txSession) run(ctx context.Context, statements ...statement) error {
	for i := range statements {
		st := &statements[i]
		st.sql = tx.store.expand(st.sql)
		if err := makePortable(st.args); err != nil {
			return wrap(err)
		}
	}
	return wrap(tx.caller.query(ctx, statements))
}

// Belfry's statements need its planner settings, and the caller's must not get them. So the caller's
// values are put aside, and back. If a statement fails, the rollback that must follow puts them back.
const (
	plannerSettings = `ARRAY['enable_seqscan', 'enable_bitmapscan', 'enable_hashjoin', 'enable_mergejoin', 'enable_sort', 'jit',
		'max_parallel_workers_per_gather', 'plan_cache_mode', 'enable_memoize']`

	borrowSettings = writeSettings + ` FROM (
		SELECT set_config('belfry.callers_settings', array_agg(current_setting(name))::text, true) FROM unnest(` + plannerSettings + `) name) saved`

	returnSettings = `SELECT coalesce(pg_current_xact_id_if_assigned()::text, ''), count(set_config(name, value, true))
		FROM unnest(` + plannerSettings + ` || ARRAY['belfry.writing'], current_setting('belfry.callers_settings')::text[] || ARRAY['off']) saved (name, value)`
)

// withSettings runs the statements with the settings that they have on Belfry's own connections. It
// returns the transaction's ID, if that has one.
func (tx txSession) withSettings(ctx context.Context, statements ...statement) (xid string, err error) {
	last := statement{sql: returnSettings, each: scanInto(&xid, new(int64))}
	err = tx.run(ctx, slices.Concat([]statement{{sql: borrowSettings}}, statements, []statement{last})...)
	return xid, err
}

func (tx txSession) Insert(ctx context.Context, records []record, marks []driver.Mark) ([]driver.TaskID, error) {
	if tx.store.db.pool.readOnly {
		return nil, wrap(errOpenedReadOnly)
	}
	in := newInsertion(records, marks)
	for range maxTries {
		xid, err := tx.insertOnce(ctx, in)
		if err != nil {
			return nil, err
		}
		if xid != "" {
			tx.store.commits.add(xid, in.notice(marks), len(records))
		}
		if len(in.records) == 0 {
			return in.result(), nil
		}
	}
	return nil, wrap(errKeysKeepChanging)
}

// insertOnce leaves in in.records those that are still to be inserted.
func (tx txSession) insertOnce(ctx context.Context, in *insertion) (xid string, err error) {
	var statements []statement
	single := len(in.records) == 1 && len(in.marks) == 0
	if single {
		insert := insertSingle(in.records[0])
		insert.each = scanInto(&xid)
		if err := tx.run(ctx, insert); err != nil {
			return "", err
		}
		if xid != "" {
			in.noteHolders(nil)
			return xid, nil
		}
	} else {
		statements = in.statements()
	}

	var found []byte
	if len(in.keyed) > 0 {
		// The empty message makes the commit wait for the standbys to have the holders: see confirmReads.
		statements = append(statements, in.findHolders(selectLockedHolders, single, &found), statement{sql: confirmReads})
	}
	xid, err = tx.withSettings(ctx, statements...)
	if err == nil {
		in.noteHolders(found)
	}
	return xid, err
}

// idleLimit keeps the transaction from idling past the given end of a lease. A worker that vanished
// before its commit would otherwise keep its task's row locked for long after that.
func idleLimit(leaseEnd string) string {
	return `set_config('idle_in_transaction_session_timeout', least(
		nullif(date_part('epoch', current_setting('idle_in_transaction_session_timeout')::interval), 0) * 1000,
		greatest(date_part('epoch', ` + leaseEnd + ` - clock_timestamp()) * 1000, 1000), 2147483647)::int8::text, true)`
}

var limitIdling = `SELECT ` + idleLimit("min(expires_at)") + `
	FROM unnest($1::uuid[]) task, LATERAL (SELECT expires_at FROM {schema}.belfry_tasks WHERE id = task AND state = 2 LIMIT 1) t
	HAVING min(expires_at) IS NOT NULL`

func (tx txSession) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if tx.store.db.pool.readOnly {
		return nil, wrap(errOpenedReadOnly)
	}
	apply := tx.applyAny
	if len(changes) == 1 && sqlstore.IsOneWrite(&changes[0]) {
		apply = tx.applyOneWrite
	} else if slices.ContainsFunc(changes, takesKey) {
		apply = tx.applyTakingKeys
	}
	result, xid, err := apply(ctx, changes)
	if err != nil {
		return nil, explainSerialization(err)
	}
	if xid != "" && slices.Contains(result, true) {
		tx.store.commits.add(xid, driver.ChangeNotice(changes, result), len(changes))
	}
	return result, nil
}

func (tx txSession) applyAny(ctx context.Context, changes []driver.Change) (result []bool, xid string, err error) {
	a := newApplication(changes, waitForLock)
	var statements []statement
	if leased := leasedTasks(changes); len(leased) > 0 {
		statements = append(statements, statement{sql: limitIdling, args: []any{leased}})
	}
	xid, err = tx.withSettings(ctx, slices.Concat(statements, a.statements, []statement{{sql: confirmReads}})...)
	return wereApplied(a.outcomes), xid, err
}

// applyTakingKeys works within a savepoint. Another transaction may take a key after it has been
// checked, and the error that the unique index then gives would abort the caller's. The next try sees
// the new holder.
func (tx txSession) applyTakingKeys(ctx context.Context, changes []driver.Change) (result []bool, xid string, err error) {
	if err := tx.run(ctx, statement{sql: "SAVEPOINT belfry"}); err != nil {
		return nil, "", err
	}
	for range maxTries {
		result, xid, err = tx.applyAny(ctx, changes)
		if sqlState(err) != uniqueViolation {
			break
		}
		if err := tx.run(ctx, statement{sql: "ROLLBACK TO SAVEPOINT belfry"}); err != nil {
			return nil, "", err
		}
	}
	if err != nil {
		return nil, "", err
	}
	return result, xid, tx.run(ctx, statement{sql: "RELEASE SAVEPOINT belfry"})
}

// A write by ID has only one bad plan: the scan of the whole table, which a statement keeps for good
// if it was prepared while the table was small. So applyOneWrite borrows just that setting, and the write
// itself gives it back if it succeeds.
const (
	borrowOneSetting = `SELECT set_config('belfry.callers_settings', current_setting('enable_seqscan'), true) IS NULL
		OR set_config('enable_seqscan', 'off', true) IS NULL OR set_config('belfry.writing', 'on', true) IS NULL`

	returnOneSetting = `set_config('enable_seqscan', current_setting('belfry.callers_settings'), true) IS NULL
		OR set_config('belfry.writing', 'off', true) IS NULL`
)

// applyOneWrite is the way of CompleteTx, which pays for each statement by itself.
func (tx txSession) applyOneWrite(ctx context.Context, changes []driver.Change) (result []bool, xid string, err error) {
	write := writeOneStatement(&changes[0].Writes[0])
	write.each = scanInto(&xid, new(bool))
	err = tx.run(ctx, statement{sql: borrowOneSetting}, write)
	if err == nil && xid == "" {
		err = tx.run(ctx, statement{sql: `SELECT ` + returnOneSetting + `, (` + confirmReads + `)`})
	}
	return []bool{xid != ""}, xid, err
}

// leasedTasks returns the tasks that the changes lock under a lease.
func leasedTasks(changes []driver.Change) pgtype.FlatArray[pgtype.UUID] {
	var ids []pgtype.UUID
	for i := range changes {
		if changes[i].Fence.Task != "" {
			ids = append(ids, uuid(changes[i].Fence.Task))
		}
		for _, w := range changes[i].Writes {
			if w.Leased {
				ids = append(ids, uuid(w.ID))
			}
		}
	}
	return ids
}

func explainSerialization(err error) error {
	if sqlState(err) != serializationFailure {
		return err
	}
	return fmt.Errorf("%w (a renewal or a progress report came after the transaction's snapshot: "+
		"use READ COMMITTED, or a Lease over three times as long as the handler)", err)
}
