package schedules

import (
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// traffic learns from notices whether more than one queue is in use. If not, a backlog of schedules has nobody
// to make way for. Its zero value is ready, and it is safe for concurrent use.
type traffic struct {
	mu       sync.Mutex
	queue    string    // the last that had a task become ready
	sharedAt time.Time // when that was another than the one before
}

func (t *traffic) observe(n *driver.Notice) {
	if len(n.Ready) == 0 && !n.Missed {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	isShared := n.Missed // which is all that SQLite says of other processes
	for _, source := range n.Ready {
		isShared = isShared || t.queue != "" && source.Queue != t.queue
		t.queue = source.Queue
	}
	if isShared {
		t.sharedAt = time.Now()
	}
}

func (t *traffic) isShared() bool {
	const remembered = 5 * time.Second
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.sharedAt) < remembered
}
