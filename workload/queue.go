package workload

import (
	"cmp"
	"context"
)

// Queue is a queue as the whole fleet sees it. Its pause and its limits are kept in the store, so they
// outlive restarts and bind every process. They do not bind closures, which are never stored.
type Queue struct {
	s    *Scheduler
	name string
}

// Queue returns the named queue, or [DefaultQueue] given "". A queue needs no creating.
func (s *Scheduler) Queue(name string) *Queue { return &Queue{s, cmp.Or(name, DefaultQueue)} }

func (q *Queue) admit(ctx context.Context, op Op) error {
	if err := checkName("a queue's name", q.name); err != nil {
		return invalid(err)
	}
	return q.s.admission.ask(ctx, Request{Op: op, Queue: q.name})
}

// Pause keeps the queue's tasks from starting: it binds every claim that begins after it returns. Running
// tasks finish, submissions go on, and deadlines still pass.
func (q *Queue) Pause(ctx context.Context) error {
	if err := q.admit(ctx, OpPause); err != nil {
		return err
	}
	return q.s.balancer.SetPaused(ctx, q.name, true)
}

// Resume undoes Pause.
func (q *Queue) Resume(ctx context.Context) error {
	if err := q.admit(ctx, OpResume); err != nil {
		return err
	}
	return q.s.balancer.SetPaused(ctx, q.name, false)
}

// SetLimits replaces the queue's limits. They bind every claim that begins after it returns, of the tasks
// that are already waiting too, and of those that are leased by hand. Running tasks finish. With the limits
// that the queue already has it changes nothing, so it can be called at each start.
//
// A change to the limits on partitions visits each partition that has tasks, and nothing in the queue
// starts meanwhile. If ctx ends before that is done, any started scheduler finishes it.
func (q *Queue) SetLimits(ctx context.Context, l Limits) error {
	if err := l.check(); err != nil {
		return invalid(err)
	}
	if err := q.admit(ctx, OpSetLimits); err != nil {
		return err
	}
	return q.s.balancer.SetLimits(ctx, q.name, l.stored())
}

// Stats returns the queue's figures. Its cost does not grow with the number of stored tasks.
func (q *Queue) Stats(ctx context.Context) (QueueStats, error) {
	if err := q.admit(ctx, OpStats); err != nil {
		return QueueStats{}, err
	}
	all, err := queueReader{q.s.client}.stats(ctx, q.name, q.s.closures.Counts())
	if err != nil {
		return QueueStats{}, err
	}
	return all[0], nil
}

// Queues returns the figures of every queue that has tasks, finished ones too, or is paused or limited, by name.
func (s *Scheduler) Queues(ctx context.Context) ([]QueueStats, error) {
	if err := s.admission.ask(ctx, Request{Op: OpStats}); err != nil {
		return nil, err
	}
	return queueReader{s.client}.stats(ctx, "", s.closures.Counts())
}
