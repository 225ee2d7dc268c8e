package workload_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

const day = 24 * time.Hour

// failsIfNegative is a handler that succeeds for other arguments.
func failsIfNegative(_ context.Context, _ *Task, n int) (int, error) {
	if n < 0 {
		return 0, belfry.Permanent(errBoom)
	}
	return n, nil
}

func TestRetentionTravelsWithTheTask(t *testing.T) {
	const forEver = 1000 // days, for which the test looks
	for _, c := range []struct {
		name                string
		submitter, finisher Options
		task                TaskOptions
		completed, failed   int // days
	}{
		{name: "the defaults", completed: 1, failed: 30},
		{name: "the submitter's", submitter: Options{Retention: 14 * day}, completed: 14, failed: 30},
		{name: "the finisher's", finisher: Options{Retention: 60 * day}, completed: 60, failed: 60},
		{
			name: "the longer", completed: 5, failed: 7,
			submitter: Options{Retention: 5 * day, FailedRetention: 2 * day}, finisher: Options{Retention: 3 * day, FailedRetention: 7 * day},
		},
		{
			name: "the task's own", completed: 2, failed: 3,
			submitter: Options{Retention: -1, FailedRetention: -1}, task: TaskOptions{Retention: 2 * day, FailedRetention: 3 * day},
		},
		{name: "for ever", finisher: Options{Retention: -1}, submitter: Options{Retention: day}, completed: forEver, failed: forEver},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := workload.NewMemoryStore(nil)
				c.submitter.Store, c.finisher.Store = store, store
				ids := must(double.SubmitMany(bg, unstarted(t, c.submitter), []int{1, -1}, c.task))
				finisher := started(t, c.finisher)
				ok(t, double.Handle(finisher, failsIfNegative))
				synctest.Wait()
				ok(t, finisher.Close())

				pruner := started(t, Options{Store: store, Retention: time.Minute, FailedRetention: time.Minute})
				time.Sleep(2 * time.Hour)
				var kept [2]int
				for days := 0; days < forEver && (days == kept[0] || days == kept[1]); days++ {
					for i, id := range ids {
						if exists(t, pruner, id) {
							kept[i]++
						}
					}
					time.Sleep(day)
				}
				equal(t, "days kept", kept, [2]int{c.completed, c.failed})
			})
		})
	}
}

func TestSuccessesDoNotPushOutAFailure(t *testing.T) {
	everyWay(t, Options{MaxStored: 100, MaxRetained: 100}, func(t *testing.T, s *Scheduler, submit submitter) {
		failed, first := submit(TaskOptions{}, failing), submit(TaskOptions{}, one)
		synctest.Wait()
		for range 200 {
			time.Sleep(time.Millisecond)
			must(submit(TaskOptions{}, one).Await(bg))
		}
		time.Sleep(time.Minute)
		equal(t, "the oldest success is kept", exists(t, s, first.ID()), false)
		equal(t, "successes", must(s.Count(bg, workload.Filter{State: workload.Completed})), 100)
		time.Sleep(3 * day)
		inState(t, s, failed.ID(), workload.Failed)
		time.Sleep(28 * day)
		equal(t, "the failure is kept for good", exists(t, s, failed.ID()), false)
	})
}

