package retry

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestDelayDoublesUpToItsCap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.Int64Min(1).Draw(t, "backoff")
		limit := rapid.Int64Min(first).Draw(t, "max")
		attempt := rapid.IntRange(1, 200).Draw(t, "attempt")
		full := time.Duration(limit)
		if exact := new(big.Int).Lsh(big.NewInt(first), uint(attempt-1)); exact.Cmp(big.NewInt(limit)) < 0 {
			full = time.Duration(exact.Int64())
		}
		got := Policy{Backoff: time.Duration(first), MaxBackoff: time.Duration(limit)}.Delay(attempt)
		if got > full || got < full-full/4 {
			t.Fatalf("got %v, want up to a quarter below %v", got, full)
		}
	})
}

func TestDelayDefaults(t *testing.T) {
	for attempt, full := range map[int]time.Duration{1: time.Second, 4: 8 * time.Second, math.MaxInt: time.Hour} {
		if got := (Policy{}).Delay(attempt); got > full || got < full*3/4 {
			t.Errorf("attempt %d: got %v, want about %v", attempt, got, full)
		}
	}
}

func TestAfterReplacesTheBackoff(t *testing.T) {
	busy := errors.New("busy")
	err := fmt.Errorf("calling: %w", After(busy, time.Minute))
	if got := (Policy{}).DelayAfter(1, err); got != time.Minute || !errors.Is(err, busy) {
		t.Errorf("got a wait of %v from %v, want a minute", got, err)
	}
	if wait, ok := Wait(After(busy, -time.Second)); wait != 0 || !ok {
		t.Errorf("a negative wait gave %v, %v", wait, ok)
	}
	if _, ok := Wait(Unmark(err)); ok {
		t.Error("Unmark kept the wait")
	}
	if After(nil, time.Minute) != nil {
		t.Error("After made an error of nil")
	}
}

func TestNegativeMaxAttemptsHasNoLimit(t *testing.T) {
	p, err := Policy{MaxAttempts: -1}, errors.New("busy")
	if p.Validate() != nil || !p.Allows(math.MaxInt, err) || p.Allows(1, Permanent(err)) {
		t.Error("want every error but a permanent one retried")
	}
}
