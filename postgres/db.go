// Package postgres keeps exclusive schedules and tasks in PostgreSQL 13 or later.
//
//	db, err := postgres.Open(ctx, pool, postgres.Options{})
//	s, err := belfry.New(belfry.Options{Guard: db.Guard()}, schedules...)
//	w, err := workload.New(workload.Options{Store: db.Tasks()})
//
// In your own transactions, [DB.MarkRun] makes a schedule's writes happen exactly once, and [DB.Tx]
// submits and completes tasks.
//
// It uses a few connections of its own, so that jobs which exhaust the application's pool cannot
// cost a lease. Behind a pooler it keeps no session state, so it works with PgBouncer in transaction
// mode. Its commits are durable, whatever the server's default for synchronous_commit.
package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Options configures [Open]. The zero value works.
type Options struct {
	// Schema holds Belfry's tables, whose names begin with "belfry_". Services that share a
	// database give each their own; Open creates it if need be. By default it is the schema on the
	// search path that has the tables, or else the first one.
	Schema string

	// MaxConns limits Belfry's own connections, which are opened as needed. The default is 8.
	// A process that runs or awaits tasks has one more, to listen on.
	MaxConns int

	// SkipMigrations makes Open only check the tables' version. Apply [Migrations] yourself.
	SkipMigrations bool
}

const (
	defaultMaxConns = 8
	maxSchemaBytes  = 63 // PostgreSQL cuts a longer name short, and two could become one

	probeTimeout = 5 * time.Second // for a query that does next to nothing
)

func (o Options) validate() error {
	switch {
	case len(o.Schema) > maxSchemaBytes || strings.ContainsRune(o.Schema, 0):
		return fmt.Errorf("Schema %q is longer than %d bytes, or has a NUL", o.Schema, maxSchemaBytes)
	case o.MaxConns < 0 || o.MaxConns > 10_000:
		return fmt.Errorf("MaxConns (%d) is not between 0 and 10000", o.MaxConns)
	}
	return nil
}

// DB is Belfry's part of a database. It is safe for concurrent use.
type DB struct {
	pool   *pgxpool.Pool // private; see send
	direct bool          // its connections are not shared through a pooler, so they can hold session state
	schema string
	origin string // marks this DB's notifications
	tasks  *taskStore

	closing    context.Context // ends at Close
	cancel     context.CancelFunc
	background sync.WaitGroup // see spawn
	spawning   sync.Mutex

	marks     markPruner
	mayVacuum atomic.Bool // the schema is settled, and no vacuum is under way
}

// Open connects with pool's settings and hooks, and brings Belfry's tables up to date. It takes
// none of pool's connections, and the caller still closes pool.
func Open(ctx context.Context, pool *pgxpool.Pool, o Options) (*DB, error) {
	db, err := open(ctx, pool, o)
	if err != nil {
		return nil, fmt.Errorf("belfry/postgres: open: %w", err)
	}
	return db, nil
}

func open(ctx context.Context, pool *pgxpool.Pool, o Options) (*DB, error) {
	if pool == nil {
		return nil, errors.New("the pool is nil")
	}
	if err := o.validate(); err != nil {
		return nil, err
	}
	config := pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns = int32(cmp.Or(o.MaxConns, defaultMaxConns)), 0, 0
	// Without these, a connection that vanishes takes up its place in the pool for minutes.
	config.PingTimeout = cmp.Or(config.PingTimeout, 2*time.Second)
	config.ConnConfig.ConnectTimeout = cmp.Or(config.ConnConfig.ConnectTimeout, 5*time.Second)
	// This mode has binary parameters and one round trip, but names no prepared statement.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	config.ConnConfig.DescriptionCacheCapacity = 128

	direct, err := isDirect(ctx, config.Copy())
	if err != nil {
		return nil, err
	}
	if direct { // which saves parsing, and planning where a statement asks for that
		config.ConnConfig.DefaultQueryExecMode, config.ConnConfig.StatementCacheCapacity = pgx.QueryExecModeCacheStatement, 128
		config.ConnConfig.RuntimeParams["plan_cache_mode"] = "force_custom_plan"
	}
	db := &DB{direct: direct, schema: o.Schema, origin: rand.Text()}
	theirs := config.AfterConnect
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) (err error) {
		if theirs != nil {
			err = theirs(ctx, conn)
		}
		if err == nil {
			db.vacuumIfCrashed(ctx, conn)
		}
		return err
	}
	if db.pool, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		return nil, err
	}
	db.tasks = newTaskStore(db)
	db.closing, db.cancel = context.WithCancel(context.Background())
	if err := db.migrate(ctx, o.SkipMigrations); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	db.mayVacuum.Store(true)
	_ = db.use(ctx, func(conn *pgx.Conn) error { db.vacuumIfCrashed(ctx, conn); return nil }) // the one that migrated
	return db, nil
}