func TestTasksOfAnEarlierReleaseKeepTheLongestRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := workload.NewMemoryStore(nil)
		s := started(t, Options{Store: store})
		id := must(double.Submit(bg, s, 1, TaskOptions{})).ID()
		records, now, err := store.Get(bg, []workload.TaskID{id}, 0)
		ok(t, err)
		finished := records[0]
		finished.State, finished.Reason, finished.FinishedAt = workload.Completed, 0, now.Add(-40*day)
		must(store.Apply(bg, []driver.Change{{Writes: []driver.Write{{Record: &finished, Expect: finished.Version, From: records[0].Phase()}}}}))

		time.Sleep(10 * day) // a default scheduler comes first, and the owner only later
		owner := started(t, Options{Store: store, Retention: 90 * day})
		synctest.Wait()
		ok(t, owner.Close())
		time.Sleep(39 * day)
		equal(t, "kept after 89 days", exists(t, s, id), true)
		time.Sleep(2 * day)
		equal(t, "kept after 91 days", exists(t, s, id), false)
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestWhatMemoryRetainsIsBoundedInBytes(t *testing.T) {
	const bound = 8 << 20
	s, before := started(t, Options{MaxRetainedBytes: bound}), liveHeap()
	echo := workload.NewKind[string, int]("echo", TaskOptions{})
	ok(t, echo.Handle(s, func(context.Context, *Task, string) (int, error) { return 0, nil }))
	var ids []workload.TaskID
	for i := range 200 {
		captured := make([]byte, 1<<20)
		r := async(s, TaskOptions{Deadline: -1}, func(context.Context, *Task) (int, error) { return len(captured), errBoom })
		is(t, errOf(r.Await(bg)), errBoom)
		ids = append(ids, r.ID())
		must(must(echo.Submit(bg, s, strings.Repeat("x", 100<<10), TaskOptions{})).Await(bg))
		keyed := must(workload.SubmitAsync(bg, s, "keyed", func(context.Context, *Task) ([]byte, error) { return make([]byte, 100<<10), nil },
			TaskOptions{Key: fmt.Sprint(i), Deadline: -1}))
		must(keyed.Await(bg))
	}
	if grown := liveHeap() - before; grown > 3*bound { // closures' results, their functions, and kinds
		t.Errorf("%d MiB stay live", grown>>20)
	}
	equal(t, "the oldest failure", must(s.Status(bg, ids[0])).State, workload.Failed)
	is(t, s.Retry(bg, ids[0]), workload.ErrNotRetryable, "MaxRetainedBytes")
	ok(t, s.Retry(bg, ids[199]))
}

func TestDefaultMaxRetainedTakesNoTaskThatChoseItsRetention(t *testing.T) {
	for _, c := range []struct {
		options Options
		others  int
		kept    int
	}{
		{Options{}, 10_001, 1},
		{Options{MaxRetainedBytes: 1200}, 300, 1}, // the others go first
		{Options{MaxRetainedBytes: 100}, 0, 0},    // however small its data, a task takes memory
		{Options{MaxRetained: 10}, 10, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.options.MaxTasks = 20_000
			s := started(t, c.options)
			ok(t, double.Handle(s, doubled))
			must(double.Submit(bg, s, 1, TaskOptions{Key: "kept", Retention: 7 * day}))
			synctest.Wait()
			must(double.SubmitMany(bg, s, make([]int, c.others), TaskOptions{}))
			synctest.Wait()
			equal(t, fmt.Sprint("kept among ", c.others), must(s.Count(bg, workload.Filter{Key: "kept"})), c.kept)
		})
	}
}

func TestTasksThatChoseTheirRetentionLeaveRoomForTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := started(t, Options{MaxRetainedBytes: 100 << 10})
		ok(t, double.Handle(s, doubled))
		keepMany := func(n int) {
			must(double.SubmitMany(bg, s, make([]int, n), TaskOptions{Retention: time.Hour}))
			synctest.Wait()
		}
		keepMany(200)
		must(double.Submit(bg, s, 1, TaskOptions{Key: "once"}))
		synctest.Wait()
		keepMany(1)
		equal(t, "the key is still held", must(double.Submit(bg, s, 1, TaskOptions{Key: "once"})).Existed(), true)
	})
}

func TestLargeFamilyPushesOutNoEarlierFailure(t *testing.T) {
	for _, c := range []struct {
		name    string
		options Options
		kept    bool
	}{
		{"more members than MaxRetained", Options{MaxRetained: 10}, true},
		{"more bytes than MaxRetainedBytes", Options{MaxRetainedBytes: 10 << 10}, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, parent := started(t, c.options), workload.NewKind[int, int]("parent", TaskOptions{})
				ok(t, double.Handle(s, failsIfNegative))
				ok(t, parent.Handle(s, func(ctx context.Context, task *Task, children int) (int, error) {
					if _, err := double.FanOut(ctx, task, "children", make([]int, children), TaskOptions{}); err != nil {
						return 0, err
					}
					return 0, belfry.Permanent(errBoom)
				}))
				earlier := must(double.Submit(bg, s, -1, TaskOptions{}))
				synctest.Wait()
				large := must(parent.Submit(bg, s, 20, TaskOptions{}))
				is(t, errOf(large.Await(bg)), nil, "boom")
				synctest.Wait()
				equal(t, "the earlier failure is kept", exists(t, s, earlier.ID()), true)
				equal(t, "the parent is kept", exists(t, s, large.ID()), c.kept)
				if c.kept {
					ok(t, s.Retry(bg, large.ID()))
				}
			})
		})
	}
}
