// Package waits lets callers follow a task until it gets somewhere, and refuses a handler's wait that
// could never end.
package waits

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/alarm"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/capacity"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/pool"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// Config is the argument of [New].
type Config struct {
	Host     *attempt.Host
	Client   *client.Client
	Pool     *pool.Pool
	Capacity *capacity.Counter

	Read func(context.Context, driver.TaskID) (*driver.Record, error) // a closure or a stored task
	Runs func(driver.Source) bool                                     // whether this process handles those stored tasks

	// WaitingQueues returns the queues in which tasks that take room wait, and could start.
	WaitingQueues func() []string

	Shared       bool // other processes may run the stored tasks
	LosesNotices bool
	PollInterval time.Duration
	Lease        time.Duration
}

// Waits is safe for concurrent use. Under its lock it calls only the pool.
type Waits struct {
	config   Config
	recent   recentNotices
	watching atomic.Int64 // so that a notice takes no lock while nobody waits

	mu        sync.Mutex
	byTask    sets[driver.TaskID]
	parked    parked
	signalAll *time.Timer // set while a signal to all is on its way
}

// wait is one caller's wait for a task to change, or for room.
type wait struct {
	id      driver.TaskID
	changed alarm.Signal

	// Of a wait for only the result: see result.go.
	onlyResult   bool
	submitted    Moment
	hasStarted   atomic.Bool                   // in this process
	isCompleting bool                          // this process is writing the completion; guarded by the lock
	completed    atomic.Pointer[driver.Record] // as this process has written it

	// Of a wait by a handler.
	handler     *attempt.Attempt
	handlerID   driver.TaskID
	needsSlot   string  // the queue in which the awaited task needs a slot of this process, if it does
	limits      []limit // under which the awaited task needs a place
	usedUp      string  // the name of the one among those that endless waits have used up
	forCapacity bool
	freed       int64 // what Capacity.Freed said when the wait for room was found fruitless
}

// sets has a set of waits for each key that has any.
type sets[K comparable] map[K]map[*wait]bool

func (s sets[K]) add(key K, w *wait) {
	if s[key] == nil {
		s[key] = map[*wait]bool{}
	}
	s[key][w] = true
}

func (s sets[K]) remove(key K, w *wait) {
	delete(s[key], w)
	if len(s[key]) == 0 {
		delete(s, key)
	}
}

// New returns a Waits that nobody waits in.
func New(config Config) *Waits {
	return &Waits{config: config, byTask: sets[driver.TaskID]{}, parked: parked{sets[driver.TaskID]{}, sets[string]{}}}
}

// Notice wakes those who follow the tasks that a notice names.
func (ws *Waits) Notice(n driver.Notice) {
	ws.recent.observe(&n)
	if ws.watching.Load() == 0 {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, id := range n.Changed {
		ws.signalLocked(id)
	}
	if (n.ManyChanged || n.Missed) && ws.signalAll == nil {
		// Every wait will read its task, so the more there are, the less often.
		ws.signalAll = time.AfterFunc(time.Duration(len(ws.byTask))*50*time.Microsecond, ws.SignalAll)
	}
}

// Signal wakes those who follow a task.
func (ws *Waits) Signal(id driver.TaskID) {
	if ws.watching.Load() > 0 {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		ws.signalLocked(id)
	}
}

// SignalAll wakes everyone, to read again.
func (ws *Waits) SignalAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.signalAll = nil
	for id := range ws.byTask {
		ws.signalLocked(id)
	}
}

func (ws *Waits) signalLocked(id driver.TaskID) {
	for w := range ws.byTask[id] {
		if !w.isCompleting {
			ws.wakeLocked(w)
		}
	}
}

func (ws *Waits) wakeLocked(w *wait) {
	ws.parked.remove(w)
	w.changed.Send()
}

func (ws *Waits) newWait(ctx context.Context) *wait {
	w := &wait{changed: alarm.NewSignal(), handler: ws.config.Host.Of(ctx)}
	if w.handler != nil {
		w.handlerID = w.handler.ID()
	}
	return w
}

func (ws *Waits) watch(w *wait) (stop func()) {
	ws.watching.Add(1)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byTask.add(w.id, w)
	return func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		ws.byTask.remove(w.id, w)
		ws.watching.Add(-1)
	}
}

// Changes returns a channel that receives when a notice names a task, until stop is called.
func (ws *Waits) Changes(id driver.TaskID) (changed alarm.Signal, stop func()) {
	w := &wait{id: id, changed: alarm.NewSignal()}
	return w.changed, ws.watch(w)
}

