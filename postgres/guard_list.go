package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Names sort by their bytes, so this passes over the pages of history, which begin with a control
// character.
const selectGuardNames = `SELECT name FROM {schema}.belfry_guard WHERE name >= ' '`

// List implements [belfry.GuardLister].
func (g guard) List(ctx context.Context) (names []string, err error) {
	var b pgx.Batch
	b.Queue(g.db.expand(selectGuardNames)).Query(func(rows pgx.Rows) (err error) {
		names, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	if err := g.db.send(ctx, ordinaryLane, &b); err != nil { // so that it holds up no claim
		return nil, wrap(err)
	}
	return names, nil
}
