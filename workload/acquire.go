package workload

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Acquired is a task that [Kind.Acquire] has leased.
type Acquired[A any] struct {
	Lease    Lease
	Args     A
	Attempt  int
	Metadata map[string]string

	checkpoint []byte
}

// LastCheckpoint decodes the checkpoint that an earlier attempt left, and reports whether there is
// one.
func (a Acquired[A]) LastCheckpoint(into any) (found bool, err error) {
	if a.checkpoint == nil {
		return false, nil
	}
	return true, decode("the checkpoint", a.checkpoint, into)
}

// Acquire leases the next ready task of this kind, as [Scheduler.AcquireLease] would, or returns
// [ErrNotReady]. It looks in the kind's own queue first. A task whose arguments do not decode is
// failed and passed over.
func (k Kind[A, R]) Acquire(ctx context.Context, s *Scheduler, owner string, d time.Duration) (Acquired[A], error) {
	var none Acquired[A]
	d, err := s.leaseTerms(owner, d)
	if err = cmp.Or(err, k.check(s)); err != nil {
		return none, err
	}
	if err := s.admit(ctx, Request{Op: OpAcquire, Kind: k.name, Owner: owner}); err != nil {
		return none, err
	}
	for {
		r, err := s.acquireNext(ctx, Claim{Queue: cmp.Or(k.defaults.Queue, DefaultQueue), Kinds: []string{k.name}, Limit: 1, Owner: owner, Lease: d})
		if err != nil {
			return none, err
		}
		a := Acquired[A]{Lease: r.lease(), Attempt: r.Attempt, Metadata: maps.Clone(r.Spec.Metadata), checkpoint: r.Checkpoint}
		if err = decode("the arguments", r.Payload, &a.Args); err == nil {
			return a, nil
		}
		e := event{verb: fail, owner: owner, token: r.Token, problem: problemOf(belfry.Permanent(err))}
		if _, err := s.changeStored(ctx, r.ID, r, &e); err != nil {
			return none, err
		}
	}
}

// acquireNext makes the claim c, or else the same claim on any other queue. It does not depend on
// the scheduler's having started.
func (s *Scheduler) acquireNext(ctx context.Context, c Claim) (*Record, error) {
	if err := s.tend(ctx); err != nil {
		return nil, err
	}
	if r, err := s.acquireIn(ctx, c); r != nil || err != nil {
		return r, err
	}
	if err := s.sweep(ctx); err != nil {
		return nil, err
	}
	ready, err := s.store.ready(ctx, func(source Source) bool { return source.Kind == c.Kinds[0] })
	for _, source := range ready {
		c.Queue = source.Queue
		if r, err := s.acquireIn(ctx, c); r != nil || err != nil {
			return r, err
		}
	}
	return nil, cmp.Or(err, ErrNotReady)
}

func (s *Scheduler) acquireIn(ctx context.Context, c Claim) (*Record, error) {
	ctx, cancel := seeThrough(ctx)
	defer cancel()
	c.Version = ident.NewVersion()
	records, err := call(ctx, s.store, s.store.Claim, c)
	if isStoreError(err) {
		c.Again = true
		records, _ = call(ctx, s.store, s.store.Claim, c) // if this finds nothing, the first error stands
	}
	if len(records) == 0 {
		return nil, err
	}
	s.mu.Lock()
	defer s.unlock()
	s.noticeClaimed(&records[0])
	return &records[0], nil
}

// seeThrough returns the context for taking a lease. If its caller gave up midway, the store would
// grant the lease all the same, and to nobody.
func seeThrough(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() != nil {
		return ctx, func() {}
	}
	return lifecycle.Outlast(ctx)
}

// tend does the work of the loops in sweep.go, at their pace, for a scheduler that does not run them.
func (s *Scheduler) tend(ctx context.Context) error {
	now := s.clock.Now()
	s.mu.Lock()
	due := s.base == nil && now.Sub(s.tended) >= s.opts.PollInterval
	if due {
		s.tended = now
	}
	s.unlock()
	if !due {
		return nil
	}
	return cmp.Or(s.sweep(ctx), s.prune(ctx))
}
