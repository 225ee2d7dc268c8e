package postgres

import (
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// arrival sums up new records of one group and priority, for belfry_task_changes.
type arrival struct {
	driver.Group
	priority int
	tasks    int64
	rank     int64
	wakeAt   time.Time
}

// sumUp returns an arrival for each run of neighbours.
func sumUp(records []*record) (all []arrival) {
	for _, r := range records {
		if len(all) == 0 || all[len(all)-1].Group != r.Group() || all[len(all)-1].priority != r.Priority {
			all = append(all, arrival{Group: r.Group(), priority: r.Priority, rank: r.Rank})
		}
		a := &all[len(all)-1]
		a.tasks, a.rank, a.wakeAt = a.tasks+1, min(a.rank, r.Rank), driver.Earliest(a.wakeAt, r.WakeAt)
	}
	return all
}

func (a *arrival) ifReady(n int64) pgtype.Int8 {
	return pgtype.Int8{Int64: n, Valid: a.Reason == driver.Ready}
}

// values returns those of changeColumns, but for the number of tasks.
func (a *arrival) values() []any {
	priority := a.ifReady(int64(a.priority))
	return []any{int16(a.State), int16(a.Reason), a.Queue, a.Kind, priority, priority, a.ifReady(a.rank), timestamp(a.wakeAt)}
}

var noteCopiedArrivals = noteArrivals(`(SELECT unnest($1::int8[]) AS tasks, unnest($2::int2[]) AS state, unnest($3::int2[]) AS reason,
	unnest($4::text[]) AS queue, unnest($5::text[]) AS kind, unnest($6::int8[]) AS priority, unnest($7::int8[]) AS rank,
	unnest($8::timestamptz[]) AS wake_at) copied`)

// noteCopied returns the statement that adds the records to belfry_task_changes.
func noteCopied(records []*record) statement {
	all := sumUp(records)
	return statement{sql: noteCopiedArrivals, args: []any{
		column(all, func(a *arrival) int64 { return a.tasks }),
		column(all, func(a *arrival) int16 { return int16(a.State) }),
		column(all, func(a *arrival) int16 { return int16(a.Reason) }),
		column(all, func(a *arrival) string { return a.Queue }),
		column(all, func(a *arrival) string { return a.Kind }),
		column(all, func(a *arrival) pgtype.Int8 { return a.ifReady(int64(a.priority)) }),
		column(all, func(a *arrival) pgtype.Int8 { return a.ifReady(a.rank) }),
		column(all, func(a *arrival) pgtype.Timestamptz { return timestamp(a.wakeAt) }),
	}}
}
