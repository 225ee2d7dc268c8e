package postgres

import "context"

// Fold does at once what writers do in the background.
func (db *DB) Fold(ctx context.Context) error { return db.tasks.totals.fold(ctx) }

// PruneMarks does at once what MarkRun has done in the background.
func (db *DB) PruneMarks(ctx context.Context) { db.pruneMarks(ctx) }

// FlushStatistics makes one of the DB's connections report what it has read.
func (db *DB) FlushStatistics(ctx context.Context) error {
	return db.tasks.read(ctx, statement{sql: "SELECT pg_stat_force_next_flush()"})
}

// AgeCursors makes the next call that uses the cursors move them, as the passing of time would.
func (db *DB) AgeCursors() {
	if c := db.tasks.cursors.Load(); c != nil {
		older := *c
		older.askedAt = c.askedAt.Add(-refreshInterval)
		db.tasks.cursors.Store(&older)
	}
}

// RememberedSources returns how many kinds in queues the cursors keep ranges for.
func (db *DB) RememberedSources() int { return len(db.tasks.cursors.Load().ready) }
