// Package lifecycle gives Start, Stop, Drain, Close and Run one meaning for every engine.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/clocks"
)

// Both graces pass in real time, as the caller's context does: a fake clock that nobody advances
// must not hang a shutdown.
const (
	drainGrace = 2 * time.Second // for cancelled jobs to return
	storeGrace = time.Second     // for a last call to a store
)

// DefaultShutdownTimeout is how long Run drains unless told otherwise.
const DefaultShutdownTimeout = 20 * time.Second

// ErrStopped is belfry.ErrStopped.
var ErrStopped = errors.New("belfry: scheduler stopped")

// Phase is how far an engine has come. It only moves forward.
type Phase int32

// The phases, in order.
const (
	Created  Phase = iota
	Running        // from the moment Start is called
	Draining       // nothing new starts
	Stopping       // and what runs is cancelled
	Stopped        // and every worker has left
)

// String returns the phase's name in lower case.
func (p Phase) String() string {
	return [...]string{"created", "running", "draining", "stopping", "stopped"}[p]
}

// Hooks are the engine's part. None is called with a lock held, and none may wait for user code.
type Hooks struct {
	Halt   func()          // once, after the phase has left Running: wake whatever sleeps
	Cancel func()          // at most once, after the phase has reached Stopping: cancel what runs
	Busy   func() []string // the names of what still runs
	Done   func()          // once, when the last worker has left after Halt
}

// Life tracks an engine's phase and the workers that a stop waits for.
type Life struct {
	id        uint64 // see Callback
	hooks     Hooks
	phase     atomic.Int32
	callbacks atomic.Int32
	abandoned atomic.Bool
	halted    context.Context
	halt      context.CancelCauseFunc
	done      chan struct{}

	// drained ends when the first Drain that waits has returned. It is nil until one is called.
	drained atomic.Pointer[context.Context]

	mu      sync.Mutex // held to change the phase
	workers int        // starts at 1, which halting takes away
}

var lastID atomic.Uint64

// New returns a Life in phase Created.
func New(hooks Hooks) *Life {
	l := &Life{id: lastID.Add(1), hooks: hooks, workers: 1, done: make(chan struct{})}
	l.halted, l.halt = context.WithCancelCause(context.Background())
	return l
}

// Phase returns the current phase, without a lock.
func (l *Life) Phase() Phase { return Phase(l.phase.Load()) }

// Halted returns a context that ends, with cause ErrStopped, when stopping begins.
func (l *Life) Halted() context.Context { return l.halted }

// CutShort reports whether a job failed with err because the process is stopping. During a drain
// its context is alive, but a scheduler that it calls may already refuse it.
func (l *Life) CutShort(err error) bool { return l.Phase() > Running && errors.Is(err, ErrStopped) }

// Enter counts a worker, unless stopping has begun. The worker must call Leave.
func (l *Life) Enter() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Phase() > Running {
		return false
	}
	l.workers++
	return true
}

// Leave undoes Enter. The last worker to leave calls the Done hook.
func (l *Life) Leave() {
	l.mu.Lock()
	l.workers--
	last := l.workers == 0
	if last {
		l.phase.Store(int32(Stopped))
	}
	l.mu.Unlock()
	if last {
		defer close(l.done)
		l.hooks.Done()
	}
}

// advance moves to phase p if that is a step forward, and returns the phase before.
func (l *Life) advance(p Phase) Phase {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.Phase()
	l.phase.Store(int32(max(before, p)))
	return before
}

// Start calls begin the first time, and does nothing after that. The context that begin gets is
// for jobs to derive theirs from: it has ctx's values, never ends, and is marked as by Own.
func (l *Life) Start(ctx context.Context, begin func(base context.Context)) error {
	if !l.Enter() {
		return ErrStopped
	}
	defer l.Leave()
	if ctx.Err() != nil && l.Phase() == Created {
		return fmt.Errorf("belfry: start: %w", ctx.Err())
	}
	if l.advance(Running) == Created {
		begin(l.Own(context.WithoutCancel(ctx)))
	}
	return nil
}

// Own marks ctx as a job's, so that Stop and Drain, given it, do not wait for their own caller.
func (l *Life) Own(ctx context.Context) context.Context { return context.WithValue(ctx, l, true) }

// Stop cancels what runs, and waits for the workers until ctx ends.
func (l *Life) Stop(ctx context.Context) error {
	l.beginStop(Stopping)
	if l.inside(ctx) || l.wait(ctx) {
		return nil
	}
	return l.abandon("stop", ctx.Err())
}

// Drain waits for the workers. When ctx ends it cancels what runs, and waits a short grace more.
func (l *Life) Drain(ctx context.Context) error {
	if l.inside(ctx) {
		l.beginStop(Draining)
		return nil
	}
	drained, end := context.WithCancel(context.Background())
	defer end()
	l.drained.CompareAndSwap(nil, &drained)
	if l.beginStop(Draining); l.wait(ctx) {
		return nil
	}
	cut := l.hooks.Busy()
	l.beginStop(Stopping)
	grace, cancel := context.WithTimeout(context.Background(), drainGrace)
	defer cancel()
	if !l.wait(grace) {
		if err := l.abandon("drain", ctx.Err()); err != nil {
			return err
		}
	}
	if len(cut) > 0 {
		return fmt.Errorf("belfry: drain cancelled %s: %w", list(cut), ctx.Err())
	}
	return nil
}

// Close stops and waits, unless an earlier stop has abandoned jobs.
func (l *Life) Close() error {
	l.beginStop(Stopping)
	if !l.abandoned.Load() {
		<-l.done
	}
	return nil
}

// Run calls start, waits until ctx ends or another caller stops the engine, and drains for up to
// timeout on clock. Another caller's Drain has its own time limit, and goes first.
func (l *Life) Run(ctx context.Context, start func(context.Context) error, clock clockwork.Clock, timeout time.Duration) error {
	if err := start(ctx); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
	case <-l.halted.Done():
	}
	if drained := l.drained.Load(); drained != nil {
		select {
		case <-ctx.Done():
		case <-(*drained).Done():
		}
	}
	ctx, cancel := clocks.WithTimeout(context.WithoutCancel(ctx), clock, timeout, context.DeadlineExceeded)
	defer cancel()
	return l.Drain(ctx)
}

// Grace returns a context for a store call that is worth finishing during a stop, such as a release.
func (l *Life) Grace() (context.Context, context.CancelFunc) { return Outlast(l.halted) }

func (l *Life) beginStop(p Phase) {
	before := l.advance(p)
	if before < Draining {
		defer l.Leave()
		l.halt(ErrStopped)
		l.hooks.Halt()
	}
	if p == Stopping && before < Stopping {
		l.hooks.Cancel()
	}
}

func (l *Life) inside(ctx context.Context) bool { return ctx.Value(l) != nil || l.inCallback() }

func (l *Life) wait(ctx context.Context) bool {
	select {
	case <-l.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// abandon gives up on the jobs that still run, if there are any.
func (l *Life) abandon(verb string, cause error) error {
	names := l.hooks.Busy()
	if len(names) == 0 {
		return nil
	}
	l.abandoned.Store(true)
	return fmt.Errorf("belfry: %s abandoned %s: %w", verb, list(names), cause)
}

func list(names []string) string {
	const most = 20
	slices.Sort(names)
	text := strings.Trim(fmt.Sprintf("%q", names[:min(len(names), most)]), "[]")
	if len(names) > most {
		text += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return text
}
