//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/testserver"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// TestOverload is described in docs/fault-tests.md.
func TestOverload(t *testing.T) {
	OnEach(t, []Kind{SQLite, Postgres}, func(t *testing.T, store *Store) {
		runScenarios(t, store, map[string]scenario{
			"StreamOver1000Queues": func(t *testing.T, a Address) { streamOverQueues(t, a, 1000) },
			"BacklogInManyQueues":  func(t *testing.T, a Address) { backlogInQueues(t, a, sized(500, 5000), sized(1, 2), false) },
		})
		runScenarios(t, store, map[string]scenario{
			"SlowHandlersInManyQueues": func(t *testing.T, a Address) { backlogInQueues(t, a, sized(100, 5000), 1, true) },
			"HealthyBehindFailing":     healthyBehindFailing,
			"CallsAsLongAsLeases":      callsAsLongAsLeases,
		})
		runScenarios(t, store, map[string]scenario{"ManyFallDue": manyFallDue})
		if *long > 0 {
			runScenarios(t, store, map[string]scenario{
				"StreamOver5000Queues": func(t *testing.T, a Address) { streamOverQueues(t, a, 5000) },
			})
		}
	})
}

// scenario is a test that gets an empty store to itself.
type scenario func(*testing.T, Address)

// runScenarios runs them all at once, since they mostly wait.
func runScenarios(t *testing.T, store *Store, scenarios map[string]scenario) {
	var wg sync.WaitGroup
	for name, run := range scenarios {
		wg.Go(func() { t.Run(name, func(t *testing.T) { run(t, store.Another(t)) }) })
	}
	wg.Wait()
}

// sized returns the value for the form of the tests that is being run.
func sized[T any](short, full T) T {
	if *long > 0 {
		return full
	}
	return short
}

// scaledLease is the default in the long form. The short forms have less work, and so need a shorter
// lease for that work to outlast.
func scaledLease() time.Duration { return sized(5*time.Second, 30*time.Second) }

// connectOver connects through a link of its own, once the tables exist. SQLite has no link, and gives no proxy.
func connectOver(t *testing.T, a Address, roundTrip time.Duration, bytesPerSecond int) (*Client, *testserver.Proxy) {
	if a.Kind == SQLite {
		return connect(t, a), nil
	}
	proxy := must(testserver.StartProxy(a.Addrs[0]))
	t.Cleanup(proxy.Close)
	a.Via = map[string]string{a.Addrs[0]: proxy.Addr}
	client := connect(t, a)
	proxy.SetLink(roundTrip, bytesPerSecond)
	return client, proxy
}

// submitAll submits tasks with the arguments 0 to n-1, from many callers at once.
func submitAll(t *testing.T, s *workload.Scheduler, n int, options func(i int) workload.TaskOptions) {
	t.Helper()
	var callers errgroup.Group
	callers.SetLimit(250)
	for i := range n {
		callers.Go(func() error {
			_, err := goodKind.Submit(t.Context(), s, i, options(i))
			return err
		})
	}
	check(t, callers.Wait())
}

// awaitCompleted waits until a store has n finished tasks, which must all have completed.
func awaitCompleted(t *testing.T, s *workload.Scheduler, n int) {
	t.Helper()
	Await(t, func() error {
		time.Sleep(100 * time.Millisecond)
		counts, err := s.Counts(t.Context())
		byState := map[workload.State]int{}
		for _, c := range counts {
			if byState[c.State] += c.Tasks; c.State.Terminal() && c.State != workload.Completed {
				page, _ := s.List(t.Context(), workload.Filter{State: c.State, Limit: 1})
				t.Fatalf("a task did not complete: %+v", page.Tasks)
			}
		}
		if err != nil || byState[workload.Completed] != n {
			return errors.Join(err, fmt.Errorf("%d tasks should complete, and these are their states: %v", n, byState))
		}
		return nil
	})
}

func wantStarts(t *testing.T, starts *atomic.Int64, tasks int) {
	t.Helper()
	if n := int(starts.Load()); n != tasks {
		t.Errorf("%d tasks started %d times", tasks, n)
	}
}

const (
	distance = 50 * time.Millisecond

	// mostConnections is the default MaxConns, the one to listen on, and the application's that Open used.
	mostConnections = 8 + 1 + 1
)

// oneClaimAtATime fails the test if a worker's claims overlap. A claim for each queue is what would
// starve everything else, and unlike that, it shows at any size and on any machine.
type oneClaimAtATime struct {
	workload.Store
	t      *testing.T
	claims atomic.Int32
}

