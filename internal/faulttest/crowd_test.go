//go:build unix

package faulttest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/belfry-go/belfry/workload"
	"github.com/belfry-go/belfry/workload/driver"
)

// crowd is a scheduler that is busy with good tasks, which must all complete at their first attempt
// whatever else it is given.
type crowd struct {
	*workload.Scheduler
	store *slowStore
}

var goodKind = workload.NewKind[int, int]("good", workload.TaskOptions{})

func startCrowd(t *testing.T, store workload.Store) *crowd {
	c := &crowd{store: &slowStore{Store: store}}
	c.Scheduler = newTasks(t, workload.Options{Store: c.store})
	check(t, goodKind.Handle(c.Scheduler, echo))
	check(t, c.Start(t.Context()))
	ctx, cancel := context.WithCancel(context.Background())
	var callers sync.WaitGroup
	for range 16 { // well over the lanes that submissions have, or each would get a batch to itself
		callers.Go(func() {
			for i := 0; ; i++ {
				got, status, err := call(ctx, c.Scheduler, goodKind, i, workload.TaskOptions{})
				if ctx.Err() != nil {
					return
				}
				if err != nil || got != i || status.Attempt != 1 || len(status.Errors) > 0 {
					t.Errorf("good task %d gave %d and %v: %+v", i, got, err, status)
					return
				}
			}
		})
	}
	t.Cleanup(func() {
		cancel()
		callers.Wait()
		if inserts, updates := c.store.mixedInserts.Load(), c.store.mixedUpdates.Load(); inserts == 0 || updates == 0 {
			t.Errorf("good tasks shared %d inserts and %d updates with others, so nothing was tested", inserts, updates)
		}
	})
	return c
}

// slowStore delays writes, so that those behind them gather in batches.
type slowStore struct {
	workload.Store
	mixedInserts, mixedUpdates atomic.Int64
	beforeInsert               sync.Map // a func() by kind, called as its records go to the real store
}

const writeDelay = 4 * time.Millisecond

func (s *slowStore) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]workload.TaskID, error) {
	time.Sleep(writeDelay)
	countMixed(&s.mixedInserts, records, func(r driver.Record) bool { return r.Kind == goodKind.Name() })
	for _, r := range records {
		if hook, ok := s.beforeInsert.LoadAndDelete(r.Kind); ok {
			hook.(func())()
		}
	}
	return s.Store.Insert(ctx, records, marks)
}

func (s *slowStore) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	time.Sleep(writeDelay)
	countMixed(&s.mixedUpdates, writesOf(changes), func(w driver.Write) bool { return w.Kind == goodKind.Name() })
	return s.Store.Apply(ctx, changes)
}

func writesOf(changes []driver.Change) (writes []driver.Write) {
	for _, change := range changes {
		writes = append(writes, change.Writes...)
	}
	return writes
}

func countMixed[T any](n *atomic.Int64, batch []T, good func(T) bool) {
	if slices.ContainsFunc(batch, func(v T) bool { return good(v) != good(batch[0]) }) {
		n.Add(1)
	}
}
