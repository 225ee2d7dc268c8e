package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry"
)

// Guard returns the guard for exclusive schedules. Its clock is the server's.
func (db *DB) Guard() belfry.Guard { return guard{db} }

type guard struct{ db *DB }

// A write never waits for a row lock, so that no session can hold up a batch by locking one row.
// But most locks are another instance's, which is about to commit, and its outcome is the answer.
// So each writing transaction holds an advisory lock made of its id. A loser waits for the advisory
// lock of whoever has its row (xmax), which is free at once if that is not a guard.
const (
	writerLocks   = `x'62656c66'::int8 << 32`
	announceWrite = `SELECT pg_advisory_xact_lock((` + writerLocks + `) + pg_current_xact_id()::xid::text::int8)`
	awaitWriters  = `SELECT pg_advisory_xact_lock_shared((` + writerLocks + `) + id::int8)
		FROM (SELECT DISTINCT xmax::text AS id FROM {schema}.belfry_guard WHERE name = ANY ($1::text[])) writers`
	limitWait = `SET LOCAL lock_timeout = '2s'` // for a writer that hangs before its commit

	swapAttempts = 4
)

// Both writing statements return the time, and the positions of the writes that they applied.
const (
	dueWrites = `WITH due AS NOT MATERIALIZED (
		SELECT i, name, expect, version, substring($8::bytea FROM start FOR length) AS data
		FROM unnest($1::int4[], $2::text[], $3::int8[], $4::int8[], $5::int8[], $6::int4[], $7::int4[])
			AS w (i, name, expect, version, not_before, start, length)
		WHERE not_before <= (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::int8))`

	// An insert does wait for another's. Going in order, and apart from updates, it cannot deadlock.
	insertRecords = dueWrites + `, inserted AS (
		INSERT INTO {schema}.belfry_guard (name, version, data)
		SELECT name, version, data FROM due
		WHERE (SELECT true FROM {schema}.belfry_guard g WHERE g.name = due.name) IS NULL
		ORDER BY name COLLATE "C"
		ON CONFLICT DO NOTHING RETURNING name)
	SELECT array_agg(i), clock_timestamp() FROM due WHERE (name IN (TABLE inserted)) IS TRUE` // always hashed, unlike a join

	updateRecords = dueWrites + `, updated AS (
		UPDATE {schema}.belfry_guard g SET version = due.version, data = due.data
		FROM due WHERE due.version <> 0 AND g.ctid = (` + lockRecord + `) RETURNING i
	), deleted AS (
		DELETE FROM {schema}.belfry_guard g USING due WHERE due.version = 0 AND g.ctid = (` + lockRecord + `) RETURNING i)
	SELECT array_agg(i), clock_timestamp() FROM (TABLE updated UNION ALL TABLE deleted) applied`
	lockRecord = `SELECT ctid FROM {schema}.belfry_guard WHERE name = due.name AND version = due.expect FOR UPDATE SKIP LOCKED`

	selectRecords = `SELECT coalesce(g.version, 0), g.data, clock_timestamp(), n.i
		FROM unnest($1::text[]) WITH ORDINALITY AS n (name, i)
		LEFT JOIN LATERAL (SELECT version, data FROM {schema}.belfry_guard WHERE name = n.name LIMIT 1) g ON true`
)

func (g guard) String() string { return "postgres, schema " + g.db.schema }

func (g guard) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	var b pgx.Batch
	records := g.queueRead(&b, names)
	if err := g.db.send(ctx, guardLane, &b); err != nil {
		return nil, wrap(err)
	}
	return records, nil
}

func (g guard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	s := swap{guard: g, writes: writes, records: make([]belfry.GuardRecord, len(writes)), open: make([]int32, len(writes))}
	for i := range s.open {
		s.open[i] = int32(i)
	}
	for attempt := 0; attempt < swapAttempts && len(s.open) > 0 && !s.writerHung; attempt++ {
		err := s.write(ctx)
		if err == nil && len(s.open) > 0 {
			err = s.readRefused(ctx)
		}
		if err != nil {
			return nil, wrap(err)
		}
	}
	for _, i := range s.open {
		s.records[i].Err = fmt.Errorf("belfry/postgres: another session has locked the row of %q in belfry_guard", writes[i].Name)
	}
	return s.records, nil
}

