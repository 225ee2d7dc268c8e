package workflow

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// Type is the sort of call that an entry records. Stores keep these names.
type Type string

// The types.
const (
	TypeStep     Type = "step"
	TypeSleep    Type = "sleep"
	TypeSignal   Type = "signal"
	TypeChildren Type = "children"

	// typeNote records no call, only Writes, Settled, ShutOut and FollowsFailure.
	typeNote Type = "note"
)

// Entry is an item of a task's step log. It is stored as a line of JSON, followed by its Value.
//
// Entries are only ever added. A later one for the same call takes the place of an earlier one.
type Entry struct {
	Type       Type   `json:"type"`
	Name       string `json:"name,omitempty"`
	Occurrence int    `json:"n,omitempty"` // how often the name had come before

	// Open says that a wait for a signal or for children has begun, and that another entry will end it.
	Open      bool      `json:"open,omitempty"`
	StartedAt time.Time `json:"started,omitzero"`
	Until     time.Time `json:"until,omitzero"` // the end of a sleep or of a timeout

	Failed bool   `json:"failed,omitempty"`
	Error  string `json:"error,omitempty"` // of children, the first
	Cause  string `json:"cause,omitempty"` // if the error is Belfry's own refusal, as in a task's errors

	// CutShort says that the call failed only because another's recorded error cancelled its context.
	CutShort bool `json:"cut_short,omitempty"`

	TimedOut bool   `json:"timed_out,omitempty"`
	Key      []byte `json:"key,omitempty"` // of the signal that was received

	// UndecodedKey is the key of a signal whose value did not decode. That does not use the key up, so that the
	// signal can be sent again, mended.
	UndecodedKey []byte `json:"undecoded_key,omitempty"`

	First driver.TaskID `json:"first,omitempty"` // child; the IDs of the others follow
	Count int           `json:"count,omitempty"`

	// Retries is how often the task had been retried by hand.
	Retries int `json:"retries,omitempty"`

	// Writes is how many writes the handler had made to each output, outside steps.
	Writes map[string]int64 `json:"writes,omitempty"`

	// WritesMayBeHigh says that some of the writes may have been a step's: see Run.Write.
	WritesMayBeHigh bool `json:"writes_may_be_high,omitempty"`

	// Settled is the length of some outputs, at a moment when a replay would have repeated none of their items.
	Settled map[string]int64 `json:"settled,omitempty"`

	// ShutOut says that a suspension turned away another goroutine, so that the task was queued again at once.
	ShutOut bool `json:"shut_out,omitempty"`

	// FollowsFailure says that a new call is about to begin after a failure, and may be its compensation.
	FollowsFailure bool `json:"follows_failure,omitempty"`

	// Value is a step's result, a signal's value, or the outcomes of children.
	Value []byte `json:"-"`

	// These come from the item that holds the entry.
	Index   int64     `json:"-"`
	At      time.Time `json:"-"`
	Attempt int       `json:"-"`

	// Retried says that this is a failure which a Retry has taken back.
	Retried bool `json:"-"`
}

// callID tells one of a handler's calls from the others, on every replay.
type callID struct {
	callName
	occurrence int
}

type callName struct {
	typ  Type
	name string
}

func (e *Entry) id() callID { return callID{callName{e.Type, e.Name}, e.Occurrence} }

// isFinal reports whether a replay is given what e holds. e may be nil.
func (e *Entry) isFinal() bool { return e != nil && !e.Open && !e.Retried }

func (e *Entry) err() error {
	if !e.Failed {
		return nil
	}
	return recorded(e.Error, e.Cause)
}

// setRefusal makes the entry a failure whose error still matches ErrTooLarge or ErrDeadlock.
func (e *Entry) setRefusal(err error) {
	f := rules.NewFailure(err)
	e.Failed, e.Error, e.Cause = true, f.Message, f.Cause
}

func (e *Entry) encode() []byte {
	header, _ := json.Marshal(e) // it has no field that could fail
	return append(append(header, '\n'), e.Value...)
}

func decodeEntry(item driver.LogItem) (*Entry, error) {
	header, value, _ := bytes.Cut(item.Data, []byte{'\n'})
	e := &Entry{Value: value, Index: item.Index, At: item.At, Attempt: item.Attempt}
	if err := json.Unmarshal(header, e); err != nil {
		return nil, damaged(item)
	}
	return e, nil
}

func damaged(item driver.LogItem) error {
	return fmt.Errorf("workload: item %d of the log %q of task %s is damaged", item.Index, item.Log, item.Task)
}

// ReadEntries returns a task's journal.
//
// Retry changes no log. It only counts up the task's retries, and each entry says what those were when it
// was written. So a Retry has come wherever the count rises. It takes back the failures before it that no call
// had followed.
func ReadEntries(ctx context.Context, c *client.Client, task *driver.Record) ([]*Entry, error) {
	return readEntriesFrom(ctx, c, task, 0)
}

func readEntriesFrom(ctx context.Context, c *client.Client, task *driver.Record, index int64) (entries []*Entry, err error) {
	for item, err := range items(ctx, c.Log, task.ID, rules.StepLog, index) {
		if err != nil {
			return nil, err
		}
		e, err := decodeEntry(item)
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	laterRetries, isTakenBack := rules.Retries(task), false
	for _, e := range slices.Backward(entries) {
		if e.Retries < laterRetries {
			laterRetries, isTakenBack = e.Retries, true
		}
		if e.FollowsFailure {
			isTakenBack = false
		}
		e.Retried = e.Failed && isTakenBack
	}
	return entries, nil
}

// Calls returns an entry for each call in a journal, in the order in which they were first recorded. A
// failure that was retried counts as a call of its own.
func Calls(entries []*Entry) (calls []*Entry) {
	open := map[callID]int{}
	for _, e := range entries {
		if e.Type == typeNote {
			continue
		}
		place, begun := open[e.id()]
		if !begun {
			place, calls = len(calls), append(calls, nil)
		}
		calls[place] = e
		delete(open, e.id())
		if e.Open {
			open[e.id()] = place
		}
	}
	return calls
}
