package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

// The statements of one round trip are one transaction, so they have the same now().
const (
	dueFromCursor = fromWakeCursor + ` AND wake_at <= now() AND ` + understood + ` ORDER BY wake_at`

	// selectDue returns the running tasks that are due, and the others too unless there are too many.
	selectDue = `WITH due AS MATERIALIZED (
			SELECT t.ctid, state FROM ` + wakeCursors + `, LATERAL (SELECT ctid` + dueFromCursor + ` LIMIT $4::int8 + 1) t)
		SELECT t.* FROM due, LATERAL (SELECT ` + taskColumns + ` FROM {schema}.belfry_tasks WHERE ctid = due.ctid LIMIT 1) t
		WHERE due.state = 2 OR (SELECT count(*) FROM due) <= $4 LIMIT $4`

	// selectWakes returns the time, the next wake, and the earliest among the tasks that are not running.
	selectWakes = `SELECT now(),
			min((SELECT wake_at` + fromWakeCursor + ` AND wake_at > now() AND ` + understood + ` ORDER BY wake_at LIMIT 1)),
			min((SELECT wake_at` + dueFromCursor + ` LIMIT 1)) FILTER (WHERE state <> 2)
		FROM ` + wakeCursors
)

func (s *taskStore) Due(ctx context.Context, limit int) (driver.Due[record], error) {
	var due driver.Due[record]
	c, err := s.currentCursors(ctx)
	if err != nil {
		return due, err
	}
	var earliest time.Time
	found := newScanner()
	err = s.readAndRefresh(ctx, c,
		statement{sql: selectDue, args: c.wakeArgs(limit), each: found.collect},
		statement{sql: selectWakes, args: c.wakeArgs(), each: scanInto(&due.Now, nullable(&due.Next), nullable(&earliest))})
	if err != nil {
		return due, err
	}

	onlyRunning := true
	for i := range found.records {
		onlyRunning = onlyRunning && found.records[i].State == driver.Running
	}
	if onlyRunning && !earliest.IsZero() && len(found.records) < limit {
		err = s.read(ctx, statement{sql: selectSharesOfDue, args: []any{earliest, due.Now, limit - len(found.records)}, each: found.collect})
	}
	due.Items = found.records
	return due, err
}

// These read the index belfry_tasks_due, for a row named q that has a queue and two times.
const (
	waking        = ` FROM {schema}.belfry_tasks WHERE wake_at IS NOT NULL AND state <> 2`
	wakingInQueue = waking + ` AND queue = q.queue AND wake_at >= q.earliest`
	topPriority   = `SELECT priority` + wakingInQueue
	firstToWake   = ` ORDER BY priority DESC, wake_at LIMIT 1`

	// priorities steps down from q.top through the priorities that the queue has, as far as it is read.
	priorities = `WITH RECURSIVE priorities (priority) AS (
		SELECT q.top
		UNION ALL
		SELECT (` + topPriority + ` AND priority < priorities.priority` + firstToWake + `) FROM priorities WHERE priority IS NOT NULL) `

	dueAtPriority = wakingInQueue + ` AND priority = priorities.priority AND wake_at <= q.latest AND ` + understood

	dueInQueue = priorities + `SELECT t.ctid FROM priorities, LATERAL (SELECT ctid` + dueAtPriority + ` ORDER BY wake_at OFFSET 0) t`

	lastQueue = ` ORDER BY queue DESC, priority, wake_at DESC LIMIT 1`

	// selectSharesOfDue gives each queue an equal share, and then what is left to any that has more. The
	// order is random, so that each gets a turn even if they outnumber the limit.
	selectSharesOfDue = `WITH RECURSIVE queues (queue) AS (
			(SELECT queue` + waking + lastQueue + `)
			UNION ALL
			SELECT (SELECT queue` + waking + ` AND queue < queues.queue` + lastQueue + `) FROM queues WHERE queue IS NOT NULL
		), busy AS MATERIALIZED (
			SELECT q.*, greatest($3::int8 / count(*) OVER (), 1) AS share FROM (
				SELECT q.*, (` + topPriority + firstToWake + `) AS top
				FROM (SELECT queue, $1::timestamptz AS earliest, $2::timestamptz AS latest FROM queues) q OFFSET 0
			) q, LATERAL (` + dueInQueue + ` LIMIT 1) any_due ORDER BY random()
		)
		SELECT t.* FROM (
			SELECT due.ctid FROM busy q, LATERAL (` + dueInQueue + ` LIMIT q.share) due
			UNION ALL
			SELECT due.ctid FROM busy q, LATERAL (` + dueInQueue + ` OFFSET q.share) due
			LIMIT $3
		) due, LATERAL (SELECT ` + taskColumns + ` FROM {schema}.belfry_tasks WHERE ctid = due.ctid LIMIT 1) t`
)

