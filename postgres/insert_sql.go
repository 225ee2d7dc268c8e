package postgres

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/internal/sqlstore"
)

const skipHeldKeys = ` ON CONFLICT (kind, key) WHERE key IS NOT NULL DO NOTHING`

// insertBeside returns a part of a WITH. It inserts rows of a task and a value in another table, for the
// tasks in the table named added. They are in the next two parameters.
func insertBeside(table, column, sqlType string, params *parameters) string {
	// IS TRUE keeps the subquery from becoming a join, so that it is hashed.
	return `, ` + table + ` AS (INSERT INTO {schema}.` + table + ` (task, ` + column + `) SELECT * FROM (
		SELECT unnest(` + params.next("uuid[]") + `) AS task, unnest(` + params.next(sqlType+"[]") + `)) given
		WHERE (task IN (SELECT id FROM added)) IS TRUE)`
}

// batchShape is all that the text of a batch's insert depends on. Its parameters are an array or a value for each
// field, then the number of records or else the number of each one's change, then any tags, then any payloads
// that are kept apart, and then any arrival.
type batchShape struct {
	fields fieldSet
	shared fieldSet // see sharing.go
	tags   bool

	// An insert for Apply leaves out the records of the changes that were refused. Any other leaves out
	// those whose keys are held, and then sets belfry.refused.
	forApply bool

	// arrival says that the records have one group and priority, so that the server need not sort them to sum up.
	arrival bool
}

func (shape batchShape) Compose() string {
	var params parameters
	var given, values []string
	for f := range shape.fields.all {
		if shape.shared.has(f.name) {
			values = append(values, params.next(f.sqlType)+` AS `+f.name)
		} else {
			given = append(given, `unnest(`+params.next(f.sqlType+"[]")+`) AS `+f.name)
			values = append(values, f.stored(f.name))
		}
	}
	filter, count := "", ""
	if shape.forApply {
		given = append(given, `unnest(`+params.next("int4[]")+`) AS change`)
		filter = ` WHERE ` + notRefused
	} else {
		count = params.next("int8")
	}
	rows := `SELECT ` + strings.Join(values, ", ") + ` FROM (SELECT ` + strings.Join(given, ", ") + `) given` + filter
	hasKeys := shape.fields.has("key") && !shape.forApply
	if hasKeys && shape.fields.has("position") { // see inOrderOfKeys
		rows = `SELECT * FROM (` + rows + ` OFFSET 0) numbered ORDER BY kind COLLATE "C", key`
	}
	if hasKeys {
		rows += skipHeldKeys
	}

	var beside string
	if shape.tags {
		beside += insertBeside("belfry_task_tags", "tag", "int8", &params)
	}
	if shape.fields.has("payload_size") {
		beside += insertBeside("belfry_task_payloads", "data", "bytea", &params)
	}
	returned, note := `id, `+arrivalColumns(leftNoPhase), noteArrivals("added")
	if shape.arrival {
		returned, note = `id`, noteOneArrival(&params)
	}
	text := `WITH added AS (INSERT INTO {schema}.belfry_tasks (` + strings.Join(shape.fields.names(), ", ") + `) ` + rows + `
		RETURNING ` + returned + `)` + beside
	if shape.forApply {
		return text + ` ` + note
	}
	return text + `, noted AS (` + note + `) SELECT set_config('belfry.refused', '0', true) FROM added HAVING count(*) < ` + count
}

var keyField, positionField = fieldsNamed("key"), fieldsNamed("position")

// inOrderOfKeys sorts records as every insert must take their keys, so that no two inserts deadlock. Positions
// follow the order of submission, so where records need them the server numbers first, and then sorts.
func inOrderOfKeys(records []*record, fields fieldSet) []*record {
	if fields&keyField == 0 || fields&positionField != 0 {
		return records
	}
	return slices.SortedFunc(slices.Values(records), func(a, b *record) int {
		return cmp.Or(strings.Compare(a.Kind, b.Kind), strings.Compare(a.Key, b.Key))
	})
}

