package workload

import (
	"context"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// Cancel asks a task to stop, and does not wait for it. A queued task never starts. A running one
// has its context cancelled, in whichever process it runs, and ends as Canceled unless its handler
// succeeds all the same. A finished one is left as it is.
func (s *Scheduler) Cancel(ctx context.Context, id TaskID) error {
	_, err := s.request(ctx, OpCancel, id, &event{verb: cancel})
	return err
}

// Retry queues a Failed, Canceled or Expired task again, with all its attempts and its whole
// deadline. It keeps its checkpoint and its errors. Any other task gets [ErrNotRetryable].
func (s *Scheduler) Retry(ctx context.Context, id TaskID) error {
	if s.store.own != nil && s.life.Phase() > lifecycle.Running {
		return belfry.ErrStopped
	}
	_, err := s.request(ctx, OpRetry, id, &event{verb: revive})
	return err
}

// request is a change that a caller asks for.
func (s *Scheduler) request(ctx context.Context, op Op, id TaskID, e *event) (*Record, error) {
	if err := s.admitOn(ctx, op, id, e.owner); err != nil {
		return nil, err
	}
	return s.change(ctx, id, e)
}
