package postgres

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// cursors say where the live rows of each index began, as of one snapshot.
//
// Tasks leave an index at its front, and their entries stay there until a vacuum, which any open
// transaction holds off. A search from the very start would step over more and more of them. So a
// search begins at a cursor, or earlier if a row of belfry_task_changes that the snapshot could not
// see says that something has been written there since. It therefore misses nothing, however late a
// transaction commits, and whether or not a notice arrives.
//
// A value is never modified. A survey makes the next one, and since each is right by itself, it does
// not matter which of two concurrent surveys is kept.
type cursors struct {
	snapshot   string    // a pg_snapshot
	takenAt    time.Time // on the server's clock
	serverFrom time.Time // when that server started; another may have given its transactions the same IDs
	askedAt    time.Time // on this process's clock, before takenAt

	// Where there is no cursor, there was no live row.
	ready     map[driver.Source][]span
	wake      map[int16]pgtype.Timestamptz  // by state
	entryWake map[string]pgtype.Timestamptz // by space
	mark      pgtype.Int8
}

const (
	// changesKept is the least time for which a row of belfry_task_changes can be read.
	changesKept    = 30 * time.Second
	changesKeptSQL = `interval '30 s'`

	// cursorsLife leaves the rest of changesKept for a call that uses the cursors to reach the server.
	cursorsLife = 10 * time.Second

	// surveyInterval is how often calls that use the cursors also move them on.
	surveyInterval = 30 * time.Millisecond
)

// Parts of statements whose first parameter is the cursors' snapshot.
const (
	// unseenChanges is the rows that the snapshot could not see. The upper bound leaves nothing out, but
	// makes the planner expect few.
	unseenChanges = `(
		SELECT * FROM {schema}.belfry_task_changes WHERE xid >= pg_snapshot_xmax($1::text::pg_snapshot) AND xid <= '18446744073709551615'
		UNION ALL
		SELECT * FROM {schema}.belfry_task_changes WHERE xid = ANY (ARRAY(
			SELECT xid FROM pg_snapshot_xip($1::text::pg_snapshot) xid WHERE pg_visible_in_snapshot(xid, pg_current_snapshot())))
		OFFSET 0) unseen`

	// Tasks of one class share a row of belfry_task_changes, and a span. The usual priorities have a class
	// each, and tasks with a great many different ones do not get as many rows.
	priorityClass = `least(greatest(priority, -1000), 1000)`
	spanClass     = `least(greatest(highest, -1000), 1000)`

	// newSpans has the spans in which tasks have become ready since the snapshot.
	newSpans = `SELECT queue, kind, max(highest) AS highest, min(lowest) AS lowest, min(first_rank) AS rank, ` + lowestID + ` AS id
		FROM (SELECT queue, kind, highest_priority AS highest, lowest_priority AS lowest, first_rank FROM ` + unseenChanges + `
			WHERE first_rank IS NOT NULL) arrivals
		GROUP BY queue, kind, ` + spanClass

	lowestID = `'00000000-0000-0000-0000-000000000000'::uuid`

	// inSpan selects the ready tasks of a span named s, in the order of a claim.
	inSpan = ` FROM {schema}.belfry_tasks WHERE ready AND queue = s.queue AND kind = s.kind
		AND priority BETWEEN s.lowest AND s.highest AND (rank, id) >= (s.rank, s.id)`
	inClaimOrder = ` ORDER BY priority DESC, rank, id`

	// wakeCursors has the earliest that a task of each state can wake. It takes the parameters that
	// wakeArgs gives.
	wakeCursors = `(SELECT state, min(wake) AS wake FROM (
			SELECT unnest($2::int2[]) AS state, unnest($3::timestamptz[]) AS wake
			UNION ALL
			SELECT state, first_wake FROM ` + unseenChanges + ` WHERE state IS NOT NULL AND first_wake IS NOT NULL
		) known GROUP BY state) cursor`

	// fromWakeCursor selects the tasks of one row of wakeCursors.
	fromWakeCursor = ` FROM {schema}.belfry_tasks WHERE state = cursor.state AND wake_at >= cursor.wake`

	// knownSpans has the spans that the cursors hold. It takes the parameters that spanArgs gives.
	knownSpans = `SELECT unnest($2::text[]) COLLATE "C" AS queue, unnest($3::text[]) COLLATE "C" AS kind,
		unnest($4::int8[]) AS highest, unnest($5::int8[]) AS lowest, unnest($6::int8[]) AS rank, unnest($7::uuid[]) AS id`
)

// cursorArgs returns the snapshot, and then the keys and the times of the given cursors.
func cursorArgs[K comparable](c *cursors, wakes map[K]pgtype.Timestamptz, more ...any) []any {
	keys, from := pgtype.FlatArray[K]{}, pgtype.FlatArray[pgtype.Timestamptz]{}
	for key, wake := range wakes {
		keys, from = append(keys, key), append(from, wake)
	}
	return append([]any{c.snapshot, keys, from}, more...)
}

func (c *cursors) wakeArgs(more ...any) []any { return cursorArgs(c, c.wake, more...) }

// spanArgs returns the snapshot, and then the spans of the given sources.
func (c *cursors) spanArgs(sources []driver.Source, more ...any) []any {
	var queues, kinds []string
	var spans []span
	for _, source := range sources {
		for _, s := range c.ready[source] {
			queues, kinds, spans = append(queues, source.Queue), append(kinds, source.Kind), append(spans, s)
		}
	}
	return slices.Concat([]any{c.snapshot, array(queues), array(kinds)}, spanColumns(spans), more)
}

// sourcesWhere returns the sources that have spans, and that are wanted.
func (c *cursors) sourcesWhere(wanted func(driver.Source) bool) []driver.Source {
	var sources []driver.Source
	for source := range c.ready {
		if wanted(source) {
			sources = append(sources, source)
		}
	}
	return sources
}

// A span is a part of the index of ready tasks, within one source: those with a priority between
// lowest and highest, from the given rank and ID on. Nearly always it has one priority, so that a
// search can go straight to its first task.
type span struct {
	highest, lowest int64
	rank            int64
	id              [16]byte
}

func spanColumns(spans []span) []any {
	return []any{
		column(spans, func(s *span) int64 { return s.highest }),
		column(spans, func(s *span) int64 { return s.lowest }),
		column(spans, func(s *span) int64 { return s.rank }),
		column(spans, func(s *span) pgtype.UUID { return pgtype.UUID{Bytes: s.id, Valid: true} }),
	}
}

// join returns a span that covers both.
func (s span) join(other span) span {
	first := s
	if cmp.Or(cmp.Compare(other.rank, s.rank), bytes.Compare(other.id[:], s.id[:])) < 0 {
		first = other
	}
	return span{max(s.highest, other.highest), min(s.lowest, other.lowest), first.rank, first.id}
}

// maxSpans bounds the spans of a source whose tasks have many different priorities.
const maxSpans = 8

// joinSpans returns at most maxSpans spans that do not overlap, and that cover all the given ones.
func joinSpans(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(b.highest, a.highest) })
	var joined []span
	for _, s := range spans {
		last := len(joined) - 1
		if last >= 0 && (s.highest >= joined[last].lowest || len(joined) == maxSpans) {
			joined[last] = joined[last].join(s)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}
