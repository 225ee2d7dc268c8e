package postgres

import (
	"iter"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// How records become parameters, and rows become records.

// columns is the select list that scanner reads, to be completed by selecting.
const (
	fixedColumns = `uuid_send(id), kind, queue, owner, key, spec, notes, priority, version, state, ready, attempt, token,
		created_at, run_at, deadline, started_at, finished_at, expires_at, wake_at`
	columns = fixedColumns + `, {payload}, {checkpoint}, {result}`
)

func selecting(query string, parts workload.Parts) string {
	return sqlstore.Parts(query, "payload", parts)
}

// scanner collects records.
type scanner struct {
	records []workload.Record

	codec  sqlstore.Codec
	record workload.Record
	raw    sqlstore.Raw
	state  int16
	token  int64
	into   []any
}

// newScanner returns one for rows of the columns, followed by any extra ones.
func newScanner(extra ...any) *scanner {
	s := new(scanner)
	r, raw := &s.record, &s.raw
	s.into = append([]any{
		borrowed{&raw.ID}, borrowed{&raw.Kind}, borrowed{&raw.Queue}, borrowed{&raw.Owner}, borrowed{&raw.Key},
		borrowed{&raw.Spec}, borrowed{&raw.Notes}, &r.Priority, &r.Version, &s.state, &r.Ready, &r.Attempt, &s.token,
		nullable(&r.CreatedAt), nullable(&r.RunAt), nullable(&r.Deadline), nullable(&r.StartedAt),
		nullable(&r.FinishedAt), nullable(&r.ExpiresAt), nullable(&r.WakeAt), &r.Payload, &r.Checkpoint, &r.Result,
	}, extra...)
	return s
}

func (s *scanner) scan(row pgx.Row) error {
	if err := row.Scan(s.into...); err != nil {
		return err
	}
	s.record.State, s.record.Token = workload.State(s.state), uint64(s.token)
	s.codec.Decode(&s.record, &s.raw)
	if len(s.records) == cap(s.records) { // records are large, and append would copy them too often
		s.records = slices.Grow(s.records, 3*len(s.records))
	}
	s.records = append(s.records, s.record)
	return nil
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

func nullable(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }

func timestamp(t time.Time) pgtype.Timestamptz {
	return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()}
}

func uuid(id workload.TaskID) pgtype.UUID { return pgtype.UUID{Bytes: sqlstore.ID(id), Valid: true} }

// chunks splits a batch into parts that make statements of a bearable size, and yields each with
// its offset.
func chunks[T any](all []T, size func(*T) int) iter.Seq2[int, []T] {
	const maxRows, maxBytes = 5000, 4 << 20
	return func(yield func(int, []T) bool) {
		start, bytes := 0, 0
		for i := range all {
			if bytes += size(&all[i]); bytes >= maxBytes || i+1-start == maxRows || i+1 == len(all) {
				if !yield(start, all[start:i+1]) {
					return
				}
				start, bytes = i+1, 0
			}
		}
	}
}

// column returns one field of each item.
func column[T, F any](items []T, field func(*T) F) pgtype.FlatArray[F] {
	values := make([]F, len(items))
	for i := range items {
		values[i] = field(&items[i])
	}
	return values
}

// sparse is column for a field that is mostly unset.
func sparse[T any](items []T, field func(*T) []byte) pgtype.FlatArray[[]byte] {
	return column(trimNulls(items, func(item *T) bool { return field(item) == nil }), field)
}

// times is sparse for a time.
func times[T any](items []T, field func(*T) time.Time) pgtype.FlatArray[pgtype.Timestamptz] {
	items = trimNulls(items, func(item *T) bool { return field(item).IsZero() })
	return column(items, func(item *T) pgtype.Timestamptz { return timestamp(field(item)) })
}

// trimNulls leaves out the NULLs at the end, since unnest pads the shorter arrays with those.
func trimNulls[T any](items []T, isNull func(*T) bool) []T {
	for len(items) > 0 && isNull(&items[len(items)-1]) {
		items = items[:len(items)-1]
	}
	return items
}
