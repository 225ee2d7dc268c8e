package workload_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

type (
	Limits = workload.Limits
	Rate   = workload.Rate
)

// job is the arguments of a task that sleeps, and then returns what the test says for its first call.
type job struct {
	Name  string
	Sleep time.Duration
}

var work = workload.NewKind[job, int]("work", TaskOptions{})

// fleet is some schedulers on one store that record the starts of their tasks.
type fleet struct {
	*Scheduler // the first
	epoch      time.Time

	mu      sync.Mutex
	starts  []start
	running map[string]int // by partition, and "all"
	most    map[string]int
	first   map[string]error
}

type start struct {
	name, partition string
	at              time.Duration
}

// onFleets runs a test on one scheduler in its own memory, and on three that share a store.
func onFleets(t *testing.T, slots int, limits Limits, test func(*testing.T, *fleet)) {
	onStores(t, func(t *testing.T, o Options) {
		f := &fleet{epoch: time.Now(), running: map[string]int{}, most: map[string]int{}, first: map[string]error{}}
		members := 1
		if o.Store != nil {
			members = 3
		}
		o.MaxConcurrent, o.MaxTasks = slots/members, 100_000
		for range members {
			f.Scheduler = started(t, o)
			ok(t, work.Handle(f.Scheduler, f.handle))
		}
		ok(t, f.Queue("").SetLimits(bg, limits))
		test(t, f)
	})
}

