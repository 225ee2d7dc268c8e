package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/retry"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/taskid"
	"github.com/belfry-go/belfry/workload/internal/workflow"
)

// Kind is a named task with arguments A and result R, both stored as JSON. Any process on the store
// that handles the kind may run it. Declare one in a variable that submitters and workers share.
type Kind[A, R any] struct {
	name     string
	defaults *TaskOptions
}

// NewKind declares a kind. Its name is 1 to 200 bytes of UTF-8 without control characters. A fault
// in the name or the defaults is reported by the methods that use them. The defaults' Unique and Replace
// apply to the submissions that have a Key.
func NewKind[A, R any](name string, defaults TaskOptions) Kind[A, R] {
	defaults.Metadata = maps.Clone(defaults.Metadata)
	return Kind[A, R]{name, &defaults}
}

// Name returns the kind's name.
func (k Kind[A, R]) Name() string { return k.name }

func (k Kind[A, R]) check(s *Scheduler) error {
	if err := checkName("a kind's name", k.name); err != nil {
		return err
	}
	if k.defaults.Key != "" || k.defaults.Tx != nil {
		return fmt.Errorf("workload: kind %q has a Key or a Tx in its defaults, and those belong to one submission", k.name)
	}
	if err := k.defaults.check(s.opts.metadataLimit()); err != nil {
		return fmt.Errorf("%w (in the defaults of kind %q)", err, k.name)
	}
	return nil
}

// Handle makes s run the tasks of this kind, before or after it has started.
//
// If a task's arguments do not decode, the attempt fails and is retried as usual: during a deploy, a newer
// process may be able to read them. If its result does not encode, it fails without further attempts.
func (k Kind[A, R]) Handle(s *Scheduler, fn func(context.Context, *Task, A) (R, error)) error {
	if err := k.check(s); err != nil {
		return err
	}
	if fn == nil {
		return errNilFunc
	}
	return s.worker.Handle(k.name, &handler[A, R]{s, fn})
}

// handler is the code of a kind's tasks.
type handler[A, R any] struct {
	s  *Scheduler
	fn func(context.Context, *Task, A) (R, error)
}

func (h *handler[A, R]) Run(ctx context.Context, a *attempt.Attempt) error {
	return h.s.call(ctx, a, h)
}

func (h *handler[A, R]) handle(ctx context.Context, t *Task) error {
	var args A
	if err := codec.Decode("the arguments", t.leased().Payload, &args); err != nil {
		return err
	}
	result, err := h.fn(ctx, t, args)
	if run := workflow.Existing(t.leased()); run != nil {
		err = run.Verdict(err) // for the middleware to see
	}
	if err != nil {
		return err
	}
	data, err := h.s.opts.encodeResult(result)
	t.leased().SetResult(data)
	return belfry.Permanent(err)
}

// Submit submits one task. On a database it returns after the commit; if the database fails or ctx
// ends first, the task may or may not exist, and a Key makes it safe to submit again.
func (k Kind[A, R]) Submit(ctx context.Context, s *Scheduler, args A, o TaskOptions) (*AsyncResult[R], error) {
	records, err := k.records(ctx, s, []A{args}, &o)
	if err != nil {
		return nil, err
	}
	submission := client.Submission{Records: records, Tx: o.Tx}
	if o.Replace {
		submission.Replace, submission.MayReplace = []bool{true}, s.admission.askAboutHolder
	}
	began := s.waits.Moment()
	ids, err := s.submit(ctx, submission, o.Backpressure)
	if err != nil {
		return nil, err
	}
	result := k.Result(s, ids[0])
	result.existed = ids[0] != records[0].ID
	if !result.existed && o.Tx == nil {
		result.stored.submitted = began
	}
	return result, nil
}

// SubmitMany submits a task for each of args, all or none, and returns their IDs in order.
//
// The exception is in memory, with Backpressure Wait. Tasks that do not all fit are accepted as room
// appears, and an error comes with the IDs of those accepted so far.
func (k Kind[A, R]) SubmitMany(ctx context.Context, s *Scheduler, args []A, o TaskOptions) ([]TaskID, error) {
	if o.Key != "" {
		return nil, errors.New("workload: SubmitMany cannot give one Key to many tasks: use SubmitEach")
	}
	records, err := k.records(ctx, s, args, &o)
	if err != nil {
		return nil, err
	}
	return s.submit(ctx, client.Submission{Records: records, Tx: o.Tx}, o.Backpressure)
}

// Submission is one task for [Kind.SubmitEach].
type Submission[A any] struct {
	Args    A
	Options TaskOptions
}

