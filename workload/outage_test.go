package workload_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

var errDown = errors.New("the store is down")

// flaky is one process's connection to a store. It never delivers a notice.
type flaky struct {
	workload.Store
	down       atomic.Bool
	lostClaims atomic.Int32 // so many replies are lost
	lostWrites atomic.Int32
}

func (f *flaky) Listen(func(driver.Notice)) func() { return func() {} }

func (f *flaky) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]workload.TaskID, error) {
	if f.down.Load() {
		return nil, errDown
	}
	return f.Store.Insert(ctx, records, marks)
}

func (f *flaky) Get(ctx context.Context, ids []workload.TaskID, parts driver.Parts) ([]driver.Record, time.Time, error) {
	if f.down.Load() {
		return nil, time.Time{}, errDown
	}
	return f.Store.Get(ctx, ids, parts)
}

func (f *flaky) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if f.down.Load() {
		return nil, errDown
	}
	applied, err := f.Store.Apply(ctx, changes)
	if f.lostWrites.Add(-1) >= 0 {
		return nil, errDown
	}
	return applied, err
}

func (f *flaky) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	if f.down.Load() {
		return driver.Claimed{}, errDown
	}
	claimed, err := f.Store.Claim(ctx, c)
	if len(claimed.Records) > 0 && f.lostClaims.Add(-1) >= 0 {
		return driver.Claimed{}, errDown
	}
	return claimed, err
}

func (f *flaky) Poll(ctx context.Context, kinds []string) (driver.Notice, time.Time, error) {
	if f.down.Load() {
		return driver.Notice{}, time.Time{}, errDown
	}
	return f.Store.Poll(ctx, kinds)
}

func onFlaky(t *testing.T, test func(t *testing.T, f *flaky, worker, other *Scheduler, log *logs)) {
	synctest.Test(t, func(t *testing.T) {
		var log logs
		f := &flaky{Store: workload.NewMemoryStore(nil)}
		test(t, f, started(t, Options{Store: f, Logger: log.logger()}), unstarted(t, Options{Store: &flaky{Store: f.Store}}), &log)
	})
}

func TestLostRepliesCostNoAttempt(t *testing.T) {
	onFlaky(t, func(t *testing.T, f *flaky, worker, other *Scheduler, log *logs) {
		f.lostClaims.Store(3)
		f.lostWrites.Store(1)
		ok(t, double.Handle(worker, doubled))
		r := must(double.Submit(bg, other, 2, TaskOptions{Delivery: workload.AtMostOnce}))
		equal(t, "result", must(r.Await(bg)), 4)
		time.Sleep(time.Minute)
		equal(t, "complaints", strings.Count(log.String(), "not recorded"), 0)
	})
}

func TestPollingStandsInForNotices(t *testing.T) {
	onFlaky(t, func(t *testing.T, _ *flaky, worker, other *Scheduler, _ *logs) {
		ok(t, double.Handle(worker, func(ctx context.Context, task *Task, _ int) (int, error) { return untilDone(ctx, task) }))
		time.Sleep(time.Second / 10)
		r := must(double.Submit(bg, other, 2, TaskOptions{Queue: "unlisted"}))
		unhandled := must(workload.NewKind[int, int]("newer", TaskOptions{}).Submit(bg, other, 0, TaskOptions{}))
		time.Sleep(time.Second / 2)
		inState(t, other, r.ID(), workload.Running)
		ok(t, worker.Drain(ownContext(worker)))
		ok(t, r.Cancel(bg))
		time.Sleep(time.Second / 2)
		inState(t, other, r.ID(), workload.Canceled)
		equal(t, "attempts", inState(t, other, unhandled.ID(), workload.Queued).Attempt, 0)
	})
}

// ownContext returns one with which Drain begins and returns.
func ownContext(s *Scheduler) context.Context {
	return must(must(workload.SubmitAsync(bg, s, "context", func(ctx context.Context, _ *Task) (context.Context, error) { return ctx, nil }, TaskOptions{})).Await(bg))
}

