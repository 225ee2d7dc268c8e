package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/belfry-go/belfry/internal/migrate"
)

//go:embed migrations/*.sql
var migrations embed.FS

const migrationsTable = "{schema}.belfry_migrations"

// Migrations returns the SQL that [Open] would apply, for teams that migrate by hand. The script at
// index i takes the tables from version i to i+1, and records that. Create o.Schema first, and run
// each script in a transaction at the isolation level READ COMMITTED.
func Migrations(o Options) []string {
	scripts := migrate.Scripts(migrations, "INSERT INTO "+migrationsTable)
	for i, script := range scripts {
		scripts[i] = qualify(script, o.Schema)
	}
	return scripts
}

// PendingMigrations returns those of the [Migrations] that the database lacks: none if its tables
// are current. It changes nothing, and needs no privilege but to read the tables' version. It is an
// error if the tables need a later release.
func PendingMigrations(ctx context.Context, pool *pgxpool.Pool, o Options) ([]string, error) {
	o.ReadOnly = true
	db, err := connect(ctx, pool, o)
	if err != nil {
		return nil, wrap(err)
	}
	defer db.Close()
	var pending []string
	err = db.pool.use(ctx, ordinaryLane, func(ctx context.Context, conn *pgx.Conn) error {
		if err := db.findSchema(ctx, conn); err != nil {
			return err
		}
		pending, _, err = db.pending(ctx, conn)
		return err
	})
	return pending, wrap(err)
}

const (
	defaultSchema = `SELECT coalesce(
		(SELECT n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass('belfry_migrations')),
		current_schema(), '')`

	// The timeout frees the lock from a process that freezes while it migrates.
	lockMigrations = `SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
		pg_advisory_xact_lock(hashtext('belfry migrations'), hashtext($1))`

	// The catalogs are read as tables, since their caches may predate the wait for the lock.
	findTables = `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
		EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'belfry_migrations')`
)

// migrate settles db.schema, and brings its tables up to date. On tables that are current it takes
// no lock, and needs no privilege but to read their version.
func (db *DB) migrate(ctx context.Context, conn *pgx.Conn, o Options) error {
	if err := db.findSchema(ctx, conn); err != nil {
		return err
	}
	// This look is outside the transaction. A process that waited for its turn with a lock on the
	// table of versions would deadlock with one that alters that table.
	pending, _, err := db.pending(ctx, conn)
	if err != nil || len(pending) == 0 {
		return err
	}
	if err := migrate.Allow(len(Migrations(o)), len(pending), o.SkipMigrations, o.ReadOnly); err != nil {
		return fmt.Errorf("schema %q: %w", db.schema, err)
	}
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, lockMigrations, db.schema); err != nil {
			return err
		}
		pending, hasSchema, err := db.pending(ctx, tx.Conn()) // another process may have got here first
		if err != nil {
			return err
		}
		if !hasSchema { // IF NOT EXISTS would need the privilege even for a schema that exists
			pending = append([]string{db.expand("CREATE SCHEMA {schema}")}, pending...)
		}
		for _, script := range append(pending, syncCommit) {
			if _, err := tx.Exec(ctx, script); err != nil {
				return db.migrationError(err)
			}
		}
		return nil
	})
}

// migrationError adds the server's detail, which pgx leaves out. Only that names a view that is in the way, for example.
func (db *DB) migrationError(err error) error {
	var serverErr *pgconn.PgError
	if errors.As(err, &serverErr) && serverErr.Detail != "" {
		err = fmt.Errorf("%w: %s", err, serverErr.Detail)
	}
	if sqlState(err) == insufficientPrivilege {
		err = fmt.Errorf("%w (run `belfry migrate` as the role that owns the tables)", err)
	}
	return fmt.Errorf("migrate schema %q: %w", db.schema, err)
}

// findSchema fills in db.schema, if the options named none.
func (db *DB) findSchema(ctx context.Context, conn *pgx.Conn) error {
	if db.schema != "" {
		return nil
	}
	err := conn.QueryRow(ctx, defaultSchema).Scan(&db.schema)
	if err == nil && db.schema == "" {
		return errors.New("the search path has no schema that this role has permission to use: grant USAGE on one, or set Options.Schema")
	}
	return err
}

func (db *DB) pending(ctx context.Context, conn *pgx.Conn) (scripts []string, hasSchema bool, err error) {
	var hasTables bool
	if err := conn.QueryRow(ctx, findTables, db.schema).Scan(&hasSchema, &hasTables); err != nil {
		return nil, false, err
	}
	scripts = Migrations(Options{Schema: db.schema})
	if !hasTables {
		return scripts, hasSchema, nil
	}
	scripts, err = migrate.Pending(scripts, db.expand(migrationsTable), func(query string) (n int, err error) {
		err = conn.QueryRow(ctx, query).Scan(&n)
		return n, err
	})
	if err != nil {
		return nil, false, fmt.Errorf("schema %q: %w", db.schema, err)
	}
	return scripts, true, nil
}
