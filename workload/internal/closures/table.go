// Package closures holds the tasks that are Go functions. They follow the same rules as stored tasks,
// but are changed in place, and get none of the features that need a store.
package closures

import (
	"maps"
	"sync"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/pqueue"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/alarm"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/pool"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

// Config is the argument of [New].
type Config struct {
	Host      *attempt.Host
	IDs       *taskid.Source
	Pool      *pool.Pool
	Capacity  *capacity.Counter
	Telemetry *telemetry.Telemetry
	Retention Retention

	// OnChange is told of each change to a closure that someone has looked up. It runs under the table's lock.
	OnChange func(driver.TaskID)
}

// Body is a closure's function, and whoever waits for it. But for Run, its methods are called under
// the table's lock.
type Body interface {
	attempt.Body

	// OnFinishedOrRetried says that the task has finished, or has been queued again by a Retry.
	OnFinishedOrRetried(r *driver.Record)

	// Forget says that the function will not run again, and returns the size of the result that stays.
	Forget() (bytes int)
}

// Audience is who hears of a closure's failure.
type Audience uint8

// The audiences.
const (
	Log      Audience = iota
	Awaiter           // whoever has its handle
	Consumer          // of its stream, who leaves when it ends
)

// Table is safe for concurrent use. Its entries are reused, so their number stays within the limits on
// unfinished and retained closures.
type Table struct {
	config Config
	epoch  time.Time // timers are ranked from here, on the monotonic clock
	alarm  *alarm.Alarm

	mu          sync.Mutex
	entries     []*closure
	free        []*closure
	keys        map[driver.Key]*closure
	timers      pqueue.Queue[closure]
	finished    finished
	shortcuts   []*closure            // the entries that may be on the shortcut
	replayAt    time.Time             // the earliest of their deadlines, or zero
	halted      bool                  // nothing more is accepted, and nothing waits for a later time
	stopped     bool                  // and nothing more starts
	unrun       map[driver.Reason]int // see Unrun
	transitions []transition          // to report once the lock is released
}

type closure struct {
	driver.Record // ID is empty until someone has looked the closure up; State is zero in a free entry, and on the shortcut

	table     *Table
	ref       taskid.Ref
	submitted submitted
	shortcut  shortcut
	body      Body
	values    attempt.Values
	audience  Audience
	attempt   *attempt.Attempt // until that has ended, whatever the state
	abandoned bool             // an attempt was, and may yet use the body

	ticket   pool.Ticket
	inPool   bool // from when it joins a queue until it is taken out, or Run has been called
	inTimers pqueue.Link[closure]
	retained retained
}

// submitted is what a closure was submitted with. It does not change, so a worker may read it without the lock.
type submitted struct {
	shape
	at       time.Time
	deadline time.Time // if it is to run at once; zero for none
}

type transition struct {
	from    driver.State
	record  driver.Record
	awaited bool
}

// New returns an empty table.
func New(config Config) *Table {
	t := &Table{config: config, epoch: config.Host.Clock.Now(), keys: map[driver.Key]*closure{}, unrun: map[driver.Reason]int{}}
	t.alarm = alarm.New(config.Host.Clock, t.applyTimers)
	return t
}

func (t *Table) now() time.Time { return t.config.Host.Clock.Now() }

// nowAfter is now for a caller who has an earlier reading. It reads one of the system's clocks and not two.
func (t *Table) nowAfter(earlier time.Time) time.Time {
	return earlier.Add(t.config.Host.Clock.Since(earlier))
}

// lock is mu.Lock for the path of every closure. A sync.Mutex parks at once when other goroutines are
// runnable, which costs far more than the wait for a holder who is about to leave. This saves about
// a tenth of the time for each closure.
func (t *Table) lock() {
	for range 1000 {
		if t.mu.TryLock() {
			return
		}
	}
	t.mu.Lock()
}

// unlockAndReport releases the lock, and then logs what has happened under it.
func (t *Table) unlockAndReport() {
	transitions := t.transitions
	t.transitions = nil
	t.mu.Unlock()
	for i := range transitions {
		t.config.Telemetry.Transition(transitions[i].from, &transitions[i].record, transitions[i].awaited)
	}
}

// Submission is a new closure.
type Submission struct {
	Name, Queue, Key string
	Priority         int
	RunAt            time.Time
	Spec             *driver.Spec

	Body     Body
	Values   attempt.Values
	Audience Audience

	// NeedsRecord says that the body wants more than the state from the record that it is given.
	NeedsRecord bool

	// Ref receives the closure's reference before it can run, or that of its key's holder.
	Ref *taskid.Ref
}

// Submit accepts a closure, for which the caller may have taken room. If another holds its key, it
// returns that one's body. Otherwise, without room, it returns [capacity.ErrOverloaded].
func (t *Table) Submit(s *Submission, hasCapacity bool) (holder Body, err error) {
	now, takesShortcut := t.now(), t.allowsShortcut(s)
	submitted := submitted{shape: shape{s.Name, s.Queue, s.Spec, s.Priority}, at: now}
	if s.Spec.Deadline > 0 {
		submitted.deadline = now.Add(s.Spec.Deadline)
	}
	t.lock()
	defer t.unlockAndReport()
	if t.halted {
		return nil, belfry.ErrStopped
	}
	if c := t.holderLocked(driver.Key{Kind: s.Name, Key: s.Key}, now); c != nil {
		*s.Ref = c.ref
		return c.body, nil
	}
	if !hasCapacity {
		return nil, capacity.ErrOverloaded
	}

	c := t.newEntryLocked(now)
	c.submitted, c.body, c.values, c.audience = submitted, s.Body, s.Values, s.Audience
	*s.Ref = c.ref
	if takesShortcut {
		t.queueOnShortcutLocked(c)
		return nil, nil
	}
	c.Key = s.Key
	if !s.RunAt.IsZero() {
		c.RunAt = now.Add(s.RunAt.Sub(now)) // onto the monotonic clock, with the other times
	}
	t.acceptLocked(c)
	return nil, nil
}

func (t *Table) acceptLocked(c *closure) {
	s := &c.submitted
	c.Kind, c.Queue, c.Priority, c.Spec = s.kind, s.queue, s.priority, s.spec
	_ = t.applyLocked(c, &rules.Command{Verb: rules.Accept}, s.at) // no rule refuses that
}

func (t *Table) holderLocked(key driver.Key, now time.Time) *closure {
	if key.Key == "" {
		return nil
	}
	t.dropExpiredLocked(now)
	if c := t.keys[key]; c != nil {
		t.catchUpLocked(c, now)
	}
	return t.keys[key]
}

func (t *Table) newEntryLocked(now time.Time) *closure {
	if len(t.free) == 0 {
		c := &closure{table: t, ref: taskid.Ref{Index: len(t.entries)}}
		c.shortcut.run.Store(offShortcut)
		t.entries, t.free = append(t.entries, c), append(t.free, c)
	}
	c := t.free[len(t.free)-1]
	t.free = t.free[:len(t.free)-1]
	c.ref.Serial = t.config.IDs.Serials(1, now)
	return c
}

func (t *Table) idLocked(c *closure) driver.TaskID {
	if c.ID == "" {
		c.ID = t.config.IDs.Closure(c.ref)
	}
	return c.ID
}

// catchUpLocked applies the passing of time, so that nothing depends on the alarm's having rung.
func (t *Table) catchUpLocked(c *closure, now time.Time) {
	if rules.IsDue(&c.Record, now) {
		_ = t.applyLocked(c, &rules.Command{Verb: rules.Tick}, now) // it is due
	}
}

// applyLocked takes a closure through a command, and does what follows from its new state.
func (t *Table) applyLocked(c *closure, command *rules.Command, now time.Time) error {
	from, wakeAt, keyHold := c.State, c.WakeAt, c.KeyHold
	if err := rules.Apply(&c.Record, command, now); err != nil {
		return err
	}
	if t.cannotRunLocked(c) {
		t.unrun[c.Reason]++
		_ = rules.Apply(&c.Record, &cancelByStop, now) // it is queued
	}
	t.updatePoolLocked(c, now)
	if c.WakeAt != wakeAt {
		t.updateTimersLocked(c)
	}
	if c.KeyHold != keyHold {
		t.updateKeysLocked(c)
	}
	if c.ID != "" {
		t.config.OnChange(c.ID)
	}
	if c.attempt != nil && command.Verb == rules.Cancel {
		c.attempt.Interrupt(rules.ErrCanceled)
	}
	if c.attempt != nil && command.Verb == rules.Tick {
		c.attempt.Expire(c.Deadline)
	}
	if t.config.Telemetry.Reports(from, &c.Record) {
		t.noteTransitionLocked(from, c)
	}
	if from.Terminal() != c.State.Terminal() {
		if c.State.Terminal() {
			t.config.Capacity.Free(1)
		}
		c.body.OnFinishedOrRetried(&c.Record)
	}
	t.retainIfDoneLocked(c)
	return nil
}

var cancelByStop = rules.Command{Verb: rules.Cancel, Failure: rules.Stopped}

// cannotRunLocked reports whether stopping leaves a queued closure no way to run. A drain still runs those
// that are due.
func (t *Table) cannotRunLocked(c *closure) bool {
	return c.State == driver.Queued && (t.stopped || t.halted && c.Reason != driver.Ready)
}

// noteTransitionLocked is apart from applyLocked so that the record's copy does not deepen that one's
// stack frame past what a new goroutine starts with.
func (t *Table) noteTransitionLocked(from driver.State, c *closure) {
	t.idLocked(c)
	t.transitions = append(t.transitions, transition{from, c.Record, c.audience != Log})
}

// updatePoolLocked keeps a closure in its queue for as long as it is ready.
func (t *Table) updatePoolLocked(c *closure, now time.Time) {
	switch ready := c.Reason == driver.Ready; {
	case ready && !c.inPool:
		if c.Token == 0 && c.RunAt.IsZero() {
			c.Rank = c.ref.Serial
		} else if c.Rank == 0 {
			c.Rank = t.config.IDs.Serials(1, now)
		}
		c.inPool = true
		t.config.Pool.Add(c.Queue, &c.ticket, c, c.Priority, c.Rank)
	case !ready && c.inPool:
		c.inPool = !t.config.Pool.Remove(&c.ticket)
	}
}

func (t *Table) updateTimersLocked(c *closure) {
	t.timers.Remove(&c.inTimers)
	if c.WakeAt.IsZero() {
		return
	}
	t.timers.Push(c, &c.inTimers, pqueue.Rank{Major: int64(c.WakeAt.Sub(t.epoch)), Minor: c.ref.Serial})
	if t.timers.First() == c {
		t.alarm.Set(c.WakeAt)
	}
}

func (t *Table) updateKeysLocked(c *closure) {
	key := driver.Key{Kind: c.Kind, Key: c.Key}
	if c.KeyHold == driver.KeyFree {
		delete(t.keys, key)
	} else {
		t.keys[key] = c
	}
}

// applyTimers is the alarm's ring.
func (t *Table) applyTimers() {
	t.mu.Lock()
	defer t.unlockAndReport()
	t.replayAllLocked()
	now := t.now()
	for c := t.timers.First(); c != nil; c = t.timers.First() {
		if !rules.IsDue(&c.Record, now) {
			t.alarm.Set(c.WakeAt)
			return
		}
		t.catchUpLocked(c, now)
	}
}

// Halt refuses new closures, and cancels those that wait for a later time. If drain is set, those that
// are due still run. Otherwise they are cancelled too.
func (t *Table) Halt(drain bool) {
	now := t.now()
	t.mu.Lock()
	defer t.unlockAndReport()
	t.replayAllLocked()
	t.halted, t.stopped = true, t.stopped || !drain
	for _, c := range t.entries {
		t.catchUpLocked(c, now)
		if t.cannotRunLocked(c) {
			t.unrun[c.Reason]++
			_ = t.applyLocked(c, &cancelByStop, now) // it is queued
		}
	}
}

// Close stops the alarm. A closure that is still out on a caller's lease can no longer be timed, so it
// ends here.
func (t *Table) Close() {
	t.alarm.Stop()
	t.Halt(false)
	now := t.now()
	t.mu.Lock()
	defer t.unlockAndReport()
	for _, c := range t.entries {
		if c.State == driver.Running {
			t.unrun[0]++
			_ = t.applyLocked(c, &rules.Command{Verb: rules.Fail, Failure: rules.Stopped, Owner: c.Owner, Token: c.Token}, now) // Halt saw the lease live
		}
	}
}

// Unrun returns how many closures stopping has cancelled before they could run, by the reason for which they
// waited. Those that were out on a caller's lease have none.
func (t *Table) Unrun() map[driver.Reason]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.unrun)
}
