// Package client is a scheduler's way to its store. It reads a record, applies a rule, and writes the
// result if nothing has come between.
//
// Concurrent calls share a round trip and a commit, every call has a deadline, and the client keeps an
// estimate of the store's clock, by which all stored times are measured.
package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/belfry-go/belfry/internal/batch"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

// The most that one batch holds, in records and in bytes of their data.
const (
	BatchSize  = 1000
	BatchBytes = 4 << 20
)

// Config is the argument of [New].
type Config struct {
	Store     driver.Store
	Clock     clockwork.Clock
	IDs       *taskid.Source
	Telemetry *telemetry.Telemetry

	// Retention is from the scheduler's options, and applies to the tasks that it finishes.
	Retention driver.Retention

	// InMemory says that the store answers at once and loses no notice, so that calls go straight to it.
	InMemory bool

	// Room, unless it is nil, bounds the store's unfinished tasks. Submitters take it, and the client
	// frees it.
	Capacity *capacity.Counter
}

// Client is safe for concurrent use.
type Client struct {
	config Config
	store  driver.Store
	clock  clockwork.Clock

	// Renewals and outcomes have batches of their own, so that they never wait for other calls.
	ordinary, urgent, renewals lane
	inserts                    batch.Batcher[*driver.Record, driver.TaskID]
	logs                       batch.Batcher[driver.LogQuery, driver.LogPage]

	resultReads singleflight.Group
	resultBytes *semaphore.Weighted

	skew     clocks.Skew
	lastRead atomic.Pointer[clockReading] // nil until the store has told its time

	watcher       Watcher
	subscribers   []func(driver.Notice)
	listen        sync.Once
	stopListening func()
	isListening   atomic.Bool
}

// clockReading says that the store's clock read now at some moment between sent and received.
type clockReading struct{ sent, received, now time.Time }

type lane struct {
	reads   batch.Batcher[driver.TaskID, Reading]
	changes batch.Batcher[*driver.Change, bool]
}

// New returns a client that is not yet listening.
func New(config Config) *Client {
	c := &Client{config: config, store: config.Store, clock: config.Clock, resultBytes: semaphore.NewWeighted(BatchBytes)}
	c.initLane(&c.ordinary, func(ctx context.Context) context.Context { return ctx })
	c.initLane(&c.urgent, driver.Urgent)
	c.initLane(&c.renewals, driver.Renewal)
	initBatcher(&c.inserts, c.insertBatch, func(r *driver.Record) int { return len(r.Payload) })
	initBatcher(&c.logs, c.Logs, func(q driver.LogQuery) int { return q.MaxBytes / 64 }) // most pages are far from full

	// At 2 ms from the store, a submitter would spend a fifth of its time waiting for one of two lanes.
	c.inserts.Lanes, c.inserts.NearLanes = 4, 1
	return c
}

func (c *Client) initLane(l *lane, label func(context.Context) context.Context) {
	initBatcher(&l.reads, func(ctx context.Context, ids []driver.TaskID) ([]Reading, error) {
		return c.GetAll(label(ctx), ids, driver.WithSmallResult)
	}, nil)
	initBatcher(&l.changes, func(ctx context.Context, changes []*driver.Change) ([]bool, error) {
		return c.ApplyAll(label(ctx), values(changes))
	}, sizeOfChange)
	l.changes.NearLanes = 1
}

func initBatcher[In, Out any](b *batch.Batcher[In, Out], flush func(context.Context, []In) ([]Out, error), size func(In) int) {
	b.Flush, b.Size, b.Lanes = flush, BatchSize, 2
	b.Weight, b.MaxWeight = size, BatchBytes
}

func values[T any](pointers []*T) []T {
	all := make([]T, len(pointers))
	for i, p := range pointers {
		all[i] = *p
	}
	return all
}

func (c *Client) laneFor(ctx context.Context) *lane {
	switch {
	case c.config.InMemory:
	case driver.IsRenewal(ctx):
		return &c.renewals
	case driver.IsUrgent(ctx):
		return &c.urgent
	}
	return &c.ordinary
}

