package postgres

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload"
)

// COPY takes two more round trips than an INSERT, and makes up for them from about here.
const (
	copyRows  = 500
	copyBytes = 256 << 10
)

// Insert copies a large batch in, if it has no keys to look after.
func (s *taskStore) Insert(ctx context.Context, all []record) ([]workload.TaskID, error) {
	size := 0
	for i := range all {
		size += len(all[i].Payload)
	}
	if len(all) < copyRows && size < copyBytes || slices.ContainsFunc(all, func(r record) bool { return r.Key != "" }) {
		return s.records.Insert(ctx, all)
	}
	var codec sqlstore.Codec
	var row []any
	rows := pgx.CopyFromSlice(len(all), func(i int) ([]any, error) {
		r := &all[i]
		row = append(row[:0], uuid(r.ID), r.Kind, r.Queue, nil, int64(r.Priority), r.CreatedAt, codec.Spec(r), r.Version, r.Ready,
			orNull(r.RunAt), orNull(r.Deadline), orNull(r.WakeAt), r.Payload)
		return row, nil
	})
	notice := workload.InsertNotice(all)
	err := s.db.use(ctx, ordinaryLane, func(ctx context.Context, conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, begin+";"+syncCommit); err != nil {
			return err
		}
		if _, err := conn.CopyFrom(ctx, pgx.Identifier{s.db.schema, "belfry_tasks"}, strings.Split(newColumns, ", "), rows); err != nil {
			return err
		}
		var b pgx.Batch
		announce := s.db.announce(s.db.origin, notice)
		b.Queue(announce.sql, announce.args...)
		b.Queue("COMMIT")
		return conn.SendBatch(ctx, &b).Close()
	})
	if err != nil {
		return nil, wrap(err)
	}
	s.listeners.Notify(notice)
	return column(all, func(r *record) workload.TaskID { return r.ID }), nil
}

func orNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t
}
