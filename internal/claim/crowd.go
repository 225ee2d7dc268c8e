package claim

import (
	"sync"
	"time"
)

// This file has what changes when very many schedules are due at one instant. None of it bears on who
// is granted a run, only on how soon the runs start.

// crowd is how many schedules are too many to treat one by one.
const crowd = 64

// rush lets a crowd of claims go ahead of the releases of the first jobs that end, which are in no
// hurry. Among 1,000 short jobs, that starts the last about a quarter sooner.
type rush struct {
	mu     sync.Mutex
	claims int           // on their way
	over   chan struct{} // nil unless a rush is on
	limit  *time.Timer
}

// longestRush bounds the wait of a release, in real time.
const longestRush = 50 * time.Millisecond

func (r *rush) beginClaim() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims++
	if r.claims > crowd && r.over == nil {
		r.over = make(chan struct{})
		r.limit = time.AfterFunc(longestRush, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.endLocked()
		})
	}
}

func (r *rush) endClaim() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims--
	if r.claims == 0 {
		r.endLocked()
	}
}

func (r *rush) endLocked() {
	if r.over != nil {
		r.limit.Stop()
		close(r.over)
		r.over = nil
	}
}

// wait returns when the rush that is on, if there is one, is over.
func (r *rush) wait() {
	r.mu.Lock()
	over := r.over
	r.mu.Unlock()
	if over != nil {
		<-over
	}
}

// losses counts the schedules whose occurrence went to another instance. When a crowd of them did, they
// read before they claim next time: even a few refused writes hold up the winners in their batch.
type losses struct {
	mu            sync.Mutex
	due           time.Time // of the latest such occurrence
	count         int       // of the schedules that were due then
	first         []*Schedule
	crowdedBefore bool // the occurrence before that was lost by a crowd
}

// note counts a loss, and reports whether it is one of a crowd, at that instant or the one before. The
// loss that makes a crowd also gets the earlier losers, who were told otherwise.
func (l *losses) note(s *Schedule, due time.Time) (crowded bool, earlier []*Schedule) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !due.Equal(l.due) {
		l.due, l.count, l.first, l.crowdedBefore = due, 0, nil, l.count > crowd
	}
	l.count++
	if l.count <= crowd && !l.crowdedBefore {
		l.first = append(l.first, s)
		return false, nil
	}
	earlier, l.first = l.first, nil
	return true, earlier
}
