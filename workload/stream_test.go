package workload_test

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// counting emits 0 to n-1, and then returns last.
func counting(n int, last error) func(context.Context, func(int) error) error {
	return func(_ context.Context, emit func(int) error) error {
		for i := range n {
			if err := emit(i); err != nil {
				return err
			}
		}
		return last
	}
}

func collect[T any](seq iter.Seq2[T, error]) (items []T, last error) {
	for item, err := range seq {
		if last = err; err == nil {
			time.Sleep(time.Minute) // a slow consumer, past a closure's deadline
			items = append(items, item)
		}
	}
	return items, last
}

func TestStreamDeliversItemsBeforeTheError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{StreamBuffer: 2})
		stream := workload.Stream(bg, s, "numbers", counting(5, errBoom), TaskOptions{})
		for range 2 {
			items, err := collect(stream)
			equal(t, "items", fmt.Sprint(items), "[0 1 2 3 4]")
			is(t, err, errBoom)
		}
		equal(t, "tasks", fmt.Sprint(must(s.Counts(bg))), "[{default numbers failed 2}]")
		is(t, s.Retry(bg, must(s.List(bg, workload.Filter{})).Tasks[0].ID), workload.ErrNotRetryable)
		equal(t, "items", len(must(collect(workload.Stream(bg, s, "none", counting(0, nil), TaskOptions{})))), 0)
	})
}

func TestStreamIsBoundedAndFreesItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{StreamBuffer: 4, MaxConcurrent: 1, MaxTasks: 1})
		var emitted int
		endless := func(_ context.Context, emit func(int) error) error {
			for emitted = 0; ; emitted++ {
				if err := emit(emitted); err != nil {
					return err
				}
			}
		}
		for n := range workload.Stream(bg, s, "endless", endless, TaskOptions{}) {
			synctest.Wait()
			if equal(t, "emitted", emitted, n+5); n == 3 {
				is(t, errOf(collect(workload.Stream(bg, s, "second", endless, TaskOptions{}))), workload.ErrOverloaded)
				break
			}
		}
		synctest.Wait()
		equal(t, "tasks", fmt.Sprint(must(s.Counts(bg))), "[{default endless canceled 1}]")

		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		next, stop := iter.Pull2(workload.Stream(ctx, s, "endless", endless, TaskOptions{}))
		defer stop()
		_, _, _ = next()
		time.Sleep(2 * time.Second) // the consumer has walked away
		equal(t, "result", must(async(s, TaskOptions{}, one).Await(bg)), 1)
		_, err, _ := next()
		is(t, err, context.DeadlineExceeded)
	})
}

func TestStreamErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxStreamItem: 3, StreamBuffer: 1})
		items, err := collect(workload.Stream(bg, s, "careless", func(ctx context.Context, emit func(string) error) error {
			for _, item := range []string{"a", "long", "b"} {
				_ = emit(item)
			}
			<-ctx.Done()
			return nil
		}, TaskOptions{}))
		equal(t, "items", fmt.Sprint(items), "[a]")
		is(t, err, workload.ErrTooLarge, "MaxStreamItem")

		failure := func(produce func(context.Context, func(int) error) error, o TaskOptions) error {
			return errOf(collect(workload.Stream(bg, s, "numbers", produce, o)))
		}
		is(t, failure(func(context.Context, func(int) error) error { panic("bang") }, TaskOptions{}), nil, "bang")
		is(t, failure(counting(9, nil), TaskOptions{Deadline: time.Second}), workload.ErrDeadline)
		quits := func(ctx context.Context, _ func(int) error) error { <-ctx.Done(); return nil }
		is(t, failure(quits, TaskOptions{Deadline: time.Second}), workload.ErrDeadline)
		is(t, failure(counting(9, nil), TaskOptions{Key: "k"}), nil, "Key")
		is(t, failure(counting(9, nil), TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 2}}), nil, "repeat")
		time.AfterFunc(time.Second, func() { _ = s.Stop(bg) })
		is(t, failure(counting(9, nil), TaskOptions{}), belfry.ErrStopped)
	})
}
