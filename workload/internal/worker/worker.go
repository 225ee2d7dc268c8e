// Package worker runs stored tasks. A task's way through it is:
//
//	backlog.go   a notice says that its queue has tasks, and lists it for the next claim
//	claimer.go   the next claim is shared among the queues that have free slots
//	claim.go     it takes their tasks from the store, and hands them to the pool
//	leased.go    its handler runs, while its lease is renewed
//	saver.go     its outcome is written, in a batch with others
//
// pace.go slows the claims when the store falls behind, and ahead.go lets them take more than the free slots
// where tasks are quick. leases.go knows what this process holds, by the claim that brought it (grant.go).
// The next task of an ordered partition may skip the first three steps (direct.go).
package worker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/semaphore"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/alarm"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/pool"
	"github.com/belfry-go/belfry/workload/internal/queues"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
	"github.com/belfry-go/belfry/workload/internal/upkeep"
)

// Config is the argument of [New].
type Config struct {
	Host      *attempt.Host
	Client    *client.Client
	Pool      *pool.Pool
	Balancer  *queues.Balancer
	Upkeep    *upkeep.Upkeep
	Telemetry *telemetry.Telemetry

	// Lease is zero if the tasks cannot outlive this process, and so need no lease that expires.
	Lease time.Duration

	// InMemory says that the store answers at once and loses no notice, so that nothing need be polled.
	InMemory     bool
	PollInterval time.Duration

	// DrainsBacklog says that nobody else will run the store's tasks, so that a drain should.
	DrainsBacklog bool
}

// Worker is safe for concurrent use.
type Worker struct {
	Config

	handling sync.Mutex // held to replace handlers, which is never modified
	handlers atomic.Pointer[map[string]attempt.Body]

	backlog *backlog
	pace    *pace
	leases  *leases
	claimer *claimer
	saver   *saver

	uploadBytes *semaphore.Weighted // see upload.go

	askingAgain atomic.Int64 // direct claims whose replies were lost; no more are made meanwhile

	// These are for a drain that works off the backlog.
	storeChanged alarm.Signal // a task or a queue's settings were written
	awaitsRate   atomic.Bool
	workedOff    atomic.Bool

	started    atomic.Bool
	caughtUp   atomic.Pointer[time.Time] // see catchUpIfUnstarted
	working    context.Context           // ends when no more tasks will be claimed
	stopWork   context.CancelFunc
	notStopped context.Context // ends when a stop begins to cancel handlers
	stop       context.CancelFunc
	writing    context.Context // see writeContext
	endWriting context.CancelFunc
}

// New returns a worker that handles no kind, and has not been started.
func New(config Config) *Worker {
	w := &Worker{Config: config, pace: newPace(config.Host.Clock, config.Lease), uploadBytes: semaphore.NewWeighted(client.BatchBytes)}
	w.handlers.Store(&map[string]attempt.Body{})
	w.working, w.stopWork = context.WithCancel(context.Background())
	w.notStopped, w.stop = context.WithCancel(context.Background())
	w.writing, w.endWriting = lifecycle.Outlast(driver.Urgent(w.notStopped))
	w.backlog = newBacklog(config.Host.Clock)
	w.storeChanged = alarm.NewSignal()
	w.leases = newLeases(w)
	w.claimer = &claimer{Worker: w}
	w.saver = newSaver(w)
	return w
}

// Handle makes the worker run the tasks of a kind.
func (w *Worker) Handle(kind string, body attempt.Body) error {
	w.handling.Lock()
	handlers := maps.Clone(*w.handlers.Load())
	_, taken := handlers[kind]
	if !taken {
		handlers[kind] = body
		w.handlers.Store(&handlers)
	}
	w.handling.Unlock()
	if taken {
		return fmt.Errorf("workload: kind %q already has a handler", kind)
	}
	w.Upkeep.Notice(driver.Notice{Missed: true}) // some may be waiting already
	return nil
}

// Kinds returns the kinds that have handlers.
func (w *Worker) Kinds() []string { return slices.Sorted(maps.Keys(*w.handlers.Load())) }

// Runs reports whether this process would run the tasks of a source.
func (w *Worker) Runs(s driver.Source) bool {
	return (*w.handlers.Load())[s.Kind] != nil && w.Pool.Serves(s.Queue)
}

