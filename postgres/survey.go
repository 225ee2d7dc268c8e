package postgres

import (
	"context"
	"errors"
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
// lie at the front.
const (
	lastReady = ` ORDER BY queue DESC, kind DESC, priority, rank DESC, id DESC LIMIT 1`

	selectSources = `WITH RECURSIVE sources AS (
			(SELECT queue, kind FROM {schema}.belfry_tasks WHERE ready` + lastReady + `)
			UNION ALL
			SELECT earlier.* FROM sources, LATERAL (
				(SELECT queue, kind FROM {schema}.belfry_tasks WHERE ready AND queue = sources.queue AND kind < sources.kind` + lastReady + `)
				UNION ALL
				(SELECT queue, kind FROM {schema}.belfry_tasks WHERE ready AND queue < sources.queue` + lastReady + `)
				LIMIT 1) earlier)
		SELECT queue, kind FROM sources`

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
		statement{sql: "SELECT " + snapshotColumns, each: scanInto(&c.snapshot, &c.takenAt, &c.serverFrom)},
		statement{sql: selectSources, each: func(row pgx.Row) error {
			var source driver.Source
			err := row.Scan(&source.Queue, &source.Kind)
			c.ready[source] = []span{{highest: math.MaxInt64, lowest: math.MinInt64, rank: math.MinInt64}}
			return err
		}},
		statement{sql: selectSpaces, each: func(row pgx.Row) error {
			var space string
			err := row.Scan(&space)
			c.entryWake[space] = start
			return err
		}})
	return c, err
}

func newCursors() *cursors {
	return &cursors{
		askedAt:   time.Now(),
		ready:     map[driver.Source][]span{},
		wake:      map[int16]pgtype.Timestamptz{},
		entryWake: map[string]pgtype.Timestamptz{},
	}
}

// A survey finds the first live row after each cursor. That gives the next cursors, and all that
// Poll reports.
type survey struct {
	from    *cursors
	sources []driver.Source // the others keep their spans

	next    *cursors
	unknown bool            // someone has written without saying where
	closed  map[string]bool // the queues with ready tasks whose gates are closed
	wakeAt  time.Time       // the earliest among the tasks that this release understands
}

func newSurvey(from *cursors, sources []driver.Source) *survey {
	return &survey{from: from, sources: sources, next: newCursors(), closed: map[string]bool{}}
}

const (
	surveySnapshot = `SELECT ` + snapshotColumns + `, EXISTS (SELECT FROM ` + unseenChanges + ` WHERE unknown),
		(SELECT id` + fromMarkCursor + ` ORDER BY id LIMIT 1)`

	surveyReady = `SELECT s.queue, s.kind, s.lowest, s.rank, first.priority, first.rank, first.id,
			coalesce((SELECT closed FROM {schema}.belfry_entries WHERE space = 'queue' AND name = s.queue), false)
		FROM (` + knownSpans + ` UNION ALL ` + newSpans + `) s,
			LATERAL (SELECT priority, rank, id` + inSpan + ` AND ` + understood + inClaimOrder + ` LIMIT 1) first`

	surveyWakes = `SELECT state, first.wake_at,
			CASE WHEN is_understood THEN first.wake_at ELSE (SELECT wake_at` + fromWakeCursor + ` AND ` + understood + ` ORDER BY wake_at LIMIT 1) END
		FROM ` + wakeCursors + `, LATERAL (SELECT wake_at, ` + understood + ` AS is_understood` + fromWakeCursor + ` ORDER BY wake_at LIMIT 1) first`

	surveyEntries = `SELECT space, first.wake_at FROM (
			SELECT space, min(wake) AS wake FROM (
				SELECT unnest($2::text[]) COLLATE "C" AS space, unnest($3::timestamptz[]) AS wake
				UNION ALL
				SELECT space, first_wake FROM ` + unseenChanges + ` WHERE space IS NOT NULL
			) known GROUP BY space) cursor,
		LATERAL (SELECT wake_at FROM {schema}.belfry_entries WHERE space = cursor.space AND wake_at >= cursor.wake ORDER BY wake_at LIMIT 1) first`
)

// statements returns those of the survey. The first takes the new snapshot, so the others see at
// least what that does.
func (v *survey) statements() []statement {
	from, next := v.from, v.next
	return []statement{
		{
			sql:  surveySnapshot,
			args: []any{from.snapshot, from.mark},
			each: scanInto(&next.snapshot, &next.takenAt, &next.serverFrom, &v.unknown, &next.mark),
		},
		{sql: surveyReady, args: from.spanArgs(v.sources), each: v.scanReady},
		{sql: surveyWakes, args: from.wakeArgs(), each: v.scanWake},
		{sql: surveyEntries, args: cursorArgs(from, from.entryWake), each: v.scanEntryWake},
	}
}

