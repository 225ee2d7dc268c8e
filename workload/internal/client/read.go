package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Reading is a record with the store's time when it was read. The record may be shared with other
// readers, so change only a copy.
type Reading struct {
	*driver.Record
	Now time.Time
}

// Get returns a task's record as it is stored, with its result if that is small, or [rules.ErrNotFound].
func (c *Client) Get(ctx context.Context, id driver.TaskID) (Reading, error) {
	r, err := batched(ctx, c, &c.laneFor(ctx).reads, id)
	if err == nil && r.State == 0 {
		err = rules.NotFound(id)
	}
	return r, err
}

// GetAll returns a reading for each ID, of the zero Record if there is none. An ID that is given many
// times is read once.
func (c *Client) GetAll(ctx context.Context, ids []driver.TaskID, parts driver.Parts) ([]Reading, error) {
	distinct, places := deduplicate(ids)
	bytes := 0
	if parts&^(driver.WithSmallResult|driver.BriefIfCompleted) != 0 {
		bytes = BatchBytes
	}
	records, now, err := callTimed(ctx, c, bytes, func(ctx context.Context, ids []driver.TaskID) ([]driver.Record, time.Time, error) {
		return c.store.Get(ctx, ids, parts)
	}, distinct)
	if err != nil {
		return nil, err
	}
	if len(records) != len(distinct) {
		return nil, storeError{fmt.Errorf("%d records came back for %d IDs", len(records), len(distinct))}
	}
	readings := make([]Reading, len(ids))
	for i := range readings {
		readings[i] = Reading{&records[places[i]], now}
	}
	return readings, nil
}

// deduplicate returns the distinct IDs, and where each of the given ones is among those.
func deduplicate(ids []driver.TaskID) (distinct []driver.TaskID, places []int) {
	places = make([]int, len(ids))
	if len(ids) == 1 {
		return ids, places
	}
	seen := make(map[driver.TaskID]int, len(ids))
	for i, id := range ids {
		place, ok := seen[id]
		if !ok {
			place = len(distinct)
			seen[id], distinct = place, append(distinct, id)
		}
		places[i] = place
	}
	return distinct, places
}

// GetIn is Get in a caller's transaction or, if tx is nil, outside any.
func (c *Client) GetIn(ctx context.Context, tx driver.Tx, id driver.TaskID) (Reading, error) {
	readings, err := c.getEach(ctx, tx, []driver.TaskID{id})
	if err != nil {
		return Reading{}, err
	}
	if readings[0].State == 0 {
		return Reading{}, rules.NotFound(id)
	}
	return readings[0], nil
}

// getEach is GetAll for any number of tasks, in a caller's transaction or, if tx is nil, outside any.
func (c *Client) getEach(ctx context.Context, tx driver.Tx, ids []driver.TaskID) (all []Reading, err error) {
	if tx == nil && len(ids) == 1 { // this read shares a round trip with others
		r, err := batched(ctx, c, &c.laneFor(ctx).reads, ids[0])
		return []Reading{r}, err
	}
	for part := range slices.Chunk(ids, BatchSize) {
		if tx == nil {
			readings, err := c.GetAll(ctx, part, 0)
			if err != nil {
				return nil, err
			}
			all = append(all, readings...)
			continue
		}
		records, now, err := tx.Get(ctx, part, 0)
		if err != nil {
			return nil, blameStore(ctx, err)
		}
		for i := range records {
			all = append(all, Reading{&records[i], now})
		}
	}
	return all, nil
}

// EntriesIn is Entries in a caller's transaction or, if tx is nil, outside any.
func (c *Client) EntriesIn(ctx context.Context, tx driver.Tx, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	if tx == nil {
		return c.Entries(ctx, keys)
	}
	entries, now, err := tx.Entries(ctx, keys)
	return entries, now, blameStore(ctx, err)
}

// Read is Get for someone who looks at a task. It shows what the passing of time has done, whether or
// not any scheduler has yet written that. It never writes.
func (c *Client) Read(ctx context.Context, id driver.TaskID) (Reading, error) {
	r, err := c.Get(ctx, id)
	if err != nil || !rules.IsDue(r.Record, r.Now) {
		return r, err
	}
	current := *r.Record
	return Reading{&current, r.Now}, c.tick(ctx, &current, r.Now)
}

// tick applies the passing of time to a record, in place.
func (c *Client) tick(ctx context.Context, r *driver.Record, now time.Time) error {
	if !rules.IsDue(r, now) {
		return nil
	}
	commands, err := c.Ticks(ctx, []driver.Record{*r})
	if err != nil {
		return err
	}
	return rules.Apply(r, &commands[0], now)
}

// Ticks returns the command that applies the passing of time to each record. For a running task that
// takes a read: if its lease has run out, what it had recorded decides whether it is out of attempts.
func (c *Client) Ticks(ctx context.Context, records []driver.Record) ([]rules.Command, error) {
	commands := make([]rules.Command, len(records))
	var queries []driver.LogQuery
	var running []*rules.Command
	for i := range records {
		commands[i].Verb = rules.Tick
		if records[i].State == driver.Running {
			queries = append(queries, driver.LogQuery{Task: records[i].ID, Log: rules.StepLog, Count: true})
			running = append(running, &commands[i])
		}
	}
	if len(queries) == 0 {
		return commands, nil
	}
	pages, err := c.Logs(ctx, queries)
	for i, page := range pages {
		running[i].Steps = page.Count
	}
	return commands, err
}

// Result returns the result of a completed task that Get has read. Large results are read a few at a
// time, so that on a slow link none runs out of time, and once for all who want the same one.
func (c *Client) Result(ctx context.Context, r *driver.Record) ([]byte, error) {
	if r.Result != nil || r.ResultSize == 0 {
		return r.Result, nil
	}
	read := c.resultReads.DoChan(string(r.ID), func() (any, error) {
		ctx, weight := context.Background(), int64(min(r.ResultSize, BatchBytes))
		_ = c.resultBytes.Acquire(ctx, weight) // it fails only when its context ends
		defer c.resultBytes.Release(weight)
		return only(c.GetAll(ctx, []driver.TaskID{r.ID}, driver.WithResult))
	})
	select {
	case <-ctx.Done():
		return nil, rules.ContextError(ctx)
	case done := <-read:
		if done.Err != nil {
			return nil, done.Err
		}
		whole := done.Val.(Reading)
		if whole.State == 0 {
			return nil, rules.NotFound(r.ID)
		}
		return whole.Result, nil
	}
}
