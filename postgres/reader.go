package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// reader has the reading methods of [driver.Session], which are the same on Belfry's connections and
// in a caller's transaction.
//
// Here and elsewhere, a lateral subquery with a LIMIT or an OFFSET is a way to get one look-up for
// each row. The planner cannot turn it into a join of another kind, whatever the statistics say.
type reader struct {
	session interface {
		read(context.Context, ...statement) error
	}
}

func readClock(now *time.Time) statement {
	return statement{sql: "SELECT clock_timestamp()", each: scanInto(now)}
}

func (r reader) Get(ctx context.Context, ids []driver.TaskID, parts driver.Parts) ([]record, time.Time, error) {
	if parts&driver.BriefIfCompleted != 0 && len(ids) >= manyCompleted {
		return r.getBriefly(ctx, ids, parts)
	}
	records := make([]record, len(ids))
	var now time.Time
	err := r.session.read(ctx, statement{
		sql: `SELECT t.*, i FROM unnest($1::uuid[]) WITH ORDINALITY AS wanted (task, i),
			LATERAL (SELECT ` + columnsWith(parts) + ` FROM {schema}.belfry_tasks WHERE id = task LIMIT 1) t`,
		args: []any{column(ids, func(id *driver.TaskID) pgtype.UUID { return uuid(*id) })},
		each: eachRecord(func(i int, found *record) { records[i] = *found }),
	}, readClock(&now))
	return records, now, err
}

const selectHolders = `SELECT t.*, i FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY AS wanted (kind, key, i),
	LATERAL (SELECT ` + taskColumns + ` FROM {schema}.belfry_tasks WHERE kind = wanted.kind AND key = wanted.key LIMIT 1) t`

func (r reader) Holders(ctx context.Context, keys []driver.Key) ([]record, error) {
	records := make([]record, len(keys))
	err := r.session.read(ctx, statement{
		sql: selectHolders,
		args: []any{
			column(keys, func(k *driver.Key) string { return k.Kind }),
			column(keys, func(k *driver.Key) []byte { return []byte(k.Key) }),
		},
		each: eachRecord(func(i int, found *record) { records[i] = *found }),
	})
	return records, err
}

func (r reader) Entries(ctx context.Context, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	entries := make([]driver.Entry, len(keys))
	var now time.Time
	err := r.session.read(ctx, readEntries(keys, func(i int) *driver.Entry { return &entries[i] }), readClock(&now))
	return entries, now, err
}

const (
	logQueries = ` FROM unnest($1::int4[], $2::uuid[], $3::text[], $4::int8[], $5::int8[], $6::int8[]) q (i, task, log, first, most, bytes)`
	logItems   = ` FROM {schema}.belfry_task_logs WHERE task = q.task AND log = q.log AND item >= q.first`

	countLogs = `SELECT i, (SELECT count(*)` + logItems + `)` + logQueries
)

// selectLogs takes the direction as text, since a parameter cannot choose an index's order.
func selectLogs(direction string) string {
	return `SELECT i, item, attempt, written_at, data` + logQueries + `, LATERAL (
			SELECT *, sum(octet_length(data)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
			FROM (SELECT item, attempt, written_at, data` + logItems + ` ORDER BY item ` + direction + ` LIMIT q.most) items) page
		WHERE q.bytes = 0 OR coalesce(bytes_before, 0) < q.bytes`
}

func (r reader) Logs(ctx context.Context, queries []driver.LogQuery) ([]driver.LogPage, error) {
	pages := make([]driver.LogPage, len(queries))
	addItem := func(row pgx.Row) error {
		var i int
		var item driver.LogItem
		if err := row.Scan(&i, &item.Index, &item.Attempt, nullable(&item.At), &item.Data); err != nil {
			return err
		}
		item.Task, item.Log = queries[i].Task, queries[i].Log
		pages[i].Items = append(pages[i].Items, item)
		return nil
	}
	setCount := func(row pgx.Row) error {
		var i, count int
		if err := row.Scan(&i, &count); err != nil {
			return err
		}
		pages[i].Count = count
		return nil
	}

	var statements []statement
	ask := func(sql string, each func(pgx.Row) error, applies func(*driver.LogQuery) bool) {
		var chosen []int
		for i := range queries {
			if applies(&queries[i]) {
				chosen = append(chosen, i)
			}
		}
		if len(chosen) == 0 {
			return
		}
		statements = append(statements, statement{sql: sql, each: each, args: []any{
			column(chosen, func(i *int) int32 { return int32(*i) }),
			column(chosen, func(i *int) pgtype.UUID { return uuid(queries[*i].Task) }),
			column(chosen, func(i *int) string { return queries[*i].Log }),
			column(chosen, func(i *int) int64 { return queries[*i].From }),
			column(chosen, func(i *int) int64 { return int64(queries[*i].Limit) }),
			column(chosen, func(i *int) int64 { return int64(queries[*i].MaxBytes) }),
		}})
	}
	ask(selectLogs("ASC"), addItem, func(q *driver.LogQuery) bool { return q.Limit > 0 && !q.Backward })
	ask(selectLogs("DESC"), addItem, func(q *driver.LogQuery) bool { return q.Limit > 0 && q.Backward })
	ask(countLogs, setCount, func(q *driver.LogQuery) bool { return q.Count })
	return pages, r.session.read(ctx, statements...)
}
