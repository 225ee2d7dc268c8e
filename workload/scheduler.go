package workload

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"
	"golang.org/x/sync/semaphore"

	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Scheduler accepts tasks and runs them. Its methods are safe for concurrent use.
type Scheduler struct {
	opts      Options
	clock     clockwork.Clock
	realClock bool
	life      *lifecycle.Life
	tel       *telemetry
	chain     Handler // the middleware, around a task's body
	random    uint64  // the second half of every ID
	serials   serials
	room      *room
	fanOut    [fanOutLevels]*semaphore.Weighted
	store     *client

	// aborted ends when a stop starts to cancel what runs, and idle when the last worker has left.
	aborted, idle  context.Context
	abort, setIdle context.CancelFunc

	listening sync.Once
	unlisten  func()

	sweeps, surveys chan struct{} // each wakes a loop in sweep.go

	// mu guards the rest, and every queue, closure and watcher. It is never held across a call to
	// the user's code or to a store. Release it with unlock.
	mu          sync.Mutex
	base        context.Context // has the values given to Start; nil before
	halted      bool
	left        bool // the workers' place in life is given up
	workers     int  // goroutines that a stop waits for
	main        *queue
	queues      map[string]*queue
	closures    closures
	handlers    map[string]body
	kinds       []string         // the keys of handlers; replaced, never modified
	claimed     map[TaskID]*Task // the latest attempt here at each stored task
	holders     map[*Task]bool   // those, and any earlier ones that still run
	claims      int              // in flight
	canceled    []TaskID         // while they were, and perhaps among their tasks
	completions completions
	gathers     map[*gathering]bool
	suspects    int // among the holders
	stuck       int
	watchers    watchers
	tended      time.Time // see tend
	sweepAt     alarm
	news        []news // to report once mu is released
}

// New returns a scheduler, or an error that names every invalid option. The scheduler accepts tasks
// at once, and runs them after [Scheduler.Start].
func New(o Options) (*Scheduler, error) {
	o, err := o.resolved()
	if err != nil {
		return nil, err
	}
	s := &Scheduler{
		opts: o, clock: o.Clock, realClock: clocks.IsReal(o.Clock), random: rand.Uint64(),
		room:   newRoom(o.MaxTasks),
		sweeps: make(chan struct{}, 1), surveys: make(chan struct{}, 1),
		queues: map[string]*queue{}, handlers: map[string]body{}, claimed: map[TaskID]*Task{}, holders: map[*Task]bool{}, gathers: map[*gathering]bool{},
		watchers: watchers{byTask: waits{}, parked: waits{}},
	}
	for level := range s.fanOut {
		s.fanOut[level] = semaphore.NewWeighted(int64(o.MaxFanOut))
	}
	s.store = newClient(s)
	if s.tel, err = newTelemetry(s); err != nil {
		return nil, err
	}
	s.chain = func(ctx context.Context, t *Task) error { return t.body.run(ctx, t) }
	for _, wrap := range slices.Backward(o.Middleware) {
		s.chain = wrap(s.chain)
	}
	s.aborted, s.abort = context.WithCancel(context.Background())
	s.idle, s.setIdle = context.WithCancel(context.Background())
	s.closures.init(s)
	s.sweepAt = alarm{clock: s.clock, ring: s.sweepDue}
	s.main = s.queue(DefaultQueue)
	s.life = lifecycle.New(lifecycle.Hooks{Halt: s.halt, Cancel: s.cancelAll, Busy: s.busy, Done: s.done})
	s.life.Enter() // for all the workers at once, so that they need not take a second lock
	return s, nil
}

// Start begins running tasks, and returns without waiting for the store. ctx bounds only the
// start-up; handlers see its values. A process that only submits to a Store need not call Start.
func (s *Scheduler) Start(ctx context.Context) error {
	return s.life.Start(ctx, func(base context.Context) {
		s.mu.Lock()
		s.base = base
		for _, q := range s.queues {
			q.rouse()
		}
		s.unlock()
		s.listen()
		s.startLoops()
	})
}

