// Package attempt runs one attempt at a task, the same way for a closure and for a stored task: it
// gives the handler its context, notices when the handler is stuck, and turns what the handler returns
// into a command for the rules.
package attempt

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/safe"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Host is what the attempts of one scheduler share. Set the fields before use.
type Host struct {
	Clock     clockwork.Clock
	RealClock bool
	Life      *lifecycle.Life
	Instance  string

	// Base has the values that were given to Start. It is set before any attempt runs.
	Base context.Context

	// AbandonAfter is how long an attempt goes on once it has been reported stuck.
	AbandonAfter time.Duration
	OnStuck      func(*Attempt)

	mu    sync.Mutex
	stuck map[*Attempt]bool
}

// Stuck returns the attempts whose handlers run on although their contexts have ended.
func (h *Host) Stuck() (attempts []*Attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for a := range h.stuck {
		attempts = append(attempts, a)
	}
	return attempts
}

func (h *Host) setStuck(a *Attempt, stuck bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !stuck:
		delete(h.stuck, a)
	case h.stuck == nil:
		h.stuck = map[*Attempt]bool{a: true}
	default:
		h.stuck[a] = true
	}
}

// Owner is what keeps an attempt's record: the table of closures, or a worker that holds its lease.
type Owner interface {
	// TaskID may spell the ID out anew at each call.
	TaskID() driver.TaskID

	// Write applies a command that needs the lease, and does not end the attempt.
	Write(c *rules.Command) error

	// End records how the attempt ended. It is called once, and the handler may still be running.
	End(outcome rules.Command)
}

// Body is the code of a task.
type Body interface {
	Run(ctx context.Context, a *Attempt) error
}

// Attempt is one call of a handler. Its exported fields do not change once it has begun.
type Attempt struct {
	Owner       Owner
	Kind, Queue string
	Partition   string
	Spec        *driver.Spec
	Number      int
	Token       uint64
	Waited      time.Duration // from when the task was due

	// Checkpoint is the latest, of this attempt or an earlier one, or nil.
	Checkpoint atomic.Pointer[[]byte]

	host     *Host
	context  handlerContext
	lasting  atomic.Pointer[handlerContext] // see Lasting
	watchdog lifecycle.Watchdog

	mu       sync.Mutex
	ended    bool // Owner.End has been called, or is about to be
	returned bool
	abandon  clockwork.Timer // set once it is stuck
}

// InitClosure is Init for a closure, which has its submitter's values, and whose owner calls Expire at its deadline.
func (a *Attempt) InitClosure(host *Host, owner Owner, r *driver.Record, inherited Values) {
	a.Init(host, owner, r, r.Deadline)
	a.context.inherited, a.context.ownerTimes = inherited, true
}

// Init prepares an attempt at a task that has just been leased. deadline is the task's, on the host's clock.
func (a *Attempt) Init(host *Host, owner Owner, r *driver.Record, deadline time.Time) {
	a.host, a.Owner = host, owner
	a.context.attempt, a.context.deadline = a, deadline
	a.Kind, a.Queue, a.Partition, a.Spec = r.Kind, r.Queue, r.Partition, r.Spec
	a.Number, a.Token = r.Attempt, r.Token
	a.Waited = max(r.StartedAt.Sub(r.DueAt()), 0)
	if r.Checkpoint != nil {
		checkpoint := r.Checkpoint
		a.Checkpoint.Store(&checkpoint)
	}
}

// ID returns the task's ID.
func (a *Attempt) ID() driver.TaskID { return a.Owner.TaskID() }

// Command returns a command that carries the attempt's lease.
func (a *Attempt) Command(verb rules.Verb) rules.Command {
	return rules.Command{Verb: verb, Owner: a.host.Instance, Token: a.Token}
}

// Call calls the body, and has the owner record how it ended, also after a panic or runtime.Goexit. An
// attempt that was interrupted while it waited for its slot is declined instead.
func (a *Attempt) Call(body Body) {
	ctx := &a.context
	if ctx.ending.Load() != nil {
		a.Decline(0)
		return
	}
	if a.Spec.Timeout > 0 {
		at := a.host.Clock.Now().Add(a.Spec.Timeout)
		if ctx.deadline.IsZero() || at.Before(ctx.deadline) {
			ctx.deadline, ctx.isTimeout = at, true
		}
	}
	if !ctx.deadline.IsZero() && (ctx.isTimeout || !ctx.ownerTimes) {
		a.expectReturnBy(ctx.deadline)
	}
	safe.Do(func() error { return body.Run(ctx, a) }, a.handlerReturned)
}

