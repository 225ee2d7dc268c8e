package workload_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

func TestKeyScopes(t *testing.T) {
	// Each row says whether the key is held while the task is queued, running, completed, failed, cancelled
	// before it started, and expired.
	for unique, want := range map[workload.Unique]string{
		0:                      "held held held free free free",
		workload.UnlessFailed:  "held held held free free free",
		workload.UntilStarted:  "held free free free free free",
		workload.UntilFinished: "held held free free free free",
		workload.WhileRetained: "held held held held held held",
	} {
		t.Run(fmt.Sprint("scope", unique), func(t *testing.T) {
			everyWay(t, Options{}, func(t *testing.T, _ *Scheduler, submit submitter) {
				var got []any
				try := func(o TaskOptions, fn func(context.Context, *Task) (int, error), then func(*workload.AsyncResult[int])) {
					o.Key, o.Unique, o.Delivery = fmt.Sprint(len(got)), unique, workload.AtLeastOnce
					first := submit(o, fn)
					equal(t, "the first existed", first.Existed(), false)
					then(first)
					synctest.Wait()
					second := submit(TaskOptions{Key: o.Key}, one)
					equal(t, "the same task", second.ID() == first.ID(), second.Existed())
					got = append(got, map[bool]string{true: "held", false: "free"}[second.Existed()])
				}
				later, nothing := time.Now().Add(time.Hour), func(*workload.AsyncResult[int]) {}
				try(TaskOptions{RunAt: later}, one, nothing)
				try(TaskOptions{}, untilDone, nothing)
				try(TaskOptions{}, one, nothing)
				try(TaskOptions{}, failing, nothing)
				try(TaskOptions{RunAt: later}, one, func(r *workload.AsyncResult[int]) { ok(t, r.Cancel(bg)) })
				try(TaskOptions{Deadline: time.Second}, untilDone, func(*workload.AsyncResult[int]) { time.Sleep(time.Second) })
				equal(t, "keys", fmt.Sprintln(got...), want+"\n")
			})
		})
	}
}

func TestAtMostOnceTaskThatStartedKeepsItsKey(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, _ *Scheduler, submit submitter) {
		o := TaskOptions{Key: "started", Delivery: workload.AtMostOnce}
		is(t, errOf(submit(o, failing).Await(bg)), errBoom)
		equal(t, "after it failed", submit(o, one).Existed(), true)

		o.Key, o.RunAt = "not started", time.Now().Add(time.Hour)
		ok(t, submit(o, one).Cancel(bg))
		equal(t, "after it was cancelled unstarted", submit(o, one).Existed(), false)
	})
}

func TestKeyOfAHolderThatHasExpiredUnseenIsFree(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		first := must(double.Submit(bg, s, 1, TaskOptions{Key: "k", Deadline: time.Second}))
		time.Sleep(time.Minute)
		equal(t, "existed", must(double.Submit(bg, s, 1, TaskOptions{Key: "k"})).Existed(), false)
		inState(t, s, first.ID(), workload.Expired)
	})
}

func TestRetryOfATaskWhoseKeyHasPassedOn(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		o := TaskOptions{Key: "k", Delivery: workload.AtLeastOnce}
		first := submit(o, func(ctx context.Context, task *Task) (int, error) {
			if task.Token() == 1 {
				return 0, errBoom
			}
			return untilDone(ctx, task)
		})
		is(t, errOf(first.Await(bg)), errBoom)
		second := submit(o, untilDone)
		is(t, s.Retry(bg, first.ID()), workload.ErrNotRetryable, string(second.ID()))

		ok(t, second.Cancel(bg))
		synctest.Wait()
		ok(t, s.Retry(bg, first.ID()))
		equal(t, "the holder", submit(o, one).ID(), first.ID())
	})
}

func TestDebounce(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, start := started(t, o), time.Now()
		kind := workload.NewKind[int, int]("index", TaskOptions{Unique: workload.UntilStarted, Replace: true, Deadline: 5 * time.Minute})
		var runs []string
		ok(t, kind.Handle(s, func(_ context.Context, _ *Task, n int) (int, error) {
			runs = append(runs, fmt.Sprint(n, " at ", time.Since(start)))
			time.Sleep(30 * time.Second)
			return n, nil
		}))
		edit := func(n int) bool {
			return must(kind.Submit(bg, s, n, TaskOptions{Key: "doc", RunAt: time.Now().Add(time.Minute)})).Existed()
		}
		for n := range 10 { // for longer than the first one's deadline
			equal(t, "existed", edit(n), n > 0)
			time.Sleep(50 * time.Second)
		}
		time.Sleep(20 * time.Second)
		equal(t, "existed during the run", edit(10), false)
		time.Sleep(time.Hour)
		synctest.Wait()
		equal(t, "runs", fmt.Sprint(runs), "[9 at 8m30s 10 at 9m40s]")
	})
}

func TestReplaceLeavesAHolderThatHasStarted(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		first := must(double.Submit(bg, s, 1, TaskOptions{Key: "k"}))
		ok(t, s.ReleaseLease(bg, must(double.Acquire(bg, s, "me", 0)).Lease))
		equal(t, "existed", must(double.Submit(bg, s, 2, TaskOptions{Key: "k", Replace: true})).Existed(), true)
		equal(t, "payload", string(must(s.Contents(bg, first.ID())).Payload), "1")
	})
}

