package sqlite

import "context"

// Names sort by their bytes, so this passes over the pages of history, which begin with a control
// character.
const selectGuardNames = `SELECT name FROM "{prefix}guard" WHERE name >= ' '`

// List implements [belfry.GuardLister].
func (g guard) List(ctx context.Context) (names []string, err error) {
	err = g.db.read(ctx, func(tx *txn) error {
		rows, err := tx.query(selectGuardNames)
		if err != nil {
			return err
		}
		defer rows.Close()
		names = nil
		for rows.Next() {
			var name string
			if err := rows.Scan(&name); err != nil {
				return err
			}
			names = append(names, name)
		}
		return rows.Err()
	})
	return names, g.db.wrap(err)
}