// Each of these gives, for each queue, the earliest time at which a task fell due, among the first of
// each priority. They stop after 1,000 priorities.
const (
	dueAt = `greatest(run_at, created_at) AS due_at`

	// The tasks of partitions may have moved up, ahead of older ones.
	firstUnmoved = `SELECT ` + dueAt + ` FROM {schema}.belfry_tasks WHERE ` + ofSource + ` AND priority = front.priority AND rank >= front.rank
		AND (partition IS NULL OR rank >= extract(epoch FROM greatest(run_at, created_at)) * 1e9) ORDER BY rank, id LIMIT 1`

	selectOldestReady = `WITH RECURSIVE ranges AS (
			SELECT *, NULL::timestamptz AS due_at, 0 AS steps FROM (` + knownRanges + ` UNION ALL ` + newRanges + `) s WHERE queue = ANY ($8::text[])
			UNION ALL
			SELECT queue, kind, CASE WHEN priority > lowest THEN priority - 1 END, lowest, rank, id, first.due_at, steps + 1
			FROM ranges s, LATERAL (
				SELECT priority, least(due_at, (` + firstUnmoved + `)) AS due_at
				FROM (SELECT priority, rank, ` + dueAt + inRange + inClaimOrder + ` LIMIT 1) front) first WHERE steps < 1000)
		SELECT queue, min(due_at) FROM ranges GROUP BY queue`

	firstHeld = `SELECT kind, priority, ` + dueAt + ` FROM {schema}.belfry_tasks WHERE NOT ready AND reason = 4 AND queue = q.queue`
	heldOrder = ` ORDER BY kind, priority DESC, rank LIMIT 1`

	selectOldestHeld = `WITH RECURSIVE held AS (
			SELECT queue, first.*, 0 AS steps FROM unnest($1::text[]) q (queue), LATERAL (` + firstHeld + heldOrder + `) first
			UNION ALL
			SELECT queue, next.*, steps + 1 FROM held q, LATERAL (
				(` + firstHeld + ` AND kind = q.kind AND priority < q.priority` + heldOrder + `)
				UNION ALL
				(` + firstHeld + ` AND kind > q.kind` + heldOrder + `)
				LIMIT 1) next WHERE steps < 1000)
		SELECT queue, min(due_at) FROM held GROUP BY queue`

	selectOldestLate = `SELECT queue, (` + priorities + `
			SELECT min(due_at) FROM (SELECT * FROM priorities LIMIT 1000) priorities, LATERAL (
				SELECT * FROM (SELECT state, ready, reason, run_at, ` + dueAt + dueAtPriority + ` ORDER BY wake_at LIMIT 1000) due
				WHERE state = 1 AND NOT ready AND coalesce(reason, 2) IN (2, 3) AND run_at <= now() LIMIT 1) first)
		FROM (
			SELECT q.*, (` + topPriority + firstToWake + `) AS top FROM (
				SELECT unnest($4::text[]) AS queue, wake AS earliest, now() AS latest FROM ` + wakeCursors + ` WHERE state = 1 AND wake <= now()
			) q OFFSET 0) q`
)

