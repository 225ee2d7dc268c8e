package waits

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// A handler keeps its slot while it waits for another task. So each such wait is parked, and refused if
// it closes a circle: one in which every handler waits for another of them, or for a task that needs one
// of their slots. Lending the slot out instead would break the limit on executions.
//
// A wait is parked only while what it last read is current: a signal unparks it.

// parked is the parked waits, by the task and by the queue of their handlers. The lock of Waits guards it.
type parked struct {
	byHandler sets[driver.TaskID]
	byQueue   sets[string]
}

func (p parked) add(w *wait) {
	p.byHandler.add(w.handlerID, w)
	p.byQueue.add(w.handler.Queue, w)
}

func (p parked) remove(w *wait) {
	if w.handler != nil {
		p.byHandler.remove(w.handlerID, w)
		p.byQueue.remove(w.handler.Queue, w)
	}
}

// parkOn parks a handler's wait for r, or returns [rules.ErrDeadlock].
func (ws *Waits) parkOn(ctx context.Context, w *wait, r *driver.Record) error {
	if w.handler == nil {
		return nil
	}
	// Other processes, which may be busy, get a lease's length to take the task.
	onlyHere := !ws.isShared(r) || ws.isPassedOver(r, ws.config.Lease)
	needsSlot := ""
	if r.State == driver.Queued && onlyHere && ws.runsHere(r) {
		needsSlot = r.Queue
	}
	limits := ws.limitsOn(ctx, r)

	ws.mu.Lock()
	defer ws.mu.Unlock()
	w.needsSlot, w.limits, w.usedUp = needsSlot, limits, ""
	switch {
	case len(w.changed) > 0 || ws.tryParkLocked(w, nil):
		return nil
	case w.usedUp != "":
		return fmt.Errorf("%w: task %q waits for task %q, but handlers that wait hold every place under Limits.%s of queue %q: "+
			"give the awaited task another Queue", rules.ErrDeadlock, w.handler.Kind, r.Kind, w.usedUp, r.Queue)
	case needsSlot == "":
		return fmt.Errorf("%w: task %q waits for task %q, which cannot finish before it does: "+
			"let one of them go on without the other, or give the tasks that they wait for another Queue", rules.ErrDeadlock, w.handler.Kind, r.Kind)
	}
	return fmt.Errorf("%w: task %q waits for task %q, but every slot of queue %q is held by a handler that waits: "+
		"give the awaited task another Queue, or raise Options.MaxConcurrent", rules.ErrDeadlock, w.handler.Kind, r.Kind, r.Queue)
}

// limit is one of a queue's limits on the tasks that run at once.
type limit struct {
	name             string // of its field in workload.Limits
	queue, partition string // no partition for the limit on the whole queue
	places           int
}

// limitsOn returns the limits that bind a task which has yet to start.
func (ws *Waits) limitsOn(ctx context.Context, r *driver.Record) (all []limit) {
	if r.State != driver.Queued || !taskid.IsStored(r.ID) {
		return nil
	}
	set, _ := queues.LimitsOf(ctx, ws.config.Client, r.Queue) // after an error, the next poll asks again
	if set.Concurrency > 0 {
		all = append(all, limit{"Concurrency", r.Queue, "", set.Concurrency})
	}
	switch {
	case r.Partition == "":
	case set.Ordered:
		all = append(all, limit{"Ordered", r.Queue, r.Partition, 1})
	case set.PartitionConcurrency > 0:
		all = append(all, limit{"PartitionConcurrency", r.Queue, r.Partition, set.PartitionConcurrency})
	}
	return all
}

