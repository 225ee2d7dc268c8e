package worker

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/alarm"
	"github.com/belfry-go/belfry/workload/internal/client"
)

// leases is the attempts whose outcomes this process has yet to record. It finds out when one of them is
// cancelled, from a notice or by reading.
type leases struct {
	worker *Worker
	poll   *alarm.Alarm

	mu       sync.Mutex
	held     map[*Leased]bool
	latest   map[driver.TaskID]*Leased // an earlier attempt at the same task may still be held too
	mayCrash int                       // that may crash the worker

	claiming         bool
	canceledMeantime []driver.TaskID // while a claim was in flight, and perhaps among its tasks
}

func newLeases(w *Worker) *leases {
	ls := &leases{worker: w, held: map[*Leased]bool{}, latest: map[driver.TaskID]*Leased{}}
	ls.poll = alarm.New(w.Host.Clock, func() { w.Pool.Go(ls.pollCancels) })
	return ls
}

func (ls *leases) beginClaim() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.claiming = true
}

func (ls *leases) isClaiming() bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.claiming
}

// endClaim adds the tasks of a claim, and returns how many that may crash the worker are now held.
func (ls *leases) endClaim(tasks []*Leased) (mayCrash int) {
	ls.mu.Lock()
	if len(ls.held) == 0 && len(tasks) > 0 {
		ls.worker.Pool.Hold() // until the last has been removed; the claimer's own hold keeps the pool open
		ls.schedulePoll()
	}
	for _, l := range tasks {
		ls.held[l], ls.latest[l.id] = true, l
		if l.mayCrashWorker {
			ls.mayCrash++
		}
	}
	canceled, mayCrash := ls.canceledMeantime, ls.mayCrash
	ls.claiming, ls.canceledMeantime = false, nil
	ls.mu.Unlock()
	for _, id := range canceled {
		ls.noticeCancel(id)
	}
	return mayCrash
}

func (ls *leases) remove(l *Leased) {
	ls.mu.Lock()
	delete(ls.held, l)
	if ls.latest[l.id] == l {
		delete(ls.latest, l.id)
	}
	if l.mayCrashWorker {
		ls.mayCrash--
	}
	last := len(ls.held) == 0
	ls.mu.Unlock()
	if last {
		ls.worker.Pool.Release()
	}
}

func (ls *leases) all() []*Leased {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return slices.Collect(maps.Keys(ls.held))
}

// noticeCancel acts on a notice that a task is cancelled. The notice may be of an attempt before a Retry,
// so the record decides.
func (ls *leases) noticeCancel(id driver.TaskID) {
	ls.mu.Lock()
	l := ls.latest[id]
	if l == nil && ls.claiming && len(ls.canceledMeantime) < client.BatchSize { // the poll finds any others
		ls.canceledMeantime = append(ls.canceledMeantime, id)
	}
	ls.mu.Unlock()
	if l == nil {
		return
	}
	ls.worker.Pool.Go(func() {
		if r, err := ls.worker.Client.Get(ls.worker.notStopped, id); err == nil {
			l.observe(r.Record)
		}
	})
}

func (ls *leases) schedulePoll() {
	if w := ls.worker; !w.InMemory {
		ls.poll.Set(w.Host.Clock.Now().Add(w.PollInterval / 2))
	}
}

// pollCancels reads the records of the long attempts, in case a notice of their cancellation was lost. It
// goes on during a drain.
func (ls *leases) pollCancels() {
	w, held := ls.worker, ls.all()
	if len(held) == 0 {
		return
	}
	defer func() { ls.poll.Set(w.Host.Clock.Now().Add(w.PollInterval)) }()
	long := slices.DeleteFunc(held, func(l *Leased) bool { return l.Ended() || l.age() < w.PollInterval/2 })
	for part := range slices.Chunk(long, client.BatchSize) {
		ids := make([]driver.TaskID, len(part))
		for i, l := range part {
			ids[i] = l.id
		}
		readings, err := w.Client.GetAll(w.notStopped, ids, 0)
		w.Telemetry.StoreCall(w.notStopped, err)
		for i, r := range readings {
			part[i].observe(r.Record)
		}
	}
}

func (l *Leased) age() time.Duration { return l.worker.Host.Clock.Since(l.grant.sentAt) }
