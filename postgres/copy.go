package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/internal/sqlstore"
)

// COPY takes more round trips than an INSERT, and makes up for them from about here.
const (
	copyRows  = 500
	copyBytes = 256 << 10
)

// worthCopying reports whether COPY is the better way to insert records that hold no keys.
func worthCopying(records []*record) bool {
	bytes := 0
	for _, r := range records {
		bytes += sizeOfParts(r)
	}
	return (len(records) >= copyRows || bytes >= copyBytes) && !slices.ContainsFunc(records, sqlstore.NeedsPosition)
}

const selectSecured = `SELECT bool_or(row_security_active(format('%I.%I', $1::text, name)))
	FROM unnest(ARRAY['belfry_tasks', 'belfry_task_tags', 'belfry_task_payloads']) name`

// copyIn inserts with COPY, unless row-level security applies to the tables, which COPY does not support.
func (s *taskStore) copyIn(ctx context.Context, in *insertion) error {
	return s.failure(s.db.use(ctx, laneOf(ctx), func(ctx context.Context, conn *pgx.Conn) error {
		var secured bool
		var opening pgx.Batch
		s.queueBegin(&opening)
		opening.Queue(selectSecured, s.db.schema).QueryRow(scanInto(&secured))
		if err := conn.SendBatch(ctx, &opening).Close(); err != nil {
			return err
		}

		var closing pgx.Batch
		if secured {
			s.queue(&closing, in.statements()...)
		} else {
			if err := copyRecords(ctx, conn, s.db.schema, in.records); err != nil {
				return err
			}
			onlyMarks := insertion{marks: in.marks}
			s.queue(&closing, append(onlyMarks.statements(), noteCopied(in.records))...)
		}
		closing.Queue("COMMIT")
		return conn.SendBatch(ctx, &closing).Close()
	}))
}

func copyRecords(ctx context.Context, conn *pgx.Conn, schema string, records []*record) error {
	var row []any
	copyTo := func(table string, columns []string, rows int, appendRow func(i int) []any) error {
		if rows == 0 {
			return nil
		}
		_, err := conn.CopyFrom(ctx, pgx.Identifier{schema, table}, columns, pgx.CopyFromSlice(rows, func(i int) ([]any, error) {
			row = row[:0]
			row = appendRow(i)
			return row, nil
		}))
		return err
	}

	var codec sqlstore.Codec
	fields := insertable.neededBy(records) | withoutDefault
	err := copyTo("belfry_tasks", fields.names(), len(records), func(i int) []any { return fields.appendValues(row, &codec, records[i]) })
	if err != nil {
		return err
	}
	tags, tagged := tagRows(records)
	err = copyTo("belfry_task_tags", []string{"task", "tag"}, len(tags), func(i int) []any { return append(row, tagged[i], tags[i]) })
	if err != nil {
		return err
	}
	owners, payloads := payloadRows(records)
	return copyTo("belfry_task_payloads", []string{"task", "data"}, len(payloads), func(i int) []any { return append(row, owners[i], payloads[i]) })
}
