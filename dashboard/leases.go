package dashboard

import (
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload"
)

// leaseWatch notices that a worker has died before its leases end.
//
// A worker renews a lease when a third of it has passed, so a healthy one has at least two thirds left. The
// store does not keep a lease's length, but it is at least the most that the lease has been seen to have left.
// So a lease that falls well below two thirds of that has missed a renewal, whatever its length.
type leaseWatch struct {
	mu       sync.Mutex
	mostLeft map[attemptID]time.Duration
}

type attemptID struct {
	task    workload.TaskID
	started int64
}

// isSilent reports whether the owner of a running task has failed to renew its lease.
func (w *leaseWatch) isSilent(s *workload.Status, now time.Time) bool {
	if s.State != workload.Running || s.LeaseExpiresAt.IsZero() {
		return false
	}
	const remembered = 10_000
	id, left := attemptID{s.ID, s.StartedAt.UnixNano()}, s.LeaseExpiresAt.Sub(now)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mostLeft == nil || len(w.mostLeft) >= remembered {
		w.mostLeft = map[attemptID]time.Duration{}
	}
	w.mostLeft[id] = max(w.mostLeft[id], left)
	return left <= w.mostLeft[id]*6/10
}
