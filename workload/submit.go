package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/belfry-go/belfry"
)

// SubmitAsync submits a closure, which runs in this process and is never stored durably. Unless o
// says otherwise it runs at most once, must finish within five seconds of now, and is refused with
// [ErrOverloaded] if the scheduler is full.
//
// ctx limits the submission only. fn's context has ctx's values, but does not end with it.
func SubmitAsync[R any](ctx context.Context, s *Scheduler, name string, fn func(context.Context, *Task) (R, error), o TaskOptions) (*AsyncResult[R], error) {
	if fn == nil {
		return nil, errNilFunc
	}
	r := newClosureResult(s, fn)
	holder, err := s.submitClosure(ctx, name, r, &r.ref, awaited, &o)
	if err != nil {
		return nil, err
	}
	first, ok := holder.(*AsyncResult[R])
	if !ok {
		return nil, fmt.Errorf("workload: the key belongs to a task named %q whose result is of another type", name)
	}
	return first, nil
}

// SubmitOneWay is [SubmitAsync] for a closure without a result. It returns once the task is
// accepted, and a failure is logged.
func SubmitOneWay(ctx context.Context, s *Scheduler, name string, fn func(context.Context, *Task) error, o TaskOptions) (TaskID, error) {
	if fn == nil {
		return "", errNilFunc
	}
	var at ref
	if _, err := s.submitClosure(ctx, name, oneWay(fn), &at, unattended, &o); err != nil {
		return "", err
	}
	return s.closureID(at), nil
}

var errNilFunc = errors.New("workload: the function is nil")

type oneWay func(context.Context, *Task) error

func (f oneWay) run(ctx context.Context, t *Task) error { return f(ctx, t) }
func (oneWay) settle(*Record)                           {}

// submitClosure returns b, or the body of the task that holds the key, and stores its place in at.
func (s *Scheduler) submitClosure(ctx context.Context, name string, b closureBody, at *ref, role role, o *TaskOptions) (closureBody, error) {
	defaults := &closureDefaults
	if role == streamed {
		defaults = &streamDefaults
	}
	if o.Tx != nil {
		return nil, errors.New("workload: a closure is never stored, so it cannot be submitted in a Tx: use a Kind")
	}
	spec, err := s.vet(ctx, name, o, defaults, 1)
	if err != nil {
		return nil, err
	}
	if !s.serves(o.Queue) {
		return nil, fmt.Errorf("workload: a closure cannot run in queue %q, which Options.Queues leaves to other processes", o.Queue)
	}
	values, depth := s.inherit(ctx)
	cs, key := &s.closures, taskKey{name, o.Key}
	for hasRoom := s.room.TryAcquire(1); ; hasRoom = true {
		now := s.clock.Now()
		if !o.RunAt.IsZero() {
			o.RunAt = now.Add(o.RunAt.Sub(now)) // onto the monotonic clock, with the other times
		}
		s.lockSoon()
		var c *closure
		if o.Key != "" {
			cs.expire(now)
			c = cs.keys[key]
		}
		switch {
		case s.halted:
			b, err = nil, belfry.ErrStopped
		case c != nil:
			b, *at = c.body, c.ref
		case hasRoom:
			c = cs.add(now)
			o.describeIn(&c.Record, name, spec)
			c.body, c.values, c.depth, c.role, *at = b, values, depth, role, c.ref
			if o.Key != "" {
				cs.keys[key] = c
			}
			_ = cs.apply(c, &event{verb: accept}, now) // accepting cannot fail
			s.unlock()
			s.tel.submitted(name, o.Queue, 1)
			return b, nil
		default:
			s.unlock()
			if err := s.awaitRoom(ctx, 1, name, o); err != nil {
				return nil, err
			}
			continue
		}
		s.unlock()
		if hasRoom {
			s.room.Release(1)
		}
		return b, err
	}
}