func (s *taskStore) OldestDue(ctx context.Context, queues []string) ([]time.Time, time.Time, error) {
	var now time.Time
	c, err := s.currentCursors(ctx)
	if err != nil {
		return nil, now, err
	}
	oldest := make(map[string]time.Time, len(queues))
	for _, queue := range queues {
		oldest[queue] = time.Time{}
	}
	sources := c.sourcesWhere(func(source driver.Source) bool {
		_, wanted := oldest[source.Queue]
		return wanted
	})
	keepEarliest := func(row pgx.Row) error {
		var queue string
		var due time.Time
		err := row.Scan(&queue, nullable(&due))
		oldest[queue] = driver.Earliest(oldest[queue], due)
		return err
	}

	var b pgx.Batch
	s.queueLookups(&b)
	s.queue(&b,
		statement{sql: selectOldestReady, args: c.rangeArgs(sources, array(queues)), each: keepEarliest},
		statement{sql: selectOldestHeld, args: []any{array(queues)}, each: keepEarliest},
		statement{sql: selectOldestLate, args: c.wakeArgs(array(queues)), each: keepEarliest},
		readClock(&now))
	err = s.sendAndRefresh(ctx, c, &b, sources)
	return column(queues, func(queue *string) time.Time { return oldest[*queue] }), now, err
}

const (
	pruneTime = `(CASE WHEN keep > 0 THEN prune_at ELSE finished_at END)`

	ofClass = ` FROM {schema}.belfry_tasks WHERE state > 2 AND coalesce(keep, 0) = $1`
	inSpan  = ` AND ` + pruneTime + ` >= $2 AND ` + pruneTime + ` < $3`

	// selectUnspared counts the tasks before the spared ones, up to a limit, and gives the time just after them.
	selectUnspared = `SELECT count(*), max(at) + interval '1 microsecond' FROM (
		SELECT ` + pruneTime + ` AS at` + ofClass + ` ORDER BY ` + pruneTime + ` DESC LIMIT $2 OFFSET $3) unspared`

	selectEndOfWindow = `SELECT (SELECT ` + pruneTime + ofClass + inSpan + ` ORDER BY ` + pruneTime + ` LIMIT 1 OFFSET $4) + interval '1 microsecond'`

	deleteFinished = `WITH pruned AS (
			DELETE FROM {schema}.belfry_tasks WHERE ctid = ANY (ARRAY(
				SELECT ctid` + ofClass + inSpan + ` AND ($4 OR state IN (3, 5)) AND ` + understood + `
				ORDER BY ` + pruneTime + ` LIMIT $5 FOR UPDATE SKIP LOCKED))
			RETURNING true)
		SELECT count(*) FROM pruned`
)

func (s *taskStore) Prune(ctx context.Context, p driver.Prune) (int, error) {
	keep, from, before, limit := int16(p.Keep), time.Time{}, p.Before, p.Limit
	var windowEnd time.Time // zero unless there is a window, and it is full
	if p.Successes != nil {
		from = p.Successes.From
		err := s.read(ctx, statement{sql: selectEndOfWindow, args: []any{keep, from, before, p.Successes.Size - 1}, each: scanInto(nullable(&windowEnd))})
		if err != nil {
			return 0, err
		}
		before = driver.Earliest(before, windowEnd)
	}
	if p.Spare > 0 {
		// The time keeps this call off the spared tasks even if another process deletes those that it has counted.
		var end time.Time
		err := s.read(ctx, statement{sql: selectUnspared, args: []any{keep, p.Limit, p.Spare}, each: scanInto(&limit, nullable(&end))})
		if err != nil {
			return 0, err
		}
		if end.Before(before) {
			before = end
		}
	}

	var pruned int
	err := s.write(ctx, statement{sql: deleteFinished, args: []any{keep, from, before, p.Successes == nil, limit}, each: scanInto(&pruned)})
	if err != nil {
		return 0, err
	}
	s.totals.noteWrites(pruned) // also for none, since others' inserts and deletes need folding too
	if !windowEnd.IsZero() && pruned < p.Limit {
		p.Successes.From = windowEnd
	}
	return pruned, nil
}
