package belfry_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
)

func TestNewReportsEverythingThatIsWrong(t *testing.T) {
	rate := belfry.FixedRate(second)
	_, err := belfry.New(
		options{DefaultLease: -1, ShutdownTimeout: -1, GroupLimits: map[string]int{"g": 0, "h\n": 1}, Middleware: []func(belfry.Job) belfry.Job{nil}},
		def{Name: "twice", Trigger: rate, Job: succeed},
		def{Name: "twice", Trigger: rate, Job: succeed},
		def{Name: "bad", Trigger: belfry.Cron("0 25 * * *")},
		def{Name: "never", Trigger: belfry.Cron("0 0 30 2 *"), Job: succeed, Exclusive: true},
		def{Name: "negative", Trigger: belfry.FixedDelay(0), Job: succeed, Timeout: -1, Jitter: -1, InitialDelay: -1, MaxLateness: -1},
		def{Name: "idle", Trigger: belfry.CronIn("@daily", nil), Job: succeed, Lease: second, Recover: true, Retry: belfry.RetryPolicy{Backoff: second}},
		def{Name: "retry", Trigger: belfry.Once(time.Time{}), Job: succeed, Retry: belfry.RetryPolicy{MaxAttempts: 2, Backoff: hour, MaxBackoff: second}},
		def{Name: "line\nbreak", Group: "\xff", Trigger: belfry.FromSchedule(nil), Job: succeed},
		def{Name: strings.Repeat("x", 201)},
		def{},
	)
	wantText(t, err,
		"Options: DefaultLease", "Options: ShutdownTimeout", `Options: GroupLimits["g"]`, `GroupLimits["h\n"]: has a control`, "Options: Middleware[0]",
		`"twice": Name: duplicate`, `"bad": Trigger: "0 25 * * *"`, `"bad": Job: is missing`,
		`"never": Trigger: "0 0 30 2 *" can never fire`, `"never": Exclusive: needs Options.Guard`,
		`"negative": Trigger`, `"negative": Timeout`, `"negative": Jitter`, `"negative": InitialDelay`, `"negative": MaxLateness`,
		`"idle": Trigger`, `"idle": Lease: needs Exclusive`, `"idle": Recover: needs Exclusive`, `"idle": Retry`,
		`"retry": Trigger`, `"retry": Retry: MaxBackoff`, `"line\nbreak": Name: has a control character`, "Group: is not valid UTF-8",
		"has 201 bytes, over the limit of 200", `"": Name: is missing`, `"": Trigger: is missing`)
}

func TestStartsOnceAndStopsOnce(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s, err := belfry.New(h.Options(options{}), def{Name: "a", Trigger: belfry.FixedRate(minute), Job: succeed})
		must(t, err)
		wantIs(t, s.Start(within(t, 0)), context.DeadlineExceeded)
		wantText(t, s.Ready(), "not started")
		h.Advance(hour)
		must(t, errors.Join(s.Start(bg), s.Start(bg), s.Alive(), s.Ready()))
		h.Advance(minute)
		must(t, errors.Join(s.Stop(bg), s.Stop(bg), s.Drain(bg), s.Close(), s.Close()))
		h.Advance(hour)
		wantStarts(t, h, "a", "1h0m0s 1h1m0s")
		for _, err := range []error{s.Start(bg), s.Run(bg), s.RunNow(bg, "a"), s.Alive(), s.Ready(), s.Sync("g")} {
			wantIs(t, err, belfry.ErrStopped)
		}
		equal(t, "stopped events", count(h, belfry.EventStopped), 1)
	})
}

func TestJobsGetTheValuesOfStartsContextOnly(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		type key struct{}
		s, err := belfry.New(h.Options(options{}), def{Name: "a", Trigger: belfry.Cron("@hourly"), Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
			equal(t, "value", ctx.Value(key{}), any("v"))
			return ctx.Err()
		}})
		must(t, err)
		must(t, s.Start(context.WithValue(within(t, second), key{}, "v")))
		h.Adopt(s)
		equal(t, "outcome", h.NextRun("a").Outcome, belfry.Succeeded)
	})
}

