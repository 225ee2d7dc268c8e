package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/control"
	"github.com/belfry-go/belfry/workload/internal/family"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Children is a call that starts child tasks.
type Children struct {
	Name     string
	Count    int
	FailFast bool

	// Records returns the tasks. It is not called on a replay.
	Records func() ([]driver.Record, error)

	// Result decodes the result of one child, and Failure is given the error of one that has none.
	Result  func(i int, what func() string, data []byte) error
	Failure func(i int, err error)
}

// Children starts a call's children unless that has been done, and passes on what they came to once they
// have finished. It returns the first of their failures apart from the call's own error.
func (r *Run) Children(ctx context.Context, call Children) (firstFailure, err error) {
	c, err := r.begin(ctx, TypeChildren, call.Name)
	if err != nil {
		return nil, err
	}
	defer c.end()
	e := c.earlier
	switch {
	case e.isFinal() && len(e.Value) == 0: // it was refused or cut short
		return nil, e.err()
	case e != nil && e.Count != call.Count:
		return nil, r.fail(fmt.Errorf("workload: %v started %d children, and now has arguments for %d: "+
			"take the arguments from a step, so that a replay has the same", c.callID, e.Count, call.Count))
	case call.Count == 0:
		return nil, nil
	case !e.isFinal():
		e, err = c.awaitChildren(ctx, call)
		if err != nil {
			return nil, err
		}
	}
	return e.err(), r.fail(c.replayOutcomes(e, call))
}

// awaitChildren records what the children came to, or suspends the task until they have finished.
func (c *call) awaitChildren(ctx context.Context, call Children) (*Entry, error) {
	if err := c.checkContext(ctx); err != nil {
		return nil, err
	}
	group := driver.Children{Name: c.name, Count: call.Count, FailFast: call.FailFast}
	if c.earlier == nil {
		var err error
		group.First, err = c.startChildren(call)
		if err != nil {
			return nil, err
		}
		return nil, c.suspend(nil, wakers{children: group})
	}
	group.First = c.earlier.First
	if c.earlier.Retries < rules.Retries(c.lease.Record()) {
		return nil, c.retryChildren(group)
	}

	children, err := c.readChildren(group, driver.WithSmallResult|driver.BriefIfCompleted)
	if err != nil {
		return nil, c.fail(err)
	}
	if slices.ContainsFunc(children, family.IsUnfinished) {
		return nil, c.suspend(nil, wakers{children: group}) // package family cancels the rest after a failure
	}
	e := c.entryFor(group)
	if err := c.takeOutcomes(e, children, group.FailFast); err != nil {
		return nil, c.refuse(c.entryFor(group), err)
	}
	return e, c.record(e)
}

// refuse records why the call cannot be made, so that a replay does not make it after the handler has
// compensated. It returns the error for the handler.
func (c *call) refuse(e *Entry, err error) error {
	e.setRefusal(err)
	return cmp.Or(c.record(e), e.err())
}

func (c *call) cancelChildren(group driver.Children) error {
	parent := c.lease.Record()
	return c.lease.KeepTrying(func(ctx context.Context) error { return family.Cancel(ctx, c.client, parent, &group) })
}

func hasFailed(child client.Reading) bool {
	return !family.IsUnfinished(child) && child.State != driver.Completed
}

func (c *call) entryFor(group driver.Children) *Entry {
	e := c.entry()
	e.First, e.Count = group.First, group.Count
	return e
}

// startChildren inserts the children in the write that records the call, and returns the first one's ID.
func (c *call) startChildren(call Children) (driver.TaskID, error) {
	records, err := c.newChildren(call)
	if retry.IsPermanent(err) {
		return "", c.refuse(c.entry(), err)
	}
	if err != nil {
		return "", c.fail(err)
	}
	c.client.Accept(records, c.now())
	group := driver.Children{First: records[0].ID, Count: len(records)}
	return group.First, c.recordOpenCall(group, driver.Change{Inserts: records, Marks: rules.InsertMarks(records)})
}

