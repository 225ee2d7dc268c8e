package sqlite

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

const (
	// pruneTime must be spelled as it is in the index.
	pruneTime = `CASE keep WHEN 0 THEN finished_at ELSE prune_at END`

	ofClass = ` FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_prune_time" WHERE state > 2 AND keep = ? `
	inSpan  = `AND ` + pruneTime + ` >= ? AND ` + pruneTime + ` < ? `

	// selectUnspared counts the tasks before the spared ones, up to a limit, and gives the time just after them.
	selectUnspared = `SELECT count(*), coalesce(max(at) + 1, 0) FROM (
		SELECT ` + pruneTime + ` AS at` + ofClass + `ORDER BY ` + pruneTime + ` DESC LIMIT CAST(? AS INT) OFFSET CAST(? AS INT))`

	selectEndOfWindow = `SELECT 1 + ` + pruneTime + ofClass + inSpan + `ORDER BY ` + pruneTime + ` LIMIT 1 OFFSET CAST(? AS INT)`
)

var deleteFinished = `DELETE FROM "{prefix}tasks" WHERE n IN (
	SELECT n` + ofClass + inSpan + `AND (? OR state IN (3, 5)) AND ` + knownFormat + ` ORDER BY ` + pruneTime + ` LIMIT CAST(? AS INT))`

func (s *taskStore) Prune(ctx context.Context, p driver.Prune) (int, error) {
	var windowEnd int64 // zero unless there is a window, and it is full
	n, err := fetch(ctx, s.db, s.write, func(tx *txn) (_ int, err error) {
		keep, from, before, limit := int64(p.Keep), int64(math.MinInt64), p.Before.UnixMicro(), int64(p.Limit)
		if p.Successes != nil {
			from = p.Successes.From.UnixMicro()
			windowEnd, err = tx.number(selectEndOfWindow, keep, from, before, p.Successes.Size-1)
			if err != nil {
				return 0, err
			}
			before = cmp.Or(windowEnd, before)
		}
		if p.Spare > 0 {
			unspared, err := tx.first(selectUnspared, keep, p.Limit, p.Spare)
			if err != nil {
				return 0, err
			}
			limit = unspared.int64()
			before = min(before, unspared.int64())
		}

		n, err := tx.exec(deleteFinished, keep, from, before, p.Successes == nil, limit)
		if n == 0 || err != nil {
			return 0, err
		}
		// Queues come and go, and would leave their counts behind.
		if err := tx.run(deleteEmptyStateCounts); err != nil {
			return 0, err
		}
		return int(n), tx.run(deleteEmptyReasonCounts)
	})
	if err == nil && windowEnd != 0 && n < p.Limit {
		p.Successes.From = time.UnixMicro(windowEnd)
	}
	return n, err
}
