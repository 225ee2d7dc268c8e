package workload

import (
	"errors"
	"math/rand/v2"
	"time"
)

// A task that kills its worker takes its neighbours with it. They are ready again together, claimed
// together, and killed again, until all are out of attempts. So a process gives the last attempt to
// only one such suspect at a time, and hands the others back for a random while.

var errPostponed = errors.New("workload: the task waits for its turn")

// suspect reports whether r has begun its last attempt, after two in a row that were lost.
func (r *Record) suspect() bool {
	errs := r.notes().Errors
	n := len(errs)
	return r.Attempt >= max(r.Spec.MaxAttempts, 3) && n >= 2 && errs[n-1].Cause == "lost" && errs[n-2].Cause == "lost"
}

// separate postpones the suspects among the tasks of a claim, unless there is only one in the
// process. To start one while others are being handed back would put those at risk again. The caller
// holds the mutex.
func (s *Scheduler) separate(claimed []*Task) {
	for _, t := range claimed {
		if t.stored.suspect && s.suspects > 1 {
			t.stored.postponed = time.Millisecond + rand.N(s.opts.Lease/3)
			t.interrupt(errPostponed)
		}
	}
}
