package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	ofPartition = ` FROM {schema}.belfry_tasks WHERE partition = q.partition AND queue = q.queue`

	// placeInPartition is the last column of the index belfry_tasks_partition.
	placeInPartition = `(CASE WHEN ready OR state = 2 THEN 0 ELSE position END)`

	// waitingPlaces is followed by a comparison. The task that has an ordered partition's turn waits at a
	// negative place, and the active ones lie between that and the others.
	waitingPlaces = `SELECT ctid, ` + placeInPartition + ` AS place` + ofPartition + ` AND q.ordered AND state < 3 AND ` + placeInPartition

	smallPayloadIfInLine = `CASE WHEN q.ordered AND state = 1 AND NOT ready AND (octet_length(payload) > ` + smallBytes + `) IS NOT TRUE
		THEN ` + payloadOfRow + ` END AS payload`

	// The kinds are found from the back of the index, where no dead entries lie.
	selectPartitions = `SELECT t.*, i FROM unnest($1::text[], $2::text[], $3::bool[], $4::int8[]) WITH ORDINALITY AS q (queue, partition, ordered, most, i),
	LATERAL (
		SELECT ctid` + ofPartition + ` AND state < 3 AND ` + placeInPartition + ` = 0
		UNION ALL
		(SELECT ctid FROM (
			(` + waitingPlaces + ` < 0 ORDER BY place LIMIT q.most) UNION ALL (` + waitingPlaces + ` > 0 ORDER BY place LIMIT q.most)) waiting
		ORDER BY place LIMIT q.most)
		UNION ALL
		(WITH RECURSIVE kinds (kind) AS (
			(SELECT kind` + ofPartition + ` AND NOT q.ordered AND reason = 4 ` + lastHeld + `)
			UNION ALL
			SELECT (SELECT kind` + ofPartition + ` AND reason = 4 AND kind < kinds.kind ` + lastHeld + `) FROM kinds WHERE kind IS NOT NULL)
		SELECT held.ctid FROM kinds, LATERAL (
			SELECT ctid` + ofPartition + ` AND reason = 4 AND kind = kinds.kind ORDER BY priority DESC, position LIMIT q.most) held)
		OFFSET 0) found,
	LATERAL (SELECT ` + fixedColumns + `, ` + smallPayloadIfInLine + `, NULL::bytea AS checkpoint, NULL::bytea AS result FROM {schema}.belfry_tasks WHERE ctid = found.ctid LIMIT 1) t`

	lastHeld = `ORDER BY kind DESC, priority, position DESC LIMIT 1`
)

func (s *taskStore) Partitions(ctx context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	type query = driver.PartitionQuery
	partitions := make([]driver.Partition, len(queries))
	keys := column(queries, func(q *query) driver.EntryKey { return driver.PartitionKey(q.Queue, q.Partition) })
	tasks := statement{
		sql: selectPartitions,
		args: []any{
			column(queries, func(q *query) string { return q.Queue }),
			column(queries, func(q *query) string { return q.Partition }),
			column(queries, func(q *query) bool { return q.Ordered }),
			column(queries, func(q *query) int64 { return int64(q.Limit) }),
		},
		each: eachRecord(func(i int, r *record) {
			p := &partitions[i]
			if r.State == driver.Running || r.Reason == driver.Ready {
				p.Active = append(p.Active, *r)
			} else {
				p.Waiting = append(p.Waiting, *r)
			}
		}),
	}

	var now time.Time
	var b pgx.Batch
	b.Queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") // so that the entries and the tasks agree
	s.queueLookups(&b)
	s.queue(&b, readEntries(keys, func(i int) *driver.Entry { return &partitions[i].Entry }), tasks, readClock(&now))
	b.Queue("COMMIT")
	err := s.send(ctx, &b)
	return partitions, now, err
}
