package postgres

import (
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// lockOrRefuse returns a check of the rows given, which are named given and have a column change. It
// locks the row that target selects for each, and refuses the change if there is none.
func (a *application) lockOrRefuse(given, target, strength string) string {
	return `WITH failed AS (
		SELECT change, EXISTS (SELECT` + target + ` OFFSET 0) AS blocked FROM ` + given + `
		WHERE ` + notRefused + ` AND NOT EXISTS (SELECT` + target + ` FOR ` + strength + string(a.lock) + `))` + refuseFailed
}

const (
	entryChecks  = `unnest($1::int4[], $2::text[], $3::text[], $4::int8[]) given (change, space, name, expect)`
	givenEntry   = ` FROM {schema}.belfry_entries WHERE space = given.space AND name = given.name`
	checkedEntry = givenEntry + ` AND version = given.expect`

	// An entry that does not exist gets a row with version 0, so that it can be locked like any other.
	insertAbsentEntries = `INSERT INTO {schema}.belfry_entries (space, name)
		SELECT DISTINCT space, name FROM ` + entryChecks + ` WHERE NOT EXISTS (SELECT` + givenEntry + ` OFFSET 0)
		ORDER BY space, name ON CONFLICT DO NOTHING`
)

func entryCheckArgs(checks []inChange[driver.EntryCheck]) []any {
	return []any{
		changeNumbers(checks),
		fieldOf(checks, func(c *driver.EntryCheck) string { return c.Space }),
		fieldOf(checks, func(c *driver.EntryCheck) string { return c.Name }),
		fieldOf(checks, func(c *driver.EntryCheck) int64 { return c.Expect }),
	}
}

// asChecks returns the conditions of the writes.
func asChecks(writes []inChange[driver.EntryWrite]) []inChange[driver.EntryCheck] {
	return column(writes, func(w *inChange[driver.EntryWrite]) inChange[driver.EntryCheck] {
		return inChange[driver.EntryCheck]{w.change, &driver.EntryCheck{EntryKey: w.item.EntryKey, Expect: w.item.Expect}}
	})
}

func expectsNone(c inChange[driver.EntryCheck]) bool { return c.item.Expect == 0 }

// checkEntries takes the weakest lock for a check and the strongest for a write. A claim's lock on a
// gate is between the two, so it holds up only a write.
func (a *application) checkEntries(writes []inChange[driver.EntryWrite], checks []inChange[driver.EntryCheck]) {
	written := asChecks(writes)
	absent := append(only(written, expectsNone), only(checks, expectsNone)...)
	if len(absent) > 0 {
		a.add(insertAbsentEntries, entryCheckArgs(absent)...)
	}
	if len(written) > 0 {
		a.addCheck(a.lockOrRefuse(entryChecks, checkedEntry, "UPDATE"), entryCheckArgs(written)...)
	}
	if len(checks) > 0 {
		a.addCheck(a.lockOrRefuse(entryChecks, checkedEntry, "KEY SHARE"), entryCheckArgs(checks)...)
	}
}

const (
	leaseHolds = `(expires_at > clock_timestamp()) IS NOT FALSE`

	fences     = `unnest($1::int4[], $2::uuid[], $3::int8[]) given (change, task, token)`
	fencedTask = ` FROM {schema}.belfry_tasks WHERE id = given.task AND state = 2 AND token = given.token AND ` + leaseHolds
)

func (a *application) checkFences() {
	var all []inChange[driver.Fence]
	for i := range a.changes {
		if a.changes[i].Fence != (driver.Fence{}) {
			all = append(all, inChange[driver.Fence]{int32(i), &a.changes[i].Fence})
		}
	}
	if len(all) > 0 {
		a.addCheck(a.lockOrRefuse(fences, fencedTask, "SHARE"),
			changeNumbers(all),
			fieldOf(all, func(f *driver.Fence) pgtype.UUID { return uuid(f.Task) }),
			fieldOf(all, func(f *driver.Fence) int64 { return int64(f.Token) }))
	}
}

const (
	versionChecks = `unnest($1::int4[], $2::uuid[], $3::int8[], $4::bool[]) given (change, task, expect, leased)`
	checkedTask   = ` FROM {schema}.belfry_tasks WHERE id = given.task AND version = given.expect AND (NOT given.leased OR ` + leaseHolds + `)`
)

// checksItself reports whether a change's write can be tested by the statement that makes it. That
// statement comes after all other checks, and before all other effects.
func checksItself(c *driver.Change) bool { return len(c.Writes) == 1 }

func (a *application) checkVersions(writes []inChange[driver.Write], deletes []inChange[driver.Delete]) {
	all := only(writes, func(w inChange[driver.Write]) bool { return !checksItself(&a.changes[w.change]) })
	for _, d := range deletes {
		all = append(all, inChange[driver.Write]{d.change, &driver.Write{Record: &record{ID: d.item.ID}, Expect: d.item.Expect}})
	}
	if len(all) > 0 {
		a.addCheck(a.lockOrRefuse(versionChecks, checkedTask, "UPDATE"),
			changeNumbers(all),
			fieldOf(all, func(w *driver.Write) pgtype.UUID { return uuid(w.ID) }),
			fieldOf(all, func(w *driver.Write) int64 { return w.Expect }),
			fieldOf(all, func(w *driver.Write) bool { return w.Leased }))
	}
}

// Nothing can be locked here. If someone takes an ID or a key after this, the unique index says so.
// A change that takes one key twice is refused too.
const checkAbsent = `WITH given AS (
		SELECT * FROM unnest($1::int4[], $2::uuid[], $3::text[], $4::bytea[]) given (change, task, kind, key)
	), failed AS (
		SELECT change, false AS blocked FROM given
		WHERE EXISTS (SELECT FROM {schema}.belfry_tasks WHERE id = given.task OFFSET 0)
			OR EXISTS (SELECT FROM {schema}.belfry_tasks WHERE kind = given.kind AND key = given.key OFFSET 0)
		UNION
		SELECT change, false FROM given WHERE key IS NOT NULL GROUP BY change, kind, key HAVING count(*) > 1)` + refuseFailed

func (a *application) checkNewIDsAndKeys(writes []inChange[driver.Write], inserts []inChange[record]) {
	all := inserts[:len(inserts):len(inserts)]
	for _, w := range writes {
		if w.item.TakesKey {
			all = append(all, inChange[record]{w.change, &record{Kind: w.item.Kind, Key: w.item.Key, KeyHold: driver.KeyHeld}})
		}
	}
	if len(all) > 0 {
		a.addCheck(checkAbsent,
			changeNumbers(all),
			fieldOf(all, func(r *record) pgtype.UUID { return uuid(r.ID) }),
			fieldOf(all, func(r *record) string { return r.Kind }),
			fieldOf(all, heldKey))
	}
}
