package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry"
)

// ErrStaleToken means that a later grant of the schedule has already called [DB.MarkRun]. Roll the
// transaction back.
var ErrStaleToken = errors.New("belfry/postgres: stale fencing token")

// MarkRun records an exclusive run's occurrence in the job's own transaction, and reports whether
// it is the first to do so. A job that writes only when it is first, in the same transaction, writes
// at most once for each occurrence; with Recover, exactly once. The schedule's guard need not be
// this database. An occurrence counts anew in each backfill that runs it.
//
// It returns [ErrStaleToken] if it has seen a higher token. Until tx ends, other calls for the
// same schedule wait, so the server is told to end tx if this host goes silent for 30 seconds.
func (db *DB) MarkRun(ctx context.Context, tx pgx.Tx, run belfry.ScheduledRun) (first bool, err error) {
	return db.mark(ctx, run, func(query string, args ...any) pgx.Row { return tx.QueryRow(ctx, query, args...) })
}

// MarkRunSQL is [DB.MarkRun] for a transaction of database/sql, with any PostgreSQL driver.
func (db *DB) MarkRunSQL(ctx context.Context, tx *sql.Tx, run belfry.ScheduledRun) (first bool, err error) {
	return db.mark(ctx, run, func(query string, args ...any) pgx.Row { return tx.QueryRowContext(ctx, query, args...) })
}

// The fence's row lock orders the callers, and ON CONFLICT sees commits that the snapshot does not.
const markRun = `WITH fence AS (
		INSERT INTO {schema}.belfry_fences AS f (name, token) VALUES ($1::text, $2::int8)
		ON CONFLICT (name) DO UPDATE SET token = greatest(f.token, excluded.token) RETURNING name, token
	), mark AS (
		INSERT INTO {schema}.belfry_marks (name, token, manual, due_seconds, due_nanos)
		SELECT $6::text, token, $3::bool, $4::int8, $5::int4 FROM fence WHERE token = $2::int8
		ON CONFLICT (name, manual, due_seconds, due_nanos)
		DO UPDATE SET token = excluded.token, marked_at = excluded.marked_at, repeated = true RETURNING repeated)
	SELECT token, EXISTS (SELECT FROM mark WHERE NOT repeated) FROM fence WHERE (` + probeClient + `) >= 0`

// By default a server takes over two hours to notice that a client's host is gone, and the fence would
// stay locked so long. Unlike an idle timeout, keepalives spare a job that is only slow.
const probeClient = `SELECT count(set_config(setting, most::text, true))
	FROM (VALUES ('tcp_keepalives_idle', 10), ('tcp_keepalives_interval', 5), ('tcp_keepalives_count', 4)) limits (setting, most)
	WHERE current_setting(setting)::int > most`

func (db *DB) mark(ctx context.Context, run belfry.ScheduledRun, queryRow func(string, ...any) pgx.Row) (first bool, err error) {
	if db.pool.readOnly {
		return false, wrap(errOpenedReadOnly)
	}
	if run.Token == 0 || run.Token > math.MaxInt64 {
		return false, fmt.Errorf("belfry/postgres: MarkRun needs a run of an Exclusive schedule, but that of %q has the token %d", run.Name, run.Token)
	}
	// Each backfill has marks of its own, under a name that no schedule can have.
	markName := run.Name
	if run.Backfill != "" {
		markName += "\x01" + run.Backfill
	}
	var highest int64
	row := queryRow(db.expand(markRun), run.Name, int64(run.Token), run.Manual, run.DueAt.Unix(), run.DueAt.Nanosecond(), markName)
	if err := row.Scan(&highest, &first); err != nil {
		return false, fmt.Errorf("belfry/postgres: mark a run of %q: %w", run.Name, err)
	}
	if highest > int64(run.Token) {
		return false, fmt.Errorf("%w: %q has gone from %d to %d", ErrStaleToken, run.Name, run.Token, highest)
	}
	if !first { // the job may well roll back, and then no commit waits for the earlier attempt's
		if err := db.confirm(ctx, guardLane); err != nil {
			return false, fmt.Errorf("belfry/postgres: confirm an earlier run of %q: %w", run.Name, err)
		}
	}
	if db.marks.due() {
		db.spawn(db.pruneMarks)
	}
	return first, nil
}

// markPruner paces the pruning, which only a process that makes marks does.
type markPruner struct {
	mu   sync.Mutex
	last time.Time
}

func (p *markPruner) due() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.last) < pruneEvery {
		return false
	}
	p.last = time.Now()
	return true
}

const (
	pruneEvery = time.Minute
	pruneBatch = 5000

	// Age alone would not do: an unfinished run is recovered however long the fleet was down. But
	// that happens before any newer occurrence, so a mark with a successor is not asked about
	// again. The day is a margin for a guard that loses its latest writes.
	deleteOldMarks = `DELETE FROM {schema}.belfry_marks WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM {schema}.belfry_marks m
		WHERE marked_at < statement_timestamp() - interval '1 day' AND EXISTS (
			SELECT FROM {schema}.belfry_marks later
			WHERE later.name = m.name AND later.manual = m.manual AND later.token > m.token
				AND (later.due_seconds, later.due_nanos) > (m.due_seconds, m.due_nanos) OFFSET 0)
		ORDER BY marked_at LIMIT $1 FOR UPDATE SKIP LOCKED))`
)

// pruneMarks runs apart from the job's transaction, where it could conflict with other schedules'.
// After a failure the marks wait for the next time.
func (db *DB) pruneMarks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pruneEvery)
	defer cancel()
	for {
		var deleted int64
		err := db.use(ctx, ordinaryLane, func(ctx context.Context, conn *pgx.Conn) error {
			tag, err := conn.Exec(ctx, db.expand(deleteOldMarks), pruneBatch)
			deleted = tag.RowsAffected()
			return err
		})
		if err != nil || deleted < pruneBatch {
			return
		}
	}
}
