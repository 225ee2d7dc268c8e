package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/belfry-go/belfry/internal/sqltask"
	"github.com/belfry-go/belfry/workload"
)

// Tasks returns the store for [workload.Options]. Its clock is the server's.
func (db *DB) Tasks() workload.Store { return db.tasks }

// taskStore is the records, reached through Belfry's own connections, and the searches over them.
type taskStore struct {
	records
	listeners sqltask.Listeners
	fronts    fronts
}

func newTaskStore(db *DB) *taskStore {
	s := &taskStore{}
	s.records = records{db: db, session: s}
	s.listeners.Watch = s.watch
	return s
}

func (s *taskStore) String() string { return "postgres, schema " + s.db.schema }

// session is a way to the database: Belfry's own connections, or a caller's transaction.
type session interface {
	read(ctx context.Context, statements ...statement) error

	// write runs the statements as one, and sends the notice, if there is one, when they commit.
	write(ctx context.Context, n *workload.Notice, statements ...statement) error
}

// statement is a query, and what to do with each of its rows.
type statement struct {
	sql  string
	args []any
	each func(pgx.Row) error

	impatient bool // it may meet a key that an open transaction holds
}

// A queue's statistics are out of date within seconds. A plan made for a table without ready tasks
// would sort a million of them. So only plans that follow an index are left to choose from, and
// those are good for any table and any parameters.
const followIndexes = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true), set_config('enable_sort', 'off', true),
	set_config('jit', 'off', true), set_config('max_parallel_workers_per_gather', '0', true),
	set_config('plan_cache_mode', 'force_generic_plan', true)`

func (s *taskStore) read(ctx context.Context, statements ...statement) error {
	var b pgx.Batch
	s.queue(&b, statements)
	return wrap(s.db.send(ctx, &b))
}

func (s *taskStore) write(ctx context.Context, n *workload.Notice, statements ...statement) error {
	if n != nil {
		statements = append(statements, s.db.announce(s.db.origin, *n))
	}
	var b pgx.Batch
	durably(&b, func() { s.queue(&b, statements) })
	err := s.db.send(ctx, &b)
	if err == nil && n != nil {
		s.listeners.Notify(*n)
	}
	return wrap(err)
}

func (s *taskStore) queue(b *pgx.Batch, statements []statement) {
	b.Queue(followIndexes)
	for _, st := range statements {
		if st.impatient {
			b.Queue("SET LOCAL lock_timeout = '50ms'")
		}
		q := b.Queue(s.db.expand(st.sql), st.args...)
		if st.each != nil {
			q.Query(func(rows pgx.Rows) error { return eachRow(rows, st.each) })
		}
		if st.impatient {
			b.Queue("SET LOCAL lock_timeout TO DEFAULT")
		}
	}
}

// rows is what the results of pgx and of database/sql have in common.
type rows interface {
	pgx.Row
	Next() bool
	Err() error
}

func eachRow(r rows, each func(pgx.Row) error) error {
	for r.Next() {
		if each != nil {
			if err := each(r); err != nil {
				return err
			}
		}
	}
	return r.Err()
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("belfry/postgres: %w", err)
}

// columns is the select list that scanner reads, to be completed by selecting.
const (
	fixedColumns = `uuid_send(id), kind, queue, owner, key, spec, notes, priority, version, state, ready, attempt, token,
		created_at, run_at, deadline, started_at, finished_at, expires_at, wake_at`
	columns = fixedColumns + `, {payload}, {checkpoint}, {result}`
)

func selecting(query string, parts workload.Parts) string {
	return sqltask.Parts(query, "payload", parts)
}

// scanner collects records.
type scanner struct {
	records []workload.Record

	codec  sqltask.Codec
	record workload.Record
	raw    sqltask.Raw
	state  int16
	token  int64
	into   []any
}

// newScanner returns one for rows of the columns, followed by any extra ones.
func newScanner(extra ...any) *scanner {
	s := new(scanner)
	r, raw := &s.record, &s.raw
	s.into = append([]any{
		borrowed{&raw.ID}, borrowed{&raw.Kind}, borrowed{&raw.Queue}, borrowed{&raw.Owner}, borrowed{&raw.Key},
		borrowed{&raw.Spec}, borrowed{&raw.Notes}, &r.Priority, &r.Version, &s.state, &r.Ready, &r.Attempt, &s.token,
		nullable(&r.CreatedAt), nullable(&r.RunAt), nullable(&r.Deadline), nullable(&r.StartedAt),
		nullable(&r.FinishedAt), nullable(&r.ExpiresAt), nullable(&r.WakeAt), &r.Payload, &r.Checkpoint, &r.Result,
	}, extra...)
	return s
}

func (s *scanner) scan(row pgx.Row) error {
	if err := row.Scan(s.into...); err != nil {
		return err
	}
	s.record.State, s.record.Token = workload.State(s.state), uint64(s.token)
	s.codec.Decode(&s.record, &s.raw)
	if len(s.records) == cap(s.records) { // records are large, and append would copy them too often
		s.records = slices.Grow(s.records, 3*len(s.records))
	}
	s.records = append(s.records, s.record)
	return nil
}

// borrowed scans a column without copying it, so the bytes are good until the next row.
type borrowed struct{ to *[]byte }

func (b borrowed) ScanBytes(data []byte) error {
	*b.to = data
	return nil
}

// Scan is for database/sql.
func (b borrowed) Scan(value any) error {
	if text, ok := value.(string); ok {
		value = []byte(text)
	}
	*b.to, _ = value.([]byte)
	return nil
}

func nullable(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }

func timestamp(t time.Time) pgtype.Timestamptz {
	return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()}
}

func uuid(id workload.TaskID) pgtype.UUID { return pgtype.UUID{Bytes: sqltask.ID(id), Valid: true} }
