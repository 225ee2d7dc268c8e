package postgres

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// cursors say where to begin reading each index: at the first row that was live in one snapshot.
//
// Tasks leave an index from its start, and their dead entries stay there until a vacuum, which any open
// transaction holds off. A search from the very start would step over more and more of them, so it
// begins at the cursor.
//
// But a row can appear before a cursor. Say a transaction inserts a task of rank 5, and commits only when
// the cursor has moved on to rank 9. Like every write, it has added a row to belfry_task_changes, which
// says "rank 5". Each search reads the rows of that table that the cursors' snapshot could not see, and
// begins at the earliest place that any of them names. So it misses nothing, however late a transaction
// commits, and whether or not a notice arrives.
//
// A value is never modified. A refresh (refresh.go) makes the next one. Since each is right by itself,
// it does not matter which of two concurrent refreshes is kept.
type cursors struct {
	snapshot      string    // a pg_snapshot
	takenAt       time.Time // on the server's clock
	serverStarted time.Time // when that server started; another may have given its transactions the same IDs
	askedAt       time.Time // on this process's clock, before takenAt

	// Where there is no cursor, there was no live row.
	ready     map[driver.Source][]readyRange // see ranges.go
	wake      map[int16]pgtype.Timestamptz   // by state
	entryWake map[string]pgtype.Timestamptz  // by space
	mark      pgtype.Int8

	liveSources int // the size of ready when all of it was last looked at: see newRefresh
}

const (
	// changesKept is the least time for which a row of belfry_task_changes can be read.
	changesKept    = 30 * time.Second
	changesKeptSQL = `interval '30 s'`

	// cursorsLife leaves the rest of changesKept for a call that uses the cursors to reach the server.
	cursorsLife = 10 * time.Second

	// refreshInterval is how often calls that use the cursors also move them on.
	refreshInterval = 30 * time.Millisecond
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

	// wakeCursors has the earliest that a task of each state can wake. It takes the parameters that
	// wakeArgs gives.
	wakeCursors = `(SELECT state, min(wake) AS wake FROM (
			SELECT unnest($2::int2[]) AS state, unnest($3::timestamptz[]) AS wake
			UNION ALL
			SELECT state, first_wake FROM ` + unseenChanges + ` WHERE state IS NOT NULL AND first_wake IS NOT NULL
		) known GROUP BY state) cursor`

	// fromWakeCursor selects the tasks of one row of wakeCursors.
	fromWakeCursor = ` FROM {schema}.belfry_tasks WHERE state = cursor.state AND wake_at >= cursor.wake`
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

// sourcesWhere returns the sources that have ranges, and that are wanted.
func (c *cursors) sourcesWhere(wanted func(driver.Source) bool) []driver.Source {
	var sources []driver.Source
	for source := range c.ready {
		if wanted(source) {
			sources = append(sources, source)
		}
	}
	return sources
}