func TestShortOutageLosesNothing(t *testing.T) {
	onFlaky(t, func(t *testing.T, f *flaky, worker, _ *Scheduler, log *logs) {
		outage := func() {
			f.down.Store(true)
			time.AfterFunc(10*time.Second, func() { f.down.Store(false) })
		}
		ok(t, double.Handle(worker, func(ctx context.Context, task *Task, _ int) (int, error) {
			time.Sleep(time.Second)
			outage()
			err := task.Checkpoint(ctx, 1)
			time.Sleep(time.Minute)
			outage()
			return task.Attempt(), err
		}))
		equal(t, "attempt", must(must(double.Submit(bg, worker, 0, TaskOptions{})).Await(bg)), 1)
		is(t, errors.New(log.String()), nil, "store is failing", "store has recovered")

		outage()
		is(t, errOf(double.Submit(bg, worker, 0, TaskOptions{})), errDown)
		equal(t, "a closure", must(async(worker, TaskOptions{}, one).Await(bg)), 1)
		ok(t, double.Job(worker, nil)(bg, belfry.ScheduledRun{Name: "patient"}))
	})
}

func TestWorkerThatIsCutOffStopsBeforeAnotherStarts(t *testing.T) {
	onFlaky(t, func(t *testing.T, f *flaky, worker, other *Scheduler, _ *logs) {
		var gaveUp atomic.Bool
		ok(t, double.Handle(worker, func(ctx context.Context, task *Task, _ int) (int, error) {
			f.down.Store(true)
			<-ctx.Done()
			gaveUp.Store(errors.Is(context.Cause(ctx), workload.ErrLost))
			time.Sleep(time.Minute)
			f.down.Store(false)
			equal(t, "stale", errors.Is(task.Checkpoint(ctx, 1), workload.ErrStaleLease), true)
			return -1, nil
		}))
		r, start := must(double.Submit(bg, worker, 2, TaskOptions{})), time.Now()
		synctest.Wait()
		ok(t, double.Handle(other, func(_ context.Context, task *Task, _ int) (int, error) {
			equal(t, "the first has given up", gaveUp.Load(), true)
			equal(t, "resumed after", time.Since(start), 30*time.Second)
			return task.Attempt(), nil
		}))
		ok(t, other.Start(bg))
		time.Sleep(5 * time.Minute)
		equal(t, "result", must(r.Await(bg)), 2)
	})
}

func TestStopIsNotHeldUpByTheStore(t *testing.T) {
	onFlaky(t, func(t *testing.T, f *flaky, worker, _ *Scheduler, log *logs) {
		ok(t, double.Handle(worker, func(context.Context, *Task, int) (int, error) { f.down.Store(true); return 0, nil }))
		must(double.Submit(bg, worker, 2, TaskOptions{}))
		synctest.Wait()
		start := time.Now()
		ok(t, worker.Close())
		equal(t, "waited", time.Since(start), time.Second)
		is(t, errors.New(log.String()), nil, "not recorded")
	})
}

// skewed is a clock that is wrong by a constant.
type skewed struct {
	clockwork.Clock
	by time.Duration
}

func (c skewed) Now() time.Time { return time.Now().Add(c.by) }

func TestOnlyTheStoresClockCounts(t *testing.T) {
	for _, by := range []time.Duration{time.Hour, -time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			clock := skewed{clockwork.NewRealClock(), by}
			o := Options{Store: workload.NewMemoryStore(clock)}
			ok(t, double.Handle(started(t, o), func(ctx context.Context, task *Task, _ int) (int, error) { return untilDone(ctx, task) }))
			s, start := unstarted(t, o), time.Now()
			r := must(double.Submit(bg, s, 1, TaskOptions{RunAt: clock.Now().Add(time.Minute), Deadline: 2 * time.Minute}))
			is(t, errOf(r.Await(bg)), workload.ErrDeadline)
			equal(t, "took", time.Since(start).Round(time.Second), 3*time.Minute)
			equal(t, "attempts", inState(t, s, r.ID(), workload.Expired).Attempt, 1)
		})
	}
}

type countsClaims struct {
	workload.Store
	claims atomic.Int64
}

func (c *countsClaims) Claim(ctx context.Context, claim driver.Claim) (driver.Claimed, error) {
	c.claims.Add(1)
	return c.Store.Claim(ctx, claim)
}

func TestTasksThatAreNotDueCostNoClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &countsClaims{Store: workload.NewMemoryStore(nil)}
		s := started(t, Options{Store: store})
		ok(t, double.Handle(s, doubled))
		r := must(double.Submit(bg, s, 1, TaskOptions{RunAt: time.Now().Add(time.Minute)}))
		time.Sleep(59 * time.Second)
		equal(t, "claims", store.claims.Load(), 0)
		equal(t, "result", must(r.Await(bg)), 2)
	})
}
