package sqlite

import (
	"context"
	"time"

	"github.com/belfry-go/belfry"
)

// Guard returns the guard for exclusive schedules. Its clock is the host's.
func (db *DB) Guard() belfry.Guard { return guard{db} }

type guard struct{ db *DB }

const (
	selectRecord = `SELECT version, data FROM "{prefix}guard" WHERE name = ?`
	deleteRecord = `DELETE FROM "{prefix}guard" WHERE name = ?`
	upsertRecord = `INSERT INTO "{prefix}guard" (name, version, data) VALUES (?, ?, ?)
		ON CONFLICT (name) DO UPDATE SET version = excluded.version, data = excluded.data`
)

func (g guard) String() string { return "sqlite " + g.db.path }

func (g guard) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	records := make([]belfry.GuardRecord, len(names))
	return records, g.db.wrap(g.db.read(ctx, func(tx *txn) (err error) {
		for i := 0; i < len(names) && err == nil; i++ {
			records[i], err = readRecord(tx, names[i])
		}
		return err
	}))
}

func (g guard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	records := make([]belfry.GuardRecord, len(writes))
	return records, g.db.wrap(g.db.write(ctx, func(tx *txn) error {
		for i, w := range writes {
			r, err := readRecord(tx, w.Name)
			switch {
			case err != nil || r.Version != w.Expect || r.Now.Before(w.NotBefore):
			case w.Version == 0:
				r.Version, r.Data = 0, nil
				_, err = tx.exec(deleteRecord, w.Name)
			default:
				r.Version, r.Data = w.Version, w.Data
				_, err = tx.exec(upsertRecord, w.Name, w.Version, w.Data)
			}
			if err != nil {
				return err
			}
			records[i] = r
		}
		return nil
	}))
}

func readRecord(tx *txn, name string) (r belfry.GuardRecord, err error) {
	err = tx.row([]any{&r.Version, &r.Data}, selectRecord, name)
	r.Now = time.Now().Round(0)
	return r, err
}
