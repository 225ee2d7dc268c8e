package sqlite

import (
	"context"
	"embed"
	"fmt"

	"github.com/belfry-go/belfry/internal/migrate"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Migrations returns the SQL that [Open] would apply, for teams that migrate by hand. The script at
// index i takes the tables from version i to i+1, and records that. Run each in a transaction.
func Migrations(o Options) []string {
	scripts := migrate.Scripts(migrations, `"{prefix}migrations"`)
	for i, script := range scripts {
		scripts[i] = o.expand(script)
	}
	return scripts
}

// migrate changes nothing in a file that it refuses, and takes no write lock on one that is current.
func (db *DB) migrate(ctx context.Context) error {
	var pending []string
	look := func(tx *txn) error {
		version, err := db.version(tx)
		if err == nil {
			pending, err = migrate.Pending(Migrations(db.options), version, db.options.SkipMigrations)
		}
		return err
	}
	if err := db.read(ctx, look); err != nil {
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

func (db *DB) version(tx *txn) (version int, err error) {
	var exists bool
	err = tx.QueryRow(`SELECT count(*) > 0 FROM sqlite_schema WHERE name = ? COLLATE NOCASE`, db.options.prefix()+"migrations").Scan(&exists)
	if exists {
		err = tx.QueryRow(db.options.expand(`SELECT coalesce(max(version), 0) FROM "{prefix}migrations"`)).Scan(&version)
	}
	return version, err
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