func TestStopCancels(t *testing.T) {
	bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(minute), Job: takes(hour), Exclusive: exclusive})
		must(t, s.Stop(bg))
		state := stateOf(t, s, "a")
		equal(t, "outcome", state.LastOutcome, belfry.Canceled)
		wantIs(t, state.LastError, belfry.ErrStopped)
		equal(t, "time taken", time.Since(epoch), 0)
	})
}

func TestStopNamesTheJobsThatItAbandons(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{},
			def{Name: "deaf", Trigger: belfry.FixedRate(minute), Job: ignores(hour)},
			def{Name: "polite", Trigger: belfry.FixedRate(minute), Job: takes(hour)})
		err := s.Stop(within(t, second))
		wantIs(t, err, context.DeadlineExceeded)
		equal(t, "error", err.Error(), `belfry: stop abandoned "deaf": context deadline exceeded`)
		must(t, s.Close())
		equal(t, "time taken", time.Since(epoch), second)
		h.Advance(hour)
		equal(t, "phase once it has finished", belfry.Describe(s).Phase, "stopped")
	})
}

func TestCloseWaits(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		must(t, h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(minute), Job: ignores(hour)}).Close())
		equal(t, "time taken", time.Since(epoch), hour)
	})
}

func TestDrain(t *testing.T) {
	for _, c := range []struct {
		name    string
		job     belfry.Job
		took    time.Duration
		outcome belfry.Outcome
		err     string
	}{
		{"lets a job finish", takes(45 * second), 45 * second, belfry.Succeeded, "<nil>"},
		{"cancels when its context ends", takes(hour), minute, belfry.Canceled, `drain cancelled "a": context deadline exceeded`},
		{"gives a short grace", ignores(61 * second), 61 * second, belfry.Succeeded, `drain cancelled "a"`},
		{"abandons after it", ignores(hour), 62 * second, 0, `drain abandoned "a": context deadline exceeded`},
	} {
		t.Run(c.name, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				s := h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(second), Job: c.job, Exclusive: exclusive})
				wantText(t, s.Drain(within(t, minute)), c.err)
				equal(t, "time taken", time.Since(epoch), c.took)
				equal(t, "outcome", stateOf(t, s, "a").LastOutcome, c.outcome)
				h.Advance(hour)
				wantStarts(t, h, "a", "0s")
			})
		})
	}
}

func TestRunDrainsForShutdownTimeout(t *testing.T) {
	for job, want := range map[time.Duration]error{70 * second: nil, hour: context.DeadlineExceeded} {
		inFakeTime(t, func(t *testing.T, h *harness) {
			s, err := belfry.New(h.Options(options{}), def{Name: "a", Trigger: belfry.FixedRate(hour), Job: takes(job)})
			must(t, err)
			wantIs(t, s.Run(within(t, minute)), want)
			equal(t, "time taken", time.Since(epoch), min(job, 80*second))
		})
	}
}

func TestRunLeavesAnotherDrainItsOwnTime(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(hour), Job: takes(minute)})
		ran := make(chan error)
		go func() { ran <- s.Run(bg) }()
		h.Advance(second)
		must(t, errors.Join(s.Drain(within(t, hour)), <-ran))
		equal(t, "outcome", stateOf(t, s, "a").LastOutcome, belfry.Succeeded)
	})
}

func TestStoppingFromInside(t *testing.T) {
	for name, stop := range map[string]func(*belfry.Scheduler, context.Context) error{"Stop": (*belfry.Scheduler).Stop, "Drain": (*belfry.Scheduler).Drain} {
		for _, from := range []string{"job", "callback"} {
			t.Run(name+" from a "+from, func(t *testing.T) {
				inFakeTime(t, func(t *testing.T, h *harness) {
					var s *belfry.Scheduler
					o := options{OnEvent: func(e belfry.Event) {
						if from == "callback" && e.Kind == belfry.EventSucceeded {
							must(t, stop(s, bg))
						}
					}}
					s, err := belfry.New(h.Options(o), def{Name: "a", Trigger: belfry.FixedRate(second), Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
						if from == "job" {
							return stop(s, ctx)
						}
						return nil
					}})
					must(t, err)
					must(t, s.Run(bg))
					wantStarts(t, h, "a", "0s")
				})
			})
		}
	}
}

