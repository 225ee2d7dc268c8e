package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// Tasks returns the store for [workload.Options]. Its clock is the server's.
func (db *DB) Tasks() workload.Store { return db.tasks }

// taskStore is the records, reached through Belfry's own connections, and the searches over them.
type taskStore struct {
	records
	listeners sqlstore.Listeners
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

func (s *taskStore) read(ctx context.Context, statements ...statement) error {
	var b pgx.Batch
	s.queue(&b, statements)
	return wrap(s.db.send(ctx, ordinaryLane, &b))
}

func (s *taskStore) write(ctx context.Context, n *workload.Notice, statements ...statement) error {
	announced := false
	if n != nil {
		announce := s.db.announce(s.db.origin, *n)
		announce.each = func(pgx.Row) error { announced = true; return nil }
		statements = append(statements, announce)
	}
	var b pgx.Batch
	durably(&b, func() { s.queue(&b, statements) })
	in := ordinaryLane
	if len(statements) > 0 && statements[0].sql == updateTasks {
		in = finishLane
	}
	err := s.db.send(ctx, in, &b)
	if err == nil && announced {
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
