package postgres

import (
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
)

// insertShape is all that the text of an insert depends on.
type insertShape struct {
	fields fieldSet
	tags   bool // there are rows for belfry_task_tags
	form   insertForm
}

type insertForm int

const (
	// insertBatch leaves out the records whose keys are held, and then sets belfry.refused.
	insertBatch insertForm = iota

	// insertOne is for a caller's transaction. It takes values in the place of arrays, needs no
	// settings, and returns the transaction's ID unless the key is held.
	insertOne

	// insertInChanges is for Apply. It leaves out the records of the changes that were refused.
	insertInChanges
)

const (
	changeColumns = `{schema}.belfry_task_changes (tasks, state, reason, queue, kind, highest_priority, lowest_priority, first_rank, first_wake)`

	// arrivalColumns is what noteChanges needs of a task that has been written.
	arrivalColumns = `1 AS tasks, state, ` + reasonOfRow + ` AS reason, queue, kind,
		CASE WHEN ready THEN priority END AS priority, CASE WHEN ready THEN rank END AS rank, wake_at`
)

// noteChanges sums up rows of arrivalColumns in belfry_task_changes. Small priorities get rows of
// their own, which lets a claim go straight to their first tasks.
func noteChanges(rows string) string {
	return `INSERT INTO ` + changeColumns + `
		SELECT sum(tasks), state, reason, queue, kind, max(priority), min(priority), min(rank), min(wake_at)
		FROM ` + rows + ` GROUP BY state, reason, queue, kind, least(greatest(priority, -16), 16)`
}

// compose returns a statement whose parameters are one for each field, then one that depends on the
// form, and then the two columns of any tags.
func (shape insertShape) compose() string {
	names := shape.fields.names()
	hasKeys := slices.Contains(names, "key") && shape.form != insertInChanges
	parameters := len(names)

	insert := `INSERT INTO {schema}.belfry_tasks (` + strings.Join(names, ", ") + `) ` + shape.rows(hasKeys)
	if hasKeys {
		insert += ` ON CONFLICT (kind, key) WHERE key IS NOT NULL DO NOTHING`
	}
	if shape.form != insertOne {
		parameters++
	}
	text := `WITH added AS (` + insert + ` RETURNING id, ` + arrivalColumns + `)`

	if shape.tags {
		// IS TRUE keeps the subquery from becoming a join, so that it is hashed.
		text += `, tagged AS (INSERT INTO {schema}.belfry_task_tags SELECT * FROM (
			SELECT unnest(` + placeholder(parameters+1, "int8[]") + `), unnest(` + placeholder(parameters+2, "uuid[]") + `) AS task) tags
			WHERE (task IN (SELECT id FROM added)) IS TRUE)`
	}
	switch shape.form {
	case insertOne:
		return text + ` INSERT INTO ` + changeColumns + `
			SELECT tasks, state, reason, queue, kind, priority, priority, rank, wake_at FROM added RETURNING xid::text`
	case insertBatch:
		return text + `, noted AS (` + noteChanges("added") + `)
			SELECT set_config('belfry.refused', '0', true) FROM added HAVING count(*) < ` + placeholder(parameters, "int8")
	default:
		return text + ` ` + noteChanges("added")
	}
}

// rows returns the query that gives the rows to insert.
func (shape insertShape) rows(hasKeys bool) string {
	var given, values []string
	for f := range shape.fields.all {
		value := f.name
		if shape.form == insertOne {
			value = placeholder(len(values)+1, f.sqlType)
		}
		if f.name == "position" {
			value = orNextPosition(value)
		}
		given = append(given, `unnest(`+placeholder(len(values)+1, f.sqlType+"[]")+`) AS `+f.name)
		values = append(values, value)
	}
	if shape.form == insertOne {
		return `VALUES (` + strings.Join(values, ", ") + `)`
	}

	filter := ""
	if shape.form == insertInChanges {
		given = append(given, `unnest(`+placeholder(len(given)+1, "int4[]")+`) AS change`)
		filter = ` WHERE ` + notRefused
	}
	rows := `SELECT ` + strings.Join(values, ", ") + ` FROM (SELECT ` + strings.Join(given, ", ") + `) given` + filter
	if hasKeys {
		// Rivals take keys in the same order, so they cannot deadlock. The positions are chosen first.
		return `SELECT * FROM (` + rows + ` OFFSET 0) numbered ORDER BY kind COLLATE "C", key`
	}
	return rows
}

// insertStatement returns the statement that inserts the records. For insertInChanges, changes has the
// number of each one's change.
func insertStatement(form insertForm, records []*record, changes pgtype.FlatArray[int32]) statement {
	var codec sqlstore.Codec
	tags, tasks := tagRows(records)
	shape := insertShape{fields: fieldsToInsert(records), tags: len(tags) > 0, form: form}

	args := make([]any, 0, 20)
	if form == insertOne {
		args = shape.fields.appendValues(args, &codec, records[0])
	} else {
		for f := range shape.fields.all {
			args = append(args, f.values(&codec, records))
		}
	}
	switch form {
	case insertBatch:
		args = append(args, int64(len(records)))
	case insertInChanges:
		args = append(args, changes)
	}
	if shape.tags {
		args = append(args, tags, tasks)
	}
	return statement{sql: textOf(shape), args: args}
}
