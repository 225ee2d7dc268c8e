package postgres

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Every statement about tasks needs the planner's settings of plainLookups. Behind a pooler, each transaction
// makes them. A direct connection is Belfry's own, so it keeps them from its first such statement on, which
// makes small writes a twentieth cheaper. Migrations come before that, and need the server's own settings.

var keepPlainLookups = strings.ReplaceAll(plainLookups, ", true)", ", false)")

// withoutLookups has each frequent statement that makes those settings, in a form that does not.
var withoutLookups = func() map[string]string {
	forms := map[string]string{}
	for _, sql := range []string{openWrite, openImpatientWrite, selectClaimedIDs} {
		forms[sql] = strings.Replace(sql, plainLookups, "SELECT true", 1)
	}
	return forms
}()

// sendDirectly is [DB.send] for a batch about tasks, on a direct connection.
func (db *DB) sendDirectly(ctx context.Context, in lane, b *pgx.Batch) error {
	if db.pool.readOnly && isDurable(b) {
		return errOpenedReadOnly
	}
	b.QueuedQueries = slices.DeleteFunc(b.QueuedQueries, func(q *pgx.QueuedQuery) bool { return q.SQL == plainLookups })
	for _, q := range b.QueuedQueries {
		if len(q.Arguments) == 0 && withoutLookups[q.SQL] != "" {
			q.SQL = withoutLookups[q.SQL]
		}
	}
	return db.pool.use(ctx, in, func(ctx context.Context, conn *pgx.Conn) error {
		state := stateOf(conn.PgConn())
		if !state.hasPlainLookups {
			// This goes by itself, since a batch that fails would take it back, and BEGIN must come first in one.
			if _, err := conn.Exec(ctx, keepPlainLookups); err != nil {
				return err
			}
			state.hasPlainLookups = true
		}
		return conn.SendBatch(ctx, b).Close()
	})
}
