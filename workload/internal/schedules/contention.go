package schedules

import (
	"math/rand/v2"
	"sync"
	"time"
)

// contention keeps a process out of the way of another that is working through the same backlog. All of them
// read the same batch, and all but one have their writes refused. So one that loses, or that sees another
// get ahead, stands back, for longer each time. If the winner dies, the others are back within a second.
//
// It is safe for concurrent use.
type contention struct {
	mu    sync.Mutex
	pause time.Duration
	until time.Time
}

// lostToAnother reports whether it is worth standing back after losing so many of a batch. A few are lost to
// callers' edits, and cost nothing to try again.
func lostToAnother(lost, of int) bool { return lost >= smallestPage && lost*2 >= of }

// standBack returns until when.
func (c *contention) standBack(now time.Time) time.Time {
	const shortest, longest = 50 * time.Millisecond, 500 * time.Millisecond
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.until) > longest { // this is another backlog
		c.pause = 0
	}
	c.pause = min(max(2*c.pause, shortest), longest)
	c.until = now.Add(c.pause - rand.N(c.pause/2))
	return c.until
}

// standsBack reports whether the process is standing back, and until when.
func (c *contention) standsBack(now time.Time) (time.Time, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.until, now.Before(c.until) && c.until.Sub(now) <= c.pause // or the clock has stepped back
}
