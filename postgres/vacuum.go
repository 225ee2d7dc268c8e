package postgres

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// A server that has crashed, or has taken over from another, does not know which pages of an index
// are free. Until the next vacuum, a minute away at best, it adds pages instead, and an index never
// shrinks: a queue's would grow with every crash. So Belfry vacuums at once.
//
// The sign is a table that has been measured, but whose statistics show no vacuum. A large one is left
// to autovacuum, which paces itself: a minute of writes is little beside its size.
const selectForgotten = `SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	WHERE nspname = $1 AND relkind = 'r' AND starts_with(relname, 'belfry_')
		AND relpages BETWEEN 1 AND 100000 AND pg_has_role(relowner, 'USAGE') AND current_setting('track_counts')::bool
		AND pg_stat_get_vacuum_count(c.oid) + pg_stat_get_autovacuum_count(c.oid) = 0`

const (
	vacuumTimeout = 5 * time.Minute
	vacuumRest    = 5 * time.Second // since a vacuum that fails causes a new connection
)

// vacuumIfCrashed looks for the sign on conn. It is called for each new connection, since a crash
// ends all the old ones. Its failures matter to nobody: autovacuum does the same work later.
func (db *DB) vacuumIfCrashed(ctx context.Context, conn *pgx.Conn) {
	if !db.mayVacuum.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	rows, _ := conn.Query(ctx, selectForgotten, db.schema)
	if tables, _ := pgx.CollectRows(rows, pgx.RowTo[string]); len(tables) > 0 && db.mayVacuum.Swap(false) {
		db.spawn(func(ctx context.Context) {
			_ = db.vacuum(ctx, tables)
			_ = clocks.Sleep(ctx, clockwork.NewRealClock(), vacuumRest)
			db.mayVacuum.Store(true)
		})
	}
}

// vacuum waits for no other vacuum, and takes no lock that would hold up a task.
func (db *DB) vacuum(ctx context.Context, tables []string) error {
	ctx, cancel := context.WithTimeout(ctx, vacuumTimeout)
	defer cancel()
	return db.useAlone(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "VACUUM (SKIP_LOCKED, TRUNCATE false, PARALLEL 0) "+strings.Join(tables, ", "))
		return err
	})
}
