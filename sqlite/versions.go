package sqlite

import (
	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

const (
	selectEntryVersions = `SELECT name, version FROM json_each(?) CROSS JOIN "{prefix}entries" WHERE space = ? AND name = value`
	selectRowVersions   = `SELECT n, version FROM json_each(?) CROSS JOIN "{prefix}tasks" WHERE n = value`
)

// versions is those that the changes of one call test before they write. They are read together, since a query
// costs far more than a row does. No change of a call writes what another tests, so they stay true.
type versions struct {
	ofEntries map[driver.EntryKey]int64 // without those that do not exist
	ofRows    map[int64]int64           // of the writes that can be tested by row
}

// isTestedByRow reports whether a write that is not the first of its change needs only its row's version.
func isTestedByRow(w *driver.Write) bool { return sqlstore.RowOf(w) != 0 && !w.Leased }

func readVersions(tx *txn, changes []driver.Change) (versions, error) {
	v := versions{ofEntries: map[driver.EntryKey]int64{}, ofRows: map[int64]int64{}}
	names := map[string][]string{} // by space
	addEntry := func(key driver.EntryKey) {
		if listed := names[key.Space]; len(listed) == 0 || listed[len(listed)-1] != key.Name { // most check the same queue
			names[key.Space] = append(listed, key.Name)
		}
	}
	var rows []int64
	for i := range changes {
		c := &changes[i]
		for _, check := range c.Checks {
			addEntry(check.EntryKey)
		}
		for j := range c.Entries {
			addEntry(c.Entries[j].EntryKey)
		}
		for j := 1; j < len(c.Writes); j++ {
			if isTestedByRow(&c.Writes[j]) {
				rows = append(rows, int64(sqlstore.RowOf(&c.Writes[j])))
			}
		}
	}

	for space, listed := range names {
		err := tx.each(selectEntryVersions, []any{listParam(listed), space}, func(row row) {
			key := driver.EntryKey{Space: space, Name: row.string()}
			v.ofEntries[key] = row.int64()
		})
		if err != nil {
			return v, err
		}
	}
	if len(rows) == 0 {
		return v, nil
	}
	return v, tx.each(selectRowVersions, []any{listParam(rows)}, func(row row) {
		n := row.int64()
		v.ofRows[n] = row.int64()
	})
}
