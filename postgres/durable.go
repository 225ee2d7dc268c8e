package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// durably adds to b a transaction made of what fill queues, which neither the server's default
// isolation nor its synchronous_commit affects. The COMMIT travels with the rest, so a process that
// freezes holds no locks, provided that the results fit in the socket's buffers.
func durably(b *pgx.Batch, fill func()) {
	b.Queue(begin)
	b.Queue(syncCommit)
	fill()
	b.Queue("COMMIT")
}

// isDurable reports whether b begins a transaction that writes.
func isDurable(b *pgx.Batch) bool {
	return slices.ContainsFunc(b.QueuedQueries, func(q *pgx.QueuedQuery) bool { return q.SQL == begin })
}

const (
	begin = `BEGIN ISOLATION LEVEL READ COMMITTED`

	syncCommit = `SELECT ` + durableSettings

	// durableSettings also lets through the warning that noteCanceledWait looks for.
	durableSettings = `set_config('client_min_messages', 'warning', true), set_config('synchronous_commit',
		CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true)`
)

// confirmReads makes a transaction's commit wait until the synchronous standbys have all that it
// has read. It goes last in any transaction that may report success without writing.
//
// A commit whose wait for a standby is interrupted becomes visible all the same. If the caller
// tries again, finds its work done and writes nothing, the server has nothing to wait for, and a
// failover would lose work that was acknowledged. So this adds an empty message to the log, which
// needs no privilege. It does nothing without synchronous standbys, or after a real write.
const confirmReads = `SELECT pg_logical_emit_message(true, 'belfry', ''::text)::text
	WHERE current_setting('synchronous_standby_names') <> '' AND current_setting('transaction_read_only') = 'off'
		AND pg_current_xact_id_if_assigned() IS NULL`

// queueConfirm ends a batch of reads, which is outside any BEGIN, with confirmReads.
func (db *DB) queueConfirm(b *pgx.Batch) {
	if !db.pool.readOnly {
		b.Queue(syncCommit)
		b.Queue(confirmReads)
	}
}

// confirm waits until the synchronous standbys have all that any earlier call has read.
func (db *DB) confirm(ctx context.Context, in lane) error {
	if db.pool.readOnly {
		return nil
	}
	var b pgx.Batch
	db.queueConfirm(&b)
	return db.send(ctx, in, &b)
}

var errCanceledWait = errors.New("the server's wait for its synchronous standby was canceled, so a failover may lose the write")

// noteCanceledWait looks for the warning which is all that the server says when someone cancels a
// commit's wait for a standby. The COMMIT itself succeeds. The warning has no code of its own, and
// its text depends on the server's language, so this goes by the function that raises it.
func noteCanceledWait(conn *pgconn.PgConn, n *pgconn.Notice) {
	if n.Routine == "SyncRepWaitForLSN" {
		stateOf(conn).canceledWait = true
	}
}
