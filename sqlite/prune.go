package sqlite

import (
	"context"

	"github.com/belfry-go/belfry/workload/driver"
)

// pruneTime must be spelled as it is in the index.
const pruneTime = `CASE keep WHEN 0 THEN finished_at ELSE prune_at END`

var deleteFinished = `DELETE FROM "{prefix}tasks" WHERE n IN (
	SELECT n FROM "{prefix}tasks" INDEXED BY "{prefix}tasks_by_prune_time"
	WHERE state > 2 AND keep = ? AND ` + pruneTime + ` < ? AND ` + knownFormat + ` ORDER BY ` + pruneTime + ` LIMIT CAST(? AS INT))`

func (s *taskStore) Prune(ctx context.Context, p driver.Prune) (int, error) {
	return fetch(ctx, s.db, s.write, func(tx *txn) (int, error) {
		n, err := tx.exec(deleteFinished, int64(p.Keep), p.Before.UnixMicro(), p.Limit)
		if n == 0 || err != nil {
			return 0, err
		}
		// Queues come and go, and would leave their counts behind.
		if err := tx.run(deleteEmptyStateCounts); err != nil {
			return 0, err
		}
		return int(n), tx.run(deleteEmptyReasonCounts)
	})
}