func (s *oneClaimAtATime) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	defer s.claims.Add(-1)
	if s.claims.Add(1) == 3 { // one may be on its way out, after its time is up
		s.t.Error("a worker makes several claims at once")
	}
	return s.Store.Claim(ctx, c)
}

// streamOverQueues submits 300 tasks a second, while exclusive schedules use the same connections.
func streamOverQueues(t *testing.T, a Address, queues int) {
	client, proxy := connectOver(t, a, distance, 0)
	stopSchedules := hostTickAndLongJob(t, client.Guard)
	s := newTasks(t, workload.Options{Store: &oneClaimAtATime{Store: client.Tasks, t: t}})
	var starts atomic.Int64
	check(t, goodKind.Handle(s, func(context.Context, *workload.Task, int) (int, error) { return int(starts.Add(1)), nil }))
	check(t, s.Start(t.Context()))

	perSecond := 300
	if a.Kind == SQLite {
		perSecond = sized(100, 300) // it is many times slower under the race detector
	}
	tasks, began := perSecond*sized(4, 70), time.Now()
	var callers errgroup.Group
	for i := range tasks {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(perSecond))))
		callers.Go(func() error {
			_, err := goodKind.Submit(t.Context(), s, i, workload.TaskOptions{Queue: fmt.Sprint("q", i%queues)})
			return err
		})
	}
	check(t, callers.Wait())
	t.Logf("%d of %d tasks had started when the last was submitted", starts.Load(), tasks)
	awaitCompleted(t, s, tasks)
	stopSchedules()
	wantStarts(t, &starts, tasks)
	if proxy != nil && proxy.Traffic().Connections > mostConnections {
		t.Errorf("%d connections were opened", proxy.Traffic().Connections)
	}
}

// hostTickAndLongJob starts a schedule that must run every two seconds, and one whose job must keep its claim.
// Only the long form can count on the CPU for every tick.
func hostTickAndLongJob(t *testing.T, guard belfry.Guard) (stop func()) {
	const period = 2 * time.Second
	var lastTick, longRuns atomic.Int64
	tick := func(_ context.Context, run belfry.ScheduledRun) error {
		if last := lastTick.Swap(run.DueAt.UnixNano()); *long > 0 && last != 0 && run.DueAt.Sub(time.Unix(0, last)) != period {
			t.Errorf("the tick after %v was that of %v", time.Unix(0, last), run.DueAt)
		}
		return nil
	}
	over := make(chan struct{})
	longJob := func(ctx context.Context, _ belfry.ScheduledRun) error {
		longRuns.Add(1)
		select {
		case <-ctx.Done():
			t.Errorf("the long job was interrupted: %v", context.Cause(ctx))
		case <-over:
		}
		return nil
	}
	s, err := belfry.New(belfry.Options{Guard: guard, Logger: silent},
		belfry.ScheduleDefinition{Name: "tick", Trigger: belfry.FixedRate(period), Job: tick, Exclusive: true},
		belfry.ScheduleDefinition{Name: "long", Trigger: belfry.FixedRate(time.Second), Job: longJob, Exclusive: true})
	check(t, err)
	t.Cleanup(func() { s.Close() })
	check(t, s.Start(t.Context()))
	return func() {
		last := lastTick.Load()
		Await(t, func() error {
			if lastTick.Load() == last || longRuns.Load() != 1 {
				return fmt.Errorf("the last tick was at %v, and the long job ran %d times", time.Unix(0, lastTick.Load()), longRuns.Load())
			}
			return nil
		})
		close(over)
		check(t, s.Drain(patient(t)))
	}
}

// backlogInQueues has two workers start on a backlog. Slow handlers outlast their leases.
func backlogInQueues(t *testing.T, a Address, queues, tasksInEach int, slow bool) {
	tasks, submitter := queues*tasksInEach, newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	submitAll(t, submitter, tasks, func(i int) workload.TaskOptions { return workload.TaskOptions{Queue: fmt.Sprint("q", i%queues)} })
	var starts atomic.Int64
	began := time.Now()
	for range 2 {
		client, _ := connectOver(t, a, distance, 0)
		o := workload.Options{Store: &oneClaimAtATime{Store: client.Tasks, t: t}}
		if slow {
			o.Lease = scaledLease()
		}
		s := newTasks(t, o)
		check(t, goodKind.Handle(s, func(ctx context.Context, _ *workload.Task, _ int) (int, error) {
			if starts.Add(1); slow {
				pause(ctx, scaledLease()*5/4)
			}
			return 0, ctx.Err()
		}))
		check(t, s.Start(t.Context()))
	}
	awaitCompleted(t, submitter, tasks)
	t.Logf("%d tasks took %v", tasks, time.Since(began))
	wantStarts(t, &starts, tasks)
}

