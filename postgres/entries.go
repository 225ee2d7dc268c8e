package postgres

import (
	"context"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	entryColumns = `name, version, group_name, wake_at, closed, concurrency, rate_interval, rate_burst, paid_until, data`

	selectEntries = `SELECT e.*, i FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS wanted (space, name, i), LATERAL (
		SELECT ` + entryColumns + ` FROM {schema}.belfry_entries WHERE space = wanted.space AND name = wanted.name AND version <> 0 LIMIT 1) e`
)

// scanEntry reads a row of entryColumns, followed by any extra columns. It leaves the space unset.
func scanEntry(row pgx.Row, extra ...any) (driver.Entry, error) {
	var e driver.Entry
	var interval, paidUntil int64
	err := row.Scan(append([]any{
		&e.Name, &e.Version, &e.Group, nullable(&e.WakeAt),
		&e.Gate.Closed, &e.Gate.Concurrency, &interval, &e.Gate.Rate.Burst, &paidUntil, &e.Data,
	}, extra...)...)
	e.Gate.Rate.Interval = time.Duration(interval)
	if paidUntil != 0 {
		e.PaidUntil = time.Unix(0, paidUntil)
	}
	return e, err
}

// readEntries returns the statement that reads the entry of each key into the place given for it.
// Until then, and if there is no such entry, the place has only the key.
func readEntries(keys []driver.EntryKey, place func(i int) *driver.Entry) statement {
	for i, key := range keys {
		*place(i) = driver.Entry{EntryKey: key}
	}
	return statement{
		sql: selectEntries,
		args: []any{
			column(keys, func(k *driver.EntryKey) string { return k.Space }),
			column(keys, func(k *driver.EntryKey) string { return k.Name }),
		},
		each: func(row pgx.Row) error {
			var number int
			e, err := scanEntry(row, &number)
			if err != nil {
				return err
			}
			e.Space = keys[number-1].Space
			*place(number - 1) = e
			return nil
		},
	}
}

// collectEntries returns a statement's each, for entries of one space.
func collectEntries(space string, entries *[]driver.Entry) func(pgx.Row) error {
	return func(row pgx.Row) error {
		e, err := scanEntry(row)
		e.Space = space
		*entries = append(*entries, e)
		return err
	}
}

// The names are compared as bytes, so those with a prefix are a range, which ends before the prefix
// followed by 200 of the highest character. That is longer than a name can be.
const (
	listEntries = `SELECT ` + entryColumns + ` FROM {schema}.belfry_entries
		WHERE space = $1 AND version <> 0 AND name >= $2 AND name < $2 || $3 AND ($4 = '' OR name <> $4) AND name >= $4`

	listSpace = listEntries + ` ORDER BY name LIMIT $5`

	// With = in the place of BETWEEN, the planner could walk the primary key in search of a rare group.
	listGroup = listEntries + ` AND group_name <> '' AND group_name BETWEEN $6 AND $6 ORDER BY group_name, name LIMIT $5`
)

var afterEveryName = strings.Repeat(string(unicode.MaxRune), 200)

func (s *taskStore) ListEntries(ctx context.Context, f driver.EntryFilter) ([]driver.Entry, error) {
	var entries []driver.Entry
	list := statement{sql: listSpace, args: []any{f.Space, f.Prefix, afterEveryName, f.After, f.Limit}, each: collectEntries(f.Space, &entries)}
	if f.Group != "" {
		list.sql, list.args = listGroup, append(list.args, f.Group)
	}
	err := s.read(ctx, list)
	return entries, err
}

// The parameters are the cursors' snapshot, the space, and its cursor.
const (
	wakingEntries = ` FROM {schema}.belfry_entries WHERE space = $2 AND wake_at >= (
		SELECT least($3::timestamptz, min(first_wake)) FROM ` + unseenChanges + ` WHERE space = $2)`

	selectDueEntries = `SELECT ` + entryColumns + wakingEntries + ` AND wake_at <= now()
		AND wake_at >= coalesce($4::timestamptz, '-infinity') AND (wake_at IS DISTINCT FROM $4 OR name > $5) ORDER BY wake_at, name LIMIT $6`

	selectNextEntry = `SELECT now(), (SELECT wake_at` + wakingEntries + ` AND wake_at > now() ORDER BY wake_at LIMIT 1)`
)

func (s *taskStore) DueEntries(ctx context.Context, q driver.DueEntries) (driver.Due[driver.Entry], error) {
	var due driver.Due[driver.Entry]
	c, err := s.currentCursors(ctx)
	if err != nil {
		return due, err
	}
	from := c.entryWake[q.Space]
	err = s.readAndRefresh(ctx, c,
		statement{
			sql:  selectDueEntries,
			args: []any{c.snapshot, q.Space, from, timestamp(q.AfterWakeAt), q.AfterName, q.Limit},
			each: collectEntries(q.Space, &due.Items),
		},
		statement{sql: selectNextEntry, args: []any{c.snapshot, q.Space, from}, each: scanInto(&due.Now, nullable(&due.Next))})
	return due, err
}
