package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/batch"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
)

const (
	batchSize   = 1000
	callTimeout = 15 * time.Second // for one call to a store, in real time
)

// contended paces the tries at a row or a key that a transaction has locked. The first few have more
// likely lost a race, and go at once.
var contended = retry.Policy{Backoff: time.Millisecond, MaxBackoff: 250 * time.Millisecond}

const eagerTries = 4

// client is the scheduler's way to its store. Concurrent calls share a round trip and a commit,
// every call has a deadline, and what is written is made known to the scheduler at once, since the
// store's own notice of it may be lost.
type client struct {
	Store
	s   *Scheduler
	own *memory // the store, if the scheduler made it: calls then go straight through

	inserts        batch.Batcher[*Record, TaskID]
	updates        batch.Batcher[Write, bool]
	reads, results batch.Batcher[TaskID, reading]

	skew   atomic.Int64 // how far the store's clock is ahead
	synced atomic.Int64 // when that was last checked, in Unix nanoseconds
}

// reading is a record with the store's time when it was read.
type reading struct {
	*Record
	now time.Time
}

func newClient(s *Scheduler) *client {
	c := &client{Store: s.opts.Store, s: s}
	if c.Store == nil {
		c.own = newMemory(s.clock)
		c.own.room, c.own.keep = s.room, s.opts.MaxRetained
		c.Store = c.own
	}
	configure(&c.inserts, func(ctx context.Context, records []*Record) ([]TaskID, error) {
		all := make([]Record, len(records))
		for i, r := range records {
			all[i] = *r
		}
		return c.insertAll(ctx, all)
	})
	configure(&c.updates, c.updateAll)
	configure(&c.reads, func(ctx context.Context, ids []TaskID) ([]reading, error) { return c.getAll(ctx, ids, 0) })
	configure(&c.results, func(ctx context.Context, ids []TaskID) ([]reading, error) { return c.getAll(ctx, ids, WithResult) })
	return c
}

func configure[In, Out any](b *batch.Batcher[In, Out], flush func(context.Context, []In) ([]Out, error)) {
	b.Flush, b.Size, b.Lanes, b.Timeout = flush, batchSize, 2, callTimeout
}

// call makes one call to the store that is not batched.
func call[In, Out any](ctx context.Context, c *client, fn func(context.Context, In) (Out, error), in In) (out Out, err error) {
	if c.own != nil {
		out, err = fn(ctx, in)
	} else {
		out, err = batch.Call(ctx, callTimeout, fn, in)
	}
	return out, blameStore(ctx, err)
}

// blameStore marks an error as the store's, unless it is a refusal or the caller gave up.
func blameStore(ctx context.Context, err error) error {
	switch {
	case err == nil || errors.Is(err, ErrOverloaded):
		return err
	case ctx.Err() != nil:
		return ended(ctx)
	}
	return storeError{err}
}

func (c *client) insert(ctx context.Context, records []Record, tx Tx) (ids []TaskID, err error) {
	for tries := 0; ; tries++ {
		switch {
		case tx != nil:
			ids, err = tx.Insert(ctx, records)
		case len(records) == 1 && tries == 0:
			ids = make([]TaskID, 1)
			ids[0], err = c.inserts.Do(ctx, &records[0])
		default: // a busy key is tried alone, where it holds up no others
			ids, err = batch.Call(ctx, callTimeout*time.Duration(1+len(records)/batchSize), c.insertAll, records)
		}
		if err == nil {
			return ids, nil
		}
		if !errors.Is(err, ErrKeyBusy) {
			return nil, blameStore(ctx, err)
		}
		if pause(ctx, tries) != nil {
			return nil, lifecycle.Because(ended(ctx), err)
		}
	}
}

func (c *client) insertAll(ctx context.Context, records []Record) ([]TaskID, error) {
	ids, err := c.Insert(ctx, records)
	if err != nil {
		return nil, err
	}
	if len(ids) != len(records) {
		return nil, fmt.Errorf("%d IDs came back for %d records", len(ids), len(records))
	}
	c.s.notice(InsertNotice(records))
	return ids, nil
}

func (c *client) get(ctx context.Context, id TaskID, parts Parts) (r reading, err error) {
	switch {
	case c.own != nil || parts&^WithResult != 0:
		r, err = call(ctx, c, func(ctx context.Context, id TaskID) (reading, error) {
			return only(c.getAll(ctx, []TaskID{id}, parts))
		}, id)
	case parts == 0:
		r, err = c.reads.Do(ctx, id)
		err = blameStore(ctx, err)
	default:
		r, err = c.results.Do(ctx, id)
		err = blameStore(ctx, err)
	}
	if err == nil && r.State == 0 {
		err = notFound(id)
	}
	return r, err
}

func (c *client) getAll(ctx context.Context, ids []TaskID, parts Parts) ([]reading, error) {
	sent := c.s.clock.Now()
	records, now, err := c.Get(ctx, ids, parts)
	if err != nil {
		return nil, err
	}
	c.sync(sent, now)
	readings := make([]reading, len(records))
	for i := range records {
		readings[i] = reading{&records[i], now}
	}
	return readings, nil
}

func (c *client) update(ctx context.Context, w Write) (applied bool, err error) {
	if c.own != nil {
		applied, err = only(c.updateAll(ctx, []Write{w}))
	} else {
		applied, err = c.updates.Do(ctx, w)
	}
	return applied, blameStore(ctx, err)
}

func (c *client) updateAll(ctx context.Context, writes []Write) ([]bool, error) {
	applied, err := c.Update(ctx, writes)
	if err != nil {
		return nil, err
	}
	if slices.Contains(applied, true) {
		c.s.notice(UpdateNotice(writes))
	}
	return applied, nil
}

func (c *client) count(ctx context.Context) ([]Count, error) {
	return call(ctx, c, func(ctx context.Context, _ struct{}) ([]Count, error) { return c.Count(ctx) }, struct{}{})
}

// ready returns the wanted sources that have tasks to claim. A claim on each that has queued ones
// would be a write, and those may not be due for hours.
func (c *client) ready(ctx context.Context, wanted func(Source) bool) ([]Source, error) {
	counts, err := c.count(ctx)
	var queued []Source
	for _, count := range counts {
		if source := (Source{count.Kind, count.Queue}); count.State == Queued && wanted(source) {
			queued = append(queued, source)
		}
	}
	if len(queued) == 0 {
		return nil, err
	}
	return call(ctx, c, c.Ready, queued)
}

func only[T any](results []T, err error) (result T, _ error) {
	if err != nil {
		return result, err
	}
	return results[0], nil
}

// pause waits before another try at something contended. It passes in real time, as the store does.
func pause(ctx context.Context, tries int) error {
	if tries < eagerTries {
		return ctx.Err()
	}
	return clocks.Sleep(ctx, clockwork.NewRealClock(), contended.Delay(1+tries-eagerTries))
}
