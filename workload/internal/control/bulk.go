package control

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// pageSize keeps each write of a bulk call short, so that no renewal waits long behind one.
const pageSize = 250

// Selection is the tasks of a bulk call.
type Selection struct {
	Filter driver.Filter

	// Matches is asked of each task that the filter finds, and again before each further try at it.
	Matches func(*driver.Record) bool

	oldestFirst bool
}

// where returns the tasks of s that also meet a condition.
func (s Selection) where(condition func(*driver.Record) bool) Selection {
	matches := s.Matches
	s.Matches = func(r *driver.Record) bool { return matches(r) && condition(r) }
	return s
}

// RetryAll retries the selected tasks, oldest first. It leaves children to their parents, unless the filter
// names a parent.
func RetryAll(ctx context.Context, c *client.Client, s Selection) (done int, err error) {
	s.oldestFirst = true
	return forAll(ctx, c, s.where(func(r *driver.Record) bool { return r.Parent == s.Filter.Parent }), Retry)
}

// DeleteAll deletes the selected tasks.
func DeleteAll(ctx context.Context, c *client.Client, s Selection) (done int, err error) {
	return forAll(ctx, c, s, deleteFinished)
}

// CancelAll cancels the selected tasks. It goes newest first, so that none starts in the place of one that was
// cancelled. But each parent goes before its children, since it would take their end for a failure, and compensate.
func CancelAll(ctx context.Context, c *client.Client, s Selection) (done int, err error) {
	var parents, leaves idRange // among the children
	done, err = forAll(ctx, c, s.where(func(r *driver.Record) bool {
		switch {
		case r.Parent == "":
			return true
		case rules.HasChildren(r):
			parents.extendBackTo(r.ID)
		default:
			leaves.extendBackTo(r.ID)
		}
		return false
	}), cancel)

	children := s.where(func(r *driver.Record) bool { return r.Parent != "" })
	if err == nil && parents.newest != "" {
		stage := children.where(rules.HasChildren)
		stage.Filter, stage.oldestFirst = parents.narrow(s.Filter), true
		n, stageErr := forAll(ctx, c, stage, cancel)
		done, err = done+n, stageErr
	}
	if err == nil && leaves.newest != "" {
		children.Filter = leaves.narrow(s.Filter)
		n, stageErr := forAll(ctx, c, children, cancel)
		done, err = done+n, stageErr
	}
	return done, err
}

// idRange is the tasks from one ID to another, both included.
type idRange struct{ oldest, newest driver.TaskID }

func (r *idRange) extendBackTo(id driver.TaskID) { r.oldest, r.newest = id, cmp.Or(r.newest, id) }

func (r *idRange) narrow(filter driver.Filter) driver.Filter {
	filter.After, filter.Before = taskid.Neighbour(r.oldest, -1), taskid.Neighbour(r.newest, +1)
	return filter
}

// forAll does something to each selected task that it can, and returns to how many. It goes through them by
// ID, a page at a time, so it visits each once and its memory does not grow with their number.
func forAll(ctx context.Context, c *client.Client, s Selection, act action) (done int, err error) {
	s.Filter.Limit = pageSize
	ranges := []driver.Filter{s.Filter}
	if s.oldestFirst {
		ranges, err = pageRanges(ctx, c, s.Filter)
		if err != nil {
			return 0, err
		}
	}
	for _, filter := range slices.Backward(ranges) {
		err := eachPage(ctx, c, filter, func(page []driver.Record) error {
			if s.oldestFirst {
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
		ids := idRange{oldest: page[len(page)-1].ID, newest: page[0].ID}
		ranges = append(ranges, ids.narrow(filter))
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
func applyToPage(ctx context.Context, c *client.Client, page []driver.Record, matches func(*driver.Record) bool, act action) (done int, err error) {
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
func try(ctx context.Context, c *client.Client, tasks []client.Reading, act action) (done int, refused []driver.TaskID, err error) {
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
