package postgres

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

// The counts are the rows of belfry_task_totals, plus the changes that have not been folded into
// those yet. The view belfry_task_counts has both.
const (
	totalsAreTrusted = `SELECT count(*) = 1 AND bool_and(xmin = written_by::xid) IS TRUE FROM {schema}.belfry_task_folds`

	countsOf       = `SELECT queue, kind, state, reason, sum(tasks)::int8 FROM {schema}.belfry_task_counts WHERE $2 IN ('', kind) AND `
	groupCounts    = ` GROUP BY 1, 2, 3, 4 HAVING sum(tasks) <> 0`
	selectCounts   = countsOf + `$1 = ''` + groupCounts
	selectCountsIn = countsOf + `queue = $1` + groupCounts

	countAfresh = `SELECT queue, kind, state, ` + reasonOfRow + `, count(*) FROM {schema}.belfry_tasks`
)

func (s *taskStore) Counts(ctx context.Context, queue string) ([]driver.Count, error) {
	return s.countsOf(ctx, driver.Source{Queue: queue})
}

// countsOf returns the counts of a queue and a kind, either of which may be empty for all. If the
// totals cannot be trusted, it counts the tasks themselves, until some writer has mended them.
func (s *taskStore) countsOf(ctx context.Context, source driver.Source) ([]driver.Count, error) {
	var counts []driver.Count
	var trusted, negative bool
	read := statement{sql: selectCounts, args: []any{source.Queue, source.Kind}, each: func(row pgx.Row) error {
		var c driver.Count
		var state, reason int16
		err := row.Scan(&c.Queue, &c.Kind, &state, &reason, &c.Tasks)
		c.State, c.Reason = driver.State(state), driver.Reason(reason)
		counts, negative = append(counts, c), negative || c.Tasks < 0
		return err
	}}
	if source.Queue != "" {
		read.sql = selectCountsIn
	}
	err := s.read(ctx, statement{sql: totalsAreTrusted, each: scanInto(&trusted)}, read)
	if err != nil || trusted && !negative {
		return counts, err
	}
	counts = nil
	read.sql = countAfresh + ` WHERE $1 IN ('', queue) AND $2 IN ('', kind) GROUP BY 1, 2, 3, 4`
	err = s.read(ctx, read)
	return counts, err
}

// totalsUpdater folds the rows of belfry_task_changes into belfry_task_totals: it adds them to the totals,
// and later deletes them, once no cursor can need them. Any process that writes does this now and then,
// in the background. The one row of belfry_task_folds has the snapshots up to which each has been done.
type totalsUpdater struct {
	store *taskStore

	mu      sync.Mutex
	writes  int // since the last fold
	last    time.Time
	folding bool
}

const (
	// A fold comes after so many writes, but not sooner than minFoldInterval after the last. Fewer writes
	// are folded with the first that comes after maxFoldInterval.
	writesPerFold   = 2000
	minFoldInterval = 250 * time.Millisecond
	maxFoldInterval = 5 * time.Second

	foldTimeout = 10 * time.Minute // it may have to count every task
)

func (u *totalsUpdater) noteWrites(n int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.writes += n
	waited := time.Since(u.last)
	if u.folding || waited < minFoldInterval || u.writes < writesPerFold && waited < maxFoldInterval {
		return
	}
	u.writes, u.folding = 0, true
	u.store.db.spawn(func(ctx context.Context) {
		_ = u.fold(ctx) // the counts are right without it, and a later write tries again
		u.mu.Lock()
		defer u.mu.Unlock()
		u.last, u.folding = time.Now(), false
	})
}

// changesAfter is unseenChanges for a snapshot in the row named folds.
func changesAfter(snapshot string) string {
	unseen := strings.ReplaceAll(unseenChanges, "$1::text::pg_snapshot", "(SELECT "+snapshot+" FROM folds)")
	return strings.ReplaceAll(unseen, "SELECT *", "SELECT ctid, *")
}

const (
	// One process folds at a time. The lock is a statement of its own, so that the next sees the last fold.
	lockFolds = `SELECT set_config('belfry.folding', pg_try_advisory_xact_lock(hashtext('belfry counts'), hashtext($1))::text, true)`
	hasLock   = `current_setting('belfry.folding')::bool`

	// recount makes the totals afresh, from one snapshot. It deletes the changes that it can see though
	// their transactions have not ended by that snapshot, which can only have come from another server.
	recount = `WITH counted AS (
			INSERT INTO {schema}.belfry_task_totals (queue, kind, state, reason, tasks) ` + countAfresh + ` GROUP BY 1, 2, 3, 4
		), forgotten AS (
			DELETE FROM {schema}.belfry_task_folds
		), cleared AS (
			DELETE FROM {schema}.belfry_task_changes WHERE NOT pg_visible_in_snapshot(xid, pg_current_snapshot())
		), announced AS (
			INSERT INTO {schema}.belfry_task_changes (unknown) VALUES (true)
		)
		INSERT INTO {schema}.belfry_task_folds
		VALUES (pg_current_xact_id(), pg_current_snapshot(), pg_current_snapshot(), clock_timestamp() + ` + changesKeptSQL + `, '1:1:')`
)

