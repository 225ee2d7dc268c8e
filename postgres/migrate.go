package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/internal/migrate"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Migrations returns the SQL that [Open] would apply, for teams that migrate by hand. The script at
// index i takes the tables from version i to i+1, and records that. Create o.Schema first, and run
// each script in a transaction.
func Migrations(o Options) []string {
	scripts := migrate.Scripts(migrations, "{schema}.belfry_migrations")
	for i, script := range scripts {
		scripts[i] = qualify(script, o.Schema)
	}
	return scripts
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

// migrate settles db.schema. On tables that are current it takes no lock, and needs no privilege
// but to read their version.
func (db *DB) migrate(ctx context.Context, conn *pgx.Conn, byHand bool) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if db.schema == "" {
			if err := tx.QueryRow(ctx, defaultSchema).Scan(&db.schema); err != nil {
				return err
			}
			if db.schema == "" {
				return errors.New("the search path has no schema that this role has permission to use: grant USAGE on one, or set Options.Schema")
			}
		}
		if pending, err := db.pending(ctx, tx, byHand); err != nil || len(pending) == 0 {
			return err
		}
		if _, err := tx.Exec(ctx, lockMigrations, db.schema); err != nil {
			return err
		}
		pending, err := db.pending(ctx, tx, byHand) // another process may have got here first
		if err != nil {
			return err
		}
		for _, script := range append(pending, syncCommit) {
			if _, err := tx.Exec(ctx, script); err != nil {
				return fmt.Errorf("migrate schema %q: %w", db.schema, err)
			}
		}
		return nil
	})
}

func (db *DB) pending(ctx context.Context, tx pgx.Tx, byHand bool) ([]string, error) {
	var hasSchema, hasTables bool
	var version int
	err := tx.QueryRow(ctx, findTables, db.schema).Scan(&hasSchema, &hasTables)
	if hasTables {
		err = tx.QueryRow(ctx, db.expand(`SELECT coalesce(max(version), 0) FROM {schema}.belfry_migrations`)).Scan(&version)
	}
	if err != nil {
		return nil, err
	}
	scripts, err := migrate.Pending(Migrations(Options{Schema: db.schema}), version, byHand)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", db.schema, err)
	}
	if !hasSchema { // IF NOT EXISTS would need the privilege even for a schema that exists
		scripts = append([]string{db.expand("CREATE SCHEMA {schema}")}, scripts...)
	}
	return scripts, nil
}
