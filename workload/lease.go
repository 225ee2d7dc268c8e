package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
	"github.com/belfry-go/belfry/workload/internal/worker"
)

// Lease is the ownership of a task, for a worker that runs it outside a handler. A call with a lease
// that has expired, ended or passed on gets [ErrStaleLease] and changes nothing.
//
// Such a worker renews the lease itself, and learns of a cancellation from [Status].
type Lease struct {
	Task      TaskID
	Owner     string
	Token     uint64    // higher with each acquisition of the task
	ExpiresAt time.Time // on the store's clock
}

func leaseOf(r *driver.Record) Lease { return Lease{r.ID, r.Owner, r.Token, r.ExpiresAt} }

// Acquired is a task that [Kind.Acquire] has leased.
type Acquired[A any] struct {
	Lease     Lease
	Args      A
	Attempt   int
	Partition string
	Metadata  map[string]string

	checkpoint []byte
}

// LastCheckpoint decodes the checkpoint that an earlier attempt left, and reports whether there is
// one.
func (a Acquired[A]) LastCheckpoint(into any) (found bool, err error) {
	if a.checkpoint == nil {
		return false, nil
	}
	return true, codec.Decode("the checkpoint", a.checkpoint, into)
}

// Acquire leases the next ready task of this kind, as [Scheduler.AcquireLease] would, or returns
// [ErrNotReady]. It looks in the kind's own queue first. If a task's arguments do not decode, that attempt
// fails and the task is passed over.
func (k Kind[A, R]) Acquire(ctx context.Context, s *Scheduler, owner string, d time.Duration) (Acquired[A], error) {
	var none Acquired[A]
	terms, err := s.leaseTerms(owner, d)
	if err := cmp.Or(err, k.check(s)); err != nil {
		return none, err
	}
	if err := s.admission.ask(ctx, Request{Op: OpAcquire, Kind: k.name, Owner: owner}); err != nil {
		return none, err
	}
	for {
		r, err := s.worker.AcquireNext(ctx, driver.Source{Kind: k.name, Queue: cmp.Or(k.defaults.Queue, DefaultQueue)}, terms)
		if err != nil {
			return none, err
		}
		a := Acquired[A]{
			Lease: leaseOf(r), Attempt: r.Attempt, Partition: r.Partition,
			Metadata: maps.Clone(r.Spec.Metadata), checkpoint: r.Checkpoint,
		}
		err = codec.Decode("the arguments", r.Payload, &a.Args)
		if err == nil {
			return a, nil
		}
		if _, err := s.updateUnder(ctx, a.Lease, attempt.FailWith(err)); err != nil {
			return none, err
		}
	}
}

// AcquireLease begins an attempt at a ready task, for d, or for Options.Lease if d is zero. It returns
// [ErrLeased] if the task has an owner, and [ErrNotReady] if it has finished or is not due, or if its
// queue is paused or a limit holds it.
func (s *Scheduler) AcquireLease(ctx context.Context, id TaskID, owner string, d time.Duration) (Lease, error) {
	terms, err := s.leaseTerms(owner, d)
	if err != nil {
		return Lease{}, err
	}
	if err := s.admission.askAboutTask(ctx, OpAcquire, id, owner); err != nil {
		return Lease{}, err
	}
	var r *driver.Record
	if id := taskid.Clean(id); taskid.IsStored(id) {
		r, err = s.worker.Acquire(ctx, id, terms)
	} else {
		r, err = s.closures.Update(ctx, id, &rules.Command{Verb: rules.Acquire, Owner: owner, Lease: terms.Length})
	}
	if err != nil {
		return Lease{}, err
	}
	return leaseOf(r), nil
}

// RenewLease makes a live lease last for d from now, or for Options.Lease if d is zero. The token
// stays the same.
func (s *Scheduler) RenewLease(ctx context.Context, l Lease, d time.Duration) (Lease, error) {
	length, err := s.leaseLength(d)
	if err != nil {
		return Lease{}, err
	}
	if err := s.admission.askAboutTask(ctx, OpRenew, l.Task, l.Owner); err != nil {
		return Lease{}, err
	}
	r, err := s.updateUnder(driver.Renewal(ctx), l, rules.Command{Verb: rules.Renew, Lease: length})
	if err != nil {
		return Lease{}, err
	}
	return leaseOf(r), nil
}

// ReleaseLease hands a task back, at no cost in attempts. An at-most-once task cannot start again,
// so it fails with [ErrLost].
func (s *Scheduler) ReleaseLease(ctx context.Context, l Lease) error {
	return s.underLease(ctx, OpRelease, l, rules.Command{Verb: rules.Release})
}

// ReportProgress is [Task.ReportProgress] under a lease.
func (s *Scheduler) ReportProgress(ctx context.Context, l Lease, fraction float64, message string) error {
	if err := s.checkProgress(fraction, message); err != nil {
		return err
	}
	return s.underLease(ctx, OpProgress, l, rules.Command{Verb: rules.Report, Fraction: fraction, Message: message})
}

// Checkpoint is [Task.Checkpoint] under a lease.
func (s *Scheduler) Checkpoint(ctx context.Context, l Lease, state any) error {
	data, err := s.opts.encodeCheckpoint(state)
	if err != nil {
		return err
	}
	return s.underLease(ctx, OpCheckpoint, l, rules.Command{Verb: rules.Checkpoint, Data: data})
}

// Complete finishes a task with a result, which is stored as JSON.
func (s *Scheduler) Complete(ctx context.Context, l Lease, result any) error {
	data, err := s.opts.encodeResult(result)
	if err != nil {
		return err
	}
	return s.underLease(ctx, OpComplete, l, rules.Command{Verb: rules.Complete, Data: data})
}

// Fail ends an attempt as a handler's error would: the task is retried if its policy allows and cause is
// not [belfry.Permanent]. cause may also come from [Snooze] or [belfry.RetryAfter].
func (s *Scheduler) Fail(ctx context.Context, l Lease, cause error) error {
	if cause == nil {
		cause = errors.New("its owner gave no cause")
	}
	return s.underLease(ctx, OpFail, l, attempt.FailWith(cause))
}

func (s *Scheduler) underLease(ctx context.Context, op Op, l Lease, command rules.Command) error {
	if err := s.admission.askAboutTask(ctx, op, l.Task, l.Owner); err != nil {
		return err
	}
	_, err := s.updateUnder(ctx, l, command)
	return err
}

func (s *Scheduler) updateUnder(ctx context.Context, l Lease, command rules.Command) (*driver.Record, error) {
	command.Owner, command.Token = l.Owner, l.Token
	return s.update(driver.Urgent(ctx), l.Task, &command)
}

func (s *Scheduler) leaseTerms(owner string, d time.Duration) (worker.Terms, error) {
	length, err := s.leaseLength(d)
	return worker.Terms{Owner: owner, Length: length}, cmp.Or(checkName("a lease's owner", owner), err)
}

func (s *Scheduler) leaseLength(d time.Duration) (time.Duration, error) {
	if d < 0 {
		return 0, fmt.Errorf("workload: the length of a lease is negative (%v)", d)
	}
	return cmp.Or(d, s.opts.Lease), nil
}
