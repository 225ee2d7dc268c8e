//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/workload"
)

// This file has what a worker of the soak does beyond the work of the task test. The names of its partitions
// and stored schedules keep changing, so that anything which is kept for one of them shows as growth.

var (
	tripKind     = workload.NewKind[int, int]("trip", persistent) // a workflow, which gives three times its argument
	legKind      = workload.NewKind[int, int]("leg", persistent)
	reminderKind = workload.NewKind[string, int]("reminder", persistent)
	approval     = workload.NewSignal[int]("approval")
	postcards    = workload.NewOutput[int]("postcards")
)

const wrongResults = "wrong results"

func (w *worker) handleEverything() error {
	return errors.Join(
		tripKind.Handle(w.Scheduler, trip),
		legKind.Handle(w.Scheduler, echo),
		reminderKind.Handle(w.Scheduler, func(context.Context, *workload.Task, string) (int, error) {
			w.report(taskSighting{What: "runs of stored schedules"})
			return 0, nil
		}),
		limitedKind.Handle(w.Scheduler, func(ctx context.Context, _ *workload.Task, d time.Duration) (int, error) {
			w.report(taskSighting{What: "limited tasks"})
			pause(ctx, d)
			return 0, randomOutcome()
		}),
	)
}

func trip(ctx context.Context, t *workload.Task, n int) (int, error) {
	sum, err := workload.Step(ctx, t, "book", func(ctx context.Context) (int, error) {
		t.Logger().Info("booked")
		return n, postcards.Write(ctx, t, n)
	})
	if err != nil {
		return 0, err
	}
	if err := t.Sleep(ctx, "pack", time.Second); err != nil {
		return 0, err
	}
	if _, _, err := approval.Receive(ctx, t, 5*time.Second); err != nil { // its sender may have died
		return 0, err
	}
	legs, err := legKind.ScatterGather(ctx, t, "legs", []int{n, n}, workload.TaskOptions{Partition: fmt.Sprint("trip ", n)})
	for _, leg := range legs {
		sum += leg.Value
	}
	return sum, err
}

// useEverything keeps using each feature until ctx ends. Calls may fail, since the store may be down.
func (w *worker) useEverything(ctx context.Context, group *errgroup.Group) {
	for _, use := range []func(context.Context){w.useLimits, w.useWorkflow, w.useStoredSchedules, w.useControls} {
		group.Go(func() error {
			for ; ctx.Err() == nil; pause(ctx, rand.N(w.config.Pace)) {
				use(ctx)
			}
			return nil
		})
	}
}

func (w *worker) useLimits(ctx context.Context) {
	if rand.N(20) == 0 {
		_ = w.Queue(limitedQueue).SetLimits(ctx, limitsInTurn[rand.N(len(limitsInTurn))])
	}
	if stats, err := w.Queue(limitedQueue).Stats(ctx); err != nil || stats.Ready+stats.Held > 30 {
		return // a backlog would look like a leak
	}
	customer := fmt.Sprint("customer ", time.Now().Unix()/5, "/", rand.N(2))
	_, _ = limitedKind.SubmitMany(ctx, w.Scheduler, []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond},
		workload.TaskOptions{Partition: customer, Metadata: map[string]string{"customer": customer}})
}

func (w *worker) useWorkflow(ctx context.Context) {
	n := rand.N(1 << 20)
	task, err := tripKind.Submit(ctx, w.Scheduler, n, workload.TaskOptions{})
	if err != nil {
		return
	}
	pause(ctx, rand.N(2*time.Second))
	if rand.N(10) == 0 {
		_ = task.Cancel(ctx)
		return
	}
	_ = approval.Send(ctx, w.Scheduler, task.ID(), n, workload.SignalOptions{})
	for range postcards.Read(ctx, w.Scheduler, task.ID(), 0) { // until the task ends
	}
	switch sum, err := task.Await(ctx); {
	case ctx.Err() != nil || errors.Is(err, workload.ErrNotFound): // an outage can outlast the retention
	case err != nil || sum != 3*n:
		w.report(taskSighting{What: wrongResults})
	default:
		w.report(taskSighting{What: "workflows"})
	}
}

// useStoredSchedules edits a schedule that stays, adds another, and deletes those that were added some time ago.
func (w *worker) useStoredSchedules(ctx context.Context) {
	everySecond := belfry.Cron("* * * * * *")
	_ = reminderKind.Schedule(ctx, w.Scheduler, "standing", everySecond, fmt.Sprint(rand.N(2)), workload.ScheduleOptions{CatchUp: true})
	name := func(at time.Time) string { return fmt.Sprint("passing ", at.UnixNano()) }
	_ = reminderKind.Schedule(ctx, w.Scheduler, name(time.Now()), belfry.FixedRate(5*time.Second), "", workload.ScheduleOptions{Group: "passing"})
	page, _ := w.Schedules().List(ctx, workload.ScheduleFilter{Group: "passing"})
	for _, schedule := range page.Schedules {
		if schedule.Name < name(time.Now().Add(-15*time.Second)) {
			_ = w.Schedules().Delete(ctx, schedule.Name)
		}
	}
}

// useControls debounces a task, pauses a queue for a moment, and looks at the queues as a dashboard does.
func (w *worker) useControls(ctx context.Context) {
	_, _ = legKind.Submit(ctx, w.Scheduler, 0, workload.TaskOptions{
		Queue: pausedQueue, Key: "debounced", Unique: workload.UntilStarted, Replace: true, RunAt: time.Now().Add(w.config.Pace / 8),
	})
	_ = w.Queue(pausedQueue).Pause(ctx)
	_, _ = w.Queues(ctx)
	_ = w.Queue(pausedQueue).Resume(ctx)
}

const pausedQueue = "paused"

// stopSoakSources undoes what the workers may have left in force.
func stopSoakSources(t *testing.T, s *workload.Scheduler) {
	check(t, s.Queue(pausedQueue).Resume(t.Context()))
	for _, schedule := range must(s.Schedules().List(t.Context(), workload.ScheduleFilter{Limit: 1000})).Schedules {
		check(t, s.Schedules().Delete(t.Context(), schedule.Name))
	}
}
