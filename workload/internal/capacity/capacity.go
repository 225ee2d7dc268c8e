// Package capacity bounds the number of unfinished tasks that a scheduler holds in its own memory.
package capacity

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/belfry-go/belfry/workload/internal/alarm"
)

// ErrOverloaded is workload.ErrOverloaded.
var ErrOverloaded = errors.New("workload: overloaded")

// Counter counts tasks against a limit. It is safe for concurrent use.
type Counter struct {
	limit    int64
	taken    atomic.Int64 // ever
	freed    atomic.Int64
	waiters  atomic.Int32
	hasSpace alarm.Signal
}

// New returns a counter with room for so many tasks.
func New(limit int) *Counter { return &Counter{limit: int64(limit), hasSpace: alarm.NewSignal()} }

// TryTake takes space for n tasks if there is that much.
func (c *Counter) TryTake(n int) bool {
	for {
		taken := c.taken.Load()
		if n > 0 && taken+int64(n)-c.freed.Load() > c.limit {
			return false
		}
		if c.taken.CompareAndSwap(taken, taken+int64(n)) {
			return true
		}
	}
}

// Take waits for space for one task, until ctx ends.
func (c *Counter) Take(ctx context.Context) error {
	c.waiters.Add(1)
	defer c.waiters.Add(-1)
	for !c.TryTake(1) {
		select {
		case <-c.hasSpace:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if c.taken.Load()-c.freed.Load() < c.limit {
		c.hasSpace.Send() // to the next waiter
	}
	return nil
}

// Free gives back space for n tasks. A negative n takes it, even past the limit.
func (c *Counter) Free(n int) {
	c.freed.Add(int64(n))
	if c.waiters.Load() > 0 {
		c.hasSpace.Send()
	}
}

// Freed returns a number that changes whenever space is given back.
func (c *Counter) Freed() int64 { return c.freed.Load() }

// Full returns the error for a task that found no space.
func (c *Counter) Full() error {
	return fmt.Errorf("%w: no room within Options.MaxTasks (%d unfinished tasks)", ErrOverloaded, c.limit)
}
