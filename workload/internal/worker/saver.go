package worker

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/belfry-go/belfry/internal/batch"
	"github.com/belfry-go/belfry/internal/clocks"
	"github.com/belfry-go/belfry/internal/ident"
	"github.com/belfry-go/belfry/workload/driver"
	"github.com/belfry-go/belfry/workload/internal/alarm"
	"github.com/belfry-go/belfry/workload/internal/client"
	"github.com/belfry-go/belfry/workload/internal/rules"
)

// saver records how attempts have ended. Every outcome goes the same way: it joins a batch, and if the
// store refuses it or fails, the task's record is read again and the outcome joins a later batch.
type saver struct {
	*Worker

	// A task with a partition passes its place on in the same commit, which takes a read first. The others
	// have a queue of their own, so that they do not wait for that, and so do those of ordered partitions.
	plain, partitioned, ordered batch.Queue[*Leased]
	inTx                        batch.Queue[*Leased] // see confirm

	unsaved atomic.Int64
	saved   alarm.Signal
}

// saving is an outcome on its way to the store.
type saving struct {
	outcome rules.Command
	tries   int
	unsure  bool // a try failed, and may have been applied all the same

	// ctx bounds all tries after the first, so that together they hold up a stop for only a moment.
	ctx    context.Context
	cancel context.CancelFunc
}

func newSaver(w *Worker) *saver {
	s := &saver{Worker: w, saved: alarm.NewSignal()}
	for _, q := range []*batch.Queue[*Leased]{&s.plain, &s.partitioned, &s.ordered} {
		q.Run, q.Size, q.Lanes = s.save, client.BatchSize, 1
		q.Weight, q.MaxWeight = func(l *Leased) int { return len(l.saving.outcome.Data) }, client.BatchBytes
	}
	s.plain.Lanes, s.plain.ExtraLaneAt = 2, 32     // a second commit for fewer costs more than their wait for the first
	s.ordered.Lanes, s.ordered.ExtraLaneAt = 2, 16 // two batches of these never share a partition
	s.inTx.Run, s.inTx.Size, s.inTx.Lanes = s.confirm, client.BatchSize, 1
	return s
}

func (s *saver) add(l *Leased, outcome rules.Command) {
	l.saving.outcome = outcome
	s.unsaved.Add(1)
	switch {
	case !l.completedInTx.Load():
		s.enqueue(l)
	case s.InMemory || s.Pool.Slots(l.Queue) == 1:
		go s.retry(l, nil) // it has most likely been recorded, which a read will show
	default:
		s.inTx.Add(l)
	}
}

// confirmDelay lets the reads of tasks that were completed in their handlers' transactions gather. Only a drain
// waits for those, and made one by one they take an eighth of all the CPU.
const confirmDelay = 8 * time.Millisecond

// confirm ends the attempts whose transactions have committed, and has the others recorded as failed.
func (s *saver) confirm(tasks []*Leased) {
	ids := make([]driver.TaskID, len(tasks))
	for i, l := range tasks {
		ids[i] = l.id
	}
	ctx, cancel := s.writeContext()
	defer cancel()
	readings, err := s.Client.GetAll(ctx, ids, 0)
	for i, l := range tasks {
		if err == nil && l.isCompletedIn(readings[i].Record) {
			s.finishRecorded(l, readings[i].Record)
		} else {
			go s.retry(l, nil)
		}
	}
	if len(tasks) < client.BatchSize {
		_ = clocks.Sleep(s.working, clockwork.NewRealClock(), confirmDelay) // which a drain cuts short
	}
}

func (s *saver) enqueue(l *Leased) {
	switch r := l.Record(); {
	case r.Partition == "":
		s.plain.Add(l)
	case rules.HasTurn(r):
		s.ordered.Add(l)
	default:
		s.partitioned.Add(l)
	}
}

