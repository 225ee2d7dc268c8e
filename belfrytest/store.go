package belfrytest

import (
	"testing"

	"github.com/belfry-go/belfry/workload/driver"
)

// TestStore checks the contract of [driver.Store], with one subtest for each rule. A subtest that
// fails prints its rule. Every subtest calls open once, and needs an empty store from it whose clock
// keeps real time.
//
// It does not check what the contract says about cost and durability. [TestStoreTx] checks transactions.
func TestStore(t *testing.T, open func(t *testing.T) driver.Store) {
	for _, cases := range [][]storeCase{
		recordCases, changeCases, logCases, entryCases, // these need only a Session
		claimCases, gateCases, dueCases, searchCases, partitionCases, noticeCases, raceCases,
	} {
		for _, sc := range cases {
			t.Run(sc.name, func(t *testing.T) { sc.run(newStoreCheck(t, open(t))) })
		}
	}
}

// TxStore is a store with transactions, for [TestStoreTx].
type TxStore struct {
	Store driver.Store

	// Begin starts a transaction as a caller would, and fails the test if it cannot. Two may be open at
	// once, unless OneWriter is set. One of commit and rollback is called, once.
	Begin func() (tx driver.Tx, commit, rollback func() error)

	// OneWriter says that every other write waits for an open transaction, as on SQLite. That stands
	// in for the rules about locks, which are then skipped.
	OneWriter bool
}

// TestStoreTx checks the contract of [driver.Tx]: that it is a [driver.Session] which reads its own
// writes, and what others see of it. Every subtest calls open once, as for [TestStore].
func TestStoreTx(t *testing.T, open func(t *testing.T) TxStore) {
	for _, cases := range [][]storeCase{recordCases, changeCases, logCases, entryCases} {
		for _, sc := range cases {
			t.Run(sc.name, func(t *testing.T) {
				tx := newTxCheck(t, open(t)).begin()
				sc.run(tx.storeCheck)
				tx.commit()
			})
		}
	}
	for _, sc := range txCases {
		t.Run(sc.name, func(t *testing.T) { sc.run(newTxCheck(t, open(t))) })
	}
	for _, sc := range lockCases {
		t.Run(sc.name, func(t *testing.T) {
			store := open(t)
			if store.OneWriter {
				t.Skip("the store has one writer at a time")
			}
			sc.run(newTxCheck(t, store))
		})
	}
}

// storeCase is one rule of the contract.
type storeCase struct {
	name  string
	rule  string
	check func(*storeCheck)
}

func (sc storeCase) run(c *storeCheck) {
	defer func() {
		if c.t.Failed() {
			c.t.Log("The rule: " + sc.rule)
		}
	}()
	sc.check(c)
}
