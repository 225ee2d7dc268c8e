package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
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
	return g.result(records, g.db.read(ctx, func(tx *sql.Tx) error {
		get, err := tx.Prepare(g.db.options.expand(selectRecord))
		for i := 0; i < len(names) && err == nil; i++ {
			records[i], err = readRecord(get, names[i])
		}
		return err
	}))
}

func (g guard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	records := make([]belfry.GuardRecord, len(writes))
	return g.result(records, g.db.write(ctx, func(tx *sql.Tx) error {
		get, err := tx.Prepare(g.db.options.expand(selectRecord))
		if err != nil {
			return err
		}
		put, err := tx.Prepare(g.db.options.expand(upsertRecord))
		if err != nil {
			return err
		}
		for i, w := range writes {
			r, err := readRecord(get, w.Name)
			switch {
			case err != nil || r.Version != w.Expect || r.Now.Before(w.NotBefore):
			case w.Version == 0:
				r.Version, r.Data = 0, nil
				_, err = tx.Exec(g.db.options.expand(deleteRecord), w.Name)
			default:
				r.Version, r.Data = w.Version, w.Data
				_, err = put.Exec(w.Name, w.Version, w.Data)
			}
			if err != nil {
				return err
			}
			records[i] = r
		}
		return nil
	}))
}

func readRecord(get *sql.Stmt, name string) (r belfry.GuardRecord, err error) {
	if err = get.QueryRow(name).Scan(&r.Version, &r.Data); errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	r.Now = time.Now().Round(0)
	return r, err
}

func (g guard) result(records []belfry.GuardRecord, err error) ([]belfry.GuardRecord, error) {
	if err != nil {
		return nil, fmt.Errorf("belfry/sqlite: %s: %w", g.db.path, err)
	}
	return records, nil
}
