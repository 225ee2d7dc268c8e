package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"time"

	driver "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// pool is some connections to the file, and the statements that have been prepared on them.
type pool struct {
	*sql.DB
	options  Options
	prepared sync.Map // *sql.Stmt by query
}

func fileURI(path, params string) string {
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: params}
	return uri.String()
}

func newPool(path, params string, size int, o Options) *pool {
	db, _ := sql.Open("sqlite", fileURI(path, params)) // fails only for a driver that is not imported
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return &pool{DB: db, options: o}
}

func (p *pool) transact(ctx context.Context, fn func(*txn) error) error {
	t := &txn{options: p.options, known: &p.prepared}
	err := whileBusy(ctx, func() error {
		conn, err := p.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		// An interrupted BEGIN can leave the lock taken, and what follows it is short.
		if t.Tx, err = conn.BeginTx(context.WithoutCancel(ctx), nil); err != nil {
			return err
		}
		defer func() { _ = t.Rollback() }()
		t.prepared = map[string]*sql.Stmt{}
		if err := fn(t); err != nil {
			return err
		}
		return t.Commit()
	})
	for query := range t.prepared {
		p.learn(ctx, query)
	}
	return err
}

// learn prepares a query for good. That takes a connection, so it cannot be done in a transaction.
func (p *pool) learn(ctx context.Context, query string) {
	if _, known := p.prepared.Load(query); known {
		return
	}
	if stmt, err := p.PrepareContext(ctx, p.options.expand(query)); err == nil {
		if _, known := p.prepared.LoadOrStore(query, stmt); known {
			stmt.Close()
		}
	}
}

// txn is a transaction that prepares each query once, when it is first needed.
type txn struct {
	*sql.Tx
	options  Options
	known    *sync.Map // those of its pool
	prepared map[string]*sql.Stmt
}

func (s *txn) prepare(query string) (stmt *sql.Stmt, err error) {
	if stmt = s.prepared[query]; stmt != nil {
		return stmt, nil
	}
	if known, ok := s.known.Load(query); ok {
		stmt = s.Stmt(known.(*sql.Stmt))
	} else if stmt, err = s.Prepare(s.options.expand(query)); err != nil {
		return nil, err
	}
	s.prepared[query] = stmt
	return stmt, nil
}

// exec returns the number of rows that the query changed.
func (s *txn) exec(query string, args ...any) (int64, error) {
	stmt, err := s.prepare(query)
	if err != nil {
		return 0, err
	}
	result, err := stmt.Exec(args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *txn) query(query string, args ...any) (*sql.Rows, error) {
	stmt, err := s.prepare(query)
	if err != nil {
		return nil, err
	}
	return stmt.Query(args...)
}

// row reads the first row of a query, and leaves into as it is if there is none.
func (s *txn) row(into []any, query string, args ...any) error {
	rows, err := s.query(query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	if rows.Next() {
		return rows.Scan(into...)
	}
	return rows.Err()
}

// whileBusy calls try until no other connection's lock is in its way, or ctx ends.
func whileBusy(ctx context.Context, try func() error) error {
	for {
		err := try()
		if code(err) != sqlite3.SQLITE_BUSY {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", err, ctx.Err())
		case <-time.After(time.Millisecond): // some conflicts are reported without any wait
		}
	}
}

// code returns the primary result code of an error from SQLite, and otherwise 0.
func code(err error) int {
	var e *driver.Error
	if errors.As(err, &e) {
		return e.Code() & 0xff
	}
	return 0
}
