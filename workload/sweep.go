package workload

import (
	"context"
	"slices"
	"time"
)

// startLoops starts the loops that keep a store in order. Every started scheduler runs them, and
// none leads: their writes are conditional, so it does not matter who comes first.
func (s *Scheduler) startLoops() {
	halted := s.life.Halted()
	poll, prune := s.opts.PollInterval, min(s.opts.Retention/8, 10*time.Second)
	if s.store.own != nil { // nothing happens to it unnoticed
		poll, prune = 0, s.opts.Retention/8
		s.resurvey()
	} else {
		s.loop(halted, s.survey, poll, s.surveys)
		s.loop(s.idle, s.review, poll, nil)
	}
	s.loop(halted, s.sweep, poll, s.sweeps)
	s.loop(halted, s.prune, max(prune, 10*time.Millisecond), nil)
}

// loop calls do at once, when nudged, and after each interval if there is one, until ctx ends.
func (s *Scheduler) loop(ctx context.Context, do func(context.Context) error, interval time.Duration, nudged <-chan struct{}) {
	if !s.life.Enter() {
		return
	}
	go func() {
		defer s.life.Leave()
		for ctx.Err() == nil {
			s.tel.storeCall(ctx, do(ctx))
			s.sleep(ctx, interval, nudged)
		}
	}()
}

// sleep waits for ctx to end, for a nudge, or for d to pass if it is not zero.
func (s *Scheduler) sleep(ctx context.Context, d time.Duration, nudged <-chan struct{}) {
	var passed <-chan time.Time
	if d != 0 {
		timer := s.clock.NewTimer(d)
		defer timer.Stop()
		passed = timer.Chan()
	}
	select {
	case <-ctx.Done():
	case <-nudged:
	case <-passed:
	}
}

func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sweep applies the passing of time: RunAt, backoff, deadlines and expired leases.
func (s *Scheduler) sweep(ctx context.Context) error {
	for {
		sent := s.clock.Now()
		due, err := call(ctx, s.store, s.store.Due, batchSize)
		if err != nil {
			return err
		}
		s.store.sync(sent, due.Now)
		s.notice(Notice{WakeAt: due.Next})
		if len(due.Records) == 0 {
			return nil
		}
		writes := make([]Write, len(due.Records))
		for i := range writes {
			writes[i], _ = propose(&due.Records[i], &event{verb: tick}, due.Now) // a tick cannot fail
		}
		applied, err := call(ctx, s.store, s.store.updateAll, writes)
		if err != nil {
			return err
		}
		for i, w := range writes {
			if applied[i] {
				s.tel.written(&due.Records[i], w.Record)
			}
		}
		if len(writes) < batchSize || s.store.own == nil && !slices.Contains(applied, true) {
			return nil // the rest is another sweep's, or locked
		}
	}
}

// sweepDue is the ring of the alarm sweepAt.
func (s *Scheduler) sweepDue() {
	s.mu.Lock()
	defer s.unlock()
	s.sweepAt.clear()
	nudge(s.sweeps)
}

// resurvey has the store searched for tasks that this process can run.
func (s *Scheduler) resurvey() {
	if s.store.own == nil {
		nudge(s.surveys)
	} else {
		_ = s.survey(context.Background()) // memory does not fail
	}
}

// survey learns by reading what the notices should have told.
func (s *Scheduler) survey(ctx context.Context) error {
	s.mu.Lock()
	kinds := s.kinds
	s.unlock()
	if len(kinds) == 0 {
		return nil
	}
	ready, err := s.store.ready(ctx, func(source Source) bool { return slices.Contains(kinds, source.Kind) && s.serves(source.Queue) })
	s.notice(Notice{Ready: ready})
	return err
}

// review reads the records of the long attempts, in case a notice of their cancellation was lost.
// Unlike the other loops it goes on during a drain.
func (s *Scheduler) review(ctx context.Context) error {
	var tasks []*Task
	now := s.clock.Now()
	s.mu.Lock()
	for _, t := range s.claimed {
		if !t.stored.succeeded && now.Sub(t.stored.claimed) >= s.opts.PollInterval/2 {
			tasks = append(tasks, t)
		}
	}
	s.unlock()
	for part := range slices.Chunk(tasks, batchSize) {
		ids := make([]TaskID, len(part))
		for i, t := range part {
			ids[i] = t.ID()
		}
		readings, err := call(ctx, s.store, func(ctx context.Context, ids []TaskID) ([]reading, error) {
			return s.store.getAll(ctx, ids, 0)
		}, ids)
		if err != nil {
			return err
		}
		for i, r := range readings {
			part[i].see(r.Record)
		}
	}
	return nil
}

// prune drops the finished tasks that are too old, and then those that are too many.
func (s *Scheduler) prune(ctx context.Context) error {
	s.mu.Lock()
	s.closures.expire(s.clock.Now())
	s.unlock()
	for {
		counts, err := s.store.count(ctx)
		if err != nil {
			return err
		}
		now, err := s.store.syncedNow(ctx)
		if err != nil {
			return err
		}
		finished := 0
		for _, c := range counts {
			if c.State.Terminal() {
				finished += c.Tasks
			}
		}
		before, limit := now.Add(-s.opts.Retention), min(finished, batchSize)
		if excess := finished - s.opts.MaxStored; excess > 0 {
			before, limit = now, min(excess, batchSize)
		}
		if limit == 0 {
			return nil
		}
		n, err := call(ctx, s.store, func(ctx context.Context, limit int) (int, error) {
			return s.store.Prune(ctx, before, limit)
		}, limit)
		if err != nil || n < limit {
			return err
		}
	}
}
