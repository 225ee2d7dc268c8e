// Package postgres keeps exclusive schedules and tasks in PostgreSQL 15 or later.
//
//	db, err := postgres.Open(ctx, pool, postgres.Options{})
//	s, err := belfry.New(belfry.Options{Guard: db.Guard()}, schedules...)
//	w, err := workload.New(workload.Options{Store: db.Tasks()})
//
// In your own transactions, [DB.MarkRun] makes a schedule's writes happen exactly once, and [DB.Tx]
// submits and completes tasks.
//
// [Open] creates the tables and keeps them up to date. To do that yourself, see [Migrations].
//
// It uses a few connections of its own, so that jobs which exhaust the application's pool cannot
// cost a lease. Behind a pooler it keeps no session state, so it works with PgBouncer in transaction
// mode. Its commits are durable, whatever the server's default for synchronous_commit.
package postgres

import (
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
	//
	// One each is kept for the guard, for renewals and for completions, so that these never wait
	// behind claims, submissions or reads. With 2 or 3 they share what is kept. With 1 nothing can
	// be kept, and they may wait for one other call.
	MaxConns int

	// Endpoint says whether the pool connects to the server itself or to a pooler. By default Open
	// finds out.
	Endpoint Endpoint

	// SkipMigrations makes Open only check the tables' version. Apply [Migrations] yourself.
	SkipMigrations bool

	// ReadOnly opens tables that exist already, to look at them. Nothing is created, migrated or
	// vacuumed, and every write fails. A standby will do, and so will a role that may only read.
	ReadOnly bool
}

// Endpoint is what a connection string leads to.
type Endpoint int

const (
	// DetectEndpoint takes an endpoint for a pooler if it reports another process ID than the
	// server does. Some proxies do that, although they give each client a session of its own.
	DetectEndpoint Endpoint = iota

	// DirectEndpoint gives each connection a session of its own. Belfry prepares its statements
	// there, keeps settings in the session, and listens for notifications. So it must not be chosen for a
	// pooler in transaction mode, where a write could miss the setting that makes it durable.
	DirectEndpoint

	// PoolerEndpoint shares sessions among connections, as PgBouncer does in transaction mode.
	// Belfry keeps no session state there, and polls.
	PoolerEndpoint
)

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
	case o.Endpoint < DetectEndpoint || o.Endpoint > PoolerEndpoint:
		return fmt.Errorf("Endpoint (%d) is not DetectEndpoint, DirectEndpoint or PoolerEndpoint", o.Endpoint)
	}
	return nil
}

// DB is Belfry's part of a database. It is safe for concurrent use.
type DB struct {
	pool   *connPool
	direct bool // no pooler shares the connections, so they can hold session state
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

// Open makes connections of its own in the way that pool does, and brings Belfry's tables up to
// date. It takes none of pool's connections, and the caller still closes pool. Hooks that run when
// a connection opens or closes apply to Belfry's too; those that run when one is lent do not.
func Open(ctx context.Context, pool *pgxpool.Pool, o Options) (*DB, error) {
	db, err := open(ctx, pool, o)
	if err != nil {
		return nil, fmt.Errorf("belfry/postgres: open: %w", err)
	}
	return db, nil
}

func open(ctx context.Context, pool *pgxpool.Pool, o Options) (*DB, error) {
	db, err := connect(ctx, pool, o)
	if err != nil {
		return nil, err
	}
	err = db.pool.use(ctx, ordinaryLane, func(ctx context.Context, conn *pgx.Conn) error {
		if err := db.migrate(ctx, conn, o); err != nil {
			return err
		}
		db.mayVacuum.Store(!o.ReadOnly)
		db.vacuumIfCrashed(ctx, conn) // it was opened before the schema was known
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// connect returns a DB that has not looked at its tables yet.
func connect(ctx context.Context, pool *pgxpool.Pool, o Options) (*DB, error) {
	if pool == nil {
		return nil, errors.New("the pool is nil")
	}
	err := o.validate()
	if err != nil {
		return nil, err
	}
	db := &DB{schema: o.Schema, origin: rand.Text()}
	db.pool, err = openPool(ctx, pool.Config(), o, db.vacuumIfCrashed)
	if err != nil {
		return nil, err
	}
	db.direct = db.pool.direct
	db.tasks = newTaskStore(db)
	db.closing, db.cancel = context.WithCancel(context.Background())
	return db, nil
}

// Close closes Belfry's connections. Stop the schedulers that use them first.
func (db *DB) Close() error {
	db.spawning.Lock()
	db.cancel()
	db.spawning.Unlock()
	db.background.Wait()
	db.tasks.listeners.Close()
	db.pool.pgx.Close()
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

var errOpenedReadOnly = errors.New("the database was opened with ReadOnly")

// send runs b, and its callbacks, in one round trip.
func (db *DB) send(ctx context.Context, in lane, b *pgx.Batch) error {
	if db.pool.readOnly && isDurable(b) { // behind a pooler, the session cannot be made read-only
		return errOpenedReadOnly
	}
	return db.useSession(ctx, in, func(ctx context.Context, conn *pgx.Conn) error { return conn.SendBatch(ctx, b).Close() })
}

// use lends fn a connection of the given lane, for a write that takes several round trips. fn must
// use the context that it is given.
func (db *DB) use(ctx context.Context, in lane, fn func(context.Context, *pgx.Conn) error) error {
	if db.pool.readOnly {
		return errOpenedReadOnly
	}
	return db.useSession(ctx, in, fn)
}

// useAlone gives fn a connection for long work, which takes no place in the pool.
func (db *DB) useAlone(ctx context.Context, fn func(*pgx.Conn) error) error {
	return db.pool.useAlone(ctx, fn)
}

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
	readOnlyTransaction   = "25006"
	lockNotAvailable      = "55P03"
	serializationFailure  = "40001"
	insufficientPrivilege = "42501"
)

// sqlState returns the server's code for an error of any driver, or "".
func sqlState(err error) string {
	var e interface{ SQLState() string }
	if errors.As(err, &e) {
		return e.SQLState()
	}
	return ""
}
