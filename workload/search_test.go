package workload_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

type Filter = workload.Filter

// keysOf returns the keys of the tasks that a filter lists, oldest first, and checks Count on the way.
func keysOf(t *testing.T, s *Scheduler, f Filter) string {
	t.Helper()
	var keys string
	for f.Limit = 2; ; {
		page := must(s.List(bg, f))
		for _, st := range page.Tasks {
			keys = st.Key + keys
		}
		if page.Next == "" {
			break
		}
		f.Before = page.Next
	}
	equal(t, fmt.Sprintf("count of %+v", f), must(s.Count(bg, f)), len(keys))
	return keys
}

func TestSearch(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s, start := started(t, o), time.Now()
		ok(t, double.Handle(s, func(ctx context.Context, task *Task, n int) (int, error) {
			return []func(context.Context, *Task) (int, error){one, failing, untilDone}[n](ctx, task)
		}))
		ok(t, s.Queue("limited").SetLimits(bg, workload.Limits{Concurrency: 1}))
		ok(t, s.Queue("ordered").SetLimits(bg, workload.Limits{Ordered: true}))
		ok(t, s.Queue("paused").Pause(bg))
		for i, task := range []workload.Submission[int]{
			{0, TaskOptions{Metadata: map[string]string{"tenant": "a", "plan": "free"}}},
			{1, TaskOptions{Metadata: map[string]string{"tenant": "a"}, Retry: attempts(1)}},
			{1, TaskOptions{Metadata: map[string]string{"tenant": "b"}, Retry: belfry.RetryPolicy{Backoff: time.Hour}}},
			{0, TaskOptions{RunAt: start.Add(time.Hour)}},
			{2, TaskOptions{Queue: "limited"}},
			{2, TaskOptions{Queue: "limited"}},
			{2, TaskOptions{Queue: "ordered", Partition: "p"}},
			{2, TaskOptions{Queue: "ordered", Partition: "p"}},
			{0, TaskOptions{Queue: "paused", Partition: "p"}},
			{0, TaskOptions{Queue: "paused", Partition: "p"}},
		} {
			task.Options.Key = fmt.Sprint(i)
			must(double.Submit(bg, s, task.Args, task.Options))
			time.Sleep(time.Second)
		}
		async(s, TaskOptions{Key: "c", Metadata: map[string]string{"tenant": "a"}}, one)
		synctest.Wait()

		reasons := func(r ...workload.Reason) Filter { return Filter{Reasons: r} }
		for want, f := range map[string]Filter{
			"0123456789c": {},
			"01c":         {Metadata: map[string]string{"tenant": "a"}},
			"0":           {Metadata: map[string]string{"tenant": "a", "plan": "free"}},
			"1":           {Key: "1"},
			"6789":        {Partition: "p"},
			"146":         {State: workload.Failed, States: []workload.State{workload.Running}},
			"234":         {Since: start.Add(2 * time.Second), Until: start.Add(5 * time.Second)},
			"2":           reasons(workload.BackingOff),
			"23":          reasons(workload.Scheduled, workload.BackingOff),
			"57":          reasons(workload.Held),
			"89":          reasons(workload.Ready),
			"357":         reasons(workload.Held, workload.Scheduled),
			"5789":        reasons(workload.Held, workload.Ready),
			"7":           {Reasons: []workload.Reason{workload.Held}, Partition: "p"},
			"":            {Reasons: []workload.Reason{workload.Held}, State: workload.Failed},
		} {
			equal(t, fmt.Sprintf("%+v", f), keysOf(t, s, f), want)
		}
		for _, f := range []Filter{{Partition: "\x00"}, {Metadata: map[string]string{"tenant": "\xff"}}, {Key: strings.Repeat("k", 2000)}} {
			equal(t, "text that no task can have", keysOf(t, s, f), "")
		}
		for key, want := range map[string]string{"5": "held [Concurrency]", "7": "held [Ordered]", "9": "ready [Paused]", "3": "scheduled []"} {
			st := must(s.Status(bg, must(double.Find(bg, s, key)).ID()))
			equal(t, "why it waits", fmt.Sprint(st.Reason, st.HeldBy), want)
		}
		is(t, errOf(s.Count(bg, Filter{Parent: "x"})), nil, "Parent")
		is(t, errOf(s.Count(bg, reasons(9))), nil, "Reasons")
		is(t, errOf(s.Count(bg, Filter{Since: time.Now(), Until: start})), nil, "Until")
	})
}

