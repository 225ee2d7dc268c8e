package postgres

import (
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// deleteFrom returns a statement that deletes from a table the rows that meet a condition, for each of
// the rows given whose change stands.
func deleteFrom(table, given, condition string) string {
	return `DELETE FROM {schema}.` + table + ` WHERE ctid = ANY (ARRAY(
		SELECT found.ctid FROM ` + given + `, LATERAL (SELECT ctid FROM {schema}.` + table + ` WHERE ` + condition + ` OFFSET 0) found
		WHERE ` + notRefused + `))`
}

var (
	// A trigger deletes their logs and tags, and notes the change in the counts.
	deleteTasks = deleteFrom("belfry_tasks", `unnest($1::int4[], $2::uuid[]) given (change, task)`, `id = given.task`)

	deleteLogs     = deleteFrom("belfry_task_logs", `unnest($1::int4[], $2::uuid[]) given (change, task)`, `task = given.task`)
	deleteLogItems = deleteFrom("belfry_task_logs", `unnest($1::int4[], $2::uuid[], $3::text[], $4::int8[]) given (change, task, log, item)`,
		`task = given.task AND log = given.log AND item = given.item`)

	// A mark that is locked is being deleted by another.
	deleteMarks = deleteFrom("belfry_task_marks", `unnest($1::int4[], $2::int8[]) given (change, id)`, `id = given.id FOR UPDATE SKIP LOCKED`)

	// The row of a queue stays, since many transactions at once check that it has no entry.
	deleteAbsentEntries = `DELETE FROM {schema}.belfry_entries WHERE ctid = ANY (ARRAY(
		SELECT found.ctid FROM ` + entryChecks + `, LATERAL (SELECT ctid` + givenEntry + ` AND version = 0 OFFSET 0) found))`
)

func (a *application) deleteTasks(deletes []inChange[driver.Delete]) {
	if len(deletes) > 0 {
		a.add(deleteTasks, changeNumbers(deletes), fieldOf(deletes, func(d *driver.Delete) pgtype.UUID { return uuid(d.ID) }))
	}
}

func (a *application) insertTasks(inserts []inChange[record]) {
	for part := range chunks(inserts, func(in *inChange[record]) int { return sizeOfParts(in.item) }) {
		records := column(part, func(in *inChange[record]) *record { return in.item })
		a.statements = append(a.statements, insertBatch(records, changeNumbers(part)))
	}
}

const appendToLogs = `INSERT INTO {schema}.belfry_task_logs (task, log, item, attempt, written_at, data)
	SELECT task, log, CASE WHEN item < 0 THEN {schema}.belfry_next_number() ELSE item END, attempt, written_at, data
	FROM (SELECT unnest($1::int4[]) AS change, unnest($2::uuid[]) AS task, unnest($3::text[]) AS log, unnest($4::int8[]) AS item,
		unnest($5::int8[]) AS attempt, unnest($6::timestamptz[]) AS written_at, unnest($7::bytea[]) AS data) given
	WHERE ` + notRefused + ` ON CONFLICT DO NOTHING`

func (a *application) changeLogs() {
	taskOf := func(k *driver.LogKey) pgtype.UUID { return uuid(k.Task) }
	removes := gather(a.changes, func(c *driver.Change) []driver.LogKey { return c.Removes })
	whole := only(removes, func(k inChange[driver.LogKey]) bool { return k.item.Log == "" })
	if len(whole) > 0 {
		a.add(deleteLogs, changeNumbers(whole), fieldOf(whole, taskOf))
	}
	items := only(removes, func(k inChange[driver.LogKey]) bool { return k.item.Log != "" })
	if len(items) > 0 {
		a.add(deleteLogItems, changeNumbers(items), fieldOf(items, taskOf),
			fieldOf(items, func(k *driver.LogKey) string { return k.Log }),
			fieldOf(items, func(k *driver.LogKey) int64 { return k.Index }))
	}

	appends := gather(a.changes, func(c *driver.Change) []driver.LogItem { return c.Appends })
	for part := range chunks(appends, func(in *inChange[driver.LogItem]) int { return len(in.item.Data) }) {
		a.add(appendToLogs,
			changeNumbers(part),
			fieldOf(part, func(item *driver.LogItem) pgtype.UUID { return uuid(item.Task) }),
			fieldOf(part, func(item *driver.LogItem) string { return item.Log }),
			fieldOf(part, func(item *driver.LogItem) int64 { return item.Index }),
			fieldOf(part, func(item *driver.LogItem) int64 { return int64(item.Attempt) }),
			fieldOf(part, func(item *driver.LogItem) pgtype.Timestamptz { return timestamp(item.At) }),
			fieldOf(part, func(item *driver.LogItem) []byte { return item.Data }))
	}
}

// carriedOver is [driver.Rate.CarryOver], from the stored entry e to the given one.
const carriedOver = `CASE WHEN (e.rate_interval, e.rate_burst) = (given.rate_interval, given.rate_burst) THEN e.paid_until
	WHEN 0 IN (given.rate_interval, e.rate_interval, e.paid_until) THEN 0
	ELSE greatest(` + nowInNanos + `, least(e.paid_until, ` + nowInNanos + `) + given.rate_interval * greatest(0, given.rate_burst - e.rate_burst
		+ least(greatest(e.paid_until - ` + nowInNanos + `, 0)::numeric / e.rate_interval, e.rate_burst))) END`

const updateEntries = `WITH written AS (
		UPDATE {schema}.belfry_entries e SET version = given.version, group_name = coalesce(given.group_name, ''), wake_at = given.wake_at,
			closed = given.closed, concurrency = given.concurrency, rate_interval = given.rate_interval, rate_burst = given.rate_burst,
			paid_until = ` + carriedOver + `, data = given.data
		FROM (SELECT unnest($1::int4[]) AS change, unnest($2::text[]) AS space, unnest($3::text[]) AS name, unnest($4::int8[]) AS version,
				unnest($5::text[]) AS group_name, unnest($6::timestamptz[]) AS wake_at, unnest($7::bool[]) AS closed,
				unnest($8::int8[]) AS concurrency, unnest($9::int8[]) AS rate_interval, unnest($10::int8[]) AS rate_burst,
				unnest($11::bytea[]) AS data) given,
			LATERAL (SELECT ctid` + givenEntry + ` LIMIT 1) stored
		WHERE e.ctid = stored.ctid AND ` + notRefused + `
		RETURNING e.space, e.wake_at)
	INSERT INTO {schema}.belfry_task_changes (space, first_wake) SELECT space, min(wake_at) FROM written WHERE wake_at IS NOT NULL GROUP BY space`

// writeEntries deletes an entry by writing an empty one, with version 0. It then removes the rows that
// have that version, among which are those that checkEntries made and that no change has filled.
func (a *application) writeEntries(writes []inChange[driver.EntryWrite], checks []inChange[driver.EntryCheck]) {
	entries := column(writes, func(w *inChange[driver.EntryWrite]) inChange[driver.Entry] {
		if w.item.Version == 0 {
			return inChange[driver.Entry]{w.change, &driver.Entry{EntryKey: w.item.EntryKey}}
		}
		return inChange[driver.Entry]{w.change, &w.item.Entry}
	})
	for part := range chunks(entries, func(e *inChange[driver.Entry]) int { return len(e.item.Data) }) {
		a.add(updateEntries,
			changeNumbers(part),
			fieldOf(part, func(e *driver.Entry) string { return e.Space }),
			fieldOf(part, func(e *driver.Entry) string { return e.Name }),
			fieldOf(part, func(e *driver.Entry) int64 { return e.Version }),
			fieldOf(part, func(e *driver.Entry) string { return e.Group }),
			fieldOf(part, func(e *driver.Entry) pgtype.Timestamptz { return timestamp(e.WakeAt) }),
			fieldOf(part, func(e *driver.Entry) bool { return e.Gate.Closed }),
			fieldOf(part, func(e *driver.Entry) int64 { return int64(e.Gate.Concurrency) }),
			fieldOf(part, func(e *driver.Entry) int64 { return int64(e.Gate.Rate.Interval) }),
			fieldOf(part, func(e *driver.Entry) int64 { return int64(e.Gate.Rate.Burst) }),
			fieldOf(part, func(e *driver.Entry) []byte { return e.Data }))
	}

	mayBeAbsent := only(writes, func(w inChange[driver.EntryWrite]) bool { return w.item.Expect == 0 || w.item.Version == 0 })
	leftOver := only(append(asChecks(mayBeAbsent), only(checks, expectsNone)...),
		func(c inChange[driver.EntryCheck]) bool { return c.item.Space != driver.QueueSpace })
	if len(leftOver) > 0 {
		a.add(deleteAbsentEntries, entryCheckArgs(leftOver)...)
	}
}

const insertMarks = `WITH added AS (
		INSERT INTO {schema}.belfry_task_marks (id, data)
		SELECT {schema}.belfry_next_number(), data FROM (
			SELECT data FROM unnest($1::int4[], $2::bytea[]) WITH ORDINALITY given (change, data, i) WHERE ` + notRefused + `
			GROUP BY data ORDER BY min(i)) firsts
		RETURNING id)
	INSERT INTO {schema}.belfry_task_changes (first_mark) SELECT min(id) FROM added HAVING count(*) > 0 RETURNING first_mark`

func addMarks(marks []inChange[driver.Mark]) statement {
	return statement{sql: insertMarks, args: []any{
		changeNumbers(marks),
		fieldOf(marks, func(m *driver.Mark) []byte { return m.Data }),
	}}
}

func (a *application) changeMarks() {
	done := gather(a.changes, func(c *driver.Change) []int64 { return c.DoneMarks })
	if len(done) > 0 {
		a.add(deleteMarks, changeNumbers(done), fieldOf(done, func(id *int64) int64 { return *id }))
	}
	marks := gather(a.changes, func(c *driver.Change) []driver.Mark { return c.Marks })
	if len(marks) > 0 {
		a.statements = append(a.statements, addMarks(marks))
	}
}
