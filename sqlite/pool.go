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

	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// pool is some connections to the file, and the statements that have been prepared on them.
type pool struct {
	*sql.DB
	options  Options
	prepared sync.Map  // *sql.Stmt by query
	outsider *outsider // or nil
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

// transact runs fn in a transaction, and commits that if fn returns nil. It tries again for as long
// as another connection's lock is in its way.
func (p *pool) transact(ctx context.Context, fn func(*txn) error) error {
	try := func() error { return p.transactOnce(ctx, fn) }
	if p.outsider != nil {
		return whileBusy(ctx, func() error { return p.outsider.untilUnchanged(ctx, try) })
	}
	return whileBusy(ctx, try)
}

func (p *pool) transactOnce(ctx context.Context, fn func(*txn) error) error {
	tx := &txn{options: p.options, known: &p.prepared, prepared: map[string]*sql.Stmt{}}
	defer func() { // after the connection has gone back
		for query := range tx.prepared {
			p.learn(ctx, query)
		}
	}()
	conn, err := p.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	// An interrupted BEGIN can leave the lock taken, and what follows it is short.
	tx.Tx, err = conn.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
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

// busyPause is the wait between tries for a lock, since SQLite reports some conflicts without any.
const busyPause = time.Millisecond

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
		case <-time.After(busyPause):
		}
	}
}

// code returns the primary result code of an error from SQLite, and otherwise 0.
func code(err error) int {
	var e *modernc.Error
	if errors.As(err, &e) {
		return e.Code() & 0xff
	}
	return 0
}
