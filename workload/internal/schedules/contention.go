package schedules

import (
	"math/rand/v2"
	"time"
)

// contention keeps a process out of the way of another that is working through the same backlog. All of them
// read the same batch, and all but one have their writes refused. So one that loses stands back, for longer
// each time, while the winner goes on at full speed. If the winner dies, the others are back within a second.
type contention struct {
	pause time.Duration
	until time.Time
}

// lostToAnother reports whether it is worth standing back after losing so many of a batch. A few are lost to
// callers' edits, and cost nothing to try again.
func lostToAnother(lost, of int) bool { return lost >= 25 && lost*2 >= of }

// standBack returns until when.
func (r *contention) standBack(now time.Time) time.Time {
	const shortest, longest = 50 * time.Millisecond, time.Second
	if now.Sub(r.until) > longest { // this is another backlog
		r.pause = 0
	}
	r.pause = min(max(2*r.pause, shortest), longest)
	r.until = now.Add(r.pause - rand.N(r.pause/2))
	return r.until
}

func (r *contention) isStandingBack(now time.Time) bool {
	return now.Before(r.until) && r.until.Sub(now) <= r.pause // or the clock has stepped back
}