// SubmitEach is [Kind.SubmitMany] for tasks that each have their own options. Where a key is held, also by
// an earlier task of the call, the ID is the holder's. Either all have the same Tx, or none has one. It
// waits for room in memory only if all of them ask to.
func (k Kind[A, R]) SubmitEach(ctx context.Context, s *Scheduler, tasks []Submission[A]) ([]TaskID, error) {
	submission := client.Submission{Records: make([]driver.Record, len(tasks)), Replace: make([]bool, len(tasks)), MayReplace: s.admission.askAboutHolder}
	backpressure := Wait
	for i, task := range tasks {
		records, err := k.records(ctx, s, []A{task.Args}, &task.Options)
		if err == nil && task.Options.Tx != tasks[0].Options.Tx {
			err = errors.New("workload: the tasks of one SubmitEach are stored together, so all must have the same Tx")
		}
		if err != nil {
			return nil, fmt.Errorf("%w (at index %d)", err, i)
		}
		submission.Records[i], submission.Replace[i], submission.Tx = records[0], task.Options.Replace, task.Options.Tx
		if task.Options.Backpressure != Wait {
			backpressure = Reject
		}
	}
	return s.submit(ctx, submission, backpressure)
}

// records checks a submission, and returns its tasks. It completes o from the kind's defaults.
func (k Kind[A, R]) records(ctx context.Context, s *Scheduler, args []A, o *TaskOptions) ([]driver.Record, error) {
	if err := k.check(s); err != nil {
		return nil, err
	}
	o.inherit(k.defaults)
	spec, err := s.checkSubmission(ctx, k.name, o, &s.kindSpec, len(args))
	if err != nil {
		return nil, err
	}
	return k.encodeRecords(s, args, o, spec)
}

func (k Kind[A, R]) encodeRecords(s *Scheduler, args []A, o *TaskOptions, spec *driver.Spec) (records []driver.Record, err error) {
	records = make([]driver.Record, len(args))
	for i := range records {
		records[i] = o.record(k.name, spec)
		records[i].Payload, err = s.opts.encodePayload(&args[i])
		if err != nil && len(args) > 1 {
			err = fmt.Errorf("%w (at index %d)", err, i)
		}
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}

// Result returns a handle on a task of this kind, which any process may have submitted.
func (k Kind[A, R]) Result(s *Scheduler, id TaskID) *AsyncResult[R] {
	stored := &storedResult{id: taskid.Clean(id), kind: k.name}
	if s.private != nil {
		stored.pinned = s.private.Pin(stored.id)
	}
	return &AsyncResult[R]{s: s, stored: stored}
}

// Find returns a handle on the task of this kind that holds a key or, if none does, on the latest that was
// submitted with it, or [ErrNotFound].
func (k Kind[A, R]) Find(ctx context.Context, s *Scheduler, key string) (*AsyncResult[R], error) {
	if err := k.check(s); err != nil {
		return nil, err
	}
	if key == "" {
		return nil, errors.New("workload: Find needs a key, and this one is empty")
	}
	found, err := s.client.Holders(ctx, []driver.Key{{Kind: k.name, Key: key}})
	if err == nil && found[0].State == 0 {
		found, err = s.client.List(ctx, driver.Filter{Kind: k.name, Key: key, Limit: 1})
	}
	if err != nil {
		return nil, err
	}
	request := Request{Op: OpStatus, Kind: k.name}
	if len(found) > 0 {
		request = requestAbout(OpStatus, &found[0])
	}
	if err := s.admission.ask(ctx, request); err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w: none of kind %q has that key", ErrNotFound, k.name)
	}
	return k.Result(s, found[0].ID), nil
}

// Job returns a schedule's job that submits one task for each occurrence, keyed by the schedule's
// name and the due time, with the arguments that args makes, or zero ones if it is nil.
//
// The job returns once the task is accepted, and until then waits out a full scheduler or a failing
// store. On a database, with Exclusive and Recover on the schedule and no Timeout, no occurrence
// is lost, and none is doubled while its task is retained.
func (k Kind[A, R]) Job(s *Scheduler, args func(belfry.ScheduledRun) A) belfry.Job {
	return func(ctx context.Context, run belfry.ScheduledRun) error {
		var a A
		if args != nil {
			a = args(run)
		}
		o := TaskOptions{Key: keyOfRun(run), Unique: WhileRetained, Backpressure: Wait}
		for failures := 1; ; failures++ {
			_, err := k.Submit(ctx, s, a, o)
			if !client.IsTransient(err) || clocks.Sleep(ctx, s.opts.Clock, retry.Store.Delay(failures)) != nil {
				return err
			}
		}
	}
}

func keyOfRun(run belfry.ScheduledRun) string {
	due := run.DueAt.UTC().Format(time.RFC3339Nano)
	switch {
	case run.Backfill != "":
		return run.Name + " in backfill " + run.Backfill + " at " + due
	case run.Manual:
		return run.Name + " by hand at " + due
	}
	return run.Name + " at " + due
}
