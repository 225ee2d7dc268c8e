package driver

import (
	"fmt"
	"slices"
	"strings"
)

// State is where a task stands.
type State uint8

// The states. The last four are terminal. Stores keep these numbers.
const (
	Queued    State = iota + 1 // waiting, for the [Reason] that the task gives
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
func (s State) String() string { return nameOf("State", stateNames, s) }

// MarshalText returns the state's name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name in any case. Empty text is the zero State.
func (s *State) UnmarshalText(text []byte) error { return parseName("states", stateNames, text, s) }

// Reason is why a queued task has not started.
type Reason uint8

// The reasons. Stores keep these numbers.
const (
	Ready      Reason = iota + 1 // only a worker is missing
	Scheduled                    // until its RunAt, as submitted or snoozed
	BackingOff                   // until its RunAt, after a failed attempt
	Held                         // by a limit, or for its partition's turn
	Suspended                    // a workflow that waits for a time, a signal or its children
)

var reasonNames = []string{"", "ready", "scheduled", "backing off", "held", "suspended"}

// String returns the reason's name in lower case.
func (r Reason) String() string { return nameOf("Reason", reasonNames, r) }

// MarshalText returns the reason's name.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a reason's name in any case. Empty text is the zero Reason.
func (r *Reason) UnmarshalText(text []byte) error { return parseName("reasons", reasonNames, text, r) }

// Unique says for how long a task holds its key, so that no other task of its kind can have it.
type Unique uint8

// The scopes of a key. Stores keep these numbers.
const (
	UnlessFailed Unique = iota + 1
	UntilStarted
	UntilFinished
	WhileRetained
)

func nameOf[T ~uint8](typeName string, names []string, value T) string {
	if int(value) >= len(names) {
		return fmt.Sprintf("%s(%d)", typeName, uint8(value))
	}
	return names[value]
}

var wordSeparators = strings.NewReplacer("-", " ", "_", " ")

func parseName[T ~uint8](plural string, names []string, text []byte, into *T) error {
	words := strings.Fields(wordSeparators.Replace(strings.ToLower(string(text))))
	i := slices.Index(names, strings.Join(words, " "))
	if i < 0 {
		return fmt.Errorf("workload: %q is not one of the %s [%s]", text, plural, strings.Join(names[1:], ", "))
	}
	*into = T(i)
	return nil
}
