package postgres

import (
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// This file has the ways to note in belfry_task_changes that tasks have arrived in a phase.
const (
	changeColumns = `{schema}.belfry_task_changes
		(left_phase, tasks, queue, kind, state, reason, highest_priority, lowest_priority, first_rank, first_wake)`

	leftNoPhase = `NULL::int2` // as with a new task
	readyPhase  = `11`         // the phaseNumber of a task that is queued and ready
)

// arrivalColumns is what must be known of a row that has been written, given the phase that it has left.
func arrivalColumns(leftPhase string) string {
	return leftPhase + ` AS left_phase, 1 AS tasks, state, ` + reasonOfRow + ` AS reason, queue, kind,
		CASE WHEN ready THEN priority END AS priority, CASE WHEN ready THEN rank END AS rank, wake_at`
}

// noteArrivals sums up rows of arrivalColumns in belfry_task_changes.
func noteArrivals(rows string) string {
	return `INSERT INTO ` + changeColumns + `
		SELECT left_phase, sum(tasks), queue, kind, state, reason, max(priority), min(priority), min(rank), min(wake_at)
		FROM ` + rows + ` GROUP BY left_phase, state, reason, queue, kind, ` + priorityClass
}

// noteOneArrival is noteArrivals for the new tasks in the table named added, given their queue, their kind and [arrival.values].
func noteOneArrival(params *parameters) string {
	values := params.next("text") + `, ` + params.next("text") + `, ` + arrivalParams(params)
	return `INSERT INTO ` + changeColumns + ` SELECT ` + leftNoPhase + `, count(*), ` + values + ` FROM added HAVING count(*) > 0`
}

// arrival sums up records of one group and priority, which spares the server that work.
type arrival struct {
	driver.Group
	priority int
	tasks    int64
	rank     int64
	wakeAt   time.Time
}

func arrivalOf(r *record) *arrival {
	return &arrival{Group: r.Group(), priority: r.Priority, tasks: 1, rank: r.Rank, wakeAt: r.WakeAt}
}

// sumUp returns an arrival for each run of neighbours.
func sumUp(records []*record) (all []arrival) {
	for _, r := range records {
		if len(all) == 0 || all[len(all)-1].Group != r.Group() || all[len(all)-1].priority != r.Priority {
			all = append(all, *arrivalOf(r))
			continue
		}
		a := &all[len(all)-1]
		a.tasks, a.rank, a.wakeAt = a.tasks+1, min(a.rank, r.Rank), driver.Earliest(a.wakeAt, r.WakeAt)
	}
	return all
}

func (a *arrival) ifReady(n int64) pgtype.Int8 {
	return pgtype.Int8{Int64: n, Valid: a.Reason == driver.Ready}
}

// values returns those of changeColumns from the state on.
func (a *arrival) values() []any {
	priority := a.ifReady(int64(a.priority))
	return []any{int16(a.State), int16(a.Reason), priority, priority, a.ifReady(a.rank), timestamp(a.wakeAt)}
}

// arrivalParams lists the parameters that take [arrival.values].
func arrivalParams(params *parameters) string {
	var list []string
	for _, sqlType := range []string{"int2", "int2", "int8", "int8", "int8", "timestamptz"} {
		list = append(list, params.next(sqlType))
	}
	return strings.Join(list, ", ")
}

var noteCopiedArrivals = noteArrivals(`(SELECT ` + leftNoPhase + ` AS left_phase, unnest($1::int8[]) AS tasks, unnest($2::int2[]) AS state,
	unnest($3::int2[]) AS reason, unnest($4::text[]) AS queue, unnest($5::text[]) AS kind, unnest($6::int8[]) AS priority,
	unnest($7::int8[]) AS rank, unnest($8::timestamptz[]) AS wake_at) copied`)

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
