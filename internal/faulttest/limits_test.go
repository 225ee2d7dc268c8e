//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

const limitsLease = time.Second

// limitedKind takes as long as its argument says.
var limitedKind = workload.NewKind[time.Duration, int]("limited", workload.TaskOptions{
	Queue: limitedQueue, Retry: belfry.RetryPolicy{MaxAttempts: -1, Backoff: 20 * time.Millisecond, MaxBackoff: 200 * time.Millisecond},
})

const limitedQueue = "limited"

type limitedConfig struct {
	Store Address
	Skew  time.Duration
}

var limitedRole = NewRole("limited", func(ctx context.Context, c limitedConfig, report func(leaseSighting)) error {
	client := connectWhenUp(ctx, c.Store)
	if ctx.Err() != nil {
		return nil
	}
	store := &spy{Store: leaseSpy{client.Tasks, report}, report: func(taskSighting) {}}
	s, err := workload.New(workload.Options{
		Store: store, Clock: SkewedClock(c.Skew), Lease: limitsLease, PollInterval: limitsLease / 4, MaxConcurrent: 5, Logger: silent,
	})
	if err != nil {
		return err
	}
	completeInTx := func(ctx context.Context, t *workload.Task) error {
		report(leaseSighting{At: time.Now().UnixNano(), Ends: []leaseEnd{{leaseID{t.ID(), t.Token()}, true}}})
		return client.InTx(ctx, "SELECT 1", func(tx workload.Tx) error {
			defer pause(ctx, rand.N(openFor(client)))
			return t.CompleteTx(ctx, txOf{tx, store}, 0)
		})
	}
	err = limitedKind.Handle(s, func(ctx context.Context, t *workload.Task, d time.Duration) (int, error) {
		pause(ctx, d)
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		if rand.N(10) == 0 {
			return 0, completeInTx(ctx, t)
		}
		return 0, randomOutcome()
	})
	if err := errors.Join(err, s.Start(context.Background())); err != nil {
		return err
	}
	<-ctx.Done()
	return s.Stop(context.Background())
})

// openFor is the longest that a transaction stays open. On SQLite it holds up every other writer.
func openFor(client *Client) time.Duration {
	if client.SQLite != nil {
		return limitsLease / 20
	}
	return limitsLease / 2
}

// randomOutcome is mostly a success, and sometimes each other way in which an attempt can end.
func randomOutcome() error {
	failure := errors.New("it failed")
	others := []error{failure, belfry.Permanent(failure), belfry.RetryAfter(failure, 200*time.Millisecond), workload.Snooze(100 * time.Millisecond)}
	if i := rand.N(6 * len(others)); i < len(others) {
		return others[i]
	}
	return nil
}

// TestLimitsUnderFaults is described in docs/fault-tests.md.
func TestLimitsUnderFaults(t *testing.T) {
	OnEach(t, []Kind{SQLite, Postgres}, func(t *testing.T, store *Store) {
		o := newOperator(t, connect(t, store.Address))
		fleet := StartFleet(t, store, func(member int, a Address) *Process {
			return limitedRole.Start(t, limitedConfig{a, Skews[member]}, o.history.add)
		})
		busy, rest := context.WithCancel(t.Context())
		var actors sync.WaitGroup
		defer actors.Wait()
		defer rest()
		for _, partition := range []string{"", "a", "b", "c"} {
			actors.Go(func() { o.submitUntil(busy, partition) })
		}
		actors.Go(func() { o.changeLimitsUntil(busy) })
		rng := rand.New(rand.NewPCG(*seed, 0))
		for range max(*long, 1) {
			fleet.Torment(rng, limitsLease, func() int { return rng.IntN(len(Skews)) })
		}
		Await(t, func() error { return o.history.hasTested(len(limitsInTurn)) })
		rest()
		actors.Wait()

		o.bind(limitsInTurn[0], false)
		Await(t, func() error { return errors.Join(unfinished(t, o.client.Tasks), leftBehind(t, o.client.Tasks)) })
		o.checkConcurrencyHasNotDecayed()
		fleet.Stop()
		t.Logf("%s, seed %d\nfaults: %v\nchecked: %v", store.Kind, *seed, fleet, o.history.verify(limited(t)))
	})
}

var limitsInTurn = []workload.Limits{
	{Ordered: true},
	{Concurrency: 2},
	{PartitionConcurrency: 2, Rate: workload.Rate{Starts: 15, Per: time.Second, Burst: 2}},
	{Ordered: true, Concurrency: 3},
	{PartitionRate: workload.Rate{Starts: 4, Per: time.Second, Burst: 2}},
	{PartitionConcurrency: 2},
}

