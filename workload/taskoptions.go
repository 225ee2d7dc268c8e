package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"
	"unicode/utf8"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/telemetry"
)

// TaskOptions configures one submission. A zero field inherits from the kind, and then from these
// defaults. A negative Deadline or Timeout means none.
//
//	          Delivery      attempts   Deadline
//	closure   AtMostOnce    1          5 s
//	stream    AtMostOnce    1          none
//	kind      AtLeastOnce   10         none
type TaskOptions struct {
	// Key makes the submission idempotent: while a task of the same kind or name holds the key, that task
	// is returned and no other is made. It is any bytes, up to 1,024.
	Key    string
	Unique Unique // for how long this task holds its Key; UnlessFailed by default

	// Replace gives these arguments and this RunAt to a holder of Key that has not started. With
	// UntilStarted and a RunAt a little ahead, that is a debounce.
	Replace bool

	Deadline time.Duration // from acceptance or a later RunAt, waiting included
	Timeout  time.Duration // for each attempt

	Delivery Delivery

	// Retry makes a closure AtLeastOnce if it allows more than one attempt. A negative MaxAttempts means no limit.
	Retry belfry.RetryPolicy

	Backpressure Backpressure
	RunAt        time.Time         // not before this, on the store's clock
	Priority     int               // higher starts first; equals start in the order in which they became due
	Metadata     map[string]string // added to the kind's; shown in Status, and searchable
	Queue        string            // DefaultQueue if empty

	// Partition says whose work this is: a customer, an account, a document. A queue's partitions take
	// turns, and [Limits] can bound each. It is a name of 1 to 200 bytes.
	Partition string

	// How long the task is kept, in place of what [Options] says. Negative means for ever.
	Retention       time.Duration // once completed or canceled
	FailedRetention time.Duration // once failed or expired

	// Tx submits a kind in the caller's transaction, so that the task exists only if that commits.
	Tx Tx
}

// Unique says for how long a task holds its Key. A task counts as started from when a worker claims it, unless
// the worker hands it back without having called its handler.
type Unique = driver.Unique

// The scopes of a key.
const (
	// UnlessFailed holds it while the task is retained, unless that fails, expires or is cancelled. An
	// at-most-once task that has started keeps it even then, since it may have done its work.
	UnlessFailed = driver.UnlessFailed

	// UntilStarted frees it when the task starts, so that a change during a run gets a run of its own.
	UntilStarted = driver.UntilStarted

	// UntilFinished frees it when the task ends in any way.
	UntilFinished = driver.UntilFinished

	// WhileRetained holds it until the task is deleted.
	WhileRetained = driver.WhileRetained
)

// Delivery says what becomes of a task whose attempt is cut short by a crash or a stop.
type Delivery uint8

// The deliveries.
const (
	AtMostOnce  Delivery = iota + 1 // it ends there
	AtLeastOnce                     // it runs again, from its last checkpoint
)

// Backpressure says what a submission does when memory already holds Options.MaxTasks unfinished
// tasks. A database has no such limit.
type Backpressure uint8

// The kinds of backpressure. Reject is the default.
const (
	Reject Backpressure = iota + 1 // return ErrOverloaded
	Wait                           // wait for room, until the context ends
)

const maxKey = 1024

// inherit fills o's zero fields from a kind's defaults.
func (o *TaskOptions) inherit(kind *TaskOptions) {
	if o.Delivery != AtMostOnce { // which overrides the kind's retries, where its own contradict it
		o.Retry.MaxAttempts = cmp.Or(o.Retry.MaxAttempts, kind.Retry.MaxAttempts)
	}
	if o.Key != "" {
		o.Unique, o.Replace = cmp.Or(o.Unique, kind.Unique), o.Replace || kind.Replace
	}
	o.Retry.Backoff = cmp.Or(o.Retry.Backoff, kind.Retry.Backoff)
	o.Retry.MaxBackoff = cmp.Or(o.Retry.MaxBackoff, kind.Retry.MaxBackoff)
	o.Deadline = cmp.Or(o.Deadline, kind.Deadline)
	o.Timeout = cmp.Or(o.Timeout, kind.Timeout)
	o.Delivery = cmp.Or(o.Delivery, kind.Delivery)
	o.Backpressure = cmp.Or(o.Backpressure, kind.Backpressure)
	o.Priority = cmp.Or(o.Priority, kind.Priority)
	o.Queue = cmp.Or(o.Queue, kind.Queue)
	o.Partition = cmp.Or(o.Partition, kind.Partition)
	o.Retention = cmp.Or(o.Retention, kind.Retention)
	o.FailedRetention = cmp.Or(o.FailedRetention, kind.FailedRetention)
	if o.RunAt.IsZero() {
		o.RunAt = kind.RunAt
	}
	if len(kind.Metadata) > 0 {
		own := o.Metadata
		o.Metadata = maps.Clone(kind.Metadata)
		maps.Copy(o.Metadata, own)
	}
}

