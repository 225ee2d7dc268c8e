package workload

import (
	"context"
	"time"

	"github.com/belfry-go/belfry/internal/ident"
)

// read returns a closure or a stored task as it stands, with the passing of time applied.
func (s *Scheduler) read(ctx context.Context, id TaskID, parts Parts) (*Record, error) {
	if id = id.clean(); id.stored() {
		r, err := s.readStored(ctx, id, parts)
		return r.Record, err
	}
	return s.onClosure(ctx, id, func(*closure, time.Time) error { return nil })
}

// change applies e to a closure or a stored task, and returns the result.
func (s *Scheduler) change(ctx context.Context, id TaskID, e *event) (*Record, error) {
	if id = id.clean(); id.stored() {
		return s.changeStored(ctx, id, nil, e)
	}
	return s.onClosure(ctx, id, func(c *closure, now time.Time) error {
		if e.verb == revive {
			return s.closures.revive(c, e, now)
		}
		return s.closures.apply(c, e, now)
	})
}

func (s *Scheduler) onClosure(ctx context.Context, id TaskID, do func(*closure, time.Time) error) (*Record, error) {
	if ctx.Err() != nil {
		return nil, ended(ctx)
	}
	s.mu.Lock()
	defer s.unlock()
	now := s.clock.Now()
	c := s.closures.find(id, now)
	if c == nil {
		return nil, notFound(id)
	}
	err := do(c, now)
	r := c.Record // blank if that completed it, and then of no interest
	return &r, err
}

// readStored does the sweep's work on a record that is due, so that no reader depends on a sweep.
func (s *Scheduler) readStored(ctx context.Context, id TaskID, parts Parts) (reading, error) {
	r, err := s.store.get(ctx, id, parts)
	if err != nil || !r.due(r.now) {
		return r, err
	}
	w, _ := propose(r.Record, &event{verb: tick}, r.now) // a tick cannot fail
	if _, err := s.write(ctx, r.Record, w); err != nil {
		return reading{}, err
	}
	return s.store.get(ctx, id, parts)
}

// changeStored reads, steps and writes, until no other write comes between. A caller who has a
// recent record passes it, which saves the first read. If the rules refuse, the record that they
// saw comes with the error.
func (s *Scheduler) changeStored(ctx context.Context, id TaskID, recent *Record, e *event) (*Record, error) {
	if recent != nil {
		if w, err := propose(recent, e, s.store.now()); err == nil {
			if applied, err := s.write(ctx, recent, w); applied || err != nil {
				return w.Record, err
			}
		}
	}
	for tries := 0; ; tries++ {
		if pause(ctx, tries) != nil {
			return nil, ended(ctx)
		}
		r, err := s.readStored(ctx, id, 0)
		if err != nil {
			return nil, err
		}
		w, err := propose(r.Record, e, r.now)
		if err != nil || e.verb == cancel && (r.State.Terminal() || r.cancelRequested()) {
			return r.Record, err
		}
		if applied, err := s.write(ctx, r.Record, w); applied || err != nil {
			return w.Record, err
		}
	}
}

// propose returns the write that takes r through e.
func propose(r *Record, e *event, now time.Time) (Write, error) {
	next := r.with(0)
	next.Version = ident.NewVersion()
	return Write{&next, r.Version}, step(&next, e, now)
}

func (s *Scheduler) write(ctx context.Context, before *Record, w Write) (bool, error) {
	applied, err := s.store.update(ctx, w)
	if applied {
		s.tel.written(before, w.Record)
	}
	return applied, err
}
