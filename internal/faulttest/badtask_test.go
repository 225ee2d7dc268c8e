//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// undecodable has an old release submit arguments that the new one cannot read, between some that
// it can.
func (c *crowd) undecodable(t *testing.T) {
	ctx := patient(t)
	before := workload.NewKind[any, string]("changed", workload.TaskOptions{})
	after := workload.NewKind[int, int]("changed", workload.TaskOptions{})
	ids, err := before.SubmitMany(ctx, c.Scheduler, []any{0, "one", 2, map[string]int{"n": 3}, 4},
		workload.TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 2, Backoff: time.Millisecond}})
	check(t, err)
	check(t, after.Handle(c.Scheduler, echo))
	for i, id := range ids {
		got, err := after.Result(c.Scheduler, id).Await(ctx)
		if i%2 == 1 {
			wantError(t, err, "decoding the arguments")
		} else if err != nil || got != i {
			t.Errorf("task %d gave %d and %v", i, got, err)
		}
		if status, err := c.Status(ctx, id); err != nil || status.Attempt != 1+i%2 {
			t.Errorf("task %d has the status %+v and %v, want %d attempts", i, status, err, 1+i%2)
		}
	}
	_, err = before.Result(c.Scheduler, ids[0]).Await(ctx)
	wantError(t, err, "decoding the result")
}

func (c *crowd) oversize(t *testing.T) {
	const limit = 1 << 20 // of JSON, which adds two quotes
	ctx := patient(t)
	large := workload.NewKind[int, string]("large", workload.TaskOptions{})
	check(t, large.Handle(c.Scheduler, func(ctx context.Context, task *workload.Task, size int) (string, error) {
		text := strings.Repeat("x", size-2)
		if err := task.Checkpoint(ctx, text); size > limit {
			wantError(t, err, "MaxCheckpoint")
		} else if err != nil {
			return "", err
		}
		return text, nil
	}))
	if got, _, err := call(ctx, c.Scheduler, large, limit, workload.TaskOptions{}); err != nil || len(got) != limit-2 {
		t.Errorf("the largest result came back with %d bytes and %v", len(got), err)
	}
	_, status, err := call(ctx, c.Scheduler, large, limit+1, workload.TaskOptions{})
	if wantError(t, err, "MaxResult"); !errors.Is(err, workload.ErrTooLarge) || status.State != workload.Failed || status.Attempt != 1 {
		t.Errorf("an oversize result gave %v and %+v", err, status)
	}

	wordy := workload.NewKind[string, int]("wordy", workload.TaskOptions{Delivery: workload.AtMostOnce})
	check(t, wordy.Handle(c.Scheduler, func(_ context.Context, _ *workload.Task, text string) (int, error) {
		return 0, errors.New(text)
	}))
	_, err = wordy.Submit(ctx, c.Scheduler, strings.Repeat("x", limit), workload.TaskOptions{})
	wantError(t, err, "MaxPayload")
	key := make([]byte, 1024) // the longest, and too random for an index to compress
	for i := range key {
		key[i] = byte(rand.Uint32())
	}
	_, status, err = call(ctx, c.Scheduler, wordy, strings.Repeat("é", limit/4), workload.TaskOptions{Key: string(key)})
	if wantError(t, err, "ééé"); status.Key != string(key) || len(err.Error()) > 9<<10 {
		t.Errorf("an oversize error came back with %d bytes, and a key of %d", len(err.Error()), len(status.Key))
	}
}

// cancelMidCommit has callers give up while the store is at work on their insert.
func (c *crowd) cancelMidCommit(t *testing.T) {
	const rounds, many = 12, 20
	ctx := patient(t)
	hasty := workload.NewKind[int, int]("hasty", workload.TaskOptions{})
	check(t, hasty.Handle(c.Scheduler, echo))
	gaveUp := 0
	giveUpIn := func(submit func(context.Context) error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		atOnce := gaveUp == 0 // however fast the store is, one caller gives up
		c.store.beforeInsert.Store(hasty.Name(), func() {
			if atOnce {
				cancel()
			}
			time.AfterFunc(rand.N(time.Millisecond<<rand.N(4))/2, cancel)
		})
		if err := submit(ctx); errors.Is(err, context.Canceled) {
			gaveUp++
		} else {
			check(t, err)
		}
	}
	for i := range rounds {
		o := workload.TaskOptions{Key: fmt.Sprint(i)}
		giveUpIn(func(ctx context.Context) error {
			_, err := hasty.Submit(ctx, c.Scheduler, i, o)
			return err
		})
		if got, _, err := call(ctx, c.Scheduler, hasty, i, o); err != nil || got != i {
			t.Errorf("submitting %d again gave %d and %v", i, got, err)
		}
		giveUpIn(func(ctx context.Context) error {
			_, err := hasty.SubmitMany(ctx, c.Scheduler, make([]int, many), workload.TaskOptions{})
			return err
		})
	}
	page, err := c.List(ctx, workload.Filter{Kind: hasty.Name(), Limit: 1000})
	check(t, err)
	keyed := 0
	for _, task := range page.Tasks {
		if _, err := hasty.Result(c.Scheduler, task.ID).Await(ctx); err != nil {
			t.Error(err)
		}
		if task.Key != "" {
			keyed++
		}
	}
	if bulk := len(page.Tasks) - keyed; keyed != rounds || bulk%many != 0 || gaveUp == 0 {
		t.Errorf("%d callers gave up, and left %d tasks for %d keys, and %d in batches of %d", gaveUp, keyed, rounds, bulk, many)
	}
}
