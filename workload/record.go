package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/belfry-go/belfry/internal/retry"
)

// State is where a task stands.
type State uint8

// The states. The last four are terminal. Stores keep these numbers.
const (
	Queued    State = iota + 1 // waiting for a slot, for RunAt, or for its next attempt
	Running                    // under a lease
	Completed                  // with a result
	Failed                     // out of attempts, or by a permanent error
	Canceled                   // by Cancel, or by a stop that it could not outlive
	Expired                    // by its deadline
)

var stateNames = []string{"", "queued", "running", "completed", "failed", "canceled", "expired"}

// Terminal reports whether the task has finished.
func (s State) Terminal() bool { return s >= Completed }

// String returns the state's name in lower case.
func (s State) String() string {
	if s > Expired {
		return fmt.Sprintf("State(%d)", uint8(s))
	}
	return stateNames[s]
}

// MarshalText returns the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name in any case. Empty text is the zero State.
func (s *State) UnmarshalText(text []byte) error {
	i := slices.Index(stateNames, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return fmt.Errorf("workload: %q is not one of the states %v", text, stateNames[1:])
	}
	*s = State(i)
	return nil
}

// Record is a task as a [Store] holds it. Only those who write a store need it.
//
// Times are on the store's clock, need only be kept to the microsecond, and may be zero. What a
// record points to is never modified, so records may share it.
type Record struct {
	// These never change.
	ID          TaskID // 32 hexadecimal digits in lower case, which rise with time
	Kind, Queue string
	Key         string // any bytes; if not empty, unique among the records of the kind
	Priority    int
	CreatedAt   time.Time
	Spec        *Spec

	Version int64 // random, and new with each write
	State   State
	Ready   bool // a claim may take it
	Attempt int
	Token   uint64
	Owner   string
	Notes   *Notes // may be nil

	RunAt, Deadline       time.Time
	StartedAt, FinishedAt time.Time
	ExpiresAt             time.Time // of the lease
	WakeAt                time.Time // when the passing of time next changes the record

	// These are JSON, or nil. They are read only when asked for: see [Parts].
	Payload, Checkpoint, Result []byte
}

// Spec is how a task was submitted. A [Store] keeps it as JSON, and need not look inside.
type Spec struct {
	AtMostOnce  bool              `json:"once,omitempty"`
	MaxAttempts int               `json:"attempts,omitempty"`
	Backoff     time.Duration     `json:"backoff,omitempty"`
	MaxBackoff  time.Duration     `json:"max_backoff,omitempty"`
	Deadline    time.Duration     `json:"deadline,omitempty"`
	Timeout     time.Duration     `json:"timeout,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Span        string            `json:"span,omitempty"` // the submitter's
}

// Notes is what has been said of a task since. A [Store] keeps it as JSON, and need not look inside.
type Notes struct {
	CancelRequested bool           `json:"cancel,omitempty"`
	Progress        float64        `json:"progress,omitempty"`
	Message         string         `json:"message,omitempty"`
	Errors          []AttemptError `json:"errors,omitempty"`
}

// AttemptError is how one attempt went wrong.
type AttemptError struct {
	Attempt int       `json:"attempt"`
	At      time.Time `json:"at"`
	Message string    `json:"message"` // with the stack, after a panic; cut at 8 KiB

	// Cause is "lost", "stopped", "timeout", "too_large" or "deadlock", or empty for an error of the
	// handler's own.
	Cause string `json:"cause,omitempty"`

	err error // the original, for as long as it stays in memory
}

const (
	maxErrors    = 10 // kept for each task
	maxErrorText = 8 << 10
)

// describe calls err's methods, which are the user's, so it must not run under a lock.
func describe(err error) AttemptError {
	text := fmt.Sprint(err) // which survives an Error method that panics
	if len(text) > maxErrorText {
		text = text[:maxErrorText] + "…"
	}
	e := AttemptError{Message: strings.ToValidUTF8(text, "\uFFFD"), err: err}
	for _, c := range causes {
		if errors.Is(err, c.err) {
			e.Cause = c.name
			break
		}
	}
	return e
}

// original returns the error that e describes, or as much of it as a store has kept.
func (e AttemptError) original() error {
	for _, c := range causes {
		if c.name == e.Cause {
			return cmp.Or(e.err, c.err)
		}
	}
	return e.err
}

func (r *Record) notes() Notes {
	if r.Notes == nil {
		return Notes{}
	}
	return *r.Notes
}

func (r *Record) cancelRequested() bool { return r.Notes != nil && r.Notes.CancelRequested }

func (r *Record) lastError() (AttemptError, bool) {
	if r.Notes == nil || len(r.Notes.Errors) == 0 {
		return AttemptError{}, false
	}
	return r.Notes.Errors[len(r.Notes.Errors)-1], true
}

// failure returns what Await says of a task that has finished, which is nil if it completed.
func (r *Record) failure() error {
	if r.State == Completed {
		return nil
	}
	e := &textError{text: fmt.Sprintf("workload: task %q %v", r.Kind, r.State)}
	switch r.State {
	case Canceled:
		e.matches = append(e.matches, ErrCanceled)
	case Expired:
		e.matches = append(e.matches, ErrDeadline)
	}
	last, ok := r.lastError()
	switch {
	case ok:
		e.text += ": " + last.Message
		if err := last.original(); err != nil {
			e.matches = append(e.matches, retry.Unmark(err)) // final for this task, not for one that awaits it
		}
	case r.Attempt == 0:
		e.text += " before it started"
	}
	return e
}

// with returns r with only the given parts.
func (r *Record) with(parts Parts) Record {
	out := *r
	if parts&WithPayload == 0 {
		out.Payload = nil
	}
	if parts&WithCheckpoint == 0 {
		out.Checkpoint = nil
	}
	if parts&WithResult == 0 {
		out.Result = nil
	}
	return out
}