// batched sends one item with the next batch or, to a store in memory, at once.
func batched[In, Out any](ctx context.Context, c *Client, b *batch.Batcher[In, Out], item In) (Out, error) {
	if c.config.InMemory {
		return only(b.Flush(ctx, []In{item}))
	}
	out, err := b.Do(ctx, item)
	return out, blameStore(ctx, err)
}

func only[T any](results []T, err error) (result T, _ error) {
	if err != nil {
		return result, err
	}
	return results[0], nil
}

// Subscribe adds to those who get every notice, of this process's writes and of others'. notify must
// not block. Call Subscribe only while the scheduler is being made.
func (c *Client) Subscribe(notify func(driver.Notice)) { c.subscribers = append(c.subscribers, notify) }

// Announce passes a notice to the subscribers. The caller must hold no lock that they take.
func (c *Client) Announce(n driver.Notice) {
	for _, notify := range c.subscribers {
		notify(n)
	}
}

// Listen subscribes to the store's own notices, if it has not yet, until Close. It is not done from the
// start because it may cost a connection, which a process that only submits has no use for.
func (c *Client) Listen() {
	c.listen.Do(func() {
		c.stopListening = c.store.Listen(c.Announce)
		c.isListening.Store(true)
	})
}

// IsListening reports whether Listen has subscribed.
func (c *Client) IsListening() bool { return c.isListening.Load() }

// Close stops listening. The other methods go on working.
func (c *Client) Close() {
	c.listen.Do(func() {})
	if c.stopListening != nil {
		c.stopListening()
	}
}

// observeClock takes in that the store's clock read now at some moment since sent.
func (c *Client) observeClock(sent, now time.Time) {
	received := c.clock.Now()
	c.skew.Observe(sent, received, now)
	c.lastRead.Store(&clockReading{sent, received, now})
}

// IsInMemory reports whether the store answers at once.
func (c *Client) IsInMemory() bool { return c.config.InMemory }

// Now estimates the store's time.
func (c *Client) Now() time.Time { return c.clock.Now().Round(0).Add(c.skew.Offset()) }

// SyncedNow is Now for a process that may not have heard from the store of late.
func (c *Client) SyncedNow(ctx context.Context) (time.Time, error) {
	last := c.lastRead.Load()
	if last == nil || c.clock.Now().Round(0).Sub(last.received).Abs() >= time.Minute { // a step of the wall clock counts too
		if _, err := batched(ctx, c, &c.ordinary.reads, c.config.IDs.Stored(0)); err != nil {
			return time.Time{}, err
		}
	}
	return c.Now(), nil
}

// LatestNow returns a time that the store's clock has not passed. It goes by the last reading of that clock, and
// reports false if that is older than maxAge. Unlike Now, it stays right when the local wall clock is set.
func (c *Client) LatestNow(maxAge time.Duration) (latest time.Time, ok bool) {
	last := c.lastRead.Load()
	if last == nil {
		return latest, false
	}
	age := c.clock.Since(last.sent)
	return last.now.Add(age), age >= 0 && age <= maxAge
}

// LocalTime converts one of the store's times to the scheduler's clock.
func (c *Client) LocalTime(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(-c.skew.Offset())
}

// contended paces the tries at a record or a key that a transaction has locked.
var contended = retry.Policy{Backoff: time.Millisecond, MaxBackoff: 250 * time.Millisecond}

// eagerTries go at once, since they have more likely lost a race than met a lock.
const eagerTries = 4

// UntilDone calls try until it reports that it is done or fails, and backs off between the calls. It is for
// a conditional write, which is refused when another has come between it and its read.
func UntilDone(ctx context.Context, try func() (done bool, err error)) error {
	for tries := 0; ; tries++ {
		if err := BackOff(ctx, tries); err != nil {
			return err
		}
		if done, err := try(); done || err != nil {
			return err
		}
	}
}

// BackOff waits before another try at something contended, given the number of tries so far. It passes in
// real time, as a database's does, and returns an error if ctx has ended.
func BackOff(ctx context.Context, tries int) error {
	if tries >= eagerTries {
		_ = clocks.Sleep(ctx, clockwork.NewRealClock(), contended.Delay(1+tries-eagerTries)) // ctx says why it ended
	}
	if ctx.Err() != nil {
		return rules.ContextError(ctx)
	}
	return nil
}
