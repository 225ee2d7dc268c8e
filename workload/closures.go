package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/belfry-go/belfry"
)

// closures holds the tasks that are functions. They follow the same rules as stored tasks, but are
// changed in place under the scheduler's mutex, which all these methods need.
//
// Entries are reused, so the table never has more than MaxTasks plus MaxRetained of them.
type closures struct {
	s       *Scheduler
	epoch   time.Time // wake-up times are ranked from here, on the monotonic clock
	all     []*closure
	free    []*closure
	keys    map[taskKey]*closure
	waking  line[closure]
	alarm   alarm
	closed  bool
	retired line[closure] // finished, oldest first
	briefs  briefs        // of those that finished and needed no entry
}

type closure struct {
	Record // ID is empty until someone has looked the closure up; State is zero in a free entry
	ref
	body    closureBody
	values  context.Context
	depth   uint8
	role    role
	queue   *queue // while it is in queue.ready
	attempt *Task  // until the handler returns, whatever the state

	inLine, inWaking link[closure] // the line is its queue's, or that of the retired
}

type closureBody interface {
	body
	settle(r *Record) // the task has finished, or has been revived
}

// role says who hears of a closure's failure.
type role uint8

const (
	unattended role = iota // the log
	awaited
	streamed
)

func (cs *closures) init(s *Scheduler) {
	cs.s, cs.epoch, cs.keys = s, s.clock.Now(), map[taskKey]*closure{}
	cs.alarm = alarm{clock: s.clock, ring: cs.wake}
}

// add returns a blank entry, for the caller to fill in and accept.
func (cs *closures) add(now time.Time) *closure {
	if len(cs.free) == 0 {
		cs.all = append(cs.all, &closure{ref: ref{place: len(cs.all)}})
		cs.free = append(cs.free, cs.all[len(cs.all)-1])
	}
	c := cs.free[len(cs.free)-1]
	cs.free = cs.free[:len(cs.free)-1]
	c.serial = cs.s.serials.take(1, now)
	return c
}

// find returns the closure with that ID, up to date, or nil.
func (cs *closures) find(id TaskID, now time.Time) *closure {
	cs.expire(now)
	place, ok := id.place()
	if !ok || place >= len(cs.all) {
		return nil
	}
	serial := id.serial()
	if c := cs.all[place]; c.serial == serial && cs.id(c) == id {
		if cs.catchUp(c, now); c.State != 0 {
			return c
		}
	}
	for b := range cs.briefs.newestFirst {
		if b.serial == serial && cs.s.closureID(b.ref) == id {
			return &closure{Record: cs.expand(b)}
		}
	}
	return nil
}

func (cs *closures) id(c *closure) TaskID {
	if c.ID == "" {
		c.ID = cs.s.closureID(c.ref)
	}
	return c.ID
}

func (cs *closures) catchUp(c *closure, now time.Time) {
	if c.due(now) {
		_ = cs.apply(c, &event{verb: tick}, now) // a tick cannot fail
	}
}

// start begins an attempt at a ready closure, unless its deadline has just passed.
func (cs *closures) start(c *closure, now time.Time) *Task {
	if now.Before(c.CreatedAt) { // the worker read the clock before it got the mutex
		now = c.CreatedAt
	}
	q := c.queue
	if cs.catchUp(c, now); !c.Ready || cs.apply(c, &event{verb: acquire, owner: cs.s.opts.Instance}, now) != nil {
		return nil
	}
	t := cs.s.newTask(&c.Record, q, c.body)
	t.ref, t.closure, t.values, t.depth, t.limit = c.ref, c, c.values, c.depth, c.Deadline
	c.attempt = t
	return t
}

// finish records the end of an attempt.
func (cs *closures) finish(c *closure, outcome *event, now time.Time) {
	c.attempt = nil
	if cs.apply(c, outcome, now) != nil && c.State.Terminal() {
		cs.retire(c) // it ended while the handler still ran
	}
}

