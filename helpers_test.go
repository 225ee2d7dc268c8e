package belfry_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"
	"go.uber.org/goleak"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	def     = belfry.ScheduleDefinition
	options = belfry.Options
	harness = belfrytest.Harness
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
	day    = 24 * time.Hour
)

var (
	epoch   = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // when every synctest bubble begins
	errBoom = errors.New("boom")
	bg      = context.Background()
	quiet   = slog.New(slog.DiscardHandler)
)

// inFakeTime runs a test in a synctest bubble, which also fails it if a goroutine is left over.
func inFakeTime(t *testing.T, test func(*testing.T, *harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(minute) }) // after the schedulers stop, for a slow guard's last call
		test(t, belfrytest.New(t, nil))
	})
}

// namedInFakeTime is inFakeTime for a subtest.
func namedInFakeTime(t *testing.T, name string, test func(*testing.T, *harness)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { inFakeTime(t, test) })
}

// bothScopes runs a test of a rule that holds whether or not the schedule is exclusive.
func bothScopes(t *testing.T, test func(t *testing.T, h *harness, exclusive bool)) {
	t.Helper()
	for _, exclusive := range []bool{false, true} {
		t.Run(fmt.Sprint("exclusive=", exclusive), func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, h *harness) { test(t, h, exclusive) })
		})
	}
}

func succeed(context.Context, belfry.ScheduledRun) error { return nil }
func fail(context.Context, belfry.ScheduledRun) error    { return errBoom }

// takes returns a job that lasts d, or until its context ends.
func takes(d time.Duration) belfry.Job {
	return func(ctx context.Context, _ belfry.ScheduledRun) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// ignores returns a job that lasts d whatever its context says.
func ignores(d time.Duration) belfry.Job {
	return func(context.Context, belfry.ScheduledRun) error {
		time.Sleep(d)
		return nil
	}
}

// firstThen returns a job that is first on its schedule's first attempt ever, and rest after that.
func firstThen(first, rest belfry.Job) belfry.Job {
	return func(ctx context.Context, run belfry.ScheduledRun) error {
		if !run.PreviousDueAt.IsZero() || run.Attempt > 1 || run.Manual {
			return rest(ctx, run)
		}
		return first(ctx, run)
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(bg, d)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
	}
}

func wantText(t *testing.T, v any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(v); !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// wantStarts checks each attempt of a schedule, written as its due time since the epoch and, if
// that differs, "@" and its start.
func wantStarts(t *testing.T, h *harness, name, want string) {
	t.Helper()
	var got []string
	for _, e := range h.Events(belfry.EventRunStarted) {
		if e.Schedule != name {
			continue
		}
		text := e.Run.DueAt.Sub(epoch).String()
		if !e.Run.StartedAt.Equal(e.Run.DueAt) {
			text += "@" + e.Run.StartedAt.Sub(epoch).String()
		}
		got = append(got, text)
	}
	equal(t, "starts of "+name, strings.Join(got, " "), want)
}

func stateOf(t *testing.T, s *belfry.Scheduler, name string) belfry.ScheduleState {
	t.Helper()
	state, ok := s.State(name)
	if !ok {
		t.Fatalf("no schedule %q", name)
	}
	return state
}

func wantProblems(t *testing.T, s *belfry.Scheduler, want ...belfry.ProblemKind) {
	t.Helper()
	var got []belfry.ProblemKind
	for _, p := range belfry.Describe(s).Problems {
		got = append(got, p.Kind)
	}
	if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
		t.Errorf("got problems %v, want %v", belfry.Describe(s).Problems, want)
	}
}

func count(h *harness, kind belfry.EventKind) int { return len(h.Events(kind)) }

// steppedClock is the bubble's clock with a wall time that can be set apart from it.
type steppedClock struct {
	clockwork.Clock
	offset atomic.Int64
}

func clockOffBy(d time.Duration) *steppedClock {
	c := &steppedClock{Clock: clockwork.NewRealClock()}
	c.step(d)
	return c
}

func (c *steppedClock) step(d time.Duration)            { c.offset.Add(int64(d)) }
func (c *steppedClock) Now() time.Time                  { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c *steppedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
func (c *steppedClock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

// link is one instance's connection to a guard, which a test can disturb.
type link struct {
	belfry.Guard
	loads, swaps atomic.Int64

	mu    sync.Mutex
	fault fault
}

// fault stands around a call to the guard. writes is nil for a Load.
type fault func(ctx context.Context, writes []belfry.GuardWrite, call func()) error

var errDown = errors.New("connection refused")

func down(context.Context, []belfry.GuardWrite, func()) error { return errDown }

func hung(ctx context.Context, _ []belfry.GuardWrite, _ func()) error {
	<-ctx.Done()
	return ctx.Err()
}

func linkTo(g belfry.Guard) *link { return &link{Guard: g} }

func (l *link) set(f fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = f
}

// onNextSwap applies f to one write, after which the link has the fault then.
func (l *link) onNextSwap(f, then fault) {
	l.set(func(ctx context.Context, writes []belfry.GuardWrite, call func()) error {
		if writes == nil {
			call()
			return nil
		}
		l.set(then)
		return f(ctx, writes, call)
	})
}

func (l *link) do(ctx context.Context, writes []belfry.GuardWrite, call func() ([]belfry.GuardRecord, error)) (records []belfry.GuardRecord, err error) {
	l.mu.Lock()
	f := l.fault
	l.mu.Unlock()
	if f == nil {
		return call()
	}
	reply := make(chan []belfry.GuardRecord, 1) // the call may come after f has returned
	if err := f(ctx, writes, func() {
		records, _ := call()
		reply <- records
	}); err != nil {
		return nil, err
	}
	return <-reply, nil
}

func (l *link) Load(ctx context.Context, names []string) ([]belfry.GuardRecord, error) {
	l.loads.Add(1)
	return l.do(ctx, nil, func() ([]belfry.GuardRecord, error) { return l.Guard.Load(bg, names) })
}

func (l *link) Swap(ctx context.Context, writes []belfry.GuardWrite) ([]belfry.GuardRecord, error) {
	l.swaps.Add(1)
	return l.do(ctx, writes, func() ([]belfry.GuardRecord, error) { return l.Guard.Swap(bg, writes) })
}

func (l *link) calls() int64 { return l.loads.Load() + l.swaps.Load() }

// stored returns a record as the guard has it.
func stored(t *testing.T, g belfry.Guard, name string) belfry.GuardRecord {
	t.Helper()
	records, err := g.Load(bg, []string{name})
	must(t, err)
	return records[0]
}

// overwrite replaces a record behind the schedulers' backs, or deletes it if data is nil.
func overwrite(t *testing.T, g belfry.Guard, name string, data []byte) {
	t.Helper()
	w := belfry.GuardWrite{Name: name, Expect: stored(t, g, name).Version, Data: data}
	if data != nil {
		w.Version = w.Expect/2 + 1
	}
	_, err := g.Swap(bg, []belfry.GuardWrite{w})
	must(t, err)
}

// triggerFunc is a trigger of a user's own.
type triggerFunc func(belfry.History, time.Time) time.Time

func (f triggerFunc) Next(h belfry.History, now time.Time) time.Time { return f(h, now) }
func (triggerFunc) String() string                                   { return "custom" }