func TestBulkCalls(t *testing.T) {
	everyWay(t, Options{MaxTasks: 2000, MaxPayload: 1000}, func(t *testing.T, s *Scheduler, submit submitter) {
		tenant := func(name string) map[string]string { return map[string]string{"tenant": name} }
		for i := range 1200 {
			submit(TaskOptions{Metadata: tenant([]string{"a", "b"}[i%2]), Delivery: workload.AtLeastOnce}, failing)
		}
		synctest.Wait()
		running, later := submit(TaskOptions{Metadata: tenant("a")}, untilDone), submit(TaskOptions{Metadata: tenant("a"), RunAt: time.Now().Add(time.Hour)}, one)
		synctest.Wait()

		ofA := Filter{Metadata: tenant("a"), Limit: 1, Before: "0"}
		equal(t, "retried, though each fails again at once", must(s.RetryAll(bg, ofA)), 600)
		synctest.Wait()
		for _, st := range must(s.List(bg, Filter{State: workload.Failed, Limit: 1000})).Tasks {
			equal(t, "retries", st.Retries, map[string]int{"a": 1}[st.Metadata["tenant"]])
		}
		equal(t, "deleted", must(s.DeleteAll(bg, ofA)), 600)
		equal(t, "cancelled", must(s.CancelAll(bg, ofA)), 2)
		is(t, errOf(running.Await(bg)), workload.ErrCanceled)
		is(t, errOf(later.Await(bg)), workload.ErrCanceled)
		equal(t, "cancelled again", must(s.CancelAll(bg, ofA)), 0)
		equal(t, "left", must(s.Count(bg, Filter{})), 602)

		ended, cancel := context.WithCancel(bg)
		cancel()
		for _, call := range []func(context.Context, Filter) (int, error){s.RetryAll, s.CancelAll, s.DeleteAll} {
			is(t, errOf(call(bg, Filter{Limit: 5})), nil, "empty Filter")
			is(t, errOf(call(ended, Filter{Queue: "default"})), context.Canceled)
		}
		equal(t, "left", must(s.Count(bg, Filter{})), 602)
	})
}

func TestRetryAllKeepsTheOrderAndTakesEachKeyOnce(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		ok(t, s.Queue("").SetLimits(bg, workload.Limits{Ordered: true}))
		args := make([]int, 600)
		for i := range args {
			args[i] = i
		}
		must(double.SubmitMany(bg, s, args, TaskOptions{Partition: "p"}))
		equal(t, "cancelled", must(s.CancelAll(bg, Filter{Partition: "p"})), 600)
		for range 3 {
			ok(t, must(double.Submit(bg, s, -1, TaskOptions{Key: "k", Queue: "keyed"})).Cancel(bg))
		}
		equal(t, "retried", must(s.RetryAll(bg, Filter{State: workload.Canceled})), 601)
		var ran []int
		ok(t, double.Handle(s, func(_ context.Context, task *Task, n int) (int, error) {
			if task.Partition() != "" {
				ran = append(ran, n)
			}
			return 0, nil
		}))
		ok(t, s.Start(bg))
		synctest.Wait()
		equal(t, "order", fmt.Sprint(ran), fmt.Sprint(args))
	})
}

func TestAdmitCanLimitACallerToTheirOwnTasks(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		type tenant struct{}
		o.Admit = func(ctx context.Context, r workload.Request) error {
			if name := ctx.Value(tenant{}); name != nil && r.Partition != name {
				return errBoom
			}
			return nil
		}
		s, ctx := unstarted(t, o), context.WithValue(bg, tenant{}, "a")
		theirs := must(double.Submit(bg, s, 1, TaskOptions{Partition: "b", Key: "theirs"}))
		must(double.Submit(ctx, s, 1, TaskOptions{Partition: "a"}))
		own, queue := Filter{Partition: "a"}, s.Queue("")
		equal(t, "listed", len(must(s.List(ctx, own)).Tasks), 1)
		for _, call := range []func(context.Context, Filter) (int, error){s.Count, s.CancelAll, s.RetryAll} {
			is(t, errOf(call(ctx, Filter{Queue: "default"})), errBoom)
			equal(t, "their own", must(call(ctx, own)), 1)
		}
		for _, err := range []error{
			errOf(s.DeleteAll(ctx, Filter{Queue: "default"})), errOf(double.Find(ctx, s, "theirs")), errOf(double.Find(ctx, s, "none")),
			s.Reschedule(ctx, theirs.ID(), time.Now()), errOf(s.Queues(ctx)), errOf(queue.Stats(ctx)),
			queue.Pause(ctx), queue.Resume(ctx), queue.SetLimits(ctx, workload.Limits{}),
			errOf(double.SubmitEach(ctx, s, []workload.Submission[int]{{1, TaskOptions{Partition: "a"}}, {1, TaskOptions{Partition: "b"}}})),
		} {
			is(t, err, errBoom, "refused")
		}
	})
}