// isDirect reports whether connections reach the server itself. A pooler makes up the process ID
// that it gives a client.
func isDirect(ctx context.Context, config *pgxpool.Config) (direct bool, err error) {
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer pool.Close()
	err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		return conn.QueryRow(ctx, "SELECT pg_backend_pid() = $1::int8", conn.Conn().PgConn().PID()).Scan(&direct)
	})
	return direct, err
}

// Close closes Belfry's connections. Stop the schedulers that use them first.
func (db *DB) Close() error {
	db.spawning.Lock()
	db.cancel()
	db.spawning.Unlock()
	db.background.Wait()
	db.tasks.listeners.Close()
	db.pool.Close()
	return nil
}

// spawn runs fn in a goroutine that Close cancels and waits for. After Close it does nothing.
func (db *DB) spawn(fn func(context.Context)) {
	db.spawning.Lock()
	defer db.spawning.Unlock()
	if db.closing.Err() == nil {
		db.background.Go(func() { fn(db.closing) })
	}
}

// expand fills in the schema of each table: {schema}.belfry_guard.
func (db *DB) expand(query string) string { return qualify(query, db.schema) }

func qualify(query, schema string) string {
	if schema == "" {
		return strings.NewReplacer("{schema}.", "", "search_path = {schema}", "search_path FROM CURRENT").Replace(query)
	}
	return strings.ReplaceAll(query, "{schema}", pgx.Identifier{schema}.Sanitize())
}

// send runs b, and its callbacks, in one round trip.
func (db *DB) send(ctx context.Context, b *pgx.Batch) error {
	return db.use(ctx, func(conn *pgx.Conn) error { return conn.SendBatch(ctx, b).Close() })
}

// use lends fn a connection.
func (db *DB) use(ctx context.Context, fn func(*pgx.Conn) error) error {
	conn, err := db.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	err = fn(conn.Conn())
	if err != nil && conn.Conn().PgConn().TxStatus() == 'E' {
		_, _ = conn.Exec(ctx, "ROLLBACK") // or else the pool closes the connection
	}
	if ctx.Err() != nil {
		_ = conn.Conn().Close(ctx) // a late interruption could otherwise fail its next query
	}
	if conn.Conn().IsClosed() {
		// The pool would keep its place taken while pgx tries to cancel the query, for up to 15 s.
		conn.Hijack()
	}
	return err
}

// useAlone gives fn a connection for long work, which takes no place in the pool.
func (db *DB) useAlone(ctx context.Context, fn func(*pgx.Conn) error) error {
	pooled, err := db.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer conn.Close(ctx)
	return fn(conn)
}

// durably adds to b a transaction made of what fill queues, which neither the server's default
// isolation nor its synchronous_commit affects. The COMMIT travels with the rest, so a process that
// freezes holds no locks, provided that the results fit in the socket's buffers.
func durably(b *pgx.Batch, fill func()) {
	b.Queue(begin)
	b.Queue(syncCommit)
	fill()
	b.Queue("COMMIT")
}

const (
	begin      = `BEGIN ISOLATION LEVEL READ COMMITTED`
	syncCommit = `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'`
)

// A queue's statistics are out of date within seconds. A plan made for a table without ready tasks
// would sort a million of them. So only plans that follow an index are left to choose from, and
// those are good for any table and any parameters.
const followIndexes = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true), set_config('enable_sort', 'off', true),
	set_config('jit', 'off', true), set_config('max_parallel_workers_per_gather', '0', true),
	set_config('plan_cache_mode', 'force_generic_plan', true)`

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("belfry/postgres: %w", err)
}

const (
	lockNotAvailable     = "55P03"
	serializationFailure = "40001"
)

// sqlState returns the server's code for an error of any driver, or "".
func sqlState(err error) string {
	var e interface{ SQLState() string }
	if errors.As(err, &e) {
		return e.SQLState()
	}
	return ""
}
