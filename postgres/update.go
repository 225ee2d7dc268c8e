package postgres

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// updateShape is all that the text of an update depends on.
type updateShape struct {
	written fieldSet // that any of the writes changes
	given   fieldSet // those of them for which a record has another value than the default
	shared  fieldSet // see sharing.go
	keys    bool     // it may move keys between the columns key and released_key
	byRow   bool     // it is told where each task's row is, which saves a sixth of a completion
	lock    lockMode
	one     bool // it takes values in the place of arrays, and is for applyOneWrite
}

func shapeOf(writes []*driver.Write, records []*record) updateShape {
	var changed sqlstore.Fields
	for _, w := range writes {
		changed |= sqlstore.Written(w)
	}
	written := fieldsFrom(changed)
	return updateShape{
		written: written, given: written.neededBy(records), shared: outcomesShare.among(records),
		keys: changed&sqlstore.FieldKeyHold != 0 && slices.ContainsFunc(records, hasKey),
	}
}

// The parameters of an update are these, then one for each field that is given, and then, if there are keys,
// whether each record holds its own. A batch ends with the numbers of its changes, its own subscripts, and
// the rows if it has them. A single write ends with its arrival.
//
// Where a parameter is not a field, an array of a single element stands for that value in every write.
const (
	paramTask = iota + 1
	paramExpect
	paramLeased
	paramFrom // the phase that the task leaves, as a phaseNumber
	paramFirstField
)

func (shape updateShape) Compose() string {
	// A subscript is the cheapest way to an element, unless the elements differ in length or may be NULL.
	var unnested []string
	param := func(number int, name, sqlType string) string {
		array := placeholder(number, sqlType+"[]")
		switch {
		case shape.one, shape.shared.has(name):
			return placeholder(number, sqlType)
		case number == paramTask:
			return `(` + array + `)[i]`
		case name == "":
			return `(` + array + `)[least(i, cardinality(` + array + `))]`
		default:
			unnested = append(unnested, `, unnest(`+array+`) AS new_`+name)
			return `new_` + name
		}
	}

	var assignments []string
	next := paramFirstField
	for f := range shape.written.all {
		value := ""
		if shape.given.has(f.name) {
			value = f.stored(param(next, f.name, f.sqlType))
			next++
		}
		assignments = append(assignments, assign(f.name, value)...)
	}
	if shape.keys {
		holds := param(next, "", "bool")
		next++
		assignments = append(assignments,
			`key = CASE WHEN `+holds+` THEN coalesce(key, released_key) END`,
			`released_key = CASE WHEN NOT `+holds+` THEN coalesce(key, released_key) END`)
	}

	update := `UPDATE {schema}.belfry_tasks t SET ` + strings.Join(assignments, ", ")
	task, from := param(paramTask, "", "uuid"), param(paramFrom, "", "int4")
	holds := `version = ` + param(paramExpect, "", "int8") + ` AND (NOT ` + param(paramLeased, "", "bool") + ` OR ` + leaseHolds + `)`
	if shape.one {
		return composeWriteOne(update, task, from, holds, parameters(next-1))
	}
	given := ` FROM (SELECT unnest(` + placeholder(next+1, "int4[]") + `) AS i` + strings.Join(unnested, "") + `) given`
	return shape.composeBatch(update+given, task, from, holds, next)
}

// assign returns what a write does to a column, given its new value, or "" if no record needs the field.
func assign(name, value string) []string {
	switch {
	case slices.Contains([]string{"payload", "checkpoint", "result"}, name):
		if value == "" {
			return nil
		}
		value = `coalesce(` + value + `, ` + name + `)`
	case value == "" && name == "ready":
		value = "false"
	case value == "" && name == "format":
		value = "0"
	case value == "":
		value = "DEFAULT"
	}
	return []string{name + " = " + value}
}

