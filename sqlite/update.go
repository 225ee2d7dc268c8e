package sqlite

import (
	"strings"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// An assignment is a part of an update. An update has only those that it needs, since SQLite visits the
// indexes of every column that is set.
type assignment struct {
	of    sqlstore.Fields // that it depends on
	text  string
	value func(*driver.Record) any
}

var assignments = []assignment{
	{sqlstore.FieldVersion, `version = ?`, func(r *driver.Record) any { return r.Version }},
	{sqlstore.FieldState, `state = ?`, func(r *driver.Record) any { return int64(r.State) }},
	{sqlstore.FieldReason, `reason = ?`, func(r *driver.Record) any { return int64(r.Reason) }},
	{sqlstore.FieldReason, `ready = ?`, func(r *driver.Record) any { return r.Reason == driver.Ready }},
	{sqlstore.FieldRank, `rank = ?`, func(r *driver.Record) any { return r.Rank }},
	{sqlstore.FieldReason | sqlstore.FieldRank, `in_id_order = ?`, func(r *driver.Record) any { return inIDOrder(r) }},
	{sqlstore.FieldPosition, `position = ?`, func(r *driver.Record) any { return r.Position }},
	{sqlstore.FieldFormat, `format = ?`, func(r *driver.Record) any { return int64(r.Format) }},
	{sqlstore.FieldKeep, `keep = ?`, func(r *driver.Record) any { return int64(r.Keep) }},
	{sqlstore.FieldKeyHold, `key = ?`, heldKeyParam},
	{sqlstore.FieldKeyHold, `freed_key = ?`, freedKeyParam},
	{sqlstore.FieldKeyHold, `key_until_claim = ?`, func(r *driver.Record) any { return r.KeyHold == driver.KeyHeldUntilClaim }},
	{sqlstore.FieldAttempt, `attempt = ?`, func(r *driver.Record) any { return int64(r.Attempt) }},
	{sqlstore.FieldToken, `token = ?`, func(r *driver.Record) any { return int64(r.Token) }},
	{sqlstore.FieldOwner, `owner = ?`, func(r *driver.Record) any { return r.Owner }},
	{sqlstore.FieldNotes, `notes = ?`, func(r *driver.Record) any { return bytesParam(sqlstore.Notes(r)) }},
	{sqlstore.FieldRunAt, `run_at = ?`, func(r *driver.Record) any { return timeParam(r.RunAt) }},
	{sqlstore.FieldDeadline, `deadline = ?`, func(r *driver.Record) any { return timeParam(r.Deadline) }},
	{sqlstore.FieldStartedAt, `started_at = ?`, func(r *driver.Record) any { return timeParam(r.StartedAt) }},
	{sqlstore.FieldFinishedAt, `finished_at = ?`, func(r *driver.Record) any { return timeParam(r.FinishedAt) }},
	{sqlstore.FieldExpiresAt, `expires_at = ?`, func(r *driver.Record) any { return timeParam(r.ExpiresAt) }},
	{sqlstore.FieldWakeAt, `wake_at = ?`, func(r *driver.Record) any { return timeParam(r.WakeAt) }},
	{sqlstore.FieldPruneAt, `prune_at = ?`, func(r *driver.Record) any { return timeParam(r.PruneAt) }},
	{sqlstore.FieldResult, `result = coalesce(?, result)`, func(r *driver.Record) any { return bytesParam(r.Result) }},
	{sqlstore.FieldCheckpoint, `checkpoint = ?, checkpoints = checkpoints + 1`, func(r *driver.Record) any { return r.Checkpoint }},
}

// The conditions of a write. Each takes the task or tasks, then the version, and then the time at which
// the lease must hold, or NULL.
const (
	versionAndLease = ` AND version = ? AND coalesce(expires_at > ?, 1)`

	writableByID  = `id = ?` + versionAndLease
	writableByRow = `n = ?` + versionAndLease
	writableRows  = `n IN (SELECT value FROM json_each(?))` + versionAndLease
)

type updateShape struct {
	fields    sqlstore.Fields
	condition string
}

func (shape updateShape) Compose() string {
	var set []string
	for _, a := range assignments {
		if shape.fields&a.of != 0 {
			set = append(set, a.text)
		}
	}
	return `UPDATE OR FAIL "{prefix}tasks" SET ` + strings.Join(set, ", ") + ` WHERE ` + shape.condition
}

// set gives tasks the values of w, if they meet its conditions, and returns how many did.
func (e *editor) set(w *driver.Write, condition string, tasks any) (int64, error) {
	fields, r := sqlstore.Written(w), w.Record
	if sqlstore.NeedsPosition(r) {
		position, err := e.nextNumber()
		if err != nil {
			return 0, err
		}
		numbered := *r
		r, numbered.Position = &numbered, position
	}
	args := make([]any, 0, 12)
	for i := range assignments {
		if a := &assignments[i]; fields&a.of != 0 {
			args = append(args, a.value(r))
		}
	}
	return e.tx.exec(sqlstore.TextOf(updateShape{fields, condition}), append(args, tasks, w.Expect, e.leasedAt(w))...)
}

// target returns the quickest way to the task of a write.
func target(w *driver.Write) (condition string, task any) {
	if row := sqlstore.RowOf(w); row != 0 {
		return writableByRow, int64(row)
	}
	return writableByID, idParam(w.ID)
}

func (e *editor) leasedAt(w *driver.Write) any {
	if w.Leased {
		return timeParam(e.now)
	}
	return nil
}

// update makes a write if the record has the expected version, and its lease holds if it must.
func (e *editor) update(w *driver.Write) (updated bool, err error) {
	condition, task := target(w)
	n, err := e.set(w, condition, task)
	if n == 0 || err != nil {
		return false, err
	}
	e.counts.move(w.Record, w.From)
	if w.Payload != nil {
		return true, e.replacePayload(w.Record)
	}
	return true, nil
}

// countAlike returns how many of the first changes each make the same write to a task of their own, as the
// completions of one claim mostly do.
func countAlike(changes []driver.Change) (n int) {
	var first *driver.Write
	var fields sqlstore.Fields
	for ; n < len(changes) && sqlstore.IsOneWrite(&changes[n]); n++ {
		w := &changes[n].Writes[0]
		if n == 0 {
			first, fields = w, sqlstore.Written(w)
		}
		if fields&perTaskFields != 0 || sqlstore.RowOf(w) == 0 || w.Expect != first.Expect || w.Leased != first.Leased ||
			sqlstore.Written(w) != fields || sqlstore.Differences(w.Record, first.Record)&fields != 0 {
			break
		}
	}
	return n
}

// perTaskFields is the fields whose columns may differ between two tasks, although the fields do not.
const perTaskFields = sqlstore.FieldReason | sqlstore.FieldRank | sqlstore.FieldPosition | sqlstore.FieldKeyHold | sqlstore.FieldPayload

// updateAlike makes changes that countAlike has found with one statement.
func (e *editor) updateAlike(changes []driver.Change, applied []bool) error {
	rows := make([]int64, len(changes))
	for i := range changes {
		rows[i] = int64(sqlstore.RowOf(&changes[i].Writes[0]))
	}
	n, err := e.set(&changes[0].Writes[0], writableRows, listParam(rows))
	if n == 0 || err != nil {
		return err
	}
	for i := range changes {
		w := &changes[i].Writes[0]
		if int(n) < len(changes) {
			version, err := e.tx.number(selectVersion, idParam(w.ID))
			if err != nil {
				return err
			}
			if version != w.Version {
				continue
			}
		}
		applied[i] = true
		e.counts.move(w.Record, w.From)
	}
	return nil
}

const (
	setShortPayload   = `UPDATE "{prefix}tasks" SET short_payload = ? WHERE id = ? RETURNING n`
	deleteLongPayload = `DELETE FROM "{prefix}task_long_payloads" WHERE task = ?`
)

func (e *editor) replacePayload(r *driver.Record) error {
	short, long := splitPayload(r.Payload)
	rowID, err := e.tx.number(setShortPayload, short, idParam(r.ID))
	if err != nil {
		return err
	}
	if err := e.tx.run(deleteLongPayload, rowID); err != nil || long == nil {
		return err
	}
	return e.tx.run(insertLongPayload, rowID, long)
}