// insertBatch returns the statement that inserts the records. For Apply, changes has the number of
// each one's change, and otherwise it is nil.
func insertBatch(records []*record, changes pgtype.FlatArray[int32]) statement {
	fields := insertable.neededBy(records) | withoutDefault
	if changes == nil {
		records = inOrderOfKeys(records, fields)
	}
	tags, tasks := tagRows(records)
	arrivals := sumUp(records)
	shape := batchShape{
		fields: fields, shared: newTasksShare.among(records),
		tags: len(tags) > 0, forApply: changes != nil, arrival: len(arrivals) == 1,
	}
	args := shape.fields.appendArrays(make([]any, 0, 24), records, shape.shared)
	if shape.forApply {
		args = append(args, changes)
	} else {
		args = append(args, int64(len(records)))
	}
	if shape.tags {
		args = append(args, tasks, tags)
	}
	owners, payloads := payloadRows(records)
	if len(payloads) > 0 {
		args = append(args, owners, payloads)
	}
	if shape.arrival {
		args = append(args, arrivals[0].Queue, arrivals[0].Kind)
		args = append(args, arrivals[0].values()...)
	}
	return statement{sql: sqlstore.TextOf(shape), args: args}
}

// singleShape is all that the text of one record's insert depends on. That is for a caller's transaction,
// where every part of the statement costs the caller time, so whatever the shape implies is a constant.
//
// The statement searches nothing, and so needs no settings. It returns the transaction's ID, or no row
// if the key is held.
type singleShape struct {
	fields fieldSet
	tags   bool
}

func (shape singleShape) Compose() string {
	value := map[string]string{"ready": "false", "format": "0", "priority": "0", "state": "1", "reason": "0", "rank": "0", "wake_at": "NULL"}
	var params parameters
	for f := range shape.fields.all {
		value[f.name] = "true"
		if f.sqlType != "bool" {
			value[f.name] = params.next(f.sqlType)
		}
	}
	var values []string
	columns := shape.fields | withoutDefault
	for f := range columns.all {
		values = append(values, f.stored(value[f.name]))
	}

	ready := []string{value["reason"], "NULL", "NULL", "NULL"}
	if shape.fields.has("ready") {
		ready = []string{"1", value["priority"], value["priority"], value["rank"]}
	}
	change := strings.Join(slices.Concat([]string{leftNoPhase, "1", value["queue"], value["kind"], value["state"]}, ready, []string{value["wake_at"]}), ", ")

	text := `WITH added AS (INSERT INTO {schema}.belfry_tasks (` + strings.Join(columns.names(), ", ") + `) VALUES (` + strings.Join(values, ", ") + `)`
	ifAdded := ""
	if shape.fields.has("key") {
		text += skipHeldKeys + ` RETURNING true`
		ifAdded = ` FROM added`
	}
	text += `)`
	if shape.tags {
		text += `, tags AS (INSERT INTO {schema}.belfry_task_tags SELECT unnest(` + params.next("int8[]") + `), ` + value["id"] + ifAdded + `)`
	}
	if shape.fields.has("payload_size") {
		text += `, payload AS (INSERT INTO {schema}.belfry_task_payloads SELECT ` + value["id"] + `, ` + params.next("bytea") + ifAdded + `)`
	}
	return text + ` INSERT INTO ` + changeColumns + ` SELECT ` + change + ifAdded + ` RETURNING xid::text`
}

func insertSingle(r *record) statement {
	records := []*record{r}
	tags, _ := tagRows(records)
	shape := singleShape{fields: insertable.neededBy(records), tags: len(tags) > 0}
	args := (shape.fields &^ flags).appendValues(make([]any, 0, 12), new(sqlstore.Codec), r)
	if shape.tags {
		args = append(args, tags)
	}
	if hasPayloadApart(r) {
		args = append(args, r.Payload)
	}
	return statement{sql: sqlstore.TextOf(shape), args: args}
}
