package belfrytest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry/workload"
)

// The checks with several callers at once, and with schedulers.

const storeRivals = 4

// together runs fn for each rival at once.
func (c *storeCheck) together(fn func(ctx context.Context, rival int) error) {
	c.t.Helper()
	g, ctx := errgroup.WithContext(c.t.Context())
	for rival := range storeRivals {
		g.Go(func() error { return fn(ctx, rival) })
	}
	c.ok(g.Wait())
}

func (c *storeCheck) several(n int) []workload.Record {
	records := make([]workload.Record, n)
	for i := range records {
		records[i] = c.ready(func(r *workload.Record) { r.Kind = []string{"kind", "other"}[i%2] })
	}
	return records
}

func (c *storeCheck) claimRace() {
	want := c.insert(c.several(200)...)
	var got [storeRivals][]workload.TaskID
	c.together(func(ctx context.Context, rival int) error {
		for {
			records, err := c.store.Claim(ctx, c.claimOf(7))
			if len(records) == 0 {
				return err
			}
			got[rival] = append(got[rival], idsOf(records...)...)
		}
	})
	c.same("claimed", slices.Sorted(slices.Values(slices.Concat(got[:]...))), want)
}

func (c *storeCheck) keyRace() {
	var batches [storeRivals][]workload.Record
	for rival := range batches {
		batches[rival] = c.several(20)
		for i := range batches[rival] {
			batches[rival][i].Key = fmt.Sprint(i)
		}
		if rival%2 == 1 { // the order in which locks would deadlock
			slices.Reverse(batches[rival])
		}
	}
	var got [storeRivals][]workload.TaskID
	c.together(func(ctx context.Context, rival int) (err error) {
		for err = workload.ErrKeyBusy; errors.Is(err, workload.ErrKeyBusy); {
			got[rival], err = c.store.Insert(ctx, batches[rival])
		}
		slices.Sort(got[rival])
		slices.Reverse(got[rival])
		return err
	})
	for _, ids := range got {
		c.same("holders", ids, c.listed(workload.Filter{Limit: 100}))
	}
}

func (c *storeCheck) updateRace() {
	records := c.several(50)
	c.insert(records...)
	var got [storeRivals][]bool
	c.together(func(ctx context.Context, rival int) (err error) {
		writes := make([]workload.Write, len(records))
		for i, r := range records {
			r.Version = int64(10 + rival)
			writes[i] = workload.Write{Record: &r, Expect: 1}
		}
		got[rival], err = c.store.Update(ctx, writes)
		return err
	})
	for i, r := range records {
		winner := c.get(r.ID, 0).Version - 10
		c.same("there is a winner", winner >= 0, true)
		for rival := range got {
			c.same("only the winner is told so", got[rival][i], int64(rival) == winner)
		}
	}
}

var storeKind = workload.NewKind[int, int]("belfrytest", workload.TaskOptions{})

// scheduler returns one that handles storeKind with fn, or that only submits if fn is nil.
func (c *storeCheck) scheduler(fn func(context.Context, *workload.Task, int) (int, error)) *workload.Scheduler {
	s, err := workload.New(workload.Options{Store: c.store, PollInterval: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	c.ok(err)
	c.t.Cleanup(func() { s.Close() })
	if fn != nil {
		c.ok(storeKind.Handle(s, fn))
		c.ok(s.Start(c.t.Context()))
	}
	return s
}

// patience is for what should happen at once, on a machine that may be very busy.
func (c *storeCheck) patience() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *storeCheck) share() {
	var runs atomic.Int32
	for range 2 {
		c.scheduler(func(_ context.Context, _ *workload.Task, n int) (int, error) { runs.Add(1); return -n, nil })
	}
	s, ctx := c.scheduler(nil), c.patience()
	args := make([]int, 200)
	for i := range args {
		args[i] = i
	}
	ids, err := storeKind.SubmitMany(ctx, s, args, workload.TaskOptions{})
	c.ok(err)
	for i, id := range ids {
		result, err := storeKind.Result(s, id).Await(ctx)
		c.ok(err)
		c.same("result", result, -i)
	}
	c.same("runs", runs.Load(), len(ids))
}

func (c *storeCheck) cancelAcross() {
	c.scheduler(func(ctx context.Context, t *workload.Task, _ int) (int, error) {
		if err := t.ReportProgress(ctx, 0.5, ""); err != nil {
			return 0, err
		}
		<-ctx.Done()
		return 0, ctx.Err()
	})
	s, ctx := c.scheduler(nil), c.patience()
	r, err := storeKind.Submit(ctx, s, 0, workload.TaskOptions{})
	c.ok(err)
	for status, err := range s.Watch(ctx, r.ID()) {
		if c.ok(err); status.Progress > 0 {
			c.ok(r.Cancel(ctx))
		}
	}
	_, err = r.Await(ctx)
	c.same("canceled", errors.Is(err, workload.ErrCanceled), true)
}

func (c *storeCheck) resume() {
	s, ctx := c.scheduler(nil), c.patience()
	r, err := storeKind.Submit(ctx, s, 0, workload.TaskOptions{})
	c.ok(err)
	lease, err := s.AcquireLease(ctx, r.ID(), "doomed", time.Hour)
	c.ok(err)
	c.ok(s.Checkpoint(ctx, lease, 42))
	_, err = s.RenewLease(ctx, lease, time.Millisecond)
	c.ok(err)
	c.scheduler(func(_ context.Context, t *workload.Task, _ int) (n int, err error) {
		_, err = t.LastCheckpoint(&n)
		return n, err
	})
	result, err := r.Await(ctx)
	c.ok(err)
	c.same("result", result, 42)
	c.same("stale", errors.Is(s.Complete(ctx, lease, 0), workload.ErrStaleLease), true)
}