// Decline ends an attempt whose handler has not been called. The task may be claimed again after wait.
func (a *Attempt) Decline(wait time.Duration) {
	outcome := a.Command(rules.Decline)
	outcome.Wait = wait
	a.finish(outcome)
}

func (a *Attempt) handlerReturned(err error) { a.finish(a.outcome(err)) }

func (a *Attempt) finish(outcome rules.Command) {
	a.endContexts(byReturn)
	a.mu.Lock()
	abandoned := a.ended
	a.ended, a.returned = true, true
	if a.abandon != nil {
		a.abandon.Stop()
		a.host.setStuck(a, false)
	}
	a.mu.Unlock()
	a.watchdog.Stop()
	if !abandoned {
		a.Owner.End(outcome)
	}
}

// Snoozed is the error of a handler that wants to be called again after so long.
type Snoozed time.Duration

func (s Snoozed) Error() string { return "workload: snoozed for " + time.Duration(s).String() }

// outcome says what the handler's error amounts to.
func (a *Attempt) outcome(err error) rules.Command {
	if err == nil {
		return a.Command(rules.Complete)
	}
	if suspended := (*Suspended)(nil); errors.As(err, &suspended) {
		c := a.Command(rules.Suspend)
		c.Suspension, c.At = &suspended.For, suspended.Until
		return c
	}
	cause := a.Interruption()
	stopped := (a.host.Life.CutShort(err) || errors.Is(cause, belfry.ErrStopped)) && !Panicked(err)
	if stopped && !a.Spec.AtMostOnce && !errors.As(err, new(Snoozed)) {
		return a.Command(rules.Release)
	}
	c := FailWith(lifecycle.Because(cause, err))
	c.Owner, c.Token = a.host.Instance, a.Token
	switch {
	case c.Verb != rules.Fail:
	case stopped:
		c.Failure.Ends = driver.Canceled
	case errors.Is(cause, rules.ErrDeadline) && !a.context.isTimeout:
		c.Failure.Ends = driver.Expired
	}
	return c
}

// FailWith returns the command, still without a lease, by which an error ends an attempt.
func FailWith(err error) rules.Command {
	var snoozed Snoozed
	if errors.As(err, &snoozed) && !Panicked(err) {
		return rules.Command{Verb: rules.Snooze, Wait: time.Duration(snoozed)}
	}
	return rules.Command{Verb: rules.Fail, Failure: rules.NewFailure(err)}
}

// Panicked reports whether err is a panic or a runtime.Goexit.
func Panicked(err error) bool { return errors.As(err, new(*safe.PanicError)) }

// UnlessEnded calls keep, unless the attempt has been abandoned, and another may be under way.
func (a *Attempt) UnlessEnded(keep func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.ended {
		keep()
	}
}

// Abandoned reports whether the attempt is over although its handler has not returned.
func (a *Attempt) Abandoned() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ended && !a.returned
}

// Ended reports whether the attempt is over, whether or not its outcome has been recorded.
func (a *Attempt) Ended() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.ended
}

// Interrupt ends the handler's context.
func (a *Attempt) Interrupt(cause error) {
	if a.Interruption() == nil && a.endContexts(newEnding(context.Canceled, cause)) {
		a.expectReturnBy(a.host.Clock.Now())
	}
}

// Expire ends the handler's context, because the task's deadline has come.
func (a *Attempt) Expire(deadline time.Time) {
	a.context.end(byDeadline)
	a.expectReturnBy(deadline)
}

// expectReturnBy has the handler reported as stuck if it runs long past t, when its context ends. It
// keeps its slot all the same, so that the limit on executions holds.
func (a *Attempt) expectReturnBy(t time.Time) {
	a.watchdog.Arm(a.host.Clock, t.Add(lifecycle.StuckAfter), a.reportStuck)
}

func (a *Attempt) reportStuck() {
	a.mu.Lock()
	stuck := !a.returned
	if stuck {
		a.host.setStuck(a, true)
		a.abandon = clocks.At(a.host.Clock, a.host.Clock.Now().Add(a.host.AbandonAfter), a.giveUp)
	}
	a.mu.Unlock()
	if stuck {
		a.host.OnStuck(a)
	}
}

var errAbandoned = errors.New("its handler ignored that and was abandoned, and may still be at work")

// giveUp ends the attempt as if its stuck handler had returned an error, so that the task can go on. The
// handler's later writes are refused, since its token is stale.
func (a *Attempt) giveUp() {
	a.mu.Lock()
	ended := a.ended
	a.ended = true
	a.mu.Unlock()
	if !ended {
		a.Owner.End(a.outcome(errAbandoned))
	}
}
