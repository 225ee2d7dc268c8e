package workload

import (
	"context"
	"errors"
	"iter"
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
	case o.Retry.MaxAttempts > 1 || o.Delivery == AtLeastOnce:
		return errors.New("workload: a stream runs at most once, since a retry would repeat its items")
	}
	var at ref
	if _, err := s.submitClosure(ctx, name, st, &at, streamed, &o); err != nil {
		return err
	}
	leave := func() {
		if !closed(st.done) {
			_, _ = s.change(context.Background(), s.closureID(at), &event{verb: cancel}) // it may have just finished
		}
	}
	defer leave()
	defer context.AfterFunc(ctx, leave)() // also while the loop's body is busy

	if s.taskOf(ctx) != nil { // the consumer holds a slot, which the producer may need
		err := s.follow(ctx, s.closureID(at), 0, func(r *Record) bool { return r.State == Queued })
		if err != nil && !closed(st.done) {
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
	return ended(ctx)
}

func (st *stream[T]) run(ctx context.Context, t *Task) error {
	sized := hasSize[T]()
	err := st.produce(ctx, func(item T) error {
		if sized {
			if err := st.fits(item); err != nil {
				t.callOff(err) // nothing may follow the gap
				return err
			}
		}
		if ctx.Err() != nil {
			return ended(ctx)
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
			return ended(ctx)
		}
	})
	if err == nil && ctx.Err() != nil { // the stream must not end as if it were whole
		return ended(ctx)
	}
	return err
}

func (st *stream[T]) fits(item T) error {
	return checkSize("an item of the stream", sizeOf(&item), "MaxStreamItem", st.s.opts.MaxStreamItem)
}

func (st *stream[T]) settle(r *Record) {
	st.err = r.failure()
	close(st.done)
}
