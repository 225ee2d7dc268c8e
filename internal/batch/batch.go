// Package batch lets concurrent calls to a store share one round trip and one commit.
package batch

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/internal/safe"
)

// Batcher gathers the calls to Do that arrive while its lanes are busy. It has no timer, so a lone
// call waits for nothing, and no goroutine while it is idle. Set the fields before first use.
type Batcher[In, Out any] struct {
	// Flush sends a batch, and returns one result for each item, in order. It reaches its store through [Call].
	Flush func(context.Context, []In) ([]Out, error)
	Size  int // the most items in a batch
	Lanes int // the most batches in flight

	// If Weight is set, a batch ends with the item that brings its weight to MaxWeight.
	Weight    func(In) int
	MaxWeight int

	// NearLanes, unless it is zero, is how many of the lanes are used while the store answers quickly: see awaitTurn.
	NearLanes int

	mu      sync.Mutex
	open    *batch[In, Out]   // the one that calls may still join
	sent    []*batch[In, Out] // those in flight, the oldest first
	nearAt  time.Time         // when a batch was last answered within nearAnswer
	batches *Queue[*batch[In, Out]]
}

type batch[In, Out any] struct {
	items   []In
	weight  int
	callers int             // those still waiting; guarded by the Batcher's mutex
	ctx     context.Context // ends when the last of them gives up
	cancel  context.CancelFunc

	sentAt  time.Time
	done    chan struct{}
	results []Out
	err     error
}

// Do sends item with the next batch, and returns its result. If ctx ends first, Do returns the
// cause, and the item may or may not be sent.
func (b *Batcher[In, Out]) Do(ctx context.Context, item In) (Out, error) {
	var none Out
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	bt, i := b.join(item)
	select {
	case <-bt.done:
		if bt.err != nil {
			return none, bt.err
		}
		return bt.results[i], nil
	case <-ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		bt.callers--
		if bt.callers == 0 {
			bt.cancel()
		}
		return none, context.Cause(ctx)
	}
}

// join adds item to the batch that is still open, or to a new one, and returns its place there.
func (b *Batcher[In, Out]) join(item In) (*batch[In, Out], int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	bt := b.open
	if bt == nil || bt.callers == 0 || len(bt.items) == b.Size || b.Weight != nil && bt.weight >= b.MaxWeight {
		bt = &batch[In, Out]{done: make(chan struct{})}
		bt.ctx, bt.cancel = context.WithCancel(context.Background())
		b.open = bt
		if b.batches == nil {
			b.batches = &Queue[*batch[In, Out]]{Run: b.send, Size: 1, Lanes: b.Lanes}
		}
		b.batches.Add(bt)
	}
	bt.items = append(bt.items, item)
	bt.callers++
	if b.Weight != nil {
		bt.weight += b.Weight(item)
	}
	return bt, len(bt.items) - 1
}

// send closes a batch to newcomers, and flushes it.
func (b *Batcher[In, Out]) send(one []*batch[In, Out]) {
	bt := one[0]
	one[0] = nil // the queue's array may outlive the batch
	b.awaitTurn()
	b.mu.Lock()
	if b.open == bt {
		b.open = nil
	}
	b.sent, bt.sentAt = append(b.sent, bt), time.Now()
	b.mu.Unlock()

	bt.results, bt.err = b.Flush(bt.ctx, bt.items)
	if bt.err == nil && len(bt.results) != len(bt.items) {
		bt.err = fmt.Errorf("the store gave %d results for %d items", len(bt.results), len(bt.items))
	}
	close(bt.done)
	bt.cancel()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.sent = slices.DeleteFunc(b.sent, func(other *batch[In, Out]) bool { return other == bt })
	if time.Since(bt.sentAt) < nearAnswer {
		b.nearAt = time.Now()
	}
}

// nearAnswer is the time within which a store on the same host or rack answers.
const nearAnswer = 1500 * time.Microsecond

// awaitTurn waits a little for an answer, if the store is near and has NearLanes batches already. The fixed cost of
// another small batch is then more than the wait that it saves. On PostgreSQL this buys over a tenth more keyed
// submissions, and a twentieth more steps.
func (b *Batcher[In, Out]) awaitTurn() {
	b.mu.Lock()
	if b.NearLanes == 0 || len(b.sent) < b.NearLanes || time.Since(b.nearAt) > time.Second {
		b.mu.Unlock()
		return
	}
	oldest := b.sent[0]
	b.mu.Unlock()
	timer := time.NewTimer(2*nearAnswer - time.Since(oldest.sentAt))
	defer timer.Stop()
	select {
	case <-oldest.done:
		runtime.Gosched() // its callers may be about to join the next
	case <-timer.C:
	}
}

// Bounded returns fn as [Call] would call it.
func Bounded[In, Out any](timeout time.Duration, fn func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) { return Call(ctx, timeout, fn, in) }
}

// Call makes one call to a store that cannot be trusted to return. It comes back by timeout, in
// real time, or when ctx ends, even if fn ignores its context. A panic in fn is an error.
func Call[In, Out any](ctx context.Context, timeout time.Duration, fn func(context.Context, In) (Out, error), in In) (Out, error) {
	var none Out
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var out Out
	done := make(chan error, 1)
	go safe.Do(func() (err error) {
		out, err = fn(ctx, in)
		return err
	}, func(err error) { done <- err })
	select {
	case err := <-done:
		return out, err
	case <-ctx.Done():
		return none, fmt.Errorf("no answer from the store: %w", context.Cause(ctx))
	}
}