func allowsRetries(p belfry.RetryPolicy) bool { return p.MaxAttempts > 1 || p.MaxAttempts < 0 }

func (o *TaskOptions) retention() driver.Retention {
	return driver.Retention{Finished: o.Retention, Failed: o.FailedRetention}
}

// check returns the first fault in o, which may be a kind's defaults.
func (o *TaskOptions) check(metadataLimit codec.Limit) error {
	switch {
	case o.Delivery > AtLeastOnce:
		return fmt.Errorf("workload: Delivery %d is neither AtMostOnce nor AtLeastOnce", o.Delivery)
	case o.Backpressure > Wait:
		return fmt.Errorf("workload: Backpressure %d is neither Reject nor Wait", o.Backpressure)
	case o.Unique > WhileRetained:
		return fmt.Errorf("workload: Unique %d is none of UnlessFailed, UntilStarted, UntilFinished and WhileRetained", o.Unique)
	case o.Delivery == AtMostOnce && allowsRetries(o.Retry):
		return fmt.Errorf("workload: Retry.MaxAttempts of %d contradicts AtMostOnce", o.Retry.MaxAttempts)
	case len(o.Key) > maxKey:
		return checkKey(o.Key)
	}
	if err := retry.Policy(o.Retry).Validate(); err != nil {
		return fmt.Errorf("workload: Retry.%w", err)
	}
	return cmp.Or(checkTime("RunAt", o.RunAt), checkNameIfSet("Queue", o.Queue), checkNameIfSet("Partition", o.Partition),
		checkMetadata(o.Metadata, metadataLimit))
}

func checkKey(key string) error {
	if len(key) > maxKey {
		return fmt.Errorf("%w: Key has %d bytes, and the limit is %d", ErrTooLarge, len(key), maxKey)
	}
	return nil
}

func checkTime(what string, t time.Time) error {
	if !t.IsZero() && (t.Year() < 1 || t.Year() > 9999) {
		return invalid(fmt.Errorf("workload: %s is in the year %d, outside 1 to 9999", what, t.Year()))
	}
	return nil
}

func checkNameIfSet(what, name string) error {
	if name == "" {
		return nil
	}
	return checkName(what, name)
}

func checkMetadata(metadata map[string]string, limit codec.Limit) error {
	if len(metadata) == 0 {
		return nil
	}
	size := 0
	for k, v := range metadata {
		size += len(k) + len(v)
		if size <= limit.Bytes && (!utf8.ValidString(k) || !utf8.ValidString(v)) {
			return errors.New("workload: Metadata holds text that is not valid UTF-8")
		}
	}
	return limit.Check("the metadata", size)
}

// checkSubmission checks and admits a submission of n tasks, and returns their spec. It fills in o's queue.
func (s *Scheduler) checkSubmission(ctx context.Context, name string, o *TaskOptions, defaults *driver.Spec, n int) (*driver.Spec, error) {
	if ctx.Err() != nil {
		return nil, rules.ContextError(ctx)
	}
	if err := s.checkOptions(name, o); err != nil {
		return nil, err
	}
	if s.opts.Admit != nil {
		request := Request{Op: OpSubmit, Kind: name, Queue: o.Queue, Partition: o.Partition, Metadata: o.Metadata, Count: n}
		if err := s.admission.ask(ctx, request); err != nil {
			return nil, err
		}
	}
	return s.specs.of(o, defaults, telemetry.SpanOf(ctx)), nil
}

// checkOptions checks the name and the options of new tasks, and fills in o's queue.
func (s *Scheduler) checkOptions(name string, o *TaskOptions) error {
	if err := cmp.Or(checkName("a task's name", name), o.check(s.opts.metadataLimit())); err != nil {
		return err
	}
	if o.Key == "" && (o.Unique != 0 || o.Replace) {
		return errors.New("workload: Unique and Replace say what a Key does, and the task has none")
	}
	o.Queue = cmp.Or(o.Queue, DefaultQueue)
	return nil
}

// record returns a task of a kind that has yet to be accepted, without its payload.
func (o *TaskOptions) record(kind string, spec *driver.Spec) driver.Record {
	return driver.Record{Kind: kind, Queue: o.Queue, Key: o.Key, Partition: o.Partition, Priority: o.Priority, RunAt: o.RunAt, Spec: spec}
}