// revive is an explicit Retry.
func (cs *closures) revive(c *closure, e *event, now time.Time) error {
	switch {
	case !c.State.Terminal() || c.State == Completed:
		return cs.apply(c, e, now) // which refuses
	case cs.s.halted:
		return belfry.ErrStopped
	case c.role == streamed:
		return fmt.Errorf("%w: it is a stream, whose consumer has left", ErrNotRetryable)
	case c.attempt != nil:
		return fmt.Errorf("%w: its handler has not returned", ErrNotRetryable)
	}
	if err := cs.s.room.follow(c.State, Queued); err != nil {
		return err
	}
	cs.retired.remove(&c.inLine)
	return cs.apply(c, e, now)
}

// apply steps the closure's record, and does what follows from its new state.
func (cs *closures) apply(c *closure, e *event, now time.Time) error {
	s, from, wakeAt, notes := cs.s, c.State, c.WakeAt, c.Notes
	if err := step(&c.Record, e, now); err != nil || from.Terminal() && c.State == from {
		return err
	}
	if s.halted && c.State == Queued {
		_ = step(&c.Record, &event{verb: cancel, problem: engineHalted}, now) // cancel cannot fail
	}
	cs.enqueue(c)
	if c.WakeAt != wakeAt {
		cs.waking.remove(&c.inWaking)
		if !c.WakeAt.IsZero() {
			cs.waking.push(c, &c.inWaking, rank{major: int64(c.WakeAt.Sub(cs.epoch))})
			cs.arm()
		}
	}
	if c.ID != "" {
		s.watchers.signal(c.ID)
	}
	if t := c.attempt; t != nil && e.verb == cancel {
		t.interrupt(ErrCanceled)
	} else if t != nil && e.verb == tick && t.watchdog == nil {
		t.watch(c.Deadline)
	}
	if s.tel.cares(from, &c.Record, notes) {
		cs.announce(c, notes)
	}
	if from.Terminal() != c.State.Terminal() {
		if c.State.Terminal() {
			_ = s.room.follow(from, c.State) // freeing cannot fail
		}
		c.body.settle(&c.Record)
	}
	if c.State.Terminal() && c.attempt == nil {
		cs.retire(c)
	}
	return nil
}

// announce is apart from apply so that a new worker's first stack is large enough for that.
func (cs *closures) announce(c *closure, before *Notes) {
	cs.id(c)
	cs.s.news = append(cs.s.news, news{Record: c.Record, before: before, role: c.role})
}

// enqueue keeps the closure in its queue's line for as long as it is ready.
func (cs *closures) enqueue(c *closure) {
	switch q := c.queue; {
	case c.Ready && q == nil:
		c.queue = cs.s.queue(c.Queue)
		c.queue.ready.push(c, &c.inLine, turn(c.Priority, c.serial))
		c.queue.rouse()
	case !c.Ready && q != nil:
		q.ready.remove(&c.inLine)
		if c.queue = nil; c.State != Running || !c.ExpiresAt.IsZero() {
			q.rouse() // no worker has taken it, so the queue may be idle
		}
	}
}

func (cs *closures) arm() {
	if cs.waking.len > 0 && !cs.closed {
		cs.alarm.set(cs.waking.first().item.WakeAt)
	}
}

// wake is the alarm's ring, and takes the mutex itself.
func (cs *closures) wake() {
	cs.s.mu.Lock()
	defer cs.s.unlock()
	now := cs.s.clock.Now()
	for cs.waking.len > 0 && cs.waking.first().item.due(now) {
		cs.catchUp(cs.waking.first().item, now)
	}
	cs.alarm.clear()
	cs.arm()
}

// close stops the alarm. A closure that is still out on a caller's lease can no longer be timed,
// so it ends here.
func (cs *closures) close(now time.Time) {
	cs.closed = true
	cs.alarm.clear()
	for _, c := range cs.all {
		if cs.catchUp(c, now); c.State == Running {
			_ = cs.apply(c, &event{verb: decline, owner: c.Owner, token: c.Token}, now) // the lease is live
		}
	}
}
