package workload

import (
	"context"
	"time"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lifecycle"
)

// submitStored accepts records that differ only in their payloads.
func (s *Scheduler) submitStored(ctx context.Context, records []Record, o *TaskOptions) ([]TaskID, error) {
	if err := s.checkTx(o.Tx); err != nil {
		return nil, err
	}
	if s.store.own != nil {
		return s.submitToMemory(ctx, records, o)
	}
	// While this process drains, others will still run what its handlers submit.
	if s.life.Phase() == lifecycle.Stopped && !o.owed {
		return nil, belfry.ErrStopped
	}
	now, err := s.store.syncedNow(ctx)
	if err != nil {
		return nil, err
	}
	s.stamp(records, now)
	ids, err := s.store.insert(ctx, records, o.Tx)
	if err == nil && ids[0] == records[0].ID {
		s.tel.submitted(records[0].Kind, o.Queue, len(ids))
	}
	return ids, err
}

func (s *Scheduler) submitToMemory(ctx context.Context, records []Record, o *TaskOptions) ([]TaskID, error) {
	ids, err := s.addToMemory(ctx, records, o)
	for err == nil && len(ids) < len(records) {
		var more []TaskID
		more, err = s.addToMemory(ctx, records[len(ids):], o)
		ids = append(ids, more...)
	}
	return ids, err
}

// addToMemory adds all of the records or, if it had to wait, as many as there is room for. To wait
// for room for them all would keep what is free from everyone else, and might never end.
func (s *Scheduler) addToMemory(ctx context.Context, records []Record, o *TaskOptions) ([]TaskID, error) {
	n, first := len(records), &records[0]
	if s.life.Phase() > lifecycle.Running {
		return nil, belfry.ErrStopped
	}
	if !s.room.TryAcquire(int64(n)) {
		if ids, _ := s.store.own.insert(records[:1], false); ids != nil {
			return ids, nil // the key's holder, which needs no room
		}
		if err := s.awaitRoom(ctx, n, first.Kind, o); err != nil {
			return nil, err
		}
		for n = 1; n < len(records) && s.room.TryAcquire(1); {
			n++
		}
		records = records[:n]
	}
	s.stamp(records, s.clock.Now())
	ids, added := s.store.own.insert(records, true)
	if added < n {
		s.room.Release(int64(n - added))
		return ids, nil
	}
	s.tel.submitted(first.Kind, o.Queue, n)
	s.notice(InsertNotice(records[:1]))
	return ids, nil
}

// stamp gives new records their identity and their first state.
func (s *Scheduler) stamp(records []Record, now time.Time) {
	serial := s.serials.take(len(records), now)
	for i := range records {
		r := &records[i]
		r.ID, r.Version = s.storedID(serial+int64(i)), ident.NewVersion()
		_ = step(r, &event{verb: accept}, now) // accepting cannot fail
	}
}
