package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/closures"
	"github.com/belfry-go/belfry/workload/internal/control"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// bulkCall is what tells RetryAll, CancelAll and DeleteAll apart.
type bulkCall struct {
	name    string
	op      Op
	states  []State // of the tasks that it can change
	stored  func(context.Context, *client.Client, control.Selection) (done int, err error)
	closure func(context.Context, TaskID) (done bool, err error)
}

// run makes the call on the closures that match f, and then on the stored tasks.
func (call bulkCall) run(ctx context.Context, s *Scheduler, f Filter) (done int, err error) {
	q, err := newSearch(ctx, s, call.op, f)
	if err != nil || q.matchesNone {
		return 0, err
	}
	if q.Phases == nil && q.Kind == "" && q.Queue == "" && q.SelectsGroups() {
		return 0, invalid(fmt.Errorf("workload: %s refuses an empty Filter, which would match every task: name at least a state", call.name))
	}
	if q.missesAllowed() {
		q.Phases = append(q.Phases, heldPhase)
	}
	q.Phases = slices.DeleteFunc(rules.PhasesOf(call.states...), func(p driver.Phase) bool {
		return q.Phases != nil && !slices.Contains(q.Phases, p)
	})
	if len(q.Phases) == 0 {
		return 0, nil
	}

	records := q.listClosures()
	if call.op == OpRetry { // which goes oldest first
		slices.Reverse(records)
	}
	for i := range records {
		if call.op == OpCancel && records[i].CancelRequested() {
			continue
		}
		changed, err := call.closure(ctx, records[i].ID)
		if err != nil {
			return done, err
		}
		if changed {
			done++
		}
	}
	n, err := call.stored(ctx, s.client, control.Selection{Filter: q.Filter, Matches: q.matches})
	return done + n, err
}

func closureAction(table *closures.Table, verb rules.Verb) func(context.Context, TaskID) (bool, error) {
	return func(ctx context.Context, id TaskID) (bool, error) {
		_, err := table.Update(ctx, id, &rules.Command{Verb: verb})
		if errors.Is(err, ErrNotFound) || errors.Is(err, ErrNotRetryable) {
			return false, nil
		}
		return err == nil, err
	}
}
