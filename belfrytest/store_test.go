package belfrytest_test

import (
	"testing"

	"github.com/belfry-go/belfry/belfrytest"
	"github.com/belfry-go/belfry/internal/memstore"
	"github.com/belfry-go/belfry/workload/driver"
)

func TestMemoryStore(t *testing.T) {
	belfrytest.TestStore(t, func(*testing.T) driver.Store { return memstore.New(nil, memstore.Bounds{}) })
}

func TestMemoryStoreTx(t *testing.T) {
	belfrytest.TestStoreTx(t, func(*testing.T) belfrytest.TxStore {
		store := memstore.New(nil, memstore.Bounds{})
		return belfrytest.TxStore{Store: store, Begin: func() (driver.Tx, func() error, func() error) {
			tx := store.Begin()
			return tx, tx.Commit, tx.Rollback
		}}
	})
}
