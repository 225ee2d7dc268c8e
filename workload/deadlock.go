package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
)

// A handler keeps its slot while it waits for another task. So each such wait is parked here, and
// refused if it closes a circle: one in which every handler waits for another of them, or for a task
// that needs one of their slots. Lending the slot out instead would break the limit on executions.
//
// A wait is parked only while what it last read is current: a signal unparks it.

// parkOn parks a handler's wait for r. If only this process can be counted on to run r, a slot here
// is part of what it waits for.
func (s *Scheduler) parkOn(w *watcher, r *Record, onlyHere bool) error {
	if w.task == nil {
		return nil
	}
	s.mu.Lock()
	defer s.unlock()
	w.queue = ""
	if r.State == Queued && onlyHere && s.serves(r.Queue) && (!r.ID.stored() || s.handlers[r.Kind] != nil) {
		w.queue = r.Queue
	}
	switch {
	case len(w.changed) > 0 || !s.park(w):
		return nil
	case w.queue == "":
		return fmt.Errorf("%w: task %q waits for task %q, which cannot finish before it does: "+
			"let one of them go on without the other, or give the tasks that they wait for another Queue", ErrDeadlock, w.task.kind, r.Kind)
	}
	return fmt.Errorf("%w: task %q waits for task %q, but every slot of queue %q is held by a handler that waits: "+
		"give the awaited task another Queue, or raise Options.MaxConcurrent", ErrDeadlock, w.task.kind, r.Kind, r.Queue)
}

// checkRoomWait returns when ctx ends, or with an error if t's wait for room can never end.
func (s *Scheduler) checkRoomWait(ctx context.Context, t *Task) error {
	w := &watcher{task: t, forRoom: true, queue: t.queue.name}
	defer s.unpark(w)
	for freed := s.room.freed.Load(); clocks.Sleep(ctx, s.clock, time.Second) == nil; freed = s.room.freed.Load() {
		s.unpark(w)
		s.mu.Lock()
		w.freed = freed
		deadlock := s.park(w)
		s.unlock()
		if deadlock {
			return fmt.Errorf("%w: task %q waits for room, but every slot of queue %q is held by a handler that waits: "+
				"give the new tasks another Queue, or raise Options.MaxTasks", ErrDeadlock, t.kind, w.queue)
		}
	}
	return nil
}

// park reports a deadlock, and then leaves w out. The caller holds the mutex.
func (s *Scheduler) park(w *watcher) (deadlock bool) {
	s.watchers.park(w)
	search := circle{s: s, seen: map[*watcher]bool{}, full: map[string]bool{}}
	if deadlock = search.endless(w); deadlock {
		s.watchers.unpark(w)
	}
	return deadlock
}

func (s *Scheduler) unpark(w *watcher) {
	if w.task != nil {
		s.mu.Lock()
		defer s.unlock()
		s.watchers.unpark(w)
	}
}

// circle searches the parked waits. What it meets a second time, it takes to be endless.
type circle struct {
	s    *Scheduler
	seen map[*watcher]bool
	full map[string]bool
}

func (c *circle) endless(w *watcher) bool {
	if endless, ok := c.seen[w]; ok {
		return endless
	}
	c.seen[w] = true
	switch {
	case w.task.left:
		c.seen[w] = false
	case w.forRoom:
		c.seen[w] = w.freed == c.s.room.freed.Load() && c.jammed(w.queue) && c.allWait() && c.noneCanStart()
	case w.queue != "":
		c.seen[w] = c.jammed(w.queue)
	default:
		c.seen[w] = slices.ContainsFunc(c.s.watchers.parked[w.id], c.endless)
	}
	return c.seen[w]
}

// jammed reports whether every slot of the queue is held by a handler in an endless wait.
func (c *circle) jammed(name string) bool {
	if jammed, ok := c.full[name]; ok {
		return jammed
	}
	q := c.s.queues[name]
	if q == nil || q.parked < q.limit {
		return false
	}
	c.full[name] = true
	c.full[name] = c.held(q) == q.limit
	return c.full[name]
}

// allWait reports whether no running task can finish, and so make room.
func (c *circle) allWait() bool {
	for _, q := range c.s.queues {
		if c.held(q) < q.busy {
			return false
		}
	}
	return true
}

// noneCanStart reports whether each task in memory that waits for its time will then find no slot.
func (c *circle) noneCanStart() bool {
	s := c.s
	for _, closure := range s.closures.all {
		if closure.State == Queued && !c.jammed(closure.Queue) {
			return false
		}
	}
	if s.store.own == nil {
		return true
	}
	counts, _ := s.store.own.Count(context.Background()) // memory does not fail
	return !slices.ContainsFunc(counts, func(n Count) bool {
		return n.State == Queued && s.handlers[n.Kind] != nil && s.serves(n.Queue) && !c.jammed(n.Queue)
	})
}

// held counts the slots of q that endless waits hold.
func (c *circle) held(q *queue) (slots int) {
	for _, waits := range c.s.watchers.parked {
		if waits[0].task.queue == q && slices.ContainsFunc(waits, c.endless) {
			slots++
		}
	}
	return slots
}
