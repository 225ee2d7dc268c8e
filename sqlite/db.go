// Package sqlite keeps exclusive schedules and tasks in an SQLite file, which any number of processes
// on one host can share. It is pure Go, and a write is on disk before it is acknowledged.
//
//	db, err := sqlite.Open(ctx, "belfry.db", sqlite.Options{})
//	s, err := belfry.New(belfry.Options{Guard: db.Guard()}, schedules...)
//	w, err := workload.New(workload.Options{Store: db.Tasks()})
//
// [DB.Tx] submits and completes tasks in your own transactions.
//
// The file must be on a local disk: SQLite's write-ahead log does not work over a network file
// system. SQLite has one writer at a time, so a process that is frozen in the middle of a write
// holds up the others until it continues or dies.
package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	sqlite3 "modernc.org/sqlite/lib"
)

// Options configures [Open]. The zero value works.
type Options struct {
	// Prefix begins the name of every table, so that services can share a file. The default is
	// "belfry_". Like any name in SQLite, it ignores the case of ASCII letters.
	Prefix string

	// SkipMigrations makes Open only check the tables' version. Apply [Migrations] yourself.
	// The file must exist.
	SkipMigrations bool

	// ReadOnly opens a file that exists already, to look at it. Nothing is created or migrated, and
	// every write fails. Permission to read the file is enough.
	ReadOnly bool
}

// expand fills in the table prefix, which must stand inside a quoted name: "{prefix}guard".
func (o Options) expand(query string) string {
	return strings.ReplaceAll(query, "{prefix}", strings.ReplaceAll(o.prefix(), `"`, `""`))
}

func (o Options) prefix() string { return cmp.Or(o.Prefix, "belfry_") }

// DB is an open file. It is safe for concurrent use.
type DB struct {
	path    string
	options Options
	writer  *pool // one connection, so that this process's writers queue in Go; see write
	readers *pool // see read
	tasks   *taskStore
}

// Open opens the file at path, creating it if need be, and brings Belfry's tables up to date. The
// path is a file name, not a URI, and its folder must exist. The file may hold other tables; Open
// switches it to write-ahead logging.
func Open(ctx context.Context, path string, o Options) (*DB, error) {
	db, err := open(ctx, path, o)
	if err != nil {
		return nil, fmt.Errorf("belfry/sqlite: open %q: %w", path, err)
	}
	return db, nil
}

// SQLite's own wait for a lock ignores contexts and backs off until it starves, so it is kept
// short, and whileBusy repeats it.
const (
	readerParams = "_pragma=busy_timeout(10)&_pragma=query_only(1)"
	writerParams = "_pragma=busy_timeout(10)&_pragma=synchronous(full)&_pragma=fullfsync(1)" +
		"&_pragma=journal_size_limit(67108864)&_pragma=cache_size(-16384)&_pragma=temp_store(memory)&_txlock=immediate"
	maxReaders = 4
)

var connectionString = regexp.MustCompile(`^file:|\?(_\w+|cache|vfs)=`)

func open(ctx context.Context, path string, o Options) (*DB, error) {
	db, err := connect(ctx, path, o)
	if err != nil {
		return nil, err
	}
	if err := db.migrate(ctx); err != nil {
		if code(err) == sqlite3.SQLITE_READONLY {
			err = fmt.Errorf("its folder, or its -wal or -shm file, is read-only: %w", err)
		}
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// connect returns a DB that has not looked at its tables yet.
func connect(ctx context.Context, path string, o Options) (*DB, error) {
	if path == "" || path == ":memory:" || strings.ContainsRune(path, 0) {
		return nil, errors.New("the path must name a file; belfry.NewMemoryGuard needs none")
	}
	if connectionString.MatchString(path) {
		return nil, errors.New("the path must name a file, and this is a connection string: leave out file: and the options")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if o.ReadOnly {
		return openReadOnly(ctx, path, o)
	}
	if _, err := os.Stat(path); err != nil && o.SkipMigrations {
		return nil, fmt.Errorf("SkipMigrations is set, so the file must exist: %w", err)
	}
	if err := checkWritable(ctx, path); err != nil {
		return nil, err
	}
	db := &DB{path: path, options: o, writer: newPool(path, writerParams, 1, o), readers: newPool(path, readerParams, maxReaders, o)}
	db.tasks = newTaskStore(db)
	return db, nil
}

// checkWritable comes before any query, because SQLite would open a read-only file all the same,
// and leave read-only log files beside it. It asks SQLite rather than opening the file: closing a
// descriptor drops every lock that this process has on it.
func checkWritable(ctx context.Context, path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return err
	}
	db := newPool(path, "", 1, Options{})
	defer db.Close()
	conn, err := db.Conn(ctx)
	if code(err) == sqlite3.SQLITE_CANTOPEN {
		return errors.New("it is not a file that this user has permission to create or open") // the driver says "out of memory"
	} else if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(c any) error {
		readOnly, err := c.(interface{ IsReadOnly(string) (bool, error) }).IsReadOnly("main")
		if readOnly {
			return errors.New("the file is read-only")
		}
		return err
	})
}

// Close closes the file. Stop the schedulers that use it first.
func (db *DB) Close() error {
	db.tasks.listeners.Close()
	return errors.Join(db.readers.Close(), db.writer.Close())
}

// write runs fn in a transaction that holds the file's write lock, and commits it if fn returns
// nil. ctx bounds the wait for the lock. fn must not block, and may be called again.
func (db *DB) write(ctx context.Context, fn func(*txn) error) error {
	return db.writer.transact(ctx, fn)
}

// read runs fn on one snapshot. It does not wait for writers.
func (db *DB) read(ctx context.Context, fn func(*txn) error) error {
	return db.readers.transact(ctx, fn)
}

func (db *DB) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("belfry/sqlite: %s: %w", db.path, err)
}
