package belfrytest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/belfrytest"
)

func succeed(context.Context, belfry.ScheduledRun) error { return nil }

// bothWays runs a test inside synctest and on a fake clock. Both begin at midnight.
func bothWays(t *testing.T, test func(*testing.T, *belfrytest.Harness)) {
	t.Run("synctest", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, belfrytest.New(t, nil)) })
	})
	t.Run("fake clock", func(t *testing.T) {
		test(t, belfrytest.New(t, clockwork.NewFakeClockAt(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))))
	})
}

func TestAdvanceSkipsNoOccurrence(t *testing.T) {
	bothWays(t, func(t *testing.T, h *belfrytest.Harness) {
		start := h.Now()
		h.StartFleet(3, belfry.Options{},
			belfry.ScheduleDefinition{Name: "cron", Trigger: belfry.Cron("* * * * *"), Job: succeed, Exclusive: true},
			belfry.ScheduleDefinition{Name: "delay", Trigger: belfry.FixedDelay(time.Minute), Job: succeed, Exclusive: true},
			belfry.ScheduleDefinition{Name: "local", Trigger: belfry.FixedRate(time.Hour), Job: succeed, Jitter: time.Minute},
		)
		h.Advance(2*time.Hour + 59*time.Minute)
		for name, want := range map[string]int{"cron": 179, "delay": 180, "local": 9} {
			if got := len(h.Runs(name)); got != want {
				t.Errorf("%s ran %d times, want %d", name, got, want)
			}
		}
		if got := h.Now().Sub(start); got != 179*time.Minute {
			t.Errorf("%v passed", got)
		}
	})
}

func TestStepAndNextRun(t *testing.T) {
	bothWays(t, func(t *testing.T, h *belfrytest.Harness) {
		start := h.Now()
		h.Start(belfry.Options{},
			belfry.ScheduleDefinition{Name: "once", Trigger: belfry.Once(start.Add(time.Hour)), Job: succeed},
			belfry.ScheduleDefinition{Name: "daily", Trigger: belfry.Cron("0 2 * * *"), Job: succeed},
		)
		if due := h.Step(); due.Sub(start) != time.Hour || len(h.Runs("once")) != 1 {
			t.Errorf("stepped to %v, with runs %v", due, h.Runs("once"))
		}
		for _, want := range []time.Duration{2 * time.Hour, 26 * time.Hour} {
			if run := h.NextRun("daily"); run.DueAt.Sub(start) != want || h.Now().Sub(start) != want || run.Instance != "instance-1" {
				t.Errorf("at %v got %+v, want one due after %v", h.Now(), run, want)
			}
		}
		if e := h.NextEvent(belfry.EventRunStarted); e.Schedule != "once" {
			t.Errorf("the first run to start was of %q", e.Schedule)
		}
	})
}

func TestStepGoesToAJitteredStart(t *testing.T) {
	bothWays(t, func(t *testing.T, h *belfrytest.Harness) {
		h.Start(belfry.Options{}, belfry.ScheduleDefinition{Name: "a", Trigger: belfry.Cron("@hourly"), Jitter: time.Minute, Job: succeed})
		for i := range 3 {
			if at, runs := h.Step(), h.Runs("a"); len(runs) != i+1 || !runs[i].StartedAt.Equal(at) {
				t.Fatalf("step %d went to %v, with runs %v", i, at, runs)
			}
		}
	})
}

func TestLeaseIsKeptThroughLongBackoffs(t *testing.T) {
	bothWays(t, func(t *testing.T, h *belfrytest.Harness) {
		h.StartFleet(2, belfry.Options{}, belfry.ScheduleDefinition{
			Name: "flaky", Trigger: belfry.Cron("@daily"), Exclusive: true,
			Retry: belfry.RetryPolicy{MaxAttempts: 3, Backoff: 10 * time.Minute},
			Job: func(_ context.Context, run belfry.ScheduledRun) error {
				if run.Attempt < 3 {
					return errors.New("not yet")
				}
				return nil
			},
		})
		if run := h.NextRun("flaky"); run.Outcome != belfry.Succeeded || run.Attempt != 3 {
			t.Errorf("got %+v", run)
		}
	})
}

func TestTimeoutOnAFakeClock(t *testing.T) {
	clock := clockwork.NewFakeClock()
	h := belfrytest.New(t, clock)
	waiting := make(chan struct{})
	h.Start(belfry.Options{}, belfry.ScheduleDefinition{
		Name: "slow", Trigger: belfry.FixedDelay(time.Hour), Timeout: time.Minute,
		Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
			if err := ctx.Err(); err != nil {
				t.Errorf("the context began with %v", err)
			}
			close(waiting)
			<-ctx.Done()
			return ctx.Err()
		},
	})
	<-waiting
	clock.Advance(time.Minute)
	if run := h.NextRun("slow"); run.Outcome != belfry.TimedOut || !errors.Is(run.Err, context.DeadlineExceeded) {
		t.Errorf("got %+v", run)
	}
}

// failing keeps the message with which a test would have ended.
type failing struct {
	testing.TB
	message string
}

func (f *failing) Fatal(args ...any) { f.message = fmt.Sprint(args...) }

func TestMistakesAreExplained(t *testing.T) {
	f := &failing{TB: t}
	belfrytest.New(f, nil)
	if !strings.Contains(f.message, "inside synctest.Test") {
		t.Errorf("New outside a bubble: %q", f.message)
	}
	s, err := belfry.New(belfry.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	belfrytest.New(f, clockwork.NewFakeClock()).Adopt(s)
	if !strings.Contains(f.message, "the harness's Options") {
		t.Errorf("Adopt of a stranger: %q", f.message)
	}
}
