package workload

import (
	"context"
	"errors"
	"iter"

	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/attempt"
	"github.com/belfry-go/belfry/workload/internal/closures"
	"github.com/belfry-go/belfry/workload/internal/codec"
	"github.com/belfry-go/belfry/workload/internal/rules"
	"github.com/belfry-go/belfry/workload/internal/taskid"
)

// Stream returns the items that produce emits, in order, and then its error if it fails. produce
// runs as a closure without a deadline, and is submitted anew by each range.
//
// emit blocks while the consumer is Options.StreamBuffer items behind. It returns an error once the
// task is cancelled, which leaving the loop or the end of ctx does, and the producer should then
// return. An item over Options.MaxStreamItem cancels the producer, with [ErrTooLarge]. A stream whose
// producer was cancelled ends with an error, whatever the producer returns.
func Stream[T any](ctx context.Context, s *Scheduler, name string, produce func(ctx context.Context, emit func(T) error) error, o TaskOptions) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		st := &stream[T]{s: s, produce: produce, items: make(chan T, s.opts.StreamBuffer), done: make(chan struct{})}
		if err := st.consume(ctx, name, o, yield); err != nil {
			yield(*new(T), err)
		}
	}
}

// stream is the [closures.Body] of a producer.
type stream[T any] struct {
	s       *Scheduler
	produce func(context.Context, func(T) error) error
	items   chan T
	done    chan struct{}
	err     error
}

// consume returns nil if the stream ran to its end, or if yield had enough.
func (st *stream[T]) consume(ctx context.Context, name string, o TaskOptions, yield func(T, error) bool) error {
	s := st.s
	switch {
	case st.produce == nil:
		return errNilFunc
	case o.Key != "":
		return errors.New("workload: a stream cannot have a Key, since each range has a producer of its own")
	case allowsRetries(o.Retry) || o.Delivery == AtLeastOnce:
		return errors.New("workload: a stream runs at most once, since a retry would repeat its items")
	}
	var ref taskid.Ref
	if _, err := s.submitClosure(ctx, name, st, &ref, closures.Consumer, &o); err != nil {
		return err
	}
	leave := func() {
		if !isClosed(st.done) {
			_, _ = s.closures.Update(context.Background(), s.ids.Closure(ref), &rules.Command{Verb: rules.Cancel}) // it may have just finished
		}
	}
	defer leave()
	defer context.AfterFunc(ctx, leave)() // also while the loop's body is busy

	if s.host.Of(ctx) != nil { // the consumer holds a slot, which the producer may need
		err := s.waits.Follow(ctx, s.ids.Closure(ref), func(r *driver.Record) bool { return r.State == Queued })
		if err != nil && !isClosed(st.done) {
			return err
		}
	}
	for ctx.Err() == nil {
		var item T
		select {
		case item = <-st.items: // much cheaper than a select of three
		default:
			select {
			case item = <-st.items:
			case <-ctx.Done():
				continue
			case <-st.done:
				if len(st.items) == 0 && ctx.Err() == nil {
					return st.err
				}
				continue
			}
		}
		if !yield(item, nil) {
			return nil
		}
	}
	return rules.ContextError(ctx)
}

func (st *stream[T]) Run(ctx context.Context, a *attempt.Attempt) error { return st.s.call(ctx, a, st) }

func (st *stream[T]) handle(ctx context.Context, t *Task) error {
	sized := codec.HasSize[T]()
	err := st.produce(ctx, func(item T) error {
		if sized {
			if err := st.fits(item); err != nil {
				t.attempt.Interrupt(err) // nothing may follow the gap
				return err
			}
		}
		if ctx.Err() != nil {
			return rules.ContextError(ctx)
		}
		select {
		case st.items <- item:
			return nil
		default:
		}
		select {
		case st.items <- item:
			return nil
		case <-ctx.Done():
			return rules.ContextError(ctx)
		}
	})
	if err == nil && ctx.Err() != nil { // the stream must not end as if it were whole
		return rules.ContextError(ctx)
	}
	return err
}

func (st *stream[T]) fits(item T) error {
	limit := codec.Limit{Option: "MaxStreamItem", Bytes: st.s.opts.MaxStreamItem}
	return limit.Check("an item of the stream", codec.SizeOf(&item))
}

func (st *stream[T]) OnFinishedOrRetried(r *driver.Record) {
	st.err = rules.ErrorOf(r)
	close(st.done)
}

func (st *stream[T]) Forget() (bytes int) { return 0 }
