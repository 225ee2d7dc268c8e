package operate

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// The states of the tasks that each change applies to.
var (
	Retryable  = []workload.State{workload.Failed, workload.Canceled, workload.Expired}
	Cancelable = []workload.State{workload.Queued, workload.Running}
	Deletable  = []workload.State{workload.Completed, workload.Failed, workload.Canceled, workload.Expired}
)

// EndOfMatches returns an Until for f that leaves out the tasks which are submitted from now on, while someone
// thinks about a change.
func EndOfMatches(ctx context.Context, w *workload.Scheduler, f workload.Filter, now time.Time) (time.Time, error) {
	if !f.Until.IsZero() && !f.Until.After(now) {
		return f.Until, nil
	}
	f.Limit = 1
	newest, err := w.List(ctx, f)
	if len(newest.Tasks) > 0 && !newest.Tasks[0].CreatedAt.Before(now) { // the store's clock is ahead of ours
		return newest.Tasks[0].CreatedAt.Add(time.Microsecond), nil
	}
	return now, err
}
