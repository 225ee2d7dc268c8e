// Package lease keeps a lease alive while work runs, and says when it can no longer be trusted.
package lease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/retry"
)

// Default is the length of a lease unless the user gives one, and Min the shortest allowed.
const (
	Default = 30 * time.Second
	Min     = 10 * time.Millisecond
)

// ErrGone is what a renewal returns, perhaps wrapped, when the store shows that the lease is no
// longer this holder's. Any other error is tried again.
var ErrGone = errors.New("the lease has passed to another holder")

// Keeper renews one lease. Until the first renewal is due it is only a timer.
type Keeper struct {
	clock  clockwork.Clock
	length time.Duration
	renew  func(context.Context) error
	lost   func()

	first   clockwork.Timer
	running sync.WaitGroup

	mu      sync.Mutex
	cancel  context.CancelFunc // set once renewals have begun
	stopped bool
}

// Keep calls renew each third of the lease's length, starting from since: the time on clock just
// before the request that took the lease was sent.
//
// It calls lost, perhaps more than once, when renew returns ErrGone or nine tenths of the lease
// have passed without a renewal. In the second case it keeps trying, since work that is slow to
// end is still better off with its lease. lost must not block.
func Keep(clock clockwork.Clock, length time.Duration, since time.Time, renew func(context.Context) error, lost func()) *Keeper {
	k := &Keeper{clock: clock, length: length, renew: renew, lost: lost}
	k.running.Add(1)
	k.first = clocks.At(clock, since.Add(length/3), func() {
		defer k.running.Done()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		k.mu.Lock()
		k.cancel = cancel
		stopped := k.stopped
		k.mu.Unlock()
		if !stopped {
			k.keep(ctx, since)
		}
	})
	return k
}

// Stop ends the renewals, and waits for the one in flight, whose context it cancels. Call it once.
func (k *Keeper) Stop() {
	if k.first.Stop() {
		return
	}
	k.mu.Lock()
	k.stopped = true
	if k.cancel != nil {
		k.cancel()
	}
	k.mu.Unlock()
	k.running.Wait()
}

func (k *Keeper) keep(ctx context.Context, since time.Time) {
	giveUp := k.giveUpAfter(since)
	defer func() { giveUp.Stop() }()
	for failures := 0; ; {
		sent := k.clock.Now()
		var next time.Time
		switch err := k.renewOnce(ctx); {
		case err == nil:
			giveUp.Stop()
			giveUp, failures = k.giveUpAfter(sent), 0
			next = sent.Add(k.length / 3)
		case errors.Is(err, ErrGone):
			k.lost()
			return
		default:
			failures++
			next = k.clock.Now().Add(min(retry.Store.Delay(failures), k.length/10))
		}
		if clocks.SleepUntil(ctx, k.clock, next) != nil {
			return
		}
	}
}

func (k *Keeper) giveUpAfter(sent time.Time) clockwork.Timer {
	return clocks.At(k.clock, sent.Add(k.length-k.length/10), k.lost)
}

// renewOnce leaves time for another try, should this one hang on a dead connection.
func (k *Keeper) renewOnce(ctx context.Context) error {
	ctx, cancel := clocks.WithTimeout(ctx, k.clock, k.length/3, context.DeadlineExceeded)
	defer cancel()
	return k.renew(ctx)
}
