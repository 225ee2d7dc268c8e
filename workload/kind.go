package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/retry"
)

// Kind is a named task with arguments A and result R, both stored as JSON. Any process on the store
// that handles the kind may run it. Declare one in a variable that submitters and workers share.
type Kind[A, R any] struct {
	name     string
	defaults *TaskOptions
}

// NewKind declares a kind. Its name is 1 to 200 bytes of UTF-8 without control characters. A fault
// in the name or the defaults is reported by the methods that use them.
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
	if err := k.defaults.check(s.opts.MaxMetadata); err != nil {
		return fmt.Errorf("%w (in the defaults of kind %q)", err, k.name)
	}
	return nil
}

// Handle makes s run the tasks of this kind, before or after it has started. A task whose arguments
// do not decode, or whose result does not encode, fails without further attempts.
func (k Kind[A, R]) Handle(s *Scheduler, fn func(context.Context, *Task, A) (R, error)) error {
	if err := k.check(s); err != nil {
		return err
	}
	if fn == nil {
		return errNilFunc
	}
	s.mu.Lock()
	_, taken := s.handlers[k.name]
	if !taken {
		s.handlers[k.name] = kindBody[A, R](fn)
		s.kinds = append(slices.Clip(s.kinds), k.name)
	}
	s.unlock()
	if taken {
		return fmt.Errorf("workload: kind %q already has a handler", k.name)
	}
	s.resurvey()
	return nil
}

type kindBody[A, R any] func(context.Context, *Task, A) (R, error)

func (fn kindBody[A, R]) run(ctx context.Context, t *Task) error {
	var args A
	if err := decode("the arguments", t.stored.payload, &args); err != nil {
		return belfry.Permanent(err)
	}
	result, err := fn(ctx, t, args)
	if err != nil {
		return err
	}
	e, err := t.s.completeEvent(result)
	t.stored.result = e.data
	return belfry.Permanent(err)
}

// Submit submits one task. On a database it returns after the commit; if the database fails or ctx
// ends first, the task may or may not exist, and a Key makes it safe to submit again.
func (k Kind[A, R]) Submit(ctx context.Context, s *Scheduler, args A, o TaskOptions) (*AsyncResult[R], error) {
	ids, err := k.submit(ctx, s, []A{args}, &o)
	if err != nil {
		return nil, err
	}
	return k.Result(s, ids[0]), nil
}

// SubmitMany submits a task for each of args, all or none, and returns their IDs in order.
//
// The exception is in memory, with Backpressure Wait. Tasks that do not all fit are accepted as room
// appears, and an error comes with the IDs of those accepted so far.
func (k Kind[A, R]) SubmitMany(ctx context.Context, s *Scheduler, args []A, o TaskOptions) ([]TaskID, error) {
	if o.Key != "" {
		return nil, errors.New("workload: SubmitMany cannot give one Key to many tasks")
	}
	return k.submit(ctx, s, args, &o)
}

func (k Kind[A, R]) submit(ctx context.Context, s *Scheduler, args []A, o *TaskOptions) ([]TaskID, error) {
	if err := k.check(s); err != nil {
		return nil, err
	}
	o.inherit(k.defaults)
	spec, err := s.vet(ctx, k.name, o, &kindDefaults, len(args))
	if err != nil || len(args) == 0 {
		return nil, err
	}
	records := make([]Record, len(args))
	for i := range records {
		o.describeIn(&records[i], k.name, spec)
		if records[i].Payload, err = encode("the payload", &args[i], "MaxPayload", s.opts.MaxPayload); err != nil {
			if len(args) > 1 {
				err = fmt.Errorf("%w (at index %d)", err, i)
			}
			return nil, err
		}
	}
	return s.submitStored(ctx, records, o)
}

// Result returns a handle on a task of this kind, which any process may have submitted.
func (k Kind[A, R]) Result(s *Scheduler, id TaskID) *AsyncResult[R] {
	h := &storedResult{id: id.clean(), kind: k.name}
	if s.store.own != nil {
		h.pruned = s.store.own.pin(h.id)
	}
	return &AsyncResult[R]{s: s, stored: h}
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
		key := run.Name + " at "
		if run.Manual {
			key = run.Name + " by hand at "
		}
		key += run.DueAt.UTC().Format(time.RFC3339Nano)
		for failures := 1; ; failures++ {
			_, err := k.submit(ctx, s, []A{a}, &TaskOptions{Key: key, Backpressure: Wait, owed: true})
			if !isStoreError(err) || clocks.Sleep(ctx, s.clock, retry.Store.Delay(failures)) != nil {
				return err
			}
		}
	}
}
