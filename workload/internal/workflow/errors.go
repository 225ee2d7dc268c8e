package workflow

import (
	"errors"
	"fmt"

	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// The limits, which the manual states.
const (
	MaxEntries      = 100_000   // in a task's journal
	MaxJournalBytes = 256 << 20 // of their values, which a replay holds in memory

	MaxChildren      = 50_000    // in one call
	MaxChildrenBytes = 256 << 20 // of their arguments, and of their results

	MaxWaitingSignals = 20_000 // of one name, for one task

	MaxOutputs     = 100 // of one task
	MaxOutputItems = 100_000_000
	MaxOutputBytes = 1 << 30 // in one output
	MaxLogBytes    = 16 << 20
	MaxLogLine     = 64 << 10
)

// misuse returns an error for a fault in the handler's code, which another attempt would only repeat.
func misuse(format string, args ...any) error {
	return retry.Permanent(fmt.Errorf("workload: "+format, args...))
}

func tooLarge(format string, args ...any) error {
	return retry.Permanent(fmt.Errorf("%w: %s", codec.ErrTooLarge, fmt.Sprintf(format, args...)))
}

var errStepsAndCheckpoints = misuse("a task cannot have both checkpoints and steps or waits, " +
	"since a handler that resumed from a checkpoint would miscount its steps: return the state from a step instead")

var errNotCommitted = errors.New("workload: the step called StepTx, but its transaction did not commit")

// recordedError is an error as the journal keeps it.
type recordedError struct{ text, cause string }

func (e *recordedError) Error() string { return e.text }

func (e *recordedError) Unwrap() error { return rules.ErrorOfCause(e.cause) }

func recorded(text, cause string) error { return retry.Permanent(&recordedError{text, cause}) }
