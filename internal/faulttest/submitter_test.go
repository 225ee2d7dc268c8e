//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// way is how a task is submitted.
type way string

const (
	alone      way = "alone"       // once, whatever comes of it
	keyed      way = "keyed"       // with a key, until it is acknowledged, and then again
	inBulk     way = "bulk"        // by SubmitEach
	committed  way = "committed"   // in a transaction, with a row of the ledger
	rolledBack way = "rolled back" // likewise, but it is rolled back
)

var styles = []style{once, once, stepped, stepped, booked, flaky, doomed, hanging}

// submitUntil submits in every way at once, until ctx ends.
func (w *worker) submitUntil(ctx context.Context) {
	var numbers atomic.Int64
	numbers.Store(w.config.Life << 32)
	var submitters, followers sync.WaitGroup
	following := make(chan struct{}, min(w.config.Slots/4, 32)) // so that a backlog slows the submitters
	for _, way := range []way{alone, keyed, inBulk, committed, rolledBack} {
		submitters.Go(func() {
			for ; ctx.Err() == nil; pause(ctx, rand.N(w.config.Pace)) {
				s := taskSighting{What: "submit", Way: way, Style: styles[rand.N(len(styles))], Count: 1}
				if way == inBulk {
					if w.backlogged(ctx) {
						continue
					}
					s.Style, s.Count = quick, w.config.Bulk
				}
				s.N = numbers.Add(int64(s.Count)) - int64(s.Count)
				w.report(s)
				ids, err := w.submit(ctx, s)
				if err != nil {
					continue
				}
				w.report(taskSighting{What: "acknowledged", N: s.N, IDs: ids})
				last := order{N: s.N + int64(s.Count-1), Style: s.Style}
				if way == inBulk {
					w.follow(ctx, last, ids[len(ids)-1])
					continue
				}
				following <- struct{}{}
				followers.Go(func() {
					defer func() { <-following }()
					w.follow(ctx, last, ids[0])
				})
			}
		})
	}
	submitters.Wait()
	followers.Wait()
}

// backlogged keeps the processes that replace killed ones from piling work on a fleet that is behind.
func (w *worker) backlogged(ctx context.Context) bool {
	counts, err := w.Counts(ctx)
	queued := 0
	for _, c := range counts {
		if c.State == workload.Queued && c.Kind == orderKind.Name() {
			queued += c.Tasks
		}
	}
	return err != nil || queued > 4*w.config.Bulk
}

// randomQueue is the default one half of the time, so that there is a busy queue among the quiet ones.
func (w *worker) randomQueue() string {
	if rand.N(2) == 0 {
		return ""
	}
	return fmt.Sprint("queue ", rand.N(w.config.Queues))
}

func (w *worker) submit(ctx context.Context, s taskSighting) (ids []workload.TaskID, err error) {
	o, args := workload.TaskOptions{Queue: w.randomQueue()}, order{N: s.N, Style: s.Style}
	if rand.N(8) == 0 {
		args.Padding = largeText[:w.config.Padding]
	}
	switch s.Style {
	case once:
		o.Delivery = workload.AtMostOnce
	case hanging:
		o.Deadline = w.config.Lease
	}
	one := func(ctx context.Context) error {
		r, err := orderKind.Submit(ctx, w.Scheduler, args, o)
		if err == nil {
			ids = []workload.TaskID{r.ID()}
		}
		return err
	}
	switch s.Way {
	case alone:
		err = one(ctx)
	case keyed:
		o.Key, o.Unique = fmt.Sprint(s.N), workload.WhileRetained
		for one(ctx) != nil && ctx.Err() == nil {
			pause(ctx, 50*time.Millisecond)
		}
		if ids != nil {
			w.report(taskSighting{What: "acknowledged", N: s.N, IDs: ids})
		}
		err = one(ctx)
	case inBulk:
		orders := make([]workload.Submission[order], s.Count)
		for i := range orders {
			orders[i].Args, orders[i].Options.Queue = order{N: s.N + int64(i), Style: s.Style}, w.randomQueue()
		}
		return orderKind.SubmitEach(ctx, w.Scheduler, orders)
	case committed, rolledBack:
		err = w.inTx(ctx, s.N, 0, func(ctx context.Context, tx workload.Tx) error {
			o.Tx = tx
			if err := one(ctx); err != nil || s.Way == committed {
				return err
			}
			w.report(taskSighting{What: "rolled back", N: s.N})
			return errors.New("roll back")
		})
	}
	return ids, err
}

// follow reports how the task ends, as its submitter sees it. It cancels half of those that hang.
func (w *worker) follow(ctx context.Context, o order, id workload.TaskID) {
	if o.Style == hanging && rand.N(2) == 0 {
		pause(ctx, rand.N(w.config.Lease/4))
		w.report(taskSighting{What: "cancel", N: o.N})
		_ = w.Cancel(ctx, id) // if this fails, the task expires
	}
	result, err := orderKind.Result(w.Scheduler, id).Await(ctx)
	s := taskSighting{What: "awaited", N: o.N, Mark: result, State: workload.Failed}
	switch {
	case ctx.Err() != nil:
		return
	case err == nil:
		s.State = workload.Completed
	case errors.Is(err, workload.ErrCanceled):
		s.State = workload.Canceled
	case errors.Is(err, workload.ErrDeadline):
		s.State = workload.Expired
	}
	w.report(s)
}
