package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// manyCompleted is the number of tasks from which a brief read saves more than a second round trip costs.
const manyCompleted = 200

// getBriefly is Get for [driver.BriefIfCompleted]. It reads the results of the tasks that have completed, which
// takes a third as long as their records would, and then any others whole.
func (r reader) getBriefly(ctx context.Context, ids []driver.TaskID, parts driver.Parts) ([]record, time.Time, error) {
	records := make([]record, len(ids))
	var now time.Time
	err := r.session.read(ctx, statement{
		sql: `SELECT i, t.* FROM unnest($1::uuid[]) WITH ORDINALITY AS wanted (task, i), LATERAL (
			SELECT ` + resultColumn(parts) + `, coalesce(octet_length(result), 0) FROM {schema}.belfry_tasks
			WHERE id = task AND (state = 3) IS TRUE LIMIT 1) t`,
		args: []any{column(ids, func(id *driver.TaskID) pgtype.UUID { return uuid(*id) })},
		each: func(row pgx.Row) error {
			var number, size int64
			var result []byte
			if err := row.Scan(&number, &result, &size); err != nil {
				return err
			}
			records[number-1] = record{ID: ids[number-1], State: driver.Completed, Result: result, ResultSize: int(size)}
			return nil
		},
	}, readClock(&now))

	var places []int
	for i := range records {
		if records[i].State == 0 {
			places = append(places, i)
		}
	}
	if err != nil || len(places) == 0 {
		return records, now, err
	}
	others, now, err := r.Get(ctx, column(places, func(i *int) driver.TaskID { return ids[*i] }), parts&^driver.BriefIfCompleted)
	for j := range others {
		records[places[j]] = others[j]
	}
	return records, now, err
}
