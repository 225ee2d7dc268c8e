package belfrytest

import (
	"runtime"
	"testing/synctest"
	"time"

	"github.com/belfry-go/belfry/internal/inspect"
)

const (
	horizon  = 400 * 24 * time.Hour // of fake time, for something to happen
	patience = 10 * time.Second     // of real time, for a job to return

	mostEvents = 1_000_000 // that may pass instead; a frequent schedule would fill the memory first
)

// Advance lets d pass, and returns when all that was due in it has been done. No occurrence is
// skipped, as it would be by one jump of the clock. Advance(0) waits for what is due now.
//
// On a fake clock, time stands still while a job runs, and the test fails if that takes over ten
// seconds. To test a job that waits for the clock, as for its timeout, advance the clock itself.
func (h *Harness) Advance(d time.Duration) {
	h.t.Helper()
	h.passUntil(h.Now().Add(d), func() bool { return false })
}

// Step advances to the next time at which any schedule is due to start, its Jitter included, and
// returns that. If none is, it returns the zero time.
func (h *Harness) Step() (due time.Time) {
	h.t.Helper()
	h.Advance(0)
	now := h.Now()
	for _, s := range h.schedulers {
		for summary := range s.Summaries() {
			if summary.NextStart.After(now) {
				due = first(due, summary.NextStart)
			}
		}
	}
	if !due.IsZero() {
		h.Advance(due.Sub(now))
	}
	return due
}

// passUntil lets time pass until done reports true, or else up to end.
func (h *Harness) passUntil(end time.Time, done func() bool) {
	h.t.Helper()
	if h.fake == nil {
		h.sleepUntil(end, done)
		return
	}
	for {
		wake, now := h.settle(done), h.Now()
		if done() || !now.Before(end) {
			return
		}
		h.fake.Advance(first(end, wake).Sub(now))
	}
}

func (h *Harness) sleepUntil(end time.Time, done func() bool) {
	timer := time.NewTimer(time.Until(end))
	defer timer.Stop()
	for synctest.Wait(); !done() && h.Now().Before(end); synctest.Wait() {
		select {
		case <-h.eventAdded:
		case <-timer.C:
		}
	}
}

// settle waits until every schedule sleeps or done reports true, and returns when the first wakes.
func (h *Harness) settle(done func() bool) time.Time {
	h.t.Helper()
	began := time.Now()
	// Two looks must agree, since one schedule can wake another that has already been looked at.
	for before := h.rest(); !done(); {
		rest := h.rest()
		if rest == before && rest.Awake == "" {
			return rest.Until
		}
		before = rest
		switch waited := time.Since(began); {
		case waited > patience:
			h.t.Fatalf("belfrytest: %q is still at work after %v, so the fake clock cannot move on. "+
				"If its job waits for the clock, advance the clock itself or use testing/synctest.", rest.Awake, patience)
		case waited > time.Millisecond:
			time.Sleep(time.Millisecond)
		default:
			runtime.Gosched()
		}
	}
	return time.Time{}
}

func (h *Harness) rest() (all inspect.Rest) {
	for _, s := range h.schedulers {
		rest := inspect.Scheduler(s)
		all.Awake, all.Until, all.Turns = max(all.Awake, rest.Awake), first(all.Until, rest.Until), all.Turns+rest.Turns
	}
	return all
}

// first returns the earlier time, where zero means never.
func first(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
