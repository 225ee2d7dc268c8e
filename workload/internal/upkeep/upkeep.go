// Package upkeep does the chores that keep a store in order: it applies the passing of time, follows up
// marks, deletes old tasks, and polls for the notices that it may have missed.
//
// Every started scheduler does them all, and none leads. Their writes are conditional, so it does not
// matter who comes first.
package upkeep

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/semaphore"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/alarm"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/pool"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

// Chore is work that is needed from time to time. Its times are on the store's clock, and zero is never.
type Chore interface {
	// NeededAt returns when a notice calls for the chore. It must not block.
	NeededAt(n *driver.Notice) time.Time

	// Do does one batch, and returns when the next is needed. It is never called twice at once.
	Do(ctx context.Context) (next time.Time, err error)
}

// AtOnce is the time of a chore that should not wait.
var AtOnce = time.Unix(1, 0)

// Shortly returns when to try again after losing a race or meeting a lock. It is random, so that the
// rivals fall out of step.
func Shortly(now time.Time) time.Time {
	return now.Add(10*time.Millisecond + rand.N(40*time.Millisecond))
}

// Upkeep runs chores, each in a loop of its own so that none waits for another.
type Upkeep struct {
	clock      clockwork.Clock
	client     *client.Client
	telemetry  *telemetry.Telemetry
	retryAfter time.Duration
	chores     []*runner
}

type runner struct {
	Chore
	loop *alarm.Loop
	turn *semaphore.Weighted
}

// New returns an Upkeep without chores. One that fails is tried again after retryAfter.
func New(clock clockwork.Clock, c *client.Client, t *telemetry.Telemetry, retryAfter time.Duration) *Upkeep {
	return &Upkeep{clock: clock, client: c, telemetry: t, retryAfter: retryAfter}
}

// Add adds chores. Call it only while the scheduler is being made.
func (u *Upkeep) Add(chores ...Chore) {
	for _, chore := range chores {
		u.chores = append(u.chores, &runner{chore, alarm.NewLoop(u.clock), semaphore.NewWeighted(1)})
	}
}

// Start runs the chores in p, until ctx ends.
func (u *Upkeep) Start(ctx context.Context, p *pool.Pool) {
	for _, r := range u.chores {
		r.loop.Wake()
		p.Go(func() {
			r.loop.Run(ctx, func(ctx context.Context) {
				next, err := r.do(ctx)
				u.telemetry.StoreCall(ctx, err)
				if err != nil {
					next = u.client.Now().Add(u.retryAfter)
				}
				u.wake(r, next)
			})
		})
	}
}

// Notice wakes the chores that a notice calls for.
func (u *Upkeep) Notice(n driver.Notice) {
	for _, r := range u.chores {
		u.wake(r, r.NeededAt(&n))
	}
}

func (u *Upkeep) wake(r *runner, at time.Time) {
	if at.Equal(AtOnce) {
		r.loop.Wake()
	} else {
		r.loop.WakeAt(u.client.LocalTime(at))
	}
}

// CatchUp does what is due of each chore, in the order in which they were added, for a caller who needs
// the store in order now or whose scheduler has not been started. It stops short of a large backlog.
func (u *Upkeep) CatchUp(ctx context.Context) error {
	const mostBatches = 10
	for _, r := range u.chores {
		next, err := r.do(ctx)
		for batches := 1; err == nil && next.Equal(AtOnce) && batches < mostBatches; batches++ {
			next, err = r.do(ctx)
		}
		if err != nil {
			return err
		}
		u.wake(r, next)
	}
	return nil
}

func (r *runner) do(ctx context.Context) (time.Time, error) {
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return time.Time{}, err
	}
	defer r.turn.Release(1)
	return r.Do(ctx)
}
