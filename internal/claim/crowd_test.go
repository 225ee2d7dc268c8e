package claim

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAReleaseWaitsOnlyForACrowdOfClaims(t *testing.T) {
	for name, c := range map[string]struct {
		claims     int
		take, want time.Duration
	}{
		"a few claims":       {crowd, time.Minute, 0},
		"a crowd":            {crowd + 1, 10 * time.Millisecond, 10 * time.Millisecond},
		"a crowd that hangs": {crowd + 1, time.Minute, longestRush},
	} {
		synctest.Test(t, func(t *testing.T) {
			var r rush
			for range c.claims {
				r.beginClaim()
				time.AfterFunc(c.take, r.endClaim)
			}
			began := time.Now()
			r.wait()
			if waited := time.Since(began); waited != c.want {
				t.Errorf("%s: the release waited for %v, want %v", name, waited, c.want)
			}
		})
	}
}

func TestEveryLoserOfACrowdIsTold(t *testing.T) {
	var l losses
	lose := func(n int, second int64) (told int) {
		crowded := map[*Schedule]bool{}
		for range n {
			s := new(Schedule)
			isCrowded, earlier := l.note(s, time.Unix(second, 0))
			if isCrowded {
				crowded[s] = true
			}
			for _, loser := range earlier {
				crowded[loser] = true
			}
		}
		return len(crowded)
	}
	got := []int{lose(crowd, 1), lose(crowd+1, 2), lose(3, 3), lose(3, 4)}
	if want := []int{0, crowd + 1, 3, 0}; !slices.Equal(got, want) {
		t.Errorf("told %v, want %v", got, want)
	}
}
