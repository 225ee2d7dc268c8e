package driver

import (
	"encoding/json"
	"time"
)

// Format is the newest kind of record that this release understands. A later release gives a higher
// number to a task that uses something new, and this one then leaves that task alone.
const Format = 0

// TaskID identifies a task. IDs sort by the time of submission. They are not secrets: one can be
// guessed from another. In a store, an ID is 32 hexadecimal digits in lower case.
type TaskID string

// Record is a task as a store holds it.
type Record struct {
	// These never change.
	ID          TaskID
	Kind, Queue string
	Key         string // any bytes, or empty; kept after the record has stopped holding it
	Partition   string // or empty
	Parent      TaskID // or empty
	Priority    int
	CreatedAt   time.Time
	Spec        *Spec

	// Format is the oldest [Format] that may claim, change or delete the record.
	Format int

	Version int64 // random, never 0, and new with each write; the records of one call may share it
	State   State
	Reason  Reason // set exactly when the state is Queued
	KeyHold KeyHold
	Keep    Keep
	Attempt int
	Token   uint64 // counts the claims
	Owner   string
	Notes   *Notes // may be nil

	// Rank orders the records of one priority that are Ready, and those that are Held: lowest first,
	// and then by ID. The scheduler sets it, to about the time in nanoseconds since 1970.
	Rank int64

	// Position orders the records of a partition. When a record that has a Partition is inserted or
	// written with Position 0, the store gives it a positive number, higher than any that it gave in
	// a call that had returned before this one began, and rising in the order of the call's records.
	// The scheduler may write a negative one.
	Position int64

	RunAt, Deadline       time.Time
	StartedAt, FinishedAt time.Time
	ExpiresAt             time.Time // of the lease
	WakeAt                time.Time // when the passing of time next changes the record, in any state
	PruneAt               time.Time // see Keep

	// These are JSON, or nil. They are read only when asked for: see [Parts].
	Payload, Checkpoint, Result []byte

	// ResultSize is the length of the stored Result. Get sets it, and writes ignore it.
	ResultSize int

	// Row is for the store's own use. In a record that it returns, it may note where it found that version,
	// and it gets that back in [Write.Before].
	Row uint64
}

// DueAt returns since when a task that is Ready or Held has been waiting to start.
func (r *Record) DueAt() time.Time {
	if r.RunAt.After(r.CreatedAt) {
		return r.RunAt
	}
	return r.CreatedAt
}

// HasStarted reports whether the task's handler may ever have been called. A claim sets StartedAt, and the
// scheduler clears it if it hands the task back unstarted. Token counts that claim all the same.
func (r *Record) HasStarted() bool { return !r.StartedAt.IsZero() }

// CancelRequested reports whether someone asked for the task to stop while it ran.
func (r *Record) CancelRequested() bool { return r.Notes != nil && r.Notes.CancelRequested }

// With returns a copy of r that has only the given parts.
func (r *Record) With(parts Parts) Record {
	out := *r
	if parts&WithPayload == 0 {
		out.Payload = nil
	}
	if parts&WithCheckpoint == 0 {
		out.Checkpoint = nil
	}
	if parts&WithResult == 0 && (parts&WithSmallResult == 0 || len(r.Result) > SmallBytes) {
		out.Result = nil
	}
	return out
}

// Parts selects the large fields of a [Record] to read.
type Parts uint8

// The parts, to be combined with |.
const (
	WithPayload Parts = 1 << iota
	WithCheckpoint
	WithResult
	WithSmallResult // the result, if it has at most SmallBytes

	// BriefIfCompleted allows a store to give only the ID, State, Result and ResultSize of a record that is
	// Completed. That is all that a parent needs of each of its thousands of children.
	BriefIfCompleted
)

// SmallBytes is the size up to which a thousand values can be read in one call, also on a slow link.
const SmallBytes = 2000

// KeyHold says whether a record holds its Key. At most one record of a kind holds each key.
type KeyHold uint8

// The holds.
const (
	KeyFree           KeyHold = iota // it has no key, or has given it up
	KeyHeld                          // until a write says otherwise
	KeyHeldUntilClaim                // Claim changes this to KeyFree
)

// Key is a key within its kind.
type Key struct{ Kind, Key string }

// Keep sorts finished records by who may delete them. [Store.Prune] works on one class at a time.
type Keep uint8

