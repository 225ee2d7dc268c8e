package postgres

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// A standby's snapshot does not list the open transactions, so all that may be open count as unseen.
const snapshotColumns = `CASE WHEN pg_is_in_recovery() THEN format('%s:%1$s:', pg_snapshot_xmin(pg_current_snapshot()))
	ELSE pg_current_snapshot()::text END, clock_timestamp(), pg_postmaster_start_time()`

// currentCursors returns cursors that are young enough to use.
func (s *taskStore) currentCursors(ctx context.Context) (*cursors, error) {
	c := s.cursors.Load()
	if c != nil && time.Since(c.askedAt) < cursorsLife {
		return c, nil
	}
	c, err := s.cursorsFromStart(ctx)
	if err != nil {
		return nil, err
	}
	s.cursors.Store(c)
	return c, nil
}

// These step through an index from one value to the next. They go backward, because the dead entries
// lie at its start.
const (
	lastReady = ` ORDER BY ` + sourceOfRow + ` DESC, priority, rank DESC, id DESC LIMIT 1`

	// Of two sources with the same hash the index gives only one, so the counts are asked too.
	selectSources = `WITH RECURSIVE sources (hash, queue, kind) AS (
			(SELECT ` + sourceOfRow + `, queue, kind FROM {schema}.belfry_tasks WHERE ready` + lastReady + `)
			UNION ALL
			SELECT earlier.* FROM (SELECT hash FROM sources) later, LATERAL (
				SELECT ` + sourceOfRow + `, queue, kind FROM {schema}.belfry_tasks WHERE ready AND ` + sourceOfRow + ` < later.hash` + lastReady + `) earlier)
		SELECT queue, kind FROM sources
		UNION
		SELECT queue, kind FROM {schema}.belfry_task_counts WHERE reason = 1 GROUP BY queue, kind HAVING sum(tasks) > 0`

	lastWaking = ` ORDER BY space DESC, wake_at DESC LIMIT 1`

	selectSpaces = `WITH RECURSIVE spaces (space) AS (
			(SELECT space FROM {schema}.belfry_entries WHERE wake_at IS NOT NULL` + lastWaking + `)
			UNION ALL
			SELECT (SELECT space FROM {schema}.belfry_entries WHERE wake_at IS NOT NULL AND space < spaces.space` + lastWaking + `)
			FROM spaces WHERE space IS NOT NULL)
		SELECT space FROM spaces WHERE space IS NOT NULL`
)

// cursorsFromStart returns cursors that stand at the very start of each index.
func (s *taskStore) cursorsFromStart(ctx context.Context) (*cursors, error) {
	start := pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true}
	c := newCursors()
	c.mark = pgtype.Int8{Int64: math.MinInt64, Valid: true}
	for state := driver.Queued; state <= driver.Expired; state++ {
		c.wake[int16(state)] = start
	}
	err := s.read(ctx,
		statement{sql: "SELECT " + snapshotColumns, each: scanInto(&c.snapshot, &c.takenAt, &c.serverStarted)},
		statement{sql: selectSources, each: func(row pgx.Row) error {
			var source driver.Source
			err := row.Scan(&source.Queue, &source.Kind)
			c.ready[source] = []readyRange{{highest: math.MaxInt64, lowest: math.MinInt64, rank: math.MinInt64}}
			return err
		}},
		statement{sql: selectSpaces, each: func(row pgx.Row) error {
			var space string
			err := row.Scan(&space)
			c.entryWake[space] = start
			return err
		}})
	c.liveSources = len(c.ready)
	return c, err
}

func newCursors() *cursors {
	return &cursors{
		askedAt:   time.Now(),
		ready:     map[driver.Source][]readyRange{},
		wake:      map[int16]pgtype.Timestamptz{},
		entryWake: map[string]pgtype.Timestamptz{},
	}
}

// A refresh finds the first live row after each cursor. That gives the next cursors, and all that
// Poll reports.
type refresh struct {
	from    *cursors
	sources []driver.Source // the others keep their ranges

	next    *cursors
	unknown bool            // someone has written without saying where
	closed  map[string]bool // the queues with ready tasks whose gates are closed
	wakeAt  time.Time       // the earliest among the tasks that this release understands
}

// newRefresh returns a refresh of the given sources, or now and then of all. The cursors also learn of
// kinds that this process never asks for, and forget a source only when a refresh finds it empty. So all
// are looked at each time that their number has doubled.
func newRefresh(from *cursors, sources []driver.Source) *refresh {
	const fewSources = 100
	if len(from.ready) > 2*from.liveSources+fewSources {
		sources = slices.Collect(maps.Keys(from.ready))
	}
	return &refresh{from: from, sources: sources, next: newCursors(), closed: map[string]bool{}}
}