// foldChanges reports whether the totals are sound. It writes nothing if there is nothing to do.
var foldChanges = `WITH folds AS MATERIALIZED (
		SELECT ctid, *, expires_at < clock_timestamp() AS has_expired FROM {schema}.belfry_task_folds WHERE ` + hasLock + ` AND (` + totalsAreTrusted + `)
	), sums AS MATERIALIZED (
		SELECT queue, kind, moves.state, moves.reason, sum(moves.tasks) AS tasks FROM (
			SELECT queue, kind, state, reason, left_phase, sum(tasks) AS tasks FROM ` + changesAfter("folded") + ` WHERE tasks <> 0 GROUP BY 1, 2, 3, 4, 5
		) alike, LATERAL (VALUES (tasks, state, reason), (-tasks, left_phase / 10, left_phase % 10)) moves (tasks, state, reason)
		WHERE moves.state IS NOT NULL GROUP BY 1, 2, 3, 4
	), added AS (
		INSERT INTO {schema}.belfry_task_totals AS totals (queue, kind, state, reason, tasks) SELECT * FROM sums WHERE tasks <> 0
		ON CONFLICT (queue, kind, state, reason) DO UPDATE SET tasks = totals.tasks + excluded.tasks
		RETURNING tasks
	), expired AS MATERIALIZED (
		SELECT ctid, pg_visible_in_snapshot(xid, (SELECT expiring FROM folds)) AS is_old FROM ` + changesAfter("deleted") + `
		WHERE (SELECT has_expired FROM folds)
	), removed AS (
		DELETE FROM {schema}.belfry_task_changes WHERE ctid = ANY (ARRAY(SELECT ctid FROM expired WHERE is_old))
	), advanced AS (
		UPDATE {schema}.belfry_task_folds f SET written_by = pg_current_xact_id(), folded = pg_current_snapshot(),
			deleted = CASE WHEN has_expired THEN f.expiring ELSE f.deleted END,
			expiring = CASE WHEN has_expired THEN pg_current_snapshot() ELSE f.expiring END,
			expires_at = CASE WHEN has_expired THEN clock_timestamp() + ` + changesKeptSQL + ` ELSE f.expires_at END
		FROM folds WHERE f.ctid = folds.ctid AND (EXISTS (SELECT FROM sums) OR EXISTS (SELECT FROM expired))
	)
	SELECT NOT ` + hasLock + ` OR EXISTS (SELECT FROM folds) AND NOT EXISTS (SELECT FROM added WHERE tasks < 0),
		set_config('belfry.expired', EXISTS (SELECT FROM expired)::text, true) IS NULL`

// A restore gives a task of the older release its tags twice: from the dump, and by the trigger on inserts.
const deleteRepeatedTags = `DELETE FROM {schema}.belfry_task_tags WHERE ctid = ANY (ARRAY(
	SELECT ctid FROM (SELECT ctid, row_number() OVER (PARTITION BY tag, task) AS copy FROM {schema}.belfry_task_tags) tags WHERE copy > 1))`

// Queues come and go, and must leave nothing behind.
const deleteEmptyTotals = `DELETE FROM {schema}.belfry_task_totals WHERE tasks = 0 AND current_setting('belfry.expired')::bool`

func (u *totalsUpdater) fold(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, foldTimeout)
	defer cancel()
	s := u.store
	var sound bool
	err := s.write(ctx,
		statement{sql: lockFolds, args: []any{s.db.schema}},
		statement{sql: foldChanges, each: scanInto(&sound, nil)},
		statement{sql: deleteEmptyTotals})
	if err != nil || sound {
		return err
	}
	// While one process counts, the others find the lock taken above and take the totals for sound.
	return s.write(ctx,
		statement{sql: beImpatient},
		statement{sql: `SELECT pg_advisory_xact_lock(hashtext('belfry counts'), hashtext($1))`, args: []any{s.db.schema}},
		statement{sql: `DELETE FROM {schema}.belfry_task_totals`},
		statement{sql: deleteRepeatedTags},
		statement{sql: recount})
}