func TestSubmitEach(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		held := must(double.Submit(bg, s, 1, TaskOptions{Key: "held"})).ID()
		type task = workload.Submission[int]
		for _, replace := range []bool{false, true} {
			twice := fmt.Sprint("twice", replace)
			ids := must(double.SubmitEach(bg, s, []task{
				{2, TaskOptions{Key: "held", Replace: replace}},
				{3, TaskOptions{Key: twice, Queue: "q"}},
				{4, TaskOptions{Key: twice, Replace: replace}},
				{5, TaskOptions{Priority: 7}},
				{6, TaskOptions{}},
			}))
			equal(t, "holders", fmt.Sprint(ids[0], ids[2]), fmt.Sprint(held, ids[1]))
			var payloads []byte
			for _, id := range ids {
				payloads = append(payloads, must(s.Contents(bg, id)).Payload...)
			}
			equal(t, "payloads", string(payloads), map[bool]string{false: "13356", true: "24456"}[replace])
			equal(t, "options", fmt.Sprint(must(s.Status(bg, ids[1])).Queue, must(s.Status(bg, ids[3])).Priority), "q7")
		}
		before := must(s.Count(bg, workload.Filter{}))
		is(t, errOf(double.SubmitEach(bg, s, []task{{1, TaskOptions{}}, {2, TaskOptions{Queue: "\n"}}})), nil, "index 1")
		equal(t, "tasks after a refusal", must(s.Count(bg, workload.Filter{})), before)
		equal(t, "IDs of none", len(must(double.SubmitEach(bg, s, nil))), 0)
	})
}

func TestFindGivesTheLatest(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		ok(t, double.Handle(s, doubled))
		is(t, errOf(double.Find(bg, s, "k")), workload.ErrNotFound)
		for n := range 3 {
			must(must(double.Submit(bg, s, n, TaskOptions{Key: "k", Unique: workload.UntilFinished})).Await(bg))
			equal(t, "result", must(must(double.Find(bg, s, "k")).Await(bg)), 2*n)
		}
		is(t, errOf(workload.NewKind[int, int]("other", TaskOptions{}).Find(bg, s, "k")), workload.ErrNotFound)
	})
}

func TestJobKeepsItsKeyAfterAFailure(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, run := started(t, o), belfry.ScheduledRun{Name: "nightly", DueAt: time.Now()}
		ok(t, double.Handle(s, func(context.Context, *Task, int) (int, error) { return 0, belfry.Permanent(errBoom) }))
		for range 2 {
			ok(t, double.Job(s, nil)(bg, run))
			synctest.Wait()
		}
		equal(t, "tasks", must(s.Count(bg, workload.Filter{})), 1)
		run.Manual, run.Backfill = true, "b1"
		ok(t, double.Job(s, nil)(bg, run))
		equal(t, "tasks with a backfill's", must(s.Count(bg, workload.Filter{})), 2)
	})
}

func TestOptionsThatCannotApplyAreRefused(t *testing.T) {
	s := unstarted(t, Options{})
	for text, o := range map[string]TaskOptions{
		"Replace":         {Key: "k", Replace: true},
		"Partition":       {Partition: "p"},
		"Retention":       {Retention: time.Hour},
		"FailedRetention": {FailedRetention: -1},
	} {
		is(t, errOf(workload.SubmitAsync(bg, s, "c", one, o)), nil, text, "Use a Kind")
	}
	for _, o := range []TaskOptions{{Unique: workload.UntilStarted}, {Replace: true}} {
		is(t, errOf(double.Submit(bg, s, 1, o)), nil, "Key")
		is(t, errOf(double.SubmitMany(bg, s, []int{1}, o)), nil, "Key")
	}
	is(t, errOf(double.Submit(bg, s, 1, TaskOptions{Key: "k", Unique: 9})), nil, "Unique 9")
	is(t, errOf(double.Submit(bg, s, 1, TaskOptions{Partition: "a\x00"})), nil, "Partition", "control character")
	is(t, errOf(double.Submit(bg, s, 1, TaskOptions{Delivery: workload.AtMostOnce, Retry: belfry.RetryPolicy{MaxAttempts: -1}})), nil, "contradicts")
}

func TestReplaceAsksAdmitAboutTheHolder(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		caller := "acme"
		o.Admit = func(_ context.Context, r workload.Request) error {
			if r.Partition != caller {
				return errBoom
			}
			return nil
		}
		s := unstarted(t, o)
		first := must(double.Submit(bg, s, 1, TaskOptions{Key: "7", Partition: "acme"}))
		caller = "globex"
		theirs := TaskOptions{Key: "7", Partition: "globex", Replace: true}
		is(t, errOf(double.Submit(bg, s, 2, theirs)), workload.ErrRefused)
		is(t, errOf(double.SubmitEach(bg, s, []workload.Submission[int]{{Args: 2, Options: theirs}})), workload.ErrRefused)
		caller = "acme"
		equal(t, "payload", string(must(s.Contents(bg, first.ID())).Payload), "1")
		must(double.Submit(bg, s, 3, TaskOptions{Key: "7", Partition: "acme", Replace: true}))
		equal(t, "payload", string(must(s.Contents(bg, first.ID())).Payload), "3")
	})
}

func TestRepeatedKeysTakeRoomOnce(t *testing.T) {
	s := unstarted(t, Options{MaxTasks: 2})
	var tasks []workload.Submission[int]
	for i := range 6 {
		tasks = append(tasks, workload.Submission[int]{Options: TaskOptions{Key: fmt.Sprint(i % 2)}})
	}
	ok(t, errOf(double.SubmitEach(bg, s, tasks)))
}

func TestFindPrefersAnOlderTaskThatWasRetried(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		var ids []workload.TaskID
		for i := range 2 {
			ids = append(ids, must(double.Submit(bg, s, i, TaskOptions{Key: "k"})).ID())
			ok(t, s.Cancel(bg, ids[i]))
		}
		equal(t, "the latest", must(double.Find(bg, s, "k")).ID(), ids[1])
		ok(t, s.Retry(bg, ids[0]))
		equal(t, "the holder", must(double.Find(bg, s, "k")).ID(), ids[0])
	})
}
