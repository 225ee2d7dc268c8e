package retry

import (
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
