package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
)

// closures holds the tasks that are functions. They follow the same rules as stored tasks, but are
// changed in place under the scheduler's mutex, which all these methods need.
//
// The table grows to MaxTasks plus MaxRetained entries, and then reuses them.
type closures struct {
	s        *Scheduler
	epoch    time.Time // wake-up times are ranked from here, on the monotonic clock
	all      []*closure
	free     []*closure
	keys     map[taskKey]*closure
	waking   heap[closure]
	alarm    alarm
	closed   bool
	retired  closure // the head of a ring of finished closures, oldest next
	retained int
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

	inReady, inWaking int
	prev, next        *closure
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
	cs.retired.prev, cs.retired.next = &cs.retired, &cs.retired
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
	c := cs.all[place]
	if c.State == 0 || cs.id(c) != id {
		return nil
	}
	if cs.catchUp(c, now); c.State == 0 {
		return nil
	}
	return c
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
	cs.unretire(c)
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
	cs.line(c)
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
		t.suspect(c.Deadline)
	}
	if s.tel.cares(from, &c.Record, notes) {
		cs.id(c)
		s.news = append(s.news, news{Record: c.Record, before: notes, role: c.role})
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

// line keeps the closure in its queue's line for as long as it is ready.
func (cs *closures) line(c *closure) {
	switch q := c.queue; {
	case c.Ready && q == nil:
		c.queue = cs.s.queue(c.Queue)
		c.queue.ready.push(c, &c.inReady, turn(c.Priority, c.serial))
		c.queue.rouse()
	case !c.Ready && q != nil:
		q.ready.remove(&c.inReady)
		if c.queue = nil; c.State != Running || !c.ExpiresAt.IsZero() {
			q.rouse() // no worker has taken it, so the queue may be idle
		}
	}
}

func (cs *closures) arm() {
	if len(cs.waking) > 0 && !cs.closed {
		cs.alarm.set(cs.waking[0].item.WakeAt)
	}
}

// wake is the alarm's ring, and takes the mutex itself.
func (cs *closures) wake() {
	cs.s.mu.Lock()
	defer cs.s.unlock()
	now := cs.s.clock.Now()
	for len(cs.waking) > 0 && cs.waking[0].item.due(now) {
		cs.catchUp(cs.waking[0].item, now)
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

// retire keeps a finished closure's status, and lets go of what that does not need.
func (cs *closures) retire(c *closure) {
	if c.State == Completed || c.role == streamed {
		if c.values = nil; c.Key == "" {
			c.body = nil
		}
	}
	c.prev, c.next = cs.retired.prev, &cs.retired
	c.prev.next, c.next.prev = c, c
	if cs.retained++; cs.retained > cs.s.opts.MaxRetained {
		cs.drop(cs.retired.next)
	}
}

func (cs *closures) unretire(c *closure) {
	c.prev.next, c.next.prev = c.next, c.prev
	cs.retained--
}

// expire drops what is older than Retention.
func (cs *closures) expire(now time.Time) {
	for cs.retained > 0 && now.Sub(cs.retired.next.FinishedAt) > cs.s.opts.Retention {
		cs.drop(cs.retired.next)
	}
}

func (cs *closures) drop(c *closure) {
	cs.unretire(c)
	if c.Key != "" {
		delete(cs.keys, taskKey{c.Kind, c.Key})
	}
	*c = closure{ref: ref{place: c.place}}
	cs.free = append(cs.free, c)
}

func (cs *closures) count(into map[Count]int, now time.Time) {
	cs.expire(now)
	for _, c := range cs.all {
		if c.State != 0 {
			into[c.group()]++
		}
	}
}

// list returns the newest closures that match f, newest first.
func (cs *closures) list(f Filter, now time.Time) []Record {
	cs.expire(now)
	before := f.Before.serial()
	var newest heap[closure]
	var at int // nothing is removed from the middle
	for _, c := range cs.all {
		if !f.matches(&c.Record) || f.Before != "" && (c.serial > before || c.serial == before && cs.id(c) >= f.Before) {
			continue
		}
		if newest.push(c, &at, rank{major: c.serial}); len(newest) > f.Limit {
			newest.pop()
		}
	}
	var records []Record
	for len(newest) > 0 {
		c := newest.pop()
		cs.id(c)
		records = append(records, c.Record)
	}
	slices.Reverse(records)
	return records
}