// composeBatch returns the statement of every completion. It tests the writes itself: see checksItself.
func (shape updateShape) composeBatch(update, task, from, holds string, paramChange int) string {
	change := `(` + placeholder(paramChange, "int4[]") + `)[i]`
	stands := strings.Replace(notRefused, "change", change, 1)

	// Locking a row before its update costs a fifth more. There is no need if nobody has locked it but
	// the transaction that wrote it, or this one.
	unlocked := ""
	if shape.lock == skipLocked {
		unlocked = ` AND CASE WHEN t.xmax = t.xmin OR t.xmax = '0' OR t.xmax = pg_current_xact_id_if_assigned()::xid THEN true
			ELSE EXISTS (SELECT FROM {schema}.belfry_tasks WHERE ctid = t.ctid FOR NO KEY UPDATE SKIP LOCKED) END`
	}

	// With a plain = in the place of ANY, the planner could walk the whole primary key to join it.
	target := `id = ANY (ARRAY[` + task + `]) AND CASE WHEN `
	if shape.byRow {
		target = `t.ctid = (` + placeholder(paramChange+2, "tid[]") + `)[i] AND CASE WHEN id = ` + task + ` AND `
	}
	return `WITH written AS (
			` + update + ` WHERE ` + stands + ` AND ` + target + holds + ` THEN true` + unlocked + ` END
			RETURNING i, ` + arrivalColumns(from) + `
		), noted AS (
			` + noteArrivals("written") + `
		), failed AS (
			SELECT ` + change + ` AS change, EXISTS (SELECT FROM {schema}.belfry_tasks WHERE id = ` + task + ` AND ` + holds + ` OFFSET 0) AS blocked
			FROM unnest(` + placeholder(paramChange+1, "int4[]") + `) i
			WHERE (SELECT count(*) FROM written) < cardinality($1) AND ` + stands + ` AND (i IN (SELECT i FROM written)) IS NOT TRUE
		)` + refuseFailed
}

// composeWriteOne returns a statement that gives the transaction's ID and returns the borrowed setting,
// unless it refuses the write. Most of its cost is in setting it up, so it has as few parts as it can.
// The names come from the row, since the caller's connection may have an encoding that would garble them.
func composeWriteOne(update, task, from, holds string, params parameters) string {
	limitIdling := `NOT ` + placeholder(paramLeased, "bool") + ` OR expires_at IS NULL OR ` + idleLimit("expires_at") + ` IS NOT NULL`
	return `WITH written AS (
			` + update + ` WHERE id = ` + task + ` AND CASE WHEN ` + holds + ` THEN ` + limitIdling + ` END RETURNING queue, kind)
		INSERT INTO ` + changeColumns + ` SELECT ` + from + `, 1, queue, kind, ` + arrivalParams(&params) + `
		FROM written RETURNING xid::text, ` + returnOneSetting
}

func hasKey(r *record) bool { return r.Key != "" }

// writeTasks adds the statements that make the writes.
func (a *application) writeTasks(all []inChange[driver.Write]) {
	type write = inChange[driver.Write]
	for part := range chunks(all, func(w *write) int { return sizeOfParts(w.item.Record) }) {
		writes := column(part, func(w *write) *driver.Write { return w.item })
		records := column(part, func(w *write) *record { return w.item.Record })
		shape := shapeOf(writes, records)
		shape.lock = a.lock
		// A row can move without a write, as in VACUUM FULL. Its write then counts as blocked, and the second
		// try goes by the ID. A change with several writes always goes by IDs, or some might be made without the rest.
		shape.byRow = a.lock == skipLocked && !slices.ContainsFunc(part, func(w write) bool {
			return sqlstore.RowOf(w.item) == 0 || !checksItself(&a.changes[w.change])
		})
		args := []any{
			column(part, func(w *write) pgtype.UUID { return uuid(w.item.ID) }),
			shorten(column(part, func(w *write) int64 { return w.item.Expect })),
			// A lease that an earlier statement has passed must not fail here, in the middle of its change.
			shorten(column(part, func(w *write) bool { return w.item.Leased && checksItself(&a.changes[w.change]) })),
			shorten(column(part, func(w *write) int32 { return phaseNumber(&w.item.From) })),
		}
		args = shape.given.appendArrays(args, records, shape.shared)
		if shape.keys {
			args = append(args, shorten(column(part, func(w *write) bool { return holdsKey(w.item.Record) })))
		}
		args = append(args, changeNumbers(part), subscripts(len(part)))
		if shape.byRow {
			args = append(args, column(part, func(w *write) pgtype.TID { return tidOfRow(sqlstore.RowOf(w.item)) }))
		}
		a.addCheck(sqlstore.TextOf(shape), args...)
	}
}

// shorten cuts an array whose elements are all the same to one.
func shorten[T comparable](values pgtype.FlatArray[T]) pgtype.FlatArray[T] {
	if slices.ContainsFunc(values, func(v T) bool { return v != values[0] }) {
		return values
	}
	return values[:1]
}

func writeOneStatement(w *driver.Write) statement {
	shape := shapeOf([]*driver.Write{w}, []*record{w.Record})
	shape.one = true
	args := append(make([]any, 0, 24), uuid(w.ID), w.Expect, w.Leased, phaseNumber(&w.From))
	args = shape.given.appendValues(args, new(sqlstore.Codec), w.Record)
	if shape.keys {
		args = append(args, holdsKey(w.Record))
	}
	args = append(args, arrivalOf(w.Record).values()...)
	return statement{sql: sqlstore.TextOf(shape), args: args}
}
