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

func (c *contention) standBack(now time.Time) {
	const shortest, longest = 50 * time.Millisecond, time.Second
	if now.Sub(c.until) > longest { // this is another backlog
		c.pause = 0
	}
	c.pause = min(max(2*c.pause, shortest), longest)
	c.until = now.Add(c.pause - rand.N(c.pause/2))
}

func (c *contention) isStandingBack(now time.Time) bool {
	return now.Before(c.until) && c.until.Sub(now) <= c.pause // or the clock has stepped back
}
