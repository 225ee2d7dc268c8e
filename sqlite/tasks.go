package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// Tasks returns the store for [workload.Options]. Its clock is the host's.
func (db *DB) Tasks() workload.Store { return db.tasks }

// Tx lets tasks be submitted, checkpointed and completed in the caller's transaction, which must be
// on this file. See [workload.TaskOptions] and [workload.Task.CompleteTx].
//
// SQLite has one writer, so keep the transaction short: no lease is renewed while it writes.
func (db *DB) Tx(tx *sql.Tx) workload.Tx {
	return taskTx{records{db: db, session: callerTx{tx, db.options}}}
}

// taskStore is the records, reached through Belfry's own connections, and the searches over them.
type taskStore struct {
	records
	listeners sqlstore.Listeners
}

func newTaskStore(db *DB) *taskStore {
	s := &taskStore{records: records{db: db, session: db}}
	s.listeners.Watch = s.watch
	return s
}

func (s *taskStore) String() string { return "sqlite " + s.db.path }

// session is a way to the file: Belfry's own connections, or a caller's transaction.
type session interface {
	read(context.Context, func(*txn) error) error
	write(context.Context, func(*txn) error) error
}

type taskTx struct{ records }

func (tx taskTx) Store() workload.Store { return tx.db.tasks }

type callerTx struct {
	tx      *sql.Tx
	options Options
}

func (c callerTx) read(ctx context.Context, fn func(*txn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t := &txn{c.tx, c.options, new(sync.Map), map[string]*sql.Stmt{}}
	defer func() {
		for _, stmt := range t.prepared {
			stmt.Close() // or the transaction would keep them all until it ends
		}
	}()
	err := fn(t)
	if err != nil && strings.Contains(err.Error(), "no such table") {
		return fmt.Errorf("the Tx is on another file: %w", err)
	}
	return err
}

// write undoes its part after an error, since the caller may still commit.
func (c callerTx) write(ctx context.Context, fn func(*txn) error) error {
	if _, err := c.tx.Exec("SAVEPOINT belfry"); err != nil {
		return err
	}
	if err := c.read(ctx, fn); err != nil {
		_, _ = c.tx.Exec("ROLLBACK TO belfry; RELEASE belfry") // fails if the error ended the transaction
		return err
	}
	_, err := c.tx.Exec("RELEASE belfry")
	return err
}

func (s *taskStore) Insert(ctx context.Context, all []workload.Record) ([]workload.TaskID, error) {
	ids, err := s.records.Insert(ctx, all)
	if err == nil {
		s.listeners.Notify(workload.InsertNotice(all))
	}
	return ids, err
}

func (s *taskStore) Update(ctx context.Context, writes []workload.Write) ([]bool, error) {
	applied, err := s.records.Update(ctx, writes)
	if err == nil && slices.Contains(applied, true) {
		s.listeners.Notify(workload.UpdateNotice(writes))
	}
	return applied, err
}

func (s *taskStore) Listen(notify func(workload.Notice)) (stop func()) {
	return s.listeners.Listen(notify)
}

// watch notices the commits of other connections, which SQLite does not announce. It asks on the
// writing connection, whose own commits leave the answer as it is.
func (s *taskStore) watch(ctx context.Context) {
	ticker := time.NewTicker(25 * time.Millisecond)
	defer ticker.Stop()
	for last := int64(-1); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		conn, err := s.db.writer.Conn(ctx)
		if err != nil {
			continue
		}
		var version int64
		err = conn.QueryRowContext(context.WithoutCancel(ctx), "PRAGMA data_version").Scan(&version)
		if errors.Join(err, conn.Close()) == nil && version != last {
			last = version
			s.listeners.Notify(workload.Notice{Missed: true})
		}
	}
}
