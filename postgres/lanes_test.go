package postgres

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// flood starts many calls in a lane. Each holds its place until it gets a value from finish.
func flood(ctx context.Context, wg *sync.WaitGroup, l *lanes, in lane, finish <-chan struct{}) (inside *atomic.Int64) {
	inside = new(atomic.Int64)
	for range 50 {
		wg.Go(func() {
			place, err := l.enter(ctx, in)
			if err != nil {
				return
			}
			inside.Add(1)
			select {
			case <-finish:
			case <-ctx.Done():
			}
			inside.Add(-1)
			place.leave()
		})
	}
	synctest.Wait()
	return inside
}

func TestAFloodShutsOutNoOtherLane(t *testing.T) {
	for conns := 2; conns <= 9; conns++ {
		synctest.Test(t, func(t *testing.T) {
			var wg sync.WaitGroup
			defer wg.Wait()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			l, total := newLanes(conns), 0
			for _, in := range []lane{ordinaryLane, finishLane, guardLane, renewalLane} {
				inside := int(flood(ctx, &wg, l, in, nil).Load())
				total += inside
				if inside == 0 && total < conns {
					t.Errorf("of %d connections, lane %d got none, though only %d were in use", conns, in, total)
				}
				if inside == 0 && conns >= int(laneCount) || in == ordinaryLane && inside == conns {
					t.Errorf("of %d connections, lane %d got %d", conns, in, inside)
				}
			}
			if total != conns {
				t.Errorf("%d calls share %d connections", total, conns)
			}
		})
	}
}

func TestUrgentCallsGoAheadOfWaitingOrdinaryOnes(t *testing.T) {
	for conns, want := range map[int]int64{1: 1, 8: 5} {
		synctest.Test(t, func(t *testing.T) {
			var wg sync.WaitGroup
			defer wg.Wait()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			l, finish := newLanes(conns), make(chan struct{})
			ordinary := flood(ctx, &wg, l, ordinaryLane, finish)
			guard := flood(ctx, &wg, l, guardLane, nil)
			for range ordinary.Load() {
				finish <- struct{}{}
				synctest.Wait()
			}
			if got := guard.Load(); got != want {
				t.Errorf("of %d connections the guard got %d, want %d", conns, got, want)
			}
		})
	}
}

func TestNoCallIsSentWithItsTimeUsedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLanes(1)
		first, _ := l.enter(t.Context(), guardLane)
		defer first.leave()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, err := l.enter(ctx, ordinaryLane)
		if !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil || len(l.ordinary) != 0 {
			t.Errorf("the call gave %v, when its context had %v", err, ctx.Err())
		}
	})
}

func TestCallContext(t *testing.T) {
	for _, c := range []struct{ timeout, waited, want time.Duration }{
		{timeout: time.Millisecond, want: minCallTime},
		{timeout: 5 * time.Second, want: 5 * time.Second},
		{timeout: 3 * time.Second, waited: 2 * time.Second, want: 5 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			began := time.Now()
			call, interrupt := callContext(ctx, c.waited)
			defer interrupt(nil)
			<-call.Done()
			if got := time.Since(began); got != c.want || !errors.Is(context.Cause(call), context.DeadlineExceeded) {
				t.Errorf("%+v: it ended after %v with %v", c, got, context.Cause(call))
			}
		})
	}
}
