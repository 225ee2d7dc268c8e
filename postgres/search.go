package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload"
)

// The queries that find tasks by time, by filter and by number.
const (
	waking = `FROM (VALUES (1), (2)) unfinished (s), LATERAL (SELECT * FROM {schema}.belfry_tasks WHERE state = s AND wake_at`

	// Both statements run in one transaction, so they have the same now().
	selectDue  = `SELECT ` + columns + ` ` + waking + ` <= now() ORDER BY wake_at LIMIT $1) t ORDER BY wake_at LIMIT $1`
	selectNext = `SELECT now(), min(wake_at) ` + waking + ` > now() ORDER BY wake_at LIMIT 1) t`

	listAll = `SELECT ` + columns + ` FROM {schema}.belfry_tasks WHERE id < $1 ORDER BY id DESC LIMIT $2`

	// A filter is the newest of each group that it matches, from the index that has the group in order.
	// BETWEEN stands for =, which would let the planner walk the primary key in search of a rare group.
	// Only running tasks are sorted, and there are no more of those than workers.
	matches  = ` $3::int2 IN (0, state) AND $4 IN ('', queue) AND $5 IN ('', kind)`
	listSome = `WITH groups AS (
			SELECT state, queue, kind FROM (` + selectCounts + `) counts WHERE tasks <> 0 AND` + matches + `
		), page AS (
			SELECT id AS task FROM groups g, LATERAL (SELECT id FROM {schema}.belfry_tasks
				WHERE state <> 2 AND (NOT ready OR priority <> 0) AND state = g.state AND queue = g.queue
					AND kind BETWEEN g.kind AND g.kind AND id < $1 ORDER BY kind DESC, id DESC LIMIT $2) t
			UNION ALL
			SELECT id FROM groups g, LATERAL (SELECT id FROM {schema}.belfry_tasks
				WHERE ready AND g.state = 1 AND queue = g.queue AND kind = g.kind
					AND priority BETWEEN 0 AND 0 AND id < $1 ORDER BY priority, id DESC LIMIT $2) t
			UNION ALL
			SELECT id FROM (SELECT id, state, queue, kind FROM {schema}.belfry_tasks
				WHERE state = 2 AND wake_at IS NOT NULL AND $3 IN (0, 2) OFFSET 0) t WHERE id < $1 AND` + matches + `
			ORDER BY 1 DESC LIMIT $2)
		SELECT t.* FROM page, LATERAL (SELECT ` + columns + ` FROM {schema}.belfry_tasks WHERE id = task LIMIT 1) t ORDER BY task DESC`

	selectCounts = `SELECT state, queue, kind, sum(tasks)::int8 AS tasks, count(*) AS parts FROM {schema}.belfry_task_counts GROUP BY 1, 2, 3`
	foldCounts   = `WITH parts AS (
			DELETE FROM {schema}.belfry_task_counts
			WHERE ctid = ANY (ARRAY(SELECT ctid FROM {schema}.belfry_task_counts FOR UPDATE SKIP LOCKED)) RETURNING *)
		INSERT INTO {schema}.belfry_task_counts SELECT sum(tasks), state, queue, kind FROM parts GROUP BY 2, 3, 4 HAVING sum(tasks) <> 0`
	maxCountParts = 500 // beyond one for each count

	// From the back of the queue, where no dead entries lie.
	selectReady = `SELECT k, q FROM unnest($1::text[], $2::text[]) source (k, q), LATERAL (
		SELECT FROM {schema}.belfry_tasks WHERE ready AND queue = q AND kind = k ORDER BY priority, id DESC LIMIT 1) t`

	deleteFinished = `WITH deleted AS (
			DELETE FROM {schema}.belfry_tasks WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM {schema}.belfry_tasks WHERE finished_at < $1 ORDER BY finished_at LIMIT $2 FOR UPDATE SKIP LOCKED))
			RETURNING true)
		SELECT count(*) FROM deleted`
)

func (s *taskStore) Due(ctx context.Context, limit int) (due workload.Due, err error) {
	found := newScanner()
	err = s.read(ctx,
		statement{sql: selecting(selectDue, 0), args: []any{limit}, each: found.scan},
		statement{sql: selectNext, each: func(row pgx.Row) error { return row.Scan(&due.Now, nullable(&due.Next)) }})
	due.Records = found.records
	return due, err
}

func (s *taskStore) List(ctx context.Context, f workload.Filter) ([]record, error) {
	before := pgtype.UUID{Bytes: [16]byte{0xff}, Valid: true}
	if f.Before != "" {
		before = uuid(f.Before)
	}
	found := newScanner()
	list := statement{sql: listSome, args: []any{before, f.Limit, int(f.State), f.Queue, f.Kind}, each: found.scan}
	if f.State == 0 && f.Queue == "" && f.Kind == "" {
		list.sql, list.args = listAll, list.args[:2]
	}
	list.sql = selecting(list.sql, 0)
	err := s.read(ctx, list)
	return found.records, err
}

func (s *taskStore) Count(ctx context.Context) (counts []workload.Count, err error) {
	total := 0
	err = s.read(ctx, statement{sql: selectCounts, each: func(row pgx.Row) error {
		var c workload.Count
		var state, parts int
		err := row.Scan(&state, &c.Queue, &c.Kind, &c.Tasks, &parts)
		if c.State, total = workload.State(state), total+parts; c.Tasks != 0 {
			counts = append(counts, c)
		}
		return err
	}})
	if err == nil && total-len(counts) > maxCountParts {
		_ = s.write(ctx, nil, statement{sql: foldCounts}) // the counts are right without it, and the next call tries again
	}
	return counts, err
}

func (s *taskStore) Ready(ctx context.Context, among []workload.Source) (ready []workload.Source, err error) {
	kinds := column(among, func(s *workload.Source) string { return s.Kind })
	queues := column(among, func(s *workload.Source) string { return s.Queue })
	err = s.read(ctx, statement{sql: selectReady, args: []any{kinds, queues}, each: func(row pgx.Row) error {
		var source workload.Source
		err := row.Scan(&source.Kind, &source.Queue)
		ready = append(ready, source)
		return err
	}})
	return ready, err
}

func (s *taskStore) Prune(ctx context.Context, before time.Time, limit int) (n int, err error) {
	err = s.write(ctx, nil,
		statement{sql: deleteFinished, args: []any{before, limit}, each: func(row pgx.Row) error { return row.Scan(&n) }})
	return n, err
}