// newChildren returns the records of a call's children, or a permanent error if they cannot be started.
func (c *call) newChildren(call Children) ([]driver.Record, error) {
	if call.Count > MaxChildren {
		return nil, tooLarge("%v has %d children, and the limit is %d: give each child a batch, or make several calls", c.callID, call.Count, MaxChildren)
	}
	records, err := call.Records()
	if err != nil {
		return nil, retry.Permanent(fmt.Errorf("%w (in %v)", err, c.callID))
	}
	bytes := 0
	for i := range records {
		records[i].Parent = c.lease.ID()
		bytes += len(records[i].Payload)
	}
	if bytes > MaxChildrenBytes {
		return nil, tooLarge("the arguments of %v have %d bytes, and the limit is %d MiB: keep large values elsewhere, and pass their names",
			c.callID, bytes, MaxChildrenBytes>>20)
	}
	return records, c.checkPartition(&records[0])
}

// checkPartition refuses a child that would wait for its turn behind a task that waits for it.
func (c *call) checkPartition(child *driver.Record) error {
	if child.Partition == "" {
		return nil
	}
	var blocker *driver.Record
	err := c.lease.KeepTrying(func(ctx context.Context) error {
		ancestor := c.lease.Record()
		for ancestor.Queue != child.Queue || ancestor.Partition != child.Partition {
			if ancestor.Parent == "" {
				return nil
			}
			parent, err := c.client.Get(ctx, ancestor.Parent)
			if err != nil {
				return err
			}
			ancestor = parent.Record
		}
		views, err := queues.Views(ctx, c.client, []string{child.Queue}, nil)
		if err == nil && views[child.Queue].Limits.Ordered {
			blocker = ancestor
		}
		return err
	})
	if blocker == nil {
		return err
	}
	return retry.Permanent(fmt.Errorf("%w: %v would put a child in the ordered partition %q, behind task %q, which waits for it: "+
		"give the child another Partition or Queue", rules.ErrDeadlock, c.callID, child.Partition, blocker.Kind))
}

var errChildChanged = errors.New("workload: a child task changed while its parent was retrying it")

// recordOpenCall records that a call waits for its children, in one write with a change to those.
func (c *call) recordOpenCall(group driver.Children, change driver.Change) error {
	e := c.entryFor(group)
	e.Open = true
	item, err := c.assignIndex(e)
	if err != nil {
		return err
	}
	if err := c.Flush(); err != nil {
		return c.fail(err)
	}
	change.Appends = []driver.LogItem{item}
	err = c.lease.Commit(&change, func(ctx context.Context) (bool, error) {
		// The change cannot be made twice, so it is also refused after a try whose reply was lost.
		if stored, err := c.readEntry(e.Index); stored != nil || err != nil {
			return err == nil, err
		}
		if len(change.Writes) > 0 {
			return false, errChildChanged
		}
		return false, nil
	})
	if errors.Is(err, errChildChanged) {
		return err
	}
	return c.countStored(e, err)
}

// retryChildren follows a Retry of the parent. It queues again the children that did not complete, and
// suspends the task.
func (c *call) retryChildren(group driver.Children) error {
	children, err := c.readChildren(group, 0)
	if err != nil {
		return c.fail(err)
	}
	soon := wakers{until: c.now().Add(time.Second)}
	if slices.ContainsFunc(children, func(child client.Reading) bool { return family.IsUnfinished(child) && child.CancelRequested() }) {
		return c.suspend(nil, soon) // it can be retried only when it has stopped
	}
	children = slices.DeleteFunc(children, func(child client.Reading) bool { return child.State == 0 || !hasFailed(child) })
	var proposals []control.Proposal
	if err := c.lease.KeepTrying(func(ctx context.Context) (err error) {
		proposals, err = control.Retry(ctx, c.client, children)
		return err
	}); err != nil {
		return c.fail(err)
	}
	var change driver.Change
	for _, p := range proposals {
		if p.Refusal == nil {
			client.Merge(&change, p.Change)
		}
	}
	switch err := c.recordOpenCall(group, change); {
	case errors.Is(err, errChildChanged):
		return c.suspend(nil, soon)
	case err != nil:
		return err
	}
	return c.suspend(nil, wakers{children: group})
}

func (r *Run) readChildren(group driver.Children, parts driver.Parts) (children []client.Reading, err error) {
	return r.readTasks(family.IDs(group), parts)
}

func (r *Run) readTasks(ids []driver.TaskID, parts driver.Parts) (tasks []client.Reading, err error) {
	for part := range slices.Chunk(ids, client.BatchSize) {
		if err := r.lease.KeepTrying(func(ctx context.Context) error {
			read, err := r.client.GetAll(ctx, part, parts)
			tasks = append(tasks, read...)
			return err
		}); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}