// The classes.
const (
	// KeepUnknown is the class of a record that is unfinished, or that was finished by a release
	// which stored no retention. It has no PruneAt, and Prune goes by its FinishedAt.
	KeepUnknown Keep = iota

	KeepDefault // completed or canceled, and nobody chose how long it is kept
	KeepChosen  // completed or canceled, with a retention that someone chose
	KeepFailed  // failed or expired

	// KeepLinked is the class of a parent or a child. It has no PruneAt: the scheduler deletes the
	// whole family when the WakeAt of its root comes.
	KeepLinked
)

// Spec is how a task was submitted. A store keeps it as JSON, and looks only at Metadata.
type Spec struct {
	AtMostOnce  bool              `json:"once,omitempty"`
	MaxAttempts int               `json:"attempts,omitempty"` // negative for no limit
	Backoff     time.Duration     `json:"backoff,omitempty"`
	MaxBackoff  time.Duration     `json:"max_backoff,omitempty"`
	Deadline    time.Duration     `json:"deadline,omitempty"`
	Timeout     time.Duration     `json:"timeout,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Span        string            `json:"span,omitempty"` // the submitter's

	// Unique is zero for a task without a key, and for one from a release that had only WhileRetained.
	Unique Unique `json:"unique,omitempty"`

	Retention          Retention `json:"keep,omitzero"`           // from the task's own options
	SubmitterRetention Retention `json:"submitter_keep,omitzero"` // from its submitter's Options

	// Occurrence describes the run of a stored schedule that this task is, if it is one.
	Occurrence json.RawMessage `json:"occurrence,omitempty"`
}

// Retention is how long a finished task is kept. Zero is no choice, and negative is for ever.
type Retention struct {
	Finished time.Duration `json:"finished,omitempty"` // once completed or canceled
	Failed   time.Duration `json:"failed,omitempty"`   // once failed or expired
}

// Notes holds a task's progress, its errors, and what else changes without a store's needing to know.
// A store keeps it as JSON, with any fields that a later release has added.
type Notes struct {
	CancelRequested bool           `json:"cancel,omitempty"`
	Progress        float64        `json:"progress,omitempty"`
	Message         string         `json:"message,omitempty"`
	Errors          []AttemptError `json:"errors,omitempty"`

	// A Retry counts the attempts from 1 again, and moves the errors so far to EarlierErrors.
	Retries       int            `json:"retries,omitempty"`
	EarlierErrors []AttemptError `json:"earlier_errors,omitempty"`

	// Forgiven is how many attempts no longer count against Spec.MaxAttempts, because the task has
	// recorded a step since. Steps is how many it had recorded when that was last worked out.
	Forgiven int `json:"forgiven,omitempty"`
	Steps    int `json:"steps,omitempty"`

	// Declined is how many of the claims that Token counts were handed back before a handler was called.
	Declined uint64 `json:"declined,omitempty"`

	// StartsBeforeRetry is Token less Declined, as of the latest Retry.
	StartsBeforeRetry uint64 `json:"starts_before_retry,omitempty"`

	// RenewedAt is when a lease was last renewed, which may have been in an earlier attempt.
	RenewedAt time.Time `json:"renewed,omitzero"`

	HasChildren bool        `json:"children,omitempty"` // it has started child tasks
	Suspension  *Suspension `json:"suspension,omitempty"`

	// Unknown holds the members of the stored JSON that are none of the above.
	Unknown map[string]json.RawMessage `json:"-"`
}

// Suspension is what a suspended task waits for, besides its RunAt. Any one of these wakes it.
type Suspension struct {
	Since   time.Time  `json:"since"`
	Signals []string   `json:"signals,omitempty"` // by name
	Calls   []Children `json:"calls,omitempty"`
}

// Children is the child tasks of one call. Their IDs are consecutive.
type Children struct {
	Name     string `json:"name"`
	First    TaskID `json:"first"`
	Count    int    `json:"count"`
	FailFast bool   `json:"fail_fast,omitempty"` // the first failure cancels the rest
}

// AttemptError is how one attempt went wrong.
type AttemptError struct {
	Attempt int       `json:"attempt"`
	At      time.Time `json:"at"`
	Message string    `json:"message"` // with the stack, after a panic; cut at 8 KiB

	// Cause is "lost", "stopped", "timeout", "too_large" or "deadlock", or empty for an error of the
	// handler's own.
	Cause string `json:"cause,omitempty"`

	// Original is the error itself. Only a store in memory keeps it, and a Status never has it.
	Original error `json:"-"`
}
