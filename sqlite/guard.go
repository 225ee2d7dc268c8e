package sqlite

import (
	"context"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload/driver"
)

// Guard returns the guard for exclusive schedules. Its clock is the host's.
func (db *DB) Guard() belfry.Guard { return guard{db} }

// guard makes its calls urgent ones, since a claim that is not renewed in time is lost.
type guard struct{ db *DB }

const (
	selectGuardRecord = `SELECT version, data FROM "{prefix}guard" WHERE name = ?`
	deleteGuardRecord = `DELETE FROM "{prefix}guard" WHERE name = ?`
	upsertGuardRecord = `INSERT INTO "{prefix}guard" (name, version, data) VALUES (?, ?, ?)
		ON CONFLICT (name) DO UPDATE SET version = excluded.version, data = excluded.data`
)

func (g guard) String() string { return "sqlite " + g.db.path }

func (g guard) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	records := make([]belfry.GuardRecord, len(names))
	err := g.db.read(driver.Urgent(ctx), func(tx *txn) (err error) {
		for i, name := range names {
			records[i], err = readGuardRecord(tx, name)
			if err != nil {
				return err
			}
		}
		return nil
	})
	return records, g.db.wrap(err)
}

func (g guard) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	records := make([]belfry.GuardRecord, len(writes))
	err := g.db.write(driver.Urgent(ctx), func(tx *txn) (err error) {
		for i, w := range writes {
			records[i], err = swapGuardRecord(tx, w)
			if err != nil {
				return err
			}
		}
		return nil
	})
	return records, g.db.wrap(err)
}

// swapGuardRecord makes the write if its conditions hold, and returns the record as it then is.
func swapGuardRecord(tx *txn, w belfry.GuardWrite) (belfry.GuardRecord, error) {
	r, err := readGuardRecord(tx, w.Name)
	if err != nil || r.Version != w.Expect || r.Now.Before(w.NotBefore) {
		return r, err
	}
	if w.Version == 0 {
		r.Version, r.Data = 0, nil
		return r, tx.run(deleteGuardRecord, w.Name)
	}
	r.Version, r.Data = w.Version, w.Data
	return r, tx.run(upsertGuardRecord, w.Name, w.Version, w.Data)
}

func readGuardRecord(tx *txn, name string) (belfry.GuardRecord, error) {
	found, err := tx.first(selectGuardRecord, name)
	return belfry.GuardRecord{Version: found.int64(), Data: found.bytes(), Now: time.Now().Round(0)}, err
}
