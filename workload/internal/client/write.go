package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Propose returns the change that takes a stored record through a command, or the rules' refusal. The
// change's first write has the new record.
func (c *Client) Propose(r *driver.Record, command *rules.Command, now time.Time) (driver.Change, error) {
	after := r.With(0)
	return c.propose(r, &after, command, now)
}

// ProposeCurrent is Propose for a command that may come from outside the task, and must then find the
// task as the passing of time has left it.
func (c *Client) ProposeCurrent(ctx context.Context, r Reading, command *rules.Command) (driver.Change, error) {
	after := r.With(0)
	if !command.Verb.NeedsLease() && rules.IsDue(&after, r.Now) {
		if err := c.tick(ctx, &after, r.Now); err != nil {
			return driver.Change{}, err
		}
		change, err := c.propose(r.Record, &after, command, r.Now)
		if errors.Is(err, rules.ErrNoChange) {
			return c.change(r.Record, &after, &rules.Command{Verb: rules.Tick}, r.Now), nil
		}
		return change, err
	}
	return c.propose(r.Record, &after, command, r.Now)
}

func (c *Client) propose(before, after *driver.Record, command *rules.Command, now time.Time) (driver.Change, error) {
	if err := rules.Apply(after, command, now); err != nil {
		return driver.Change{}, err
	}
	return c.change(before, after, command, now), nil
}

func (c *Client) change(before, after *driver.Record, command *rules.Command, now time.Time) driver.Change {
	after.Version, after.Row = ident.NewVersion(), 0
	if after.Rank == 0 && (after.Reason == driver.Ready || after.Reason == driver.Held) {
		after.Rank = c.config.IDs.Serials(1, now)
	}
	return rules.Change(before, after, command, c.config.Retention, now)
}

// Update is Edit with the change that a command makes.
func (c *Client) Update(ctx context.Context, id driver.TaskID, command *rules.Command) (*driver.Record, error) {
	return c.Edit(ctx, id, func(r Reading) (driver.Change, error) { return c.ProposeCurrent(ctx, r, command) })
}

// Edit reads a task and makes the change that propose returns, until no other write comes between. The
// change must write the task first. Edit returns the new record or, with propose's refusal, the one that
// it read. [rules.ErrNoChange] counts as success.
func (c *Client) Edit(ctx context.Context, id driver.TaskID, propose func(Reading) (driver.Change, error)) (*driver.Record, error) {
	var latest *driver.Record
	err := UntilDone(ctx, func() (bool, error) {
		r, err := c.Get(ctx, id)
		if err != nil {
			return false, err
		}
		change, err := propose(r)
		if err != nil {
			latest = r.Record
			return false, err
		}
		applied, err := c.Apply(ctx, &change)
		if applied || err != nil {
			latest = change.Writes[0].Record
		}
		return applied, err
	})
	if errors.Is(err, rules.ErrNoChange) {
		err = c.Confirm(ctx)
	}
	return latest, err
}

// Confirm returns once all that has been read from the store is durable. A call that finds its work
// already done needs that: the write that it sees may be its own earlier try's, which timed out because a
// synchronous standby has not received it.
func (c *Client) Confirm(ctx context.Context) error {
	_, err := call(ctx, c, 0, c.store.Apply, nil)
	return err
}

// Apply makes one change, which shares a commit with others, and reports whether its conditions held.
func (c *Client) Apply(ctx context.Context, change *driver.Change) (applied bool, err error) {
	if len(keysTakenBy(change)) > 0 { // a busy key would refuse the whole batch
		return only(c.ApplyAll(ctx, []driver.Change{*change}))
	}
	return batched(ctx, c, &c.laneFor(ctx).changes, change)
}

// ApplyIn is Apply in a caller's transaction or, if tx is nil, outside any.
func (c *Client) ApplyIn(ctx context.Context, tx driver.Tx, change *driver.Change) (applied bool, err error) {
	if tx == nil {
		return c.Apply(ctx, change)
	}
	applied, err = only(tx.Apply(ctx, []driver.Change{*change}))
	return applied, blameStore(ctx, err)
}

