package sqlite

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/sqlstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// pickShape is all that the text of a query for a claim's tasks depends on. Its parameters are the queue, the time,
// how many tasks to skip, how many to give or else the one ID, and then the kinds.
//
// Each row has a payload, a checkpoint and a record. A payload that is not small is left for readLargePayloads, and
// its size is given in its place.
type pickShape struct {
	// plain leaves out the columns that few tasks have, and gives NULL for the payload of a task that has one. Each
	// column takes the driver a lock, and the writer is what bounds a backlog.
	plain bool

	byID  bool
	kinds int // with a parameter each; zero if they are in one list
}

const maxMergedKinds = 8

func (shape pickShape) Compose() string {
	const (
		ofAnyKind  = ` AND kind IN (SELECT value FROM json_each(?5))`
		claimOrder = ` ORDER BY priority DESC, rank, id`
		page       = claimOrder + ` LIMIT CAST(?3 AS INT), CAST(?4 AS INT)`
	)
	claimable := ` WHERE reason = 1 AND queue = ?1 AND coalesce(wake_at > ?2, 1) AND ` + knownFormat
	payload := `coalesce(short_payload, (SELECT iif(length(payload) <= ` + smallBytes + `, payload, length(payload))
		FROM "{prefix}task_long_payloads" WHERE task = n))`
	selectFrom := `SELECT ` + payload + `, checkpoint, ` + queuedColumns + ` FROM `
	if shape.plain {
		selectFrom = `SELECT CASE WHEN ` + isPlain + ` THEN ` + payload + ` END, NULL, ` + plainColumns + ` FROM `
	}

	switch {
	case shape.byID:
		return selectFrom + `"{prefix}tasks"` + claimable + ` AND id = ?4` + ofAnyKind
	case shape.kinds == 0:
		// The index has a run of tasks in the order of the claim for each kind and in_id_order. SQLite sees
		// that, and leaves each run at the first task that is too late for the limit.
		return selectFrom + `"{prefix}tasks" WHERE n IN (SELECT n FROM ` + tasksByRank + claimable + ofAnyKind +
			` AND in_id_order IN (0, 1)` + page + `)` + claimOrder
	}
	// This merges the runs as it reads them. Without temporary tables, a queue with one task takes a quarter of the time.
	var runs []string
	for kind := range shape.kinds {
		for inIDOrder := range 2 {
			runs = append(runs, selectFrom+tasksByRank+claimable+fmt.Sprintf(` AND kind = ?%d AND in_id_order = %d`, 5+kind, inIDOrder))
		}
	}
	return strings.Join(runs, " UNION ALL ") + page
}

// pickQuery returns the query for some of the tasks that a claim would take from a queue.
func pickQuery(q driver.QueueClaim, now time.Time, plain bool, skip, limit int) (query string, args []any) {
	shape := pickShape{plain: plain, byID: q.Only != ""}
	args = []any{q.Queue, timeParam(now), skip, limit}
	if shape.byID {
		args[3] = idParam(q.Only)
	}
	if shape.byID || len(q.Kinds) > maxMergedKinds {
		return sqlstore.TextOf(shape), append(args, listParam(q.Kinds))
	}
	for _, kind := range slices.Compact(slices.Sorted(slices.Values(q.Kinds))) { // a repeat would give its tasks twice
		args = append(args, kind)
		shape.kinds++
	}
	return sqlstore.TextOf(shape), args
}
