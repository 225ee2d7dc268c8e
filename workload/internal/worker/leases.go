package worker

import (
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
	grants   map[*grant]bool // those that still hold a task
	mayCrash int             // how many of their tasks may crash the worker
	claiming map[*grant]bool // those whose calls are in flight
}

func newLeases(w *Worker) *leases {
	ls := &leases{worker: w, grants: map[*grant]bool{}, claiming: map[*grant]bool{}}
	ls.poll = alarm.New(w.Host.Clock, func() { w.Pool.Go(ls.pollCancels) })
	return ls
}

func (ls *leases) beginClaim(g *grant) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.claiming[g] = true
}

func (ls *leases) isClaiming() bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.claiming) > 0
}

// endClaim adds the tasks of a claim, none of which has started, and returns how many that may crash the
// worker are now held.
func (ls *leases) endClaim(g *grant) (mayCrash int) {
	ls.mu.Lock()
	if len(g.tasks) > 0 {
		if len(ls.grants) == 0 {
			ls.worker.Pool.Hold() // until the last has been removed; the claim's own hold keeps the pool open
			ls.schedulePoll()
		}
		ls.grants[g] = true
	}
	for _, l := range g.tasks {
		if l.mayCrashWorker {
			ls.mayCrash++
		}
	}
	mayCrash = ls.mayCrash
	delete(ls.claiming, g)
	ls.mu.Unlock()
	if len(g.canceledMeantime) > 0 {
		ls.rereadAmong(g.appendHeld(nil), g.canceledMeantime)
	}
	return mayCrash
}

func (ls *leases) remove(l *Leased) {
	ls.mu.Lock()
	if l.grant.release(l) {
		delete(ls.grants, l.grant)
	}
	if l.mayCrashWorker {
		ls.mayCrash--
	}
	last := len(ls.grants) == 0
	ls.mu.Unlock()
	if last {
		ls.worker.Pool.Release()
	}
}

func (ls *leases) all() (held []*Leased) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for g := range ls.grants {
		held = g.appendHeld(held)
	}
	return held
}

// noticeCancels acts on a notice that tasks are cancelled. The notice may be of an attempt before a Retry,
// so the record decides.
func (ls *leases) noticeCancels(ids []driver.TaskID) {
	if len(ids) == 0 {
		return
	}
	ls.mu.Lock()
	for g := range ls.claiming {
		if len(g.canceledMeantime) < client.BatchSize { // the poll finds any others
			g.canceledMeantime = append(g.canceledMeantime, ids...)
		}
	}
	ls.mu.Unlock()
	ls.rereadAmong(ls.all(), ids)
}

// rereadAmong reads the records of those tasks that have one of the IDs.
func (ls *leases) rereadAmong(tasks []*Leased, ids []driver.TaskID) {
	canceled := make(map[driver.TaskID]bool, len(ids))
	for _, id := range ids {
		canceled[id] = true
	}
	for _, l := range tasks {
		if canceled[l.id] {
			ls.worker.Pool.Go(l.reread)
		}
	}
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
