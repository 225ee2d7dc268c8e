package postgres

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// records is [workload.Records], in any session.
type records struct {
	db *DB
	session
}

// A lateral subquery with a limit is always one look-up for each row, whatever the statistics say.
const (
	newColumns  = `id, kind, queue, key, priority, created_at, spec, version, ready, run_at, deadline, wake_at, payload`
	insertTasks = `INSERT INTO {schema}.belfry_tasks (` + newColumns + `)
		SELECT * FROM (SELECT unnest($1::uuid[]), unnest($2::text[]) AS kind, unnest($3::text[]), unnest($4::bytea[]) AS key, unnest($5::int8[]),
			unnest($6::timestamptz[]), unnest($7::bytea[]), unnest($8::int8[]), unnest($9::bool[]),
			unnest($10::timestamptz[]), unnest($11::timestamptz[]), unnest($12::timestamptz[]), unnest($13::bytea[])) given`

	// Rivals take keys in the same order, so they cannot deadlock.
	unlessTaken = ` ORDER BY kind COLLATE "C", key, 1 ON CONFLICT (kind, key) WHERE key IS NOT NULL DO NOTHING`

	selectHolders = `SELECT i, uuid_send(id) FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY AS k (kind, key, i),
		LATERAL (SELECT id FROM {schema}.belfry_tasks t WHERE t.kind = k.kind AND t.key = k.key LIMIT 1) holder`

	selectTasks = `SELECT t.*, i FROM unnest($1::uuid[]) WITH ORDINALITY AS wanted (task, i),
		LATERAL (SELECT ` + columns + ` FROM {schema}.belfry_tasks WHERE id = task LIMIT 1) t`

	updateTasks = `WITH updated AS (
		UPDATE {schema}.belfry_tasks t SET version = w.version, state = w.state, ready = w.ready, attempt = w.attempt, token = w.token,
			owner = w.owner, notes = w.notes, run_at = w.run_at, deadline = w.deadline, started_at = w.started_at,
			finished_at = w.finished_at, expires_at = w.expires_at, wake_at = w.wake_at,
			checkpoint = coalesce(w.checkpoint, t.checkpoint), result = coalesce(w.result, t.result)
		FROM (SELECT unnest($1::uuid[]) AS id, unnest($2::int8[]) AS expect, unnest($3::int8[]) AS version, unnest($4::int2[]) AS state,
			unnest($5::bool[]) AS ready, unnest($6::int8[]) AS attempt, unnest($7::int8[]) AS token, unnest($8::text[]) AS owner,
			unnest($9::bytea[]) AS notes, unnest($10::timestamptz[]) AS run_at, unnest($11::timestamptz[]) AS deadline,
			unnest($12::timestamptz[]) AS started_at, unnest($13::timestamptz[]) AS finished_at, unnest($14::timestamptz[]) AS expires_at,
			unnest($15::timestamptz[]) AS wake_at, unnest($16::bytea[]) AS checkpoint, unnest($17::bytea[]) AS result,
			generate_subscripts($2::int8[], 1) AS i) w
		WHERE t.ctid = (SELECT ctid FROM {schema}.belfry_tasks WHERE id = w.id AND version = w.expect FOR UPDATE SKIP LOCKED)
		RETURNING i)
	SELECT string_agg(int4send(i), '') FROM updated`
)

type (
	record = workload.Record
	write  = workload.Write
)

func (rs records) Insert(ctx context.Context, all []record) ([]workload.TaskID, error) {
	ids := make([]workload.TaskID, len(all))
	var statements []statement
	for offset, part := range chunks(all, func(r *record) int { return len(r.Payload) }) {
		statements = append(statements, inserting(part, ids[offset:])...)
	}
	notice := workload.InsertNotice(all)
	err := rs.write(ctx, &notice, statements...)
	if sqlState(err) == lockNotAvailable && rs.session == rs.db.tasks {
		err = fmt.Errorf("%w: %w", workload.ErrKeyBusy, err)
	}
	for i := 0; i < len(ids) && err == nil; i++ {
		if ids[i] == "" { // the key's holder was pruned just as it was found
			var again []workload.TaskID
			again, err = rs.Insert(ctx, all[i:i+1])
			copy(ids[i:], again)
		}
	}
	return ids, err
}

