package workload_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/belfry-go/belfry/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	Options     = workload.Options
	TaskOptions = workload.TaskOptions
	Task        = workload.Task
	Scheduler   = workload.Scheduler
)

var (
	bg      = context.Background()
	errBoom = errors.New("boom")
	double  = workload.NewKind[int, int]("double", TaskOptions{})
)

func doubled(_ context.Context, _ *Task, n int) (int, error) { return 2 * n, nil }

// onStores runs a test in fake time twice: in the scheduler's own memory, and on a store that it
// treats as a database.
func onStores(t *testing.T, test func(*testing.T, Options)) {
	t.Run("own", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, Options{}) }) })
	t.Run("shared", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, Options{Store: workload.NewMemoryStore(nil)}) })
	})
}

func unstarted(t testing.TB, o Options) *Scheduler {
	t.Helper()
	if o.Logger == nil {
		o.Logger = slog.New(slog.DiscardHandler)
	}
	s, err := workload.New(o)
	ok(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func started(t testing.TB, o Options) *Scheduler {
	t.Helper()
	s := unstarted(t, o)
	ok(t, s.Start(bg))
	return s
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func errOf[T any](_ T, err error) error { return err }

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// is checks that err matches target, if there is one, and holds each of the texts.
func is(t testing.TB, err, target error, texts ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v %q", err, target, texts)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("error %q does not say %q", err, text)
		}
	}
}

// inState lets everything settle, and checks the task's state.
func inState(t testing.TB, s *Scheduler, id workload.TaskID, want workload.State) workload.Status {
	t.Helper()
	synctest.Wait()
	status := must(s.Status(bg, id))
	if status.State != want {
		t.Fatalf("the task is %v, want %v: %+v", status.State, want, status)
	}
	return status
}

func async(s *Scheduler, o TaskOptions, fn func(context.Context, *Task) (int, error)) *workload.AsyncResult[int] {
	return must(workload.SubmitAsync(bg, s, "closure", fn, o))
}

func one(context.Context, *Task) (int, error) { return 1, nil }

func untilDone(ctx context.Context, _ *Task) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

// submitter submits a function as a closure or as a kind of its own.
type submitter func(o TaskOptions, fn func(context.Context, *Task) (int, error)) *workload.AsyncResult[int]

// everyWay runs a test of a rule that closures and kinds share, on a started scheduler. Neither has
// a deadline or retries unless the test gives them.
func everyWay(t *testing.T, o Options, test func(*testing.T, *Scheduler, submitter)) {
	t.Run("closure", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := started(t, o)
			test(t, s, func(o TaskOptions, fn func(context.Context, *Task) (int, error)) *workload.AsyncResult[int] {
				if o.Deadline == 0 {
					o.Deadline = -1
				}
				return async(s, o, fn)
			})
		})
	})
	onStores(t, func(t *testing.T, store Options) {
		o := o
		o.Store = store.Store
		s := started(t, o)
		var mu sync.Mutex
		var fns []func(context.Context, *Task) (int, error)
		kind := workload.NewKind[int, int]("kind", TaskOptions{})
		ok(t, kind.Handle(s, func(ctx context.Context, task *Task, i int) (int, error) {
			mu.Lock()
			fn := fns[i]
			mu.Unlock()
			return fn(ctx, task)
		}))
		test(t, s, func(o TaskOptions, fn func(context.Context, *Task) (int, error)) *workload.AsyncResult[int] {
			mu.Lock()
			fns = append(fns, fn)
			i := len(fns) - 1
			mu.Unlock()
			o.Retry.MaxAttempts = max(o.Retry.MaxAttempts, 1)
			return must(kind.Submit(bg, s, i, o))
		})
	})
}

// logs collects what is logged at Info and above.
type logs struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

func (l *logs) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func failing(context.Context, *Task) (int, error) { return 0, errBoom }

// exists reports whether a task is still retained.
func exists(t testing.TB, s *Scheduler, id workload.TaskID) bool {
	t.Helper()
	_, err := s.Status(bg, id)
	if err != nil {
		is(t, err, workload.ErrNotFound)
	}
	return err == nil
}
