// Package control retries, cancels and deletes stored tasks, one at a time or all that match a filter.
package control

import (
	"context"
	"errors"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/family"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// action returns, for each task, the change that does something to it or the reason why there is none.
type action func(ctx context.Context, c *client.Client, tasks []client.Reading) ([]Proposal, error)

// Proposal is a change, or a refusal.
type Proposal struct {
	Change  driver.Change
	Refusal error
}

func proposeAll(ctx context.Context, c *client.Client, tasks []client.Reading, verb rules.Verb) ([]Proposal, error) {
	proposals := make([]Proposal, len(tasks))
	for i, r := range tasks {
		change, err := c.ProposeCurrent(ctx, r, &rules.Command{Verb: verb})
		if client.IsTransient(err) {
			return nil, err
		}
		proposals[i] = Proposal{change, err}
	}
	return proposals, nil
}

// cancel is the action that cancels tasks.
func cancel(ctx context.Context, c *client.Client, tasks []client.Reading) ([]Proposal, error) {
	return proposeAll(ctx, c, tasks, rules.Cancel)
}

// Retry is the action that queues tasks again which did not complete. A workflow finds out by itself, when it
// next runs, which step or children to try again.
func Retry(ctx context.Context, c *client.Client, tasks []client.Reading) ([]Proposal, error) {
	proposals, err := proposeAll(ctx, c, tasks, rules.Retry)
	if err != nil {
		return nil, err
	}
	if err := refuseIfKeyPassedOn(ctx, c, tasks, proposals); err != nil {
		return nil, err
	}
	// The task's end cancels its children a moment later. That must be over before it runs again and retries them.
	for i, r := range tasks {
		if proposals[i].Refusal == nil && rules.HasChildren(r.Record) {
			if err := family.Cancel(ctx, c, r.Record, nil); err != nil {
				return nil, err
			}
		}
	}
	return proposals, nil
}

func refuseIfKeyPassedOn(ctx context.Context, c *client.Client, tasks []client.Reading, proposals []Proposal) error {
	var keys []driver.Key
	var places []int
	for i, r := range tasks {
		if proposals[i].Refusal == nil && r.Key != "" && r.KeyHold == driver.KeyFree {
			keys, places = append(keys, driver.Key{Kind: r.Kind, Key: r.Key}), append(places, i)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	holders, err := c.Holders(ctx, keys)
	for i := range holders {
		if holders[i].State != 0 {
			proposals[places[i]].Refusal = rules.KeyPassedOn(holders[i].ID)
		}
	}
	return err
}

var errKept = errors.New("workload: only a finished task without a parent can be deleted")

// deleteFinished is the action that deletes finished tasks. A child goes only with its parent, whose replay may
// still need its result.
func deleteFinished(_ context.Context, _ *client.Client, tasks []client.Reading) ([]Proposal, error) {
	proposals := make([]Proposal, len(tasks))
	for i, r := range tasks {
		switch {
		case r.Format > driver.Format:
			proposals[i].Refusal = rules.ErrNewerRelease
		case !r.State.Terminal() || r.Parent != "":
			proposals[i].Refusal = errKept
		default:
			proposals[i].Change = rules.Delete(r.Record)
		}
	}
	return proposals, nil
}

// RetryOne is [Retry] for one task. It returns the refusal, if there is one.
func RetryOne(ctx context.Context, c *client.Client, id driver.TaskID) error {
	_, err := c.Edit(ctx, id, func(r client.Reading) (driver.Change, error) {
		proposals, err := Retry(ctx, c, []client.Reading{r})
		if err != nil {
			return driver.Change{}, err
		}
		return proposals[0].Change, proposals[0].Refusal
	})
	return err
}
