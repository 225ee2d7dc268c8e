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
	fields fieldSet
	keys   bool // some of the records have keys
	lock   lockMode
	one    bool // it takes values in the place of arrays, and is for applyOneWrite
}

// The parameters of an update are these, then one for each field, and then, if there are keys, whether
// each record holds its own. A batch ends with the numbers of its changes, and its own subscripts.
const (
	paramTask = iota + 1
	paramExpect
	paramLeased
	paramFrom // the phase that the task leaves, as a phaseNumber
	paramFirstField
)

func (shape updateShape) compose() string {
	// A subscript is the cheapest way to an element, unless the elements differ in length.
	var unnested []string
	param := func(number int, name, sqlType string) string {
		switch {
		case shape.one:
			return placeholder(number, sqlType)
		case sqlType == "text" || sqlType == "bytea":
			unnested = append(unnested, `, unnest(`+placeholder(number, sqlType+"[]")+`) AS new_`+name)
			return "new_" + name
		default:
			return `(` + placeholder(number, sqlType+"[]") + `)[i]`
		}
	}

	var assignments []string
	next := paramFirstField
	for f := range updatable.all {
		value := ""
		if shape.fields.has(f.name) {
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
		return composeWriteOne(update, task, from, holds)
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
			ELSE EXISTS (SELECT FROM {schema}.belfry_tasks WHERE id = t.id FOR NO KEY UPDATE SKIP LOCKED) END`
	}

	// With a plain = in the place of ANY, the planner could walk the whole primary key to join it.
	return `WITH written AS (
			` + update + ` WHERE id = ANY (ARRAY[` + task + `]) AND ` + stands + ` AND CASE WHEN ` + holds + ` THEN true` + unlocked + ` END
			RETURNING i, ` + from + ` AS left_phase, ` + arrivalColumns + `
		), noted AS (
			INSERT INTO ` + changeColumns + ` SELECT ` + moves("count(*)", "left_phase", "max(priority)", "min(priority)", "min(rank)", "min(wake_at)") + `
			FROM written GROUP BY left_phase, state, reason, queue, kind, ` + priorityClass + `
		), failed AS (
			SELECT ` + change + ` AS change, EXISTS (SELECT FROM {schema}.belfry_tasks WHERE id = ` + task + ` AND ` + holds + ` OFFSET 0) AS blocked
			FROM unnest(` + placeholder(paramChange+1, "int4[]") + `) i
			WHERE (SELECT count(*) FROM written) < cardinality($1) AND ` + stands + ` AND (i IN (SELECT i FROM written)) IS NOT TRUE
		)` + refuseFailed
}

// moves is a select list that gives two rows of belfry_task_changes, for tasks that have entered one phase
// and left another.
func moves(tasks, left, highest, lowest, rank, wakeAt string) string {
	pair := func(entered, left string) string { return `unnest(ARRAY[` + entered + `, ` + left + `])` }
	first := func(entered string) string { return `unnest(ARRAY[` + entered + `])` }
	return strings.Join([]string{
		pair(tasks, "-"+tasks), pair("state", left+" / 10"), pair("reason", left+" % 10"), "queue", "kind",
		first(highest), first(lowest), first(rank), first(wakeAt),
	}, ", ")
}

// composeWriteOne returns a statement that gives the transaction's ID and returns the borrowed setting,
// unless it refuses the write.
func composeWriteOne(update, task, from, holds string) string {
	limitIdling := `NOT ` + placeholder(paramLeased, "bool") + ` OR expires_at IS NULL OR ` + idleLimit("expires_at") + ` IS NOT NULL`
	return `WITH written AS (
			` + update + ` WHERE id = ` + task + ` AND CASE WHEN ` + holds + ` THEN ` + limitIdling + ` END RETURNING ` + arrivalColumns + `)
		INSERT INTO ` + changeColumns + ` SELECT ` + moves("tasks", from, "priority", "priority", "rank", "wake_at") + ` FROM written
		RETURNING xid::text, tasks > 0 AND (` + returnOneSetting + `)`
}

func hasKey(r *record) bool { return r.Key != "" }

// writeTasks adds the statements that make the writes.
func (a *application) writeTasks(writes []inChange[driver.Write]) {
	type write = inChange[driver.Write]
	for part := range chunks(writes, func(w *write) int { return sizeOfParts(w.item.Record) }) {
		records := column(part, func(w *write) *record { return w.item.Record })
		shape := updateShape{fields: updatable.neededBy(records), keys: slices.ContainsFunc(records, hasKey), lock: a.lock}
		args := []any{
			column(part, func(w *write) pgtype.UUID { return uuid(w.item.ID) }),
			column(part, func(w *write) int64 { return w.item.Expect }),
			// A lease that an earlier statement has passed must not fail here, in the middle of its change.
			column(part, func(w *write) bool { return w.item.Leased && checksItself(&a.changes[w.change]) }),
			column(part, func(w *write) int32 { return phaseNumber(&w.item.From) }),
		}
		args = shape.fields.appendArrays(args, records)
		if shape.keys {
			args = append(args, column(part, func(w *write) bool { return holdsKey(w.item.Record) }))
		}
		a.addCheck(textOf(shape), append(args, changeNumbers(part), subscripts(len(part)))...)
	}
}

func writeOneStatement(w *driver.Write) statement {
	shape := updateShape{fields: updatable.neededBy([]*record{w.Record}), keys: hasKey(w.Record), one: true}
	args := append(make([]any, 0, 20), uuid(w.ID), w.Expect, w.Leased, phaseNumber(&w.From))
	args = shape.fields.appendValues(args, new(sqlstore.Codec), w.Record)
	if shape.keys {
		args = append(args, holdsKey(w.Record))
	}
	return statement{sql: textOf(shape), args: args}
}