var errNotStarted = errors.New("the task is still queued: no started scheduler handles its kind and has a free slot, or its queue is paused")

// Follow shows each reading of a task to more, until that returns false. It reads again when told of a
// change, when the task is due, and at each poll, and it waits out a failing store.
func (ws *Waits) Follow(ctx context.Context, id driver.TaskID, more func(*driver.Record) bool) error {
	return ws.follow(ctx, ws.newWait(ctx), id, more)
}

func (ws *Waits) follow(ctx context.Context, w *wait, id driver.TaskID, more func(*driver.Record) bool) error {
	w.id = id
	if taskid.IsStored(id) {
		ws.config.Client.Listen()
	}
	defer ws.watch(w)()

	ws.awaitNews(ctx, w)
	var failure, waiting error // why the wait has gone on
	for polls := 0; ; polls++ {
		phase := ws.config.Host.Life.Phase()
		r, err := ws.read(ctx, w)
		if w.hasStarted.Load() {
			waiting = nil
		}
		switch {
		case err != nil && ctx.Err() != nil && cmp.Or(failure, waiting) != nil:
			return lifecycle.Because(err, cmp.Or(failure, waiting))
		case client.IsTransient(err) && phase != lifecycle.Stopped:
			failure, r = err, nil
		case err != nil:
			return err
		case !more(r):
			return nil
		case r.State == driver.Queued && phase > lifecycle.Running && ws.givesUp(w, r, phase):
			return fmt.Errorf("%w: task %q will not start", belfry.ErrStopped, r.Kind)
		default:
			failure, waiting = nil, nil
			if r.Reason == driver.Ready && r.Attempt == 0 {
				waiting = errNotStarted
			}
			if err := ws.parkOn(ctx, w, r); err != nil {
				return err
			}
		}
		ws.sleep(ctx, w, ws.untilNextRead(id, r, polls))
		ws.unpark(w)
	}
}

// untilNextRead returns how long to rely on notices, or 0 for ever. r is nil if the last read failed.
func (ws *Waits) untilNextRead(id driver.TaskID, r *driver.Record, polls int) (d time.Duration) {
	if !taskid.IsStored(id) {
		return 0
	}
	// No store announces another process's claim. The first polls come sooner, since notices may not be arriving.
	stopsListening := ws.config.Host.Life.Phase() > lifecycle.Running
	if r == nil || ws.config.LosesNotices || stopsListening || ws.config.Shared && r.Reason == driver.Ready {
		d = max(ws.config.PollInterval>>max(4-polls, 0), 1)
	}
	if r == nil || r.WakeAt.IsZero() {
		return d
	}
	if left := r.WakeAt.Sub(ws.config.Client.Now()); d == 0 || left > 0 && left < d {
		return max(left, 1)
	}
	return d
}

func (ws *Waits) sleep(ctx context.Context, w *wait, d time.Duration) {
	var passed <-chan time.Time
	if d > 0 {
		timer := ws.config.Host.Clock.NewTimer(d)
		defer timer.Stop()
		passed = timer.Chan()
	}
	select {
	case <-ctx.Done():
	case <-w.changed:
	case <-passed:
	}
}

// givesUp reports whether a wait for a queued task should end, now that this process is stopping.
func (ws *Waits) givesUp(w *wait, r *driver.Record, phase lifecycle.Phase) bool {
	if ws.isShared(r) {
		// Only a handler that will be handed back gives up, once no other process has come for the task.
		return w.handler != nil && taskid.IsStored(w.handlerID) && !w.handler.Spec.AtMostOnce &&
			ws.isPassedOver(r, 4*ws.config.PollInterval)
	}
	drainRunsIt := phase == lifecycle.Draining && (r.Reason == driver.Ready || r.Reason == driver.Held) && ws.runsHere(r)
	return phase == lifecycle.Stopped || w.handler != nil && !drainRunsIt
}

func (ws *Waits) isShared(r *driver.Record) bool { return ws.config.Shared && taskid.IsStored(r.ID) }

func (ws *Waits) runsHere(r *driver.Record) bool {
	return !taskid.IsStored(r.ID) || ws.config.Runs(driver.Source{Kind: r.Kind, Queue: r.Queue})
}

// isPassedOver reports whether a task has been ready for d, and nobody has taken it.
func (ws *Waits) isPassedOver(r *driver.Record, d time.Duration) bool {
	return r.Reason == driver.Ready && ws.config.Client.Now().Sub(r.DueAt()) >= d
}