// scanReady reads the first task of a span. The span shrinks to that task's priority, and to the
// lower priorities that it had, which the next survey will look at.
func (v *survey) scanReady(row pgx.Row) error {
	var source driver.Source
	var first, rest span
	var closed bool
	err := row.Scan(&source.Queue, &source.Kind, &rest.lowest, &rest.rank, &first.highest, &first.rank, &first.id, &closed)
	if err != nil {
		return err
	}
	first.lowest = first.highest
	v.next.ready[source] = append(v.next.ready[source], first)
	if rest.lowest < first.lowest {
		rest.highest = first.lowest - 1
		v.next.ready[source] = append(v.next.ready[source], rest)
	}
	if closed {
		v.closed[source.Queue] = true
	}
	return nil
}

func (v *survey) scanWake(row pgx.Row) error {
	var state int16
	var first pgtype.Timestamptz
	var firstUnderstood time.Time
	err := row.Scan(&state, &first, nullable(&firstUnderstood))
	v.next.wake[state] = first
	v.wakeAt = driver.Earliest(v.wakeAt, firstUnderstood)
	return err
}

func (v *survey) scanEntryWake(row pgx.Row) error {
	var space string
	var first pgtype.Timestamptz
	err := row.Scan(&space, &first)
	v.next.entryWake[space] = first
	return err
}

// result returns the next cursors, or nil if the survey has shown that the old ones were not to be
// trusted.
func (v *survey) result() *cursors {
	from, next := v.from, v.next
	if v.unknown || !next.serverFrom.Equal(from.serverFrom) || next.takenAt.Sub(from.takenAt) > changesKept {
		return nil
	}
	ready := maps.Clone(from.ready)
	for _, source := range v.sources {
		delete(ready, source)
	}
	for source, found := range next.ready {
		ready[source] = joinSpans(slices.Concat(ready[source], found))
	}
	result := *next
	result.ready = ready
	return &result
}

// sendWith sends a batch that uses the cursors c. If they have not been moved for a while, a survey of
// the given sources goes with it.
func (s *taskStore) sendWith(ctx context.Context, c *cursors, b *pgx.Batch, sources []driver.Source) error {
	if time.Since(c.askedAt) < surveyInterval {
		return s.send(ctx, b)
	}
	v := newSurvey(c, sources)
	s.queue(b, v.statements()...)
	if err := s.send(ctx, b); err != nil {
		return err
	}
	s.cursors.Store(v.result())
	return nil
}

// readWith is read, for statements that use the cursors c.
func (s *taskStore) readWith(ctx context.Context, c *cursors, statements ...statement) error {
	var b pgx.Batch
	b.Queue(plainLookups)
	s.queue(&b, statements...)
	return s.sendWith(ctx, c, &b, nil)
}

func (s *taskStore) Poll(ctx context.Context, kinds []string) (driver.Notice, time.Time, error) {
	wanted := make(map[string]bool, len(kinds))
	for _, kind := range kinds {
		wanted[kind] = true
	}
	for range 3 {
		c, err := s.currentCursors(ctx)
		if err != nil {
			return driver.Notice{}, time.Time{}, err
		}
		v := newSurvey(c, c.sourcesWhere(func(source driver.Source) bool { return wanted[source.Kind] }))
		if err := s.read(ctx, v.statements()...); err != nil {
			return driver.Notice{}, time.Time{}, err
		}
		next := v.result()
		s.cursors.Store(next)
		if next != nil {
			return v.notice(wanted), next.takenAt, nil
		}
	}
	return driver.Notice{}, time.Time{}, wrap(errors.New("belfry_tasks keeps being updated by hand, or the server keeps changing"))
}

func (v *survey) notice(kinds map[string]bool) driver.Notice {
	n := driver.Notice{WakeAt: v.wakeAt, Marked: v.next.mark.Valid}
	n.Ready = v.next.sourcesWhere(func(source driver.Source) bool { return kinds[source.Kind] && !v.closed[source.Queue] })
	for space, wake := range v.next.entryWake {
		if n.EntryWakeAt == nil {
			n.EntryWakeAt = map[string]time.Time{}
		}
		n.EntryWakeAt[space] = wake.Time
	}
	return n
}

// The parameters are the cursors' snapshot, and the cursor of the marks.
const fromMarkCursor = ` FROM {schema}.belfry_task_marks
	WHERE id >= (SELECT least($2::int8, min(first_mark)) FROM ` + unseenChanges + `)`

func (s *taskStore) Marks(ctx context.Context, after int64, limit int) ([]driver.Mark, error) {
	c, err := s.currentCursors(ctx)
	if err != nil {
		return nil, err
	}
	var marks []driver.Mark
	err = s.readWith(ctx, c, statement{
		sql:  `SELECT id, data` + fromMarkCursor + ` AND id > $3 ORDER BY id LIMIT $4`,
		args: []any{c.snapshot, c.mark, after, limit},
		each: func(row pgx.Row) error {
			var m driver.Mark
			err := row.Scan(&m.ID, &m.Data)
			marks = append(marks, m)
			return err
		},
	})
	return marks, err
}
