package sqlstore

import (
	"bytes"

	"github.com/belfry-go/belfry/workload/driver"
)

// Fields is a set of the fields of a record that a write can change.
type Fields uint32

// The fields, each named as in [driver.Record].
const (
	FieldVersion Fields = 1 << iota
	FieldState
	FieldReason
	FieldRank
	FieldPosition
	FieldFormat
	FieldKeep
	FieldKeyHold
	FieldAttempt
	FieldToken
	FieldOwner
	FieldNotes
	FieldRunAt
	FieldDeadline
	FieldStartedAt
	FieldFinishedAt
	FieldExpiresAt
	FieldWakeAt
	FieldPruneAt
	FieldPayload
	FieldCheckpoint
	FieldResult

	parts     = FieldPayload | FieldCheckpoint | FieldResult
	allFields = FieldResult<<1 - 1
)

// Written returns the fields that a write must store. Each column that an update leaves alone saves its
// encoding and, in SQLite, a visit to its indexes.
func Written(w *driver.Write) Fields {
	fields := allFields
	if w.Before != nil {
		fields = Differences(w.Before, w.Record)
	}
	return fields&^parts | FieldVersion |
		FieldPosition.onlyIf(NeedsPosition(w.Record)) |
		FieldPayload.onlyIf(w.Payload != nil) |
		FieldCheckpoint.onlyIf(w.Checkpoint != nil) |
		FieldResult.onlyIf(w.Result != nil)
}

// NeedsPosition reports whether the store is to choose a record's position.
func NeedsPosition(r *driver.Record) bool { return r.Partition != "" && r.Position == 0 }

// Differences returns the fields in which two records may differ. Notes are never modified, so they are
// the same if their addresses are.
func Differences(a, b *driver.Record) Fields {
	return FieldVersion.onlyIf(a.Version != b.Version) |
		FieldState.onlyIf(a.State != b.State) |
		FieldReason.onlyIf(a.Reason != b.Reason) |
		FieldRank.onlyIf(a.Rank != b.Rank) |
		FieldPosition.onlyIf(a.Position != b.Position) |
		FieldFormat.onlyIf(a.Format != b.Format) |
		FieldKeep.onlyIf(a.Keep != b.Keep) |
		FieldKeyHold.onlyIf(a.KeyHold != b.KeyHold) |
		FieldAttempt.onlyIf(a.Attempt != b.Attempt) |
		FieldToken.onlyIf(a.Token != b.Token) |
		FieldOwner.onlyIf(a.Owner != b.Owner) |
		FieldNotes.onlyIf(a.Notes != b.Notes) |
		FieldRunAt.onlyIf(!a.RunAt.Equal(b.RunAt)) |
		FieldDeadline.onlyIf(!a.Deadline.Equal(b.Deadline)) |
		FieldStartedAt.onlyIf(!a.StartedAt.Equal(b.StartedAt)) |
		FieldFinishedAt.onlyIf(!a.FinishedAt.Equal(b.FinishedAt)) |
		FieldExpiresAt.onlyIf(!a.ExpiresAt.Equal(b.ExpiresAt)) |
		FieldWakeAt.onlyIf(!a.WakeAt.Equal(b.WakeAt)) |
		FieldPruneAt.onlyIf(!a.PruneAt.Equal(b.PruneAt)) |
		FieldPayload.onlyIf(!sameBytes(a.Payload, b.Payload)) |
		FieldCheckpoint.onlyIf(!sameBytes(a.Checkpoint, b.Checkpoint)) |
		FieldResult.onlyIf(!sameBytes(a.Result, b.Result))
}

// sameBytes is bytes.Equal, except that nil differs from what is only empty.
func sameBytes(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

func (f Fields) onlyIf(condition bool) Fields {
	if condition {
		return f
	}
	return 0
}

// IsOneWrite reports whether a change is a single write and nothing else, as most completions are.
func IsOneWrite(c *driver.Change) bool {
	others := len(c.Deletes) + len(c.Inserts) + len(c.Appends) + len(c.Removes) + len(c.Entries) + len(c.Checks) + len(c.Marks) + len(c.DoneMarks)
	return len(c.Writes) == 1 && !c.Writes[0].TakesKey && c.Fence == driver.Fence{} && others == 0
}

// RowOf returns where the store last found the record that a write replaces, or 0 if that is not known.
func RowOf(w *driver.Write) uint64 {
	if w.Before == nil {
		return 0
	}
	return w.Before.Row
}
