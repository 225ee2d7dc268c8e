package sqlite

import (
	"errors"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

const (
	selectVersion    = `SELECT version` + byID
	selectWritable   = `SELECT 1 FROM "{prefix}tasks" WHERE `
	selectLeased     = `SELECT 1` + byID + ` AND state = 2 AND token = ? AND coalesce(expires_at > ?, 1)`
	selectAnyBetween = `SELECT 1 FROM "{prefix}tasks" WHERE id BETWEEN ? AND ? LIMIT 1`
	deleteTask       = `DELETE` + byID
)

// errRefused ends a change whose conditions do not hold, before it has written anything.
var errRefused = errors.New("a condition of the change does not hold")

// applyAll makes each change whose conditions hold, and reports which.
func (e *editor) applyAll(changes []driver.Change) (applied []bool, err error) {
	applied = make([]bool, len(changes))
	e.versions, err = readVersions(e.tx, changes)
	for i := 0; i < len(changes) && err == nil; {
		if alike := countAlike(changes[i:]); alike > 1 {
			err = e.updateAlike(changes[i:i+alike], applied[i:])
			i += alike
		} else {
			applied[i], err = e.apply(&changes[i])
			i++
		}
	}
	return applied, err
}

// apply makes a change if all its conditions hold.
//
// Nobody else can write meanwhile, so it tests the conditions first and never has to undo anything.
// The last test is the first write's own statement, which for most changes is the only one.
func (e *editor) apply(c *driver.Change) (applied bool, err error) {
	steps := [...]func(*editor, *driver.Change) error{
		(*editor).checkFence, (*editor).checkEntries, (*editor).checkDeletes, (*editor).checkInserts, (*editor).checkWrites,
		(*editor).changeRecords, (*editor).changeLogs, (*editor).changeEntries, (*editor).changeMarks,
	}
	for _, step := range steps {
		err := step(e, c)
		if errors.Is(err, errRefused) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

// expect refuses the change unless a query gives the wanted number, which is 0 for no row.
func (e *editor) expect(want int64, query string, args ...any) error {
	got, err := e.tx.number(query, args...)
	if err == nil && got != want {
		return errRefused
	}
	return err
}

func (e *editor) expectFreeKey(r *driver.Record) error {
	return e.expect(0, `SELECT 1`+byKey, r.Kind, []byte(r.Key))
}

func (e *editor) checkFence(c *driver.Change) error {
	if c.Fence == (driver.Fence{}) {
		return nil
	}
	return e.expect(1, selectLeased, idParam(c.Fence.Task), int64(c.Fence.Token), timeParam(e.now))
}

func (e *editor) checkEntries(c *driver.Change) error {
	for _, check := range c.Checks {
		if e.versions.ofEntries[check.EntryKey] != check.Expect {
			return errRefused
		}
	}
	for i := range c.Entries {
		if w := &c.Entries[i]; e.versions.ofEntries[w.EntryKey] != w.Expect {
			return errRefused
		}
	}
	return nil
}

func (e *editor) checkDeletes(c *driver.Change) error {
	for _, d := range c.Deletes {
		if err := e.expect(1, selectWritable+writableByID, idParam(d.ID), d.Expect, nil); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) checkInserts(c *driver.Change) error {
	if takesKeyTwice(c) {
		return errRefused
	}
	if err := e.expectNewIDs(c.Inserts); err != nil {
		return err
	}
	for i := range c.Inserts {
		r := &c.Inserts[i]
		if r.KeyHold == driver.KeyFree {
			continue
		}
		if err := e.expectFreeKey(r); err != nil {
			return err
		}
	}
	return nil
}

// expectNewIDs looks at the whole range first. The IDs of a call's children are consecutive, so that is empty.
func (e *editor) expectNewIDs(records []driver.Record) error {
	if len(records) == 0 {
		return nil
	}
	lowest, highest := records[0].ID, records[0].ID
	for i := range records {
		lowest, highest = min(lowest, records[i].ID), max(highest, records[i].ID)
	}
	err := e.expect(0, selectAnyBetween, idParam(lowest), idParam(highest))
	if !errors.Is(err, errRefused) {
		return err
	}
	for i := range records {
		if err := e.expect(0, selectVersion, idParam(records[i].ID)); err != nil {
			return err
		}
	}
	return nil
}

func takesKeyTwice(c *driver.Change) bool {
	taken, takers := map[driver.Key]bool{}, 0
	take := func(r *driver.Record) {
		taken[driver.Key{Kind: r.Kind, Key: r.Key}] = true
		takers++
	}
	for i := range c.Inserts {
		if c.Inserts[i].KeyHold != driver.KeyFree {
			take(&c.Inserts[i])
		}
	}
	for _, w := range c.Writes {
		if w.TakesKey {
			take(w.Record)
		}
	}
	return len(taken) < takers
}

func (e *editor) checkWrites(c *driver.Change) error {
	for i := range c.Writes {
		w := &c.Writes[i]
		if w.TakesKey {
			if err := e.expectFreeKey(w.Record); err != nil {
				return err
			}
		}
		if i == 0 {
			continue // left to changeRecords
		}
		if err := e.expectWritable(w); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) expectWritable(w *driver.Write) error {
	if !isTestedByRow(w) {
		condition, task := target(w)
		return e.expect(1, selectWritable+condition, task, w.Expect, e.leasedAt(w))
	}
	if e.versions.ofRows[int64(sqlstore.RowOf(w))] != w.Expect {
		return errRefused
	}
	return nil
}

func (e *editor) changeRecords(c *driver.Change) error {
	for i := range c.Writes {
		updated, err := e.update(&c.Writes[i])
		switch {
		case err != nil:
			return err
		case !updated && i == 0:
			return errRefused
		case !updated:
			return errors.New("a change writes the same task twice")
		}
	}
	for _, d := range c.Deletes {
		if err := e.tx.run(deleteTask, idParam(d.ID)); err != nil {
			return err
		}
	}
	_, err := e.insertAll(c.Inserts)
	return err
}
