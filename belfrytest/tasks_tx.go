package belfrytest

import (
	"context"
	"sync"

	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload/driver"
)

// Tx is a transaction on the store of a [Tasks], to use wherever package workload takes a Tx. It
// behaves as one on PostgreSQL does: nobody else sees its writes until it commits, and it holds its
// keys and tasks until it ends.
type Tx struct {
	driver.Tx
	recorder *recordingTx
}

// Begin starts a transaction, which is rolled back if the test leaves it open. It may be called from
// any goroutine, such as a handler's.
func (tasks *Tasks) Begin() *Tx {
	recorder := &recordingTx{Tx: tasks.store.Begin(), store: tasks.store}
	tasks.t.Cleanup(func() { _ = recorder.Rollback() }) // the error says that it has ended already
	return &Tx{recorder, recorder}
}

// Commit makes the transaction's writes. It returns an error if the transaction has ended.
func (tx *Tx) Commit() error { return tx.recorder.commit() }

// Rollback discards the transaction's writes. It returns an error if the transaction has ended.
func (tx *Tx) Rollback() error { return tx.recorder.Rollback() }

// recordingTx keeps what is submitted in a transaction, for the store's log to get at the commit.
type recordingTx struct {
	*memstore.Tx
	store *testStore

	mu        sync.Mutex
	submitted []driver.Record
	doomed    driver.TaskID // to crash at the commit, or empty
}

func (tx *recordingTx) Store() driver.Store { return tx.store }

func (tx *recordingTx) Insert(ctx context.Context, records []driver.Record, marks []driver.Mark) ([]driver.TaskID, error) {
	ids, err := tx.Tx.Insert(ctx, records, marks)
	tx.keep(submittedByInsert(records, ids))
	return ids, err
}

func (tx *recordingTx) Apply(ctx context.Context, changes []driver.Change) ([]bool, error) {
	if id := tx.store.crashes.beforeApply(tx.store.Store, changes); id != "" {
		tx.mu.Lock()
		tx.doomed = id
		tx.mu.Unlock()
	}
	applied, err := tx.Tx.Apply(ctx, changes)
	tx.keep(submittedByApply(changes, applied))
	return applied, err
}

func (tx *recordingTx) keep(records []driver.Record) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.submitted = append(tx.submitted, records...)
}

func (tx *recordingTx) commit() error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if err := tx.Commit(); err != nil {
		return err
	}
	tx.store.submitted.add(tx.submitted)
	crash(tx.store.Store, tx.doomed)
	return nil
}
