package sqlite

import (
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// editor makes the writes of one call to the store. What many of them have in common, it stores once
// at the end: the counts, the sequence, the marks that are done, and the metadata to search by.
type editor struct {
	tx       *txn
	now      time.Time
	codec    sqlstore.Codec
	counts   countChanges
	versions versions // of an Apply

	lastNumber   int64           // of the sequence, or 0 if the call has taken none
	marked       map[string]bool // the marks that the call has added
	doneMarks    []int64         // and those that it deletes
	withMetadata []int64         // the rows of the new tasks that have some
}

func newEditor(tx *txn) *editor {
	return &editor{tx: tx, now: now(), counts: countChanges{}}
}

// Statements about tasks say OR FAIL, which spares each a journal of its own. An error undoes the
// whole call in any case.
const (
	// Most tasks set only the usual columns. Leaving the others out saves over a tenth of an insert.
	usualColumns = `id, kind, queue, priority, created_at, spec, version, reason, ready, rank, in_id_order,
		run_at, deadline, wake_at, short_payload, key`
	usualValues   = `?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?`
	unlessKeyHeld = ` ON CONFLICT (kind, key) WHERE key IS NOT NULL DO NOTHING`

	insertUsualTask = `INSERT OR FAIL INTO "{prefix}tasks" (` + usualColumns + `) VALUES (` + usualValues + `)` + unlessKeyHeld
	insertAnyTask   = `INSERT OR FAIL INTO "{prefix}tasks" (` + usualColumns + `, freed_key, key_until_claim, partition, position,
		parent, state, format, keep, attempt, token, owner, notes, started_at, finished_at, expires_at, prune_at, checkpoint, result)
		VALUES (` + usualValues + `, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)` + unlessKeyHeld

	insertLongPayload = `INSERT OR FAIL INTO "{prefix}task_long_payloads" VALUES (?, ?)`

	insertMetadata = `INSERT OR IGNORE INTO "{prefix}task_metadata"
		SELECT * FROM "{prefix}task_spec_metadata" WHERE task IN (SELECT value FROM json_each(?))`

	selectSequence = `SELECT last FROM "{prefix}task_sequence"`
	updateSequence = `UPDATE "{prefix}task_sequence" SET last = ?`
)

// otherDefaults is what the schema gives the columns that insertAnyTask sets and insertUsualTask does not.
var otherDefaults = [...]any{
	nil, false, nil, int64(0), nil, int64(driver.Queued), int64(0), int64(0),
	int64(0), int64(0), "", nil,
	nil, nil, nil, nil,
	nil, nil,
}

// shortPayloadBytes is the size up to which a payload is kept in its task's row.
const shortPayloadBytes = 256

func splitPayload(payload []byte) (short, long any) {
	if len(payload) > shortPayloadBytes {
		return nil, payload
	}
	return bytesParam(payload), nil
}

// insertAll returns the ID of each record, or of the holder of its key.
func (e *editor) insertAll(records []driver.Record) ([]driver.TaskID, error) {
	ids := make([]driver.TaskID, len(records))
	for i := range records {
		r := &records[i]
		inserted, err := e.insert(r)
		if err != nil {
			return nil, err
		}
		ids[i] = r.ID
		if !inserted {
			ids[i], err = e.holder(r)
		}
		if err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// insert adds a record, unless it would hold a key that is held.
func (e *editor) insert(r *driver.Record) (inserted bool, err error) {
	position, err := e.position(r)
	if err != nil {
		return false, err
	}
	shortPayload, longPayload := splitPayload(r.Payload)
	args := []any{
		idParam(r.ID), r.Kind, r.Queue, int64(r.Priority), r.CreatedAt.UnixMicro(), e.codec.Spec(r), r.Version,
		int64(r.Reason), r.Reason == driver.Ready, r.Rank, inIDOrder(r),
		timeParam(r.RunAt), timeParam(r.Deadline), timeParam(r.WakeAt), shortPayload, heldKeyParam(r),
	}
	others := [...]any{
		freedKeyParam(r), r.KeyHold == driver.KeyHeldUntilClaim, textParam(r.Partition), position,
		idParam(r.Parent), int64(r.State), int64(r.Format), int64(r.Keep),
		int64(r.Attempt), int64(r.Token), r.Owner, bytesParam(sqlstore.Notes(r)),
		timeParam(r.StartedAt), timeParam(r.FinishedAt), timeParam(r.ExpiresAt), timeParam(r.PruneAt),
		bytesParam(r.Checkpoint), bytesParam(r.Result),
	}
	query := insertUsualTask
	if others != otherDefaults {
		query, args = insertAnyTask, append(args, others[:]...)
	}
	result, err := e.tx.result(query, args...)
	if err != nil {
		return false, err
	}
	if n, err := result.RowsAffected(); n == 0 || err != nil {
		return false, err
	}
	rowID, err := result.LastInsertId()
	if err != nil {
		return false, err
	}
	e.counts[r.Group()]++
	if r.Spec != nil && len(r.Spec.Metadata) > 0 {
		e.withMetadata = append(e.withMetadata, rowID)
	}
	if longPayload != nil {
		return true, e.tx.run(insertLongPayload, rowID, longPayload)
	}
	return true, nil
}

// holder returns the task that holds the key of r, if one does.
func (e *editor) holder(r *driver.Record) (driver.TaskID, error) {
	found, err := e.tx.first(`SELECT id`+byKey, r.Kind, []byte(r.Key))
	return sqlstore.TaskID(found.bytes()), err
}

// position returns the position to store for a record.
func (e *editor) position(r *driver.Record) (int64, error) {
	if !sqlstore.NeedsPosition(r) {
		return r.Position, nil
	}
	return e.nextNumber()
}

// nextNumber returns a number that is higher than any that the file has given.
func (e *editor) nextNumber() (number int64, err error) {
	if e.lastNumber == 0 {
		e.lastNumber, err = e.tx.number(selectSequence)
	}
	e.lastNumber++
	return e.lastNumber, err
}

// finish stores what was put off until the end.
func (e *editor) finish() error {
	if e.lastNumber != 0 {
		if err := e.tx.run(updateSequence, e.lastNumber); err != nil {
			return err
		}
	}
	if len(e.doneMarks) > 0 {
		if err := e.tx.run(deleteMarks, listParam(e.doneMarks)); err != nil {
			return err
		}
	}
	if len(e.withMetadata) > 0 {
		if err := e.tx.run(insertMetadata, listParam(e.withMetadata)); err != nil {
			return err
		}
	}
	return e.counts.store(e.tx)
}
