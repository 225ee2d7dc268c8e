package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

const raceRounds = 60

// jitter varies which of two rivals comes first.
func jitter() { time.Sleep(rand.N(3 * time.Millisecond)) }

// Each task must run with the arguments of the last submission that was given its ID and committed, and
// must not start while such a submission's transaction is open.
func TestDebounceRacesWithStart(t *testing.T) {
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		var started sync.Map
		for range 2 {
			s.process(func(_ context.Context, task *workload.Task, n int) (int, error) {
				started.Store(task.ID(), true)
				return n, nil
			})
		}
		ctx, p := patience(t), s.process(nil)
		lastArgs, replaced := map[workload.TaskID]int{}, 0
		for n := 0; n < raceRounds || replaced < 5 || len(lastArgs) < 5; n++ {
			o := workload.TaskOptions{Key: "document", Unique: workload.UntilStarted, Replace: n%4 != 3}
			o.RunAt = time.Now().Add(rand.N(8*time.Millisecond) - 4*time.Millisecond)
			var commit, rollback func() error
			if inTx {
				o.Tx, commit, rollback = p.begin()
			}
			task := must(kind.Submit(ctx, p.Scheduler, n, o))
			if inTx {
				jitter()
				if _, hasStarted := started.Load(task.ID()); hasStarted {
					t.Errorf("submission %d was given a task that started before its commit", n)
				}
				if n%5 == 4 {
					ok(rollback())
					continue
				}
				ok(commit())
			}
			if o.Replace || !task.Existed() {
				lastArgs[task.ID()] = n
			}
			if o.Replace && task.Existed() {
				replaced++
			}
			time.Sleep(rand.N(time.Millisecond << rand.N(6)))
		}
		for id, n := range lastArgs {
			equal(t, "the arguments that ran", must(kind.Result(p.Scheduler, id).Await(ctx)), n)
		}
		equal(t, "tasks", must(p.Count(ctx, workload.Filter{})), len(lastArgs))
	})
}

func TestTwoSubmittersRaceForAKeyThatIsBeingFreed(t *testing.T) {
	onEverySite(t, func(t *testing.T, s site) {
		ctx, owner, submitters := patience(t), s.process(nil), []process{s.process(nil), s.process(nil)}
		frees := []func(workload.Lease) error{
			func(l workload.Lease) error { return owner.Complete(ctx, l, 0) },
			func(l workload.Lease) error { return owner.Fail(ctx, l, belfry.Permanent(errors.New("failed"))) },
			func(l workload.Lease) error {
				return errors.Join(owner.ReleaseLease(ctx, l), owner.Cancel(ctx, l.Task))
			},
		}
		for round := range raceRounds {
			o := workload.TaskOptions{Key: fmt.Sprint(round), Unique: workload.UntilFinished}
			holder := owner.submit(t, false, 0, o).ID()
			lease := must(owner.AcquireLease(ctx, holder, "owner", time.Minute))
			var rivals sync.WaitGroup
			rivals.Go(func() {
				jitter()
				ok(frees[round%len(frees)](lease))
			})
			tasks := make([]*workload.AsyncResult[int], len(submitters))
			for i, p := range submitters {
				rivals.Go(func() {
					o := o
					o.Replace = rand.N(2) == 0
					for tasks[i] == nil || tasks[i].ID() == holder {
						tasks[i] = p.submit(t, rand.N(2) == 0, 1, o)
						jitter()
					}
				})
			}
			rivals.Wait()
			equal(t, "the second's task", tasks[1].ID(), tasks[0].ID())
			equal(t, "exactly one made it", tasks[0].Existed() != tasks[1].Existed(), true)
			equal(t, "tasks with the key", must(owner.Count(ctx, workload.Filter{Key: o.Key})), 2)
		}
	})
}

