package claim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/batch"
	"github.com/belfry-go/belfry/internal/plan"
)

// This file has what a client does with the records of schedules that it need not host.

// ErrNotFound is belfry.ErrNotFound.
var ErrNotFound = errors.New("no such schedule")

// Entry is a record as it was read.
type Entry struct {
	Name   string
	Record *Record // empty if there is an Err
	Err    error   // why the record cannot be read
	Now    time.Time

	version int64
}

func newEntry(name string, reply Reply) Entry {
	e := Entry{Name: name, Record: new(Record), Now: reply.Now.UTC(), version: reply.Version, Err: reply.check()}
	if e.Err != nil || reply.Version == 0 {
		return e
	}
	if r, err := Decode(reply.Data); err != nil {
		e.Err = err
	} else {
		e.Record = r
	}
	return e
}

// Input returns the schedule's position when it was read, and its status.
func (e *Entry) Input() (plan.Input, Status) {
	in := plan.Input{Cursor: e.Record.Cursor, Now: e.Now}
	if e.Record.Run.Held() {
		in.HeldUntil = e.Record.Run.Expiry()
	}
	return in, Status{Version: e.version, Record: e.Record, SeenAt: e.Now, Trouble: e.Err}
}

// Read returns a schedule's record. Its error is ErrNotFound if there is none, or only a tombstone.
func (c *Client) Read(ctx context.Context, name string) (Entry, error) {
	reply, err := c.records.load(ctx, name)
	if err != nil {
		return Entry{}, err
	}
	e := newEntry(name, reply)
	if reply.Version == 0 || !e.Record.forgottenAt.IsZero() {
		return e, ErrNotFound
	}
	return e, nil
}

// List returns the records of the schedules that have not been dropped, by name.
func (c *Client) List(ctx context.Context) ([]Entry, error) {
	names, err := c.names(ctx)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for part := range slices.Chunk(names, batchSize) {
		replies, err := c.loadAll(ctx, part)
		if err != nil {
			return nil, err
		}
		for i, reply := range replies {
			if e := newEntry(part[i], reply); e.Err != nil || reply.Version != 0 && !e.Record.Dropped() {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

// names returns those of the guard's schedules, in order.
func (c *Client) names(ctx context.Context) ([]string, error) {
	if c.guard.List == nil {
		return nil, fmt.Errorf("the guard has no List method: %w", errors.ErrUnsupported)
	}
	const timeout = time.Minute // a shared store may have very many other keys to pass
	list := func(ctx context.Context, _ struct{}) ([]string, error) { return c.guard.List(ctx) }
	names, err := batch.Call(ctx, timeout, list, struct{}{})
	if err != nil {
		return nil, guardError(err)
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.HasPrefix(name, pagePrefix) })
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Amend changes the cursor of a schedule that other instances host. The change gets its settings,
// and reports whether there was anything to do.
func (c *Client) Amend(ctx context.Context, name string, change func(Settings, *plan.Cursor, time.Time) (bool, error)) (bool, error) {
	cache := recordCache{client: c, name: name, view: view{record: new(Record)}}
	if err := cache.load(ctx); err != nil {
		return false, err
	}
	return cache.update(ctx, func(r *Record, v *view, now time.Time) (bool, error) {
		if v.version == 0 || r.Dropped() {
			return false, ErrNotFound
		}
		return change(r.Settings, &r.Cursor, now)
	})
}

// Bury drops the history of a schedule that is gone for good, and leaves a tombstone.
func (c *Client) Bury(ctx context.Context, name string) error {
	cache := recordCache{client: c, name: name, view: view{record: new(Record)}}
	if err := cache.load(ctx); err != nil {
		return err
	}
	var err error
	if v := cache.view; errors.Is(v.err, errCorrupt) { // it has nothing that a tombstone could keep
		err = c.deleteAll(ctx, []Write{{Name: name, Expect: v.version}})
	} else {
		c.noteDropped(name)
		_, err = cache.update(ctx, func(r *Record, v *view, now time.Time) (bool, error) {
			r.bury(now)
			return v.version != 0, nil
		})
	}
	if err != nil {
		return err
	}
	return c.deletePages(ctx, name)
}

func (c *Client) noteDropped(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropped[name] = true
}

// HasDropped reports whether a record that this client has marked may still be waiting for a sweep.
func (c *Client) HasDropped() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.dropped) > 0
}

// Sweep deletes the records of schedules that were dropped long enough ago. If the guard cannot
// list, it looks only at those that this client has dropped itself.
func (c *Client) Sweep(ctx context.Context, isHosted func(name string) bool) error {
	names, _ := c.names(ctx)
	c.mu.Lock()
	names = slices.AppendSeq(names, maps.Keys(c.dropped))
	c.mu.Unlock()
	slices.Sort(names)
	for part := range slices.Chunk(slices.DeleteFunc(slices.Compact(names), isHosted), batchSize) {
		if err := c.sweep(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) sweep(ctx context.Context, names []string) error {
	replies, err := c.loadAll(ctx, names)
	if err != nil {
		return err
	}
	var expired []string
	var deletes []Write
	for i, reply := range replies {
		switch e := newEntry(names[i], reply); {
		case e.Record.expired(e.Now):
			expired, deletes = append(expired, e.Name), append(deletes, Write{Name: e.Name, Expect: e.version})
		case reply.check() == nil && !e.Record.Dropped():
			c.mu.Lock()
			delete(c.dropped, e.Name)
			c.mu.Unlock()
		}
	}
	// Pages go first, because only the record leads to them.
	if err := c.deletePages(ctx, expired...); err != nil {
		return err
	}
	return c.deleteAll(ctx, deletes)
}
