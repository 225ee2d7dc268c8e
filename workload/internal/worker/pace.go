package worker

import (
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/workload/internal/client"
)

// A claim of large payloads should take about this long: a stop waits a second for one, and other queues
// wait for their turn.
const claimTime = 400 * time.Millisecond

// maxClaimTasks is twice a batch of outcomes, since those have two lanes and claims have one.
const maxClaimTasks = 2 * client.BatchSize

// The bounds on the bytes of a claim, which begins low because the link may be slow.
const (
	minClaimBytes   = 256 << 10
	firstClaimBytes = 1 << 20
	maxClaimBytes   = 16 << 20
)

// pace decides how much a claim may take, from how long the store has been taking. A worker that is
// behind claims less, so that the leases which it holds can still be renewed and ended in time.
type pace struct {
	clock clockwork.Clock
	lease time.Duration // as configured; zero if leases do not expire

	mu        sync.Mutex
	tasks     int
	bytes     int
	slowest   time.Duration // of the recent calls
	slowestAt time.Time
	lostAt    time.Time // when a lease last ran out
}

func newPace(clock clockwork.Clock, lease time.Duration) *pace {
	return &pace{clock: clock, lease: lease, tasks: maxClaimTasks, bytes: firstClaimBytes}
}

// allowance is the terms of the next claim.
type allowance struct {
	tasks, bytes int
	lease        time.Duration
}

func (p *pace) next() allowance {
	if p.lease == 0 {
		return allowance{tasks: client.BatchSize}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a := allowance{p.tasks, p.bytes, p.lease}
	// A lease that is shorter than a few calls is lost however little is claimed, and the same tasks would
	// be claimed for ever. So for a while after one was lost, short leases stretch to fit the calls.
	if p.clock.Since(p.lostAt) < time.Minute && p.isRecentLocked() {
		a.lease = max(p.lease, min(4*p.slowest, lease.Default))
	}
	return a
}

func (p *pace) isRecentLocked() bool { return p.clock.Since(p.slowestAt) < 10*time.Second+2*p.slowest }

// observeCall takes in how long a claim, a renewal or a batch of outcomes took.
func (p *pace) observeCall(took time.Duration) {
	if p.lease == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if took >= p.slowest || !p.isRecentLocked() {
		p.slowest, p.slowestAt = took, p.clock.Now()
	}
	if took > p.lease/8 {
		p.tasks = max(p.tasks/2, 1)
	} else {
		p.tasks = min(p.tasks+p.tasks/4+1, maxClaimTasks)
	}
}

// observeClaim is observeCall for a claim, which may have been cut short by its bytes.
func (p *pace) observeClaim(took time.Duration, truncated bool) {
	p.observeCall(took)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch target := min(claimTime, p.lease/16); {
	case took > 2*target:
		p.bytes = max(p.bytes/2, minClaimBytes)
	case took < target && truncated:
		p.bytes = min(p.bytes*2, maxClaimBytes)
	}
}

// observeLoss takes in that a lease ran out. The leases of one claim mostly run out together, and count once.
func (p *pace) observeLoss() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clock.Since(p.lostAt) > p.lease/2 {
		p.tasks, p.lostAt = max(p.tasks/4, 1), p.clock.Now()
	}
}
