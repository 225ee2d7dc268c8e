package sqlite

import (
	"database/sql"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// columns is the select list that scanner reads, to be completed by selecting.
const columns = `id, kind, queue, owner, key, spec, notes, priority, version, state, ready, attempt, token,
	created_at, run_at, deadline, started_at, finished_at, expires_at, wake_at, {payload}, {checkpoint}, {result}`

func selecting(query string, parts workload.Parts) string {
	return sqlstore.Parts(query, `(SELECT payload FROM "{prefix}task_payloads" WHERE task = n)`, parts)
}

// scanner collects records.
type scanner struct {
	records []workload.Record
	codec   sqlstore.Codec
}

// all reads the rows of a query for the columns.
func (s *scanner) all(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	// Scanning into typed variables would format each number as text, and parse it again.
	var row [23]any
	var into [len(row)]any
	for i := range row {
		into[i] = &row[i]
	}
	for rows.Next() {
		if err := rows.Scan(into[:]...); err != nil {
			return err
		}
		r := workload.Record{
			Priority: int(integer(row[7])), Version: integer(row[8]), State: workload.State(integer(row[9])),
			Ready: integer(row[10]) != 0, Attempt: int(integer(row[11])), Token: uint64(integer(row[12])),
			CreatedAt: moment(row[13]), RunAt: moment(row[14]), Deadline: moment(row[15]), StartedAt: moment(row[16]),
			FinishedAt: moment(row[17]), ExpiresAt: moment(row[18]), WakeAt: moment(row[19]),
			Payload: blob(row[20]), Checkpoint: blob(row[21]), Result: blob(row[22]),
		}
		s.codec.Decode(&r, &sqlstore.Raw{
			ID: blob(row[0]), Kind: blob(row[1]), Queue: blob(row[2]), Owner: blob(row[3]),
			Key: blob(row[4]), Spec: blob(row[5]), Notes: blob(row[6]),
		})
		s.records = append(s.records, r)
	}
	return rows.Err()
}

func integer(value any) int64 {
	n, _ := value.(int64)
	return n
}

func blob(value any) []byte {
	if text, ok := value.(string); ok {
		return []byte(text)
	}
	data, _ := value.([]byte)
	return data
}

func moment(value any) time.Time {
	if n, ok := value.(int64); ok {
		return time.UnixMicro(n)
	}
	return time.Time{}
}

// These make parameters, with NULL for what is not set.

func micros(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMicro()
}

func orNull(data []byte) any {
	if data == nil {
		return nil
	}
	return data
}

func idOf(id workload.TaskID) []byte {
	b := sqlstore.ID(id)
	return b[:]
}