// Stop cancels the running handlers, with [belfry.ErrStopped] as the cause, and waits until they
// return or ctx ends. In the second case the error wraps ctx's and names the tasks it abandoned.
//
// An at-least-once task whose handler then fails goes back to its store, at no cost in attempts.
// Closures that have not started end as Canceled.
func (s *Scheduler) Stop(ctx context.Context) error { return s.life.Stop(ctx) }

// Drain lets the tasks that have a slot finish, and starts no others. When ctx ends, it stops as
// [Scheduler.Stop] does, and waits a short grace more.
func (s *Scheduler) Drain(ctx context.Context) error { return s.life.Drain(ctx) }

// Close stops the scheduler and waits for its handlers, unless an earlier stop has abandoned them.
// It must not be called from a handler. It does not close the Store.
func (s *Scheduler) Close() error { return s.life.Close() }

// Run starts the scheduler, waits for ctx to end, and drains for up to Options.ShutdownTimeout.
func (s *Scheduler) Run(ctx context.Context) error {
	return s.life.Run(ctx, s.Start, s.clock, s.opts.ShutdownTimeout)
}

// Running reports whether the scheduler has started and has not begun to stop.
func (s *Scheduler) Running() bool { return s.life.Phase() == lifecycle.Running }

// lockSoon is mu.Lock for the path of every closure. A sync.Mutex parks at once when other goroutines
// are runnable, which costs far more than the wait for a holder who is about to leave.
func (s *Scheduler) lockSoon() {
	for range 1000 {
		if s.mu.TryLock() {
			return
		}
	}
	s.mu.Lock()
}

// unlock releases mu, and then does what could not be done under it.
func (s *Scheduler) unlock() {
	news, leave := s.news, s.halted && s.workers == 0 && !s.left
	if news == nil && !leave {
		s.mu.Unlock()
		return
	}
	s.news, s.left = nil, s.left || leave
	s.mu.Unlock()
	for i := range news {
		s.tel.changed(&news[i])
	}
	if leave {
		s.setIdle()
		s.life.Leave()
	}
}

func (s *Scheduler) halt() {
	now := s.clock.Now()
	s.mu.Lock()
	defer s.unlock()
	for _, q := range s.queues {
		q.lastCall(now)
	}
	s.halted = true
	s.sweepAt.clear()
	for _, c := range s.closures.all {
		if c.State == Queued {
			_ = s.closures.apply(c, &event{verb: cancel, problem: engineHalted}, now) // cancel cannot fail
		}
	}
	s.watchers.signalAll()
}

func (s *Scheduler) cancelAll() {
	s.abort()
	s.mu.Lock()
	defer s.unlock()
	for t := range s.attempts {
		t.interrupt(lifecycle.ErrStopped)
	}
	for g := range s.gathers {
		g.cancel(lifecycle.ErrStopped)
	}
}

func (s *Scheduler) busy() []string {
	s.mu.Lock()
	defer s.unlock()
	var names []string
	for t := range s.attempts {
		names = append(names, t.kind+" "+string(t.ID()))
	}
	for range s.gathers {
		names = append(names, "fan-out")
	}
	return names
}

func (s *Scheduler) done() {
	s.listening.Do(func() {})
	if s.unlisten != nil {
		s.unlisten()
	}
	s.tel.close()
	now := s.clock.Now()
	s.mu.Lock()
	defer s.unlock()
	s.closures.close(now)
	s.watchers.signalAll()
}

// attempts yields the attempts that this process owns. The caller holds mu.
func (s *Scheduler) attempts(yield func(*Task) bool) {
	for t := range s.holders {
		if !yield(t) {
			return
		}
	}
	for _, c := range s.closures.all {
		if c.attempt != nil && !yield(c.attempt) {
			return
		}
	}
}

// taskOf returns the attempt whose handler ctx belongs to, if it runs on this scheduler.
func (s *Scheduler) taskOf(ctx context.Context) *Task {
	t, _ := ctx.Value(s.life).(*Task)
	return t
}
