// Package sqlite keeps exclusive schedules and tasks in an SQLite file, which any number of processes
// on one host can share. It is pure Go, and a write is on disk before it is acknowledged.
//
//	db, err := sqlite.Open(ctx, "belfry.db", sqlite.Options{})
//	s, err := belfry.New(belfry.Options{Guard: db.Guard()}, schedules...)
//	w, err := workload.New(workload.Options{Store: db.Tasks()})
//
// [DB.Tx] submits and completes tasks in your own transactions.
//
// [Open] creates the tables and keeps them up to date. To do that yourself, see [Migrations].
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
	"sync/atomic"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/belfry-go/belfry/workload/driver"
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
	tasks   *taskStore
	closed  atomic.Bool

	writer *pool // one connection, for which this process's writes wait in the queue
	writes *writeQueue

	// Each sort of read has connections of its own, so that it never waits for a slower sort.
	urgentReaders *pool // for the guard, and for the calls that driver.Urgent marks
	readers       *pool
	searchers     *pool // for the reads that may go through many rows
}

// newDB returns a DB that reads through pools from newReaders. A pool connects only when it is used.
func newDB(path string, o Options, writer *pool, newReaders func(size int) *pool) *DB {
	db := &DB{
		path: path, options: o, writer: writer, writes: newWriteQueue(writer),
		urgentReaders: newReaders(2), readers: newReaders(4), searchers: newReaders(4),
	}
	db.tasks = newTaskStore(db)
	return db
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
	writerParams = "_pragma=busy_timeout(1)&_pragma=synchronous(full)&_pragma=fullfsync(1)" +
		"&_pragma=journal_size_limit(67108864)&_pragma=cache_size(-16384)&_pragma=temp_store(memory)&_txlock=immediate"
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
	newReaders := func(size int) *pool { return newPool(path, readerParams, size, o) }
	return newDB(path, o, newPool(path, writerParams, 1, o), newReaders), nil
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
	db.closed.Store(true)
	db.tasks.listeners.Close()
	db.writes.close()
	return errors.Join(db.searchers.Close(), db.readers.Close(), db.urgentReaders.Close(), db.writer.Close())
}

// write runs fn in a transaction that holds the file's write lock, and returns once that has committed.
// If fn fails, nothing that it wrote is kept. ctx bounds the wait for fn to begin, and says whether
// the write is urgent. fn must not block, and may be called again.
func (db *DB) write(ctx context.Context, fn func(*txn) error) error {
	return db.writes.do(ctx, fn)
}

// read runs fn on one snapshot. It does not wait for writers. fn may be called again.
func (db *DB) read(ctx context.Context, fn func(*txn) error) error {
	if driver.IsUrgent(ctx) {
		return db.urgentReaders.transact(ctx, fn)
	}
	return db.readers.transact(ctx, fn)
}

// search is read for a fn that may take long.
func (db *DB) search(ctx context.Context, fn func(*txn) error) error {
	return db.searchers.transact(ctx, fn)
}

// wrap names the file in an error, if there is one.
func (db *DB) wrap(err error) error {
	if err == nil {
		return nil
	}
	if db.closed.Load() {
		err = driver.ErrClosed // database/sql has no error of its own to test for
	}
	return fmt.Errorf("belfry/sqlite: %s: %w", db.path, err)
}
