package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

// Scheduler accepts tasks and runs them. Its methods are safe for concurrent use.
type Scheduler struct {
	engine
	opts      Options
	chain     Handler     // the middleware, around a task's own code
	kindSpec  driver.Spec // of a kind's task that has no options
	specs     specs
	admission admission
}

// New returns a scheduler, or an error that names every invalid option. The scheduler accepts tasks
// at once, and runs them after [Scheduler.Start].
func New(o Options) (*Scheduler, error) {
	o, err := o.withDefaults()
	if err != nil {
		return nil, err
	}
	s := &Scheduler{opts: o, kindSpec: driver.Spec{MaxAttempts: 10, SubmitterRetention: o.retention()}}
	s.chain, err = chain(o.Middleware)
	if err != nil {
		return nil, err
	}
	if err := s.build(&s.opts); err != nil {
		return nil, err
	}
	s.admission = admission{admit: o.Admit, read: s.read}
	s.telemetry.Observe(s.gauges)
	return s, nil
}

// chain wraps the middleware around the code of whichever task is run.
func chain(middleware []func(Handler) Handler) (Handler, error) {
	handler := Handler(func(ctx context.Context, t *Task) error { return t.code.handle(ctx, t) })
	for i, wrap := range slices.Backward(middleware) {
		err := safe.Call(func() error {
			handler = wrap(handler)
			if handler == nil {
				return errors.New("it returned a nil Handler")
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("workload: Options.Middleware[%d]: %w", i, err)
		}
	}
	return handler, nil
}

// Start begins running tasks, and returns without waiting for the store. ctx bounds only the
// start-up; handlers see its values. A process that only submits to a Store need not call Start.
func (s *Scheduler) Start(ctx context.Context) error {
	return s.life.Start(ctx, func(base context.Context) {
		s.host.Base = base
		s.pool.Start()
		s.worker.Start()
	})
}

// Stop cancels the running handlers, with [belfry.ErrStopped] as the cause, and waits until they
// return or ctx ends. In the second case the error wraps ctx's and names the tasks it abandoned.
//
// An at-least-once task whose handler then fails goes back to its store, at no cost in attempts.
// Closures that have not started end as Canceled.
func (s *Scheduler) Stop(ctx context.Context) error { return s.life.Stop(ctx) }

// Drain lets the running tasks finish, and takes no more from a Store. The tasks in memory would be lost,
// so it also runs those that are due, at the pace that their queues' rates allow. It does not wait for a
// pause, a backoff or a RetryAfter to end, and its error says how many tasks it leaves unrun, and why.
// When ctx ends, it stops as [Scheduler.Stop] does, and waits a short grace more.
func (s *Scheduler) Drain(ctx context.Context) error { return s.withUnrun(s.life.Drain(ctx)) }

// Close stops the scheduler and waits for its handlers, unless an earlier stop has abandoned them.
// It must not be called from a handler. It does not close the Store.
func (s *Scheduler) Close() error { return s.life.Close() }

// Run starts the scheduler, waits for ctx to end, and drains for up to Options.ShutdownTimeout.
func (s *Scheduler) Run(ctx context.Context) error {
	return s.withUnrun(s.life.Run(ctx, s.Start, s.opts.Clock, s.opts.ShutdownTimeout))
}

// Running reports whether the scheduler has started and has not begun to stop.
func (s *Scheduler) Running() bool { return s.life.Phase() == lifecycle.Running }

// Ready is a readiness check. It fails once the scheduler has begun to stop, and before Start if that leaves
// work undone here: if it has handlers, or no Store. So a process that only submits is ready.
func (s *Scheduler) Ready() error {
	phase := s.life.Phase()
	if phase > lifecycle.Running {
		return belfry.ErrStopped
	}
	if phase == lifecycle.Created && (s.private != nil || len(s.worker.Kinds()) > 0) {
		return errors.New("workload: scheduler not started")
	}
	return nil
}

// The four methods below are the hooks of the life cycle, in the order in which it calls them.

func (e *engine) halt() {
	e.closures.Halt(e.life.Phase() == lifecycle.Draining && e.pool.IsStarted())
	e.worker.Drain()
	e.waits.SignalAll()
	e.pool.Close()
}

func (e *engine) cancelAll() {
	e.closures.Halt(false)
	e.worker.Stop()
	for _, a := range e.closures.Attempts() {
		a.Interrupt(lifecycle.ErrStopped)
	}
	e.fanOuts.stop()
	e.waits.SignalAll()
}

func (e *engine) busy() (names []string) {
	attempts := slices.Concat(e.closures.Attempts(), e.worker.Attempts(), e.host.Stuck())
	for _, a := range attempts {
		names = append(names, a.Kind+" "+string(a.ID()))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	for range e.fanOuts.count() {
		names = append(names, "fan-out")
	}
	if e.worker.IsClaiming() {
		names = append(names, "a claim of tasks")
	}
	if e.worker.AwaitsRate() {
		names = append(names, "the wait for a rate")
	}
	return names
}

func (e *engine) done() {
	e.worker.Close()
	e.client.Close()
	e.telemetry.Close()
	e.closures.Close()
	e.pasts.Clear()
	e.waits.SignalAll()
	for _, count := range e.queuedInPrivate() {
		e.telemetry.Log.Warn("tasks in memory were left unrun by a stop", "kind", count.Kind, "queue", count.Queue, "tasks", count.Tasks)
	}
}

// call runs a task's code in an attempt, inside the middleware.
func (s *Scheduler) call(ctx context.Context, a *attempt.Attempt, code code) error {
	t := &Task{s: s, attempt: a, code: code}
	if !s.telemetry.MeasuresAttempts() {
		return t.callChain(ctx)
	}
	return s.telemetry.MeasureAttempt(ctx, a, t.callChain)
}

func (s *Scheduler) gauges() telemetry.Gauges {
	running := s.pool.Usage()
	if running[DefaultQueue] == 0 {
		running[DefaultQueue] = 0 // so that an idle scheduler has a series
	}
	return telemetry.Gauges{Running: running, Stuck: len(s.host.Stuck()), Store: s.store, Queues: queueReader{s.client}.gauges}
}
