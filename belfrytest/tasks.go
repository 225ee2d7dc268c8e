package belfrytest

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// Tasks is a task scheduler for a test, on a store in memory that stands in for a database. It
// remembers what is submitted, has transactions, and runs nothing until it is asked to.
//
// Its methods, and the functions that take it, are for the test's own goroutine. The exception is
// [Tasks.Begin].
type Tasks struct {
	// Scheduler is for the code under test. It is stopped when the test ends.
	Scheduler *workload.Scheduler

	t        testing.TB
	ctx      context.Context // for its own calls, which Options.Admit does not see
	options  workload.Options
	fakeTime bool // it follows the clock of a synctest bubble
	store    *testStore
	activity chan struct{} // receives when a task may have changed
}

type ownCallKey struct{}

// NewTasks returns a scheduler with the given options, which must have no Store. It has not been
// started. Call NewTasks inside [testing/synctest.Test] to use [Tasks.RunUntilIdle] or [Tasks.Advance].
func NewTasks(t testing.TB, o workload.Options) *Tasks {
	t.Helper()
	if o.Store != nil {
		t.Fatal("belfrytest: NewTasks brings its own store, so Options.Store must be nil")
	}
	tasks := &Tasks{
		t:        t,
		ctx:      context.WithValue(t.Context(), ownCallKey{}, true),
		store:    &testStore{Store: memstore.New(o.Clock, memstore.Bounds{})},
		activity: make(chan struct{}, 1),
		fakeTime: o.Clock == nil && inBubble(),
	}
	tasks.store.Listen(func(driver.Notice) { tasks.noteActivity() })

	if o.Logger == nil {
		o.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	if admit := o.Admit; admit != nil {
		o.Admit = func(ctx context.Context, r workload.Request) error {
			if ctx.Value(ownCallKey{}) != nil {
				return nil
			}
			return admit(ctx, r)
		}
	}
	o.Middleware = append(slices.Clip(o.Middleware), func(next workload.Handler) workload.Handler {
		return func(ctx context.Context, task *workload.Task) error {
			defer tasks.noteActivity() // the store does not hear of a closure's end
			return next(ctx, task)
		}
	})
	o.Store = tasks.store
	tasks.options = o
	tasks.Scheduler = tasks.newScheduler()
	t.Cleanup(func() { tasks.stop(tasks.Scheduler) })
	return tasks
}

// inBubble reports whether it is called inside synctest.Test.
func inBubble() bool { return safe.Call(func() error { synctest.Wait(); return nil }) == nil }

func (tasks *Tasks) newScheduler() *workload.Scheduler {
	tasks.t.Helper()
	s, err := workload.New(tasks.options)
	tasks.check(err)
	return s
}

func (tasks *Tasks) stop(s *workload.Scheduler) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := s.Stop(ctx); err != nil {
		tasks.t.Error(err)
	}
}

func (tasks *Tasks) check(err error) {
	tasks.t.Helper()
	if err != nil {
		tasks.t.Fatal(err)
	}
}

func (tasks *Tasks) noteActivity() {
	select {
	case tasks.activity <- struct{}{}:
	default:
	}
}