func TestRetryRacesWithSubmissionForItsKey(t *testing.T) {
	withAndWithoutTx(t, func(t *testing.T, s site, inTx bool) {
		ctx, operator, submitter := patience(t), s.process(nil), s.process(nil)
		for round := range raceRounds / 2 {
			o := workload.TaskOptions{Key: fmt.Sprint(round)}
			old := operator.submit(t, false, 0, o)
			ok(old.Cancel(ctx))
			retried := make(chan error)
			go func() {
				jitter()
				retried <- operator.Retry(ctx, old.ID())
			}()
			jitter()
			task := submitter.submit(t, inTx, 1, o)
			if err := <-retried; task.Existed() {
				ok(err)
			} else {
				equal(t, "the retry was refused", errors.Is(err, workload.ErrNotRetryable), true)
			}
			equal(t, "queued with the key", must(operator.Count(ctx, workload.Filter{Key: o.Key, State: workload.Queued})), 1)
		}
	})
}

// pauseWatcher is a store that knows when a claim lies wholly within a pause.
type pauseWatcher struct {
	workload.Store
	phase          *atomic.Int64 // odd from the return of Pause until the call of Resume
	claims, passed *atomic.Int64 // within a pause, and the tasks that those were given
}

func (w pauseWatcher) Claim(ctx context.Context, c driver.Claim) (driver.Claimed, error) {
	phase := w.phase.Load()
	claimed, err := w.Store.Claim(ctx, c)
	if phase%2 == 1 && phase == w.phase.Load() && !c.Again {
		w.passed.Add(int64(len(claimed.Records)))
		w.claims.Add(1)
	}
	return claimed, err
}

func TestPauseRacesWithClaims(t *testing.T) {
	onEverySite(t, func(t *testing.T, s site) {
		var phase, claims, passed, starts atomic.Int64
		var worker *workload.Scheduler
		for range 3 {
			store, _ := s.open()
			worker = s.scheduler(workload.Options{Store: pauseWatcher{store, &phase, &claims, &passed}, MaxConcurrent: 2},
				func(context.Context, *workload.Task, int) (int, error) {
					jitter()
					return int(starts.Add(1)), nil
				})
		}
		ctx, operator, tasks := patience(t), s.process(nil), 0
		for range raceRounds / 6 {
			before := starts.Load()
			tasks += len(must(kind.SubmitMany(ctx, operator.Scheduler, make([]int, 30), workload.TaskOptions{})))
			eventually(t, "tasks started", func() bool { return starts.Load() > before })
			ok(operator.Queue("").Pause(ctx))
			phase.Add(1)
			before = claims.Load()
			eventually(t, "claims met the pause", func() bool {
				must(kind.Submit(ctx, worker, 0, workload.TaskOptions{}))
				tasks++
				return claims.Load() >= before+2
			})
			phase.Add(1)
			ok(operator.Queue("").Resume(ctx))
		}
		eventually(t, "all completed", func() bool { return must(operator.Count(ctx, workload.Filter{State: workload.Completed})) == tasks })
		equal(t, "tasks claimed during a pause", passed.Load(), 0)
		equal(t, "starts", int(starts.Load()), tasks)
	})
}

func TestBulkRetryRacesWithFailures(t *testing.T) {
	const tasks = 600 // several of RetryAll's pages
	onEverySite(t, func(t *testing.T, s site) {
		var starts atomic.Int64
		for range 2 {
			s.process(func(context.Context, *workload.Task, int) (int, error) {
				starts.Add(1)
				return 0, belfry.Permanent(errors.New("failed"))
			})
		}
		ctx, operator, failed := patience(t), s.process(nil), workload.Filter{State: workload.Failed}
		allFailed := func() bool { return must(operator.Count(ctx, failed)) == tasks }
		must(kind.SubmitMany(ctx, operator.Scheduler, make([]int, tasks), workload.TaskOptions{}))
		eventually(t, "all failed", allFailed)
		equal(t, "retried", must(operator.RetryAll(ctx, failed)), tasks)
		eventually(t, "all failed again", allFailed)
		equal(t, "starts", starts.Load(), 2*tasks)
		for _, status := range must(operator.List(ctx, workload.Filter{Limit: tasks})).Tasks {
			equal(t, "retries", status.Retries, 1)
		}
	})
}
