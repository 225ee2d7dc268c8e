package belfry

import (
	"strconv"

	"github.com/belfry-go/belfry/internal/runlog"
)

// Outcome is how an occurrence ended on one instance. The zero value means that none has yet.
type Outcome uint8

// The outcomes. Their numbers are stored in guards, so they never change.
const (
	Succeeded   Outcome = iota + 1 // the job returned nil
	Failed                         // it returned an error or panicked
	TimedOut                       // it returned an error after its Timeout
	Canceled                       // it returned an error after a stop
	ClaimLost                      // it returned an error after its lease ran out, or its process died
	Skipped                        // another instance took the occurrence
	GuardFailed                    // the guard did not answer; the occurrence stays due
	Missed                         // it could not start within MaxLateness
)

var outcomes = [...]struct {
	name  string
	event EventKind
}{
	{name: "none"},
	Succeeded:   {"succeeded", EventSucceeded},
	Failed:      {"failed", EventFailed},
	TimedOut:    {"timed_out", EventTimedOut},
	Canceled:    {"canceled", EventCanceled},
	ClaimLost:   {"claim_lost", EventClaimLost},
	Skipped:     {"skipped", EventSkipped},
	GuardFailed: {"guard_failed", EventGuardFailed},
	Missed:      {"missed", EventMissed},
}

// String returns the name used in logs, metrics and JSON, such as "timed_out".
func (o Outcome) String() string {
	if int(o) >= len(outcomes) {
		return "outcome_" + strconv.Itoa(int(o))
	}
	return outcomes[o].name
}

// MarshalText implements [encoding.TextMarshaler].
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

func (o Outcome) event() EventKind { return outcomes[o].event }

// ran reports whether the job was called.
func (o Outcome) ran() bool { return o < Skipped }

// IsFailure reports whether an occurrence that ended in o needs attention: it failed, timed out,
// lost its claim or was missed. A run that a stop cancelled does not.
func (o Outcome) IsFailure() bool { return runlog.Outcome(o).IsFailure() }