// queueRead returns the records that b will fill in. A caller that finds its change there already
// writes nothing and reports success, so what is read must be as durable as what is written.
func (g guard) queueRead(b *pgx.Batch, names []string) []belfry.GuardRecord {
	records := make([]belfry.GuardRecord, len(names))
	b.Queue(g.db.expand(selectRecords), names).Query(func(rows pgx.Rows) error {
		var r belfry.GuardRecord
		var i int64
		_, err := pgx.ForEachRow(rows, []any{&r.Version, &r.Data, &r.Now, &i}, func() error {
			records[i-1] = r
			return nil
		})
		return err
	})
	g.db.queueConfirm(b)
	return records
}

// swap is one call to Swap.
type swap struct {
	guard
	writes     []belfry.GuardWrite
	records    []belfry.GuardRecord
	open       []int32 // the writes that are neither applied nor refused for a reason that shows
	writerHung bool
	data       *[]byte // of the writes that are being sent: see columns
}

var dataBuffers = sync.Pool{New: func() any { return new([]byte) }}

// write tries the open writes, and closes those that it applied.
func (s *swap) write(ctx context.Context) error {
	var inserts, updates []int32
	size := 0
	for _, i := range s.open {
		size += len(s.writes[i].Data)
		if w := s.writes[i]; w.Expect != 0 {
			updates = append(updates, i)
		} else if w.Version != 0 {
			inserts = append(inserts, i)
		}
	}
	s.data = dataBuffers.Get().(*[]byte)
	defer dataBuffers.Put(s.data)
	*s.data = slices.Grow((*s.data)[:0], size)

	var b pgx.Batch
	done := make([]bool, len(s.writes))
	s.queueWrite(&b, updateRecords, updates, done)
	s.queueWrite(&b, insertRecords, inserts, done)
	if err := s.db.send(ctx, guardLane, &b); err != nil {
		return err
	}
	s.open = slices.DeleteFunc(s.open, func(i int32) bool { return done[i] })
	return nil
}

func (s *swap) queueWrite(b *pgx.Batch, query string, positions []int32, done []bool) {
	if len(positions) == 0 {
		return
	}
	durably(b, func() {
		b.Queue(followIndexes)
		b.Queue(announceWrite)
		b.Queue(s.db.expand(query), s.columns(positions)...).QueryRow(func(row pgx.Row) error {
			var applied []int32
			var now time.Time
			err := row.Scan(&applied, &now)
			for _, i := range applied {
				done[i], s.records[i] = true, belfry.GuardRecord{Now: now}
				if w := s.writes[i]; w.Version != 0 {
					s.records[i].Version, s.records[i].Data = w.Version, w.Data
				}
			}
			return err
		})
	})
}

// readRefused reads the records of the open writes, once the other writers have committed. It leaves
// open those that would still apply: their rows were locked, or their time has only now come.
func (s *swap) readRefused(ctx context.Context) error {
	names := make([]string, len(s.open))
	for n, i := range s.open {
		names[n] = s.writes[i].Name
	}
	var b pgx.Batch
	b.Queue(begin)
	b.Queue(limitWait)
	b.Queue(s.db.expand(awaitWriters), names)
	b.Queue("COMMIT")
	records := s.queueRead(&b, names)
	err := s.db.send(ctx, guardLane, &b)
	if sqlState(err) == lockNotAvailable {
		s.writerHung = true
		records, err = s.Load(ctx, names)
	}
	if err != nil {
		return err
	}
	for n, i := range s.open {
		s.records[i] = records[n]
	}
	s.open = slices.DeleteFunc(s.open, func(i int32) bool {
		w, r := s.writes[i], s.records[i]
		return r.Version != w.Expect || r.Version == w.Version || r.Now.Before(w.NotBefore)
	})
	return nil
}

// columns returns the parameters of dueWrites for some of the writes.
//
// Their data is one value, because pgx would grow its buffer piece by piece for an array, and make twice
// the garbage. A collection that begins while 1,000 claims are on their way delays them by half.
func (s *swap) columns(positions []int32) []any {
	n := len(positions)
	names, starts, lengths := make([]string, n), make([]int32, n), make([]int32, n)
	expected, versions, notBefore := make([]int64, n), make([]int64, n), make([]int64, n)
	for row, i := range positions {
		w := &s.writes[i]
		names[row], expected[row], versions[row] = w.Name, w.Expect, w.Version
		notBefore[row] = w.NotBefore.Add(time.Microsecond - 1).UnixMicro() // rounded up
		starts[row], lengths[row] = int32(len(*s.data)+1), int32(len(w.Data))
		*s.data = append(*s.data, w.Data...)
	}
	return []any{positions, names, expected, versions, notBefore, starts, lengths, *s.data}
}
