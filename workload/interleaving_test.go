package workload_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// stalling is a store in which a test holds up some calls, to force an order of events.
type stalling struct {
	workload.Store
	afterInsert, beforePartitions, beforeClaim func(context.Context)
}

func stall(ctx context.Context, hook func(context.Context)) {
	if hook != nil {
		hook(ctx)
	}
}

func (s *stalling) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]driver.TaskID, error) {
	defer stall(ctx, s.afterInsert)
	return s.Store.Insert(ctx, records, marks)
}

func (s *stalling) Partitions(ctx context.Context, queries []driver.PartitionQuery) ([]driver.Partition, time.Time, error) {
	stall(ctx, s.beforePartitions)
	return s.Store.Partitions(ctx, queries)
}

func (s *stalling) Claim(ctx context.Context, claim driver.Claim) (driver.Claimed, error) {
	stall(ctx, s.beforeClaim)
	return s.Store.Claim(ctx, claim)
}

func TestKeyWhoseHolderExpiresDuringTheSubmission(t *testing.T) {
	for _, keys := range [][]string{{"a"}, {"a", "b", "a"}} {
		synctest.Test(t, func(t *testing.T) {
			store := &stalling{Store: workload.NewMemoryStore(nil)}
			submitter, worker := unstarted(t, Options{Store: store}), unstarted(t, Options{Store: store.Store})
			ok(t, double.Handle(worker, doubled))
			var batch []workload.Submission[int]
			for _, key := range keys {
				must(double.Submit(bg, submitter, 1, TaskOptions{Key: key, Deadline: time.Second}))
				batch = append(batch, workload.Submission[int]{Args: 2, Options: TaskOptions{Key: key}})
			}
			time.Sleep(time.Minute)

			store.afterInsert = func(context.Context) {
				ok(t, worker.Start(bg)) // which writes that the holders have expired
				time.Sleep(time.Second)
			}
			ids := must(double.SubmitEach(bg, submitter, batch))
			time.Sleep(time.Minute)
			for _, id := range ids {
				inState(t, worker, id, workload.Completed)
			}
			equal(t, "the task of a repeated key", ids[len(ids)-1], ids[0])
		})
	}
}

func TestCompletionDoesNotWaitBehindAnotherPartitionsPlan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var slow atomic.Bool
		s := started(t, Options{Store: &stalling{Store: workload.NewMemoryStore(nil), beforePartitions: func(ctx context.Context) {
			if slow.Load() && !driver.IsUrgent(ctx) {
				<-ctx.Done()
			}
		}}})
		ok(t, double.Handle(s, func(context.Context, *Task, int) (int, error) {
			time.Sleep(2 * time.Second)
			return 0, nil
		}))
		first := must(double.Submit(bg, s, 1, TaskOptions{Partition: "a"}))
		time.Sleep(time.Second)
		slow.Store(true)
		must(double.Submit(bg, s, 1, TaskOptions{Partition: "b", Queue: "other"}))
		time.Sleep(2 * time.Second)
		inState(t, s, first.ID(), workload.Completed)
	})
}

func TestClosuresDoNotWaitForAClaimThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &stalling{Store: workload.NewMemoryStore(nil), beforeClaim: func(ctx context.Context) { <-ctx.Done() }}
		s := started(t, Options{Store: store, MaxConcurrent: 1})
		ok(t, double.Handle(s, doubled))
		must(double.Submit(bg, s, 1, TaskOptions{}))
		synctest.Wait()
		ok(t, errOf(async(s, TaskOptions{}, one).Await(bg)))
	})
}

func TestThereIsRoomAsSoonAsAwaitHasReturned(t *testing.T) {
	s := started(t, Options{MaxTasks: 1})
	ok(t, double.Handle(s, doubled))
	for range 5000 {
		task, err := double.Submit(bg, s, 1, TaskOptions{})
		ok(t, err)
		must(task.Await(bg))
	}
}

type refusesChanges struct{ workload.Store }

func (refusesChanges) Apply(context.Context, []driver.Change) ([]bool, error) { return nil, errBoom }

func TestReplaceThatFailsGivesNoIDs(t *testing.T) {
	s := unstarted(t, Options{Store: refusesChanges{workload.NewMemoryStore(nil)}})
	ids, err := double.SubmitEach(bg, s, []workload.Submission[int]{{Options: TaskOptions{Key: "a", Replace: true}}})
	is(t, err, errBoom)
	equal(t, "IDs", len(ids), 0)
}