func (f *fleet) handle(ctx context.Context, task *Task, j job) (int, error) {
	f.mu.Lock()
	f.starts = append(f.starts, start{j.Name, task.Partition(), time.Since(f.epoch)})
	err := f.first[j.Name]
	delete(f.first, j.Name)
	f.mu.Unlock()
	f.count(task.Partition(), 1)
	defer f.count(task.Partition(), -1)
	select {
	case <-time.After(j.Sleep):
		return 0, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (f *fleet) count(partition string, n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range []string{partition, "all"} {
		f.running[key] += n
		f.most[key] = max(f.most[key], f.running[key])
	}
}

func (f *fleet) submit(n int, j job, o TaskOptions) []workload.TaskID {
	return must(work.SubmitMany(bg, f.Scheduler, slices.Repeat([]job{j}, n), o))
}

// pass lets time pass, and returns the starts so far.
func (f *fleet) pass(d time.Duration) []start {
	time.Sleep(d)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.starts)
}

func names(starts []start) (text string) {
	for _, s := range starts {
		text += fmt.Sprint(s.name, "@", s.at.Seconds(), " ")
	}
	return text
}

func TestConcurrencyAcrossTheFleet(t *testing.T) {
	onFleets(t, 30, Limits{Concurrency: 5, PartitionConcurrency: 2}, func(t *testing.T, f *fleet) {
		f.submit(20, job{Sleep: time.Second}, TaskOptions{Partition: "a"})
		equal(t, "starts of one partition", len(f.pass(0)), 2)
		f.submit(10, job{Sleep: time.Second}, TaskOptions{Partition: "b"})
		f.submit(20, job{Sleep: time.Second}, TaskOptions{})
		equal(t, "starts", len(f.pass(0)), 5)
		stats := must(f.Queue("").Stats(bg))
		equal(t, "running, ready and held", fmt.Sprint(stats.Running, stats.Ready, stats.Held), "5 0 45")
		is(t, errOf(work.Acquire(bg, f.Scheduler, "me", 0)), workload.ErrNotReady)
		equal(t, "starts with no place left idle", len(f.pass(4*time.Second)), 25)
		equal(t, "starts in the end", len(f.pass(time.Minute)), 50)
		equal(t, "most at once", fmt.Sprint(f.most["all"], f.most["a"], f.most["b"]), "5 2 2")
	})
}

func TestOrderHoldsWhateverHappensToATask(t *testing.T) {
	onFleets(t, 30, Limits{Ordered: true}, func(t *testing.T, f *fleet) {
		f.first = map[string]error{
			"backsOff": belfry.RetryAfter(errBoom, 10*time.Second), "snoozes": workload.Snooze(10 * time.Second), "fails": belfry.Permanent(errBoom),
		}
		ids := map[string]workload.TaskID{}
		for i, name := range []string{"later", "backsOff", "snoozes", "fails", "canceled", "expires", "last"} {
			o := TaskOptions{Partition: "p", Priority: i}
			switch name {
			case "later":
				o.RunAt = time.Now().Add(10 * time.Second)
			case "expires":
				o.Deadline = time.Second
			}
			ids[name] = f.submit(1, job{name, time.Second}, o)[0]
		}
		f.submit(1, job{Name: "other"}, TaskOptions{Partition: "q"})
		ok(t, f.Cancel(bg, ids["canceled"]))
		is(t, errOf(f.AcquireLease(bg, ids["last"], "me", 0)), workload.ErrNotReady, "held")
		is(t, errOf(work.Result(f.Scheduler, ids["fails"]).Await(bg)), errBoom)
		ok(t, f.Retry(bg, ids["fails"]))
		equal(t, "starts", names(f.pass(time.Minute)),
			"other@0 later@10 backsOff@11 backsOff@22 snoozes@23 snoozes@34 fails@35 last@36 fails@37 ")
	})
}

func TestSuspendedTaskKeepsItsTurn(t *testing.T) {
	onFleets(t, 30, Limits{Ordered: true}, func(t *testing.T, f *fleet) {
		waiter := startFlow(t, f.Scheduler, TaskOptions{Partition: "p"}, receiveAll(time.Minute, 0))
		next := f.submit(1, job{Name: "next"}, TaskOptions{Partition: "p", Priority: 1})[0]
		f.submit(1, job{Name: "other"}, TaskOptions{Partition: "q"})
		equal(t, "starts while it waits", names(f.pass(time.Hour)), "other@0 ")
		wantSuspended(t, f.Scheduler, waiter.ID())
		equal(t, "what holds the next", fmt.Sprint(must(f.Status(bg, next)).HeldBy), "[Ordered]")
		ok(t, approve(f.Scheduler, waiter.ID(), "a", ""))
		waiter.wantResult(t, "-a")
		equal(t, "starts", names(f.pass(time.Minute)), "other@0 next@3600 ")
	})
}

// checkRate fails the test if the starts pass a rate in any span of time, or fall 5% short of it in all.
func checkRate(t *testing.T, starts []start, r Rate, burst int, span time.Duration) {
	t.Helper()
	interval := r.Per / time.Duration(r.Starts)
	var paidUntil time.Duration
	for i, s := range starts {
		paidUntil = max(paidUntil, s.at) + interval
		if paidUntil-s.at > time.Duration(burst)*interval {
			t.Fatalf("start %d, at %v, is over the rate", i, s.at)
		}
	}
	if want := int(span / interval); len(starts) < want*95/100 {
		t.Errorf("%d starts in %v, want about %d", len(starts), span, want)
	}
}

func TestRates(t *testing.T) {
	for _, c := range []struct {
		rate  Rate
		burst int
	}{
		{Rate{Starts: 1, Per: time.Minute}, 1},
		{Rate{Starts: 7, Per: time.Second, Burst: 20}, 20},
		{Rate{Starts: 10_000, Per: time.Second}, 1000},
	} {
		tasks := 2*c.burst + 100
		span := c.rate.Per / time.Duration(c.rate.Starts) * time.Duration(c.burst+50)
		for name, limits := range map[string]Limits{
			"queue": {Rate: c.rate}, "partition": {PartitionRate: c.rate}, "ordered": {PartitionRate: c.rate, Ordered: true},
		} {
			t.Run(fmt.Sprint(name, c.rate), func(t *testing.T) {
				onFleets(t, 30, limits, func(t *testing.T, f *fleet) {
					f.submit(tasks, job{Sleep: c.rate.Per / time.Duration(2*c.rate.Starts)}, TaskOptions{Partition: "p"})
					checkRate(t, f.pass(span), c.rate, c.burst, span)
				})
			})
		}
	}
}

func TestStartsDoNotBunchUpAfterAStall(t *testing.T) {
	rate := Rate{Starts: 1, Per: time.Second, Burst: 3}
	for _, limits := range []Limits{{Rate: rate}, {PartitionRate: rate}} {
		onFleets(t, 30, limits, func(t *testing.T, f *fleet) {
			ok(t, f.Queue("").Pause(bg))
			f.submit(100, job{}, TaskOptions{Partition: "p"})
			time.Sleep(time.Minute)
			ok(t, f.Queue("").Resume(bg))
			equal(t, "starts at once", len(f.pass(0)), 3)
			checkRate(t, f.pass(20*time.Second), rate, 3, 20*time.Second)
		})
	}
}

func TestRetryAfterHoldsOnlyItsPartition(t *testing.T) {
	onFleets(t, 30, Limits{PartitionConcurrency: 1}, func(t *testing.T, f *fleet) {
		f.first["429"] = belfry.RetryAfter(errBoom, time.Minute)
		f.submit(1, job{"429", time.Second}, TaskOptions{Partition: "slowed", Retry: attempts(1)})
		f.submit(1, job{Name: "next"}, TaskOptions{Partition: "slowed"})
		f.pass(2 * time.Second)
		f.submit(1, job{Name: "other"}, TaskOptions{Partition: "other"})
		equal(t, "starts", names(f.pass(time.Hour)), "429@0 other@2 next@61 ")
	})
}

func TestPartitionsTakeTurns(t *testing.T) {
	onFleets(t, 6, Limits{}, func(t *testing.T, f *fleet) {
		f.submit(1000, job{"big", time.Second}, TaskOptions{Partition: "big"})
		equal(t, "slots of a partition that is alone", len(f.pass(0)), 6)
		f.pass(10*time.Second + time.Millisecond)
		f.submit(1, job{"small", time.Second}, TaskOptions{Partition: "small"})
		starts := f.pass(2 * time.Second)
		equal(t, "the newcomer has started", slices.ContainsFunc(starts, func(s start) bool { return s.name == "small" }), true)

		f.submit(1000, job{"second", time.Second}, TaskOptions{Partition: "second"})
		starts = f.pass(100 * time.Second)[len(starts):]
		equal(t, "starts, with no slot idle", len(starts), 600)
		if second := len(slices.DeleteFunc(starts, func(s start) bool { return s.name != "second" })); second < 240 || second > 360 {
			t.Errorf("the second partition had %d of 600 starts", second)
		}
	})
}

func TestPartitionsTakeTurnsWithTasksThatHaveNone(t *testing.T) {
	for _, limits := range []Limits{{}, {Ordered: true}, {Concurrency: 2}} {
		onFleets(t, 6, limits, func(t *testing.T, f *fleet) {
			startsOf := func(name string, d time.Duration) int {
				return len(slices.DeleteFunc(f.pass(d), func(s start) bool { return s.name != name }))
			}
			f.submit(1000, job{"plain", time.Second}, TaskOptions{})
			f.pass(2500 * time.Millisecond)
			f.submit(1, job{"newcomer", time.Second}, TaskOptions{Partition: "new"})
			equal(t, "starts of the newcomer", startsOf("newcomer", 3*time.Second), 1)

			f.submit(1, job{"low", time.Second}, TaskOptions{Partition: "low", Priority: -1})
			f.submit(1000, job{"big", time.Second}, TaskOptions{Partition: "big"})
			before := startsOf("plain", 0)
			plain, big := startsOf("plain", time.Minute)-before, startsOf("big", 0)
			if plain < 20 || big < 20 {
				t.Errorf("under %+v, %d tasks without a partition started in a minute, and %d with one", limits, plain, big)
			}
			equal(t, "starts at a lower priority", startsOf("low", 0), 0)
		})
	}
}

func TestManyPartitionsDoNotStarveEarlierTasksThatHaveNone(t *testing.T) {
	onFleets(t, 6, Limits{}, func(t *testing.T, f *fleet) {
		f.submit(500, job{"plain", time.Second}, TaskOptions{})
		for i := range 500 {
			f.submit(1, job{"partitioned", time.Second}, TaskOptions{Partition: fmt.Sprint(i)})
		}
		plain := len(slices.DeleteFunc(f.pass(time.Minute), func(s start) bool { return s.name != "plain" }))
		if plain < 50 || plain > 300 {
			t.Errorf("%d of 366 starts were of tasks without a partition", plain)
		}
	})
}

func TestAPartitionThatAnotherProcessAdmittedGetsItsTurn(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		submitter := started(t, Options{Store: store})
		must(double.SubmitMany(bg, submitter, make([]int, 100), TaskOptions{}))
		newcomer := must(double.Submit(bg, submitter, 0, TaskOptions{Partition: "new"}))
		synctest.Wait()

		worker := started(t, Options{Store: store, MaxConcurrent: 1})
		ok(t, double.Handle(worker, func(context.Context, *Task, int) (int, error) {
			time.Sleep(time.Second)
			return 0, nil
		}))
		time.Sleep(3 * time.Second)
		inState(t, worker, newcomer.ID(), workload.Completed)
	})
}

