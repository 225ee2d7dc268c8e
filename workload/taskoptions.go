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
)

// TaskOptions configures one submission. A zero field inherits from the kind, and then from these
// defaults. A negative duration means none.
//
//	          Delivery      attempts   Deadline
//	closure   AtMostOnce    1          5 s
//	stream    AtMostOnce    1          none
//	kind      AtLeastOnce   10         none
type TaskOptions struct {
	// Key makes the submission idempotent: while a task of the same kind or name and with the same
	// key is retained, that task is returned and no other is made. At most 1,024 bytes.
	Key string

	Deadline time.Duration // from acceptance or a later RunAt, waiting included
	Timeout  time.Duration // for each attempt

	Delivery Delivery
	Retry    belfry.RetryPolicy // more than one attempt makes a closure AtLeastOnce

	Backpressure Backpressure
	RunAt        time.Time         // not before this, on the store's clock
	Priority     int               // higher starts first; equals start in the order submitted
	Metadata     map[string]string // added to the kind's; shown in Status
	Queue        string            // DefaultQueue if empty

	// Tx submits a kind in the caller's transaction, so that the task exists only if that commits.
	Tx Tx

	owed bool // by a schedule: a shared store takes it even after this scheduler has stopped
}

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

var (
	closureDefaults = Spec{AtMostOnce: true, MaxAttempts: 1, Deadline: 5 * time.Second}
	streamDefaults  = Spec{AtMostOnce: true, MaxAttempts: 1}
	kindDefaults    = Spec{MaxAttempts: 10}
)

// inherit fills o's zero fields from a kind's defaults.
func (o *TaskOptions) inherit(kind *TaskOptions) {
	if o.Delivery != AtMostOnce { // which overrides the kind's retries, where its own contradict it
		o.Retry.MaxAttempts = cmp.Or(o.Retry.MaxAttempts, kind.Retry.MaxAttempts)
	}
	o.Retry.Backoff = cmp.Or(o.Retry.Backoff, kind.Retry.Backoff)
	o.Retry.MaxBackoff = cmp.Or(o.Retry.MaxBackoff, kind.Retry.MaxBackoff)
	o.Deadline = cmp.Or(o.Deadline, kind.Deadline)
	o.Timeout = cmp.Or(o.Timeout, kind.Timeout)
	o.Delivery = cmp.Or(o.Delivery, kind.Delivery)
	o.Backpressure = cmp.Or(o.Backpressure, kind.Backpressure)
	o.Priority = cmp.Or(o.Priority, kind.Priority)
	o.Queue = cmp.Or(o.Queue, kind.Queue)
	if o.RunAt.IsZero() {
		o.RunAt = kind.RunAt
	}
	if len(kind.Metadata) > 0 {
		own := o.Metadata
		o.Metadata = maps.Clone(kind.Metadata)
		maps.Copy(o.Metadata, own)
	}
}

// check returns the first fault in o.
func (o *TaskOptions) check(maxMetadata int) error {
	switch {
	case o.Delivery > AtLeastOnce:
		return fmt.Errorf("workload: Delivery %d is neither AtMostOnce nor AtLeastOnce", o.Delivery)
	case o.Backpressure > Wait:
		return fmt.Errorf("workload: Backpressure %d is neither Reject nor Wait", o.Backpressure)
	case o.Delivery == AtMostOnce && o.Retry.MaxAttempts > 1:
		return fmt.Errorf("workload: Retry.MaxAttempts of %d contradicts AtMostOnce", o.Retry.MaxAttempts)
	case len(o.Key) > maxKey:
		return fmt.Errorf("%w: Key has %d bytes, and the limit is %d", ErrTooLarge, len(o.Key), maxKey)
	case !o.RunAt.IsZero() && (o.RunAt.Year() < 1 || o.RunAt.Year() > 9999):
		return fmt.Errorf("workload: RunAt is in the year %d, outside 1 to 9999", o.RunAt.Year())
	}
	if err := retry.Policy(o.Retry).Validate(); err != nil {
		return fmt.Errorf("workload: Retry.%w", err)
	}
	if o.Queue != "" {
		if err := checkName("Queue", o.Queue); err != nil {
			return err
		}
	}
	if len(o.Metadata) == 0 {
		return nil
	}
	size := 0
	for k, v := range o.Metadata {
		if size += len(k) + len(v); size <= maxMetadata && (!utf8.ValidString(k) || !utf8.ValidString(v)) {
			return errors.New("workload: Metadata holds text that is not valid UTF-8")
		}
	}
	return checkSize("the metadata", size, "MaxMetadata", maxMetadata)
}

// spec applies o to the defaults, which it shares if o changes nothing.
func (o *TaskOptions) spec(defaults *Spec, span string) *Spec {
	if o.Delivery == 0 && o.Retry == (belfry.RetryPolicy{}) && o.Deadline == 0 && o.Timeout == 0 && len(o.Metadata) == 0 && span == "" {
		return defaults
	}
	spec := &Spec{
		AtMostOnce:  o.Delivery == AtMostOnce || o.Delivery == 0 && defaults.AtMostOnce && o.Retry.MaxAttempts <= 1,
		MaxAttempts: cmp.Or(o.Retry.MaxAttempts, defaults.MaxAttempts),
		Backoff:     o.Retry.Backoff,
		MaxBackoff:  o.Retry.MaxBackoff,
		Deadline:    max(cmp.Or(o.Deadline, defaults.Deadline), 0),
		Timeout:     max(o.Timeout, 0),
		Metadata:    maps.Clone(o.Metadata),
		Span:        span,
	}
	if spec.AtMostOnce {
		spec.MaxAttempts = 1
	}
	return spec
}

// vet checks and admits a submission of n tasks, and returns their spec.
func (s *Scheduler) vet(ctx context.Context, name string, o *TaskOptions, defaults *Spec, n int) (*Spec, error) {
	if ctx.Err() != nil {
		return nil, ended(ctx)
	}
	if err := checkName("a task's name", name); err != nil {
		return nil, err
	}
	if err := o.check(s.opts.MaxMetadata); err != nil {
		return nil, err
	}
	o.Queue = cmp.Or(o.Queue, DefaultQueue)
	if s.opts.Admit != nil {
		if err := s.admit(ctx, Request{Op: OpSubmit, Kind: name, Queue: o.Queue, Metadata: o.Metadata, Count: n}); err != nil {
			return nil, err
		}
	}
	return o.spec(defaults, s.tel.spanOf(ctx)), nil
}

// describeIn writes the options that a record holds outside its spec.
func (o *TaskOptions) describeIn(r *Record, name string, spec *Spec) {
	r.Kind, r.Queue, r.Key, r.Priority, r.RunAt, r.Spec = name, o.Queue, o.Key, o.Priority, o.RunAt, spec
}
