package workload

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/safe"
)

// Task is one attempt at a task, as its handler sees it. Its methods are safe for concurrent use.
// When the attempt has lost its lease or ended, those that write return [ErrStaleLease], and the
// handler should return.
type Task struct {
	s       *Scheduler
	queue   *queue
	body    body
	spec    *Spec
	kind    string
	attempt int
	token   uint64
	waited  time.Duration // while ready; only for metrics

	// An attempt is at a closure or at a stored task.
	ref     ref
	closure *closure
	stored  *holding

	checkpoint atomic.Pointer[[]byte]

	// See context.go.
	values  context.Context
	depth   uint8
	timeout bool // limit is that of the attempt, not of the task
	limit   time.Time
	live    atomic.Pointer[liveContext]

	// The worker's own.
	begun bool
	err   error

	// Guarded by the scheduler's mutex.
	left, stuck bool
	watchdog    clockwork.Timer
}

// body is a task's code, with its types hidden.
type body interface {
	run(ctx context.Context, t *Task) error
}

func (s *Scheduler) newTask(r *Record, q *queue, b body) *Task {
	t := &Task{s: s, queue: q, body: b, spec: r.Spec, kind: r.Kind, attempt: r.Attempt, token: r.Token}
	if s.tel.metrics != nil {
		t.waited = max(min(r.StartedAt.Sub(r.CreatedAt), r.StartedAt.Sub(r.RunAt)), 0)
	}
	if r.Checkpoint != nil {
		data := r.Checkpoint
		t.checkpoint.Store(&data)
	}
	return t
}

// ID returns the task's ID.
func (t *Task) ID() TaskID {
	if t.stored != nil {
		return t.stored.id
	}
	return t.s.closureID(t.ref)
}

// Kind returns the name of the task's kind, or of its closure.
func (t *Task) Kind() string { return t.kind }

// Queue returns the name of the task's queue.
func (t *Task) Queue() string { return t.queue.name }

// Attempt counts from 1. An attempt that a stop hands back is not counted.
func (t *Task) Attempt() int { return t.attempt }

// Token returns the attempt's fencing token, which is higher than that of any earlier attempt at
// this task. Pass it with writes to other systems, so that they can refuse a stale worker.
func (t *Task) Token() uint64 { return t.token }

// Metadata returns a copy of the task's metadata.
func (t *Task) Metadata() map[string]string { return maps.Clone(t.spec.Metadata) }

// ReportProgress records a fraction from 0 to 1 and a message, for [Status] to show. Like
// [Task.Checkpoint], it is a write to the store and works after ctx has ended. If the store is slow,
// it returns nil after a quarter of a second, and the latest report is written when that can be done.
func (t *Task) ReportProgress(_ context.Context, fraction float64, message string) error {
	e, err := t.s.progressEvent(fraction, message)
	if err != nil {
		return err
	}
	if t.stored != nil && t.stored.keeper != nil {
		return t.report(&e)
	}
	return t.apply(&e)
}

// Checkpoint stores state as JSON, for a later attempt to resume from. It does not commit the
// handler's own writes: see [Task.CheckpointTx].
//
// It works after ctx has ended, so that a handler can save its place when it is told to stop. If
// the store is failing, it keeps trying until the lease runs out.
func (t *Task) Checkpoint(_ context.Context, state any) error {
	e, err := t.s.checkpointEvent(state)
	if err != nil {
		return err
	}
	if err := t.apply(&e); err != nil {
		return err
	}
	t.checkpoint.Store(&e.data)
	return nil
}

// LastCheckpoint decodes the latest checkpoint, of this attempt or an earlier one, and reports
// whether there is one.
func (t *Task) LastCheckpoint(into any) (found bool, err error) {
	data := t.checkpoint.Load()
	if data == nil {
		return false, nil
	}
	return true, decode("the checkpoint", *data, into)
}