func TestABusyQueueDoesNotTakeEverySearchForPartitions(t *testing.T) {
	onSharedStore(t, func(t *testing.T, store workload.Store) {
		submitter := started(t, Options{Store: store})
		must(double.SubmitMany(bg, submitter, make([]int, 1000), TaskOptions{Queue: "busy"}))
		must(work.SubmitMany(bg, submitter, slices.Repeat([]job{{Sleep: time.Second}}, 100), TaskOptions{Queue: "slow"}))
		newcomer := must(work.Submit(bg, submitter, job{}, TaskOptions{Queue: "slow", Partition: "new"}))
		synctest.Wait()

		worker := started(t, Options{Store: store, MaxConcurrent: 1})
		ok(t, double.Handle(worker, func(context.Context, *Task, int) (int, error) {
			time.Sleep(50 * time.Millisecond)
			return 0, nil
		}))
		time.Sleep(10 * time.Millisecond)
		ok(t, work.Handle(worker, func(_ context.Context, _ *Task, j job) (int, error) {
			time.Sleep(j.Sleep)
			return 0, nil
		}))
		time.Sleep(20 * time.Second)
		inState(t, worker, newcomer.ID(), workload.Completed)
	})
}

func TestPriorityWithinAPartition(t *testing.T) {
	for _, limits := range []Limits{{Concurrency: 1}, {PartitionConcurrency: 1}} {
		onFleets(t, 3, limits, func(t *testing.T, f *fleet) {
			f.submit(3, job{"low", time.Second}, TaskOptions{Partition: "p"})
			f.pass(time.Millisecond)
			f.submit(1, job{"high", time.Second}, TaskOptions{Partition: "p", Priority: 1})
			equal(t, "starts", names(f.pass(time.Minute)), "low@0 high@1 low@2 low@3 ")
		})
	}
}

