package claim

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/batch"
)

// Guard has the methods of a belfry.Guard, and of a belfry.GuardLister.
type Guard struct {
	Load func(context.Context, []string) ([]Reply, error)
	Swap func(context.Context, []Write) ([]Reply, error)
	List func(context.Context) ([]string, error) // nil if the guard cannot list
}

// Reply has the fields of belfry.GuardRecord, which converts to it.
type Reply struct {
	Version int64
	Data    []byte
	Now     time.Time
	Err     error
}

// Write has the fields of belfry.GuardWrite, and converts to it.
type Write struct {
	Name      string
	Expect    int64
	Version   int64
	Data      []byte
	NotBefore time.Time
}

func (r *Reply) check() error {
	if r.Err == nil && r.Now.IsZero() {
		return guardError(errors.New("the reply lacks the store's time"))
	}
	return guardError(r.Err)
}

func guardError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("guard: %w", err)
}

// CallTimeout bounds one call to the guard, in real time.
const CallTimeout = 5 * time.Second

const batchSize = 1000

// Client is one scheduler's way to its guard. It batches calls, and bounds them in time.
type Client struct {
	guard    Guard
	instance string
	clock    clockwork.Clock
	created  time.Time

	// Pages of history have batches of their own, so that they hold up no claim.
	records, pages batcher

	rush   rush
	losses losses

	mu      sync.Mutex
	dropped map[string]bool // the names that this client has marked as removed or forgotten
}

// NewClient returns a client whose claims bear the name of the given instance.
func NewClient(g Guard, clock clockwork.Clock, instance string) *Client {
	g.Load = distinct(g.Load, func(name string) string { return name })
	g.Swap = distinct(g.Swap, func(w Write) string { return w.Name })
	c := &Client{guard: g, instance: instance, clock: clock, created: clock.Now(), dropped: map[string]bool{}}
	c.records.init(g, 3) // so that a call that hangs does not hold up renewals
	c.pages.init(g, 1)
	return c
}

// steadyNow returns the local time as it would be had the wall clock never stepped.
func (c *Client) steadyNow() time.Time { return c.steady(c.clock.Now()) }

func (c *Client) steady(now time.Time) time.Time { return c.created.UTC().Add(now.Sub(c.created)) }

// batcher gathers the calls for single records.
type batcher struct {
	loads batch.Batcher[string, Reply]
	swaps batch.Batcher[Write, Reply]
}

func (b *batcher) init(g Guard, lanes int) {
	b.loads.Flush, b.loads.Size, b.loads.Lanes = batch.Bounded(CallTimeout, g.Load), 10*batchSize, lanes
	b.swaps.Flush, b.swaps.Size, b.swaps.Lanes = batch.Bounded(CallTimeout, g.Swap), batchSize, lanes
}

func (b *batcher) load(ctx context.Context, name string) (Reply, error) {
	return checked(b.loads.Do(ctx, name))
}

func (b *batcher) swap(ctx context.Context, w Write) (Reply, error) {
	return checked(b.swaps.Do(ctx, w))
}

func checked(r Reply, err error) (Reply, error) {
	if err != nil {
		return r, guardError(err)
	}
	return r, r.check()
}

// loadAll reads many records in one call. Each reply must still be checked.
func (c *Client) loadAll(ctx context.Context, names []string) ([]Reply, error) {
	if len(names) == 0 {
		return nil, nil
	}
	replies, err := batch.Call(ctx, CallTimeout, c.guard.Load, names)
	return replies, guardError(err)
}

// deleteAll sends deletions in one call. A refusal is no error: that record is in use after all.
func (c *Client) deleteAll(ctx context.Context, deletes []Write) error {
	if len(deletes) == 0 {
		return nil
	}
	replies, err := batch.Call(ctx, CallTimeout, c.guard.Swap, deletes)
	if err != nil {
		return guardError(err)
	}
	for _, reply := range replies {
		if err := reply.check(); err != nil {
			return err
		}
	}
	return nil
}

// distinct keeps a name from appearing twice in one call, by splitting the batch where it would.
func distinct[T any](call func(context.Context, []T) ([]Reply, error), name func(T) string) func(context.Context, []T) ([]Reply, error) {
	return func(ctx context.Context, items []T) (all []Reply, _ error) {
		seen := make(map[string]bool, len(items))
		for len(items) > 0 {
			clear(seen)
			n := 0
			for n < len(items) && !seen[name(items[n])] {
				seen[name(items[n])] = true
				n++
			}
			replies, err := call(ctx, items[:n:n])
			if err != nil {
				return nil, err
			}
			if len(replies) != n {
				return nil, fmt.Errorf("%d records came back for %d names", len(replies), n)
			}
			all, items = append(all, replies...), items[n:]
		}
		return all, nil
	}
}

// Poll reads the records of the given schedules in one call, and wakes those that have changed.
func (c *Client) Poll(ctx context.Context, schedules []*Schedule) error {
	names, requests := make([]string, len(schedules)), make([]request, len(schedules))
	for i, s := range schedules {
		names[i], requests[i] = s.name, s.request()
	}
	replies, err := c.loadAll(ctx, names)
	for i, reply := range replies {
		if bad := reply.check(); bad != nil {
			err = fmt.Errorf("%q: %w", names[i], bad)
		} else {
			schedules[i].polled(requests[i], reply)
		}
	}
	return err
}
