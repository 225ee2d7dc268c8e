package belfry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

func TestState(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{Logger: quiet},
			def{Name: "delay", Trigger: belfry.FixedDelay(minute), Job: takes(hour)},
			def{Name: "a", Trigger: belfry.FixedRate(minute), Job: func(_ context.Context, run belfry.ScheduledRun) error {
				if time.Sleep(second); run.Sequence%2 == 0 {
					return errBoom
				}
				return nil
			}})
		states := s.States()
		equal(t, "at first", fmt.Sprint(states[0].Name, states[0].Running, states[0].LastOutcome, states[0].NextDue.Sub(epoch)), "atrue none 1m0s")
		equal(t, "next while a delay runs", states[1].NextDue, time.Time{})

		h.Advance(11*minute + second)
		earlier := stateOf(t, s, "a")
		h.Advance(28 * minute)
		state := stateOf(t, s, "a")
		equal(t, "running", state.Running, false)
		equal(t, "times", fmt.Sprint(state.LastSucceededAt.Sub(epoch), state.LastStartedAt.Sub(epoch), state.LastCompletedAt.Sub(epoch), state.NextDue.Sub(epoch)),
			"38m1s 39m0s 39m1s 40m0s")
		equal(t, "error", state.LastError, errBoom)
		equal(t, "counts", fmt.Sprint(state.Count(belfry.Succeeded), state.Count(belfry.Failed), state.Count(0), state.Count(99)), "20 20 0 0")
		for first, recent := range map[int][]belfry.RunRecord{2: earlier.Recent(), 30: state.Recent()} {
			equal(t, "recent runs", len(recent), 10)
			for i, r := range recent {
				equal(t, "due", r.DueAt.Sub(epoch), time.Duration(first+i)*minute)
				equal(t, "duration", r.CompletedAt.Sub(r.StartedAt), second)
			}
		}
	})
}

func TestDescribe(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		guard := linkTo(belfry.NewMemoryGuard(nil))
		nightly := def{Name: "nightly", Trigger: belfry.FixedRate(day), Job: takes(hour), Exclusive: true, Timeout: 90 * minute}
		h.Start(options{Guard: guard, Instance: "east"}, nightly)
		s := h.Start(options{Guard: guard, Instance: "west", Logger: quiet}, nightly, def{Name: "a", Trigger: belfry.FixedDelay(minute), Job: fail})
		calls := guard.calls()
		probe := belfry.Describe(s)
		equal(t, "guard calls", guard.calls(), calls)
		equal(t, "table", probe.String(), `west: running, clock real, guard *belfry_test.link
SCHEDULE  TRIGGER    SCOPE      STATE         NEXT                  LAST     OK  FAILED  SKIPPED
a         @delay 1m  local      waiting       2000-01-01T00:01:00Z  failed   0   1       0
nightly   @rate 24h  exclusive  held by east  2000-01-02T00:00:00Z  skipped  0   0       1
`)
		data, err := json.Marshal(probe)
		must(t, err)
		wantText(t, string(data), `"enabled":true`, `"coordinated":true`, `"trigger":"@rate 24h"`, `"timeout":"1h30m"`, `"lease":"30s"`,
			`"lastError":"boom"`, `"outcome":"failed","error":"boom"`, `"counts":{"failed":1}`, `"instance":"east"`, `"problems":[]`)

		wantText(t, belfry.Describe(h.Start(options{Clock: clockOffBy(0)})), "steppedClock", "memory (does not coordinate processes)")
	})
}

func TestAScheduleKeptWaitingIsOverdue(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{GroupLimits: map[string]int{"g": 1}},
			def{Name: "hog", Group: "g", Trigger: belfry.FixedRate(day), Job: takes(hour)},
			def{Name: "a", Group: "g", Trigger: belfry.Cron("*/10 * * * * *"), Job: succeed})
		h.Advance(70 * second)
		wantProblems(t, s)
		h.Advance(50 * second)
		wantText(t, belfry.Describe(s), "! a: overdue: a run has been owed for 1m50s")
		h.Advance(hour)
		wantProblems(t, s)
	})
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

func (l *lockedBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func TestTheLogAndOnEventGetTheSameEvents(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		var log lockedBuffer
		s := h.Start(options{Logger: log.logger()}, def{Name: `a "b"`, Trigger: belfry.FixedRate(minute), Retry: belfry.RetryPolicy{MaxAttempts: 2},
			Job: func(context.Context, belfry.ScheduledRun) error { return fmt.Errorf("two\nlines") }})
		h.Advance(10 * second)
		must(t, s.Close())
		lines := strings.Split(strings.TrimSpace(log.String()), "\n")
		equal(t, "lines", len(lines), len(h.Events()))
		for i, e := range h.Events() {
			wantText(t, lines[i], fmt.Sprintf("level=%v msg=%v instance=instance-1", e.Kind.Level(), e.Kind))
		}
		wantText(t, log.String(), `msg=run.failed instance=instance-1 schedule="a \"b\""`, "attempt=2", `error="two\nlines"`)
	})
}

func TestAHealthyFleetIsQuiet(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		fleet := h.StartFleet(3, options{},
			def{Name: "cron", Trigger: belfry.Cron("* * * * *"), Job: takes(50 * second), Exclusive: true},
			def{Name: "delay", Trigger: belfry.FixedDelay(second), Job: takes(2 * minute), Exclusive: true},
			def{Name: "local", Trigger: belfry.FixedRate(minute), Job: succeed})
		h.Advance(hour)
		for _, s := range fleet {
			wantProblems(t, s)
			must(t, s.Drain(bg))
		}
		for _, e := range h.Events() {
			if e.Kind != belfry.EventStarted && e.Kind.Level() > slog.LevelDebug {
				t.Errorf("logged %+v", e)
			}
		}
	})
}

func TestJitterIsNotOverdue(t *testing.T) {
	inFakeTime(t, func(t *testing.T, h *harness) {
		s := h.Start(options{}, def{Name: "a", Trigger: belfry.Cron("@hourly"), Jitter: 50 * minute, Job: takes(15 * minute)})
		for range 72 * 60 {
			h.Advance(minute)
			wantProblems(t, s)
		}
	})
}
