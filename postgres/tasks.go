package postgres

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// Tasks returns the store for the Options of package workload. Its clock is the server's.
func (db *DB) Tasks() driver.Store { return db.tasks }

// taskStore is the store as Belfry's own connections reach it. A caller's transaction is a taskTx.
//
// The tables are described in migrations/003_queues.sql. Every statement that writes tasks also adds a
// summary to belfry_task_changes. The counts (counts.go) are sums of those, and the cursors (cursors.go)
// learn from them where to look. Writes are in insert.go, apply.go and claim.go, and other processes hear
// of them through announce.go.
type taskStore struct {
	reader
	db *DB

	cursors   atomic.Pointer[cursors] // nil until they are first needed
	gated     gatedQueues
	listeners sqlstore.Listeners
	announcer announcer
	commits   commitWatcher
	totals    totalsUpdater

	expanded sync.Map // the text of each statement, with the schema filled in
}

func newTaskStore(db *DB) *taskStore {
	s := &taskStore{db: db}
	s.reader = reader{s}
	s.listeners.Watch = s.watch
	s.announcer.db = db
	s.commits.store = s
	s.totals.store = s
	return s
}

func (s *taskStore) String() string { return "postgres, schema " + s.db.schema }

// statement is a query, and what to do with each of its rows.
type statement struct {
	sql  string
	args []any
	each func(pgx.Row) error // may be nil
}

// scanInto returns a statement's each, for a query that gives at most one row.
func scanInto(into ...any) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(into...) }
}

func (s *taskStore) queue(b *pgx.Batch, statements ...statement) {
	for _, st := range statements {
		queued := b.Queue(s.expand(st.sql), st.args...)
		if st.each != nil {
			queued.Query(func(rows pgx.Rows) error { return eachRow(rows, st.each) })
		}
	}
}

// failure returns the error to report for that of a call on Belfry's connections, which may be nil.
func (s *taskStore) failure(err error) error {
	if err != nil && s.db.closing.Err() != nil {
		return wrap(driver.ErrClosed)
	}
	return wrap(err)
}

func laneOf(ctx context.Context) lane {
	switch {
	case driver.IsRenewal(ctx):
		return renewalLane
	case driver.IsUrgent(ctx):
		return finishLane
	default:
		return ordinaryLane
	}
}

func (s *taskStore) expand(query string) string {
	text, ok := s.expanded.Load(query)
	if !ok {
		text = s.db.expand(query)
		s.expanded.Store(query, text)
	}
	return text.(string)
}

// committed does what follows a commit that has written so many things.
func (s *taskStore) committed(n driver.Notice, writes int) {
	if !n.IsEmpty() { // as that of a workflow's step is
		s.listeners.Notify(n)
		s.announcer.add(&n)
	}
	s.totals.noteWrites(writes)
}

// rows is what the results of pgx and of database/sql have in common.
type rows interface {
	pgx.Row
	Next() bool
	Err() error
}

func eachRow(r rows, each func(pgx.Row) error) error {
	for r.Next() {
		if each == nil {
			continue
		}
		if err := each(r); err != nil {
			return err
		}
	}
	return r.Err()
}
