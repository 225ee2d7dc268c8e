package family

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// IDs returns those of a call's children.
func IDs(call driver.Children) []driver.TaskID {
	ids := make([]driver.TaskID, call.Count)
	for i := range ids {
		ids[i] = taskid.Offset(call.First, i)
	}
	return ids
}

// childrenOf selects the children of one of a task's calls or, if call is nil, of all.
func childrenOf(parent driver.TaskID, call *driver.Children) driver.Filter {
	filter := driver.Filter{Parent: parent}
	if call != nil {
		filter.After = taskid.Neighbour(call.First, -1)
		filter.Before = taskid.Neighbour(taskid.Offset(call.First, call.Count-1), +1)
	}
	return filter
}

// Cancel cancels the unfinished children of one of a task's calls or, if call is nil, of all. Each that ends
// in turn leaves a mark for its own. It does nothing once the parent has been retried.
func Cancel(ctx context.Context, c *client.Client, parent *driver.Record, call *driver.Children) error {
	return client.UntilDone(ctx, func() (bool, error) { return tryCancel(ctx, c, parent, call) })
}

var errRetried = errors.New("the parent has been retried")

// tryCancel is one try at [Cancel], and reports whether it reached them all.
func tryCancel(ctx context.Context, c *client.Client, parent *driver.Record, call *driver.Children) (bool, error) {
	filter := childrenOf(parent.ID, call)
	filter.Phases = rules.PhasesOf(driver.Queued, driver.Running)
	all, err := changeChildren(ctx, c, filter, func(children []driver.Record) ([]driver.Change, error) {
		// A parent that has been retried may have queued these again, and wants them to run.
		current, err := c.GetAll(ctx, []driver.TaskID{parent.ID}, 0)
		if err != nil {
			return nil, err
		}
		if current[0].State != 0 && rules.Retries(current[0].Record) != rules.Retries(parent) {
			return nil, errRetried
		}
		return cancelEach(c, children, current[0].Now), nil
	})
	if errors.Is(err, errRetried) {
		return true, nil
	}
	return all, err
}

func cancelEach(c *client.Client, children []driver.Record, now time.Time) (changes []driver.Change) {
	for i := range children {
		if change, err := c.Propose(&children[i], &rules.Command{Verb: rules.Cancel}, now); err == nil {
			changes = append(changes, change)
		}
	}
	return changes
}

// deleteChildren deletes the children of a task that has been deleted, and reports whether it reached them
// all. One that is unfinished is cancelled, and its end leaves another mark.
func deleteChildren(ctx context.Context, c *client.Client, parent driver.TaskID) (bool, error) {
	return changeChildren(ctx, c, childrenOf(parent, nil), func(children []driver.Record) ([]driver.Change, error) {
		changes := cancelEach(c, children, c.Now())
		for i := range children {
			if child := &children[i]; child.State.Terminal() && child.Format <= driver.Format {
				changes = append(changes, rules.Delete(child))
			}
		}
		return changes, nil
	})
}

// changeChildren makes the changes that propose has for each page of children, and reports whether all were made.
func changeChildren(ctx context.Context, c *client.Client, filter driver.Filter, propose func([]driver.Record) ([]driver.Change, error)) (bool, error) {
	all := true
	filter.Limit = client.BatchSize
	for {
		children, err := c.List(ctx, filter)
		if err != nil || len(children) == 0 {
			return all && err == nil, err
		}
		changes, err := propose(children)
		if err != nil {
			return false, err
		}
		applied, err := c.ApplyAll(ctx, changes)
		all = all && err == nil && !slices.Contains(applied, false)
		if err != nil || len(children) < filter.Limit {
			return all, err
		}
		filter.Before = children[len(children)-1].ID
	}
}
