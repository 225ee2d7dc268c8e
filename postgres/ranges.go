package postgres

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/belfry-go/belfry/workload/driver"
)

// A readyRange is a part of the index of ready tasks that may have live rows: within one queue and kind,
// the tasks with a priority from highest down to lowest, from the given rank and ID on.
//
// That index is ordered by priority before rank, so each priority has dead entries at its own start, and
// one cursor would not do. Nearly always a range has a single priority, and a search goes straight to its
// first task. One that has several is called wide.
type readyRange struct {
	highest, lowest int64
	rank            int64
	id              [16]byte
}

// join returns a range that covers both.
func (r readyRange) join(other readyRange) readyRange {
	first := r
	if cmp.Or(cmp.Compare(other.rank, r.rank), bytes.Compare(other.id[:], r.id[:])) < 0 {
		first = other
	}
	return readyRange{max(r.highest, other.highest), min(r.lowest, other.lowest), first.rank, first.id}
}

// maxRanges bounds the ranges of a source whose tasks have many different priorities.
const maxRanges = 8

// joinRanges returns at most maxRanges ranges that do not overlap, and that cover all the given ones.
func joinRanges(ranges []readyRange) []readyRange {
	slices.SortFunc(ranges, func(a, b readyRange) int { return cmp.Compare(b.highest, a.highest) })
	var joined []readyRange
	for _, r := range ranges {
		last := len(joined) - 1
		if last >= 0 && (r.highest >= joined[last].lowest || len(joined) == maxRanges) {
			joined[last] = joined[last].join(r)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// Parts of statements whose first parameter is the cursors' snapshot.
const (
	// The tasks of one priority class share a row of belfry_task_changes, and so a range. Each priority
	// from -999 to 999 is a class. All higher ones are one class, and so are all lower ones, so that a
	// million different priorities do not make a million rows.
	priorityClass = `least(greatest(priority, -1000), 1000)`
	rangeClass    = `least(greatest(highest, -1000), 1000)`

	// newRanges has the ranges in which tasks have become ready since the snapshot.
	newRanges = `SELECT queue, kind, max(highest) AS highest, min(lowest) AS lowest, min(first_rank) AS rank, ` + lowestID + ` AS id
		FROM (SELECT queue, kind, highest_priority AS highest, lowest_priority AS lowest, first_rank FROM ` + unseenChanges + `
			WHERE first_rank IS NOT NULL) arrivals
		GROUP BY queue, kind, ` + rangeClass

	lowestID = `'00000000-0000-0000-0000-000000000000'::uuid`

	// sourceOfRow is the first column of belfry_tasks_ready. ofSource selects the ready tasks of a queue and kind,
	// which a row named s has. IS TRUE keeps the planner from choosing another index by the names.
	sourceOfRow = `hashtextextended(kind, hashtextextended(queue, 0))`
	ofSource    = `ready AND ` + sourceOfRow + ` = hashtextextended(s.kind, hashtextextended(s.queue, 0)) AND (queue = s.queue AND kind = s.kind) IS TRUE`

	// inRange selects the ready tasks of a range named s, in the order of a claim.
	inRange = ` FROM {schema}.belfry_tasks WHERE ` + ofSource + `
		AND priority BETWEEN s.lowest AND s.highest AND (rank, id) >= (s.rank, s.id)`
	inClaimOrder = ` ORDER BY priority DESC, rank, id`

	// knownRanges has the ranges that the cursors hold. It takes the parameters that rangeArgs gives.
	knownRanges = `SELECT unnest($2::text[]) COLLATE "C" AS queue, unnest($3::text[]) COLLATE "C" AS kind,
		unnest($4::int8[]) AS highest, unnest($5::int8[]) AS lowest, unnest($6::int8[]) AS rank, unnest($7::uuid[]) AS id`
)

// rangeArgs returns the snapshot, and then the ranges of the given sources.
func (c *cursors) rangeArgs(sources []driver.Source, more ...any) []any {
	var queues, kinds []string
	var ranges []readyRange
	for _, source := range sources {
		for _, r := range c.ready[source] {
			queues = append(queues, source.Queue)
			kinds = append(kinds, source.Kind)
			ranges = append(ranges, r)
		}
	}
	columns := rangeColumnsOf(ranges)
	return append([]any{c.snapshot, array(queues), array(kinds), columns.highest, columns.lowest, columns.rank, columns.id}, more...)
}

// rangeColumns is some ranges as parameters.
type rangeColumns struct {
	highest, lowest, rank pgtype.FlatArray[int64]
	id                    pgtype.FlatArray[pgtype.UUID]
}

func rangeColumnsOf(ranges []readyRange) rangeColumns {
	return rangeColumns{
		highest: column(ranges, func(r *readyRange) int64 { return r.highest }),
		lowest:  column(ranges, func(r *readyRange) int64 { return r.lowest }),
		rank:    column(ranges, func(r *readyRange) int64 { return r.rank }),
		id:      column(ranges, func(r *readyRange) pgtype.UUID { return pgtype.UUID{Bytes: r.id, Valid: true} }),
	}
}
