package waits

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// recentNotices remembers, roughly, when a notice last named each task. With that, a wait that begins right after its
// task's submission need not read the task to learn that nothing has happened yet. That is a tenth of the cost
// of a short workflow. The zero value is ready, and it takes no lock.
type recentNotices struct {
	notices atomic.Uint64       // so far
	ofAll   atomic.Uint64       // the number of the last that could mean any task
	ofTask  [1024]atomic.Uint64 // and of the last that named one, by a hash of its ID
}

var hashSeed = maphash.MakeSeed()

func (n *recentNotices) slot(id driver.TaskID) *atomic.Uint64 {
	return &n.ofTask[maphash.Comparable(hashSeed, id)%uint64(len(n.ofTask))]
}

func (n *recentNotices) observe(notice *driver.Notice) {
	ofAll := notice.ManyChanged || notice.Missed
	if !ofAll && len(notice.Changed) == 0 {
		return
	}
	number := n.notices.Add(1)
	if ofAll {
		raise(&n.ofAll, number)
	}
	for _, id := range notice.Changed {
		raise(n.slot(id), number)
	}
}

func raise(value *atomic.Uint64, to uint64) {
	for old := value.Load(); old < to && !value.CompareAndSwap(old, to); {
		old = value.Load()
	}
}

// Moment is a point among the notices. The zero Moment is long ago.
type Moment struct {
	notices uint64
	at      time.Time
}

// Moment returns the present one, for a caller who is about to submit a task and may then wait for it.
func (ws *Waits) Moment() Moment {
	if !ws.config.LosesNotices || !ws.config.Client.IsListening() {
		return Moment{}
	}
	return Moment{ws.recent.notices.Load(), time.Now()}
}

// freshFor is how long after a submission the lack of a notice is trusted, since notices can be lost.
const freshFor = 50 * time.Millisecond

// quietFor returns for how much longer a task that was submitted after a moment can be taken not to have ended.
func (n *recentNotices) quietFor(id driver.TaskID, since Moment) time.Duration {
	if since.at.IsZero() || max(n.ofAll.Load(), n.slot(id).Load()) > since.notices {
		return 0
	}
	return freshFor - time.Since(since.at)
}
