package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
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

func (r *Record) lease() Lease { return Lease{r.ID, r.Owner, r.Token, r.ExpiresAt} }

// AcquireLease begins an attempt at a ready task, for d, or for Options.Lease if d is zero. It
// returns [ErrLeased] if the task has an owner, and [ErrNotReady] if it has finished or is not due.
func (s *Scheduler) AcquireLease(ctx context.Context, id TaskID, owner string, d time.Duration) (Lease, error) {
	d, err := s.leaseTerms(owner, d)
	if err != nil {
		return Lease{}, err
	}
	if err := s.admitOn(ctx, OpAcquire, id, owner); err != nil {
		return Lease{}, err
	}
	if err := s.tend(ctx); err != nil {
		return Lease{}, err
	}
	ctx, cancel := seeThrough(ctx)
	defer cancel()
	r, err := s.change(ctx, id, &event{verb: acquire, owner: owner, length: d})
	if err != nil {
		return Lease{}, err
	}
	return r.lease(), nil
}

// RenewLease makes a live lease last for d from now, or for Options.Lease if d is zero. The token
// stays the same.
func (s *Scheduler) RenewLease(ctx context.Context, l Lease, d time.Duration) (Lease, error) {
	d, err := s.leaseLength(d)
	if err != nil {
		return Lease{}, err
	}
	r, err := s.request(ctx, OpRenew, l.Task, &event{verb: renew, owner: l.Owner, token: l.Token, length: d})
	if err != nil {
		return Lease{}, err
	}
	return r.lease(), nil
}

// ReleaseLease hands a task back, at no cost in attempts. An at-most-once task cannot start again,
// so it fails with [ErrLost].
func (s *Scheduler) ReleaseLease(ctx context.Context, l Lease) error {
	return s.underLease(ctx, OpRelease, l, event{verb: release})
}

// ReportProgress is [Task.ReportProgress] under a lease.
func (s *Scheduler) ReportProgress(ctx context.Context, l Lease, fraction float64, message string) error {
	e, err := s.progressEvent(fraction, message)
	if err != nil {
		return err
	}
	return s.underLease(ctx, OpProgress, l, e)
}

// Checkpoint is [Task.Checkpoint] under a lease.
func (s *Scheduler) Checkpoint(ctx context.Context, l Lease, state any) error {
	e, err := s.checkpointEvent(state)
	if err != nil {
		return err
	}
	return s.underLease(ctx, OpCheckpoint, l, e)
}

// Complete finishes a task with a result, which is stored as JSON.
func (s *Scheduler) Complete(ctx context.Context, l Lease, result any) error {
	e, err := s.completeEvent(result)
	if err != nil {
		return err
	}
	return s.underLease(ctx, OpComplete, l, e)
}

// Fail ends an attempt as a handler's error would: the task is retried if its policy allows and
// cause is not [belfry.Permanent].
func (s *Scheduler) Fail(ctx context.Context, l Lease, cause error) error {
	if cause == nil {
		cause = errors.New("its owner gave no cause")
	}
	return s.underLease(ctx, OpFail, l, event{verb: fail, problem: problemOf(cause)})
}

func (s *Scheduler) underLease(ctx context.Context, op Op, l Lease, e event) error {
	e.owner, e.token = l.Owner, l.Token
	_, err := s.request(ctx, op, l.Task, &e)
	return err
}

func (s *Scheduler) leaseTerms(owner string, d time.Duration) (time.Duration, error) {
	if err := checkName("a lease's owner", owner); err != nil {
		return 0, err
	}
	return s.leaseLength(d)
}

func (s *Scheduler) leaseLength(d time.Duration) (time.Duration, error) {
	if d < 0 {
		return 0, fmt.Errorf("workload: the length of a lease is negative (%v)", d)
	}
	return cmp.Or(d, s.opts.Lease), nil
}
