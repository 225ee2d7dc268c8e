// Package room bounds the number of unfinished tasks that a scheduler holds in its own memory.
package room

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/belfry-go/belfry/workload/internal/alarm"
)

// ErrOverloaded is workload.ErrOverloaded.
var ErrOverloaded = errors.New("workload: overloaded")

// Room counts tasks against a limit. It is safe for concurrent use.
type Room struct {
	limit    int64
	taken    atomic.Int64 // ever
	freed    atomic.Int64
	waiters  atomic.Int32
	hasSpace alarm.Signal
}

// New returns a room for so many tasks.
func New(limit int) *Room { return &Room{limit: int64(limit), hasSpace: alarm.NewSignal()} }

// TryTake takes space for n tasks if there is that much.
func (r *Room) TryTake(n int) bool {
	for {
		taken := r.taken.Load()
		if n > 0 && taken+int64(n)-r.freed.Load() > r.limit {
			return false
		}
		if r.taken.CompareAndSwap(taken, taken+int64(n)) {
			return true
		}
	}
}

// Take waits for space for one task, until ctx ends.
func (r *Room) Take(ctx context.Context) error {
	r.waiters.Add(1)
	defer r.waiters.Add(-1)
	for !r.TryTake(1) {
		select {
		case <-r.hasSpace:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if r.taken.Load()-r.freed.Load() < r.limit {
		r.hasSpace.Send() // to the next waiter
	}
	return nil
}

// Free gives back space for n tasks. A negative n takes it, even past the limit.
func (r *Room) Free(n int) {
	r.freed.Add(int64(n))
	if r.waiters.Load() > 0 {
		r.hasSpace.Send()
	}
}

// Freed returns a number that changes whenever space is given back.
func (r *Room) Freed() int64 { return r.freed.Load() }

// Full returns the error for a task that found no space.
func (r *Room) Full() error {
	return fmt.Errorf("%w: no room within Options.MaxTasks (%d unfinished tasks)", ErrOverloaded, r.limit)
}
