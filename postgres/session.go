package postgres

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Every statement about tasks needs the planner's settings of plainLookups, and every write those of
// writeSettings and the isolation level READ COMMITTED. Behind a pooler, each transaction asks for them. A direct
// connection is Belfry's own, so it keeps them from its first use on. Migrations come before that, and need the
// server's own settings.
const (
	// plainLookups also keeps the planner from caching what is looked up for each row, as no two are alike.
	plainLookups = followIndexes + `, set_config('enable_memoize', 'off', true)`

	// belfry.writing tells the trigger on updates that the statements keep belfry_task_changes themselves. In
	// belfry.refused, those of one transaction list for each other the changes whose conditions have failed.
	writeSettings = plainLookups + `, set_config('belfry.writing', 'on', true), set_config('belfry.refused', '', true)`

	// beImpatient begins a write that may meet a caller's transaction, which can stay open for any time.
	// Belfry's own transactions end sooner than this.
	beImpatient = `SELECT set_config('lock_timeout', '100ms', true)`
)

// keepSettings makes them all for the session. In these texts, only the last argument of set_config is ever true.
var keepSettings = strings.ReplaceAll(writeSettings+`, `+durableSettings+`, set_config('default_transaction_isolation', 'read committed', true)`,
	", true)", ", false)")

// queueLookups begins the reads of a batch.
func (s *taskStore) queueLookups(b *pgx.Batch) {
	if !s.db.direct {
		b.Queue(plainLookups)
	}
}

// queueBegin begins a durable transaction.
func (s *taskStore) queueBegin(b *pgx.Batch) {
	b.Queue(begin)
	if !s.db.direct {
		b.Queue(writeSettings + `, ` + durableSettings)
	}
}

// queueWrite adds the statements to b as a durable transaction.
func (s *taskStore) queueWrite(b *pgx.Batch, statements ...statement) {
	s.queueBegin(b)
	s.queue(b, statements...)
	b.Queue("COMMIT")
}

// read runs the statements in one round trip.
func (s *taskStore) read(ctx context.Context, statements ...statement) error {
	var b pgx.Batch
	s.queueLookups(&b)
	s.queue(&b, statements...)
	return s.send(ctx, &b)
}

// write runs the statements as one durable transaction, in one round trip. A batch is a transaction even without
// BEGIN and COMMIT, which only a pooler's connection needs.
func (s *taskStore) write(ctx context.Context, statements ...statement) error {
	if s.db.pool.readOnly {
		return wrap(errOpenedReadOnly)
	}
	var b pgx.Batch
	if s.db.direct {
		s.queue(&b, statements...)
	} else {
		s.queueWrite(&b, statements...)
	}
	return s.send(ctx, &b)
}

func (s *taskStore) send(ctx context.Context, b *pgx.Batch) error {
	return s.failure(s.db.send(ctx, laneOf(ctx), b))
}

// useSession lends fn a connection which, if it is direct, has the settings.
func (db *DB) useSession(ctx context.Context, in lane, fn func(context.Context, *pgx.Conn) error) error {
	return db.pool.use(ctx, in, func(ctx context.Context, conn *pgx.Conn) error {
		state := stateOf(conn.PgConn())
		if db.direct && !state.keepsSettings {
			// This goes by itself, since a batch that fails would take it back.
			if _, err := conn.Exec(ctx, keepSettings); err != nil {
				return err
			}
			state.keepsSettings = true
		}
		return fn(ctx, conn)
	})
}
