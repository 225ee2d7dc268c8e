package postgres

import (
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

type record = driver.Record

// Expressions over a row of belfry_tasks.
const (
	reasonOfRow = `CASE WHEN ready THEN 1 WHEN state = 1 THEN coalesce(reason, 2) ELSE 0 END`

	// understood is the condition that this release may change the task.
	understood = `coalesce(format, 0) <= 0`

	smallBytes = `2000`

	// taskColumns is what a scanner reads, for a record without its parts.
	taskColumns  = fixedColumns + `, NULL::bytea AS payload, NULL::bytea AS checkpoint, NULL::bytea AS result`
	fixedColumns = `uuid_send(id) AS id, kind, queue, owner, coalesce(key, released_key) AS key, partition, uuid_send(parent) AS parent,
		spec, notes, priority, version, attempt, token, rank, state, position, nullif(format, 0) AS format, keep,
		CASE WHEN ready THEN 1 WHEN state = 1 THEN coalesce(reason, 2) END::int2 AS reason,
		CASE WHEN key IS NULL THEN NULL WHEN key_until_claim THEN 2 ELSE 1 END::int2 AS key_hold, octet_length(result) AS result_size,
		created_at, run_at, deadline, started_at, finished_at, expires_at, wake_at, prune_at`
)

// These stop compiling when driver.Format or driver.SmallBytes changes, which understood and smallBytes spell out.
var _, _ = [1]struct{}{}[driver.Format], [1]struct{}{}[driver.SmallBytes-2000]

// columnsWith is taskColumns with the given parts.
func columnsWith(parts driver.Parts) string {
	payload, checkpoint := "NULL::bytea", "NULL::bytea"
	if parts&driver.WithPayload != 0 {
		payload = payloadOfRow
	}
	if parts&driver.WithCheckpoint != 0 {
		checkpoint = "checkpoint"
	}
	return fixedColumns + ", " + payload + " AS payload, " + checkpoint + " AS checkpoint, " + resultColumn(parts) + " AS result"
}

func resultColumn(parts driver.Parts) string {
	switch {
	case parts&driver.WithResult != 0:
		return "result"
	case parts&driver.WithSmallResult != 0:
		return "CASE WHEN octet_length(result) <= " + smallBytes + " THEN result END"
	}
	return "NULL::bytea"
}

// scanner turns rows into records.
type scanner struct {
	records []record // those that collect has read

	codec   sqlstore.Codec
	current record
	raw     sqlstore.Raw
	into    []any

	// The record has other types for these, and zero for NULL.
	token                         int64
	state                         int16
	format, keep, reason, keyHold zeronull.Int2
	resultSize                    zeronull.Int4

	tid pgtype.TID // only a claim reads this
}

// newScanner returns one for rows of taskColumns, followed by any extra columns.
func newScanner(extra ...any) *scanner {
	s := new(scanner)
	r, raw := &s.current, &s.raw
	s.into = append([]any{
		borrowed{&raw.ID}, borrowed{&raw.Kind}, borrowed{&raw.Queue}, borrowed{&raw.Owner}, borrowed{&raw.Key},
		borrowed{&raw.Partition}, borrowed{&raw.Parent}, borrowed{&raw.Spec}, borrowed{&raw.Notes},
		&r.Priority, &r.Version, &r.Attempt, &s.token, &r.Rank, &s.state, (*zeronull.Int8)(&r.Position),
		&s.format, &s.keep, &s.reason, &s.keyHold, &s.resultSize,
		nullable(&r.CreatedAt), nullable(&r.RunAt), nullable(&r.Deadline), nullable(&r.StartedAt),
		nullable(&r.FinishedAt), nullable(&r.ExpiresAt), nullable(&r.WakeAt), nullable(&r.PruneAt),
		&r.Payload, &r.Checkpoint, &r.Result,
	}, extra...)
	return s
}

// scan reads a row into s.current.
func (s *scanner) scan(row pgx.Row) error {
	if err := row.Scan(s.into...); err != nil {
		return err
	}
	r := &s.current
	r.Token, r.State, r.Reason = uint64(s.token), driver.State(s.state), driver.Reason(s.reason)
	r.KeyHold, r.Keep = driver.KeyHold(s.keyHold), driver.Keep(s.keep)
	r.Format, r.ResultSize = int(s.format), int(s.resultSize)
	r.Row = rowOfTID(s.tid)
	s.codec.Decode(r, &s.raw)
	return nil
}

// collect adds a row to s.records.
func (s *scanner) collect(row pgx.Row) error {
	if err := s.scan(row); err != nil {
		return err
	}
	if len(s.records) == cap(s.records) { // records are large, and append would copy them too often
		s.records = slices.Grow(s.records, 3*len(s.records))
	}
	s.records = append(s.records, s.current)
	return nil
}

// eachRecord returns a statement's each, for rows that end with the number of the query that they
// answer. The server counts those from 1, and found gets an index.
func eachRecord(found func(i int, r *record)) func(pgx.Row) error {
	var number int
	s := newScanner(&number)
	return func(row pgx.Row) error {
		if err := s.scan(row); err != nil {
			return err
		}
		found(number-1, &s.current)
		return nil
	}
}

// rowOfTID and tidOfRow convert between a ctid and a record's Row.
func rowOfTID(tid pgtype.TID) uint64 { return uint64(tid.BlockNumber)<<16 | uint64(tid.OffsetNumber) }

func tidOfRow(row uint64) pgtype.TID {
	return pgtype.TID{BlockNumber: uint32(row >> 16), OffsetNumber: uint16(row), Valid: true}
}

// borrowed scans a column without copying it, so the bytes are good until the next row.
type borrowed struct{ to *[]byte }

func (b borrowed) ScanBytes(data []byte) error {
	*b.to = data
	return nil
}

// Scan is for database/sql.
func (b borrowed) Scan(value any) error {
	if text, ok := value.(string); ok {
		value = []byte(text)
	}
	*b.to, _ = value.([]byte)
	return nil
}

// nullable scans NULL as the zero time.
func nullable(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }
