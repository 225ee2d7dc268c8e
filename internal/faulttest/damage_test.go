//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belfry-go/belfry"
)

// watched is a scheduler in this process, with what it has done.
type watched struct {
	*belfry.Scheduler
	mu     sync.Mutex
	tokens map[string][]uint64
	events []belfry.Event
}

// watch starts a scheduler with a frequent exclusive schedule for each name.
func watch(t *testing.T, guard belfry.Guard, names ...string) *watched {
	w := &watched{tokens: map[string][]uint64{}}
	job := func(_ context.Context, run belfry.ScheduledRun) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.tokens[run.Name] = append(w.tokens[run.Name], run.Token)
		return nil
	}
	var err error
	w.Scheduler, err = belfry.New(belfry.Options{Guard: guard, Logger: silent, OnEvent: func(e belfry.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, e)
	}})
	check(t, err)
	for _, name := range names {
		check(t, w.Add(belfry.ScheduleDefinition{Name: name, Trigger: belfry.FixedRate(10 * time.Millisecond), Job: job, Exclusive: true}))
	}
	check(t, w.Start(t.Context()))
	t.Cleanup(func() { w.Close() })
	return w
}

func (w *watched) runs(name string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.tokens[name])
}

func (w *watched) awaitRuns(t *testing.T, name string) {
	t.Helper()
	want := w.runs(name) + 3
	Await(t, func() error {
		if w.runs(name) < want {
			return fmt.Errorf("%q does not run", name)
		}
		return nil
	})
}

func (w *watched) awaitEvent(t *testing.T, kind belfry.EventKind) (found belfry.Event) {
	t.Helper()
	Await(t, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, found = range w.events {
			if found.Kind == kind {
				return nil
			}
		}
		return errors.New("there was no event " + kind.String())
	})
	return found
}

func corruptRecord(t *testing.T, guard belfry.Guard) {
	const damaged = "belfry 1\ndue 20\x00\xff"
	_, err := guard.Swap(t.Context(), []belfry.GuardWrite{{Name: "damaged", Version: 1, Data: []byte(damaged)}})
	check(t, err)
	w := watch(t, guard, "damaged", "sound")
	if e := w.awaitEvent(t, belfry.EventGuardFailed); e.Schedule != "damaged" || !strings.Contains(e.Err.Error(), "corrupt") {
		t.Errorf("the failure is reported for %q as %v", e.Schedule, e.Err)
	}
	w.awaitRuns(t, "sound")
	records, err := guard.Load(t.Context(), []string{"damaged"})
	check(t, err)
	if string(records[0].Data) != damaged || w.runs("damaged") > 0 {
		t.Errorf("the damaged schedule ran %d times, and its record became %q", w.runs("damaged"), records[0].Data)
	}
	check(t, w.Forget(t.Context(), "damaged"))
	w.awaitRuns(t, "damaged")
}

func TestTokensRiseAfterRedisIsFlushed(t *testing.T) {
	client := connect(t, StartStore(t, Redis).Address)
	running := watch(t, client.Guard, "a")
	running.awaitRuns(t, "a")
	check(t, client.Redis.FlushAll(t.Context()).Err())
	running.awaitEvent(t, belfry.EventRecordVanished)
	running.awaitRuns(t, "a")
	check(t, running.Close())

	check(t, client.Redis.FlushAll(t.Context()).Err()) // and now nobody remembers the record
	fresh := watch(t, client.Guard, "a")
	fresh.awaitRuns(t, "a")
	check(t, fresh.Close())

	tokens := slices.Concat(running.tokens["a"], fresh.tokens["a"])
	for i := 1; i < len(tokens); i++ {
		if tokens[i] <= tokens[i-1] {
			t.Fatalf("token %d of %v did not rise", i, tokens)
		}
	}
}
