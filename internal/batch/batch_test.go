package batch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// doubler takes a second for each batch, and notes their sizes.
func doubler(sizes *[]int) *Batcher[int, int] {
	return &Batcher[int, int]{Size: 4, Lanes: 1, Flush: Bounded(time.Minute, func(_ context.Context, in []int) (out []int, _ error) {
		*sizes = append(*sizes, len(in))
		time.Sleep(time.Second)
		for _, n := range in {
			out = append(out, 2*n)
		}
		return out, nil
	})}
}

func TestCallersShareBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		var callers sync.WaitGroup
		b, start := doubler(&sizes), time.Now()
		for n := range 7 {
			callers.Go(func() {
				if got, err := b.Do(t.Context(), n); got != 2*n || err != nil {
					t.Errorf("%d gave %d, %v", n, got, err)
				}
			})
			synctest.Wait()
		}
		callers.Wait()
		if got := fmt.Sprint(sizes, time.Since(start)); got != "[1 4 2] 3s" {
			t.Error(got)
		}
	})
}

func TestABatchThatNobodyWaitsForIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		b := doubler(&sizes)
		go func() { _, _ = b.Do(t.Context(), 1) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := b.Do(ctx, 2); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if got, err := b.Do(t.Context(), 3); got != 6 || err != nil || fmt.Sprint(sizes) != "[1 1]" {
			t.Errorf("got %d, %v after batches %v", got, err, sizes)
		}
	})
}

func TestABadFlushIsAnError(t *testing.T) {
	for want, flush := range map[string]func(){
		"panic: oops":           func() { panic("oops") },
		"no answer":             func() { time.Sleep(time.Hour) },
		"0 results for 1 items": func() {},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := Batcher[int, int]{Size: 1, Lanes: 1, Flush: Bounded(time.Second, func(context.Context, []int) ([]int, error) {
				flush()
				return nil, nil
			})}
			for range 2 { // the lane is free again
				if _, err := b.Do(t.Context(), 1); !strings.Contains(fmt.Sprint(err), want) {
					t.Errorf("got %v, want %q", err, want)
				}
			}
			time.Sleep(time.Hour)
		})
	}
}

func TestANearStoreGetsFewerLanes(t *testing.T) {
	for latency, want := range map[time.Duration]int{time.Millisecond: 2, 3 * time.Millisecond: 4} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			inFlight, most := 0, 0
			count := func(n int) {
				mu.Lock()
				defer mu.Unlock()
				inFlight += n
				most = max(most, inFlight)
			}
			b := &Batcher[int, int]{Size: 100, Lanes: 4, NearLanes: 2, Flush: func(_ context.Context, in []int) ([]int, error) {
				count(1)
				defer count(-1)
				time.Sleep(latency)
				return in, nil
			}}
			call := func() {
				if _, err := b.Do(t.Context(), 0); err != nil {
					t.Error(err)
				}
			}
			call() // which shows how far away the store is
			var callers sync.WaitGroup
			for range 20 {
				callers.Go(call)
				time.Sleep(70 * time.Microsecond)
			}
			callers.Wait()
			if most != want {
				t.Errorf("%d batches were in flight to a store that takes %v, want %d", most, latency, want)
			}
		})
	}
}
