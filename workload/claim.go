package workload

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/internal/lease"
	"github.com/belfry-go/belfry/internal/lifecycle"
	"github.com/belfry-go/belfry/internal/retry"
)

// claim takes as many tasks from the store as there are free slots, and grants them. It holds one
// slot meanwhile, so that at least one of them can start at once. The caller holds the mutex, which
// claim releases while it waits.
func (q *queue) claim() {
	s := q.s
	q.claiming = true
	s.claims++
	q.busy++
	if s.store.own == nil {
		q.rouse()
		s.unlock()
		runtime.Gosched() // the workers whose tasks were stored in the same batch free their slots first
		s.mu.Lock()
	}
	c := Claim{
		Queue: q.name, Kinds: s.kinds, Owner: s.opts.Instance, Version: ident.NewVersion(),
		Limit: min(max(q.limit-q.busy+1-q.ready.len, 1), batchSize),
	}
	if s.store.own == nil {
		c.Lease = s.opts.Lease
	}
	q.backlog = false
	q.rouse()
	s.unlock()
	records, sent, err := s.claimFrom(c)
	s.mu.Lock()
	q.busy--
	if err != nil {
		s.workers++
		go q.reclaim(c)
		return
	}
	q.grant(records, sent, len(records) == c.Limit)
}

func (s *Scheduler) claimFrom(c Claim) (records []Record, sent time.Time, err error) {
	sent = s.clock.Now()
	if s.store.own != nil {
		records, err = s.store.Claim(context.Background(), c)
		return records, sent, err
	}
	ctx, cancel := s.life.Grace() // a stop waits for the reply, so that the tasks are handed back
	defer cancel()
	records, err = call(ctx, s.store, s.store.Claim, c)
	if s.tel.storeCall(ctx, err); len(records) > 0 {
		s.store.sync(sent, records[0].ExpiresAt.Add(-c.Lease))
	}
	return records, sent, err
}

// reclaim follows a claim that failed. The store may have granted it and only the reply been lost,
// so it asks for that claim again until the store answers. It needs no slot.
func (q *queue) reclaim(c Claim) {
	s := q.s
	c.Again = true
	records, sent, err := s.claimFrom(c)
	for failures := 1; err != nil && s.backOff(s.life.Halted(), failures) == nil; failures++ {
		records, sent, err = s.claimFrom(c)
	}
	if err == nil && len(records) == 0 {
		_ = s.backOff(s.life.Halted(), 1) // the claim itself failed, and may again
	}
	s.mu.Lock()
	defer s.unlock()
	q.grant(records, sent, true)
	q.rouse()
	s.workers--
}

// backOff waits for a failing store, in real time, and briefly enough to leave a lease several tries.
func (s *Scheduler) backOff(ctx context.Context, failures int) error {
	return clocks.Sleep(ctx, clockwork.NewRealClock(), min(retry.Store.Delay(failures), s.opts.Lease/10, time.Second))
}

// grant ends a claim. The caller holds the mutex.
func (q *queue) grant(records []Record, sent time.Time, more bool) {
	s := q.s
	q.claiming = false
	q.backlog = q.backlog || more && !s.halted
	for i := range records {
		r := records[i].with(WithCheckpoint) // a copy, lest one long task keep the whole batch alive
		t := s.newTask(&r, q, s.handlers[r.Kind])
		t.limit = s.store.local(r.Deadline)
		t.stored = &holding{id: r.ID, claimed: sent, payload: records[i].Payload}
		t.stored.record.Store(&r)
		if s.store.own == nil {
			t.stored.keeper = lease.Keep(s.clock, s.opts.Lease, sent, t.renew, func() { t.callOff(ErrLost) })
		}
		if t.stored.suspect = r.suspect(); t.stored.suspect {
			s.suspects++
		}
		s.claimed[r.ID], s.holders[t] = t, true
		q.granted = append(q.granted, t)
		s.noticeClaimed(&r)
		if s.life.Phase() >= lifecycle.Stopping {
			t.interrupt(belfry.ErrStopped)
		} else if slices.Contains(s.canceled, r.ID) {
			t.confirmCancel()
		}
	}
	s.separate(q.granted[len(q.granted)-len(records):])
	if s.claims--; s.claims == 0 || len(s.canceled) > batchSize { // review finds any that this drops
		s.canceled = nil
	}
}
