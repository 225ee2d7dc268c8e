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

func TestATaskThatIsClaimedAsItsWorkerDrainsHasNotStarted(t *testing.T) {
	onEach(t, func(t *testing.T, d *database) {
		ctx, db := patience(t), d.open()
		s := db.scheduler(t, nil)
		submit := func(key string, n int) *workload.AsyncResult[int] {
			return must(kind.Submit(ctx, s, n, workload.TaskOptions{Key: key, Unique: workload.UntilStarted, Replace: true}))
		}
		kept, lost := submit("kept", 1), submit("lost", 2)

		claimed, draining := make(chan struct{}), make(chan struct{})
		far := opened{tasks: lateReply{db.tasks, func() { close(claimed); <-draining }}}
		worker := far.scheduler(t, negate)
		<-claimed
		rival := submit("lost", 3)
		// From within a task, Drain returns as soon as it has begun.
		must(workload.SubmitAsync(ctx, worker, "drain", func(ctx context.Context, _ *workload.Task) (int, error) {
			defer close(draining)
			return 0, worker.Drain(ctx)
		}, workload.TaskOptions{}))
		<-draining
		ok(worker.Drain(ctx))

		equal(t, "StartedAt", must(s.Status(ctx, kept.ID())).StartedAt, time.Time{})
		equal(t, "the holder of the key that stayed free", submit("kept", 4).ID(), kept.ID())
		equal(t, "the holder of the other", submit("lost", 5).ID(), rival.ID())
		db.scheduler(t, negate)
		equal(t, "results", []int{must(kept.Await(ctx)), must(lost.Await(ctx)), must(rival.Await(ctx))}, []int{-4, -2, -5})
	})
}