// CheckTx refuses a transaction on another database than the store's.
func (c *Client) CheckTx(tx driver.Tx) error {
	if tx != nil && tx.Store() != c.store {
		return errors.New("workload: the Tx does not come from the database that gave Options.Store")
	}
	return nil
}

// ApplyAll makes many changes, and reports which. Unlike a store, it takes changes that overlap.
func (c *Client) ApplyAll(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	first, later := splitOverlapping(changes)
	if len(later) == 0 {
		return c.applyDisjoint(ctx, changes)
	}
	applied := make([]bool, len(changes))
	for _, places := range [][]int{first, later} {
		part := make([]driver.Change, len(places))
		for i, place := range places {
			part[i] = changes[place]
		}
		done, err := c.ApplyAll(ctx, part)
		if err != nil {
			return nil, err
		}
		for i, place := range places {
			applied[place] = done[i]
		}
	}
	return applied, nil
}

func (c *Client) applyDisjoint(ctx context.Context, changes []driver.Change) ([]bool, error) {
	// The store wakes those who await a task before it returns, and they may submit another at once.
	needed, released := c.capacityFor(changes)
	if needed > 0 && !c.config.Capacity.TryTake(needed) {
		return nil, c.config.Capacity.Full()
	}
	c.freeCapacity(released)
	needed -= released

	bytes := 0
	for i := range changes {
		bytes += sizeOfChange(&changes[i])
	}
	done := c.watcher.Applying(changes)
	applied, err := call(ctx, c, bytes, c.store.Apply, changes)
	if done != nil && err != nil {
		done(nil)
	} else if done != nil {
		done(applied)
	}
	switch {
	case errors.Is(err, driver.ErrKeyBusy):
		applied, err = make([]bool, len(changes)), nil
	case err == nil && len(applied) != len(changes):
		err = storeError{fmt.Errorf("%d results came back for %d changes", len(applied), len(changes))}
	}
	if err != nil {
		c.freeCapacity(needed)
		return nil, err
	}
	c.freeCapacity(needed - c.report(changes, applied))
	if !c.config.InMemory && slices.Contains(applied, true) { // the store's own notice may be lost
		c.Announce(driver.ChangeNotice(changes, applied))
	}
	return applied, nil
}

// report tells the telemetry of the changes that were applied, and returns the room that they take.
func (c *Client) report(changes []driver.Change, applied []bool) (taken int) {
	for i := range changes {
		if !applied[i] {
			continue
		}
		for _, w := range changes[i].Writes {
			c.config.Telemetry.Transition(w.From.State, w.Record, false)
			taken += capacityTakenBy(w)
		}
		for j := range changes[i].Inserts {
			c.config.Telemetry.Submitted(changes[i].Inserts[j].Kind, changes[i].Inserts[j].Queue)
		}
	}
	return taken
}

// capacityFor returns how many finished tasks the changes bring back into a bounded store, and how many they finish.
func (c *Client) capacityFor(changes []driver.Change) (needed, released int) {
	for i := 0; c.config.Capacity != nil && i < len(changes); i++ {
		for _, w := range changes[i].Writes {
			needed += max(capacityTakenBy(w), 0)
			released -= min(capacityTakenBy(w), 0)
		}
	}
	return needed, released
}

// capacityTakenBy returns 1, 0 or -1. Children and the tasks of stored schedules take no room, since they
// have no submitter to refuse.
func capacityTakenBy(w driver.Write) int {
	switch {
	case w.Parent != "" || w.Spec.Occurrence != nil || w.From.State.Terminal() == w.State.Terminal():
		return 0
	case w.State.Terminal():
		return -1
	}
	return 1
}

func (c *Client) freeCapacity(n int) {
	if c.config.Capacity != nil && n != 0 {
		c.config.Capacity.Free(n)
	}
}