// Start begins claiming tasks, and doing the store's upkeep.
func (w *Worker) Start() {
	w.started.Store(true)
	w.Client.Listen()
	w.Pool.Go(w.claimer.run)
	w.Upkeep.Start(w.working, w.Pool)
}

// Notice acts on news of the store.
func (w *Worker) Notice(n driver.Notice) {
	if !w.started.Load() {
		return
	}
	w.leases.noticeCancels(n.Canceled)
	if w.working.Err() != nil {
		return
	}
	if len(n.Changed) > 0 || n.Missed {
		w.storeChanged.Send()
	}
	for _, source := range n.Ready {
		if w.Runs(source) {
			w.backlog.add(source)
		}
	}
	for _, queue := range n.Freed {
		w.backlog.reopen(queue)
	}
}

// SlotIsFree is the pool's OnSlot.
func (w *Worker) SlotIsFree(queue string) { w.backlog.reopen(queue) }

// Drain lets the handlers that have begun finish, and hands back the tasks that wait for a slot. If nobody
// else will run the store's tasks, it first works off those that are due, at the pace that their rates allow.
func (w *Worker) Drain() {
	if w.DrainsBacklog && w.started.Load() {
		w.Pool.Go(w.workOffBacklog)
		return
	}
	w.stopClaiming()
}

// workOffBacklog returns once a whole pass has changed no task, and no task waits only for a rate.
func (w *Worker) workOffBacklog() {
	defer w.stopClaiming()
	for {
		if w.backlog.awaitIdle(w.working) != nil || w.Upkeep.CatchUp(w.working) != nil {
			return
		}
		willStart, err := queues.WillStartAny(w.working, w.Client, w.Runs)
		if err != nil {
			return
		}
		w.awaitsRate.Store(willStart)
		if w.backlog.awaitIdle(w.working) != nil {
			return
		}
		if !willStart && len(w.storeChanged) == 0 {
			w.workedOff.Store(true)
			return
		}
		// The claimer and the chores have their own alarms for the rates. A pause or a cancel also ends this wait.
		select {
		case <-w.storeChanged:
		case <-w.working.Done():
			return
		}
	}
}

// AwaitsRate reports whether a drain is working off tasks that a rate holds.
func (w *Worker) AwaitsRate() bool { return w.awaitsRate.Load() && w.working.Err() == nil }

// HasWorkedOff reports whether a drain has run all the tasks that it could, and was not cut short.
func (w *Worker) HasWorkedOff() bool { return w.workedOff.Load() }

func (w *Worker) stopClaiming() {
	w.stopWork()
	handBackWaiting(w.leases.all())
}

// Stop cancels the handlers, and gives what is still to be written a short grace.
func (w *Worker) Stop() {
	w.stop()
	w.stopClaiming()
	for _, l := range w.leases.all() {
		l.interrupt(lifecycle.ErrStopped)
	}
}

// Close is Stop for a worker whose goroutines have all ended.
func (w *Worker) Close() {
	w.endWriting()
	w.Stop()
}

// Attempts returns those whose outcomes have not been recorded.
func (w *Worker) Attempts() (attempts []*attempt.Attempt) {
	for _, l := range w.leases.all() {
		attempts = append(attempts, &l.Attempt)
	}
	return attempts
}

// IsClaiming reports whether the store may be granting tasks whose reply has not arrived.
func (w *Worker) IsClaiming() bool { return w.leases.isClaiming() }

// writeContext returns the context for a write under a lease. It outlasts the handler's own, so that a
// handler can save its place when it is told to stop, but holds up a stop for only a moment.
func (w *Worker) writeContext() (context.Context, context.CancelFunc) {
	if w.notStopped.Err() == nil { // these all have their moment from the stop, and so can share a context
		return w.writing, func() {}
	}
	return lifecycle.Outlast(driver.Urgent(w.notStopped))
}

// backOff waits for a failing store, in real time, and briefly enough to leave a lease several tries.
func (w *Worker) backOff(ctx context.Context, failures int) error {
	longest := min(max(w.Lease/10, time.Millisecond), time.Second)
	return clocks.Sleep(ctx, clockwork.NewRealClock(), min(retry.Store.Delay(failures), longest))
}
