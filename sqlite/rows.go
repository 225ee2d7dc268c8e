package sqlite

import (
	"database/sql"
	"encoding/json"
	"strconv"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// The select lists for records. [recordReader] reads any beginning of queuedColumns, laterColumns and
// [partColumns], in that order.
const (
	// queuedColumns is what a claim has to read of a ready task, since it sets or knows the others. Of a task that
	// isPlain, it has to read only plainColumns.
	plainColumns  = `n, id, kind, spec, priority, rank, created_at`
	queuedColumns = plainColumns + `, key, freed_key, partition, parent, notes, format, key_until_claim, keep,
		attempt, token, position, run_at, deadline, wake_at`
	isPlain = `coalesce(key, freed_key, partition, parent, notes, run_at, deadline, wake_at, checkpoint) IS NULL
		AND format | key_until_claim | keep | attempt | token | position = 0`

	laterColumns = `queue, owner, version, state, reason, started_at, finished_at, expires_at, prune_at`

	recordColumns = queuedColumns + `, ` + laterColumns
)

const (
	longPayload = `(SELECT payload FROM "{prefix}task_long_payloads" WHERE task = n)`
	anyPayload  = `coalesce(short_payload, ` + longPayload + `)`
)

var (
	// knownFormat is the condition that this release may claim, wake or prune a task.
	knownFormat = `format <= ` + strconv.Itoa(driver.Format)

	smallBytes = strconv.Itoa(driver.SmallBytes)

	// smallPayload is NULL for a payload of more than those.
	smallPayload = `coalesce(short_payload, (SELECT payload FROM "{prefix}task_long_payloads" WHERE task = n AND length(payload) <= ` + smallBytes + `))`
)

// partColumns returns what follows recordColumns in a select list, to read the given parts.
func partColumns(parts driver.Parts) string {
	payload, checkpoint := "NULL", "NULL"
	if parts&driver.WithPayload != 0 {
		payload = anyPayload
	}
	if parts&driver.WithCheckpoint != 0 {
		checkpoint = "checkpoint"
	}
	return ", " + payload + ", " + checkpoint + ", " + resultColumn(parts) + ", length(result)"
}

func resultColumn(parts driver.Parts) string {
	switch {
	case parts&driver.WithResult != 0:
		return "result"
	case parts&driver.WithSmallResult != 0:
		return "iif(length(result) <= " + smallBytes + ", result, NULL)"
	}
	return "NULL"
}

// recordReader collects records from any number of queries.
type recordReader struct {
	records []driver.Record
	codec   sqlstore.Codec
}

// read adds the records that a query returns.
func (rr *recordReader) read(tx *txn, query string, args ...any) error {
	return tx.each(query, args, rr.add)
}

func (rr *recordReader) add(row row) { rr.records = append(rr.records, rr.decode(row)) }

// readOne adds the one record that a query returns, or the zero Record if it returns none.
func (rr *recordReader) readOne(tx *txn, query string, args ...any) error {
	rr.records = append(rr.records, driver.Record{})
	return tx.each(query, args, func(row row) {
		rr.records[len(rr.records)-1] = rr.decode(row)
	})
}

func (rr *recordReader) decode(row row) (r driver.Record) {
	r.Row = uint64(row.int64())
	raw := sqlstore.Raw{ID: row.bytes(), Kind: row.bytes(), Spec: row.bytes()}
	r.Priority, r.Rank, r.CreatedAt = row.int(), row.int64(), row.time()

	heldKey, freedKey := row.bytes(), row.bytes()
	raw.Partition, raw.Parent, raw.Notes, r.Format = row.bytes(), row.bytes(), row.bytes(), row.int()
	untilClaim := row.bool()
	r.Keep, r.Attempt, r.Token, r.Position = driver.Keep(row.int()), row.int(), uint64(row.int64()), row.int64()
	r.RunAt, r.Deadline, r.WakeAt = row.time(), row.time(), row.time()

	raw.Queue, raw.Owner = row.bytes(), row.bytes()
	r.Version, r.State, r.Reason = row.int64(), driver.State(row.int()), driver.Reason(row.int())
	r.StartedAt, r.FinishedAt, r.ExpiresAt, r.PruneAt = row.time(), row.time(), row.time(), row.time()

	r.Payload, r.Checkpoint, r.Result, r.ResultSize = row.bytes(), row.bytes(), row.bytes(), row.int()

	switch {
	case heldKey == nil:
		raw.Key, r.KeyHold = freedKey, driver.KeyFree
	case untilClaim:
		raw.Key, r.KeyHold = heldKey, driver.KeyHeldUntilClaim
	default:
		raw.Key, r.KeyHold = heldKey, driver.KeyHeld
	}
	rr.codec.Decode(&r, &raw)
	return r
}

// row is the values of a row that have not been taken yet. Each method takes one, and gives its type's
// zero value for NULL or past the end. Scanning into typed variables would be slower: database/sql
// formats most numbers as text, and parses them again.
type row []any

func (r *row) next() any {
	if len(*r) == 0 {
		return nil
	}
	value := (*r)[0]
	*r = (*r)[1:]
	return value
}

func (r *row) int64() int64 {
	n, _ := r.next().(int64)
	return n
}

func (r *row) int() int   { return int(r.int64()) }
func (r *row) bool() bool { return r.int64() != 0 }

func (r *row) string() string {
	text, _ := r.next().(string)
	return text
}

func (r *row) bytes() []byte { return asBytes(r.next()) }

func asBytes(value any) []byte {
	switch value := value.(type) {
	case []byte:
		return value
	case string:
		return []byte(value)
	}
	return nil
}

func (r *row) time() time.Time {
	if n, ok := r.next().(int64); ok {
		return time.UnixMicro(n)
	}
	return time.Time{}
}

// always makes a visitor for scanRows that goes on to the last row.
func always(visit func(row)) func(row) bool {
	return func(r row) bool {
		visit(r)
		return true
	}
}

// scanRows calls visit with each row until it returns false, and closes the rows. Each row is read
// into the same slice.
func scanRows(rows *sql.Rows, visit func(row) bool) error {
	defer rows.Close()
	var values, targets []any
	for rows.Next() {
		if values == nil {
			names, err := rows.Columns()
			if err != nil {
				return err
			}
			values, targets = make([]any, len(names)), make([]any, len(names))
			for i := range values {
				targets[i] = &values[i]
			}
		}
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if !visit(values) {
			return rows.Close()
		}
	}
	return rows.Err()
}

// The functions below make parameters, with NULL for what is not set.

func timeParam(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMicro()
}

func bytesParam(data []byte) any {
	if len(data) == 0 {
		return nil
	}
	return data
}

func textParam(text string) any {
	if text == "" {
		return nil
	}
	return text
}

func idParam(id driver.TaskID) any {
	if id == "" {
		return nil
	}
	b := sqlstore.ID(id)
	return b[:]
}

// listParam makes a parameter for json_each, since SQLite has no arrays.
func listParam[T ~string | int64](list []T) string {
	if len(list) == 0 {
		return "[]"
	}
	text, _ := json.Marshal(list) // strings and numbers always encode
	return string(text)
}

func heldKeyParam(r *driver.Record) any {
	if r.KeyHold == driver.KeyFree {
		return nil
	}
	return bytesParam([]byte(r.Key))
}

func freedKeyParam(r *driver.Record) any {
	if r.KeyHold != driver.KeyFree {
		return nil
	}
	return bytesParam([]byte(r.Key))
}

// inIDOrder returns the column in_id_order, which the schema explains.
func inIDOrder(r *driver.Record) bool {
	return r.Reason == driver.Ready && r.Priority == 0 && r.Rank >= 0 && uint64(r.Rank) == timeInID(r.ID)
}

func timeInID(id driver.TaskID) uint64 { return sqlstore.TimeInID(sqlstore.ID(id)) }

// now is the store's time, as precise as it is kept.
func now() time.Time { return time.Now().Truncate(time.Microsecond) }
