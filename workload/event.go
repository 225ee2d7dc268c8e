package workload

import (
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/retry"
)

type verb uint8

const (
	accept verb = iota
	tick        // time has passed
	acquire
	cancel
	revive // an explicit Retry

	// These need the lease.
	renew
	report
	checkpoint

	// These also end the attempt.
	complete
	fail
	release
	decline // a release before the attempt began
)

func (v verb) needsLease() bool  { return v >= renew }
func (v verb) endsAttempt() bool { return v >= complete }

// event is something that happens to a task.
type event struct {
	verb   verb
	owner  string
	token  uint64
	length time.Duration // of the lease to acquire or renew; 0 for one that never expires. Of decline, the wait.

	fraction float64
	message  string
	data     []byte   // a checkpoint or a result
	problem  *problem // of fail, and of a cancel that has a reason
}

// problem is an error, reduced to what the rules need.
type problem struct {
	AttemptError
	permanent bool
	ends      State // Canceled or Expired, if the error came of a stop or of the deadline
}

func problemOf(err error) *problem {
	return &problem{AttemptError: describe(err), permanent: retry.IsPermanent(err)}
}

var (
	leaseExpired = problemOf(fmt.Errorf("%w: its owner stopped renewing it", ErrLost))
	leaseGivenUp = problemOf(fmt.Errorf("%w: it was released, and runs at most once", ErrLost))
	stuckForGood = problemOf(fmt.Errorf("its owner had not finished %v after the deadline, and may still be at work", overtime))
	engineHalted = problemOf(belfry.ErrStopped)
)

// The events that carry a caller's data.

func (s *Scheduler) progressEvent(fraction float64, message string) (event, error) {
	if !(fraction >= 0 && fraction <= 1) { // as NaN is not
		return event{}, fmt.Errorf("workload: progress is %v, outside 0 to 1", fraction)
	}
	if err := checkSize("the progress message", len(message), "MaxMetadata", s.opts.MaxMetadata); err != nil {
		return event{}, err
	}
	if !utf8.ValidString(message) {
		return event{}, fmt.Errorf("workload: the progress message %.80q is not valid UTF-8", message)
	}
	return event{verb: report, fraction: fraction, message: message}, nil
}

func (s *Scheduler) checkpointEvent(state any) (event, error) {
	data, err := encode("the checkpoint", state, "MaxCheckpoint", s.opts.MaxCheckpoint)
	return event{verb: checkpoint, data: data}, err
}

func (s *Scheduler) completeEvent(result any) (event, error) {
	data, err := encode("the result", result, "MaxResult", s.opts.MaxResult)
	return event{verb: complete, data: data}, err
}