func TestUnhandledKindHoldsUpOnlyAPartitionWithLimits(t *testing.T) {
	unhandled := workload.NewKind[int, int]("unhandled", TaskOptions{})
	for limits, want := range map[Limits]int{{}: 10, {Ordered: true}: 5} {
		onFleets(t, 3, limits, func(t *testing.T, f *fleet) {
			must(unhandled.SubmitMany(bg, f.Scheduler, make([]int, 100), TaskOptions{Partition: "p"}))
			f.submit(5, job{}, TaskOptions{Partition: "p"})
			f.submit(5, job{}, TaskOptions{Partition: "q"})
			equal(t, "starts", len(f.pass(time.Second)), want)
		})
	}
}

func TestNewLimitsBindTheTasksThatWait(t *testing.T) {
	onFleets(t, 30, Limits{}, func(t *testing.T, f *fleet) {
		queue := f.Queue("")
		f.submit(100, job{Sleep: time.Second}, TaskOptions{Partition: "p"})
		equal(t, "without limits", len(f.pass(0)), 30)
		ok(t, queue.SetLimits(bg, Limits{Ordered: true}))
		equal(t, "in order", len(f.pass(3*time.Second)), 33)
		ok(t, queue.SetLimits(bg, Limits{PartitionConcurrency: 4}))
		equal(t, "four at once", len(f.pass(time.Second/10)), 36)
		ok(t, queue.SetLimits(bg, Limits{}))
		equal(t, "without limits again", len(f.pass(time.Second/10)), 62)
		equal(t, "limits", must(queue.Stats(bg)).Limits, Limits{})
	})
}

func TestLimitsBindLeasesByHand(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		ids := must(double.SubmitMany(bg, s, make([]int, 5), TaskOptions{Partition: "p"}))
		must(s.AcquireLease(bg, ids[4], "me", time.Minute)) // it is only waiting for its turn
		ok(t, s.Queue("").SetLimits(bg, Limits{PartitionConcurrency: 2}))
		second := must(double.Acquire(bg, s, "me", time.Hour))
		is(t, errOf(double.Acquire(bg, s, "me", 0)), workload.ErrNotReady)
		is(t, errOf(s.AcquireLease(bg, ids[3], "me", 0)), workload.ErrNotReady)
		ok(t, s.Complete(bg, second.Lease, 0))
		must(double.Acquire(bg, s, "me", time.Hour))
		is(t, errOf(double.Acquire(bg, s, "me", 0)), workload.ErrNotReady)
		time.Sleep(time.Minute) // the first lease ends, and frees its place
		must(double.Acquire(bg, s, "me", time.Hour))
	})
}