// apply makes a change as the task's owner.
func (t *Task) apply(e *event) error {
	e.owner, e.token = t.s.opts.Instance, t.token
	if t.stored != nil {
		return t.persist(e)
	}
	_, err := t.s.change(context.Background(), t.ID(), e)
	if errors.Is(err, ErrNotFound) {
		return ErrStaleLease
	}
	return err
}

// run calls the handler, unless the attempt was called off while it waited for its slot.
func (t *Task) run() error {
	if t.stored != nil {
		t.freshen()
	}
	if t.live.Load() != nil {
		return context.Cause((*taskContext)(t))
	}
	if t.spec.Timeout > 0 {
		if at := t.s.clock.Now().Add(t.spec.Timeout); t.limit.IsZero() || at.Before(t.limit) {
			t.limit, t.timeout = at, true
		}
	}
	if t.timeout || t.stored != nil && !t.limit.IsZero() { // a closure's deadline has its alarm
		t.s.mu.Lock()
		t.watch(t.limit)
		t.s.unlock()
	}
	t.begun = true
	if t.s.tel.observes {
		return t.s.tel.observe((*taskContext)(t), t)
	}
	return t.s.chain((*taskContext)(t), t)
}

func (t *Task) ran(err error) { t.err = err }

// outcome ends the attempt's context, and says in e what the attempt amounts to.
func (t *Task) outcome(e *event) {
	defer t.endContext()
	e.owner, e.token = t.s.opts.Instance, t.token
	if !t.begun {
		if e.verb = decline; t.stored != nil {
			e.length = t.stored.postponed
		}
		return
	}
	if t.err == nil && t.stored != nil && t.stored.completedInTx.Load() {
		t.err = errNotCommitted // which is stale, and changes nothing, if it did commit
	}
	if t.err == nil {
		if e.verb = complete; t.stored != nil {
			e.data = t.stored.result
		}
		return
	}
	err, cause := t.err, context.Cause((*taskContext)(t))
	stopped := (t.s.life.CutShort(err) || errors.Is(cause, belfry.ErrStopped)) && !panicked(err)
	if stopped && !t.spec.AtMostOnce {
		e.verb = release
		return
	}
	e.verb, e.problem = fail, problemOf(lifecycle.Because(cause, err))
	switch {
	case stopped:
		e.problem.ends = Canceled
	case errors.Is(cause, ErrDeadline) && !t.timeout:
		e.problem.ends = Expired
	}
}

func panicked(err error) bool { return errors.As(err, new(*safe.PanicError)) }

// The methods below need the scheduler's mutex.

// leave gives up the attempt's place in the scheduler.
func (t *Task) leave(outcome *event, now time.Time) {
	t.left = true
	if t.watchdog != nil {
		t.watchdog.Stop()
		if t.stuck {
			t.s.stuck--
		}
	}
	if t.stored != nil {
		if t.stored.suspect {
			t.s.suspects--
		}
		if delete(t.s.holders, t); t.s.claimed[t.stored.id] == t {
			delete(t.s.claimed, t.stored.id)
		}
	} else {
		t.s.closures.finish(t.closure, outcome, now)
	}
}

// interrupt ends the handler's context.
func (t *Task) interrupt(cause error) {
	if !t.left && t.cancelContext(cause) {
		t.watch(t.s.clock.Now())
	}
}

// watch reports the handler as stuck if it runs long past the time at which its context ends. It
// keeps its slot all the same, so that the limit on executions holds.
func (t *Task) watch(ends time.Time) {
	s := t.s
	if t.stuck || t.watchdog != nil && !t.watchdog.Stop() {
		return
	}
	t.watchdog = clocks.At(s.clock, ends.Add(overtime), func() {
		s.mu.Lock()
		stuck := !t.left
		if t.stuck = stuck; stuck {
			s.stuck++
		}
		s.unlock()
		if stuck {
			s.tel.stuck(t)
		}
	})
}