// CheckCapacityWait watches over a handler's wait for room. It returns nil when ctx ends, or an error if the
// wait can never end.
func (ws *Waits) CheckCapacityWait(ctx context.Context) error {
	w := ws.newWait(ctx)
	w.forCapacity, w.needsSlot = true, w.handler.Queue
	defer ws.unpark(w)
	for findings := 0; findings < 2; { // a task that is just starting or ending is seen by neither the store nor the pool
		freed := ws.config.Capacity.Freed()
		if clocks.Sleep(ctx, ws.config.Host.Clock, time.Second) != nil {
			return nil
		}
		queues := ws.config.WaitingQueues()
		ws.mu.Lock()
		ws.parked.remove(w)
		w.freed = freed
		findings++
		if ws.tryParkLocked(w, queues) {
			findings = 0
		}
		ws.mu.Unlock()
	}
	return fmt.Errorf("%w: task %q waits for room, but every slot of queue %q is held by a handler that waits: "+
		"give the new tasks another Queue, or raise Options.MaxTasks", rules.ErrDeadlock, w.handler.Kind, w.needsSlot)
}

// tryParkLocked parks a wait, unless that would be a deadlock. waitingQueues is known only to a wait for
// room, so only such a wait finds a circle that goes through one.
func (ws *Waits) tryParkLocked(w *wait, waitingQueues []string) bool {
	ws.parked.add(w)
	search := search{Waits: ws, forCapacity: w.forCapacity, waitingQueues: waitingQueues, endless: map[*wait]bool{}, jammed: map[string]bool{}}
	if search.isEndless(w) {
		ws.parked.remove(w)
		return false
	}
	return true
}

func (ws *Waits) unpark(w *wait) {
	if w.handler != nil {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		ws.parked.remove(w)
	}
}

// search looks for a circle among the parked waits. What it meets a second time, it takes to be endless.
type search struct {
	*Waits
	forCapacity   bool
	waitingQueues []string

	endless map[*wait]bool
	jammed  map[string]bool
}

func (s *search) isEndless(w *wait) bool {
	if endless, ok := s.endless[w]; ok {
		return endless
	}
	s.endless[w] = true
	endless := false
	switch {
	case w.handler.Ended():
	case w.forCapacity:
		endless = s.forCapacity && w.freed == s.config.Capacity.Freed() && s.isJammed(w.needsSlot) && s.noCapacityWillFreeUp()
	case slices.ContainsFunc(w.limits, func(l limit) bool { return s.isUsedUp(l, w) }):
		endless = true
	case w.needsSlot != "":
		endless = s.isJammed(w.needsSlot)
	default:
		for other := range s.parked.byHandler[w.id] {
			endless = endless || s.isEndless(other)
		}
	}
	s.endless[w] = endless
	return endless
}

// isJammed reports whether every slot of a queue is held by a handler in an endless wait.
func (s *search) isJammed(queue string) bool {
	if jammed, ok := s.jammed[queue]; ok {
		return jammed
	}
	slots := s.config.Pool.Slots(queue)
	if len(s.parked.byQueue[queue]) < slots {
		return false
	}
	s.jammed[queue] = true
	s.jammed[queue] = s.slotsHeld(queue) == slots
	return s.jammed[queue]
}

// isUsedUp reports whether handlers in endless waits hold every place under a limit, and notes that in w.
func (s *search) isUsedUp(l limit, w *wait) bool {
	if len(s.parked.byQueue[l.queue]) < l.places {
		return false
	}
	handlers := map[*attempt.Attempt]bool{}
	for other := range s.parked.byQueue[l.queue] {
		holdsPlace := taskid.IsStored(other.handlerID) && (l.partition == "" || l.partition == other.handler.Partition)
		if holdsPlace && s.isEndless(other) {
			handlers[other.handler] = true
		}
	}
	if len(handlers) < l.places {
		return false
	}
	w.usedUp = l.name
	return true
}

// noCapacityWillFreeUp reports whether no running task can finish, and no waiting one can start.
func (s *search) noCapacityWillFreeUp() bool {
	for queue, running := range s.config.Pool.Usage() {
		if s.slotsHeld(queue) < running {
			return false
		}
	}
	return !slices.ContainsFunc(s.waitingQueues, func(queue string) bool { return !s.isJammed(queue) })
}

// slotsHeld counts the slots of a queue that handlers hold in endless waits.
func (s *search) slotsHeld(queue string) int {
	handlers := map[*attempt.Attempt]bool{}
	for w := range s.parked.byQueue[queue] {
		if s.isEndless(w) {
			handlers[w.handler] = true
		}
	}
	return len(handlers)
}
