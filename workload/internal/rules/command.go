// Package rules decides what happens to a task, in functions that do no I/O and read no clock.
//
// [Apply] is the state machine, which closures and stored tasks share:
//
//	                   ┌──────────── Fail, Snooze, Suspend, Release, a lost lease ───────────┐
//	                   ▼                                                                     │
//	Accept ─▶ Queued: Scheduled, BackingOff or Suspended                                     │
//	                   │ Tick, Wake                                                          │
//	                   ▼                                                                     │
//	          Queued: Held, with a partition ── MakeReady ──▶ Queued: Ready ── a claim ──▶ Running
//	                                                                                         │
//	Retry ◀── Failed, Canceled, Expired ◀── Fail, Cancel, Tick             Completed ◀── Complete
//
// [Change] turns a command into what a store must write: the record, its retention, and the marks that
// tell others of it. [PlanPartition] decides which of a partition's tasks may be ready.
//
// A new rule about one task is a new [Verb], with a case in Apply and a row in its table test.
package rules

import (
	"time"

	"github.com/belfry-go/belfry/workload/driver"
)

// Verb is something that can happen to a task.
type Verb uint8

// The verbs, with the fields of [Command] that each uses.
const (
	Accept      Verb = iota // it was submitted
	Tick                    // time has passed; Steps
	Acquire                 // what a store's Claim does, for a task that needs none; Owner, Lease
	Cancel                  // Failure, if there is a reason to record
	Retry                   // by hand
	Reschedule              // At
	Replace                 // a later submission with its key; Data, At
	TakeKeyBack             // a claim has freed it, and was declined
	Wake                    // what it was suspended for has come
	MakeReady               // its partition lets it be ready; TakeTurn
	Hold                    // its partition takes that back
	MoveUp                  // its partition's turn has come, ahead of tasks that have none; Rank

	// These need the lease: Owner and Token.

	Renew      // Lease
	Report     // Fraction, Message
	Checkpoint // Data
	Adopt      // it starts child tasks

	// These also end the attempt.

	Complete // Data
	Fail     // Failure, Steps, NegligibleBackoff
	Snooze   // Wait, Steps
	Suspend  // Suspension, At if the wait has a time limit, Steps
	Release  // a stop or its owner hands it back; Wait
	Decline  // it is handed back before its handler was called; Wait
)

// NeedsLease reports whether only the task's owner may do this.
func (v Verb) NeedsLease() bool { return v >= Renew }

// EndsAttempt reports whether this ends the lease.
func (v Verb) EndsAttempt() bool { return v >= Complete }

// Command is a verb with its arguments.
type Command struct {
	Verb     Verb
	TakeTurn bool // of an ordered partition, which the task keeps until it has finished
	Rank     int64

	Owner string
	Token uint64
	Lease time.Duration // how long it lasts; 0 for ever

	At   time.Time
	Wait time.Duration // before a task that is handed back may start again

	// NegligibleBackoff is the longest backoff that is not worth a write of its own.
	NegligibleBackoff time.Duration

	Fraction float64
	Message  string
	Data     []byte // a payload, a checkpoint or a result

	Failure    *Failure
	Suspension *driver.Suspension

	// Steps is how many items the task's [StepLog] has, if that is known.
	Steps int

	// NoChildToCancel says that all the task's children, if it has any, have completed.
	NoChildToCancel bool

	// HoldPartitionUntil is the end of a RetryAfter in an error that a step has recorded.
	HoldPartitionUntil time.Time

	// Appends are added to the task's logs in the same write.
	Appends []driver.LogItem
}

// StepLog is the name of the log in which a task records its steps.
const StepLog = driver.StepLog

// SignalLog returns the name of the log that holds the signals of one name that a task has not yet received.
func SignalLog(signal string) string { return "signal:" + signal }

// PhasesOf returns every phase of the given states.
func PhasesOf(states ...driver.State) (phases []driver.Phase) {
	for _, state := range states {
		if state != driver.Queued {
			phases = append(phases, driver.Phase{State: state})
			continue
		}
		for reason := driver.Ready; reason <= driver.Suspended; reason++ {
			phases = append(phases, driver.Phase{State: state, Reason: reason})
		}
	}
	return phases
}
