package sqlite

import (
	"context"
	"math"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	entryColumns  = `space, name, version, group_name, wake_at, closed, concurrency, rate_interval_ns, rate_burst, paid_until_ns, data`
	selectEntries = `SELECT ` + entryColumns + ` FROM "{prefix}entries"`
	entryByKey    = ` WHERE space = ? AND name = ?`

	deleteEntry = `DELETE FROM "{prefix}entries"` + entryByKey
	upsertEntry = `INSERT OR FAIL INTO "{prefix}entries"
		(space, name, version, group_name, wake_at, closed, concurrency, rate_interval_ns, rate_burst, data)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (space, name) DO UPDATE SET version = excluded.version, group_name = excluded.group_name,
			wake_at = excluded.wake_at, closed = excluded.closed, concurrency = excluded.concurrency,
			rate_interval_ns = excluded.rate_interval_ns, rate_burst = excluded.rate_burst, data = excluded.data`

	entryPage        = ` space = ? AND name >= ? AND name < ? ORDER BY name LIMIT CAST(? AS INT)`
	listSpaceEntries = selectEntries + ` WHERE` + entryPage
	listGroupEntries = selectEntries + ` INDEXED BY "{prefix}entries_by_group" WHERE group_name = ? AND` + entryPage

	entriesByWake    = ` INDEXED BY "{prefix}entries_by_wake" WHERE wake_at IS NOT NULL AND `
	selectDueEntries = selectEntries + entriesByWake +
		`space = ? AND (wake_at, name) > (?, ?) AND wake_at <= ? ORDER BY wake_at, name LIMIT CAST(? AS INT)`
	selectNextEntryWake = `SELECT wake_at FROM "{prefix}entries"` + entriesByWake + `space = ? AND wake_at > ? ORDER BY wake_at LIMIT 1`
)

// afterAnyName sorts after every name, since UTF-8 has no such byte.
const afterAnyName = "\xff"

func (e *editor) changeEntries(c *driver.Change) error {
	for i := range c.Entries {
		if err := e.putEntry(&c.Entries[i].Entry); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) putEntry(entry *driver.Entry) error {
	if entry.Version == 0 {
		return e.tx.run(deleteEntry, entry.Space, entry.Name)
	}
	if entry.Space == driver.QueueSpace {
		if err := carryOverRate(e.tx, entry); err != nil {
			return err
		}
	}
	gate := entry.Gate
	return e.tx.run(upsertEntry, entry.Space, entry.Name, entry.Version, textParam(entry.Group), timeParam(entry.WakeAt),
		gate.Closed, int64(gate.Concurrency), int64(gate.Rate.Interval), int64(gate.Rate.Burst), bytesParam(entry.Data))
}

// readEntries runs a query for entryColumns.
func readEntries(tx *txn, query string, args ...any) (entries []driver.Entry, err error) {
	err = tx.each(query, args, func(row row) { entries = append(entries, decodeEntry(row)) })
	return entries, err
}

func decodeEntry(row row) (e driver.Entry) {
	e.Space, e.Name, e.Version, e.Group, e.WakeAt = row.string(), row.string(), row.int64(), row.string(), row.time()
	e.Gate.Closed, e.Gate.Concurrency = row.bool(), row.int()
	e.Gate.Rate = driver.Rate{Interval: time.Duration(row.int64()), Burst: row.int()}
	if paidUntil := row.int64(); paidUntil != 0 {
		e.PaidUntil = time.Unix(0, paidUntil)
	}
	e.Data = row.bytes()
	return e
}

func readEntry(tx *txn, key driver.EntryKey) (driver.Entry, error) {
	found, err := readEntries(tx, selectEntries+entryByKey, key.Space, key.Name)
	if len(found) == 0 {
		return driver.Entry{EntryKey: key}, err
	}
	return found[0], err
}

func (s *taskStore) ListEntries(ctx context.Context, f driver.EntryFilter) ([]driver.Entry, error) {
	from := f.Prefix
	if f.After != "" {
		from = max(from, f.After+"\x00") // the first text that sorts after it
	}
	query, args := listSpaceEntries, []any{f.Space, from, f.Prefix + afterAnyName, f.Limit}
	if f.Group != "" {
		query, args = listGroupEntries, append([]any{f.Group}, args...)
	}
	return fetch(ctx, s.db, s.read, func(tx *txn) ([]driver.Entry, error) { return readEntries(tx, query, args...) })
}

func (s *taskStore) DueEntries(ctx context.Context, q driver.DueEntries) (driver.Due[driver.Entry], error) {
	after := int64(math.MinInt64)
	if !q.AfterWakeAt.IsZero() {
		after = q.AfterWakeAt.UnixMicro()
	}
	return fetch(ctx, s.db, s.read, func(tx *txn) (due driver.Due[driver.Entry], err error) {
		due.Now = now()
		due.Items, err = readEntries(tx, selectDueEntries, q.Space, after, q.AfterName, timeParam(due.Now), q.Limit)
		if err != nil {
			return due, err
		}
		next, err := tx.first(selectNextEntryWake, q.Space, timeParam(due.Now))
		due.Next = next.time()
		return due, err
	})
}