const (
	selectSnapshot = `SELECT ` + snapshotColumns + `, EXISTS (SELECT FROM ` + unseenChanges + ` WHERE unknown),
		(SELECT id` + fromMarkCursor + ` ORDER BY id LIMIT 1)`

	selectFirstReady = `SELECT s.queue, s.kind, s.lowest, s.rank, first.priority, first.rank, first.id,
			coalesce((SELECT closed FROM {schema}.belfry_entries WHERE space = 'queue' AND name = s.queue), false)
		FROM (` + knownRanges + ` UNION ALL ` + newRanges + `) s,
			LATERAL (SELECT priority, rank, id` + inRange + ` AND ` + understood + inClaimOrder + ` LIMIT 1) first`

	selectFirstWakes = `SELECT state, first.wake_at,
			CASE WHEN is_understood THEN first.wake_at ELSE (SELECT wake_at` + fromWakeCursor + ` AND ` + understood + ` ORDER BY wake_at LIMIT 1) END
		FROM ` + wakeCursors + `, LATERAL (SELECT wake_at, ` + understood + ` AS is_understood` + fromWakeCursor + ` ORDER BY wake_at LIMIT 1) first`

	selectFirstEntryWakes = `SELECT space, first.wake_at FROM (
			SELECT space, min(wake) AS wake FROM (
				SELECT unnest($2::text[]) COLLATE "C" AS space, unnest($3::timestamptz[]) AS wake
				UNION ALL
				SELECT space, first_wake FROM ` + unseenChanges + ` WHERE space IS NOT NULL
			) known GROUP BY space) cursor,
		LATERAL (SELECT wake_at FROM {schema}.belfry_entries WHERE space = cursor.space AND wake_at >= cursor.wake ORDER BY wake_at LIMIT 1) first`
)

// statements returns those of the refresh. The first takes the new snapshot, so the others see at
// least what that does.
func (r *refresh) statements() []statement {
	from, next := r.from, r.next
	return []statement{
		{
			sql:  selectSnapshot,
			args: []any{from.snapshot, from.mark},
			each: scanInto(&next.snapshot, &next.takenAt, &next.serverStarted, &r.unknown, &next.mark),
		},
		{sql: selectFirstReady, args: from.rangeArgs(r.sources), each: r.scanReady},
		{sql: selectFirstWakes, args: from.wakeArgs(), each: r.scanWake},
		{sql: selectFirstEntryWakes, args: cursorArgs(from, from.entryWake), each: r.scanEntryWake},
	}
}

// scanReady reads the first task of a range. The range shrinks to that task's priority, and to the
// lower priorities that it had, which the next refresh will look at.
func (r *refresh) scanReady(row pgx.Row) error {
	var source driver.Source
	var first, rest readyRange
	var closed bool
	err := row.Scan(&source.Queue, &source.Kind, &rest.lowest, &rest.rank, &first.highest, &first.rank, &first.id, &closed)
	if err != nil {
		return err
	}
	first.lowest = first.highest
	r.next.ready[source] = append(r.next.ready[source], first)
	if rest.lowest < first.lowest {
		rest.highest = first.lowest - 1
		r.next.ready[source] = append(r.next.ready[source], rest)
	}
	if closed {
		r.closed[source.Queue] = true
	}
	return nil
}

func (r *refresh) scanWake(row pgx.Row) error {
	var state int16
	var first pgtype.Timestamptz
	var firstUnderstood time.Time
	err := row.Scan(&state, &first, nullable(&firstUnderstood))
	r.next.wake[state] = first
	r.wakeAt = driver.Earliest(r.wakeAt, firstUnderstood)
	return err
}

func (r *refresh) scanEntryWake(row pgx.Row) error {
	var space string
	var first pgtype.Timestamptz
	err := row.Scan(&space, &first)
	r.next.entryWake[space] = first
	return err
}

// result returns the next cursors, or nil if the refresh has shown that the old ones were not to be
// trusted.
func (r *refresh) result() *cursors {
	from, next := r.from, r.next
	if r.unknown || !next.serverStarted.Equal(from.serverStarted) || next.takenAt.Sub(from.takenAt) > changesKept {
		return nil
	}
	ready := maps.Clone(from.ready)
	for _, source := range r.sources {
		delete(ready, source)
	}
	for source, found := range next.ready {
		ready[source] = joinRanges(slices.Concat(ready[source], found))
	}
	result := *next
	result.ready, result.liveSources = ready, from.liveSources
	if len(r.sources) == len(from.ready) {
		result.liveSources = len(ready)
	}
	return &result
}

// sendAndRefresh sends a batch that uses the cursors c. If they have not been moved for a while, a refresh of
// the given sources goes with it.
func (s *taskStore) sendAndRefresh(ctx context.Context, c *cursors, b *pgx.Batch, sources []driver.Source) error {
	if time.Since(c.askedAt) < refreshInterval {
		return s.send(ctx, b)
	}
	r := newRefresh(c, sources)
	s.queue(b, r.statements()...)
	if err := s.send(ctx, b); err != nil {
		return err
	}
	s.cursors.Store(r.result())
	return nil
}

// readAndRefresh is read, for statements that use the cursors c.
func (s *taskStore) readAndRefresh(ctx context.Context, c *cursors, statements ...statement) error {
	var b pgx.Batch
	s.queueLookups(&b)
	s.queue(&b, statements...)
	return s.sendAndRefresh(ctx, c, &b, nil)
}
