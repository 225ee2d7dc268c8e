package sqlstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// lateReply is a store that calls a function before it returns the tasks of a claim.
type lateReply struct {
	workload.Store
	meanwhile func()
}

func (s lateReply) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	claimed, err := s.Store.Claim(ctx, c)
	if len(claimed.Records) > 0 {
		s.meanwhile()
	}
	return claimed, err
}

// claimOnly has a new worker claim the ready tasks. The function that it returns drains the worker before any starts.
func (o opened) claimOnly(t *testing.T) (handBack func()) {
	ctx, claimed, draining := patience(t), make(chan struct{}), make(chan struct{})
	worker := opened{tasks: lateReply{o.tasks, func() { close(claimed); <-draining }}}.scheduler(t, negate)
	<-claimed
	return func() {
		// From within a task, Drain returns as soon as it has begun.
		must(workload.SubmitAsync(ctx, worker, "drain", func(ctx context.Context, _ *workload.Task) (int, error) {
			defer close(draining)
			return 0, worker.Drain(ctx)
		}, workload.TaskOptions{}))
		<-draining
		ok(worker.Drain(ctx))
	}
}

func debounced(key string) workload.TaskOptions {
	return workload.TaskOptions{Key: key, Unique: workload.UntilStarted, Replace: true}
}

func TestOfTwoTasksThatAreHandedBackTheLaterGetsTheKey(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		s := db.scheduler(t, nil)
		must(kind.Submit(ctx, s, 1, debounced("key")))
		handBackFirst := db.claimOnly(t)
		second := must(kind.Submit(ctx, s, 2, debounced("key")))
		handBackSecond := db.claimOnly(t)
		handBackFirst()
		handBackSecond()
		equal(t, "the holder", must(kind.Submit(ctx, s, 3, debounced("key"))).ID(), second.ID())
	})
}

func TestATaskThatIsClaimedAsItsWorkerDrainsHasNotStarted(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		s := db.scheduler(t, nil)
		submit := func(key string, n int) *workload.AsyncResult[int] {
			return must(kind.Submit(ctx, s, n, debounced(key)))
		}
		kept, lost := submit("kept", 1), submit("lost", 2)

		handBack := db.claimOnly(t)
		rival := submit("lost", 3)
		handBack()

		equal(t, "StartedAt", must(s.Status(ctx, kept.ID())).StartedAt, time.Time{})
		equal(t, "the holder of the key that stayed free", submit("kept", 4).ID(), kept.ID())
		equal(t, "the holder of the other", submit("lost", 5).ID(), rival.ID())
		db.scheduler(t, negate)
		equal(t, "results", []int{must(kept.Await(ctx)), must(lost.Await(ctx)), must(rival.Await(ctx))}, []int{-4, -2, -5})
	})
}