func TestLimitsThatMakeNoSenseAreRefused(t *testing.T) {
	queue := unstarted(t, Options{}).Queue("")
	for text, limits := range map[string]Limits{
		"Limits.Concurrency is -1":           {Concurrency: -1},
		"Limits.PartitionConcurrency is -1":  {PartitionConcurrency: -1},
		"contradicts Ordered":                {Ordered: true, PartitionConcurrency: 2},
		"Limits.Rate has Starts 5 and Per 0": {Rate: Rate{Starts: 5}},
		"Limits.PartitionRate has Starts 0":  {PartitionRate: Rate{Burst: 5}},
		"Burst is -1":                        {Rate: Rate{Starts: 1, Per: time.Second, Burst: -1}},
		"over a million starts":              {Rate: Rate{Starts: 10, Per: 1}},
		"hundred years":                      {Rate: Rate{Starts: 1, Per: day, Burst: 1_000_000}},
	} {
		is(t, queue.SetLimits(bg, limits), nil, text)
	}
	equal(t, "limits", must(queue.Stats(bg)).Limits, Limits{})
}

func TestPartitionsTakeTurnsUnderALimitOnTheQueue(t *testing.T) {
	for _, limits := range []workload.Limits{{Concurrency: 1}, {Rate: workload.Rate{Starts: 1, Per: 10 * time.Second}}} {
		onStores(t, func(t *testing.T, o Options) {
			s := started(t, o)
			ok(t, s.Queue("").SetLimits(bg, limits))
			ok(t, double.Handle(s, func(context.Context, *Task, int) (int, error) {
				time.Sleep(10 * time.Second)
				return 0, nil
			}))
			must(double.SubmitMany(bg, s, make([]int, 200), TaskOptions{Partition: "large"}))
			time.Sleep(35 * time.Second)
			newcomer := must(double.Submit(bg, s, 1, TaskOptions{Partition: "small"}))
			time.Sleep(30 * time.Second)
			inState(t, s, newcomer.ID(), workload.Completed)
		})
	}
}

func TestPartitionRateChargesOnlyForStarts(t *testing.T) {
	for _, withdraw := range []func(*Scheduler, workload.TaskID) error{
		func(s *Scheduler, id workload.TaskID) error { return s.Cancel(bg, id) },
		func(s *Scheduler, id workload.TaskID) error { return s.Reschedule(bg, id, time.Now().Add(time.Hour)) },
	} {
		onStores(t, func(t *testing.T, o Options) {
			s := started(t, o)
			ok(t, s.Queue("").SetLimits(bg, workload.Limits{PartitionRate: workload.Rate{Starts: 1, Per: time.Hour}}))
			ids := must(double.SubmitMany(bg, s, make([]int, 3), TaskOptions{Partition: "p"}))
			time.Sleep(time.Second)
			ok(t, withdraw(s, ids[0]))
			time.Sleep(time.Second)
			ok(t, double.Handle(s, doubled))
			time.Sleep(time.Minute)
			inState(t, s, ids[1], workload.Completed)
			inState(t, s, ids[2], workload.Queued)
		})
	}
}

func TestTasksWithinTheirPartitionsLimitAreNotShownAsHeld(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		ok(t, s.Queue("").SetLimits(bg, workload.Limits{PartitionConcurrency: 100}))
		ids := must(double.SubmitMany(bg, s, make([]int, 80), TaskOptions{Partition: "p"}))
		equal(t, "the reason", inState(t, s, ids[79], workload.Queued).Reason, workload.Ready)
		equal(t, "ready", must(s.Queue("").Stats(bg)).Ready, 80)
	})
}

func TestDefaultBurstIsATenthOfASecondsWorth(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		ok(t, s.Queue("").SetLimits(bg, workload.Limits{Rate: workload.Rate{Starts: 30, Per: time.Second}}))
		must(double.SubmitMany(bg, s, make([]int, 9), TaskOptions{}))
		ok(t, double.Handle(s, doubled))
		synctest.Wait()
		equal(t, "started at once", must(s.Count(bg, workload.Filter{State: workload.Completed})), 3)
	})
}
