package postgres

import (
	"math/bits"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// A field is a column of belfry_tasks, and how to get its value from a record.
type field struct {
	name, sqlType string
	source        sqlstore.Fields // what its value depends on, if a write can change it

	// needed reports whether a record's value is not the column's default. A statement leaves out the
	// fields that none of its records needs, so a task pays only for the features that it uses.
	needed func(*record) bool

	value  func(*sqlstore.Codec, *record) any
	values func(*sqlstore.Codec, []*record) any // as an array
}

// stored returns the expression to store, given the one that has a record's value.
func (f *field) stored(value string) string {
	if f.name == "position" {
		return `CASE ` + value + ` WHEN 0 THEN {schema}.belfry_next_number() ELSE ` + value + ` END`
	}
	return value
}

func encodedField[T any](name, sqlType string, value func(*sqlstore.Codec, *record) T, needed func(*record) bool) field {
	return field{
		name: name, sqlType: sqlType, needed: needed,
		value: func(codec *sqlstore.Codec, r *record) any { return value(codec, r) },
		values: func(codec *sqlstore.Codec, records []*record) any {
			return column(records, func(r **record) T { return value(codec, *r) })
		},
	}
}

func newField[T any](name, sqlType string, value func(*record) T, needed func(*record) bool) field {
	return encodedField(name, sqlType, func(_ *sqlstore.Codec, r *record) T { return value(r) }, needed)
}

// optionalField is one whose default is the zero value, which for a type of pgtype is NULL.
func optionalField[T comparable](name, sqlType string, value func(*record) T) field {
	var zero T
	return newField(name, sqlType, value, func(r *record) bool { return value(r) != zero })
}

func flagField(name string, value func(*record) bool) field {
	return newField(name, "bool", func(r *record) pgtype.Bool { return pgtype.Bool{Bool: true, Valid: value(r)} }, value)
}

func timeField(name string, value func(*record) time.Time) field {
	return newField(name, "timestamptz",
		func(r *record) pgtype.Timestamptz { return timestamp(value(r)) },
		func(r *record) bool { return !value(r).IsZero() })
}

func bytesField(name string, value func(*record) []byte) field {
	return newField(name, "bytea", value, func(r *record) bool { return value(r) != nil })
}

func dependingOn(source sqlstore.Fields, f field) field {
	f.source = source
	return f
}

func always(*record) bool { return true }

// fixedFields are written only by an insert. A write has its own ways with the key and the payload.
var fixedFields = []field{
	newField("id", "uuid", func(r *record) pgtype.UUID { return uuid(r.ID) }, always),
	newField("kind", "text", func(r *record) string { return r.Kind }, always),
	newField("queue", "text", func(r *record) string { return r.Queue }, always),
	optionalField("priority", "int8", func(r *record) int64 { return int64(r.Priority) }),
	newField("created_at", "timestamptz", func(r *record) time.Time { return r.CreatedAt }, always),
	encodedField("spec", "bytea", (*sqlstore.Codec).Spec, always),
	newField("key", "bytea", heldKey, holdsKey),
	bytesField("released_key", releasedKey),
	bytesField("payload", payloadInRow),
	newField("payload_size", "int4", sizeOfPayloadApart, hasPayloadApart),
	optionalField("partition", "text", func(r *record) pgtype.Text { return pgtype.Text{String: r.Partition, Valid: r.Partition != ""} }),
	newField("parent", "uuid", func(r *record) pgtype.UUID { return uuid(r.Parent) }, func(r *record) bool { return r.Parent != "" }),
}

var changingFields = []field{
	dependingOn(sqlstore.FieldVersion, newField("version", "int8", func(r *record) int64 { return r.Version }, always)),
	dependingOn(sqlstore.FieldState, newField("state", "int2", func(r *record) int16 { return int16(r.State) }, func(r *record) bool { return r.State != driver.Queued })),
	dependingOn(sqlstore.FieldReason, optionalField("ready", "bool", func(r *record) bool { return r.Reason == driver.Ready })),
	dependingOn(sqlstore.FieldFormat, optionalField("format", "int2", func(r *record) int16 { return int16(r.Format) })),
	dependingOn(sqlstore.FieldRank, optionalField("rank", "int8", func(r *record) int64 { return r.Rank })),
	dependingOn(sqlstore.FieldAttempt, optionalField("attempt", "int8", func(r *record) int64 { return int64(r.Attempt) })),
	dependingOn(sqlstore.FieldToken, optionalField("token", "int8", func(r *record) int64 { return int64(r.Token) })),
	dependingOn(sqlstore.FieldOwner, optionalField("owner", "text", func(r *record) string { return r.Owner })),
	dependingOn(sqlstore.FieldKeep, optionalField("keep", "int2", func(r *record) pgtype.Int2 { return pgtype.Int2{Int16: int16(r.Keep), Valid: r.Keep != 0} })),
	dependingOn(sqlstore.FieldReason, newField("reason", "int2", func(r *record) pgtype.Int2 { return pgtype.Int2{Int16: int16(r.Reason), Valid: isWaiting(r)} }, isWaiting)),
	dependingOn(sqlstore.FieldPosition, newField("position", "int8", positionOf, func(r *record) bool { return r.Partition != "" || r.Position != 0 })),
	dependingOn(sqlstore.FieldNotes, newField("notes", "bytea", sqlstore.Notes, func(r *record) bool { return r.Notes != nil })),
	dependingOn(sqlstore.FieldReason|sqlstore.FieldRank, flagField("listed_by_rank", listedByRank)),
	dependingOn(sqlstore.FieldKeyHold, flagField("key_until_claim", func(r *record) bool { return r.KeyHold == driver.KeyHeldUntilClaim })),

	dependingOn(sqlstore.FieldRunAt, timeField("run_at", func(r *record) time.Time { return r.RunAt })),
	dependingOn(sqlstore.FieldDeadline, timeField("deadline", func(r *record) time.Time { return r.Deadline })),
	dependingOn(sqlstore.FieldStartedAt, timeField("started_at", func(r *record) time.Time { return r.StartedAt })),
	dependingOn(sqlstore.FieldFinishedAt, timeField("finished_at", func(r *record) time.Time { return r.FinishedAt })),
	dependingOn(sqlstore.FieldExpiresAt, timeField("expires_at", func(r *record) time.Time { return r.ExpiresAt })),
	dependingOn(sqlstore.FieldWakeAt, timeField("wake_at", func(r *record) time.Time { return r.WakeAt })),
	dependingOn(sqlstore.FieldPruneAt, timeField("prune_at", func(r *record) time.Time { return r.PruneAt })),

	dependingOn(sqlstore.FieldPayload, bytesField("payload", func(r *record) []byte { return r.Payload })),
	dependingOn(sqlstore.FieldCheckpoint, bytesField("checkpoint", func(r *record) []byte { return r.Checkpoint })),
	dependingOn(sqlstore.FieldResult, bytesField("result", func(r *record) []byte { return r.Result })),
}

var allFields = slices.Concat(fixedFields, changingFields)

// fieldSet has a bit for each of allFields.
type fieldSet uint64

var (
	insertable = fieldsWhere(func(i int, f *field) bool { return i < len(fixedFields) || f.name != "payload" })
	flags      = fieldsWhere(func(_ int, f *field) bool { return f.sqlType == "bool" })

	// withoutDefault is the fields that an insert must name, even if no record needs them.
	withoutDefault = fieldsNamed("ready", "format")
)

func fieldsWhere(wanted func(i int, f *field) bool) fieldSet {
	var set fieldSet
	for i := range allFields {
		if wanted(i, &allFields[i]) {
			set |= 1 << i
		}
	}
	return set
}

func fieldsNamed(names ...string) fieldSet {
	return fieldsWhere(func(_ int, f *field) bool { return slices.Contains(names, f.name) })
}

// fieldsFrom returns the fields that depend on any of the given ones of a record.
func fieldsFrom(source sqlstore.Fields) fieldSet {
	return fieldsWhere(func(_ int, f *field) bool { return f.source&source != 0 })
}

func (set fieldSet) has(name string) bool { return slices.Contains(set.names(), name) }

// neededBy returns the fields of the set that any of the records needs.
func (set fieldSet) neededBy(records []*record) fieldSet {
	var needed fieldSet
	for _, r := range records {
		for rest := set &^ needed; rest != 0; rest &= rest - 1 {
			i := bits.TrailingZeros64(uint64(rest))
			if allFields[i].needed(r) {
				needed |= 1 << i
			}
		}
	}
	return needed
}

// all is an iterator over the fields of the set.
func (set fieldSet) all(yield func(*field) bool) {
	for i := range allFields {
		if set&(1<<i) != 0 && !yield(&allFields[i]) {
			return
		}
	}
}

func (set fieldSet) names() []string {
	var names []string
	for f := range set.all {
		names = append(names, f.name)
	}
	return names
}

// appendValues appends a record's value for each field.
func (set fieldSet) appendValues(values []any, codec *sqlstore.Codec, r *record) []any {
	for f := range set.all {
		values = append(values, f.value(codec, r))
	}
	return values
}

// appendArrays appends an array of the records' values for each field, or one value if the field is shared.
func (set fieldSet) appendArrays(args []any, records []*record, shared fieldSet) []any {
	var codec sqlstore.Codec
	for i := range allFields {
		switch f := &allFields[i]; {
		case set&shared&(1<<i) != 0:
			args = append(args, f.value(&codec, records[0]))
		case set&(1<<i) != 0:
			args = append(args, f.values(&codec, records))
		}
	}
	return args
}

func holdsKey(r *record) bool { return r.Key != "" && r.KeyHold != driver.KeyFree }

func heldKey(r *record) []byte {
	if !holdsKey(r) {
		return nil
	}
	return []byte(r.Key)
}

func releasedKey(r *record) []byte {
	if r.Key == "" || holdsKey(r) {
		return nil
	}
	return []byte(r.Key)
}

// isWaiting reports whether a task is queued and not ready.
func isWaiting(r *record) bool { return r.Reason > driver.Ready }

// positionOf gives 0 if the server is to choose the position: see field.stored.
func positionOf(r *record) pgtype.Int8 {
	return pgtype.Int8{Int64: r.Position, Valid: r.Position != 0 || r.Partition != ""}
}

// listedByRank reports whether the index of ready tasks has r in the order of IDs.
func listedByRank(r *record) bool {
	return r.Reason == driver.Ready && r.Priority == 0 && r.Rank > 0 && uint64(r.Rank) == sqlstore.TimeInID(sqlstore.ID(r.ID))
}

func sizeOfParts(r *record) int { return len(r.Payload) + len(r.Checkpoint) + len(r.Result) }