func healthyBehindFailing(t *testing.T, a Address) {
	failing, slots := sized(200, 6400), sized(8, 64)
	s := newTasks(t, workload.Options{Store: connect(t, a).Tasks, MaxConcurrent: slots})
	options := workload.TaskOptions{Retry: belfry.RetryPolicy{Backoff: sized(10*time.Millisecond, 0)}}
	submitAll(t, s, failing, func(int) workload.TaskOptions { return options })
	healthy := must(goodKind.Submit(t.Context(), s, -1, options))
	var starts atomic.Int64
	check(t, goodKind.Handle(s, func(ctx context.Context, _ *workload.Task, n int) (int, error) {
		if n < 0 {
			return int(starts.Load()), nil
		}
		starts.Add(1)
		pause(ctx, sized(50*time.Millisecond, time.Second))
		return 0, errors.New("it fails")
	}))
	check(t, s.Start(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	before, err := healthy.Await(ctx)
	if err != nil || before > failing+3*slots {
		t.Errorf("behind %d failing tasks, the healthy one waited for %d starts: %v", failing, before, err)
	}
}

// callsAsLongAsLeases slows a store until a claim and a completion together take longer than a lease.
func callsAsLongAsLeases(t *testing.T, a Address) {
	if a.Kind == Postgres && *long == 0 {
		t.Skip("at this distance it is too slow for the short form")
	}
	const lease = time.Second
	tasks, submitter := sized(20, 100), newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	submitAll(t, submitter, tasks, func(int) workload.TaskOptions { return workload.TaskOptions{} })
	var starts atomic.Int64
	var workers []*workload.Scheduler
	for range sized(2, 4) {
		client, _ := connectOver(t, a, lease*6/10, 0)
		s := newTasks(t, workload.Options{Store: client.Tasks, Lease: lease})
		check(t, goodKind.Handle(s, func(ctx context.Context, _ *workload.Task, _ int) (int, error) {
			starts.Add(1)
			pause(ctx, lease/4)
			return 0, ctx.Err()
		}))
		workers = append(workers, s)
	}
	if a.Kind == SQLite {
		hogFile(t, connect(t, a), lease*12/10, lease/5)
	}
	began := time.Now()
	for _, s := range workers {
		check(t, s.Start(t.Context()))
	}
	awaitCompleted(t, submitter, tasks)
	t.Logf("%d tasks started %d times in %v", tasks, starts.Load(), time.Since(began))
	if int(starts.Load()) > 4*tasks {
		t.Error("the workers did not slow down")
	}
}

// hogFile takes SQLite's write lock again and again, until the end of the test.
func hogFile(t *testing.T, client *Client, hold, rest time.Duration) {
	var hogging sync.WaitGroup
	t.Cleanup(hogging.Wait)
	hogging.Go(func() {
		for ctx := t.Context(); ctx.Err() == nil; pause(ctx, rest) {
			if tx, err := client.SQL.Begin(); err == nil {
				pause(ctx, hold)
				_ = tx.Rollback()
			}
		}
	})
}

// manyFallDue starts a worker when a great many tasks have fallen due. Two more fell due last: one in
// another queue, and one with a higher priority.
func manyFallDue(t *testing.T, a Address) {
	const batch = 1000
	many, s := sized(4000, 1_000_000), newTasks(t, workload.Options{Store: connect(t, a).Tasks})
	soon := func() time.Time { return time.Now().Add(time.Second) }
	for range many / batch {
		must(goodKind.SubmitMany(t.Context(), s, make([]int, batch), workload.TaskOptions{RunAt: soon()}))
	}
	last := soon()
	urgent := map[string]*workload.AsyncResult[int]{
		"another queue":     must(goodKind.Submit(t.Context(), s, 1, workload.TaskOptions{RunAt: last, Queue: "urgent"})),
		"a higher priority": must(goodKind.Submit(t.Context(), s, 1, workload.TaskOptions{RunAt: last, Priority: 1})),
	}
	var starts atomic.Int64
	check(t, goodKind.Handle(s, func(context.Context, *workload.Task, int) (int, error) { return int(starts.Add(1)), nil }))
	time.Sleep(time.Until(last))
	check(t, s.Start(t.Context()))
	for what, task := range urgent {
		place, err := task.Await(patient(t))
		t.Logf("the task of %s was start number %d, and was done %v after it fell due", what, place, time.Since(last))
		if err != nil || place > batch {
			t.Errorf("the task of %s waited for the others: %v", what, err)
		}
	}
}
