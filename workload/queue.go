package workload

import (
	"cmp"
	"runtime"
	"time"

	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/safe"
)

// queue shares a limited number of slots between closures and stored tasks. It is guarded by the
// scheduler's mutex.
//
// Workers exist only while there is work. At most one is starting at a time, and each starts the
// next when it takes a task and sees more. So short tasks share a few goroutines, and tasks that
// block get one each.
type queue struct {
	s     *Scheduler
	name  string
	limit int

	busy     int           // slots in use, by attempts and by a claim in flight
	unsaved  int           // attempts that have given up their slots: see completions
	parked   int           // waits by its handlers: see deadlock.go
	starting bool          // a worker is on its way
	ready    line[closure] // waiting for a slot
	granted  []*Task       // owned already, and so first in line

	backlog    bool // the store may have tasks for this queue
	claiming   bool
	claimsTurn bool // closures and claims take turns, so that neither starves the other
}

// queue returns the named queue, which lasts until it falls idle.
func (s *Scheduler) queue(name string) *queue {
	if name == DefaultQueue && s.main != nil {
		return s.main
	}
	q := s.queues[name]
	if q == nil {
		q = &queue{s: s, name: name, limit: cmp.Or(s.opts.Queues[name], s.opts.MaxConcurrent)}
		s.queues[name] = q
	}
	return q
}

func (s *Scheduler) serves(queue string) bool { return s.opts.Queues[queue] >= 0 }

func (q *queue) wantsClaim() bool { return q.backlog && !q.claiming }

// rouse starts a worker if there is something for one to do, and drops the queue if it is idle.
func (q *queue) rouse() {
	work := len(q.granted) > 0 || q.ready.len > 0 || q.wantsClaim()
	switch {
	case q.starting:
	case work && q.busy < q.limit && q.s.base != nil:
		q.starting = true
		q.s.workers++
		go q.work(nil)
	case !work && q.busy+q.unsaved == 0 && !q.claiming && q != q.s.main && q.s.queues[q.name] == q:
		delete(q.s.queues, q.name)
	}
}

// work runs attempts until none is left. last is one that has ended on another goroutine.
func (q *queue) work(last *Task) {
	defer func() {
		if last != nil { // its handler called runtime.Goexit
			go q.work(last)
		}
	}()
	for {
		t := last
		last = nil
		if last = q.next(t); last == nil {
			return
		}
		safe.Do(last.run, last.ran)
	}
}

// next records how the worker's last attempt ended, and returns its next one, or nil if it should
// leave. For a closure both take one hold of the mutex.
func (q *queue) next(last *Task) *Task {
	s := q.s
	var outcome event
	if last != nil {
		last.outcome(&outcome)
	}
	now := s.clock.Now()
	s.lockSoon()
	if last == nil {
		q.starting = false
	} else {
		now = q.vacate(last, &outcome, now)
	}
	t := q.take(now)
	if t == nil && last != nil && !q.starting && !s.halted {
		// Whoever awaited that task may be about to submit another. Yielding to them first, as the
		// worker that is on its way, saves a new goroutine for each task.
		q.starting = true
		s.unlock()
		runtime.Gosched()
		return q.next(nil)
	}
	if t == nil {
		s.workers--
	}
	q.rouse()
	s.unlock()
	return t
}

// vacate frees the slot of an attempt that has ended, and returns the time. It releases the mutex
// while it writes to the store.
func (q *queue) vacate(t *Task, outcome *event, now time.Time) time.Time {
	s := q.s
	switch {
	case t.stored == nil:
		t.leave(outcome, now)
	case s.store.own == nil && outcome.verb == complete && q.handOver(t):
	default:
		s.unlock()
		t.store(outcome)
		now = s.clock.Now()
		s.lockSoon()
		t.leave(outcome, now)
	}
	q.busy--
	return now
}

// take fills a slot, if it can. It releases the mutex while it claims from the store.
func (q *queue) take(now time.Time) *Task {
	for q.busy < q.limit {
		var t *Task
		switch {
		case len(q.granted) > 0:
			t, q.granted[0] = q.granted[0], nil
			q.granted = q.granted[1:]
		case q.wantsClaim() && (q.claimsTurn || q.ready.len == 0):
			q.claimsTurn = false
			q.claim()
			now = q.s.clock.Now()
		case q.ready.len > 0:
			q.claimsTurn = true
			t = q.s.closures.start(q.ready.first().item, now)
		default:
			return nil
		}
		if t != nil {
			q.busy++
			return t
		}
	}
	return nil
}

// lastCall runs as stopping begins. A task in memory that has a free slot is as good as started, so
// a drain lets it run: its fate should not hang on how soon a worker got the processor.
func (q *queue) lastCall(now time.Time) {
	s := q.s
	draining := s.base != nil && s.life.Phase() == lifecycle.Draining
	for draining && q.ready.len > 0 && q.busy+len(q.granted) < q.limit {
		if t := s.closures.start(q.ready.first().item, now); t != nil {
			q.granted = append(q.granted, t)
		}
	}
	q.backlog = q.backlog && draining && s.store.own != nil && (q.claiming || q.busy+len(q.granted) < q.limit)
}