func TestAJobWaitsForAnotherSchedulerThatItStops(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		other := h.Start(options{}, def{Name: "slow", Trigger: belfry.FixedRate(hour), Job: takes(minute)})
		h.Start(options{}, def{Name: "a", Trigger: belfry.FixedRate(hour), Job: func(ctx context.Context, _ belfry.ScheduledRun) error {
			return other.Drain(ctx)
		}})
		h.NextRun("a")
		equal(t, "time taken", time.Since(epoch), minute)
	})
}

func TestDisabledRunsNothingAndLeavesTheGuardAlone(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		guard := linkTo(belfry.NewMemoryGuard(nil))
		s := h.Start(options{Disabled: true, Guard: guard}, def{Name: "a", Trigger: belfry.FixedRate(second), Job: succeed, Exclusive: true})
		must(t, errors.Join(s.Start(bg), s.Add(def{Name: "b", Trigger: belfry.FixedRate(second), Job: succeed}), s.Ready()))
		for _, err := range []error{s.RunNow(bg, "b"), s.Pause(bg, "a"), s.Forget(bg, "a"), s.Forget(bg, "gone")} {
			wantText(t, err, "disabled")
		}
		h.Advance(hour)
		equal(t, "runs", count(h, belfry.EventRunStarted), 0)
		equal(t, "guard calls", guard.calls(), 0)
		equal(t, "disabled events", count(h, belfry.EventDisabled), 1)
		wantText(t, belfry.Describe(s), "disabled")
	})
}

// An Advance that follows Start or a run at once races with the setting of timers.
func TestAFakeClockNeedsNoWaiting(t *testing.T) {
	for round := range 200 {
		clock := clockwork.NewFakeClockAt(epoch)
		ran := make(chan belfry.ScheduledRun)
		s, err := belfry.New(options{Clock: clock, Guard: belfry.NewMemoryGuard(clock), Logger: quiet},
			def{Name: "a", Trigger: belfry.Cron("*/10 * * * * *"), Exclusive: round%2 == 1, Job: func(_ context.Context, run belfry.ScheduledRun) error {
				ran <- run
				return nil
			}})
		must(t, err)
		must(t, s.Start(bg))
		for range 5 {
			clock.Advance(4 * second)
			clock.Advance(6 * second)
			select {
			case run := <-ran:
				equal(t, "due", run.DueAt.UTC(), clock.Now())
			case <-time.After(minute):
				t.Fatalf("round %d: no run at %v:\n%v", round, clock.Now(), belfry.Describe(s))
			}
		}
		must(t, s.Close())
	}
}

func TestCallbacksCannotEndASchedule(t *testing.T) {
	for name, escape := range map[string]func(){"panic": func() { panic("oops") }, "Goexit": runtime.Goexit} {
		t.Run(name, func(t *testing.T) {
			bothScopes(t, func(t *testing.T, h *harness, exclusive bool) {
				var log lockedBuffer
				var attempts atomic.Int32
				o := options{Logger: log.logger(), GroupLimits: map[string]int{"g": 1}, OnEvent: func(e belfry.Event) {
					if e.Kind == belfry.EventRetrying || e.Kind == belfry.EventFailed {
						escape()
					}
				}}
				h.Start(o, def{
					Name: "a", Group: "g", Trigger: belfry.FixedRate(minute), Exclusive: exclusive, Retry: belfry.RetryPolicy{MaxAttempts: 2},
					Job: func(context.Context, belfry.ScheduledRun) error { attempts.Add(1); return errBoom },
				})
				h.Advance(150 * second)
				equal(t, "attempts", attempts.Load(), 6)
				equal(t, "runs", len(h.Runs("a")), 3)
				if name == "panic" {
					wantText(t, log.String(), "scheduler.callback_panicked", "oops")
				}
			})
		})
	}
}
