package sqlite

import (
	"context"
	"embed"
	"fmt"

	"github.com/belfry-go/belfry/internal/migrate"
)

//go:embed migrations/*.sql
var migrations embed.FS

const migrationsTable = `"{prefix}migrations"`

// Migrations returns the SQL that [Open] would apply, for teams that migrate by hand. The script at
// index i takes the tables from version i to i+1, and records that. Run each in a transaction,
// and roll it back at the first error.
func Migrations(o Options) []string {
	// The sqlite3 shell goes on after an error, and SQLite keeps the transaction open. Without OR ROLLBACK, a
	// script that is run again would commit those of its statements that still work, and so damage tasks.
	scripts := migrate.Scripts(migrations, "INSERT OR ROLLBACK INTO "+migrationsTable)
	for i, script := range scripts {
		scripts[i] = o.expand(script)
	}
	return scripts
}

// PendingMigrations returns those of the [Migrations] that the file at path lacks: none if its tables
// are current. It changes nothing. It is an error if there is no such file, or if the tables need a
// later release.
func PendingMigrations(ctx context.Context, path string, o Options) ([]string, error) {
	o.ReadOnly = true
	db, err := connect(ctx, path, o)
	if err != nil {
		return nil, fmt.Errorf("belfry/sqlite: open %q: %w", path, err)
	}
	defer db.Close()
	var pending []string
	err = db.read(ctx, func(tx *txn) error {
		pending, err = db.pending(tx)
		return err
	})
	return pending, db.wrap(err)
}

// migrate changes nothing in a file that it refuses, and takes no write lock on one that is current.
func (db *DB) migrate(ctx context.Context) error {
	o := db.options
	var pending []string
	look := func(tx *txn) (err error) {
		pending, err = db.pending(tx)
		if err != nil {
			return err
		}
		return migrate.Allow(len(Migrations(o)), len(pending), o.SkipMigrations, o.ReadOnly)
	}
	if err := db.read(ctx, look); err != nil || o.ReadOnly {
		return err
	}
	if err := db.useWAL(ctx); err != nil || len(pending) == 0 {
		return err
	}
	return db.write(ctx, func(tx *txn) error {
		if err := look(tx); err != nil { // another process may have got here first
			return err
		}
		for _, script := range pending {
			if _, err := tx.Exec(script); err != nil {
				return fmt.Errorf("migrate: %w", err)
			}
		}
		return nil
	})
}

func (db *DB) pending(tx *txn) ([]string, error) {
	scripts := Migrations(db.options)
	var exists bool
	err := tx.QueryRow(`SELECT count(*) > 0 FROM sqlite_schema WHERE name = ? COLLATE NOCASE`, db.options.prefix()+"migrations").Scan(&exists)
	if err != nil {
		return nil, err
	}
	if !exists {
		return scripts, nil
	}
	return migrate.Pending(scripts, db.options.expand(migrationsTable), func(query string) (n int, err error) {
		err = tx.QueryRow(query).Scan(&n)
		return n, err
	})
}

func (db *DB) useWAL(ctx context.Context) error {
	return whileBusy(ctx, func() error {
		var mode string
		err := db.writer.QueryRow("PRAGMA journal_mode = wal").Scan(&mode)
		if err == nil && mode != "wal" {
			return fmt.Errorf("the file system does not allow write-ahead logging: the journal mode is still %q", mode)
		}
		return err
	})
}