// operator submits the tasks and sets the limits, each time through a scheduler with another clock.
type operator struct {
	t          *testing.T
	client     *Client
	store      workload.Store
	schedulers []*workload.Scheduler
	history    *leaseHistory
}

func newOperator(t *testing.T, client *Client) *operator {
	o := &operator{t: t, client: client, history: newLeaseHistory()}
	o.store = &leaseSpy{client.Tasks, o.history.add}
	for _, skew := range Skews {
		o.schedulers = append(o.schedulers, newTasks(t, workload.Options{Store: o.store, Clock: SkewedClock(skew)}))
	}
	return o
}

// insist repeats a call until it succeeds, since the store may be down.
func (o *operator) insist(call func(context.Context, *workload.Scheduler) error) {
	for ctx := patient(o.t); ; pause(ctx, 50*time.Millisecond) {
		err := call(ctx, o.schedulers[rand.N(len(o.schedulers))])
		if err == nil {
			return
		}
		if ctx.Err() != nil {
			o.t.Errorf("the operator gave up: %v", err)
			return
		}
	}
}

// submitUntil keeps a small backlog in a partition, so that its limits are always being reached.
func (o *operator) submitUntil(ctx context.Context, partition string) {
	waiting := workload.Filter{Partition: partition, State: workload.Queued}
	for n := 0; ctx.Err() == nil; n++ {
		pause(ctx, rand.N(limitsLease/2))
		if queued, err := o.schedulers[0].Count(ctx, waiting); err != nil || queued > 6 && (partition != "" || queued > 20) {
			continue
		}
		var ids []workload.TaskID
		o.insist(func(ctx context.Context, s *workload.Scheduler) (err error) {
			submit := func(tx workload.Tx) error {
				tasks := make([]workload.Submission[time.Duration], 3)
				for i := range tasks {
					tasks[i].Args = rand.N(limitsLease / 4)
					tasks[i].Options = workload.TaskOptions{
						Key: fmt.Sprint(partition, n, "/", i), Unique: workload.WhileRetained, Partition: partition, Priority: rand.N(2), Tx: tx,
					}
				}
				ids, err = limitedKind.SubmitEach(ctx, s, tasks)
				return err
			}
			if rand.N(4) > 0 {
				return submit(nil)
			}
			return o.client.InTx(ctx, "SELECT 1", func(tx workload.Tx) error {
				defer pause(ctx, rand.N(openFor(o.client)))
				return submit(txOf{tx, o.store})
			})
		})
		o.history.submitted(partition, ids)
		if rand.N(8) == 0 && len(ids) > 0 {
			o.insist(func(ctx context.Context, s *workload.Scheduler) error { return s.Cancel(ctx, ids[0]) })
		}
	}
}

func (o *operator) changeLimitsUntil(ctx context.Context) {
	for i := 0; ctx.Err() == nil; i++ {
		o.bind(limitsInTurn[i%len(limitsInTurn)], false)
		pause(ctx, limitsLease+rand.N(limitsLease))
		if i%4 == 1 {
			o.bind(limitsInTurn[i%len(limitsInTurn)], true)
			pause(ctx, limitsLease/3)
		}
	}
}

// bind changes the queue's settings, and tells the history from when they hold.
func (o *operator) bind(limits workload.Limits, paused bool) {
	o.history.endEpoch()
	o.insist(func(ctx context.Context, s *workload.Scheduler) error {
		queue := s.Queue(limitedQueue)
		if paused {
			return queue.Pause(ctx)
		}
		return errors.Join(queue.SetLimits(ctx, limits), queue.Resume(ctx))
	})
	o.history.beginEpoch(limits, paused)
}

func (o *operator) checkConcurrencyHasNotDecayed() {
	o.bind(workload.Limits{PartitionConcurrency: 5}, false)
	ctx, s := o.t.Context(), o.schedulers[0]
	for _, partition := range []string{"a", "b"} {
		must(limitedKind.SubmitMany(ctx, s, slices.Repeat([]time.Duration{time.Hour}, 8), workload.TaskOptions{Partition: partition}))
	}
	Await(o.t, func() error {
		if stats := must(s.Queue(limitedQueue).Stats(ctx)); stats.Running != 10 {
			return fmt.Errorf("two partitions of five places have %+v", stats)
		}
		return nil
	})
}

// leftBehind returns an error if a store without unfinished tasks has a partition or a mark.
func leftBehind(t *testing.T, store workload.Store) error {
	entries, entriesErr := store.ListEntries(t.Context(), driver.EntryFilter{Space: driver.PartitionSpace, Limit: 10})
	marks, marksErr := store.Marks(t.Context(), 0, 10)
	if len(entries)+len(marks) > 0 {
		return fmt.Errorf("%d partitions and %d marks are left behind", len(entries), len(marks))
	}
	return errors.Join(entriesErr, marksErr)
}