func TestReschedule(t *testing.T) {
	everyWay(t, Options{}, func(t *testing.T, s *Scheduler, submit submitter) {
		start := time.Now()
		sooner := submit(TaskOptions{RunAt: start.Add(time.Hour)}, one)
		later := submit(TaskOptions{RunAt: start.Add(time.Minute), Deadline: time.Second}, one)
		backingOff := submit(TaskOptions{Retry: belfry.RetryPolicy{MaxAttempts: 2, Backoff: day}}, failing)
		running := submit(TaskOptions{}, untilDone)
		synctest.Wait()
		ok(t, s.Reschedule(bg, sooner.ID(), time.Time{}))
		ok(t, s.Reschedule(bg, backingOff.ID(), start))
		ok(t, s.Reschedule(bg, later.ID(), start.Add(2*time.Hour)))
		inState(t, s, sooner.ID(), workload.Completed)
		inState(t, s, backingOff.ID(), workload.Failed)
		must(later.Await(bg))
		equal(t, "ran after", time.Since(start), 2*time.Hour)
		is(t, s.Reschedule(bg, running.ID(), start), workload.ErrNotQueued, "running")
		is(t, s.Reschedule(bg, sooner.ID(), start), workload.ErrNotQueued, "completed")
		is(t, s.Reschedule(bg, later.ID(), time.Unix(1<<40, 0)), nil, "year")
	})
}

func TestPauseAndStats(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := started(t, o)
		operator := s
		if o.Store != nil {
			operator = unstarted(t, o)
		}
		queue := operator.Queue("mail")
		ok(t, double.Handle(s, func(_ context.Context, _ *Task, seconds int) (int, error) {
			time.Sleep(time.Duration(seconds) * time.Second)
			return 0, nil
		}))
		running := must(double.Submit(bg, s, 90, TaskOptions{Queue: "mail"}))
		synctest.Wait()
		ok(t, queue.Pause(bg))
		ok(t, queue.Pause(bg))
		waiting := must(double.Submit(bg, s, 0, TaskOptions{Queue: "mail"}))
		must(double.Submit(bg, s, 0, TaskOptions{Queue: "mail", RunAt: time.Now().Add(time.Hour)}))
		must(must(double.Submit(bg, s, 60, TaskOptions{})).Await(bg)) // in another queue
		is(t, errOf(s.AcquireLease(bg, waiting.ID(), "me", 0)), workload.ErrNotReady, "paused")
		is(t, errOf(double.Acquire(bg, s, "me", 0)), workload.ErrNotReady)
		want := workload.QueueStats{Name: "mail", Ready: 1, Scheduled: 1, Running: 1, OldestWait: time.Minute, Paused: true}
		equal(t, "stats", must(queue.Stats(bg)), want)
		equal(t, "all queues", fmt.Sprint(must(operator.Queues(bg))), fmt.Sprint([]workload.QueueStats{{Name: "default"}, want}))

		must(running.Await(bg))
		inState(t, s, waiting.ID(), workload.Queued)
		ok(t, queue.Resume(bg))
		inState(t, s, waiting.ID(), workload.Completed)
		equal(t, "stats", must(queue.Stats(bg)), workload.QueueStats{Name: "mail", Scheduled: 1})
		is(t, operator.Queue("\n").Pause(bg), nil, "control character")
	})
}

func TestOldestWaitGrowsWhileNoSchedulerRuns(t *testing.T) {
	onStores(t, func(t *testing.T, o Options) {
		s := unstarted(t, o)
		must(double.Submit(bg, s, 0, TaskOptions{RunAt: time.Now().Add(time.Hour)}))
		time.Sleep(3 * time.Hour)
		equal(t, "oldest wait", must(s.Queue("").Stats(bg)).OldestWait, 2*time.Hour)
	})
}
