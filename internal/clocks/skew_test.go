package clocks

import (
	"testing"
	"time"
)

func TestSkewMovesOnlyAsFarAsAReplyProves(t *testing.T) {
	var skew Skew
	sent := time.Unix(1e9, 0)
	for _, step := range []struct {
		name              string
		took, store, want time.Duration
	}{
		{"clocks that agree", time.Second, time.Second / 2, 0},
		{"a store that is ahead", time.Second, time.Minute, 59 * time.Second},
		{"a frozen process", time.Hour, time.Minute, 59 * time.Second},
		{"a store that steps back", time.Second, -time.Minute, -time.Minute},
	} {
		skew.Observe(sent, sent.Add(step.took), sent.Add(step.store))
		if got := skew.Offset(); got != step.want {
			t.Errorf("%s: got %v, want %v", step.name, got, step.want)
		}
	}
}
