package workload

import (
	"context"
	"fmt"
	"time"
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
	next.Version = newVersion()
	return Write{&next, r.Version}, step(&next, e, now)
}

func (s *Scheduler) write(ctx context.Context, before *Record, w Write) (bool, error) {
	applied, err := s.store.update(ctx, w)
	if applied {
		s.tel.written(before, w.Record)
	}
	return applied, err
}

// CheckpointTx is [Task.Checkpoint] in the handler's own transaction, so that the checkpoint and the
// work that it describes commit together or not at all. After an error, roll back.
//
// The task's row stays locked until the transaction ends, and its lease cannot be renewed meanwhile,
// so make this the last step. [Task.LastCheckpoint] shows the state from the next attempt on.
func (t *Task) CheckpointTx(ctx context.Context, tx Tx, state any) error {
	e, err := t.s.checkpointEvent(state)
	if err != nil {
		return err
	}
	return t.applyIn(ctx, tx, &e)
}

// CompleteTx completes the task with the given result in the handler's own transaction, as its last
// step. If that commits, the work is done exactly once, and what the handler returns is ignored. If
// it does not, the handler must return an error.
func (t *Task) CompleteTx(ctx context.Context, tx Tx, result any) error {
	e, err := t.s.completeEvent(result)
	if err != nil {
		return err
	}
	return t.applyIn(ctx, tx, &e)
}

func (t *Task) applyIn(ctx context.Context, tx Tx, e *event) error {
	if t.stored == nil || tx == nil {
		return fmt.Errorf("workload: task %q needs to be of a Kind, and to be given a Tx", t.kind)
	}
	if err := t.s.checkTx(tx); err != nil {
		return err
	}
	e.owner, e.token = t.s.opts.Instance, t.token
	for tries := 0; pause(ctx, tries) == nil; tries++ {
		records, now, err := tx.Get(ctx, []TaskID{t.ID()}, 0)
		if err != nil {
			return blameStore(ctx, err)
		}
		w, err := propose(&records[0], e, now)
		if err != nil {
			return err
		}
		if applied, err := only(tx.Update(ctx, []Write{w})); applied || err != nil {
			if applied && e.verb == complete {
				t.stored.completedInTx.Store(true)
			}
			return blameStore(ctx, err)
		}
	}
	return ended(ctx)
}