// inserting returns the statements that insert the records, and that fill in their IDs.
func inserting(part []record, ids []workload.TaskID) []statement {
	var codec sqlstore.Codec
	kinds, keys := column(part, func(r *record) string { return r.Kind }), sparse(part, sqlstore.Key)
	insert := statement{sql: insertTasks, args: []any{
		column(part, func(r *record) pgtype.UUID { return uuid(r.ID) }),
		kinds,
		column(part, func(r *record) string { return r.Queue }),
		keys,
		column(part, func(r *record) int64 { return int64(r.Priority) }),
		times(part, func(r *record) time.Time { return r.CreatedAt }),
		column(part, codec.Spec),
		column(part, func(r *record) int64 { return r.Version }),
		column(part, func(r *record) bool { return r.Ready }),
		times(part, func(r *record) time.Time { return r.RunAt }),
		times(part, func(r *record) time.Time { return r.Deadline }),
		times(part, func(r *record) time.Time { return r.WakeAt }),
		column(part, func(r *record) []byte { return r.Payload }),
	}}
	for i := range part {
		if part[i].Key == "" {
			ids[i] = part[i].ID
		}
	}
	if !slices.Contains(ids[:len(part)], "") {
		return []statement{insert}
	}
	insert.sql, insert.impatient = insertTasks+unlessTaken, true
	return []statement{insert, {sql: selectHolders, args: []any{kinds, keys}, each: func(row pgx.Row) error {
		var i int
		var id []byte
		if err := row.Scan(&i, &id); err != nil {
			return err
		}
		ids[i-1] = sqlstore.TaskID(id)
		return nil
	}}}
}

func (rs records) Get(ctx context.Context, ids []workload.TaskID, parts workload.Parts) ([]record, time.Time, error) {
	var i int
	var now time.Time
	found, s := make([]record, len(ids)), newScanner(&i)
	uuids := column(ids, func(id *workload.TaskID) pgtype.UUID { return uuid(*id) })
	err := rs.read(ctx, statement{sql: selecting(selectTasks, parts), args: []any{uuids}, each: func(row pgx.Row) error {
		err := s.scan(row)
		if err == nil {
			found[i-1], s.records = s.record, s.records[:0]
		}
		return err
	}}, statement{sql: "SELECT clock_timestamp()", each: func(row pgx.Row) error { return row.Scan(&now) }})
	return found, now, err
}

func (rs records) Update(ctx context.Context, writes []write) ([]bool, error) {
	applied := make([]bool, len(writes))
	var statements []statement
	for offset, part := range chunks(writes, func(w *write) int { return len(w.Checkpoint) + len(w.Result) }) {
		statements = append(statements, updating(part, applied[offset:]))
	}
	notice := workload.UpdateNotice(writes)
	return applied, rs.write(ctx, &notice, statements...)
}

// updating returns the statement that makes the writes, and that marks those which it applied.
func updating(part []write, applied []bool) statement {
	return statement{sql: updateTasks, args: []any{
		column(part, func(w *write) pgtype.UUID { return uuid(w.ID) }),
		column(part, func(w *write) int64 { return w.Expect }),
		column(part, func(w *write) int64 { return w.Version }),
		column(part, func(w *write) int16 { return int16(w.State) }),
		column(part, func(w *write) bool { return w.Ready }),
		column(part, func(w *write) int64 { return int64(w.Attempt) }),
		column(part, func(w *write) int64 { return int64(w.Token) }),
		column(part, func(w *write) string { return w.Owner }),
		sparse(part, func(w *write) []byte { return sqlstore.Notes(w.Record) }),
		times(part, func(w *write) time.Time { return w.RunAt }),
		times(part, func(w *write) time.Time { return w.Deadline }),
		times(part, func(w *write) time.Time { return w.StartedAt }),
		times(part, func(w *write) time.Time { return w.FinishedAt }),
		times(part, func(w *write) time.Time { return w.ExpiresAt }),
		times(part, func(w *write) time.Time { return w.WakeAt }),
		sparse(part, func(w *write) []byte { return w.Checkpoint }),
		sparse(part, func(w *write) []byte { return w.Result }),
	}, each: func(row pgx.Row) error {
		var positions []byte // four bytes each, since not every driver of database/sql reads arrays
		err := row.Scan(&positions)
		for p := range slices.Chunk(positions, 4) {
			applied[binary.BigEndian.Uint32(p)-1] = true
		}
		return err
	}}
}
