// Package control retries, cancels and deletes stored tasks, one at a time or all that match a filter.
package control

import (
	"context"
	"errors"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/family"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// pageSize keeps each write of a bulk call short, so that no renewal waits long behind one.
const pageSize = 250

// Action returns, for each task, the change that does something to it or the reason why there is none.
type Action func(ctx context.Context, c *client.Client, tasks []client.Reading) ([]Proposal, error)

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

// Cancel is the action that cancels tasks.
func Cancel(ctx context.Context, c *client.Client, tasks []client.Reading) ([]Proposal, error) {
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

// Delete is the action that deletes finished tasks. A child goes only with its parent, whose replay may
// still need its result.
func Delete(_ context.Context, _ *client.Client, tasks []client.Reading) ([]Proposal, error) {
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

// Selection is the tasks of a bulk call.
type Selection struct {
	Filter driver.Filter

	// Matches is asked of each task that the filter finds, and again before each further try at it.
	Matches func(*driver.Record) bool

	OldestFirst bool
}

// All does something to each selected task that it can, and returns to how many. It goes through them by
// ID, a page at a time, so it visits each once and its memory does not grow with their number.
func All(ctx context.Context, c *client.Client, s Selection, act Action) (done int, err error) {
	s.Filter.Limit = pageSize
	ranges := []driver.Filter{s.Filter}
	if s.OldestFirst {
		ranges, err = pageRanges(ctx, c, s.Filter)
		if err != nil {
			return 0, err
		}
	}
	for _, filter := range slices.Backward(ranges) {
		err := eachPage(ctx, c, filter, func(page []driver.Record) error {
			if s.OldestFirst {
				slices.Reverse(page)
			}
			n, err := applyToPage(ctx, c, page, s.Matches, act)
			done += n
			return err
		})
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

// pageRanges returns a filter for each page, newest first. A store lists only in that order.
func pageRanges(ctx context.Context, c *client.Client, filter driver.Filter) (ranges []driver.Filter, err error) {
	err = eachPage(ctx, c, filter, func(page []driver.Record) error {
		part := filter
		part.After, part.Before = taskid.Neighbour(page[len(page)-1].ID, -1), taskid.Neighbour(page[0].ID, +1)
		ranges = append(ranges, part)
		return nil
	})
	return ranges, err
}

func eachPage(ctx context.Context, c *client.Client, filter driver.Filter, visit func([]driver.Record) error) error {
	for {
		page, err := c.List(ctx, filter)
		if err != nil || len(page) == 0 {
			return err
		}
		filter.Before = page[len(page)-1].ID
		if err := visit(page); err != nil || len(page) < filter.Limit {
			return err
		}
	}
}

// applyToPage tries again at each task that has changed since it was read, for as long as it matches.
func applyToPage(ctx context.Context, c *client.Client, page []driver.Record, matches func(*driver.Record) bool, act Action) (done int, err error) {
	now, err := c.SyncedNow(ctx)
	if err != nil {
		return 0, err
	}
	tasks := make([]client.Reading, len(page))
	for i := range page {
		tasks[i] = client.Reading{Record: &page[i], Now: now}
	}
	for tries := 1; ; tries++ {
		tasks = slices.DeleteFunc(tasks, func(r client.Reading) bool { return r.State == 0 || !matches(r.Record) })
		n, refused, err := try(ctx, c, tasks, act)
		done += n
		if err == nil && len(refused) > 0 {
			err = client.BackOff(ctx, tries)
		}
		if err != nil || len(refused) == 0 {
			return done, err
		}
		tasks, err = c.GetAll(ctx, refused, 0)
		if err != nil {
			return done, err
		}
	}
}

// try returns how many of the action's changes were applied, and the tasks of the others.
func try(ctx context.Context, c *client.Client, tasks []client.Reading, act Action) (done int, refused []driver.TaskID, err error) {
	proposals, err := act(ctx, c, tasks)
	if err != nil {
		return 0, nil, err
	}
	var changes []driver.Change
	var ids []driver.TaskID
	for i, p := range proposals {
		if p.Refusal == nil {
			changes, ids = append(changes, p.Change), append(ids, tasks[i].ID)
		}
	}
	applied, err := c.ApplyAll(ctx, changes)
	if errors.Is(err, capacity.ErrOverloaded) && len(tasks) > 1 { // in memory, there may be room for some
		for i := range tasks {
			n, _, err := try(ctx, c, tasks[i:i+1], act)
			done += n
			if err != nil {
				return done, nil, err
			}
		}
		return done, nil, nil
	}
	for i, ok := range applied {
		if ok {
			done++
		} else {
			refused = append(refused, ids[i])
		}
	}
	return done, refused, err
}