// awaitCapacity waits while the outcomes of two claims of so many tasks have not been recorded. It reports
// false if ctx has ended.
func (s *saver) awaitCapacity(ctx context.Context, tasks int) bool {
	for s.unsaved.Load() >= 2*int64(tasks) && ctx.Err() == nil {
		select {
		case <-s.saved:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// save makes one try at a batch of outcomes, which either all have a partition or all have none.
func (s *saver) save(batch []*Leased) {
	began, now := s.Host.Clock.Now(), s.Client.Now()
	tasks := make([]*Leased, 0, len(batch))
	changes := make([]driver.Change, 0, len(batch))
	version := ident.NewVersion() // outcomes that are alike even in this can be stored as one
	for _, l := range batch {
		change, err := s.Client.Propose(l.Record(), &l.saving.outcome, now)
		if err != nil {
			go s.retry(l, nil) // the record may be out of date, and only the store's clock counts
			continue
		}
		change.Writes[0].Version = version
		tasks, changes = append(tasks, l), append(changes, change)
	}
	if len(tasks) == 0 {
		return
	}

	ctx, cancel := s.writeContext()
	defer cancel()
	applied, err := s.apply(ctx, tasks, changes)
	s.Telemetry.StoreCall(ctx, err)
	if err == nil {
		s.pace.observeCall(s.Host.Clock.Since(began))
	}
	for i, l := range tasks {
		switch {
		case err == nil && applied[i]:
			s.finish(l, nil)
		case ctx.Err() != nil:
			s.finish(l, rules.ContextError(ctx))
		default:
			go s.retry(l, err)
		}
	}
}

func (s *saver) apply(ctx context.Context, tasks []*Leased, changes []driver.Change) ([]bool, error) {
	for _, l := range tasks {
		if isLarge(&l.saving.outcome) {
			defer l.beginUpload()()
		}
	}
	if tasks[0].Record().Partition == "" {
		return s.Client.ApplyAll(ctx, changes)
	}
	shares := make([]int, len(tasks))
	for i, l := range tasks {
		shares[i] = l.partitionShare
	}
	return s.Balancer.HandOver(ctx, changes, shares)
}

// retry follows a try that the store refused or, if err is set, that failed. It reads the task's record,
// and has the outcome join another batch if that can help.
func (s *saver) retry(l *Leased, err error) {
	sv := &l.saving
	if sv.ctx == nil {
		sv.ctx, sv.cancel = s.writeContext()
	}
	sv.unsure = sv.unsure || err != nil
	r, err := s.reread(l, err)
	if err != nil {
		s.finish(l, err)
		return
	}
	_, err = s.Client.Propose(r.Record, &sv.outcome, r.Now)
	if err == nil {
		l.record.Store(r.Record)
		s.enqueue(l)
		return
	}
	// The outcome may have been recorded by the handler's transaction, or by a try whose reply was lost.
	if l.isCompletedIn(r.Record) || sv.unsure && sv.outcome.Verb != rules.Complete && !l.isRunningIn(r.Record) {
		s.finishRecorded(l, r.Record)
		return
	}
	s.finish(l, err)
}

// finishRecorded ends an attempt whose outcome a read has found in the store.
func (s *saver) finishRecorded(l *Leased, r *driver.Record) {
	s.Telemetry.Transition(driver.Running, r, false)
	s.Client.Announce(driver.Notice{Changed: []driver.TaskID{l.id}})
	s.finish(l, nil)
}

// reread waits for as long as the last try calls for, and reads the task's record. It outlasts a failing
// store for as long as the lease does.
func (s *saver) reread(l *Leased, err error) (client.Reading, error) {
	sv := &l.saving
	for ; ; sv.tries++ {
		if err == nil {
			err = client.BackOff(sv.ctx, sv.tries)
			if err != nil {
				return client.Reading{}, err
			}
		} else if !client.IsTransient(err) || l.hasExpired() || s.backOff(sv.ctx, sv.tries+1) != nil {
			return client.Reading{}, err
		}
		var r client.Reading
		r, err = s.Client.Get(sv.ctx, l.id)
		if err == nil {
			sv.tries++
			return r, nil
		}
		s.Telemetry.StoreCall(sv.ctx, ignoreNotFound(err))
	}
}

func ignoreNotFound(err error) error {
	if errors.Is(err, rules.ErrNotFound) {
		return nil
	}
	return err
}

// finish ends an attempt whose outcome has been recorded or, if err is set, never will be.
func (s *saver) finish(l *Leased, err error) {
	if l.saving.cancel != nil {
		l.saving.cancel()
	}
	if errors.Is(err, rules.ErrStaleLease) {
		s.pace.observeLoss()
	}
	declined := l.saving.outcome.Verb == rules.Decline
	if err != nil && !declined {
		s.Telemetry.Unrecorded(&l.Attempt, err)
	}
	if task := l.Record(); err == nil && declined && rules.ClaimFreesKey(task) {
		s.Pool.Go(func() { s.takeKeyBack(task) })
	}
	s.unsaved.Add(-1)
	s.saved.Send()
	l.release()
}
