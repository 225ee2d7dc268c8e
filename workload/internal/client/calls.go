package client

import (
	"context"
	"errors"
	"time"

	"github.com/belfry-go/belfry/internal/batch"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// A call has callTimeout, in real time, and as much more as its data takes on a very slow link.
const (
	callTimeout    = 15 * time.Second
	bytesPerSecond = 200 << 10
)

// call makes one call to the store, which moves about so many bytes. It returns by its deadline, and
// turns a panic into an error, whatever the store does.
func call[In, Out any](ctx context.Context, c *Client, bytes int, fn func(context.Context, In) (Out, error), in In) (out Out, err error) {
	if c.config.InMemory {
		out, err = fn(ctx, in)
	} else {
		out, err = batch.Call(ctx, callTimeout+time.Duration(bytes/bytesPerSecond)*time.Second, fn, in)
	}
	return out, blameStore(ctx, err)
}

// timed is an answer that comes with the store's time.
type timed[T any] struct {
	answer T
	now    time.Time
}

// callTimed is call for a method that also tells the store's time, from which the client learns.
func callTimed[In, Out any](ctx context.Context, c *Client, bytes int, fn func(context.Context, In) (Out, time.Time, error), in In) (Out, time.Time, error) {
	sent := c.clock.Now()
	out, err := call(ctx, c, bytes, func(ctx context.Context, in In) (out timed[Out], err error) {
		out.answer, out.now, err = fn(ctx, in)
		return out, err
	}, in)
	if err == nil {
		c.observeClock(sent, out.now)
	}
	return out.answer, out.now, err
}

type storeError struct{ error }

func (e storeError) Error() string { return "workload: store: " + e.error.Error() }
func (e storeError) Unwrap() error { return e.error }

// blameStore marks an error as the store's, unless it is a refusal or the caller gave up.
func blameStore(ctx context.Context, err error) error {
	switch {
	case err == nil || errors.Is(err, capacity.ErrOverloaded):
		return err
	case ctx.Err() != nil:
		return rules.ContextError(ctx)
	case errors.As(err, new(storeError)):
		return err
	}
	return storeError{err}
}

// IsTransient reports whether err is a failure of the store that is worth waiting out, as opposed to a refusal
// or a store that has been closed.
func IsTransient(err error) bool {
	return err != nil && errors.As(err, new(storeError)) && !errors.Is(err, driver.ErrClosed)
}

// The methods below are the store's own, with the client's care.

// Claim is [driver.Store.Claim].
func (c *Client) Claim(ctx context.Context, claim driver.Claim) (driver.Claimed, error) {
	sent := c.clock.Now()
	claimed, err := call(ctx, c, claim.MaxBytes, c.store.Claim, claim)
	if len(claimed.Records) == 0 {
		return claimed, err
	}
	if claim.Lease > 0 {
		c.observeClock(sent, claimed.Records[0].ExpiresAt.Add(-claim.Lease))
	}
	c.watcher.Claimed(claimed.Records)
	var notice driver.Notice // of the leases' ends, since a store does not announce claims
	for i := range claimed.Records {
		notice.WakeAt = driver.Earliest(notice.WakeAt, claimed.Records[i].WakeAt)
	}
	c.Announce(notice)
	return claimed, err
}

// Due is [driver.Store.Due].
func (c *Client) Due(ctx context.Context, limit int) (driver.Due[driver.Record], error) {
	return callDue(ctx, c, c.store.Due, limit)
}

// DueEntries is [driver.Store.DueEntries].
func (c *Client) DueEntries(ctx context.Context, q driver.DueEntries) (driver.Due[driver.Entry], error) {
	return callDue(ctx, c, c.store.DueEntries, q)
}

func callDue[In, T any](ctx context.Context, c *Client, fn func(context.Context, In) (driver.Due[T], error), in In) (driver.Due[T], error) {
	due, _, err := callTimed(ctx, c, 0, func(ctx context.Context, in In) (driver.Due[T], time.Time, error) {
		due, err := fn(ctx, in)
		return due, due.Now, err
	}, in)
	return due, err
}

// Marks is [driver.Store.Marks] for a batch.
func (c *Client) Marks(ctx context.Context, after int64) ([]driver.Mark, error) {
	return call(ctx, c, 0, func(ctx context.Context, after int64) ([]driver.Mark, error) {
		return c.store.Marks(ctx, after, BatchSize)
	}, after)
}

// FirstMarks returns up to limit of the oldest marks.
func (c *Client) FirstMarks(ctx context.Context, limit int) ([]driver.Mark, error) {
	return call(ctx, c, 0, func(ctx context.Context, limit int) ([]driver.Mark, error) {
		return c.store.Marks(ctx, 0, limit)
	}, limit)
}

// Partitions is [driver.Store.Partitions].
func (c *Client) Partitions(ctx context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	return callTimed(ctx, c, 0, c.store.Partitions, queries)
}

// Poll is [driver.Store.Poll].
func (c *Client) Poll(ctx context.Context, kinds []string) (driver.Notice, error) {
	notice, _, err := callTimed(ctx, c, 0, c.store.Poll, kinds)
	return notice, err
}

// List is [driver.Store.List].
func (c *Client) List(ctx context.Context, f driver.Filter) ([]driver.Record, error) {
	return call(ctx, c, 0, c.store.List, f)
}

// Count is [driver.Store.Count].
func (c *Client) Count(ctx context.Context, f driver.Filter) (int, error) {
	return call(ctx, c, 0, c.store.Count, f)
}

// Counts is [driver.Store.Counts].
func (c *Client) Counts(ctx context.Context, queue string) ([]driver.Count, error) {
	return call(ctx, c, 0, c.store.Counts, queue)
}

// OldestDue is [driver.Store.OldestDue].
func (c *Client) OldestDue(ctx context.Context, queues []string) ([]time.Time, time.Time, error) {
	return callTimed(ctx, c, 0, c.store.OldestDue, queues)
}

// Entries is [driver.Session.Entries].
func (c *Client) Entries(ctx context.Context, keys []driver.EntryKey) ([]driver.Entry, time.Time, error) {
	return callTimed(ctx, c, 0, c.store.Entries, keys)
}

// ListEntries is [driver.Store.ListEntries].
func (c *Client) ListEntries(ctx context.Context, f driver.EntryFilter) ([]driver.Entry, error) {
	return call(ctx, c, 0, c.store.ListEntries, f)
}

// Holders is [driver.Session.Holders].
func (c *Client) Holders(ctx context.Context, keys []driver.Key) ([]driver.Record, error) {
	return call(ctx, c, 0, c.store.Holders, keys)
}

// Logs is [driver.Session.Logs].
func (c *Client) Logs(ctx context.Context, queries []driver.LogQuery) ([]driver.LogPage, error) {
	bytes := 0
	for _, q := range queries {
		bytes += q.MaxBytes
	}
	return call(ctx, c, min(bytes, 2*BatchBytes), c.store.Logs, queries)
}

// Log is Logs for one query, which shares a round trip with others.
func (c *Client) Log(ctx context.Context, q driver.LogQuery) (driver.LogPage, error) {
	return batched(ctx, c, &c.logs, q)
}

// LogIn is Log in a caller's transaction or, if tx is nil, outside any.
func (c *Client) LogIn(ctx context.Context, tx driver.Tx, q driver.LogQuery) (driver.LogPage, error) {
	if tx == nil {
		return c.Log(ctx, q)
	}
	page, err := only(tx.Logs(ctx, []driver.LogQuery{q}))
	return page, blameStore(ctx, err)
}

// Prune is [driver.Store.Prune].
func (c *Client) Prune(ctx context.Context, p driver.Prune) (int, error) {
	return call(ctx, c, 0, c.store.Prune, p)
}
